//! MPI libraries of any name and binary interface, and the reading of their handles.

use std::collections::BTreeMap;
use std::fs;

use bprof_harness::{Mpi, Profile, Running, build, wait_until, witness};
use bprof_recording::Ticket;
use serde_json::{Value, json};

use crate::{chunks, profile};

fn communicators(mpi: Mpi) -> String {
    mpi.build("communicators", "mpicc -O2 communicators.c")
}

fn matrix(profile: &Profile) -> Vec<Value> {
    let rows = profile.view("mpi-matrix").rows;
    rows.iter().map(|row| json!([row["from"], row["to"], row["messages"], row["bytes"]])).collect()
}

/// The count and the bytes of each of `names`.
fn calls<const N: usize>(profile: &Profile, names: [&str; N]) -> Value {
    let view = profile.view("mpi");
    names
        .map(|name| view.row("call", name))
        .iter()
        .map(|row| json!([row["count"], row["bytes"]]))
        .collect()
}

/// The recorded communicators other than MPI_COMM_WORLD.
fn tickets(profile: &Profile) -> Vec<Ticket> {
    let tickets = chunks(&profile.recording()).into_iter().flat_map(|chunk| chunk.tickets);
    tickets.filter(|ticket| ticket.local_size.is_some() && !ticket.is_world).collect()
}

/// Checks what was read of the workload's `kinds`.
fn assert_kinds(profile: &Profile) {
    let tickets = tickets(profile);
    // The number of neighbours in each rank, by context id.
    let mut intra = BTreeMap::<_, Vec<_>>::new();
    for ticket in tickets.iter().filter(|ticket| !ticket.is_inter && ticket.size == Some(3)) {
        assert_eq!(
            (&ticket.world_ranks[..], ticket.context),
            (&[0, 1, 2][..], ticket.receive_context)
        );
        intra.entry(ticket.context.unwrap()).or_default().push(ticket.neighbours);
    }
    let mut intra: Vec<_> = intra.into_values().collect();
    intra.iter_mut().for_each(|ranks| ranks.sort());
    intra.sort();
    let topologies = [[0, 0, 2], [1, 1, 2], [3, 3, 4]].map(|ranks| ranks.map(Some));
    assert_eq!(intra, [[[None; 3]; 3], topologies].concat(), "{tickets:?}");

    // What rank 0 sends on an intercommunicator, ranks 1 and 2 receive on that one alone, and the reverse.
    let inter = |peers: &'static [i32]| {
        tickets.iter().filter(move |it| it.is_inter && it.world_ranks == peers)
    };
    assert_eq!((inter(&[1, 2]).count(), inter(&[0]).count()), (2, 4), "{tickets:?}");
    for first in inter(&[1, 2]) {
        assert_eq!((first.local_size, first.size), (Some(1), Some(2)));
        let receivers = inter(&[0]).filter(|other| other.receive_context == first.context);
        assert_eq!(
            receivers.map(|other| other.context).collect::<Vec<_>>(),
            [first.receive_context; 2]
        );
    }
}

fn duplicates_groups_and_topologies_are_read(mpi: Mpi) {
    let profile = profile();
    profile.launch(
        "--overhead off",
        &mpi.command(3, &["env", "THREADS=1", &communicators(mpi), "kinds"]),
    );
    assert_kinds(&profile);
}

/// Their copies fit into the smallest ring buffer, so the result does not depend on how soon it is read.
fn handles_that_live_for_one_message_are_read(mpi: Mpi) {
    let profile = profile();
    profile.launch("--overhead off", &mpi.command(2, &[&communicators(mpi), "short", "40"]));
    assert_eq!(matrix(&profile), [json!([0, 1, 40, 4 * 820])]);
}

fn counts_bytes_and_peers_equal_a_pmpi_tools(mpi: Mpi) {
    let (compared, differences) = witness::compare(&profile(), mpi);
    assert!(compared > 100 && differences.is_empty(), "{differences:#?}");
}

macro_rules! on_libraries {
    ($($name:ident: $($test:ident $mpi:ident),*;)*) => {$(
        mod $name {$(
            #[test]
            fn $test() {
                super::$name(super::Mpi::$mpi);
            }
        )*}
    )*};
}

on_libraries! {
    duplicates_groups_and_topologies_are_read:
        open_mpi Open, mpich Mpich, open_mpi_5 Open5, mpich_5 Mpich5, standard_abi StandardAbi;
    handles_that_live_for_one_message_are_read: open_mpi Open, mpich Mpich, standard_abi StandardAbi;
    counts_bytes_and_peers_equal_a_pmpi_tools: standard_abi StandardAbi;
}

#[test]
fn duplicates_made_before_the_attach_are_told_apart() {
    let (profile, program) = (profile(), communicators(Mpi::Mpich));
    let mut job = crate::ready(
        Mpi::Mpich.job(3, &[&program, "kinds", "attached"]).current_dir(profile.scratch()),
    );
    let mut profiler = profile.attach("--overhead off", job.pid());
    fs::write(profile.scratch().join("go"), "").unwrap();
    job.finish().succeeded();
    profiler.finish().succeeded();
    assert_kinds(&profile);
}

/// While the profiler is stopped, the job also frees a thousand communicators that nobody reads.
#[test]
fn handles_whose_first_use_was_lost_are_read_at_the_next() {
    let (profile, program) = (profile(), communicators(Mpi::Mpich));
    let command = Mpi::Mpich.command(2, &[&program, "lost"]);
    let mut profiler = Running::start(&mut profile.launcher("--overhead off", &command));
    profiler.wait_for("ready");
    profiler.signal(libc::SIGSTOP);
    fs::write(profile.scratch().join("stopped"), "").unwrap();
    profiler.wait_for("used");
    let size = || fs::metadata(profile.recording()).unwrap().len();
    profiler.signal(libc::SIGCONT);
    // The first chunk may hold only what was read before the stop.
    for _ in 0..2 {
        let before = size();
        wait_until("the profiler has emptied its ring", || size() > before);
    }
    fs::write(profile.scratch().join("resumed"), "").unwrap();
    profiler.finish().succeeded();
    assert!(profile.summary()["lost_events"].as_u64().unwrap() > 0);
    assert_eq!(matrix(&profile), [json!([0, 1, 100, 4000])]);
}

#[test]
fn a_library_of_any_name_is_traced_from_its_first_call() {
    let (profile, program) = (profile(), communicators(Mpi::Open));
    // The copy keeps its soname, so the loader looks for no other.
    let copy = profile.scratch().join("vendor-network.so");
    fs::copy("/usr/lib/x86_64-linux-gnu/libmpi.so.40", &copy).unwrap();
    let preload = format!("LD_PRELOAD={}", copy.display());
    profile.launch("", &Mpi::Open.command(2, &["env", &preload, &program, "short", "3"]));
    assert_eq!(matrix(&profile), [json!([0, 1, 3, 24])]);
    let view = profile.view("mpi");
    assert_eq!(view.sum("count", |row| row["call"] == "MPI_Init_thread"), 2.0);
    assert!(!view.notes.contains("mpi) were attached to running code"), "{}", view.notes);
    let libraries = profile.view("libraries");
    assert_eq!(libraries.row("path", copy.to_str().unwrap())["category"], "mpi");
}

/// This runs on a STAND-IN.
#[test]
fn open_mpi_6_is_read_in_both_its_abis() {
    let back_end = build("libopen_mpi.so", "gcc -O2 -shared -fPIC -DBACK_END mpi_stand_in.c");
    for (name, abi) in [("libmpi.so", ""), ("libmpi_abi.so", "-DSTANDARD")] {
        let library = build(
            name,
            &format!("gcc -O2 -shared -fPIC -DBINDINGS {abi} mpi_stand_in.c {back_end}"),
        );
        let program =
            build("stand_in", &format!("gcc -O2 {abi} mpi_stand_in.c {library} {back_end}"));
        let profile = profile();
        let rank = ["env", "OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=1", &program];
        profile.launch("--overhead off", &rank);
        assert_eq!(
            calls(&profile, ["MPI_Send", "MPI_Recv"]),
            json!([[2, 104], [2, 104]]),
            "{name}"
        );
        assert_eq!(matrix(&profile), [json!([0, 0, 2, 104])], "{name}");
        assert_eq!(tickets(&profile).iter().map(|it| it.context).collect::<Vec<_>>(), [Some(77)]);
    }
}

/// The layer is a STAND-IN, and the MPICH behind it is real.
#[test]
fn an_unknown_interface_is_counted_unless_a_known_library_is_behind_it() {
    let layer = build("liblayer.so", "gcc -O2 -shared -fPIC -DLIBRARY mpi_layer.c");
    let program = build("layered", &format!("gcc -O2 mpi_layer.c {layer}"));
    for (setting, bytes) in [("BEHIND=libmpich.so.12", json!(120)), ("ALONE=1", Value::Null)] {
        let profile = profile();
        profile.launch("", &Mpi::Mpich.command(1, &["env", setting, &program]));
        assert_eq!(
            calls(&profile, ["MPI_Init", "MPI_Bcast"]),
            json!([[1, 0], [3, bytes]]),
            "{setting}"
        );
    }
}
