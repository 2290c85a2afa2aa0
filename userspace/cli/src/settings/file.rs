//! Reads a config file: `KEY = value` lines as Omnitrace has them, or JSON.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use bprof_capture::Invoker;

/// Fifty times a generated file with every Omnitrace setting.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_VALUE_BYTES: usize = 1 << 16;
/// All values of a file together, once their variables are replaced.
const MAX_EXPANDED_BYTES: usize = 4 << 20;
/// Settings and variables. Omnitrace has about 300 settings.
pub(super) const MAX_ENTRIES: usize = 4096;
const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

/// A setting as it was given, and where.
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) value: String,
    pub(super) place: String,
}

pub(super) fn read(path: &Path, invoker: &Invoker) -> Result<Vec<Entry>, String> {
    let (mut bytes, shown) = (Vec::new(), path.display().to_string());
    invoker
        .access(|| File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot read the config file {shown}: {cause}; `bpftrace-prof config --generate FILE` makes one"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("{shown} is over the limit of 1 MiB; give a config file"));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let entries = match text.trim_start().starts_with('{') {
        true => super::json::entries(&text, &shown)?,
        false => {
            let environment = invoker.variables();
            let lookup =
                |name: &str| Some(environment.get(OsStr::new(name))?.display().to_string());
            lines(&text, &shown, &lookup)?
        }
    };
    match entries
        .iter()
        .find(|entry| is_malformed && entry.value.contains(char::REPLACEMENT_CHARACTER))
    {
        Some(entry) => {
            Err(format!("{}: the value is not UTF-8; save the file as UTF-8", entry.place))
        }
        None => Ok(entries),
    }
}

pub(super) fn too_many(file: &str) -> String {
    format!("{file} is over the limit of {MAX_ENTRIES} settings and variables; give a config file")
}

fn lines(
    text: &str,
    file: &str,
    environment: &dyn Fn(&str) -> Option<String>,
) -> Result<Vec<Entry>, String> {
    let (mut entries, mut variables) = (Vec::new(), BTreeMap::new());
    let (mut count, mut expanded_bytes) = (0, 0);
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        // A JSON array on one line is no heading.
        let is_heading = line.starts_with('[') && line.ends_with(']') && !line.contains(['{', '=']);
        if line.is_empty()
            || is_heading
            || ["#", ";", "//"].iter().any(|start| line.starts_with(start))
        {
            continue;
        }
        let (place, line) = (
            format!("{file}, line {number}"),
            line.strip_prefix("export ").unwrap_or(line).trim_start(),
        );
        let (name, rest) = line.split_at(
            line.find(|c: char| c.is_whitespace() || "=:".contains(c)).unwrap_or(line.len()),
        );
        let name = unquoted(name).unwrap_or(name);
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        if !is_name(name.strip_prefix('$').unwrap_or(name)) || rest.is_empty() {
            return Err(format!(
                "{place}: this is no setting; write KEY = value, or start a comment with #"
            ));
        }
        let rest = rest.trim_start();
        let value = value_of(rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())
            .map_err(|problem| format!("{place}: {problem}"))?;
        let lookup = |name: &str| variables.get(name).cloned().or_else(|| environment(name));
        let value =
            expand(value, &lookup, environment).map_err(|problem| format!("{place}: {problem}"))?;
        (count, expanded_bytes) = (count + 1, expanded_bytes + value.len());
        if count > MAX_ENTRIES {
            return Err(too_many(file));
        }
        if expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(format!(
                "{place}: the values so far are over the limit of 4 MiB; shorten their variables"
            ));
        }
        match name.strip_prefix('$') {
            Some(variable) => drop(variables.insert(variable.to_owned(), value)),
            None => entries.push(Entry { name: name.into(), value, place }),
        }
    }
    Ok(entries)
}

fn unquoted(text: &str) -> Option<&str> {
    QUOTES.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close))
}

/// What is left without a comment, a closing semicolon, and quotes.
fn value_of(text: &str) -> Result<&str, &'static str> {
    let is_comment = |at: usize| text[..at].chars().next_back().is_none_or(char::is_whitespace);
    let ends = text
        .match_indices(['#', ';'])
        .map(|(at, _)| at)
        .filter(|&at| is_comment(at))
        .chain([text.len()]);
    let mut candidates = ends.map(|end| text[..end].trim_end().trim_end_matches(';'));
    match QUOTES.iter().any(|&(open, _)| text.starts_with(open)) {
        true => candidates
            .find_map(unquoted)
            .ok_or("a quote is not closed at the value's end; close it"),
        false => Ok(candidates.next().unwrap_or_default()),
    }
}

/// Replaces `$X`, `${X}` and `$env:X`. `$env{X}` and `$cfg{X}` are keys of file names, and stay.
fn expand(
    text: &str,
    variable: &dyn Fn(&str) -> Option<String>,
    environment: &dyn Fn(&str) -> Option<String>,
) -> Result<String, String> {
    let mut parts = text.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let word = |text: &str| {
            text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
        };
        let (name, rest) = match part.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
            Some(braced) => braced,
            None => part.split_at(
                part.strip_prefix("env:").map_or(word(part), |name| "env:".len() + word(name)),
            ),
        };
        let value = match name.strip_prefix("env:") {
            _ if name.is_empty() || (["env", "cfg"].contains(&name) && rest.starts_with('{')) => {
                Some(format!("${name}"))
            }
            Some(name) => Some(environment(name).unwrap_or_default()),
            None => variable(name),
        };
        expanded += &value.ok_or_else(|| {
            format!("${name:.200} is not defined; define it above with ${name:.200} = value")
        })?;
        expanded += rest;
        if expanded.len() > MAX_VALUE_BYTES {
            return Err("the value is over the limit of 64 KiB; shorten it".into());
        }
    }
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    fn values(text: &str) -> Result<Vec<String>, String> {
        let entries = super::lines(text, "f", &|name| (name == "HOME").then(|| "/h".into()))?;
        Ok(entries.into_iter().map(|entry| format!("{}={}", entry.name, entry.value)).collect())
    }

    #[test]
    fn lines_are_read_as_people_write_them() {
        let text =
            "[omnitrace]\n export A=\"x # y\" # why\nB\t1\nC: on ; off\nD = a#b;\nE =\nF = “é”";
        assert_eq!(values(text).unwrap(), ["A=x # y", "B=1", "C=on", "D=a#b", "E=", "F=é"]);
    }

    #[test]
    fn variables_expand_and_keys_of_file_names_do_not() {
        let text = "$X = 1\n$Y = ${X}0\nA = $Y-$env:HOME/$HOME\nB = $env{HOME}$cfg{A}";
        assert_eq!(values(text).unwrap(), ["A=10-/h//h", "B=$env{HOME}$cfg{A}"]);
        assert!(values("\nA = $Z").unwrap_err().starts_with("f, line 2: $Z is not defined"));
        let doubling = "$X = 12345678\n".to_owned() + &"$X = $X$X\n".repeat(60);
        assert!(values(&doubling).unwrap_err().contains("limit of 64 KiB"));
    }
}
