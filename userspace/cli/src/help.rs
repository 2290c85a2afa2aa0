//! Shell completions and man pages, both made from the flags.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Args;

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "bpftrace-prof", &mut script);
    // In bash, clap_complete takes the hyphen in our name for a subcommand's, in half of the places.
    let script =
        String::from_utf8_lossy(&script).replace("bpftrace__subcmd__prof", "bpftrace__prof");
    Ok(std::io::stdout().write_all(script.as_bytes())?)
}

pub fn man_pages(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Args::command(), folder))
        .map_err(|error| anyhow!("cannot write to {}: {error}", folder.display()))
}
