//! What tracing costs, and how exact it is.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use bprof_harness::{
    Lammps, Mpi, Profile, Running, build, command, gpu_stand_in, number, run, witness,
};

use super::{line, median, report};

const ROUNDS: usize = 5;

/// The nanoseconds that the workload measures for one call, with whatever `attach` starts.
fn call_ns(program: &str, attach: &dyn Fn(u32) -> Option<Running>) -> Result<f64> {
    let mut target = Running::start(Command::new(program).arg("timed"));
    target.wait_for("ready");
    let mut tracer = attach(target.pid());
    let printed = target.finish().succeeded().stdout;
    tracer.iter_mut().for_each(|tracer| drop(tracer.finish().succeeded()));
    Ok(printed.lines().last().context("no output")?.parse()?)
}

pub fn timed_call(profiler: &Path) -> Result<()> {
    let program = build("calls", "gcc -O2 -fcf-protection calls.c");
    let script = format!(
        "uprobe:{program}:hot {{ @start[tid] = nsecs; }} uretprobe:{program}:hot {{ @ns = stats(nsecs - @start[tid]); }} \
         interval:ms:200 {{ printf(\"attached\\n\"); }}"
    );
    let (mut ours, mut theirs, mut estimates) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (profile, alone) = (Profile::new(profiler), call_ns(&program, &|_| None)?);
        ours.push(
            call_ns(&program, &|pid| {
                Some(profile.attach("--overhead off --probes none --function calls:hot", pid))
            })? - alone,
        );
        let summary = profile.summary();
        estimates.push(1e9 * number(&summary, "probe_cost_s") / number(&summary, "calls"));
        let bpftrace = |pid: u32| {
            let mut tracer = Running::start(Command::new("bpftrace").args([
                "-B",
                "none",
                "-p",
                &pid.to_string(),
                "-e",
                &script,
            ]));
            tracer.wait_for("attached");
            Some(tracer)
        };
        theirs.push(call_ns(&program, &bpftrace)? - alone);
    }
    let (ours, theirs) = (median(ours) / 1e3, median(theirs) / 1e3);
    let peer = format!("bpftrace: {theirs:.2} µs, {:.1}× ours", theirs / ours);
    report(
        "A timed call that starts with endbr64, push",
        &format!("{ours:.2} µs"),
        (ours <= theirs / 4.0, "4× less"),
        &peer,
    );
    line(
        "The profiler's own estimate of that",
        &format!("{:.2} µs", median(estimates) / 1e3),
        "",
        "",
    );
    Ok(())
}

/// On the stand-in runtime, whose launch starts with a push as the real ones do.
pub fn gpu_launch(profiler: &Path) -> Result<()> {
    let launch_ns = |flags: Option<&str>| -> Result<f64> {
        let (profile, mut target) =
            (Profile::new(profiler), Running::start(Command::new(gpu_stand_in()).arg("timed")));
        target.wait_for("ready");
        let mut tracer = flags
            .map(|flags| profile.attach(&format!("--overhead off --probes {flags}"), target.pid()));
        let printed = target.finish().succeeded().stderr;
        tracer.iter_mut().for_each(|tracer| drop(tracer.finish().succeeded()));
        Ok(printed.trim().parse()?)
    };
    // The same site and the same return probe, with no values read.
    let scratch = Profile::new(profiler);
    let plain_set = scratch.scratch().join("plain.toml");
    let set = "libraries = 'libamdhip64*'\nruntime = { files = 'libamdhip64*', client_imports = 'hip*' }\n[[function]]\nsymbols = 'hipLaunchKernel'";
    std::fs::write(&plain_set, set)?;
    let (mut launches, mut plain) = (Vec::new(), Vec::new());
    for _ in 0..3 * ROUNDS {
        let alone = launch_ns(None)?;
        launches.push(launch_ns(Some("gpu"))? - alone);
        plain.push(launch_ns(plain_set.to_str())? - alone);
    }
    let (launch, plain) = (median(launches) / 1e3, median(plain) / 1e3);
    let peer = format!("a plain traced call there: {plain:.2} µs, so {:.2}×", launch / plain);
    report(
        "A traced launch, with its stack of 7 frames",
        &format!("{launch:.2} µs"),
        (launch <= 1.5 * plain, "1.5×"),
        &peer,
    );
    Ok(())
}

/// The time of the run loop over that of the pair forces, by LAMMPS's own timers.
///
/// A shared machine's speed drifts by more than probes cost. The pair forces make no traced call,
/// so they measure that speed in the same run.
fn relative_loop_time(output: &str) -> f64 {
    100.0 / Lammps::timer_percent(output, "Pair")
}

fn children_cpu_seconds() -> f64 {
    // SAFETY: a rusage of zeros is valid, and getrusage writes only to it.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time: &libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum()
}

pub fn lammps_overhead(profiler: &Path) -> Result<()> {
    overhead_on(profiler, "32,000 atoms", &Lammps::large_command(500));
    overhead_on(profiler, "4,000 atoms", &Lammps::command(4000));
    Ok(())
}

fn overhead_on(profiler: &Path, size: &str, job: &[String]) {
    const PAIRS: usize = 11;
    let mut rate = 0.0;
    let measure = |command: &mut Command| {
        let before = children_cpu_seconds();
        let output = run(command).succeeded().stdout;
        (children_cpu_seconds() - before, relative_loop_time(&output))
    };
    let (mut all, mut in_loop, mut estimates) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..PAIRS {
        let profile = Profile::new(profiler);
        let (alone, profiled) =
            (measure(&mut command(job)), measure(&mut profile.launcher("", job)));
        all.push(100.0 * (profiled.0 / alone.0 - 1.0));
        in_loop.push(100.0 * (profiled.1 / alone.1 - 1.0));
        let summary = profile.summary();
        rate = number(&summary, "calls") / number(&summary, "cpu_s");
        estimates.push(100.0 * number(&summary, "probe_cost_s") / number(&summary, "cpu_s"));
    }
    let spread = |values: &[f64]| {
        let (least, most) = values.iter().fold((f64::MAX, f64::MIN), |(least, most), &value| {
            (least.min(value), most.max(value))
        });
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
}

pub fn polling(profiler: &Path) -> Result<()> {
    let job = Mpi::Open
        .command(1, &[&Mpi::Open.build("trouble", "mpicxx -O2 mpi_trouble.cpp"), "poll", "3"]);
    // The workload prints the time of a poll for each quarter of a second.
    let after_a_second = |output: String| {
        output.lines().skip(4).filter_map(|line| line.parse().ok()).collect::<Vec<f64>>()
    };
    let (mut alone, mut profiled, mut shed) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let profile = Profile::new(profiler);
        alone.extend(after_a_second(run(&mut command(&job)).succeeded().stdout));
        profiled.extend(after_a_second(profile.launch("", &job).stdout));
        let calls = profile.view("mpi");
        shed.push(
            number(calls.row("call", "MPI_Iprobe"), "shed_at_s")
                - number(calls.row("call", "MPI_Init"), "time_s"),
        );
    }
    let (alone, profiled, shed) = (median(alone), median(profiled), median(shed));
    let added = 100.0 * (profiled / alone - 1.0);
    report(
        "Polling MPI_Iprobe, after its first second",
        &format!("{added:+.1}%"),
        (added <= 3.0, "+3%"),
        &format!("alone: {alone:.1} ns a poll"),
    );
    report(
        "From the first poll to its shedding, at most",
        &format!("{shed:.2} s"),
        (shed <= 1.0, "1 s"),
        "",
    );
    Ok(())
}

pub fn exactness(profiler: &Path) -> Result<()> {
    for (mpi, name) in [(Mpi::Open, "Open MPI"), (Mpi::Mpich, "MPICH")] {
        let (compared, differences) = witness::compare(&Profile::new(profiler), mpi);
        let equal = format!("{} of {compared}", compared - differences.len());
        report(
            &format!("Counts, bytes and peers equal, {name}"),
            &equal,
            (differences.is_empty(), "all"),
            "a PMPI tool",
        );
    }
    Ok(())
}
