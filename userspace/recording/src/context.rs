//! What surrounded a run: the machine, the settings, and a process's mappings.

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
