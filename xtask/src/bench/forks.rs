//! What a launch with default settings costs a job that starts many short processes.

use std::path::Path;

use anyhow::Result;
use bprof_harness::{Finished, NO_FILES, Profile, build, command, run};

use super::{baseline, median, range, report};

const ROUNDS: usize = 11;

pub fn slowdown(profiler: &Path) -> Result<()> {
    let job = [build("forks", "gcc -O2 forks.c"), "1000".into()];
    let seconds = |finished: Finished| finished.stdout.trim().parse::<f64>();
    let launched = |binary: &Path| seconds(Profile::new(binary).launch(NO_FILES, &job));
    let (mut times, mut ours, mut earlier) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let alone = seconds(run(&mut command(&job)).succeeded())?;
        times.push(alone);
        ours.push(launched(profiler)? / alone);
        // The baseline takes many times as long, and needs fewer runs to show that.
        if round % 5 == 0 {
            earlier.push(launched(&baseline::binary())? / alone);
        }
    }
    let ((least, most), ratio) = (range(&ours), median(ours));
    report(
        "1,000 launched forks and execs, over alone",
        &format!("{ratio:.2}×"),
        (ratio <= 1.3, "1.3×"),
        &format!(
            "{}: {:.2}×; alone: {:.2} s; our {ROUNDS} pairs from {least:.2}× to {most:.2}×",
            baseline::COMMIT,
            median(earlier),
            median(times)
        ),
    );
    Ok(())
}
