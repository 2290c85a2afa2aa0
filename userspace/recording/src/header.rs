//! What the first chunk says about the whole recording.

use prost::Message;

use crate::{Clock, Machine, Setting};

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
    /// In an agent's part: for how long the job had run on this host at the start, as far as the agent knows.
    #[prost(uint64, optional, tag = "18")]
    pub job_age_ns: Option<u64>,
    /// In an agent's part: for how long before the start the agent had watched the job and taken no sample of it.
    #[prost(uint64, tag = "19")]
    pub idle_before_ns: u64,
    /// In an agent's part: the file name of the part before it, unless it is the first.
    #[prost(string, tag = "20")]
    pub previous_part: String,
}
