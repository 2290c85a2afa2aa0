//! Settings: flags beat the environment, which beats files.

mod file;
mod json;
pub mod listing;
pub mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bprof_capture::Invoker;

use crate::args::Configuration;
use crate::{WrongUsage, parse, terminal};
use file::Entry;
pub use table::Key;
use table::{ALIASES, ALL, Kind, PRESET_PATHS, UNUSED_LOOKALIKES};

/// Where two give one setting, the later wins.
const PREFIXES: [&str; 3] = ["OMNITRACE_", "ROCPROFSYS_", "BPFTRACE_PROF_"];
const DEFAULT_FILES: [&str; 6] = [
    ".omnitrace.cfg",
    ".omnitrace.json",
    ".rocprof-sys.cfg",
    ".rocprof-sys.json",
    ".bpftrace-prof.cfg",
    ".bpftrace-prof.json",
];
/// The variable that lists files to read in place of those.
const CONFIG_FILE: &str = "CONFIG_FILE";
/// A file that Omnitrace generated has hundreds of unused settings, and only `config` names more than this.
const MAX_LISTED: usize = 40;

/// The values that the user gave, all of them valid, each with its source.
#[derive(Clone, Default)]
pub struct Settings(BTreeMap<Key, (String, &'static str)>);

impl Settings {
    /// Reads the files, the environment and `--set`, and warns of what it cannot use.
    pub fn load(args: &Configuration, invoker: &Invoker) -> Result<Self, WrongUsage> {
        Self::load_and_name(args, invoker, MAX_LISTED)
    }

    /// The same, with a warning that names up to `most_named` unused settings.
    fn load_and_name(
        args: &Configuration,
        invoker: &Invoker,
        most_named: usize,
    ) -> Result<Self, WrongUsage> {
        let variables: Vec<_> = invoker
            .variables()
            .into_iter()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
            .collect();
        let ours = PREFIXES
            .iter()
            .flat_map(|prefix| variables.iter().filter(move |(name, _)| name.starts_with(prefix)));
        let (lists, environment): (Vec<_>, Vec<_>) =
            ours.partition(|(name, _)| bare(name) == CONFIG_FILE);
        let mut files: Vec<PathBuf> = match lists.last() {
            Some((_, list)) => list
                .split([':', ';'])
                .filter(|path| !path.is_empty())
                .map(|path| at_home(path, invoker))
                .collect(),
            None => DEFAULT_FILES
                .iter()
                .map(|name| at_home(&format!("~/{name}"), invoker))
                .filter(|path| invoker.access(|| path.metadata()).is_ok_and(|file| file.is_file()))
                .collect(),
        };
        files.extend(args.files.iter().cloned());

        let (mut settings, mut unused) = (Self::default(), BTreeSet::new());
        for path in files {
            for entry in file::read(&path, invoker).map_err(WrongUsage)? {
                settings.take(entry, "file", &mut unused)?;
            }
        }
        for (name, value) in environment {
            settings.take(
                Entry { name: name.clone(), value: value.clone(), place: "the environment".into() },
                "environment",
                &mut unused,
            )?;
        }
        for setting in &args.settings {
            let (name, value) = setting.split_once('=').ok_or_else(|| {
                WrongUsage(format!("--set {setting} has no value; give KEY=VALUE"))
            })?;
            settings.take(
                Entry {
                    name: name.trim().into(),
                    value: value.trim().into(),
                    place: "--set".into(),
                },
                "flag",
                &mut unused,
            )?;
        }
        if !unused.is_empty() {
            let more = unused
                .len()
                .checked_sub(most_named)
                .filter(|&more| more > 0)
                .map(|more| format!(" and {more} more, which `bpftrace-prof config` names"));
            let names = unused.into_iter().take(most_named).collect::<Vec<_>>().join(", ");
            warn(&format!(
                "ignoring settings that have no use here: {names}{}; `bpftrace-prof config` lists those that have",
                more.unwrap_or_default()
            ));
        }
        Ok(settings)
    }

    /// Those with which a recording was made.
    pub fn recorded(settings: &[bprof_recording::Setting]) -> Self {
        let known = settings.iter().filter_map(|setting| {
            let key = key_named(&setting.name)
                .filter(|key| key.definition().kind.check(&setting.value).is_ok())?;
            let source =
                ["file", "environment"].into_iter().find(|&source| source == setting.source);
            Some((key, (setting.value.clone(), source.unwrap_or("flag"))))
        });
        Self(known.collect())
    }

    /// What to note in a recording.
    pub fn to_record(&self) -> Vec<bprof_recording::Setting> {
        let each = self.0.iter().map(|(key, (value, source))| bprof_recording::Setting {
            name: key.definition().name.into(),
            value: if self.is_on(Key::REDACT) {
                bprof_capture::redact_variable("", value)
            } else {
                value.clone()
            },
            source: (*source).into(),
        });
        each.collect()
    }

    /// Applies a flag that stands for a setting. Its parser has checked the value.
    pub fn set_flag(&mut self, key: Key, value: Option<impl ToString>) {
        self.0.extend(value.map(|value| (key, (value.to_string(), "flag"))));
    }

    /// Gives a setting another default, for one command.
    pub fn set_default(&mut self, key: Key, value: &str) {
        self.0.entry(key).or_insert((value.into(), "flag"));
    }

    /// Warns of the settings that were given and that `command` does not read, and forgets them.
    pub fn keep_only(&mut self, used: &[Key], command: &str) {
        let unused = self.0.extract_if(.., |key, _| !used.contains(key));
        let names: Vec<_> = unused.map(|(key, _)| key.definition().name).collect();
        if !names.is_empty() {
            warn(&format!("ignoring settings that have no use in {command}: {}", names.join(", ")));
        }
    }

    /// Each that was given, as `--set` takes it.
    pub fn assignments(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(key, (value, _))| format!("{}={value}", key.definition().name))
    }

    /// Those of them that decide which timemory files there are, and what they hold.
    pub fn assignments_for_timemory(&self) -> impl Iterator<Item = String> {
        const OTHERS: [Key; 5] =
            [Key::USE_PID, Key::USE_SAMPLING, Key::TEXT_OUTPUT, Key::JSON_OUTPUT, Key::TREE_OUTPUT];
        let matters = |key: &Key| key.definition().category == "timemory" || OTHERS.contains(key);
        self.0.keys().zip(self.assignments()).filter(move |(key, _)| matters(key)).map(|(_, it)| it)
    }

    /// Where its value came from, unless that is the default.
    pub fn source(&self, key: Key) -> Option<&'static str> {
        self.0.get(&key).map(|&(_, source)| source)
    }

    pub fn text(&self, key: Key) -> &str {
        self.0.get(&key).map_or(key.definition().default, |(value, _)| value)
    }

    pub fn is_on(&self, key: Key) -> bool {
        parse::switch(self.text(key)).unwrap_or_default()
    }

    pub fn number(&self, key: Key) -> u32 {
        parse::number(self.text(key), 0, u32::MAX).unwrap_or_default()
    }

    /// The bytes of a setting that is in MB.
    pub fn bytes(&self, key: Key) -> u64 {
        u64::from(self.number(key)) * 1_000_000
    }

    fn take(
        &mut self,
        Entry { name, value, place }: Entry,
        source: &'static str,
        unused: &mut BTreeSet<String>,
    ) -> Result<(), WrongUsage> {
        let Some(key) = key_named(&name) else {
            match nearest(&bare(&name)) {
                Some(near) if source == "flag" => {
                    return Err(WrongUsage(format!(
                        "{place}: there is no setting {name}; did you mean {near}?"
                    )));
                }
                Some(near) => {
                    warn(&format!("{place}: there is no setting {name:.200}; did you mean {near}?"))
                }
                None => drop(unused.insert(format!("{name:.200}"))),
            }
            return Ok(());
        };
        let kind = key.definition().kind;
        // Omnitrace's generated files have an empty value, or -1 for a number, where they mean the default.
        if value.is_empty()
            || (value == "-1" && matches!(kind, Kind::Number(..)) && key != Key::SAMPLING_FREQ)
        {
            self.0.remove(&key);
            return Ok(());
        }
        kind.check(&value).map_err(|remedy| {
            WrongUsage(format!("{place}: {name:.200} cannot be `{value:.200}`; {remedy}"))
        })?;
        self.0.insert(key, (value, source));
        Ok(())
    }
}

/// The setting of this name, in any case and with or without a prefix.
pub fn key_named(name: &str) -> Option<Key> {
    let bare = bare(name);
    names().find(|(known, _)| known.eq_ignore_ascii_case(&bare)).map(|(_, key)| key)
}

/// `path`, with the user's home folder for a leading `~`.
pub fn at_home(path: &str, invoker: &Invoker) -> PathBuf {
    let within = path.strip_prefix("~/").zip(invoker.variable("HOME"));
    within.map_or(path.into(), |(rest, home)| Path::new(&home).join(rest))
}

fn names() -> impl Iterator<Item = (&'static str, Key)> {
    ALL.iter().map(|(key, definition)| (definition.name, *key)).chain(ALIASES).chain(PRESET_PATHS)
}

fn bare(name: &str) -> String {
    let name = name.trim_start_matches('-').to_uppercase().replace('-', "_");
    PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).into()
}

fn nearest(name: &str) -> Option<&'static str> {
    // A path in a preset can only be a misspelling of another, and likewise for a plain name.
    let alike = names().filter(|(known, _)| known.contains('.') == name.contains('.'));
    let distances = alike.map(|(known, _)| {
        // The prefix may be what is misspelt.
        let spellings =
            PREFIXES.iter().chain(&[""]).map(|prefix| format!("{prefix}{known}").to_uppercase());
        let close = spellings.filter(|spelling| spelling.len().abs_diff(name.len()) <= 2);
        let is_start =
            known.len() > 8 && name.starts_with(known) && !name[known.len()..].contains('_');
        (
            if is_start {
                Some(1)
            } else {
                close.map(|spelling| strsim::osa_distance(name, &spelling)).min()
            },
            known,
        )
    });
    let (distance, known) =
        distances.filter_map(|(distance, known)| Some((distance?, known))).min()?;
    (distance <= 1 + usize::from(known.len() > 11) && !UNUSED_LOOKALIKES.contains(&name))
        .then_some(known)
}

fn warn(message: &str) {
    terminal::say(&format!("bpftrace-prof: warning: {message}"));
}
