//! The text table.

use std::io::{self, Write};

use bprof_analysis::profile::{Node, Tree};
use unicode_width::UnicodeWidthStr;

use super::{Report, name};
use crate::printable;

const TITLES: [&str; 12] = [
    "LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV",
    "% SELF",
];
const MIN_WIDTH: usize = 6;

pub(super) fn write(report: &Report<'_>, output: &mut dyn Write) -> io::Result<()> {
    let label = report.labeller();
    // The cells are made twice, since they would take more memory than the trees.
    let rows = || {
        report
            .trees
            .iter()
            .flat_map(|tree| tree.nodes.iter().map(|node| cells(report, &label, tree, node)))
    };
    let mut widths = TITLES.map(|title| title.len().max(MIN_WIDTH));
    for row in rows() {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
    }
    let inner = widths.iter().map(|width| width + 3).sum::<usize>() - 1;
    let rule = format!("|{}|", "-".repeat(inner));
    writeln!(output, "{rule}\n|{}|\n{rule}", pad(&report.description().to_uppercase(), inner, 1))?;
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    writeln!(
        output,
        "{}",
        line(TITLES.iter().zip(widths).map(|(title, width)| pad(title, width, 1)).collect())
    )?;
    writeln!(output, "|{}|", widths.map(|width| "-".repeat(width + 2)).join("|"))?;
    for row in rows() {
        let halves_before = |column| match column {
            0 => 0,
            3 | 4 => 1,
            _ => 2,
        };
        writeln!(
            output,
            "{}",
            line(
                (0..row.len())
                    .map(|column| pad(&row[column], widths[column], halves_before(column)))
                    .collect()
            )
        )?;
    }
    writeln!(output, "{rule}")?;
    report.notes.iter().try_for_each(|note| writeln!(output, "Note: {}", printable(note)))
}

/// Puts none, one or both halves of the padding before `text`.
fn pad(text: &str, width: usize, halves_before: usize) -> String {
    let spare = width.saturating_sub(text.width());
    let before = spare * halves_before / 2;
    format!("{}{text}{}", " ".repeat(before), " ".repeat(spare - before))
}

fn cells(
    report: &Report<'_>,
    label: &impl Fn(&Tree, &Node) -> String,
    tree: &Tree,
    node: &Node,
) -> [String; 12] {
    let (style, times, mut label) = (report.style, &node.times, printable(&label(tree, node)));
    if label.chars().count() > style.max_width {
        label =
            label.chars().take(style.max_width.saturating_sub(3)).chain("...".chars()).collect();
    }
    let number = |value: f64| match style.scientific {
        false => format!("{value:.*}", style.precision),
        true => with_c_exponent(&format!("{value:.*e}", style.precision)),
    };
    let (time, deviation) =
        (|seconds| number(report.in_unit(seconds)), report.in_unit(times.deviation()));
    let own =
        if times.sum > 0.0 { (100.0 * (1.0 - node.children_s / times.sum)).max(0.0) } else { 0.0 };
    [
        label,
        times.count.to_string(),
        node.depth.to_string(),
        name(report.metric).into(),
        style.unit.0.into(),
        time(times.sum),
        time(times.mean()),
        time(times.min),
        time(times.max),
        number(deviation * deviation),
        number(deviation),
        format!("{own:.1}"),
    ]
}

/// `1.5e-3` becomes `1.5e-03`.
fn with_c_exponent(number: &str) -> String {
    let parts = number
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    parts.map_or(number.into(), |(digits, power)| format!("{digits}e{power:+03}"))
}
