//! Counts, bytes and peers of MPI calls, and MPI jobs that throw, poll or are stuck.

use std::fs;

use bprof_harness::{Mpi, Profile, Running, frame_names, number, witness};
use serde_json::{Value, json};

use crate::{assert_contains, count, profile};

fn trouble(mpi: Mpi, flags: &str) -> String {
    mpi.build("trouble", &format!("mpicxx -O2 {flags} mpi_trouble.cpp"))
}

fn matrix(profile: &Profile, flags: &str) -> Vec<Value> {
    let rows = profile.view(&format!("mpi-matrix {flags}")).rows;
    rows.iter().map(|row| json!([row["from"], row["to"], row["messages"], row["bytes"]])).collect()
}

fn counts_bytes_and_peers_equal_a_pmpi_tools(mpi: Mpi) {
    let profile = profile();
    let (compared, differences) = witness::compare(&profile, mpi);
    assert!(compared > 100 && differences.is_empty(), "{differences:#?}");
    // With the senders left out, the same messages are known from their receives, wildcards included.
    let into_rank_1 = |flags| {
        matrix(&profile, flags)
            .into_iter()
            .filter(|row| row[1] == 1)
            .map(|row| json!([row[0], row[2], row[3]]))
            .collect::<Vec<_>>()
    };
    assert_eq!(into_rank_1("--rank 1"), into_rank_1(""));
}

fn each_fortran_binding_counts_a_call_once(mpi: Mpi) {
    // MPICH's mpif.h is not standard Fortran, and declares constants that go unused.
    for binding in ["-Wno-error -w", "-DBINDING=mpi", "-DBINDING=mpi_f08 -DF08"] {
        let profile = profile();
        profile.launch(
            "--overhead off",
            &mpi.command(
                2,
                &[&mpi.build("bindings", &format!("mpif90 -O2 {binding} bindings.F90"))],
            ),
        );
        let calls = profile.view("mpi --rank 1");
        for (call, count, bytes) in [
            ("MPI_Init", 1, 0),
            ("MPI_Isend", 9, 9 * 32),
            ("MPI_Recv", 9, 9 * 24),
            ("MPI_Wait", 9, 0),
            ("MPI_Allreduce", 1, 96),
        ] {
            let row = calls.row("call", call);
            assert_eq!(
                json!([row["count"], row["bytes"]]),
                json!([count, bytes]),
                "{call} with {binding}"
            );
        }
        assert_eq!(matrix(&profile, ""), [json!([0, 1, 9, 9 * 24]), json!([1, 0, 9, 9 * 32])]);
    }
}

fn an_error_handler_may_throw(mpi: Mpi) {
    let profile = profile();
    let finished =
        profile.launch("--overhead off", &mpi.command(1, &[&trouble(mpi, "-DTHROWS"), "throw"]));
    assert_eq!(finished.stdout, "caught 10\n");
    let tree = profile.view("tree");
    assert_eq!([count(&tree, "MPI_Send"), count(&tree, "MPI_Barrier")], [10.0, 10.0]);
    assert_eq!(
        (&tree.row("name", "MPI_Barrier")["depth"], matrix(&profile, "").len()),
        (&1.into(), 0)
    );
}

fn handles_made_before_the_attach_are_read(mpi: Mpi) {
    let profile = profile();
    let mut job =
        Running::start(mpi.job(2, &[&trouble(mpi, ""), "late"]).current_dir(profile.scratch()));
    job.wait_for("ready");
    let mut profiler = profile.attach("", job.pid());
    fs::write(profile.scratch().join("go"), "").unwrap();
    job.finish().succeeded();
    profiler.finish().succeeded();
    assert_eq!(matrix(&profile, ""), [json!([0, 1, 20, 20 * 24])]);
    let calls = profile.view("mpi");
    assert_eq!(
        (&calls.row("call", "MPI_Recv")["bytes"], &calls.row("call", "MPI_Send")["bytes"]),
        (&Value::Null, &480.into())
    );
    assert_contains(&calls.notes, &["MPI_STATUS_IGNORE"]);
}

fn one_second_shows_the_rank_that_the_others_wait_for(mpi: Mpi) {
    let profile = profile();
    let mut job = Running::start(&mut mpi.job(4, &[&trouble(mpi, ""), "deadlock"]));
    job.wait_for("ready");
    profile.attach("-d 1", job.pid()).finish().succeeded();
    assert_contains(
        &profile.view("mpi").notes,
        &["no traced calls in ranks 0-3:", "begun before the probes were attached"],
    );
    let groups = profile.view("where").rows;
    let seen: Vec<_> = groups
        .iter()
        .filter(|row| row["is_helper"] == false)
        .map(|row| json!([row["ranks"], row["state"], row["call"]]))
        .collect();
    assert_eq!(
        seen,
        [json!([[2], "running", "MPI_Recv"]), json!([[0, 1, 3], "running", "MPI_Barrier"])],
        "{}",
        profile.report("--view where").stdout
    );
    assert!(
        matches!(
            frame_names(&groups[0])[..],
            [.., "forgotten_receive()", "MPI_Recv" | "PMPI_Recv"]
        ),
        "{}",
        groups[0]
    );
}

macro_rules! on_both_libraries {
    ($($name:ident)*) => {$(
        mod $name {
            #[test]
            fn open_mpi() {
                super::$name(super::Mpi::Open);
            }

            #[test]
            fn mpich() {
                super::$name(super::Mpi::Mpich);
            }
        }
    )*};
}

on_both_libraries! {
    counts_bytes_and_peers_equal_a_pmpi_tools
    each_fortran_binding_counts_a_call_once
    an_error_handler_may_throw
    handles_made_before_the_attach_are_read
    one_second_shows_the_rank_that_the_others_wait_for
}

/// The kernel shares a probe among all processes that have one at its address.
#[test]
fn the_probes_of_one_job_do_not_harm_another_that_throws() {
    let (profile, job) = (profile(), |flags, mode| {
        Mpi::Mpich.command(1, &[&trouble(Mpi::Mpich, flags), mode]).join(" ")
    });
    let script =
        format!("{} | (read ready; {}; touch go)", job("", "hold"), job("-DTHROWS", "throw"));
    assert_eq!(profile.launch("", &["sh", "-c", &script]).stdout, "caught 10\n");
    assert_eq!(count(&profile.view("tree"), "MPI_Send"), 10.0);
}

#[test]
fn the_first_calls_of_mpi4py_are_seen() {
    let (profile, script) =
        (profile(), "from mpi4py import MPI; MPI.COMM_WORLD.Bcast(bytearray(40))");
    profile.launch("", &Mpi::Open.command(2, &["/usr/bin/python3", "-c", script]));
    let calls = profile.view("mpi");
    assert_eq!(calls.sum("count", |row| row["call"] == "MPI_Init_thread"), 2.0);
    assert_eq!(calls.sum("bytes", |row| row["call"] == "MPI_Bcast"), 80.0);
    // Python has been running for a while by then, and is not paused for the probes on its I/O.
    assert!(!calls.notes.contains("mpi) were attached to running code"), "{}", calls.notes);
}

#[test]
fn polling_is_shed_and_the_other_calls_stay_exact() {
    let profile = profile();
    profile.launch("", &Mpi::Open.command(1, &[&trouble(Mpi::Open, ""), "poll", "1.5"]));
    assert_eq!(profile.summary()["shed_probes"], json!(["MPI_Iprobe"]));
    let calls = profile.view("mpi");
    assert_eq!(calls.row("call", "MPI_Barrier")["count"], 6);
    assert!(number(calls.row("call", "MPI_Iprobe"), "shed_at_s") > 0.0);
    assert_contains(&calls.notes, &["MPI_Iprobe was shed at", "rank 0"]);
    assert!(profile.view("functions").sum_named("with_callees_pct", "MPI_Iprobe") > 50.0);
}
