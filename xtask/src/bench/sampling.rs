//! How whole, true, small, quick and light sampling is.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bprof_harness::{HARD_CASES, Lammps, Profile, Running, build, number, run};
use nix::time::ClockId;

use super::perf::Perf;
use super::usage::megabytes;
use super::{line, median, report};

/// Records `words` with perf in both modes. Gives the dwarf mode's bytes per sample, and a description.
fn perf_stacks(profile: &Profile, words: &[String], program: &str) -> Result<(f64, String)> {
    let perf = Perf::new(profile.scratch());
    let measure = |mode| {
        run(perf.recorder(999, mode).arg("--").args(words)).succeeded();
        anyhow::Ok((perf.complete_stacks(program)?, perf.bytes()?))
    };
    let (((samples, dwarf), bytes), ((_, frame_pointers), _)) = (measure("dwarf")?, measure("fp")?);
    Ok((bytes / samples, format!("perf: dwarf {dwarf:.1}%, -g {frame_pointers:.1}%")))
}

fn report_stacks(name: &str, profile: &Profile, peer: &str) {
    let complete = number(&profile.summary(), "complete_stacks_pct");
    report(
        &format!("Complete stacks, {name}"),
        &format!("{complete:.2}%"),
        (complete >= 99.5, "99.5%"),
        peer,
    );
}

pub fn lammps(profiler: &Path) -> Result<()> {
    let (traced, sampled, job) =
        (Profile::new(profiler), Profile::new(profiler), Lammps::command(5000));
    let (perf_bytes, perf_complete) = perf_stacks(&sampled, &job, "lmp")?;
    let output = traced.launch("-F 999", &job).stdout;
    report_stacks("LAMMPS with default probes", &traced, &perf_complete);

    let functions = traced.view("functions");
    let share = |name| {
        100.0 * functions.sum_named("with_callees_pct", name)
            / functions.sum_named("with_callees_pct", "Verlet::run")
    };
    for (section, function) in [("Pair", "PairLJCut::compute"), ("Neigh", "Neighbor::build(")] {
        let (ours, theirs) = (share(function), Lammps::timer_percent(&output, section));
        let peer = format!("LAMMPS's timer: {theirs:.1}%");
        report(
            &format!("Share of {section} in the run loop"),
            &format!("{ours:.1}%"),
            ((ours - theirs).abs() <= 5.0, "±5 points"),
            &peer,
        );
    }

    sampled.launch("-F 999 --probes none", &job);
    let bytes =
        sampled.recording().metadata()?.len() as f64 / number(&sampled.summary(), "samples");
    let peer = format!("perf dwarf: {perf_bytes:.0} B, {:.0}× ours", perf_bytes / bytes);
    report(
        "Recording size per sample at 999 Hz",
        &format!("{bytes:.1} B"),
        (perf_bytes / bytes >= 100.0, "100× less"),
        &peer,
    );
    Ok(())
}

pub fn hard_stacks(profiler: &Path) -> Result<()> {
    for case in &HARD_CASES {
        let (profile, words) = (Profile::new(profiler), case.command(1.0));
        profile.launch("-F 999", &words);
        report_stacks(
            &case.name.replace('_', " "),
            &profile,
            &perf_stacks(&profile, &words, "hard")?.1,
        );
    }
    Ok(())
}

pub fn sample_time(profiler: &Path) -> Result<()> {
    let (profile, program) = (Profile::new(profiler), build("pauses", "gcc -O2 pauses.c"));
    let ours: f64 = profile.launch("-F 999 --probes none", &[&program]).stdout.trim().parse()?;
    let perf: f64 = run(Perf::new(profile.scratch()).recorder(999, "dwarf").arg(&program))
        .succeeded()
        .stdout
        .trim()
        .parse()?;
    let micros = number(&profile.summary(), "bpf_s_per_sample") * 1e6;
    report(
        "BPF time for a 30-frame stack",
        &format!("{micros:.2} µs"),
        (micros <= 3.0, "3 µs"),
        "",
    );
    let peer = format!("perf dwarf: {:.1} µs, {:.2}× ours", perf / 1e3, perf / ours);
    line("The whole interrupt, as the target sees it", &format!("{:.1} µs", ours / 1e3), "", &peer);
    Ok(())
}

/// The processes that mpirun has started, for perf, which does not look for them.
fn ranks_of(job: &Running) -> Result<String> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid()))?;
    Ok(children.split_whitespace().collect::<Vec<_>>().join(","))
}

pub fn first_sample(profiler: &Path) -> Result<()> {
    let job = Lammps::start(Lammps::ENDLESS);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        let (profile, typed) = (Profile::new(profiler), SystemTime::UNIX_EPOCH.elapsed()?);
        profile.attach("-d 0.5", job.pid()).finish().succeeded();
        let has_sample = |to: &f64| {
            number(&profile.view(&format!("summary --to {to}")).rows[0], "samples") > 0.0
        };
        let first =
            (1..300).map(|step| f64::from(step) / 100.0).find(has_sample).context("no sample")?;
        ours.push(number(&profile.summary(), "started_unix_s") + first - typed.as_secs_f64());

        let (perf, typed) = (
            Perf::new(profile.scratch()),
            Duration::from(ClockId::CLOCK_MONOTONIC.now()?).as_secs_f64(),
        );
        run(perf.recorder(199, "dwarf").args(["-p", &ranks_of(&job)?, "sleep", "0.5"])).succeeded();
        theirs.push(perf.first_sample()? - typed);
    }
    let (ours, theirs) = (median(ours), median(theirs));
    let peer = format!("perf dwarf: {theirs:.2} s, {:.1}× ours", theirs / ours);
    report(
        "From the command to the first sample",
        &format!("{ours:.2} s"),
        (ours <= 1.0, "1 s"),
        &peer,
    );
    Ok(())
}

pub fn memory(profiler: &Path) -> Result<()> {
    let (job, profile) = (Lammps::start(Lammps::ENDLESS), Profile::new(profiler));
    let mut ours = profile.attach("", job.pid());
    std::thread::sleep(Duration::from_secs(6));
    let early = megabytes(ours.pid())?;
    std::thread::sleep(Duration::from_secs(54));
    let late = megabytes(ours.pid())?;
    ours.signal(libc::SIGINT);
    ours.finish().succeeded();

    let mut perf = Running::start(
        Perf::new(profile.scratch()).recorder(199, "dwarf").args(["-p", &ranks_of(&job)?]),
    );
    std::thread::sleep(Duration::from_secs(6));
    let theirs = megabytes(perf.pid())?;
    perf.signal(libc::SIGINT);
    perf.finish();
    let peer =
        format!("perf dwarf, which names nothing yet: {theirs:.0} MB, {:.2}× ours", theirs / early);
    report(
        "Peak memory with BPF maps, 6 s of LAMMPS",
        &format!("{early:.0} MB"),
        (early <= 150.0, "150 MB"),
        &peer,
    );
    report(
        "The same after 60 s",
        &format!("{late:.0} MB"),
        (late <= 150.0 && late <= early * 1.1, "+10%"),
        "",
    );
    Ok(())
}
