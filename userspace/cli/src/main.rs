//! The `bpftrace-prof` command.

mod agent;
mod anchor;
mod args;
mod check;
mod compare;
mod every_node;
mod export;
mod files;
mod folder;
mod help;
mod naming;
mod options;
mod parse;
mod private;
mod probes;
mod progress;
mod record;
mod report;
mod settings;
mod signals;
mod terminal;
mod top;

use std::io::ErrorKind;
use std::process::ExitCode;

use args::{Args, Command};
use clap::Parser;

/// A mistake in a setting. It exits with 2, as one in a flag does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongUsage(String);

fn main() -> ExitCode {
    // A write past `ulimit -f` then fails as one to a full disk does. By default the signal would end us and leave a draft.
    signal_hook::flag::register(libc::SIGXFSZ, Default::default()).ok();
    let args = Args::parse();
    let result = match args.command {
        None if args.record.every_node => every_node::run(&args.record).map(|()| ExitCode::SUCCESS),
        None => record::run(args.record),
        Some(Command::Report(args)) => report::run(&args).map(|()| ExitCode::SUCCESS),
        Some(Command::Compare(args)) => compare::run(&args).map(|()| ExitCode::SUCCESS),
        Some(Command::Probes(args)) => probes::run(&args).map(|()| ExitCode::SUCCESS),
        Some(Command::Export(args)) => export::run(&args).map(|()| ExitCode::SUCCESS),
        Some(Command::Config(args)) => settings::listing::run(&args).map(|()| ExitCode::SUCCESS),
        Some(Command::Completions { shell }) => {
            help::completions(shell).map(|()| ExitCode::SUCCESS)
        }
        Some(Command::Man { folder }) => help::man_pages(&folder).map(|()| ExitCode::SUCCESS),
        Some(Command::Top(args)) => top::run(&args).map(|()| ExitCode::SUCCESS),
        Some(Command::Agent(args)) => agent::run(args).map(|()| ExitCode::SUCCESS),
        Some(Command::Check) => check::run(),
    };
    result.unwrap_or_else(|error| {
        // The reader has seen enough, as `head` does.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        terminal::say(&format!("bpftrace-prof: {error}"));
        ExitCode::from(if error.is::<WrongUsage>() { 2 } else { 1 })
    })
}
