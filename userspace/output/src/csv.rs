//! Rows as CSV, with the keys of their JSON as columns.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Map, Value};

use crate::printable;

pub(crate) fn write<R: Serialize + Default>(output: impl Write, rows: &[R]) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(output);
    writer.write_record(fields(&R::default())?.keys()).map_err(into_io)?;
    for row in rows {
        writer.write_record(fields(row)?.values().map(cell)).map_err(into_io)?;
    }
    writer.flush()
}

/// The crate's own conversion hides the kind, by which a closed pipe is known.
fn into_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn fields(row: &impl Serialize) -> io::Result<Map<String, Value>> {
    Ok(serde_json::from_value(serde_json::to_value(row)?)?)
}

/// An unknown value is empty, and a list is JSON.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run these as formulas.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", printable(text))
        }
        Value::String(text) => printable(text),
        other => printable(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::cell;

    #[test]
    fn a_name_never_becomes_a_formula_and_a_number_stays_one() {
        assert_eq!(cell(&json!("=cmd|'/c calc'!A1")), "'=cmd|'/c calc'!A1");
        assert_eq!(cell(&json!(" @SUM(1)")), "' @SUM(1)");
        assert_eq!(cell(&json!(-1.5)), "-1.5");
        assert_eq!(cell(&json!(null)), "");
    }
}
