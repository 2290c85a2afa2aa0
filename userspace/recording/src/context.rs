//! What surrounded a run: the machine, its clock, the settings, the job, and a process's mappings.

use prost::Message;

/// The node's processors. What could not be read is empty or 0.
#[derive(Clone, PartialEq, Message)]
pub struct Machine {
    /// The vendor's id, as `AuthenticAMD`.
    #[prost(string, tag = "1")]
    pub vendor: String,
    /// The model's name.
    #[prost(string, tag = "2")]
    pub model: String,
    /// The first processor's clock rate.
    #[prost(uint32, tag = "3")]
    pub megahertz: u32,
    /// The kernel's flags for it.
    #[prost(string, repeated, tag = "4")]
    pub features: Vec<String>,
    /// The physical cores.
    #[prost(uint32, tag = "5")]
    pub cores: u32,
    /// The hardware threads.
    #[prost(uint32, tag = "6")]
    pub cpus: u32,
    /// The bytes of one data cache of each level, from the first.
    #[prost(uint64, repeated, tag = "7")]
    pub cache_bytes: Vec<u64>,
}

/// A setting that did not have its default.
#[derive(Clone, PartialEq, Message)]
pub struct Setting {
    /// Its name, with no prefix.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its value.
    #[prost(string, tag = "2")]
    pub value: String,
    /// `file`, `environment` or `flag`.
    #[prost(string, tag = "3")]
    pub source: String,
}

/// One mapping of a file by a principal process, as last seen.
#[derive(Clone, PartialEq, Message)]
pub struct MemoryMap {
    /// Its [`crate::ProcessId`].
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// Its first address.
    #[prost(uint64, tag = "2")]
    pub start: u64,
    /// The address after it.
    #[prost(uint64, tag = "3")]
    pub end: u64,
    /// As `r-xp`.
    #[prost(string, tag = "4")]
    pub permissions: String,
    /// Where in the file it starts.
    #[prost(uint64, tag = "5")]
    pub offset: u64,
    /// The device's major and minor numbers, in hexadecimal.
    #[prost(string, tag = "6")]
    pub device: String,
    /// The file's inode.
    #[prost(uint64, tag = "7")]
    pub inode: u64,
    /// Its path.
    #[prost(string, tag = "8")]
    pub path: String,
}

/// The Slurm job that a process is part of. What is not known is empty or 0.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Job {
    /// Its id: digits, or a SLUID.
    #[prost(string, tag = "1")]
    pub id: String,
    /// The step: a number, `batch`, `extern` or `interactive`.
    #[prost(string, tag = "2")]
    pub step: String,
    /// The account that it is charged to.
    #[prost(string, tag = "3")]
    pub account: String,
    /// Whether the process's cgroup says so, and not only its environment, which its user can set.
    #[prost(bool, tag = "4")]
    pub is_from_cgroup: bool,
    /// The CPUs that it has on this node.
    #[prost(uint32, tag = "5")]
    pub cpus: u32,
    /// All its nodes, as `n[01-04]`.
    #[prost(string, tag = "6")]
    pub nodes: String,
    /// Slurm's name for this node.
    #[prost(string, tag = "7")]
    pub node: String,
    /// The id of the first component, if this is a later component of a heterogeneous job.
    #[prost(string, tag = "8")]
    pub leader: String,
    /// Its SLUID, if its cgroup is named by that.
    #[prost(string, tag = "9")]
    pub sluid: String,
}

impl Job {
    /// Whether a user who gives `id` means it. A leader's id stands for all components, as it does in Slurm.
    pub fn has_id(&self, id: &str) -> bool {
        !id.is_empty() && [&self.id, &self.leader, &self.sluid].iter().any(|own| *own == id)
    }
}

/// How a node's wall clock compared with a reference when its recording began.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Clock {
    /// The host that it was compared with, or `NTP` if this is the kernel's own estimate.
    #[prost(string, tag = "1")]
    pub reference: String,
    /// How far ahead it was.
    #[prost(sint64, tag = "2")]
    pub ahead_ns: i64,
    /// The most by which that may be wrong.
    #[prost(uint64, tag = "3")]
    pub error_ns: u64,
}
