//! Columns that fit a width.

use unicode_width::UnicodeWidthStr;

use super::{names, printable};

const GAP: &str = "  ";
/// A column of names is not narrowed below this while a column of numbers can be left out.
const MIN_NAME_WIDTH: usize = 21;

/// What a column holds, which decides its alignment and how it is shortened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Number,
    /// A number that is left out, last column first, when there is no room.
    Detail,
    /// A function's name, after any indentation.
    Function,
    Path,
    Word,
}

/// A heading and a line for each row.
pub(super) fn render(
    columns: &[(&str, Kind)],
    rows: impl Iterator<Item = Vec<String>>,
    width: usize,
) -> String {
    let heading = columns.iter().map(|(title, _)| title.to_string()).collect();
    let rows = rows.map(|row| row.iter().map(|cell| printable(cell)).collect());
    let lines: Vec<Vec<String>> = std::iter::once(heading).chain(rows).collect();
    let natural = |column: usize| lines.iter().map(|line| line[column].width()).max().unwrap_or(0);
    let widths = fit(
        columns
            .iter()
            .enumerate()
            .map(|(index, &(_, kind))| (index, kind, natural(index)))
            .collect(),
        width,
    );
    let mut text = String::new();
    for line in &lines {
        let cells: Vec<_> =
            widths.iter().map(|&(index, kind, width)| cell(&line[index], kind, width)).collect();
        text += cells.join(GAP).trim_end();
        text.push('\n');
    }
    text
}

/// Narrows and drops columns, each given as its index, kind and width.
fn fit(mut columns: Vec<(usize, Kind, usize)>, width: usize) -> Vec<(usize, Kind, usize)> {
    let narrowed = |kind, width: usize, most: usize| match kind {
        Kind::Number | Kind::Detail => width,
        Kind::Function | Kind::Path => width.min(most),
        Kind::Word => width.min((2 * most).div_ceil(3)),
    };
    let needed = |columns: &[(usize, Kind, usize)], most: usize| {
        let cells = columns.iter().map(|&(_, kind, width)| narrowed(kind, width, most));
        cells.sum::<usize>() + GAP.len() * columns.len().saturating_sub(1)
    };
    while needed(&columns, MIN_NAME_WIDTH) > width
        && let Some(last) = columns.iter().rposition(|&(_, kind, _)| kind == Kind::Detail)
    {
        columns.remove(last);
    }
    let most = (1..=2 * width).rev().find(|&most| needed(&columns, most) <= width).unwrap_or(1);
    columns
        .into_iter()
        .map(|(index, kind, width)| (index, kind, narrowed(kind, width, most)))
        .collect()
}

fn cell(text: &str, kind: Kind, width: usize) -> String {
    let shortened = match kind {
        Kind::Number | Kind::Detail => return format!("{text:>width$}"),
        Kind::Function => {
            let name = text.trim_start();
            let indent = (text.len() - name.len()).min(width / 2);
            format!("{:indent$}{}", "", names::function(name, width - indent))
        }
        Kind::Path => names::path(text, width),
        Kind::Word => names::middle(text, width),
    };
    let padding = width.saturating_sub(shortened.width());
    format!("{shortened}{:padding$}", "")
}
