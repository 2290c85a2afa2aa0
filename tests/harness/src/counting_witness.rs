//! Compares the `mpi` view's counts with those of a PMPI tool that is preloaded into a packaged program.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use crate::{Mpi, Profile, Running, run, text, wait_until};

/// How the profiler comes to the job.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    /// It launches `mpirun`.
    Launched,
    /// It attaches to `mpirun` while every rank waits before its `MPI_Allreduce` of this number.
    AttachedAtReduction(u32),
}

/// What the witness and the profiler counted.
#[derive(Debug)]
pub struct Comparison {
    /// The calls that the witness saw, on all ranks.
    pub calls: u64,
    /// The pairs of a rank and a function that either of them saw.
    pub compared: usize,
    /// Those whose counts differ.
    pub differences: Vec<String>,
}

/// Records `program` on `ranks` ranks of Open MPI, with default settings.
pub fn compare(profile: &Profile, start: Start, ranks: u32, program: &[&str]) -> Comparison {
    let preload = format!("LD_PRELOAD={}", library());
    let file_of = |stem: &str, rank: u32| profile.scratch().join(format!("{stem}.{rank}"));
    let words = Mpi::Open.command(ranks, &[&["env", &preload], program].concat());
    match start {
        Start::Launched => drop(profile.launch("", &words)),
        Start::AttachedAtReduction(number) => {
            let mut job = Running::start(
                crate::command(&words)
                    .env("WITNESS_PAUSE_AT", number.to_string())
                    .current_dir(profile.scratch()),
            );
            wait_until("every rank has paused", || {
                assert!(!job.has_exited(), "the job ended without a pause:\n{}", job.stderr());
                (0..ranks).all(|rank| file_of("paused", rank).exists())
            });
            let mut profiler = profile.attach("", job.pid());
            fs::write(profile.scratch().join("go"), "").unwrap();
            job.finish().succeeded();
            profiler.finish().succeeded();
        }
    }

    let mut witnessed = BTreeMap::new();
    for rank in 0..ranks {
        for line in fs::read_to_string(file_of("counts", rank)).unwrap().lines() {
            let (call, count) = line.split_once(' ').unwrap();
            witnessed.insert(format!("{call} on rank {rank}"), count.parse::<u64>().unwrap());
        }
    }
    let mut ours = BTreeMap::new();
    for row in profile.view("mpi").rows {
        let key = format!("{} on rank {}", text(&row, "call"), row["rank"]);
        ours.insert(key, row["count"].as_u64().unwrap());
    }
    let keys: BTreeSet<_> = witnessed.keys().chain(ours.keys()).collect();
    let differences = keys.iter().filter_map(|&key| {
        let [ours, theirs] = [&ours, &witnessed].map(|counts| counts.get(key).unwrap_or(&0));
        (ours != theirs).then(|| format!("{key}: ours {ours}, the witness's {theirs}"))
    });
    Comparison {
        calls: witnessed.values().sum(),
        compared: keys.len(),
        differences: differences.collect(),
    }
}

/// The witness, for every C function of Open MPI but those that the manual says are never traced.
fn library() -> String {
    let symbols = ["--dynamic", "--defined-only", "/usr/lib/x86_64-linux-gnu/libmpi.so.40"];
    let symbols = run(Command::new("nm").args(symbols)).succeeded().stdout;
    let is_traced = |name: &&str| {
        !["Wtime", "Wtick", "T_", "Aint_"].iter().any(|start| name.starts_with(start))
            && !["_f2c", "_c2f"].iter().any(|end| name.ends_with(end))
    };
    let names = symbols.lines().filter_map(|line| Some(line.split_once(" T PMPI_")?.1));
    let calls: String = names.filter(is_traced).map(|name| format!("X({name})")).collect();
    Mpi::Open.build(
        "counting_witness.so",
        &format!("mpicc -O2 -shared -fPIC -DCALLS={calls} counting_witness.c"),
    )
}
