//! The flags of the commands that read recordings.

use std::path::PathBuf;
use std::time::Duration;

use bprof_analysis::{Filter, Run};
use clap::ValueEnum;

use super::Configuration;
use crate::parse::time;
use crate::progress::Progress;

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
    /// In the jobs view, only the jobs that ran in this much of the past, such as 7d
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<Duration>,
    /// In the jobs view, what a row sums [default: job]
    #[arg(long)]
    pub by: Option<By>,
    #[command(flatten)]
    pub shape: Shape,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum By {
    Job,
    User,
    Account,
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
    #[arg(required = true, value_name = "DIR")]
    pub folders: Vec<PathBuf>,
    /// What to show
    #[arg(long, default_value = "functions")]
    pub view: CompareView,
    /// How to write it
    #[arg(long, default_value = "text")]
    pub format: CompareFormat,
    /// The file for --format html [default: standard output]
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// The work grows with the threads, so the ideal is the same time
    #[arg(long)]
    pub weak: bool,
    #[command(flatten)]
    pub period: Period,
    #[command(flatten)]
    pub shape: Shape,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum CompareFormat {
    Text,
    Json,
    Csv,
    /// One page with every view, and the scaling curves
    Html,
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
    /// One page that needs no network
    Html,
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

/// A part of the time, or some of the launches in it.
#[derive(clap::Args)]
pub struct Period {
    /// Only these MPI worlds, if there are several; `report --view worlds` lists them
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub world: Vec<u32>,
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
    /// The MPI worlds: one for each launch or job step
    Worlds,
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
    /// Allocated against useful core-hours, from an agent's folder or a recording
    Jobs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Csv,
}

impl Period {
    pub fn filter(&self) -> Filter {
        Filter {
            worlds: self.world.clone(),
            from: self.from.map(Into::into),
            to: self.to.map(Into::into),
            ..Filter::default()
        }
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
