//! The flat JSON: each rank's nodes in pre-order.

use std::io::{self, Write};

use serde_json::json;

use super::{CLOSE_JSON, Report, comma, hash};

pub(super) fn write(report: &Report<'_>, output: &mut dyn Write) -> io::Result<()> {
    let label = report.labeller();
    report.open_json("ranks", None, output)?;
    for (position, tree) in report.trees.iter().enumerate() {
        let (world, rank) =
            (report.run.world_of(tree.process), report.run.process(tree.process).rank);
        let origin = world.number().zip(rank).filter(|_| !report.shape.collapse_processes);
        let origin = origin
            .map(|(world, rank)| format!(r#""world":{world},"world_rank":{rank},"#))
            .unwrap_or_default();
        write!(
            output,
            r#"{}{{"rank":{},{origin}"graph_size":{},"graph":["#,
            comma(position),
            tree.rank,
            tree.nodes.len()
        )?;
        let mut rolling = Vec::<u64>::new();
        for (index, node) in tree.nodes.iter().enumerate() {
            rolling.push(
                hash(&node.name).wrapping_add(node.parent.map_or(0, |parent| rolling[parent])),
            );
            let entry = json!({
                "hash": hash(&node.name),
                "prefix": label(tree, node),
                "depth": node.depth,
                "entry": report.entry(node.times.count, node.times.sum),
                "stats": report.stats(&node.times),
                "rolling_hash": rolling[index],
            });
            write!(output, "{}{entry}", comma(index))?;
        }
        write!(output, "]}}")?;
    }
    writeln!(output, "{CLOSE_JSON}")
}
