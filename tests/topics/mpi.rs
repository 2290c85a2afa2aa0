//! MPI jobs: ranks, launchers, call trees, and LAMMPS against its own timers.

use bprof_harness::counting_witness::{self, Start};
use bprof_harness::{Lammps, Mpi, alone, cores, number, repository, text};
use serde_json::json;

use crate::{assert_contains, assert_near, profile};

fn calls_make_a_tree_for_each_rank(mpi: Mpi, launcher: &str) {
    let profile = profile();
    profile.launch("--probes mpi", &mpi.command(2, &[&mpi.build("ring", "mpicc -O2 ring.c")]));
    for (rank, transfer) in [(0, "MPI_Send"), (1, "MPI_Recv")] {
        let tree = profile.view(&format!("tree --rank {rank}"));
        let rows: Vec<_> = tree
            .rows
            .iter()
            .map(|row| json!([row["rank"], row["thread"], row["depth"], row["name"], row["count"]]))
            .collect();
        let calls = [
            ("MPI_Init", 1),
            ("MPI_Comm_rank", 1),
            (transfer, 100),
            ("MPI_Sendrecv_replace", 5),
            ("MPI_Allreduce", 20),
            ("MPI_Barrier", 1),
            ("MPI_Finalize", 1),
        ];
        let expected = [json!([rank, 0, 0, "ring", 1])]
            .into_iter()
            .chain(calls.map(|(name, count)| json!([rank, 0, 1, name, count])));
        assert_eq!(rows, expected.collect::<Vec<_>>(), "{}", tree.notes);
        assert_eq!(tree.sum("partial", |_| true), 0.0);
    }
    // Rank 1 sleeps for 0.5 s while rank 0 spins in the barrier.
    assert!(number(profile.view("tree --rank 0").row("name", "MPI_Barrier"), "sum_s") > 0.4);
    assert!(number(profile.view("categories --rank 0").row("level", "run"), "mpi_pct") > 60.0);
    let summary = profile.summary();
    assert_eq!((&summary["processes"], &summary["label"]), (&2.into(), &"2x1".into()));
    assert_contains(&summary["launchers"].to_string(), &[launcher]);
}

#[test]
fn open_mpi_calls_make_a_tree_for_each_rank() {
    calls_make_a_tree_for_each_rank(Mpi::Open, "mpirun");
}

#[test]
fn mpich_calls_make_a_tree_for_each_rank() {
    calls_make_a_tree_for_each_rank(Mpi::Mpich, "hydra_pmi_proxy");
}

#[test]
fn an_attach_to_lammps_agrees_with_its_own_timers() {
    let (profile, mut job) = (profile(), Lammps::start(3000));
    let mut profiler = profile.attach("-F 499", job.pid());
    let output = job.finish().succeeded().stdout;
    let closing = profiler.finish().succeeded().stderr;
    assert_contains(&closing, &["lmp: 2 ranks", "PairLJCut::compute", "MPI_Send", "Launchers"]);
    assert!(number(&profile.summary(), "complete_stacks_pct") > 99.0, "{closing}");

    // LAMMPS's timers count wall time, which on a busy machine inflates the waits. The ratio of two
    // computing sections does not depend on that.
    let functions = profile.view("functions");
    let sampled = functions.sum_named("with_callees_pct", "Neighbor::build(")
        / functions.sum_named("with_callees_pct", "PairLJCut::compute");
    assert_near(
        sampled,
        Lammps::timer_percent(&output, "Neigh") / Lammps::timer_percent(&output, "Pair"),
        0.07,
    );
    let libraries = profile.view("libraries");
    assert!(
        text(&libraries.rows[0], "path").contains("liblammps")
            && libraries.rows[0]["category"] == "binary"
    );
    let tree = profile.view("tree --rank 1");
    assert!(number(tree.row("name", "MPI_Send"), "count") > 1000.0);
    assert_contains(&tree.notes, &["attached to running code"]);
}

/// Each rank has 16,000 atoms, as in LAMMPS's own benchmark on two ranks.
fn default_settings_count_every_call_of_lammps_on_every_core(start: Start) {
    const STEPS: u32 = 200;
    alone();
    let (ranks, input) = (cores(), repository().join("tests/workloads/melt.lmp"));
    let cells = (4000.0 * f64::from(ranks)).cbrt().round();
    let lammps = format!("lmp -log none -var steps {STEPS} -var cells {cells} -in");
    let lammps: Vec<_> = lammps.split(' ').chain(input.to_str()).collect();
    let comparison = counting_witness::compare(&profile(), start, ranks, &lammps);
    assert!(comparison.differences.is_empty(), "{comparison:#?}");
    assert!(comparison.calls > (STEPS * ranks).into(), "{comparison:#?}");
}

#[test]
fn default_settings_count_every_call_of_a_launched_lammps() {
    default_settings_count_every_call_of_lammps_on_every_core(Start::Launched);
}

#[test]
fn default_settings_count_every_call_of_lammps_after_an_attach() {
    default_settings_count_every_call_of_lammps_on_every_core(Start::AttachedAtReduction(10));
}
