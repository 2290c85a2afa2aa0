//! What pausing costs a launched rank, and what its hook costs the other processes of the node.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use bprof_harness::{Lammps, NO_FILES, Profile, Running, number};

use super::{median, report};

const ROUNDS: usize = 9;
const BATCHES: usize = 101;
const CALLS_PER_BATCH: u32 = 2000;
/// By then the launch has found that its tracepoint costs this process too much.
const SETTLED: Duration = Duration::from_secs(3);

pub fn cost(profiler: &Path) -> Result<()> {
    // With no time steps there are next to no calls, so the probes' cost is that of the pauses.
    let pauses = (0..ROUNDS).map(|_| {
        let profile = Profile::new(profiler);
        profile.launch(NO_FILES, &Lammps::command(0));
        let summary = profile.summary();
        number(&summary, "probe_cost_s") / number(&summary, "ranks")
    });
    let pause = median(pauses.collect());
    report("Pauses of a LAMMPS rank, in all", &format!("{pause:.2} s"), (pause < 0.5, "0.5 s"), "");

    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| {
            let (alone, profile) = (system_call_ns(), Profile::new(profiler));
            let mut launch =
                Running::start(&mut profile.launcher(NO_FILES, &["sh", "-c", "echo ready; cat"]));
            launch.wait_for("ready");
            let (at_first, started) = (system_call_ns(), Instant::now());
            while started.elapsed() < SETTLED {
                system_call_ns();
            }
            let later = system_call_ns();
            launch.finish().succeeded();
            [alone, at_first - alone, later - alone]
        })
        .collect();
    let [alone, at_first, later] =
        [0, 1, 2].map(|figure| median(rounds.iter().map(|round| round[figure]).collect()));
    for (when, added) in [("at a job's start", at_first), ("3 s later", later)] {
        report(
            &format!("Added to another process's system call, {when}"),
            &format!("{added:.0} ns"),
            (added < 100.0, "100 ns"),
            &format!("getppid() with no launch: {alone:.0} ns"),
        );
    }
    Ok(())
}

fn system_call_ns() -> f64 {
    let batch = |_| {
        let start = Instant::now();
        (0..CALLS_PER_BATCH)
            .for_each(|_| _ = std::hint::black_box(std::os::unix::process::parent_id()));
        start.elapsed().as_nanos() as f64 / f64::from(CALLS_PER_BATCH)
    };
    median((0..BATCHES).map(batch).collect())
}
