//! The names of output files, and the keys such as `%rank%` in them.

use std::path::{Path, PathBuf};

use bprof_capture::Invoker;
use bprof_recording::Process;

use crate::settings::{self, Key, Settings};

/// A longer value is cut, and ends in part of its hash. A file's name has 255 bytes.
const MAX_VALUE_BYTES: usize = 120;
const SHORTHANDS: [(char, &str); 5] =
    [('m', "argt_hash"), ('p', "pid"), ('j', "job"), ('r', "rank"), ('s', "size")];

/// What the keys stand for.
pub struct Naming<'a> {
    pub settings: &'a Settings,
    pub process: &'a Process,
    /// The environment, for a process whose own was not recorded whole.
    pub environment: &'a [String],
    pub launched: &'a jiff::Zoned,
}

impl Naming<'_> {
    /// The output folder, with its time folder.
    pub fn folder(&self, invoker: &Invoker) -> PathBuf {
        let folder = self.path(Key::OUTPUT_PATH, invoker);
        if self.settings.is_on(Key::TIME_OUTPUT) {
            folder.join(self.value("launch_time").unwrap_or_default())
        } else {
            folder
        }
    }

    /// `<prefix><stem>[-<rank or pid>]<extension>`, which is always a relative path.
    pub fn file(&self, stem: &str, extension: &str) -> PathBuf {
        let suffix = self
            .settings
            .is_on(Key::USE_PID)
            .then(|| self.value("nid"))
            .flatten()
            .map(|id| format!("-{id}"));
        self.unnumbered(&format!("{stem}{}{extension}", suffix.unwrap_or_default()))
    }

    /// The same with no suffix.
    pub fn unnumbered(&self, name: &str) -> PathBuf {
        let prefix = self.expand(self.settings.text(Key::OUTPUT_PREFIX));
        let dash = if prefix.ends_with(char::is_alphanumeric) { "-" } else { "" };
        within(&format!("{prefix}{dash}{name}"))
    }

    /// The trace's path, which is absolute if the user's is.
    pub fn trace(&self, invoker: &Invoker) -> PathBuf {
        let path = self.path(Key::PERFETTO_FILE, invoker);
        let extension = path
            .extension()
            .map(|extension| format!(".{}", extension.display()))
            .unwrap_or_default();
        if path.is_absolute() {
            path
        } else {
            self.file(&path.with_extension("").display().to_string(), &extension)
        }
    }

    fn path(&self, key: Key, invoker: &Invoker) -> PathBuf {
        let (template, expanded) = (self.settings.text(key), self.expand(self.settings.text(key)));
        // An empty value at the start must not make the path absolute.
        if template.starts_with(['/', '~']) {
            settings::at_home(&expanded, invoker)
        } else {
            expanded.trim_start_matches('/').into()
        }
    }

    fn expand(&self, template: &str) -> String {
        let (mut expanded, mut rest) = (String::new(), template);
        while let Some(first) = rest.chars().next() {
            let after = &rest[first.len_utf8()..];
            let long = match first {
                '%' => after.split_once('%'),
                '$' => after
                    .find('}')
                    .map(|end| after.split_at(end + 1))
                    .filter(|(key, _)| key.contains('{')),
                _ => None,
            };
            let short = SHORTHANDS
                .iter()
                .filter(|_| first == '%')
                .find_map(|&(letter, key)| Some((key, after.strip_prefix(letter)?)));
            let known = long
                .into_iter()
                .chain(short)
                .find_map(|(key, after)| Some((self.value(key)?, after)));
            let text;
            (text, rest) = known.unwrap_or((first.into(), after));
            expanded += &text;
        }
        expanded
    }

    /// A key's value, made safe for a file's name.
    fn value(&self, key: &str) -> Option<String> {
        let (process, arguments) = (self.process, &self.process.arguments);
        let braced = |start: &str| key.strip_prefix(start)?.strip_suffix('}');
        let joined = |arguments: &[String]| {
            arguments.iter().map(|argument| safe(argument)).collect::<Vec<_>>().join("_")
        };
        let program = arguments
            .first()
            .and_then(|path| Path::new(path).file_name()?.to_str())
            .filter(|_| process.name.is_empty());
        let (tag, rest) =
            (safe(program.unwrap_or(&process.name)), arguments.get(1..).unwrap_or_default());
        let stem = key.strip_suffix("_hash");
        let of_arguments = match stem.unwrap_or(key) {
            "argv" => Some(joined(arguments)),
            "argt" => Some(tag + &joined(rest)),
            "args" => Some(joined(rest)),
            "tag" => Some(tag),
            other => other.strip_prefix("arg").and_then(|index| index.parse::<usize>().ok()).map(
                |index| arguments.get(index).map(|argument| safe(argument)).unwrap_or_default(),
            ),
        };
        let text = match key {
            _ if stem.is_some() => {
                of_arguments.map(|text| if text.is_empty() { text } else { hash(&text) })?
            }
            "pid" => process.pid.to_string(),
            "ppid" => process.parent_pid.to_string(),
            "job" => self.variable("SLURM_JOB_ID").unwrap_or("0").into(),
            "rank" => process.rank.unwrap_or(0).to_string(),
            "size" => process.world_size.unwrap_or(1).to_string(),
            "nid" => process.rank.unwrap_or(process.pid).to_string(),
            "launch_time" => {
                self.launched.strftime(self.settings.text(Key::TIME_FORMAT)).to_string()
            }
            _ => of_arguments
                .or_else(|| {
                    braced("env{").map(|name| self.variable(name).unwrap_or_default().into())
                })
                .or_else(|| {
                    braced("cfg{").map(|name| {
                        settings::key_named(name)
                            .map(|key| self.settings.text(key))
                            .unwrap_or_default()
                            .into()
                    })
                })?,
        };
        Some(shortened(safe(&text)))
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let mut entries = self.process.environment.iter().chain(self.environment);
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}

/// `/usr/bin/foo` becomes `usr_bin_foo`. It is one component, and neither `..` nor hidden.
fn safe(value: &str) -> String {
    let plain = value.replace(|c: char| !c.is_alphanumeric() && !"._+-=,@:".contains(c), "_");
    plain.trim_start_matches(['.', '_']).into()
}

fn shortened(value: String) -> String {
    if value.len() <= MAX_VALUE_BYTES {
        value
    } else {
        format!("{}-{:.8}", &value[..value.floor_char_boundary(MAX_VALUE_BYTES)], hash(&value))
    }
}

fn hash(text: &str) -> String {
    format!("{:x}", md5::compute(text))
}

/// Leaves out whatever would lead out of the folder.
fn within(path: &str) -> PathBuf {
    Path::new(path)
        .components()
        .filter(|part| matches!(part, std::path::Component::Normal(_)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefixed(prefix: &str, arguments: &[&str]) -> String {
        let mut settings = Settings::default();
        settings.set_flag(Key::OUTPUT_PREFIX, Some(prefix));
        let arguments = arguments.iter().map(|&argument| argument.into()).collect();
        let process = Process {
            pid: 7,
            parent_pid: 6,
            rank: Some(2),
            world_size: Some(4),
            arguments,
            ..Process::default()
        };
        let environment = &["SLURM_JOB_ID=99".into(), "UP=../../etc".into()];
        let launched = &"2022-01-31T12:30[UTC]".parse().unwrap();
        Naming { settings: &settings, process: &process, environment, launched }
            .file("x", ".txt")
            .display()
            .to_string()
    }

    #[test]
    fn every_key_has_its_value() {
        let foo = "acbd18db4cc2f85cedef654fccc4a4d8";
        for (prefix, expected) in [
            ("%arg0%", "usr_bin_foo-x.txt"),
            ("%argv%/%argt%/%args%/%tag%_", "usr_bin_foo_a_b/fooa_b/a_b/foo_x.txt"),
            ("%tag_hash%", &format!("{foo}-x.txt")),
            ("%arg1_hash%", "0cc175b9c0f1b6a831c399e269772661-x.txt"),
            ("%pid%.%ppid%.%job%.%rank%.%size%.%nid%", "7.6.99.2.4.2-x.txt"),
            ("%p%j-%r-%s", "799-2-4-x.txt"),
            ("%launch_time%", "2022-01-31_12.30-x.txt"),
            ("%cfg{OMNITRACE_SAMPLING_FREQ}%$cfg{MAX_WIDTH}-$env{SLURM_JOB_ID}", "199120-99-x.txt"),
            ("%arg9%/100%-", "100%-x.txt"),
        ] {
            assert_eq!(prefixed(prefix, &["/usr/bin/foo", "a", "b"]), expected);
        }
        assert_eq!(prefixed("%m", &["foo"]), format!("{foo}-x.txt"));
    }

    #[test]
    fn no_value_leads_out_of_the_folder() {
        assert_eq!(prefixed("%arg1%/%env{UP}%/%arg2%/../", &["foo", "..", "/\n"]), "etc/x.txt");
        assert!(prefixed("%args%", &["foo", &"é".repeat(999)]).len() < 200);
    }
}
