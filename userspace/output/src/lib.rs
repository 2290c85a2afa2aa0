//! Renders the rows of any view as text, JSON or CSV, and a run in the formats of other tools.

mod csv;
mod fields;
pub mod folded;
pub mod html;
mod measure;
pub mod metadata;
pub mod perfetto;
pub mod pprof;
mod text;
pub mod timemory;

use std::io::{self, Write};

use bprof_analysis::views::Table;
pub use measure::Measure;
use serde::Serialize;
pub use text::{Text, printable, short_function, with_columns};

/// Why a file could not be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The run could not be read.
    #[error(transparent)]
    Read(#[from] bprof_analysis::Error),
    /// The file could not be written.
    #[error(transparent)]
    Write(#[from] io::Error),
}

/// How to write a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// For people, within this many columns.
    Text(usize),
    /// `{"view", "notes", "rows"}`.
    Json,
    /// A heading and a line for each row. The notes are not in it.
    Csv,
}

/// Writes the first `top` rows of `table`. Without `top`, text shows as many as are worth reading,
/// and the other formats show all.
pub fn write<R>(
    output: &mut impl Write,
    mut table: Table<R>,
    format: Format,
    top: Option<usize>,
) -> io::Result<()>
where
    R: Text + Serialize + Default,
{
    let all = table.rows.len();
    if top.is_none_or(|top| top < all) && matches!(format, Format::Text(_)) {
        table.rows.retain(Text::is_worth_reading);
    }
    table.rows.truncate(
        top.or(R::WORTH_READING.filter(|_| matches!(format, Format::Text(_)))).unwrap_or(all),
    );
    match format {
        Format::Text(width) => output.write_all(text::render(&table, all, width).as_bytes()),
        Format::Json => {
            serde_json::to_writer(&mut *output, &table)?;
            writeln!(output)
        }
        Format::Csv => csv::write(output, &table.rows),
    }
}
