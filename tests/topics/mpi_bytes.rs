//! The bytes of every MPI call, whatever is in the arguments that MPI ignores.

use std::collections::BTreeMap;
use std::fs;

use bprof_harness::{Mpi, NO_FILES, text};
use serde_json::json;

use crate::profile;

/// The workload writes down what the standard says of each of its calls. A negative size cannot be seen.
fn bytes_follow_the_standard(mpi: Mpi, flags: &str) {
    let command =
        format!("mpicc -O1 -Wno-stringop-overflow -Wno-stringop-overread {flags} mpi_bytes.c");
    let profile = profile();
    profile.launch(
        &format!("--overhead off {NO_FILES}"),
        &mpi.command(3, &[&mpi.build("mpi_bytes", &command)]),
    );
    let (calls, mut wrong) = (profile.view("mpi"), Vec::new());
    for rank in 0..3 {
        let lines = fs::read_to_string(profile.scratch().join(format!("expected.{rank}"))).unwrap();
        let mut expected = BTreeMap::new();
        for (call, bytes) in lines.lines().map(|line| line.split_once(' ').unwrap()) {
            let total = expected.entry(call).or_insert(Some(0));
            *total = total.zip(bytes.parse::<u64>().ok()).map(|(total, bytes)| total + bytes);
        }
        assert!(expected.len() > 90, "{expected:?}");
        // The calls that it does not list move nothing.
        for row in calls.rows.iter().filter(|row| row["rank"] == rank) {
            let bytes = expected.remove(text(row, "call")).unwrap_or(Some(0));
            wrong.extend((row["bytes"].as_u64() != bytes).then(|| format!("{bytes:?} for {row}")));
        }
        wrong.extend(expected.keys().map(|call| format!("a row for {call} on rank {rank}")));
    }
    assert!(wrong.is_empty(), "expected\n{}\n{}", wrong.join("\n"), calls.notes);

    let matrix = profile.view("mpi-matrix");
    let between = matrix.rows.iter().filter(|row| row["from"] != row["to"]);
    let pairs: Vec<_> =
        between.map(|row| json!([row["from"], row["to"], row["messages"], row["bytes"]])).collect();
    // MPI 4 adds MPI_Isendrecv and two partitioned messages. The chain has no message from its end.
    let (messages, bytes) =
        if matches!(mpi, Mpi::Open | Mpi::Open5) { (6, 68) } else { (9, 68 + 24 + 120) };
    let chain = |from: u32| json!([from, from + 1, messages + 1, bytes + 12]);
    assert_eq!(pairs, [chain(0), chain(1), json!([2, 0, messages, bytes])]);
    assert!(!matrix.notes.contains("left out, because"), "{}", matrix.notes);
}

#[test]
fn on_open_mpi() {
    bytes_follow_the_standard(Mpi::Open, "");
}

#[test]
fn on_mpich() {
    bytes_follow_the_standard(Mpi::Mpich, "");
}

#[test]
fn with_large_counts() {
    bytes_follow_the_standard(Mpi::Mpich, "-DLARGE");
}

#[test]
fn on_the_standard_abi() {
    bytes_follow_the_standard(Mpi::StandardAbi, "");
}

#[test]
fn on_open_mpi_5() {
    bytes_follow_the_standard(Mpi::Open5, "");
}
