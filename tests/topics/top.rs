//! The live view, in a pseudo-terminal.

use std::process::Command;
use std::time::Duration;

use bprof_harness::{Lammps, Profile, Running, Terminal, number, run};

use crate::{assert_contains, family, profile};

fn top(profile: &Profile, pid: u32) -> Terminal {
    let mut command = profile.command();
    command.args([
        "top",
        "--set",
        "OUTPUT_PATH=out",
        "--set",
        "TIME_OUTPUT=off",
        "-p",
        &pid.to_string(),
    ]);
    Terminal::start(command, 40, 120)
}

/// The figures in the column of `MPI wait`, of the rows of ranks.
fn mpi_waits(screen: &str) -> Vec<f64> {
    let rows = screen
        .lines()
        .map(|line| line.trim_start_matches('>').split_whitespace().collect::<Vec<_>>());
    rows.filter(|words| words.get(2) == Some(&"lmp"))
        .filter_map(|words| words.get(4)?.parse().ok())
        .collect()
}

#[test]
fn it_shows_ranks_goes_down_to_stacks_and_saves_after_the_job_has_ended() {
    let (profile, job) = (profile(), Lammps::start(Lammps::ENDLESS));
    let mut top = top(&profile, job.pid());
    let screen = top.wait_until(|screen| {
        screen.contains("PairLJCut::compute")
            && mpi_waits(screen).iter().filter(|&&wait| wait > 0.0).count() == 2
    });
    assert_contains(&screen, &["Processes, by rank", "█ Binary", "▒ MPI", "0 lost"]);

    top.press("pss");
    let paused =
        top.wait_until(|screen| screen.contains("PAUSED") && screen.contains("by MPI wait"));
    std::thread::sleep(Duration::from_millis(2500));
    top.wait_until(|screen| {
        screen.lines().next() == paused.lines().next()
            && mpi_waits(screen).is_sorted_by(|a, b| a >= b)
            && mpi_waits(screen).len() == 2
    });
    top.press("ss/verlet\r");
    top.wait_until(|screen| screen.contains("Verlet::run") && !screen.contains("PairLJCut"));
    top.press("\r");
    top.wait_until(|screen| screen.contains("Threads of process") && mpi_waits(screen).len() == 3);
    top.press("\r");
    top.wait_until(|screen| {
        (screen.contains("% running") || screen.contains("% waiting for a CPU"))
            && screen.contains("Input::file")
            && screen.contains("Verlet::run")
    });
    top.press("\x1b[D\x1b[Dp");

    for (rows, columns) in [(50, 200), (20, 70)] {
        top.resize(3, 4);
        std::thread::sleep(Duration::from_millis(300));
        top.resize(rows, columns);
        top.wait_until(|screen| screen.lines().last().is_some_and(|last| last.starts_with("fi")));
    }
    drop(job);
    top.wait_until(|screen| screen.contains("ENDED"));
    top.press("w");
    top.wait_until(|screen| screen.contains("saving to out"));
    top.press("q");
    assert!(top.finish().success());
    let summary = profile.summary();
    assert!(
        summary["cut_short"] == false
            && summary["ranks"] == 2
            && number(&summary, "duration_s") > 2.5,
        "{summary}"
    );
    assert!(profile.folder().join("report.html").exists());
}

#[test]
fn the_terminal_is_restored_however_it_ends_and_names_stay_text() {
    let (profile, name) = (profile(), "\x1b[2J\x1b]0;x\x07");
    run(Command::new("cp").arg(family()).arg(profile.scratch().join(name))).succeeded();
    let mut target = Running::start(Command::new(profile.scratch().join(name)).arg("endless"));
    target.wait_for("ready");
    for signal in [None, Some("-TERM"), Some("-HUP")] {
        let mut top = top(&profile, target.pid());
        top.wait_until(|screen| {
            screen.contains("endless_work") && screen.contains("top: \\u001b[2J")
        });
        match signal {
            None => top.press("\x03"),
            Some(signal) => {
                drop(run(Command::new("sh").args(["-c", &format!("kill {signal} {}", top.pid())])))
            }
        }
        assert!(top.finish().success() && !target.has_exited() && !profile.folder().exists());
    }
    assert_contains(
        &run(profile.command().args(["top", "-p", &target.pid().to_string()])).stderr,
        &["needs a terminal"],
    );
}
