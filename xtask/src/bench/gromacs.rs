//! What default settings cost a real MPI and OpenMP program: Debian's GROMACS on a box of water.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use bprof_harness::counting_witness::{self, Comparison, Start};
use bprof_harness::{Mpi, NO_FILES, Profile, command, cores, number, run, text};

use super::{baseline, median, range, report};

const TOPOLOGY: &str = "#include \"oplsaa.ff/forcefield.itp\"\n#include \"oplsaa.ff/spc.itp\"\n[ system ]\nWater\n[ molecules ]\n";
const PARAMETERS: &str = "integrator = md\ndt = 0.001\nnsteps = 400\ncoulombtype = PME\ntcoupl = v-rescale\ntc-grps = system\ntau-t = 0.1\nref-t = 300\n";

/// Makes the input in `folder`, and gives its path. It has about 8,700 atoms for each of `cores`.
fn water(folder: &Path, cores: u32) -> Result<String> {
    fs::write(folder.join("topol.top"), TOPOLOGY)?;
    fs::write(folder.join("grompp.mdp"), PARAMETERS)?;
    // Each side is a whole multiple of that of the equilibrated water that fills the box.
    let side = 1.86206 * (13.5 * f64::from(cores)).cbrt().round();
    let script = format!("gmx solvate -cs -box {side:.5} -o conf.gro -p && gmx grompp");
    run(Command::new("sh").args(["-c", &script]).current_dir(folder)).succeeded();
    Ok(folder.join("topol.tpr").to_string_lossy().into_owned())
}

/// With a rank on every core, whatever the profiler's own threads do is taken from a rank.
pub fn on_every_core(profiler: &Path) -> Result<()> {
    const ROUNDS: usize = 41;
    let (inputs, ranks) = (Profile::new(profiler), cores());
    let input = water(inputs.scratch(), ranks)?;
    let mdrun = "gmx_mpi mdrun -ntomp 1 -npme 0 -noconfout -nobackup -notunepme -s";
    let mdrun: Vec<_> = mdrun.split(' ').chain([input.as_str()]).collect();
    let job = Mpi::Open.command(ranks, &mdrun);
    let alone =
        || days_per_ns(&run(command(&job).current_dir(inputs.scratch())).succeeded().stderr);
    let launched = |binary: &Path| days_per_ns(&Profile::new(binary).launch(NO_FILES, &job).stderr);

    let (mut ours, mut earlier) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        // Which of the pair runs first alternates, so that a steady drift favours neither.
        let (alone, profiled) = if round % 2 == 0 {
            (alone()?, launched(profiler)?)
        } else {
            let profiled = launched(profiler)?;
            (alone()?, profiled)
        };
        ours.push(100.0 * (profiled / alone - 1.0));
        // The baseline takes several times as long, and needs fewer runs to show that.
        if round % 10 == 0 {
            earlier.push(100.0 * (launched(&baseline::binary())? / alone - 1.0));
        }
    }
    ours.sort_by(f64::total_cmp);
    let ((least, most), slower) = (range(&ours[ROUNDS / 4..ROUNDS - ROUNDS / 4]), median(ours));
    report(
        &format!("GROMACS on {ranks} ranks, by its own timer"),
        &format!("{slower:+.1}%"),
        (slower <= 3.0, "+3%"),
        &format!(
            "{}: {:+.1}%; the middle half of our {ROUNDS} pairs from {least:+.1}% to {most:+.1}%",
            baseline::COMMIT,
            median(earlier)
        ),
    );

    for (start, how) in
        [(Start::Launched, "launched"), (Start::AttachedAtReduction(10), "attached")]
    {
        let Comparison { calls, compared, differences } =
            counting_witness::compare(&Profile::new(profiler), start, ranks, &mdrun);
        report(
            &format!("Its MPI counts that are exact, {how}"),
            &format!("{} of {compared}", compared - differences.len()),
            (differences.is_empty() && calls > 0, "all"),
            &format!("a PMPI tool, which saw {calls} calls"),
        );
        differences.iter().for_each(|difference| println!("    {difference}"));
    }
    Ok(())
}

pub fn on_two_threads(profiler: &Path) -> Result<()> {
    const PAIRS: usize = 11;
    let inputs = Profile::new(profiler);
    let input = water(inputs.scratch(), 2)?;
    let job = [
        "gmx",
        "mdrun",
        "-ntmpi",
        "1",
        "-ntomp",
        "2",
        "-noconfout",
        "-nobackup",
        "-notunepme",
        "-s",
        &input,
    ]
    .map(String::from);

    let (mut slower, mut last) = (Vec::new(), Profile::new(profiler));
    for _ in 0..PAIRS {
        last = Profile::new(profiler);
        let alone =
            days_per_ns(&run(command(&job).current_dir(inputs.scratch())).succeeded().stderr)?;
        slower.push(100.0 * (days_per_ns(&last.launch("", &job).stderr)? / alone - 1.0));
    }
    slower.sort_by(f64::total_cmp);
    let peer = format!(
        "GROMACS alone; {PAIRS} pairs from {:+.1}% to {:+.1}%",
        slower[0],
        slower[PAIRS - 1]
    );
    let slower = median(slower);
    report(
        "GROMACS on two threads, by its own clock",
        &format!("{slower:+.1}%"),
        (slower <= 5.0, "+5%"),
        &peer,
    );

    let regions = last.view("openmp").rows;
    let is_named = |row: &&serde_json::Value| {
        !text(row, "region").split(' ').next().unwrap_or_default().contains("+0x")
    };
    let (named, all) = (regions.iter().filter(is_named).count(), regions.len());
    let shed = last.summary()["shed_probes"].as_array().map_or(0, Vec::len);
    let runs: f64 =
        regions.iter().filter(|row| !row["count"].is_null()).map(|row| number(row, "count")).sum();
    report(
        "Its regions that have a name",
        &format!("{named} of {all}"),
        (named == all && all > 0, "all"),
        &format!("{runs} runs traced, {shed} probes shed"),
    );
    Ok(())
}

fn days_per_ns(log: &str) -> Result<f64> {
    let performance =
        log.lines().find_map(|line| line.strip_prefix("Performance:")?.split_whitespace().next());
    Ok(1.0 / performance.context("GROMACS printed no performance")?.parse::<f64>()?)
}
