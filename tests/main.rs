//! End-to-end tests: the real binary, on real programs, under the running kernel. They need root.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod topics {
    mod errors;
    mod mpi;
    mod recording;
    mod selection;
    mod stacks;
    mod sudo;
    mod symbols;
    mod views;
}

use bprof_harness::{Profile, build};

const PROFILER: &str = env!("CARGO_BIN_EXE_bpftrace-prof");

fn profile() -> Profile {
    Profile::new(PROFILER)
}

fn family() -> String {
    build("family", "gcc -O2 -pthread family.c -ldl")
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
