//! End-to-end tests: the real binary, on real programs, under the running kernel. They need root.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod topics {
    mod agent;
    mod cgroups;
    mod cluster;
    mod compare;
    mod errors;
    mod events;
    mod findings;
    mod functions;
    mod gpu_runtimes;
    mod gpu_timelines;
    mod harmless;
    mod html;
    mod libc_sets;
    mod loops;
    mod mpi;
    mod mpi_calls;
    mod openmp;
    mod perfetto;
    mod recording;
    mod selection;
    mod settings;
    mod stacks;
    mod sudo;
    mod symbols;
    mod timemory;
    mod top;
    mod views;
    mod whole_node;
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

fn faults() -> String {
    bprof_harness::Mpi::Mpich.build("faults", "mpicc -O3 -g -fopenmp faults.c")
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
