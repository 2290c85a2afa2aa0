//! The settings written out: `bpftrace-prof config`, a config file, the manual's table, and metadata.

use std::io::{self, Write};

use anyhow::Result;
use bprof_capture::Invoker;
use bprof_output::printable;
use serde_json::{Value, json};

use super::Settings;
use super::table::{ALIASES, ALL, Key, Kind};
use crate::args::{Config, ConfigFormat};
use crate::private;

pub fn run(args: &Config) -> Result<()> {
    let invoker = Invoker::detect();
    let settings = Settings::load_and_name(&args.configuration, &invoker, usize::MAX)?;
    let text = match args.format {
        ConfigFormat::Json => format!("{:#}\n", json!({ "settings": as_json(&settings) })),
        ConfigFormat::Markdown => as_markdown(),
        ConfigFormat::Text if args.generate.is_some() => as_file(&settings),
        ConfigFormat::Text => as_list(&settings),
    };
    match args.generate.as_deref().filter(|&path| path != "-") {
        None => Ok(io::stdout().write_all(text.as_bytes())?),
        Some(path) => {
            let create = || {
                let (draft, ()) = private::draft(path, |file| file.write_all(text.as_bytes()))?;
                Ok(draft.persist_noclobber(path).map(drop)?)
            };
            invoker.access(create).map_err(|cause| private::write_failure(path.display(), cause))
        }
    }
}

fn as_list(settings: &Settings) -> String {
    let lines = ALL.iter().map(|(key, definition)| {
        let source = settings.source(*key).map(|source| format!(" ({source})")).unwrap_or_default();
        format!(
            "{:<25} {:<27} {}\n",
            definition.name,
            printable(settings.text(*key)) + &source,
            definition.description
        )
    });
    lines.collect()
}

fn as_file(settings: &Settings) -> String {
    let entries = ALL.iter().map(|(key, definition)| {
        let value = printable(settings.text(*key));
        let value = if value.contains([' ', '#', ';']) { format!("\"{value}\"") } else { value };
        format!(
            "\n# {}\n{}\n",
            definition.description,
            format!("BPFTRACE_PROF_{} = {value}", definition.name).trim_end()
        )
    });
    "# Use this with --config FILE, or save it as ~/.bpftrace-prof.cfg\n".to_owned()
        + &entries.collect::<String>()
}

fn as_markdown() -> String {
    let rows = ALL.iter().map(|(key, definition)| {
        let aliases =
            ALIASES.iter().filter(|(_, own)| own == key).map(|(alias, _)| format!(", `{alias}`"));
        let default = if definition.default.is_empty() {
            String::new()
        } else {
            format!("`{}`", definition.default)
        };
        format!(
            "| `{}`{} | {default} | {} |\n",
            definition.name,
            aliases.collect::<String>(),
            definition.description
        )
    });
    "| Setting | Default | Meaning |\n|---|---|---|\n".to_owned() + &rows.collect::<String>()
}

/// In the shape of Omnitrace's metadata.
pub fn as_json(settings: &Settings) -> Value {
    let typed = |settings: &Settings, key: Key| match key.definition().kind {
        Kind::Switch => ("bool", json!(settings.is_on(key))),
        Kind::Number(..) => ("int", json!(settings.number(key))),
        Kind::Text(_) => ("string", json!(settings.text(key))),
    };
    let entries = ALL.iter().map(|(key, definition)| {
        let (variable, (data_type, value)) =
            (format!("OMNITRACE_{}", definition.name), typed(settings, *key));
        let entry = json!({
            "name": definition.name.to_lowercase(),
            "environ": variable,
            "description": definition.description,
            "data_type": data_type,
            "value": value,
            "initial": typed(&Settings::default(), *key).1,
            "environ_updated": settings.source(*key) == Some("environment"),
            "config_updated": settings.source(*key) == Some("file"),
            "enabled": true,
            "count": -1,
            "max_count": 1,
            "cmdline": [format!("--set {}=", definition.name)],
            "categories": [definition.category],
        });
        (variable, entry)
    });
    Value::Object(entries.collect())
}
