//! Any row as named cells, for the formats that are flat.

use std::io;

use serde::Serialize;
use serde_json::{Map, Value};

/// The keys of a row's JSON. Those of each of a comparison's `runs` are prefixed with its label.
pub(crate) fn of(row: &impl Serialize) -> io::Result<Map<String, Value>> {
    let mut fields: Map<_, _> = serde_json::from_value(serde_json::to_value(row)?)?;
    let runs: Vec<Map<String, Value>> =
        fields.shift_remove("runs").map_or(Ok(Vec::new()), serde_json::from_value)?;
    for mut run in runs {
        let label = run.shift_remove("label").unwrap_or_default();
        run.retain(|key, _| !fields.contains_key(key));
        fields.extend(
            run.into_iter().map(|(key, value)| {
                (format!("{} {key}", label.as_str().unwrap_or_default()), value)
            }),
        );
    }
    Ok(fields)
}

/// All keys of `rows`, or with no rows those that every row has.
pub(crate) fn keys<R: Serialize + Default>(rows: &[R]) -> io::Result<Vec<String>> {
    let mut keys = of(&R::default())?;
    // Only the rows of a comparison differ in their keys.
    let is_comparison = serde_json::to_value(R::default())?.get("runs").is_some();
    for row in rows.iter().take(if is_comparison { rows.len() } else { 1 }) {
        keys.extend(of(row)?);
    }
    Ok(keys.into_iter().map(|(key, _)| key).collect())
}
