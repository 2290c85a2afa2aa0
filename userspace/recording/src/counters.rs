//! Counters that are read now and then, such as a process's memory or a GPU's power.

use prost::Message;

/// One counter of one process or device.
#[derive(Clone, PartialEq, Message)]
pub struct Series {
    /// What it counts.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its unit, unless it is a plain count.
    #[prost(string, tag = "2")]
    pub unit: String,
    /// Whether it is a total that only grows, so that its rate is what matters.
    #[prost(bool, tag = "3")]
    pub is_total: bool,
    /// Its [`crate::ProcessId`], unless it is a whole device's.
    #[prost(uint32, optional, tag = "4")]
    pub process: Option<u32>,
    /// Its device, if any.
    #[prost(string, tag = "5")]
    pub device: String,
}

/// A counter's value at one time.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Reading {
    /// The id of its [`Series`].
    #[prost(uint32, tag = "1")]
    pub series: u32,
    /// When it was read.
    #[prost(uint64, tag = "2")]
    pub time_ns: u64,
    /// The value.
    #[prost(double, tag = "3")]
    pub value: f64,
}

/// A perf event that was asked for, with its totals so far.
#[derive(Clone, PartialEq, Message)]
pub struct PerfEvent {
    /// Its name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Why it is not counted, if it is not.
    #[prost(string, tag = "2")]
    pub problem: String,
    /// What its counters have counted.
    #[prost(uint64, tag = "3")]
    pub total: u64,
    /// The CPU time for which they should have.
    #[prost(uint64, tag = "4")]
    pub enabled_ns: u64,
    /// The part of that in which they had a register of the processor's.
    #[prost(uint64, tag = "5")]
    pub running_ns: u64,
}

/// Some occurrences of a perf event, which are put down to the stack of the last.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Count {
    /// The index of its [`PerfEvent`].
    #[prost(uint32, tag = "1")]
    pub event: u32,
    /// Its [`crate::ThreadId`].
    #[prost(uint32, tag = "2")]
    pub thread: u32,
    /// When the last occurred.
    #[prost(uint64, tag = "3")]
    pub time_ns: u64,
    /// Its [`crate::StackId`].
    #[prost(uint32, tag = "4")]
    pub stack: u32,
    /// How many there were.
    #[prost(uint64, tag = "5")]
    pub weight: u64,
}
