//! Views as text for a terminal.

mod advice;
mod calls;
mod columns;
mod compare;
mod functions;
mod gpu;
mod grid;
mod jobs;
pub(crate) mod names;
mod numbers;
mod openmp;
mod samples;
mod summary;
mod tree;
mod waits;
mod worlds;

use bprof_analysis::views::Table;

pub use columns::with_columns;
pub use names::function as short_function;

/// The layouts need at least this many columns.
const MIN_WIDTH: usize = 60;

/// A row that can be shown as text.
pub trait Text: Sized {
    /// How many rows to show unless the user says, if not all.
    const WORTH_READING: Option<usize> = None;

    /// Whether to show this one unless the user says.
    fn is_worth_reading(&self) -> bool {
        true
    }

    /// Lays out `rows` in lines of at most `width` columns.
    fn render(rows: &[Self], width: usize) -> String;
}

/// `text` with the characters that a terminal would act on written as escapes.
pub fn printable(text: &str) -> String {
    let reorders =
        |character| matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || reorders(character) {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The rows, then how many of `all` were left out, then the notes.
pub(crate) fn render<R: Text>(table: &Table<R>, all: usize, width: usize) -> String {
    let width = width.max(MIN_WIDTH);
    let mut text =
        if all == 0 { "There are no rows.\n".into() } else { R::render(&table.rows, width) };
    if table.rows.len() < all {
        text += &format!("({} of {all} rows; --top N shows more)\n", table.rows.len());
    }
    if !table.notes.is_empty() {
        text.push('\n');
    }
    for note in &table.notes {
        let options =
            textwrap::Options::new(width).initial_indent("Note: ").subsequent_indent("      ");
        text += &textwrap::fill(&printable(note), options);
        text.push('\n');
    }
    text
}
