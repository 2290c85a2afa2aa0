//! The flags of the commands that watch processes.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bprof_capture::Scope;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, ValueEnum, value_parser};

use super::Configuration;
use crate::parse;

/// Running processes.
#[derive(clap::Args)]
pub struct Target {
    /// Attach to these running processes and their children
    #[arg(short = 'p', long = "pid", value_name = "PID[,PID...]", value_parser = pids)]
    pub pids: Vec<Pids>,
    /// Attach to this Slurm job's processes on this node
    #[arg(long, value_name = "ID", value_parser = parse::job)]
    pub job: Option<String>,
    /// Attach to whatever is in this cgroup or below it
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Attach to every process of this node
    #[arg(long)]
    pub all: bool,
}

impl Target {
    pub fn scope(&self) -> Result<Option<Scope>, bprof_capture::Error> {
        let cgroup = self.cgroup.as_deref().map(Scope::cgroup).transpose()?;
        Ok(cgroup.or(self.job.clone().map(Scope::Job)).or(self.all.then_some(Scope::All)))
    }
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("whom").required(true).args(["pids", "job", "cgroup", "all", "launch"])))]
pub struct Record {
    #[command(flatten)]
    pub target: Target,
    /// With --job, record on each of its nodes through srun, into DIR/HOST
    #[arg(long, conflicts_with_all = ["pids", "cgroup", "all", "launch"])]
    pub every_node: bool,
    /// Record as one node of --every-node, which was given on this host
    #[arg(long, hide = true, value_name = "HOST")]
    pub led_by: Option<String>,
    /// Launch this command and follow all its descendants
    #[arg(last = true, value_name = "COMMAND")]
    pub launch: Vec<OsString>,
    /// Write exactly here [default: bpftrace-prof-PROGRAM-output/TIME]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<String>,
    #[command(flatten)]
    pub capture: Capture,
    /// Also count this perf or libpfm event, or `ipc` or `flops`; repeatable
    #[arg(short, long = "event", value_name = "NAME")]
    pub events: Vec<String>,
    /// Read the true times of HIP kernels; this slows a launched command's GPU work a little
    #[arg(long, conflicts_with_all = ["pids", "job", "cgroup", "all"])]
    pub gpu_timing: bool,
    /// Do not record the time that threads spend off their CPU
    #[arg(long)]
    pub no_waits: bool,
    /// Where stacks are walked
    #[arg(long, value_name = "WHERE", default_value = "kernel")]
    pub unwind: Unwind,
    /// The run's name [default: ranks x threads, as 8x4]
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
}

/// How to sample, and what to trace.
#[derive(clap::Args)]
pub struct Capture {
    /// Samples per second per running thread [default: 199, and 19 for the agent]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u32).range(1..=20_000))]
    pub frequency: Option<u32>,
    #[command(flatten)]
    pub probes: Probes,
    /// The most of a thread's time that probes may cost, or off [default: 3%]
    #[arg(long, value_name = "PERCENT", value_parser = overhead)]
    pub overhead: Option<String>,
    #[command(flatten)]
    pub configuration: Configuration,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("whom").required(true).args(["pids", "job", "cgroup", "all"])))]
pub struct Top {
    #[command(flatten)]
    pub target: Target,
    /// Save a recording here; otherwise the key `w` saves one
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub capture: Capture,
}

#[derive(clap::Args)]
pub struct Agent {
    /// Where to serve. Any but a loopback address needs a token and TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9477", value_parser = parse::address)]
    pub listen: SocketAddr,
    /// Watch only this cgroup and those below it [default: every process]
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Where recordings and figures go. Only root may be able to change it. Of several, the last counts
    #[arg(short, long, value_name = "DIR", overrides_with = "output")]
    pub output: PathBuf,
    /// The most that this node's recordings may take
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse::size)]
    pub max_size: u64,
    /// When recordings and figures are deleted
    #[arg(long, value_name = "TIME", default_value = "14d", value_parser = parse::positive_time)]
    pub max_age: Duration,
    /// How long a job's series outlast it
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse::positive_time)]
    pub linger: Duration,
    /// How often the capture starts afresh, which frees its tables and the files that old jobs mapped
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse::positive_time)]
    pub renew_every: Duration,
    /// Require the bearer token in this file
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Serve HTTPS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The private key of that, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub capture: Capture,
}

#[derive(clap::Args)]
pub struct Probes {
    /// What to trace where present: mpi, openmp, gpu, io, locks, memory, TOML files, or none [default: mpi,openmp,gpu,io, and none for top and the agent]
    #[arg(long = "probes", value_name = "LIST")]
    pub sets: Vec<String>,
    /// Also trace the functions with this plain or demangled name; repeatable
    #[arg(long = "function", value_name = "[LIB:]GLOB", value_parser = NonEmptyStringValueParser::new())]
    pub functions: Vec<String>,
}

#[derive(clap::Args)]
pub struct Listing {
    /// Look in these running processes and their children
    #[arg(short = 'p', long = "pid", value_name = "PID[,PID...]", value_parser = pids, conflicts_with = "programs")]
    pub pids: Vec<Pids>,
    /// Look in this program and these libraries
    #[arg(value_name = "FILE")]
    pub programs: Vec<PathBuf>,
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub configuration: Configuration,
}

/// The pids of one `-p`.
#[derive(Clone)]
pub struct Pids(Vec<u32>);

impl Pids {
    pub fn all(lists: &[Self]) -> Vec<u32> {
        lists.iter().flat_map(|list| list.0.clone()).collect()
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Unwind {
    /// In the kernel, once a file's rules are loaded
    Kernel,
    /// In user space, from a copy of the top 128 KiB of the stack
    Copy,
}

fn pids(text: &str) -> Result<Pids, String> {
    parse::pids(text).map(Pids)
}

/// These flags stand for settings, so they stay text.
fn duration(text: &str) -> Result<String, String> {
    parse::positive_time(text).map(|_| text.into())
}

fn overhead(text: &str) -> Result<String, String> {
    parse::overhead(text).map(|_| text.into())
}
