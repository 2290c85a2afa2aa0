//! What reading large recordings costs. They are synthetic.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use bprof_harness::{Profile, Synthetic};

use super::{line, report};

const VIEWS: &str = "summary functions stacks tree categories libraries mpi mpi-matrix io waits where openmp gpu counters";

/// The seconds that a command takes, and its peak memory in MB.
pub fn cost(command: &mut Command) -> Result<(f64, f64)> {
    let (start, child) =
        (Instant::now(), command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    let mut status = 0;
    // SAFETY: a rusage of zeros is valid, and wait4 writes only to it and the status.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    ensure!(status == 0, "{command:?} failed");
    Ok((start.elapsed().as_secs_f64(), usage.ru_maxrss as f64 / 1e3))
}

pub fn ten_million_events(profiler: &Path) -> Result<()> {
    let mut exports = Vec::new();
    for events in [10_000_000, 1_000_000] {
        let profile = Profile::new(profiler);
        let steps = events / Synthetic::EVENTS_PER_STEP / 8;
        Synthetic { nodes: 1, ranks_per_node: 8, steps, step_ns: 400_000 }.write(&profile.folder());
        exports.push(cost(
            profile.command().args(["export", "out", "--format", "perfetto", "-o", "trace"]),
        )?);
        if exports.len() > 1 {
            break;
        }
        let (seconds, megabytes) = exports[0];
        report(
            "Perfetto export of 10 million events",
            &format!("{seconds:.1} s, {megabytes:.0} MB"),
            (seconds <= 15.0 && megabytes <= 500.0, "15 s, 500 MB"),
            "",
        );
        let views = VIEWS.split(' ').map(|view| {
            Ok((cost(profile.command().args(["report", "out", "--view", view]))?, view))
        });
        let views = views.collect::<Result<Vec<_>>>()?;
        let (seconds, slowest) = views
            .iter()
            .map(|&((seconds, _), view)| (seconds, view))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap_or_default();
        let megabytes = views.iter().map(|((_, megabytes), _)| *megabytes).fold(0.0, f64::max);
        report(
            "The slowest and the largest view of them",
            &format!("{seconds:.1} s, {megabytes:.0} MB"),
            (seconds <= 5.0 && megabytes <= 500.0, "5 s, 500 MB"),
            slowest,
        );
    }
    line(
        "The export of a tenth of them",
        &format!("{:.2} s", exports[1].0),
        "",
        &format!("{:.2}× the time", exports[1].0 / exports[0].0),
    );
    Ok(())
}
