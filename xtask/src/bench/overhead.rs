//! What default settings cost LAMMPS.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use bprof_harness::{Lammps, Profile, command, number, run};

use super::usage::{children_cpu_seconds, core_percent};
use super::{line, median, range, report};

/// The time of the run loop over that of the pair forces, by LAMMPS's own timers.
///
/// A shared machine's speed drifts by more than probes cost. The pair forces make no traced call,
/// so they measure that speed in the same run.
fn relative_loop_time(output: &str) -> f64 {
    100.0 / Lammps::timer_percent(output, "Pair")
}

pub fn lammps(profiler: &Path) -> Result<()> {
    overhead_on(profiler, "32,000 atoms", Lammps::large_command, 500)?;
    overhead_on(profiler, "4,000 atoms", Lammps::command, 4000)
}

fn overhead_on(
    profiler: &Path,
    size: &str,
    lammps: fn(u32) -> Vec<String>,
    steps: u32,
) -> Result<()> {
    const PAIRS: usize = 11;
    let (job, mut rate) = (&lammps(steps), 0.0);
    let measure = |command: &mut Command| {
        let before = children_cpu_seconds()?;
        let output = run(command).succeeded().stdout;
        anyhow::Ok((children_cpu_seconds()? - before, relative_loop_time(&output)))
    };
    let (mut all, mut in_loop, mut estimates) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..PAIRS {
        let profile = Profile::new(profiler);
        let (alone, profiled) =
            (measure(&mut command(job))?, measure(&mut profile.launcher("", job))?);
        all.push(100.0 * (profiled.0 / alone.0 - 1.0));
        in_loop.push(100.0 * (profiled.1 / alone.1 - 1.0));
        let summary = profile.summary();
        rate = number(&summary, "calls") / number(&summary, "cpu_s");
        estimates.push(100.0 * number(&summary, "probe_cost_s") / number(&summary, "cpu_s"));
    }
    let spread = |values: &[f64]| {
        let (least, most) = range(values);
        format!("LAMMPS alone; {PAIRS} pairs from {least:+.1}% to {most:+.1}%")
    };
    let (peer, added) = (spread(&in_loop), median(in_loop));
    report(
        &format!("LAMMPS's run loop, {size}"),
        &format!("{added:+.1}%"),
        (added <= 2.0, "+2%"),
        &peer,
    );
    line(
        "The profiler's own estimate of its probes",
        &format!("{:+.1}%", median(estimates)),
        "",
        &format!("{rate:.0} calls a second in each rank"),
    );
    let peer = spread(&all);
    line("All CPU time, ours and start-up included", &format!("{:+.1}%", median(all)), "", &peer);
    let own = own_percent(profiler, &lammps(Lammps::ENDLESS))?;
    report(
        "Steady CPU time, the run loop's and ours",
        &format!("{:+.1}%", added + own),
        (added + own <= 1.0, "+1%"),
        &format!("ours: {own:.2}%"),
    );
    Ok(())
}

/// The profiler's CPU time once it has started, as a share of the two ranks'.
fn own_percent(profiler: &Path, job: &[String]) -> Result<f64> {
    let (job, profile) = (Lammps::start_as(job), Profile::new(profiler));
    let recorder = profile.attach("", job.pid());
    std::thread::sleep(std::time::Duration::from_secs(5));
    Ok(core_percent(recorder.pid(), 15)? / 2.0)
}
