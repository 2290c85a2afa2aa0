//! The records of processes and threads.

use prost::Message;

use crate::Job;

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
    /// Whether it stands for the run, as the first process and the lowest rank so far of each launch do.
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
    /// Its launcher's name for its MPI_COMM_WORLD, which is the same on every node, if there is one.
    /// A later launch may have the same name.
    #[prost(string, tag = "14")]
    pub launch: String,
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
