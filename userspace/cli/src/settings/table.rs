//! Every setting. Parsing, `config`, `docs/settings.md` and `metadata.json` all come from this table.

use bprof_output::timemory::{UNITS, Unit};

use crate::parse;

/// What a setting's value must be.
#[derive(Clone, Copy)]
pub enum Kind {
    Switch,
    Number(u32, u32),
    /// Text that the function accepts.
    Text(fn(&str) -> Result<(), String>),
}

pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    pub category: &'static str,
    pub description: &'static str,
}

/// The longest path that Linux takes.
const MAX_TEXT_BYTES: usize = 4096;
/// Each may be a file that takes time to read and to match.
const MAX_PROBE_SETS: usize = 32;

const ANY: Kind = Kind::Text(|_| Ok(()));

macro_rules! settings {
    ($($category:literal { $($name:ident: $kind:expr, $default:literal, $description:literal;)* })*) => {
        /// A setting's name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "they are spelt as users spell them")]
        pub enum Key { $($($name,)*)* }

        /// In the order of [`Key`].
        pub const ALL: &[(Key, Definition)] = &[$($((Key::$name, Definition {
            name: stringify!($name), kind: $kind, default: $default, category: $category, description: $description,
        }),)*)*];
    };
}

use Kind::{Number, Switch, Text};

settings! {
    "recording" {
        SAMPLING_FREQ: Number(1, 20_000), "199", "Samples per second of each thread's CPU time, as -F";
        SAMPLING_DURATION: Text(|text| parse::time(text).map(drop)), "0", "Stop after this long, as -d; 0 is no limit";
        PROBES: Text(probe_sets), "mpi,openmp,gpu,io", "The probe sets, as --probes";
        USE_MPIP: Switch, "on", "Off takes mpi out of the default probe sets";
        USE_OMPT: Switch, "on", "Off takes openmp out of them";
        USE_ROCTRACER: Switch, "on", "Off takes gpu out of them";
        OVERHEAD: Text(|text| parse::overhead(text).map(drop)), "3%", "The most of a thread's time that probes may cost, as --overhead";
        WAITS: Switch, "on", "Record the time that threads spend off their CPU";
        EVENTS: ANY, "", "The perf events to count, as -e";
        LOOPS: Switch, "on", "Find the loops and compiler options of the functions on stacks";
        LABEL: ANY, "", "The run's name, as --label";
        REDACT: Switch, "on", "Hide what looks like a secret in environments and command lines";
    }
    "names" {
        OUTPUT_PATH: ANY, "bpftrace-prof-%tag%-output", "The output folder";
        OUTPUT_PREFIX: ANY, "", "What each file's name begins with";
        TIME_OUTPUT: Switch, "on", "Add a folder named after the time";
        TIME_FORMAT: Text(time_format), "%F_%H.%M", "That name, as for strftime";
        USE_PID: Switch, "off", "End each file's name with the rank, or else the pid";
        PERFETTO_FILE: ANY, "perfetto-trace.proto", "The trace's name, or an absolute path for it";
    }
    "files" {
        MAX_FILE_MB: Number(1, 1 << 20), "40", "The most MB of report.html, of metadata.json, and of each metric's timemory files together, in a run's folder";
        USE_HTML: Switch, "on", "Write report.html";
        USE_PERFETTO: Switch, "on", "Write the Perfetto trace";
        PERFETTO_WARNING_MB: Number(0, 1 << 20), "200", "The most MB of the trace in a run's folder; `export` only warns above it";
        USE_TIMEMORY: Switch, "on", "Write the timemory files";
        USE_SAMPLING: Switch, "on", "Among them, write those of samples";
        TEXT_OUTPUT: Switch, "on", "Write each as a text table";
        JSON_OUTPUT: Switch, "on", "Write each as flat JSON";
        TREE_OUTPUT: Switch, "on", "Write each as the tree that hatchet loads";
        COUT_OUTPUT: Switch, "off", "Also print the text tables";
    }
    "timemory" {
        COLLAPSE_THREADS: Switch, "off", "Merge the equal call paths of a process's threads";
        COLLAPSE_PROCESSES: Switch, "off", "Merge those of all processes";
        FLAT_PROFILE: Switch, "off", "Leave out who called whom";
        TIMELINE_PROFILE: Switch, "off", "Give each traced call a row of its own, up to 200,000";
        SAMPLING_INCLUDE_INLINES: Switch, "off", "Give inlined functions rows of their own";
        MAX_DEPTH: Number(0, 65_535), "65535", "Leave out deeper rows";
        MAX_WIDTH: Number(8, 65_535), "120", "Cut longer labels in the text";
        TIMING_UNITS: Text(|text| unit(text).map(drop)), "sec", "sec, dsec, csec, msec, usec, nsec, min or hr";
        TIMING_PRECISION: Number(0, 17), "6", "The decimals of a time in the text";
        TIMING_SCIENTIFIC: Switch, "off", "Write times in the text with an exponent";
    }
}

/// Other names for settings.
pub const ALIASES: [(&str, Key); 8] = [
    ("TRACE", Key::USE_PERFETTO),
    ("PROFILE", Key::USE_TIMEMORY),
    ("OUTPUT_FILE", Key::PERFETTO_FILE),
    ("USE_ROCM", Key::USE_ROCTRACER),
    ("PRECISION", Key::TIMING_PRECISION),
    ("SCIENTIFIC", Key::TIMING_SCIENTIFIC),
    ("FREQUENCY", Key::SAMPLING_FREQ),
    ("DURATION", Key::SAMPLING_DURATION),
];

/// Where rocprofiler-systems' presets have them. The key `enabled` or `value` follows each path.
pub const PRESET_PATHS: [(&str, Key); 14] = [
    ("tracing", Key::USE_PERFETTO),
    ("profiling", Key::USE_TIMEMORY),
    ("profiling.flat_profile", Key::FLAT_PROFILE),
    ("sampling", Key::USE_SAMPLING),
    ("sampling.frequency_hz", Key::SAMPLING_FREQ),
    ("sampling.duration_sec", Key::SAMPLING_DURATION),
    ("domains.rocm", Key::USE_ROCTRACER),
    ("domains.parallel.runtimes.mpi", Key::USE_MPIP),
    ("domains.parallel.runtimes.openmp", Key::USE_OMPT),
    ("output.path", Key::OUTPUT_PATH),
    ("output.time_output", Key::TIME_OUTPUT),
    ("output.use_pid", Key::USE_PID),
    ("advanced.collapse_threads", Key::COLLAPSE_THREADS),
    ("advanced.max_depth", Key::MAX_DEPTH),
];

/// Omnitrace's settings that look like one of ours and are no misspelling of it.
pub const UNUSED_LOOKALIKES: [&str; 13] = [
    "OUTPUT.FILE_OUTPUT",
    "USE_ROCPROFILER",
    "USE_ROCM_SMI",
    "USE_ROCTX",
    "USE_RCCLP",
    "USE_MPI",
    "SAMPLING_DELAY",
    "SAMPLING_CPUTIME_FREQ",
    "SAMPLING_REALTIME_FREQ",
    "PROCESS_SAMPLING_FREQ",
    "PROCESS_SAMPLING_DURATION",
    "USE_PROCESS_SAMPLING",
    "USE_THREAD_SAMPLING",
];

impl Key {
    pub fn definition(self) -> &'static Definition {
        &ALL[self as usize].1
    }
}

impl Kind {
    pub fn check(self, text: &str) -> Result<(), String> {
        match self {
            Switch => parse::switch(text).map(drop),
            Number(least, most) => parse::number(text, least, most).map(drop),
            Text(_) if text.len() > MAX_TEXT_BYTES => {
                Err(format!("shorten it to the limit of {MAX_TEXT_BYTES} bytes"))
            }
            Text(check) => check(text),
        }
    }
}

/// Takes `ms`, `msec` and `milliseconds` alike.
pub fn unit(text: &str) -> Result<Unit, String> {
    let lower = text.to_lowercase();
    let prefixes = [
        ("deci", "d"),
        ("centi", "c"),
        ("milli", "m"),
        ("micro", "u"),
        ("µ", "u"),
        ("nano", "n"),
        ("second", "sec"),
        ("minute", "min"),
        ("hour", "hr"),
    ];
    let short = prefixes.iter().fold(lower, |text, (long, short)| text.replace(long, short));
    let found = UNITS.into_iter().find(|(name, _)| {
        [*name, name.trim_end_matches("ec"), &format!("{name}s")].contains(&short.as_str())
    });
    found.ok_or_else(|| format!("give one of {}", UNITS.map(|(name, _)| name).join(", ")))
}

fn probe_sets(text: &str) -> Result<(), String> {
    let count = text.split([',', ';', ' ', '\t']).filter(|name| !name.is_empty()).count();
    (count <= MAX_PROBE_SETS)
        .then_some(())
        .ok_or_else(|| format!("give at most {MAX_PROBE_SETS} probe sets"))
}

fn time_format(text: &str) -> Result<(), String> {
    let formatted = jiff::fmt::strtime::format(text, &jiff::Zoned::now());
    formatted.map(drop).map_err(|_| "give a format for strftime, such as %F_%H.%M".into())
}
