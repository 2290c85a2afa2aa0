//! The nested JSON.
//!
//! hatchet fails on a call path that some rank or thread lacks, and of siblings with one name it keeps
//! the last. So equal names are merged, and every thread of every rank gets the union of all paths.

use std::collections::BTreeSet;
use std::io::{self, Write};

use bprof_analysis::Statistics;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{CLOSE_JSON, Report, comma, hash};

/// About 60 MB of JSON, and minutes in hatchet.
const MAX_PADDED_NODES: usize = 120_000;
const MERGED: &str = "Threads are merged in this file, which would otherwise be too large.";
const UNPADDED: &str = "Threads are merged in this file, and ranks have only their own call paths, as it would otherwise be too large. \
    Set pandas.options.future.infer_string = False before hatchet loads it, or export with COLLAPSE_PROCESSES.";

/// A call path of any rank or thread. Path 0 is the root.
#[derive(Default)]
struct Path<'a> {
    name: &'a str,
    children: Vec<usize>,
}

/// The times of one path on one thread of one rank, and those of its children.
type Figures = FxHashMap<(usize, u32), (Statistics, f64)>;

pub(super) fn write(report: &Report<'_>, output: &mut dyn Write) -> io::Result<()> {
    let (mut paths, mut index) =
        (vec![Path { name: "root", children: Vec::new() }], FxHashMap::default());
    let mut paths_of_nodes = Vec::new();
    for tree in &report.trees {
        let mut own = Vec::<usize>::new();
        for node in &tree.nodes {
            let parent = node.parent.map_or(0, |parent| own[parent]);
            own.push(*index.entry((parent, &node.name)).or_insert_with(|| {
                let path = paths.len();
                paths.push(Path { name: &node.name, children: Vec::new() });
                paths[parent].children.push(path);
                path
            }));
        }
        paths_of_nodes.push(own);
    }
    let mut threads: BTreeSet<_> =
        report.trees.iter().flat_map(|tree| &tree.nodes).map(|node| node.thread).collect();
    let per_thread = paths.len() * report.trees.len();
    let most = report.most_nodes.unwrap_or(usize::MAX).min(MAX_PADDED_NODES);
    let (is_merged, is_padded) = (per_thread * threads.len() > most, per_thread <= most);
    if is_merged {
        threads = [0].into();
    }
    report.open_json(
        "mpi",
        if is_padded { is_merged.then_some(MERGED) } else { Some(UNPADDED) },
        output,
    )?;
    for (position, (tree, own)) in report.trees.iter().zip(paths_of_nodes).enumerate() {
        let mut figures = Figures::default();
        for (node, path) in tree.nodes.iter().zip(own) {
            let (times, children_s) =
                figures.entry((path, if is_merged { 0 } else { node.thread })).or_default();
            (*times, *children_s) = (times.merged(node.times), *children_s + node.children_s);
        }
        let pid = report.run.process(tree.process).pid;
        let open = |path: usize, thread: u32, depth: usize, output: &mut dyn Write| {
            let (times, children_s) = figures.get(&(path, thread)).copied().unwrap_or_default();
            let node = json!({
                "hash": if path == 0 { 0 } else { hash(paths[path].name) },
                "prefix": unparsed(paths[path].name),
                "tid": [thread],
                "pid": [pid],
                "depth": depth,
                "is_dummy": path == 0,
                "inclusive": { "entry": report.entry(times.count, times.sum), "stats": report.stats(&times) },
                "exclusive": exclusive(report, &times, children_s),
            });
            write!(output, r#"{{"node":{node},"children":["#)
        };
        let below = |path: usize, thread: u32| {
            let figures = &figures;
            paths[path]
                .children
                .iter()
                .map(move |&child| (child, thread))
                .filter(move |key| is_padded || figures.contains_key(key))
        };
        write!(output, "{}[", comma(position))?;
        open(0, 0, 0, output)?;
        // A stack of what is left of each open node's children. Recursion could run out of ours.
        let tops: Vec<_> = threads.iter().flat_map(|&thread| below(0, thread)).collect();
        let mut pending = vec![tops.into_iter().enumerate()];
        while let Some(siblings) = pending.last_mut() {
            let Some((index, (path, thread))) = siblings.next() else {
                pending.pop();
                write!(output, "]}}")?;
                continue;
            };
            write!(output, "{}", comma(index))?;
            open(path, thread, pending.len(), output)?;
            pending.push(below(path, thread).collect::<Vec<_>>().into_iter().enumerate());
        }
        write!(output, "]")?;
    }
    writeln!(output, "{CLOSE_JSON}")
}

/// hatchet takes `a/b/c` and `step:1` for source places, and keeps only a part. Look-alike signs stop that.
fn unparsed(name: &str) -> String {
    let with_slashes = name.replace('/', "∕");
    let mut parts = with_slashes.split(':');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        text + if part.starts_with(|c: char| c.is_ascii_digit()) { "∶" } else { ":" } + part
    })
}

/// Of a node with children, only the exclusive sum and mean are known.
fn exclusive(report: &Report<'_>, times: &Statistics, children_s: f64) -> Value {
    let own_s = (times.sum - children_s).max(0.0);
    let mut stats = report.stats(times);
    if children_s > 0.0 {
        ["min", "max", "sqr", "stddev"].into_iter().for_each(|key| stats[key] = Value::Null);
        (stats["sum"], stats["mean"]) = (
            report.in_unit(own_s).into(),
            report.in_unit(own_s / times.count.max(1) as f64).into(),
        );
    }
    json!({ "entry": report.entry(times.count, own_s), "stats": stats })
}
