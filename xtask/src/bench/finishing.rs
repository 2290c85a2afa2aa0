//! How long a recording takes to finish.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use bprof_harness::{Lammps, Profile};

use super::{median, report};

/// The seconds from Ctrl-C until the summary is shown, and until the profiler has exited.
fn finish(profiler: &Path, flags: &str, seconds: u64) -> (f64, f64) {
    let (job, profile) = (Lammps::start(Lammps::ENDLESS), Profile::new(profiler));
    let mut recording = profile.attach(flags, job.pid());
    std::thread::sleep(Duration::from_secs(seconds));
    let stopped = Instant::now();
    recording.signal(libc::SIGINT);
    recording.wait_for("of CPU time");
    let summary = stopped.elapsed().as_secs_f64();
    recording.finish().succeeded();
    (summary, stopped.elapsed().as_secs_f64())
}

pub fn loops(profiler: &Path) -> Result<()> {
    let [with, without] = ["", "--set LOOPS=off"]
        .map(|flags| median((0..3).map(|_| finish(profiler, flags, 3).0).collect()));
    let peer = format!("with loops {with:.2} s, without {without:.2} s");
    report(
        "What loops add to finishing LAMMPS",
        &format!("{:.2} s", with - without),
        (with - without <= 2.0, "2 s"),
        &peer,
    );
    Ok(())
}

pub fn summary(profiler: &Path) -> Result<()> {
    let (summary, all) = finish(profiler, "", 60);
    report(
        "From Ctrl-C to the summary, after 60 s",
        &format!("{summary:.2} s"),
        (summary <= 2.0, "2 s"),
        &format!("all files: {all:.1} s"),
    );
    Ok(())
}
