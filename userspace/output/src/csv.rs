//! Rows as CSV, with the keys of their JSON as columns.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use crate::{fields, printable};

pub(crate) fn write<R: Serialize + Default>(output: impl Write, rows: &[R]) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(output);
    let keys = fields::keys(rows)?;
    writer.write_record(keys.iter().map(|key| cell(&key.as_str().into()))).map_err(into_io)?;
    for row in rows {
        let fields = fields::of(row)?;
        writer
            .write_record(keys.iter().map(|key| fields.get(key).map(cell).unwrap_or_default()))
            .map_err(into_io)?;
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
