//! Why profiling could not start or go on. Each message gives the cause and the remedy.

use std::io;

/// Why profiling could not start or go on.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Error {
    #[error("there is no process {0}; find the job's pid with `pgrep -a NAME`")]
    NoSuchProcess(u32),
    #[error(
        "there is no cgroup {0}; give a folder under /sys/fs/cgroup, or a path from /proc/PID/cgroup"
    )]
    NoSuchCgroup(std::path::PathBuf),
    #[error(
        "job {0} has no process on this node; `squeue -j {0}` shows its nodes, and --every-node records on them all"
    )]
    NoSuchJob(String),
    #[error("{0} is a kernel thread or the profiler itself; give the pid of a program")]
    NotAProgram(u32),
    #[error("profiling needs root, and this process lacks {0}; run it with sudo")]
    NoPrivilege(String),
    #[error(
        "this kernel has no BTF type information at /sys/kernel/btf/vmlinux; mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y"
    )]
    NoBtf,
    #[error(
        "the kernel is in lockdown (confidentiality), which bars BPF from reading kernel memory; boot with lockdown=integrity"
    )]
    Lockdown,
    #[error(
        "this kernel lacks {0}; bpftrace-prof needs Linux 5.17 or a kernel with that backported"
    )]
    KernelTooOld(&'static str),
    #[error("the kernel refused the BPF programs: {0}; `bpftrace-prof check` shows what it offers")]
    Load(String),
    #[error(
        "this kernel keeps a process's mappings in a way that bpftrace-prof does not know; install a newer bpftrace-prof"
    )]
    UnknownMappings,
    #[error("cannot sample thread {tid}: {cause}; {remedy}")]
    Sample { tid: u32, cause: io::Error, remedy: &'static str },
    #[error("command not found: {0}; check its spelling and your PATH, or give its full path")]
    CommandNotFound(String),
    #[error(
        "cannot run {command}: {cause}; check that it is a program and that you may execute it"
    )]
    CommandFailed { command: String, cause: io::Error },
    #[error("cannot write the recording: {0}; free some space, or choose another folder with -o")]
    Write(io::Error),
    #[error("{0}")]
    ProbeSet(String),
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: String },
}

/// Names the action that an unexpected failure of the system interrupted.
pub(crate) trait While<T> {
    fn while_trying_to(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: std::fmt::Display> While<T> for Result<T, E> {
    fn while_trying_to(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|cause| Error::System { action, cause: format!("{cause:#}") })
    }
}
