//! The protobuf messages of a recording. A released tag keeps its meaning for good.

use std::collections::BTreeMap;

use prost::{Enumeration, Message};

use crate::{
    Calls, Clock, Count, Job, Machine, MemoryMap, Pause, PerfEvent, Reading, Routine, Samples,
    Series, Setting, Waits,
};

/// What happened in about one second. Tables continue from the chunk before.
#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    /// In the first chunk only.
    #[prost(message, optional, tag = "1")]
    pub header: Option<Header>,
    /// How far the recording has got.
    #[prost(message, optional, tag = "2")]
    pub progress: Option<Progress>,
    /// More of the string table, whose first entry has id 1. Id 0 is "none".
    #[prost(string, repeated, tag = "3")]
    pub strings: Vec<String>,
    /// New or changed modules. One may follow the locations that refer to it.
    #[prost(message, repeated, tag = "4")]
    pub modules: Vec<Module>,
    /// More of the location table, which starts at id 0: the module of each.
    #[prost(uint32, repeated, tag = "5")]
    pub location_modules: Vec<u32>,
    /// The file offset of each new location. For a caller it is the return address less one.
    #[prost(uint64, repeated, tag = "6")]
    pub location_offsets: Vec<u64>,
    /// More of the stack table, which starts at id 1: each stack's id less that of its caller's.
    #[prost(uint32, repeated, tag = "7")]
    pub stack_callers: Vec<u32>,
    /// The innermost location of each new stack.
    #[prost(uint32, repeated, tag = "8")]
    pub stack_locations: Vec<u32>,
    /// Names for locations of this or an earlier chunk.
    #[prost(message, repeated, tag = "9")]
    pub symbols: Vec<Symbol>,
    /// New or changed processes.
    #[prost(message, repeated, tag = "10")]
    pub processes: Vec<Process>,
    /// New or changed threads.
    #[prost(message, repeated, tag = "11")]
    pub threads: Vec<Thread>,
    /// Modules that processes were found to map.
    #[prost(message, repeated, tag = "12")]
    pub loads: Vec<Load>,
    /// More of the table of traced functions, which starts at id 0.
    #[prost(message, repeated, tag = "13")]
    pub functions: Vec<Function>,
    /// Samples, by thread.
    #[prost(message, repeated, tag = "14")]
    pub samples: Vec<Samples>,
    /// Entries and exits of traced functions, by thread.
    #[prost(message, repeated, tag = "15")]
    pub calls: Vec<Calls>,
    /// What limits the data.
    #[prost(message, repeated, tag = "16")]
    pub notices: Vec<Notice>,
    /// Times off the CPU, by thread.
    #[prost(message, repeated, tag = "17")]
    pub waits: Vec<Waits>,
    /// What values of calls stand for. One may follow the calls that refer to it, or never come.
    #[prost(message, repeated, tag = "18")]
    pub tickets: Vec<Ticket>,
    /// More of the table of counters, which starts at id 0.
    #[prost(message, repeated, tag = "19")]
    pub series: Vec<Series>,
    /// Their values.
    #[prost(message, repeated, tag = "20")]
    pub readings: Vec<Reading>,
    /// The mappings of principal processes, when they or the recording end.
    #[prost(message, repeated, tag = "21")]
    pub maps: Vec<MemoryMap>,
    /// More of the table of compiled functions, which starts at id 1.
    #[prost(message, repeated, tag = "22")]
    pub routines: Vec<Routine>,
    /// All perf events. They replace those of an earlier chunk.
    #[prost(message, repeated, tag = "23")]
    pub perf_events: Vec<PerfEvent>,
    /// Where they occurred.
    #[prost(message, repeated, tag = "24")]
    pub counts: Vec<Count>,
    /// When threads waited for their probes.
    #[prost(message, repeated, tag = "25")]
    pub pauses: Vec<Pause>,
}

/// How and where the recording was made.
#[derive(Clone, PartialEq, Message)]
pub struct Header {
    /// The version of the profiler.
    #[prost(string, tag = "1")]
    pub profiler_version: String,
    /// The host's name.
    #[prost(string, tag = "2")]
    pub host: String,
    /// The kernel's release.
    #[prost(string, tag = "3")]
    pub kernel: String,
    /// The wall-clock time of the start, in nanoseconds since 1970.
    #[prost(uint64, tag = "4")]
    pub started_unix_ns: u64,
    /// The CPU time that one sample stands for.
    #[prost(uint64, tag = "5")]
    pub sample_period_ns: u64,
    /// The launched command. It is empty after an attach.
    #[prost(string, repeated, tag = "6")]
    pub command: Vec<String>,
    /// The user's name for the run, if any.
    #[prost(string, tag = "7")]
    pub label: String,
    /// Whether waits were recorded.
    #[prost(bool, tag = "8")]
    pub has_waits: bool,
    /// The names of the probe sets that were asked for.
    #[prost(string, repeated, tag = "9")]
    pub probe_sets: Vec<String>,
    /// `CLOCK_BOOTTIME` at the start, which is the clock of a GPU's own times.
    #[prost(uint64, tag = "10")]
    pub started_boot_ns: u64,
    /// The node's processors.
    #[prost(message, optional, tag = "11")]
    pub machine: Option<Machine>,
    /// The settings that the user gave.
    #[prost(message, repeated, tag = "12")]
    pub settings: Vec<Setting>,
    /// Whether loops were looked for.
    #[prost(bool, tag = "13")]
    pub has_loops: bool,
    /// What is known of the wall clock's error.
    #[prost(message, optional, tag = "14")]
    pub clock: Option<Clock>,
    /// Whether the timers belonged to CPUs, so that even the shortest thread had its chance of a sample.
    #[prost(bool, tag = "15")]
    pub samples_cpus: bool,
    /// Whether it is one of a series that continue each other on this host, as the agent's do.
    #[prost(bool, tag = "16")]
    pub is_part: bool,
    /// Slurm's name for the node, if the profiler itself was started by Slurm.
    #[prost(string, tag = "17")]
    pub node: String,
}

/// Totals since the start.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Progress {
    /// The time that the recording has reached.
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    /// Samples that were taken and lost.
    #[prost(uint64, tag = "2")]
    pub lost_samples: u64,
    /// Entries and exits that were lost.
    #[prost(uint64, tag = "3")]
    pub lost_calls: u64,
    /// Forks, execs, renames and exits that were lost.
    #[prost(uint64, tag = "4")]
    pub lost_tasks: u64,
    /// Set in the last chunk of a recording that was not cut short.
    #[prost(bool, tag = "5")]
    pub finished: bool,
    /// The time that the BPF program took for all samples.
    #[prost(uint64, tag = "6")]
    pub sampling_ns: u64,
    /// Starts and ends of waits that were lost.
    #[prost(uint64, tag = "7")]
    pub lost_waits: u64,
}

impl Progress {
    /// Events of all kinds that were lost.
    pub fn lost(&self) -> u64 {
        [self.lost_samples, self.lost_calls, self.lost_tasks, self.lost_waits]
            .into_iter()
            .fold(0, u64::saturating_add)
    }
}

/// A mapped file, or code that has none.
#[derive(Clone, PartialEq, Message)]
pub struct Module {
    /// Its [`crate::ModuleId`].
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The path as its process saw it, or a name in square brackets.
    #[prost(string, tag = "2")]
    pub path: String,
    /// The GNU build id, if it has one.
    #[prost(bytes = "vec", tag = "3")]
    pub build_id: Vec<u8>,
}

/// The source frames of one location.
#[derive(Clone, PartialEq, Message)]
pub struct Symbol {
    /// Its [`crate::LocationId`].
    #[prost(uint32, tag = "1")]
    pub location: u32,
    /// The function that was compiled, then each one inlined into it.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<SymbolFrame>,
    /// The id of its [`Routine`], or 0.
    #[prost(uint32, tag = "3")]
    pub routine: u32,
    /// The number of the innermost loop around it there, or 0.
    #[prost(uint32, tag = "4")]
    pub innermost_loop: u32,
}

/// A function, and the line that it is at.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct SymbolFrame {
    /// A string id.
    #[prost(uint32, tag = "1")]
    pub function: u32,
    /// A string id, or 0.
    #[prost(uint32, tag = "2")]
    pub file: u32,
    /// The line, or 0.
    #[prost(uint32, tag = "3")]
    pub line: u32,
}

/// A process. A later record with the same id replaces it.
#[derive(Clone, PartialEq, Message)]
pub struct Process {
    /// Its [`crate::ProcessId`].
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// Its pid in the profiler's pid namespace.
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// The name of its latest program.
    #[prost(string, tag = "3")]
    pub name: String,
    /// Its command line.
    #[prost(string, repeated, tag = "4")]
    pub arguments: Vec<String>,
    /// Its rank in MPI_COMM_WORLD, from its environment.
    #[prost(uint32, optional, tag = "5")]
    pub rank: Option<u32>,
    /// The size of MPI_COMM_WORLD, from its environment.
    #[prost(uint32, optional, tag = "6")]
    pub world_size: Option<u32>,
    /// Whether it only starts the job, as mpirun does.
    #[prost(bool, tag = "7")]
    pub is_launcher: bool,
    /// Whether it stands for the run, as the first process and the lowest rank so far do.
    #[prost(bool, tag = "8")]
    pub is_principal: bool,
    /// As `NAME=value`: a principal's variables, and another's OpenMP and GPU variables.
    /// A value that is secret or has no bearing on performance is `[redacted]`.
    #[prost(string, repeated, tag = "9")]
    pub environment: Vec<String>,
    /// The pid of the process that created it.
    #[prost(uint32, tag = "10")]
    pub parent_pid: u32,
    /// Its effective user. A process that changes its user has a record, with its own id, for each.
    #[prost(uint32, optional, tag = "11")]
    pub uid: Option<u32>,
    /// That user's name, or else the number.
    #[prost(string, tag = "12")]
    pub user: String,
    /// Its job.
    #[prost(message, optional, tag = "13")]
    pub job: Option<Job>,
}

/// A thread. A later record with the same id replaces it.
#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    /// Its [`crate::ThreadId`].
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// Its [`crate::ProcessId`].
    #[prost(uint32, tag = "2")]
    pub process: u32,
    /// Its tid in the profiler's pid namespace.
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    /// Its latest name.
    #[prost(string, tag = "4")]
    pub name: String,
    /// When it was created, or 0 if before the recording.
    #[prost(uint64, tag = "5")]
    pub start_ns: u64,
    /// When it exited, if it did.
    #[prost(uint64, optional, tag = "6")]
    pub end_ns: Option<u64>,
    /// The CPU time of its whole life, if that lies within the recording.
    #[prost(uint64, optional, tag = "7")]
    pub cpu_ns: Option<u64>,
    /// The tid of the thread that created it, or 0 if that was not seen.
    #[prost(uint32, tag = "8")]
    pub creator_tid: u32,
    /// The CPUs that it may run on, as a bit mask. It is empty until the thread is sampled.
    #[prost(bytes = "vec", tag = "9")]
    pub allowed_cpus: Vec<u8>,
}

/// A process maps a module.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Load {
    /// Its [`crate::ProcessId`].
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// Its [`crate::ModuleId`].
    #[prost(uint32, tag = "2")]
    pub module: u32,
    /// Whether it is the process's executable.
    #[prost(bool, tag = "3")]
    pub is_executable: bool,
}

/// A traced function.
#[derive(Clone, PartialEq, Message)]
pub struct Function {
    /// The name that users know it by.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The probe set that asked for it.
    #[prost(string, tag = "2")]
    pub set: String,
    /// Whether calls made from within another function of its set are the library's own.
    #[prost(bool, tag = "3")]
    pub outermost_only: bool,
    /// What is read when it is entered.
    #[prost(message, optional, tag = "4")]
    pub entry: Option<ValueNames>,
    /// What is read when it returns.
    #[prost(message, optional, tag = "5")]
    pub exit: Option<ValueNames>,
    /// What it is to its runtime, if the analysis needs to know.
    #[prost(string, tag = "6")]
    pub role: String,
    /// For one that was found as the program ran, the [`crate::StackId`] of its start alone.
    #[prost(uint32, tag = "7")]
    pub site: u32,
    /// For such a one, the length of its code.
    #[prost(uint64, tag = "8")]
    pub size: u64,
}

/// The names of an event's values, in order.
#[derive(Clone, PartialEq, Message)]
pub struct ValueNames {
    /// Those of the entry or exit itself.
    #[prost(string, repeated, tag = "1")]
    pub values: Vec<String>,
    /// Those of each item.
    #[prost(string, repeated, tag = "2")]
    pub items: Vec<String>,
    /// The values that are the same in every call, and so are in no event.
    #[prost(btree_map = "string, sint64", tag = "3")]
    pub constants: BTreeMap<String, i64>,
    /// The names of those that are a [`crate::StackId`], or a ticket for one.
    #[prost(string, repeated, tag = "4")]
    pub stacks: Vec<String>,
}

/// What a value stands for, where that does not fit in a number or was found out later.
#[derive(Clone, PartialEq, Message)]
pub struct Ticket {
    /// Its id, which is never 0.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// A datatype's size in bytes, the number of a communicator's peers, a sum over them, or a [`crate::StackId`].
    #[prost(uint64, optional, tag = "2")]
    pub size: Option<u64>,
    /// A file's path, or any other text.
    #[prost(string, optional, tag = "3")]
    pub path: Option<String>,
    /// Whether it is MPI_COMM_WORLD.
    #[prost(bool, tag = "4")]
    pub is_world: bool,
    /// For another communicator, each peer's rank in MPI_COMM_WORLD, or a negative number.
    #[prost(sint32, repeated, tag = "5")]
    pub world_ranks: Vec<i32>,
}

/// Something that limits the data.
#[derive(Clone, PartialEq, Message)]
pub struct Notice {
    /// What it is.
    #[prost(enumeration = "NoticeKind", tag = "1")]
    pub kind: i32,
    /// When it happened.
    #[prost(uint64, tag = "2")]
    pub time_ns: u64,
    /// The [`crate::ProcessId`] that it concerns.
    #[prost(uint32, optional, tag = "3")]
    pub process: Option<u32>,
    /// A sentence, or what the kind says.
    #[prost(string, tag = "4")]
    pub text: String,
}

/// The kinds of [`Notice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum NoticeKind {
    /// The text says it all, and it bears on the samples.
    Sampling = 0,
    /// The text says it all, and it bears on the traced calls.
    Tracing = 1,
    /// The probe set named in the text was attached when its functions may already have run.
    AttachedLate = 2,
    /// The probes of the function named in the text were removed from the process, for their cost.
    Shed = 3,
    /// The outlined function named in the text has probes from now on, and was run before without.
    BodyFoundLate = 4,
}
