//! End-to-end tests: the real binary, on real programs, under the running kernel. They need root.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod topics {
    mod agent;
    mod agent_gaps;
    mod applications;
    mod awkward;
    mod batch_signals;
    mod budget;
    mod cgroups;
    mod cluster;
    mod compare;
    mod debug_information;
    mod errors;
    mod events;
    mod exits;
    mod faults;
    mod field_reports;
    mod findings;
    mod function_names;
    mod functions;
    mod fuzz;
    mod gpu_runtimes;
    mod gpu_timelines;
    mod harmless;
    mod html;
    mod io_calls;
    mod libc_sets;
    mod loops;
    mod lost_events;
    mod mpi;
    mod mpi_bytes;
    mod mpi_calls;
    mod mpi_flows;
    mod mpi_libraries;
    mod openmp;
    mod openmp_constructs;
    mod output_files;
    mod perfetto;
    mod privacy;
    mod properties;
    mod recording;
    mod safety;
    mod selection;
    mod settings;
    mod stacks;
    mod stalls;
    mod sudo;
    mod symbols;
    mod timemory;
    mod top;
    mod views;
    mod whole_node;
    mod worlds;
}

use bprof_harness::{Profile, View, build};

const PROFILER: &str = env!("CARGO_BIN_EXE_bpftrace-prof");

fn profile() -> Profile {
    Profile::new(PROFILER)
}

fn family() -> String {
    build("family", "gcc -O2 -pthread family.c -ldl")
}

fn calls() -> String {
    build("calls", "gcc -O2 -fcf-protection calls.c")
}

fn mishaps() -> String {
    build("mishaps", "gcc -O2 -g -pthread mishaps.c -ldl")
}

/// Starts a workload, and waits until it says that it is ready.
fn ready(command: &mut std::process::Command) -> bprof_harness::Running {
    let mut process = bprof_harness::Running::start(command);
    process.wait_for("ready");
    process
}

/// The same cases in every run. `FUZZ=N` runs N times as many, from the seed N.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let factor = std::env::var("FUZZ").map_or(1, |factor| factor.parse().unwrap());
    let rng_seed = proptest::test_runner::RngSeed::Fixed(factor.into());
    proptest::test_runner::Config {
        cases: cases * factor,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Default::default()
    }
}

fn faults() -> String {
    bprof_harness::Mpi::Mpich.build("faults", "mpicc -O3 -g -fopenmp faults.c")
}

fn chunks(recording: &std::path::Path) -> Vec<bprof_recording::Chunk> {
    let mut reader = bprof_recording::Reader::new(std::fs::File::open(recording).unwrap()).unwrap();
    std::iter::from_fn(|| reader.next_chunk().unwrap()).collect()
}

/// The calls of `name` in a tree, over all threads and callers.
fn count(tree: &View, name: &str) -> f64 {
    tree.sum("count", |row| row["name"] == name)
}

/// The names in a folder, sorted.
fn files_in(folder: &std::path::Path) -> Vec<String> {
    let entries =
        std::fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The line of a workload's `source` that has the comment `mark: MARK`.
fn marked_line(source: &str, mark: &str) -> usize {
    1 + source.lines().position(|line| line.contains(&format!("mark: {mark}"))).unwrap()
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual - expected).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    // Text for people is wrapped.
    let joined = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(joined.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Whether this is the QEMU guest of `cargo xtask vmtest`.
fn is_guest() -> bool {
    std::fs::read_to_string("/proc/cmdline").unwrap().contains("bprof.guest")
}
