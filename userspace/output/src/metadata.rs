//! `metadata.json`, in the shape that Omnitrace gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use bprof_analysis::Run;
use serde_json::{Value, json};

/// A file that was written beside it.
#[derive(Clone, Debug)]
pub struct Output {
    /// Its format, as `text` or `json`.
    pub format: &'static str,
    /// What it holds, as `wall_clock`.
    pub key: &'static str,
    /// Where it is.
    pub path: String,
}

/// The lists that grow with the job.
const LISTS: [&str; 5] =
    ["/info/memory_maps", "/info/memory_maps_files", "/info/COMMAND", "/environment", "/notes"];

/// What is known of the machine, the launch and the run's principal process.
pub struct Metadata(Value);

impl Metadata {
    /// `outputs` are the files that were written before it.
    pub fn new(run: &Run, outputs: &[Output], settings: &Value) -> Self {
        Self(gather(run, outputs, settings))
    }

    /// The number of entries in its longest list.
    pub fn longest(&self) -> usize {
        let lists = LISTS.iter().filter_map(|list| self.0.pointer(list)?.as_array());
        lists.map(Vec::len).max().unwrap_or(0)
    }

    /// Writes it with at most `most` entries in each list.
    pub fn write(&self, most: usize, output: &mut dyn Write) -> io::Result<()> {
        let mut metadata = self.0.clone();
        for list in LISTS {
            let entries = metadata.pointer_mut(list).and_then(Value::as_array_mut);
            entries.into_iter().for_each(|entries| entries.truncate(most));
        }
        if let Some(notes) = metadata["notes"].as_array_mut().filter(|_| most < self.longest()) {
            notes.push(format!("This file is a part: each list has at most its first {most} entries. `bpftrace-prof export DIR --format metadata -o FILE` writes all.").into());
        }
        serde_json::to_writer_pretty(
            &mut *output,
            &json!({ "omnitrace": { "metadata": metadata } }),
        )?;
        writeln!(output)
    }
}

fn gather(run: &Run, outputs: &[Output], settings: &Value) -> Value {
    let (header, principal) = (run.header(0), run.principal());
    let (process, maps) =
        (principal.map(|(process, _)| process), principal.map_or(&[][..], |(_, maps)| maps));
    let variables = process.iter().flat_map(|process| &process.environment);
    let environment: BTreeMap<_, _> = variables.filter_map(|entry| entry.split_once('=')).collect();
    let machine = header.machine.as_ref();
    let cache = |level: usize| machine.and_then(|machine| machine.cache_bytes.get(level));
    let launched =
        jiff::Timestamp::from_nanosecond(header.started_unix_ns.into()).unwrap_or_default();
    let local = launched.to_zoned(jiff::tz::TimeZone::system());
    let each_map = maps.iter().map(|map| {
        json!({
            "start_address": format!("{:x}", map.start),
            "end_address": format!("{:x}", map.end),
            "pathname": map.path,
            "offset": format!("{:x}", map.offset),
            "device": map.device,
            "inode": map.inode,
            "permissions": map.permissions,
        })
    });
    let info = json!({
        "HW_L1_CACHE_SIZE": cache(0),
        "HW_L2_CACHE_SIZE": cache(1),
        "HW_L3_CACHE_SIZE": cache(2),
        "HW_PHYSICAL_CPU": machine.map(|machine| machine.cores),
        "HW_CONCURRENCY": machine.map(|machine| machine.cpus),
        "LAUNCH_TIME": local.strftime("%H:%M").to_string(),
        "LAUNCH_DATE": local.strftime("%D").to_string(),
        "LAUNCH_TIMESTAMP": launched.to_string(),
        "BPFTRACE_PROF_VERSION": header.profiler_version,
        "HOSTNAME": header.host,
        "KERNEL": header.kernel,
        "COMMAND": process.map(|process| &process.arguments),
        "PWD": environment.get("PWD"),
        "USER": process.map(|process| &process.user),
        "HOME": environment.get("HOME"),
        "SHELL": environment.get("SHELL"),
        "CPU_MODEL": machine.map(|machine| &machine.model),
        "CPU_FREQUENCY": machine.map(|machine| machine.megahertz),
        "CPU_VENDOR": machine.map(|machine| &machine.vendor),
        "CPU_FEATURES": machine.map(|machine| &machine.features),
        "memory_maps": each_map.collect::<Vec<_>>(),
        "memory_maps_files": maps.iter().map(|map| &map.path).collect::<BTreeSet<_>>(),
    });
    let mut files = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    outputs.iter().for_each(|file| {
        files.entry(file.format).or_default().entry(file.key).or_default().push(&file.path)
    });
    let files: BTreeMap<_, _> =
        files.into_iter().map(|(format, files)| (format, pairs(files))).collect();
    json!({ "info": info, "output": files, "environment": pairs(environment), "settings": settings, "notes": run.sampling_notes() })
}

fn pairs(map: BTreeMap<&str, impl serde::Serialize>) -> Vec<Value> {
    map.into_iter().map(|(key, value)| json!({ "key": key, "value": value })).collect()
}
