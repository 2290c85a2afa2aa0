//! perf, as the peer for sampling.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::output;

/// One recording of perf's.
pub struct Perf {
    data: PathBuf,
}

impl Perf {
    pub fn new(folder: &Path) -> Self {
        Self { data: folder.join("perf.data") }
    }

    /// `perf record` on cpu-clock, with no target yet. `mode` is `dwarf` or `fp`.
    pub fn recorder(&self, hertz: u32, mode: &str) -> Command {
        let mut command = self.command();
        command.args([
            "record",
            "-q",
            "-e",
            "cpu-clock",
            "-k",
            "CLOCK_MONOTONIC",
            "--call-graph",
            mode,
        ]);
        command.args(["-F", &hertz.to_string()]).arg("-o").arg(&self.data);
        command
    }

    pub fn bytes(&self) -> Result<f64> {
        Ok(self.data.metadata()?.len() as f64)
    }

    /// The number of samples of `program`, and the percentage whose stack reaches the start of a thread.
    pub fn complete_stacks(&self, program: &str) -> Result<(f64, f64)> {
        let script = self.script(&[
            "-F",
            "ip,sym",
            "--no-inline",
            "--max-stack",
            "1024",
            "--comms",
            program,
        ])?;
        let stacks: Vec<_> =
            script.split("\n\n").filter(|stack| !stack.trim().is_empty()).collect();
        let roots = ["__libc_start_", "start_thread", "_dl_start_user"];
        let complete =
            stacks.iter().filter(|stack| roots.iter().any(|root| stack.contains(root))).count();
        Ok((stacks.len() as f64, 100.0 * complete as f64 / stacks.len().max(1) as f64))
    }

    /// The monotonic time of the first sample, in seconds.
    pub fn first_sample(&self) -> Result<f64> {
        Ok(self.script(&["-F", "time"])?.split(':').next().unwrap_or_default().trim().parse()?)
    }

    /// perf unwinds the vDSO from a cache, which would otherwise go in the home folder.
    fn command(&self) -> Command {
        let mut command = Command::new("perf");
        command.arg("--buildid-dir").arg(self.data.with_file_name("cache"));
        command
    }

    fn script(&self, arguments: &[&str]) -> Result<String> {
        output(self.command().arg("script").arg("-i").arg(&self.data).args(arguments))
    }
}
