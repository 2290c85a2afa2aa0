//! The samples as a pprof profile.

use std::io::{self, Write};

use bprof_analysis::Run;
use bprof_recording::fold_brackets;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

/// Each module gets this much of a made-up address space, since a recording has only file offsets.
const MODULE_BITS: u32 = 32;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_ns: u64,
    #[prost(uint64, tag = "10")]
    duration_ns: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
}

/// Two ids of strings. A label has the same layout.
#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<ValueType>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "3")]
    limit: u64,
    #[prost(uint64, tag = "5")]
    path: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_files: bool,
    #[prost(bool, tag = "9")]
    has_lines: bool,
    #[prost(bool, tag = "10")]
    has_inline_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    /// What pprof demangles when it is asked for more or less detail.
    #[prost(uint64, tag = "3")]
    system_name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: FxHashMap<String, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<u32, u64>,
}

/// Writes the selected samples, labelled with their rank, thread and host.
pub fn write(run: &Run, output: &mut dyn Write) -> io::Result<()> {
    let mut builder = Builder::default();
    builder.string("");
    let cpu = builder.pair("cpu", "nanoseconds");
    builder.profile.sample_types = vec![builder.pair("samples", "count"), cpu];
    // pprof takes the first mapping for the program.
    let mut modules: Vec<_> = (1..).zip(run.modules()).collect();
    let program = run.principal().map(|(process, _)| process.name.as_str());
    modules.sort_by_key(|(_, module)| (!module.is_executable, Some(&*module.name) != program));
    for (id, module) in modules {
        let (path, build_id) =
            (builder.string(&module.path), builder.string(&hex::encode(&module.build_id)));
        builder.profile.mappings.push(Mapping {
            id,
            start: id << MODULE_BITS,
            limit: (id + 1) << MODULE_BITS,
            path,
            build_id,
            has_functions: true,
            has_files: true,
            has_lines: true,
            has_inline_frames: true,
        });
    }
    for sampled in run.sampled() {
        let (task, process) = (sampled.task, run.process(sampled.task.process));
        // They are text, since pprof drops a label whose number is 0.
        let labels = [
            ("rank", process.rank.map(|rank| rank.to_string())),
            ("world", run.world_of(task.process).number().map(|world| world.to_string())),
            ("thread", Some(task.number.to_string())),
            ("pid", Some(process.pid.to_string())),
            ("host", Some(run.header(task.node).host.clone())),
            ("slurm_job_id", process.job.as_ref().map(|job| job.id.clone())),
            ("stack", (!sampled.is_complete).then(|| "incomplete".into())),
        ];
        let labels = labels
            .into_iter()
            .filter_map(|(key, value)| Some(builder.pair(key, &value?)))
            .collect();
        let locations =
            run.location_indices(sampled.stack).map(|index| builder.location(run, index)).collect();
        builder.profile.samples.push(Sample {
            locations,
            values: vec![sampled.count, sampled.ns],
            labels,
        });
    }
    let comments = run.sampling_notes().iter().map(|note| builder.string(note)).collect();
    let (time_ns, period) = (run.header(0).started_unix_ns, run.header(0).sample_period_ns);
    let profile = Profile {
        time_ns,
        duration_ns: run.duration().0,
        period_type: Some(cpu),
        period,
        comments,
        ..builder.profile
    };
    let mut compressor = GzEncoder::new(output, Compression::fast());
    compressor.write_all(&profile.encode_to_vec())?;
    compressor.finish().map(drop)
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            self.profile.strings.push(text.into());
            *self.strings.entry(text.into()).or_insert(self.profile.strings.len() as u64 - 1)
        })
    }

    fn pair(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn location(&mut self, run: &Run, index: u32) -> u64 {
        if let Some(&id) = self.locations.get(&index) {
            return id;
        }
        let (id, location) = (self.locations.len() as u64 + 1, run.location(index));
        let lines = location.frames.iter().enumerate().rev().map(|(depth, frame)| {
            let linker_name = location.linker_names.get(depth).and_then(Option::as_deref);
            let (system_name, file) = (
                self.string(linker_name.unwrap_or(&frame.function)),
                self.string(frame.file.as_deref().unwrap_or_default()),
            );
            let is_cpp = linker_name.is_some_and(|name| name.starts_with("_Z"))
                && frame.function.contains('(');
            let function = self.functions.get(&(system_name, file)).copied().unwrap_or_else(|| {
                let id = self.profile.functions.len() as u64 + 1;
                let name = if is_cpp {
                    self.string(&outline(&frame.function))
                } else {
                    self.string(&frame.function)
                };
                self.profile.functions.push(Function { id, name, system_name, file });
                self.functions.insert((system_name, file), id);
                id
            });
            Line { function, line: frame.line.unwrap_or(0) }
        });
        let (lines, mapping) = (lines.collect(), location.module as u64 + 1);
        let address = (mapping << MODULE_BITS) | (location.offset % (1 << MODULE_BITS));
        self.profile.locations.push(Location { id, mapping, address, lines });
        *self.locations.entry(index).or_insert(id)
    }
}

/// A C++ name as pprof shows one by default: with no template arguments and no parameters.
fn outline(name: &str) -> String {
    let name = fold_brackets(&name.replace("(anonymous namespace)::", ""), '<', '>', "");
    fold_brackets(&name, '(', ')', "").replace(" const", "")
}
