//! What it costs to keep watching: `top` and the agent.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bprof_harness::{Agent, Cgroup, Lammps, Profile, Running, Terminal, run};

use super::usage::{core_percent, cpu_seconds, megabytes};
use super::{line, report};

const WARM_UP: Duration = Duration::from_secs(5);
const JOB: &str = "slurmstepd.scope/job_1/step_0/user/task_0";

pub fn top(profiler: &Path) -> Result<()> {
    let job = Lammps::start(Lammps::ENDLESS);
    let mut command = Command::new(profiler);
    command.args(["top", "-p", &job.pid().to_string()]);
    let terminal = Terminal::start(command, 50, 160);
    terminal.wait_until(|screen| screen.contains("PairLJCut::compute"));
    sleep(WARM_UP);
    let percent = core_percent(terminal.pid(), 20)?;
    report("top on two ranks, of one core", &format!("{percent:.2}%"), (percent < 3.0, "3%"), "");
    Ok(())
}

/// LAMMPS keeps two cores busy, in a cgroup that is laid out as Slurm's are.
pub fn agent(profiler: &Path) -> Result<()> {
    let (cgroup, profile) = (Cgroup::default(), Profile::new(profiler));
    let agent = Agent::start(&mut Agent::command(&profile, &format!("--cgroup {}", cgroup.path())));
    let words = Lammps::command(Lammps::ENDLESS);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let _job = Running::start(&mut cgroup.command(JOB, &words));
    sleep(WARM_UP);

    let pid = agent.process.pid();
    let spent = || -> Result<f64> {
        Ok(cpu_seconds(pid)? + agent.metric(&["agent_bpf_seconds_total"]).context("no metric")?)
    };
    let (before, start) = (spent()?, Instant::now());
    for _ in 0..4 {
        sleep(Duration::from_secs(15));
        agent.get("/metrics");
    }
    let percent = 100.0 * (spent()? - before) / (2.0 * start.elapsed().as_secs_f64());
    let figure = "The agent with its BPF, of two busy cores";
    report(figure, &format!("{percent:.2}%"), (percent <= 0.3, "0.3%"), "");

    let early = megabytes(pid)?;
    report(
        "Its peak memory with BPF maps",
        &format!("{early:.0} MB"),
        (early <= 100.0, "100 MB"),
        "",
    );
    let (before, storm) = (spent()?, "for i in $(seq 10000); do /bin/true; done");
    run(&mut cgroup.command(JOB, &["sh", "-c", storm])).succeeded();
    sleep(WARM_UP);
    let late = megabytes(pid)?;
    report(
        "The same after 10,000 short processes",
        &format!("{late:.0} MB"),
        (late <= 100.0 && late <= early * 1.1, "+10%"),
        "",
    );
    line(
        "Its CPU time for each of them",
        &format!("{:.0} µs", (spent()? - before) * 100.0),
        "",
        "",
    );
    agent.stop();
    Ok(())
}
