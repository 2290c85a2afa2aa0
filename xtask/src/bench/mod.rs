//! Measures the profiler beside its peers. `docs/performance.md` has the figures and their methods.

mod baseline;
mod finishing;
mod forks;
mod gromacs;
mod overhead;
mod pauses;
mod perf;
mod reading;
mod runtime_calls;
mod sampling;
mod tracing;
mod usage;
mod watching;

use std::path::Path;

use anyhow::{Result, bail};

use crate::shell::{as_root, check, is_root};
use crate::{release_binary, setup, shell};

type Benchmark = (&'static str, fn(&Path) -> Result<()>);

const BENCHMARKS: &[Benchmark] = &[
    ("lammps", sampling::lammps),
    ("stacks", sampling::hard_stacks),
    ("sample-time", sampling::sample_time),
    ("start", sampling::first_sample),
    ("memory", sampling::memory),
    ("call", tracing::timed_call),
    ("mpi-calls", runtime_calls::mpi),
    ("openmp-calls", runtime_calls::openmp),
    ("launch", tracing::gpu_launch),
    ("throughput", tracing::throughput),
    ("overhead", overhead::lammps),
    ("polling", tracing::polling),
    ("gromacs", gromacs::on_every_core),
    ("gromacs-threads", gromacs::on_two_threads),
    ("forks", forks::slowdown),
    ("pauses", pauses::cost),
    ("witness", tracing::exactness),
    ("loops", finishing::loops),
    ("finish", finishing::summary),
    ("export", reading::ten_million_events),
    ("nodes", reading::many_nodes),
    ("top", watching::top),
    ("agent", watching::agent),
];

/// Those that run the baseline too.
const BESIDE_BASELINE: [&str; 4] = ["mpi-calls", "openmp-calls", "gromacs", "forks"];

/// Set when we run ourselves again as root, who may have no cargo.
const BUILT: &str = "XTASK_BENCH_BUILT";

pub fn run(names: &[String]) -> Result<()> {
    let known: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("there is no benchmark {name}; choose from {}", known.join(", "));
    }
    if std::env::var_os(BUILT).is_none() {
        setup::for_tests()?;
        setup::install(&[setup::BENCH])?;
        release_binary()?;
    }
    let is_chosen = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    if BESIDE_BASELINE.into_iter().any(is_chosen) {
        baseline::build()?;
    }
    if !is_root() {
        return check(
            as_root("env")
                .arg(format!("{BUILT}=1"))
                .arg(std::env::current_exe()?)
                .arg("bench")
                .args(names),
        );
    }
    let profiler = shell::target_folder().join("release/bpftrace-prof");
    line("Figure", "Ours", "Target", "Peer, in the same run");
    let mut chosen = BENCHMARKS.iter().filter(|(name, _)| is_chosen(name));
    chosen.try_for_each(|(_, measure)| measure(&profiler))
}

fn line(figure: &str, ours: &str, target: &str, peer: &str) {
    println!("{figure:<46} {ours:>12}  {target:<16} {peer}");
}

/// Prints one figure, and whether it meets its target.
fn report(figure: &str, ours: &str, (is_met, target): (bool, &str), peer: &str) {
    line(figure, ours, &format!("{} {target}", if is_met { "ok  " } else { "MISS" }), peer);
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The least and the most of some values.
fn range(values: &[f64]) -> (f64, f64) {
    values
        .iter()
        .fold((f64::MAX, f64::MIN), |(least, most), &value| (least.min(value), most.max(value)))
}
