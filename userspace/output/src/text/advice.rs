//! Efficiencies and findings.

use bprof_analysis::World;
use bprof_analysis::views::{efficiency, findings};

use super::grid::{self, Kind};
use super::numbers::ratio;
use super::{Text, printable};

/// POP calls an efficiency above this acceptable.
const ACCEPTABLE: f64 = 0.8;

impl Text for efficiency::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let cells = |row: &Self| {
            let name =
                row.metric.replace('_', " ").replace("openmp", "OpenMP").replace("mpi", "MPI");
            let meaning = if row.value.is_some_and(|value| value < ACCEPTABLE) {
                format!("low: {}", row.meaning)
            } else {
                String::new()
            };
            vec![format!("{}{name}", "  ".repeat(row.depth as usize)), ratio(row.value), meaning]
        };
        let blocks = rows.chunk_by(|a, b| a.world == b.world).map(|rows| {
            let title = match rows[0].world {
                World::Only => "Metric".into(),
                World::Number(number) => format!("World {number}"),
                World::None => "Processes with no rank".into(),
            };
            let columns = [(title.as_str(), Kind::Word), ("Value", Kind::Number), ("", Kind::Word)];
            grid::render(&columns, rows.iter().map(cells), width)
        });
        blocks.collect::<Vec<_>>().join("\n")
    }
}

impl Text for findings::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let blocks = rows.iter().map(|row| {
            headline(row, width)
                + &paragraph("", &row.evidence, width)
                + &paragraph("", &format!("Next: {}", row.next_step), width)
        });
        format!("{HEADING}{}", blocks.collect::<Vec<_>>().join("\n"))
    }
}

pub(super) const HEADING: &str =
    "Gain %  Finding (the gain is an estimate of the elapsed time saved)\n";

pub(super) fn headline(row: &findings::Row, width: usize) -> String {
    paragraph(&format!("{:.0}", row.potential_pct), &row.finding, width)
}

fn paragraph(margin: &str, text: &str, width: usize) -> String {
    let margin = format!("{margin:>6}  ");
    textwrap::fill(
        &printable(text),
        textwrap::Options::new(width).initial_indent(&margin).subsequent_indent("        "),
    ) + "\n"
}
