//! What tracing costs, and how exact it is.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use bprof_harness::{Mpi, Profile, Running, build, command, gpu_stand_in, number, run, witness};

use super::usage::cpu_seconds;
use super::{line, median, report};

const ROUNDS: usize = 5;

/// The nanoseconds that the workload measures for one call, with whatever `attach` starts.
fn call_ns(program: &str, attach: &dyn Fn(u32) -> Option<Running>) -> Result<f64> {
    let mut target = Running::start(Command::new(program).arg("timed"));
    target.wait_for("ready");
    let mut tracer = attach(target.pid());
    let printed = target.finish().succeeded().stdout;
    tracer.iter_mut().for_each(|tracer| drop(tracer.finish().succeeded()));
    last_number(&printed)
}

fn last_number(printed: &str) -> Result<f64> {
    Ok(printed.lines().last().context("no output")?.parse()?)
}

pub fn timed_call(profiler: &Path) -> Result<()> {
    let program = build("calls", "gcc -O2 -fcf-protection calls.c");
    let script = format!(
        "uprobe:{program}:hot {{ @start[tid] = nsecs; }} uretprobe:{program}:hot {{ @ns = stats(nsecs - @start[tid]); }} \
         interval:ms:200 {{ printf(\"attached\\n\"); }}"
    );
    let (mut ours, mut theirs, mut estimates) = (Vec::new(), Vec::new(), Vec::new());
    let mut patched = Vec::new();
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
        let mut uftrace = Command::new("uftrace");
        uftrace.args(["record", "--no-libcall", "--no-event", "-P", "hot", &program, "timed"]);
        patched.push(
            last_number(&run(uftrace.current_dir(profile.scratch())).succeeded().stdout)? - alone,
        );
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
    let patched = median(patched) / 1e3;
    let peer = format!("uftrace: {patched:.2} µs, {:.2}× ours", patched / ours);
    line("The same, by a tracer that needs a restart", "", "", &peer);
    Ok(())
}

/// The events of a flood of calls, over the CPU time of all the profiler's threads.
pub fn throughput(profiler: &Path) -> Result<()> {
    const CALLS: f64 = 4e6;
    let program = build("calls", "gcc -O2 -fcf-protection calls.c");
    let (mut rates, mut lost) = (Vec::new(), 0.0);
    for _ in 0..3 {
        let mut target = Running::start(Command::new(&program).args(["flood", &CALLS.to_string()]));
        target.wait_for("ready");
        let profile = Profile::new(profiler);
        let flags = "--overhead off --probes none --function calls:hot --set USE_PERFETTO=off";
        let mut tracer = profile.attach(flags, target.pid());
        let before = cpu_seconds(tracer.pid())?;
        target.finish().succeeded();
        let spent = cpu_seconds(tracer.pid())? - before;
        tracer.finish().succeeded();
        let summary = profile.summary();
        rates.push(2.0 * number(&summary, "calls") / spent / 1e6);
        lost += number(&summary, "lost_events");
    }
    let rate = median(rates);
    report(
        "Events drained and written, per core-second",
        &format!("{rate:.1} million"),
        (rate >= 2.0, "2 million"),
        &format!("{lost} lost"),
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
    // The same function, with no values read.
    let scratch = Profile::new(profiler);
    let plain_set = scratch.scratch().join("plain.toml");
    let set = "libraries = 'libamdhip64*'\n[[function]]\nsymbols = 'hipLaunchKernel'";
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
