//! Each finding on a workload with its fault planted, and on the healthy twin. Also POP's efficiencies.

use bprof_harness::{Mpi, Profile, alone, gpu_stand_in, number, run, text};

use crate::{assert_contains, assert_near, faults, profile};

fn record(command: &[String], threads: u32) -> (Profile, String) {
    let profile = profile();
    let closing =
        run(profile.launcher("-F 499", command).env("OMP_NUM_THREADS", threads.to_string()))
            .succeeded()
            .stderr;
    (profile, closing)
}

/// The first finding of the planted run must be of `kind`, and the healthy one must have no such.
fn assert_twins(
    kind: &str,
    [planted, healthy]: [(Vec<String>, u32); 2],
    says: &str,
    gain_pct: std::ops::Range<f64>,
) -> Profile {
    alone();
    let twin = record(&healthy.0, healthy.1).0.view("findings");
    assert!(twin.rows.iter().all(|row| row["kind"] != kind), "{twin:?}");
    let (profile, closing) = record(&planted.0, planted.1);
    let found = profile.view("findings");
    let row = found.row("kind", kind);
    assert!(*row == found.rows[0] && gain_pct.contains(&number(row, "potential_pct")), "{found:?}");
    assert!(text(row, "evidence").contains(char::is_numeric) && !text(row, "next_step").is_empty());
    assert_contains(&closing, &[says]);
    profile
}

fn twins(fault: &str, ranks: Option<u32>, threads: u32) -> [(Vec<String>, u32); 2] {
    ["planted", "healthy"].map(|state| {
        let words = [&faults(), fault, state];
        (
            ranks.map_or(words.map(String::from).into(), |ranks| Mpi::Mpich.command(ranks, &words)),
            threads,
        )
    })
}

fn efficiency(profile: &Profile, metric: &str) -> f64 {
    number(profile.view("efficiency").row("metric", metric), "value")
}

#[test]
fn ranks_that_wait_for_one() {
    let profile = assert_twins(
        "mpi_imbalance",
        twins("mpi-ranks", Some(2), 1),
        "wait for rank 1",
        15.0..40.0,
    );
    // The ranks work for 0.5 s and 1.5 s.
    assert_near(efficiency(&profile, "mpi_load_balance"), 2.0 / 3.0, 0.08);
    let product =
        efficiency(&profile, "load_balance") * efficiency(&profile, "communication_efficiency");
    assert_near(efficiency(&profile, "parallel_efficiency"), product, 1e-9);
}

#[test]
fn many_tiny_messages() {
    assert_twins(
        "tiny_messages",
        twins("mpi-messages", Some(2), 1),
        "many tiny messages",
        20.0..100.0,
    );
}

#[test]
fn threads_with_unequal_work() {
    let profile = assert_twins(
        "openmp_imbalance",
        twins("threads", None, 2),
        "region in uneven_threads (faults.c:",
        25.0..55.0,
    );
    assert_near(efficiency(&profile, "openmp_load_balance"), 0.25 / 0.45, 0.1);
}

#[test]
fn a_serial_section() {
    assert_twins("serial_code", twins("serial", None, 2), "most of all in prepare", 15.0..40.0);
}

#[test]
fn more_threads_than_cores() {
    let cpus = std::thread::available_parallelism().unwrap().get() as u32;
    let [_, (command, _)] = twins("threads", None, 0);
    assert_twins(
        "oversubscription",
        [(command.clone(), 3 * cpus), (command, cpus)],
        "more busy threads than cores",
        40.0..80.0,
    );
}

#[test]
fn threads_pinned_to_one_core() {
    let [_, healthy] = twins("threads", None, 2);
    let pinned =
        ["taskset", "-c", "0"].map(String::from).into_iter().chain(healthy.0.clone()).collect();
    assert_twins(
        "bad_pinning",
        [(pinned, 2), healthy],
        "2 busy threads are pinned to CPU 0",
        30.0..55.0,
    );
}

#[test]
fn a_hot_scalar_loop() {
    assert_twins(
        "scalar_loop",
        twins("scalar", None, 1),
        "scalar_update is not vectorized",
        25.0..51.0,
    );
}

#[test]
fn many_small_writes() {
    assert_twins("small_io", twins("writes", None, 1), "small calls of write on", 30.0..100.0);
}

#[test]
fn a_host_that_waits_for_the_stand_in_gpu() {
    let twins = ["waiting", "overlapped"].map(|mode| (vec![gpu_stand_in(), mode.into()], 1));
    assert_twins("gpu_wait", twins, "most of all in hipStreamSynchronize", 60.0..95.0);
}
