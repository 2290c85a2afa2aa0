//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bprof_analysis::{Filter, Run};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Parser, Subcommand, ValueEnum, value_parser};

use crate::parse::{self, time};
use crate::progress::Progress;

const EXAMPLES: &str = "\
Examples:
  sudo bpftrace-prof -p 4711                 Profile a running job until Ctrl-C
  sudo bpftrace-prof -- mpirun -n 4 ./app    Launch a job and profile all of it
  bpftrace-prof report DIR --view functions  Read a recording, without root";

/// Profiles and traces MPI jobs with eBPF, with no recompile and no restart.
#[derive(Parser)]
#[command(name = "bpftrace-prof", version, after_help = EXAMPLES)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub record: Record,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a view of a recording
    Report(Report),
    /// Write a recording in another tool's format
    Export(Export),
    /// Show runs side by side, with how each function, loop and region scales
    Compare(Compare),
    /// List the functions that would be traced
    Probes(Listing),
    /// List what this machine can do, and why not
    Check,
    /// List the settings, or generate a config file
    Config(Config),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("target").required(true).args(["pids", "launch"])))]
pub struct Record {
    /// Attach to these running processes and their children
    #[arg(short = 'p', long = "pid", value_name = "PID[,PID...]", value_parser = pids)]
    pub pids: Vec<Pids>,
    /// Launch this command and follow all its descendants
    #[arg(last = true, value_name = "COMMAND")]
    pub launch: Vec<OsString>,
    /// Write exactly here [default: bpftrace-prof-PROGRAM-output/TIME]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<String>,
    /// Samples per second per running thread [default: 199]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u32).range(1..=20_000))]
    pub frequency: Option<u32>,
    #[command(flatten)]
    pub probes: Probes,
    /// The most of a thread's time that probes may cost, or off [default: 3%]
    #[arg(long, value_name = "PERCENT", value_parser = overhead)]
    pub overhead: Option<String>,
    /// Also count this perf or libpfm event, or `ipc` or `flops`; repeatable
    #[arg(short, long = "event", value_name = "NAME")]
    pub events: Vec<String>,
    /// Read the true times of HIP kernels; this slows a launched command's GPU work a little
    #[arg(long, conflicts_with = "pids")]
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
    #[command(flatten)]
    pub configuration: Configuration,
}

#[derive(clap::Args)]
pub struct Configuration {
    /// Give a setting; repeatable. `bpftrace-prof config` lists them
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// Read settings from this file, which may be Omnitrace's; repeatable
    #[arg(long = "config", value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Config {
    /// Write a config file with the present values, to FILE or else to standard output
    #[arg(short = 'G', long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    pub generate: Option<PathBuf>,
    /// How to write them
    #[arg(long, default_value = "text")]
    pub format: ConfigFormat,
    #[command(flatten)]
    pub configuration: Configuration,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ConfigFormat {
    Text,
    Json,
    Markdown,
}

#[derive(clap::Args)]
pub struct Probes {
    /// What to trace where present: mpi, openmp, gpu, io, locks, memory, TOML files, or none [default: mpi,openmp,gpu,io]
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

#[derive(clap::Args)]
pub struct Report {
    /// What to show
    #[arg(long, default_value = "summary")]
    pub view: View,
    /// How to write it
    #[arg(long, default_value = "text")]
    pub format: Format,
    #[command(flatten)]
    pub selection: Selection,
    /// Add each thread's figures to the OpenMP views
    #[arg(long)]
    pub per_thread: bool,
    #[command(flatten)]
    pub shape: Shape,
}

/// How much of a table to write.
#[derive(clap::Args)]
pub struct Shape {
    /// Only the first N rows
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Only these keys, or all of them in text too
    #[arg(long, value_name = "KEY,...|all", value_delimiter = ',')]
    pub columns: Vec<String>,
}

#[derive(clap::Args)]
pub struct Compare {
    /// The output folders of the runs; the first is the reference
    #[arg(required = true, num_args = 2.., value_name = "DIR")]
    pub folders: Vec<PathBuf>,
    /// What to show
    #[arg(long, default_value = "functions")]
    pub view: CompareView,
    /// How to write it
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// The work grows with the threads, so the ideal is the same time
    #[arg(long)]
    pub weak: bool,
    #[command(flatten)]
    pub period: Period,
    #[command(flatten)]
    pub shape: Shape,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum CompareView {
    /// Functions and loops
    Functions,
    /// Parallel regions
    Openmp,
    /// Which files each run loaded
    Libraries,
    /// Coverage, binned by efficiency and by speed-up
    Bins,
    /// Speed-up and POP's efficiencies of the whole runs
    Scaling,
}

#[derive(clap::Args)]
pub struct Export {
    /// What to write
    #[arg(long)]
    pub format: ExportFormat,
    /// The file, or - for standard output; for timemory, a folder
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub configuration: Configuration,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExportFormat {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// Call trees as text, JSON and hatchet's JSON
    Timemory,
    /// Samples for pprof, Parca and Pyroscope
    Pprof,
    /// Samples for flame graph tools
    Folded,
    /// The machine, environment and settings
    Metadata,
}

/// A run, or a part of it.
#[derive(clap::Args)]
pub struct Selection {
    /// The output folder of a run, or one for each of its nodes
    #[arg(required = true, value_name = "DIR")]
    pub folders: Vec<PathBuf>,
    /// Only these MPI ranks
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub rank: Vec<u32>,
    /// Only these threads, by number (0 is the main thread) or tid
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub thread: Vec<u32>,
    #[command(flatten)]
    pub period: Period,
}

/// A part of the time.
#[derive(clap::Args)]
pub struct Period {
    /// Only from this long after the start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub from: Option<Duration>,
    /// Only up to this long after the start
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub to: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum View {
    /// Where the time went, on one screen
    Summary,
    /// What to do about the run, by the time to gain
    Findings,
    /// POP's efficiencies
    Efficiency,
    /// Sampled time by function and loop
    Functions,
    /// Sampled time by whole stack
    Stacks,
    /// Traced calls by rank and thread
    Tree,
    /// Sampled time by category, from the run down to each thread
    Categories,
    /// The files that the job mapped
    Libraries,
    /// MPI calls by rank, with bytes
    Mpi,
    /// Messages from rank to rank
    MpiMatrix,
    /// Work and waiting in each parallel region
    Openmp,
    /// OpenMP's timers and counters, as KMP_STATS has them
    OpenmpStats,
    /// GPU kernels, copies, synchronization and other calls
    Gpu,
    /// Each kernel and copy, by device and stream
    GpuWork,
    /// Memory, page faults, I/O and the GPUs' counters
    Counters,
    /// I/O by file
    Io,
    /// Locking by call site
    Locks,
    /// Allocation by call site
    Memory,
    /// Time off the CPU, by stack
    Waits,
    /// Where every thread is, for a job that is stuck
    Where,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Csv,
}

impl Period {
    pub fn filter(&self) -> Filter {
        Filter { from: self.from.map(Into::into), to: self.to.map(Into::into), ..Filter::default() }
    }
}

impl Selection {
    pub fn open(&self, progress: &Progress) -> Result<Run, bprof_analysis::Error> {
        let filter = Filter {
            ranks: self.rank.clone(),
            threads: self.thread.clone(),
            ..self.period.filter()
        };
        Run::open_watched(&self.folders, filter, progress.watcher())
    }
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
