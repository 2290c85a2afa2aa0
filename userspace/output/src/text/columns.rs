//! Any view as text, with the columns that the user chooses.

use bprof_analysis::views::Table;
use serde::Serialize;
use serde_json::Value;

use super::Text;
use super::grid::{self, Kind};
use super::numbers::UNKNOWN;
use crate::fields;

/// The chosen cells of a row, with their keys.
#[derive(Default, Serialize)]
pub struct Chosen(serde_json::Map<String, Value>);

/// `table` with only the `wanted` keys, or all for `all`. In a comparison, a key stands for that of each run too.
pub fn with_columns<R: Serialize + Default>(
    table: Table<R>,
    wanted: &[String],
) -> Result<Table<Chosen>, String> {
    let (known, mut keys) =
        (fields::keys(&table.rows).map_err(|error| error.to_string())?, Vec::new());
    for name in wanted.iter().map(|name| name.trim()) {
        let count = keys.len();
        keys.extend(
            known
                .iter()
                .filter(|key| name == "all" || *key == name || key.ends_with(&format!(" {name}"))),
        );
        if keys.len() == count {
            return Err(format!(
                "this view has no column {name}; choose from all, {}",
                known.join(", ")
            ));
        }
    }
    let rows = table.rows.iter().filter_map(|row| fields::of(row).ok()).map(|fields| {
        Chosen(
            keys.iter()
                .map(|&key| (key.clone(), fields.get(key).cloned().unwrap_or_default()))
                .collect(),
        )
    });
    Ok(Table { view: table.view, rows: rows.collect(), notes: table.notes })
}

impl Text for Chosen {
    /// The user asked for these columns, so none is dropped for lack of room.
    fn render(rows: &[Self], width: usize) -> String {
        let Some(first) = rows.first() else { return String::new() };
        let kind = |key| {
            if rows.iter().any(|row| row.0[key].is_number()) {
                Kind::Number
            } else {
                Kind::Function
            }
        };
        let columns: Vec<_> = first.0.keys().map(|key| (key.as_str(), kind(key))).collect();
        let room = columns
            .iter()
            .map(|&(key, kind)| key.len().max(if kind == Kind::Number { 10 } else { 40 }) + 2)
            .sum::<usize>();
        grid::render(
            &columns,
            rows.iter().map(|row| row.0.values().map(cell).collect()),
            width.max(room),
        )
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => UNKNOWN.into(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => {
            format!("{:.3}", number.as_f64().unwrap_or_default())
        }
        Value::Object(parts) => parts
            .iter()
            .map(|(key, part)| format!("{key} {}", cell(part)))
            .collect::<Vec<_>>()
            .join(", "),
        other => other.to_string(),
    }
}
