//! Reads the JSON forms of a config file: `{"NAME": value}`, Omnitrace's own, a run's `metadata.json`,
//! and rocprofiler-systems' presets, whose settings are in sections.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::file::{Entry, MAX_ENTRIES, too_many};

/// The objects that enclose settings, and are no part of their names.
const WRAPPERS: [&str; 5] =
    ["omnitrace", "rocprofiler-systems", "timemory", "metadata", "settings"];
/// The keys that describe a preset or one of its settings, and set nothing.
const ANNOTATIONS: [&str; 11] = [
    "$schema",
    "category",
    "cli_flag",
    "description",
    "name",
    "requires",
    "schema_version",
    "tool_version",
    "typical_range",
    "unit",
    "use_case",
];

/// Every setting in the file, in order. One in a section is named by its path, as `sampling.frequency_hz`.
pub(super) fn entries(text: &str, file: &str) -> Result<Vec<Entry>, String> {
    let malformed = |error: serde_json::Error| {
        format!("{file}, line {}: {error}; correct the JSON", error.line())
    };
    // This also bounds the depth of the recursion below.
    serde_json::from_str::<Value>(text).map_err(malformed)?;
    let mut settings = Vec::new();
    collect("", members(text).unwrap_or_default(), &mut settings).ok_or_else(|| too_many(file))?;
    // A raw value is a slice of the text, so its address tells its line.
    let line_ends: Vec<_> = text.match_indices('\n').map(|(_, end)| end.as_ptr()).collect();
    let entries = settings.into_iter().map(|(name, raw)| {
        let line = 1 + line_ends.partition_point(|&end| end < raw.get().as_ptr());
        let value = as_text(&serde_json::from_str(raw.get()).map_err(malformed)?);
        Ok(Entry { name, value, place: format!("{file}, line {line}") })
    });
    entries.collect()
}

/// Names with their values, in the order of the text.
type Members<'a> = Vec<(String, &'a RawValue)>;

/// Adds the settings of the section at `path`. Gives `None` once there are too many.
fn collect<'a>(path: &str, section: Members<'a>, settings: &mut Members<'a>) -> Option<()> {
    for (key, raw) in section {
        let name = match (path, key.as_str()) {
            ("", _) => key.clone(),
            (_, "enabled") => path.into(),
            _ => format!("{path:.200}.{key}"),
        };
        match members(raw.get()) {
            None if ANNOTATIONS.contains(&key.as_str()) => {}
            None => settings.push((name, raw)),
            Some(mut inner) if path.is_empty() && WRAPPERS.contains(&key.as_str()) => {
                // The rest of a run's metadata describes that run.
                if key == "metadata" && inner.iter().any(|(key, _)| key == "settings") {
                    inner.retain(|(key, _)| key == "settings");
                }
                collect("", inner, settings)?;
            }
            // Whatever stands beside a value describes it.
            Some(inner) => match inner.iter().rfind(|(key, _)| key == "value") {
                Some(&(_, value)) => settings.push((name, value)),
                None => collect(&name, inner, settings)?,
            },
        }
        (settings.len() <= MAX_ENTRIES).then_some(())?;
    }
    Some(())
}

/// A value as a line of a config file would have it. An empty one is the default.
fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Those of `json`, if it is an object. A map would drop a section whose name comes again.
fn members(json: &str) -> Option<Members<'_>> {
    struct InOrder;
    impl<'a> Visitor<'a> for InOrder {
        type Value = Members<'a>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    serde_json::Deserializer::from_str(json).deserialize_map(InOrder).ok()
}
