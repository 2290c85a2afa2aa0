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
