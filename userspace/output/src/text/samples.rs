//! The views that count samples.

use std::sync::Arc;

use bprof_analysis::views::categories::{Id, Level};
use bprof_analysis::views::{categories, libraries, stacks};
use bprof_analysis::{Category, Frame};
use unicode_width::UnicodeWidthStr;

use super::grid::{self, Kind};
use super::numbers::{UNKNOWN, count, percent, time};
use super::{Text, names, printable};

impl Text for libraries::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let columns = [
            ("Samples", Kind::Number),
            ("%", Kind::Number),
            ("Category", Kind::Word),
            ("Build id", Kind::Detail),
            ("Path", Kind::Path),
        ];
        let cells = |row: &Self| {
            let build_id =
                row.build_id.as_ref().map_or(UNKNOWN.into(), |id| id.chars().take(12).collect());
            vec![
                count(row.samples),
                percent(row.samples_pct),
                row.category.title().into(),
                build_id,
                row.path.to_string(),
            ]
        };
        grid::render(&columns, rows.iter().map(cells), width)
    }
}

impl Text for categories::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let is_used =
            |category: &Category| rows.iter().any(|row| row.shares.percent(*category) > Some(0.0));
        let (shown, unused): (Vec<_>, Vec<_>) = Category::ALL.into_iter().partition(is_used);
        let shares = shown.iter().map(|category| (category.title(), Kind::Detail));
        let columns: Vec<_> = [("Share of CPU time, %", Kind::Word), ("Time", Kind::Number)]
            .into_iter()
            .chain(shares)
            .collect();
        let cells = |row: &Self| {
            let shares = shown.iter().map(|&category| percent(row.shares.percent(category)));
            [category_title(row), time(row.time_s)].into_iter().chain(shares).collect()
        };
        let mut text = grid::render(&columns, rows.iter().map(cells), width);
        if !unused.is_empty() {
            let titles: Vec<_> = unused.iter().map(|category| category.title()).collect();
            text += &textwrap::fill(&format!("No samples in: {}.\n", titles.join(", ")), width);
        }
        text
    }
}

fn category_title(row: &categories::Row) -> String {
    let id = match &row.id {
        Id::Name(name) => name.clone(),
        Id::Number(number) => number.to_string(),
    };
    let name = row.name.as_deref().unwrap_or_default();
    match (row.level, row.rank) {
        (Level::Run, _) => format!("Run {id}"),
        (Level::Node, _) => format!(" Node {id}"),
        (Level::Process, Some(rank)) => format!("  Process {id} rank {rank}{}", row.world.suffix()),
        (Level::Process, None) => format!("  Process {id} {name}"),
        (Level::Thread, _) => format!("   Thread {id} #{}", row.thread.unwrap_or_default()),
    }
}

impl Text for stacks::Row {
    const WORTH_READING: Option<usize> = Some(10);

    fn render(rows: &[Self], width: usize) -> String {
        let blocks = rows.iter().map(|row| {
            let (exclusive, inclusive) = (time(row.exclusive_s), time(row.inclusive_s));
            let heading = format!(
                "{}%  exclusive {exclusive}, inclusive {inclusive}, {} samples",
                percent(row.exclusive_pct),
                count(row.samples)
            );
            stack(&heading, row.incomplete_reason, &row.frames, width)
        });
        blocks.collect::<Vec<_>>().join("\n")
    }
}

/// A heading, why the stack is incomplete if it is, and its frames.
pub(super) fn stack(
    heading: &str,
    incomplete_reason: Option<&str>,
    stack: &[Arc<Frame>],
    width: usize,
) -> String {
    let cut =
        incomplete_reason.map(|reason| format!("  [incomplete: {reason}]\n")).unwrap_or_default();
    format!("{}\n{cut}{}", textwrap::fill(&printable(heading), width), frames(stack, width))
}

/// A line for each frame. Recursion takes one line, with a count.
fn frames(frames: &[Arc<Frame>], width: usize) -> String {
    let lines = frames.chunk_by(|a, b| a == b).map(|run| {
        let frame = &run[0];
        let source = names::source_line(frame.file.as_deref(), frame.line);
        let (start, place) = match (frame.inlined, source) {
            (true, source) => ("    inlined ", source.unwrap_or_else(|| frame.module.to_string())),
            (false, Some(source)) => ("  ", format!("{}: {source}", frame.module)),
            (false, None) => ("  ", frame.module.to_string()),
        };
        let repeats = if run.len() > 1 { format!(" × {}", run.len()) } else { String::new() };
        let end = format!(" ({}){repeats}", names::path(&printable(&place), width / 2));
        format!(
            "{start}{}{end}\n",
            names::function(
                &printable(&frame.function),
                width.saturating_sub(start.len() + end.width())
            )
        )
    });
    lines.collect()
}
