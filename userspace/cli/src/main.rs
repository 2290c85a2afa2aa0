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
mod naming;
mod options;
mod parse;
mod probes;
mod progress;
mod record;
mod report;
mod settings;
mod signals;
mod terminal;
mod top;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use args::{Args, Command};
use clap::{CommandFactory, Parser};

/// A mistake in a setting. It exits with 2, as one in a flag does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongUsage(String);

fn main() -> ExitCode {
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
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "bpftrace-prof", &mut script);
            // In bash, clap_complete takes the hyphen in our name for a subcommand's, in half of the places.
            let script = String::from_utf8_lossy(&script)
                .replace("bpftrace__subcmd__prof", "bpftrace__prof");
            std::io::stdout()
                .write_all(script.as_bytes())
                .map(|()| ExitCode::SUCCESS)
                .map_err(Into::into)
        }
        Some(Command::Man { folder }) => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Args::command(), &folder))
            .map(|()| ExitCode::SUCCESS)
            .map_err(|error| anyhow::anyhow!("cannot write to {}: {error}", folder.display())),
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
