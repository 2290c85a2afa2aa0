//! The earlier build that some figures are measured beside.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use bprof_harness::repository;

use crate::release_build;
use crate::shell::{check, output, target_folder};

/// The last commit whose built-in sets used return probes, and whose launches used ptrace.
pub const COMMIT: &str = "274cded";

fn folder() -> PathBuf {
    target_folder().join(format!("baseline-{COMMIT}"))
}

/// Where [`build`] leaves it.
pub fn binary() -> PathBuf {
    folder().join("bpftrace-prof")
}

/// Builds it as a release is built, unless an earlier run has.
pub fn build() -> Result<()> {
    if binary().exists() {
        return Ok(());
    }
    println!("Building {COMMIT} to compare with. This is done once.");
    let source = folder().join("source");
    fs::create_dir_all(&source)?;
    let archive = source.join("source.tar");
    let mut git = Command::new("git");
    output(git.args(["archive", COMMIT, "--output"]).arg(&archive).current_dir(repository()))
        .with_context(|| format!("this needs a clone whose history has {COMMIT}"))?;
    output(Command::new("tar").arg("-xf").arg(&archive).current_dir(&source))?;
    check(release_build().current_dir(&source).env("CARGO_TARGET_DIR", source.join("target")))?;
    fs::rename(source.join("target/release/bpftrace-prof"), binary())?;
    Ok(fs::remove_dir_all(source)?)
}
