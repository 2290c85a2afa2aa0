//! What default settings cost a real OpenMP program: Debian's GROMACS on a box of water.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use bprof_harness::{Profile, command, number, run, text};

use super::{median, report};

const PAIRS: usize = 11;
const TOPOLOGY: &str = "#include \"oplsaa.ff/forcefield.itp\"\n#include \"oplsaa.ff/spc.itp\"\n[ system ]\nWater\n[ molecules ]\n";
const PARAMETERS: &str = "integrator = md\ndt = 0.001\nnsteps = 400\ncoulombtype = PME\ntcoupl = v-rescale\ntc-grps = system\ntau-t = 0.1\nref-t = 300\n";

pub fn slowdown(profiler: &Path) -> Result<()> {
    let inputs = Profile::new(profiler);
    fs::write(inputs.scratch().join("topol.top"), TOPOLOGY)?;
    fs::write(inputs.scratch().join("grompp.mdp"), PARAMETERS)?;
    // The box is three times that of the equilibrated water that fills it.
    run(Command::new("sh")
        .args(["-c", "gmx solvate -cs -box 5.58618 -o conf.gro -p && gmx grompp"])
        .current_dir(inputs.scratch()))
    .succeeded();
    let input = inputs.scratch().join("topol.tpr").to_string_lossy().into_owned();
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
