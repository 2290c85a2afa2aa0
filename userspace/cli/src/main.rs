//! The `bpftrace-prof` command.

mod args;
mod check;
mod folder;
mod probes;
mod record;
mod report;
mod signals;
mod terminal;

use std::io::ErrorKind;
use std::process::ExitCode;

use args::{Args, Command};
use clap::Parser;

fn main() -> ExitCode {
    let args = Args::parse();
    let result = match args.command {
        None => record::run(args.record),
        Some(Command::Report(args)) => report::run(&args).map(|()| ExitCode::SUCCESS),
        Some(Command::Probes(args)) => probes::run(&args).map(|()| ExitCode::SUCCESS),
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
        ExitCode::FAILURE
    })
}
