//! A chunk, which is the protobuf message that holds all the others. A released tag keeps its meaning for good.

use prost::Message;

use crate::{
    Calls, Count, Function, Header, Load, MemoryMap, Module, Notice, Pause, PerfEvent, Process,
    Reading, Routine, Samples, Series, Symbol, Thread, Ticket, Waits,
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
