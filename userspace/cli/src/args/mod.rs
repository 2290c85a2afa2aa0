//! The command line.

mod reading;
mod recording;

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

pub use reading::*;
pub use recording::*;

const EXAMPLES: &str = "\
Examples:
  sudo bpftrace-prof -p 4711                 Profile a running job until Ctrl-C
  sudo bpftrace-prof -- mpirun -n 4 ./app    Launch a job and profile all of it
  bpftrace-prof report DIR --view functions  Read a recording, without root";

/// Profiles and traces MPI, OpenMP and GPU jobs with eBPF, with no recompile and no restart.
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
    /// Watch a job live, in the terminal
    Top(Top),
    /// Watch every job of a node, and serve metrics and profiles
    Agent(Agent),
    /// List the functions that would be traced
    Probes(Listing),
    /// List what this machine can do, and why not
    Check,
    /// List the settings, or generate a config file
    Config(Config),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { folder: PathBuf },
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
