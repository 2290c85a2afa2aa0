//! Which receive each send belongs to, and what is said where that cannot be known.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use bprof_analysis::timeline::{self, Argument, Item};
use bprof_analysis::{Filter, Run};
use bprof_harness::{Mpi, NO_FILES, Profile, Running, Synthetic, number, query_trace};
use bprof_recording::{Builder, Call, CallKind, Chunk, ThreadId, Writer};
use proptest::prelude::*;
use serde_json::json;

use crate::{assert_contains, chunks, profile, seeded};

/// What a timeline shows of the workload's messages.
#[derive(Debug)]
struct Flows {
    /// The numbers of those that have a flow, in order.
    paired: Vec<i64>,
    notes: String,
}

impl Flows {
    /// Every flow must join a send and a receive of the same message.
    fn of(recording: &Path) -> Self {
        let run = Run::open(&[recording.into()], Filter::default()).unwrap();
        let (mut sent, mut received, mut notes) = (BTreeMap::new(), BTreeMap::new(), String::new());
        timeline::each_item(&run, |item| match item {
            Item::Call { slice, .. } => {
                let argument = |wanted| {
                    slice.arguments.iter().find_map(|(name, value)| match value {
                        Argument::Number(number) if *name == wanted => Some(*number),
                        _ => None,
                    })
                };
                sent.extend(
                    slice.flows_from.iter().map(|&flow| (flow, argument("count").unwrap())),
                );
                let size = || argument("received").or(argument("capacity")).unwrap();
                received.extend(
                    slice
                        .flows_to_start
                        .iter()
                        .chain(slice.flows_to_end)
                        .map(|&flow| (flow, size())),
                );
            }
            Item::Mark { text, .. } => notes += &format!("{text}\n"),
            _ => {}
        })
        .unwrap();
        assert_eq!(sent, received, "{notes}");
        let mut paired: Vec<_> = sent.into_values().collect();
        paired.sort();
        Self { paired, notes }
    }

    #[track_caller]
    fn assert_paired(&self, numbers: impl IntoIterator<Item = i64>) {
        assert_eq!(self.paired, Vec::from_iter(numbers), "{}", self.notes);
    }
}

fn workload(mpi: Mpi) -> String {
    mpi.build("mpi_flows", "mpicc -O2 -pthread mpi_flows.c")
}

fn record(mpi: Mpi, flags: &str, mode: &str) -> Profile {
    let profile = profile();
    profile.launch(&format!("{flags} {NO_FILES}"), &mpi.command(2, &[&workload(mpi), mode]));
    profile
}

fn attach(mpi: Mpi, mode: &str) -> Profile {
    let profile = profile();
    let mut job =
        Running::start(mpi.job(2, &[&workload(mpi), mode]).current_dir(profile.scratch()));
    job.wait_for("ready");
    let mut profiler = profile.attach(NO_FILES, job.pid());
    fs::write(profile.scratch().join("go"), "").unwrap();
    job.finish().succeeded();
    profiler.finish().succeeded();
    profile
}

fn write(path: &Path, chunks: &[Chunk]) {
    let mut writer = Writer::new(File::create(path).unwrap()).unwrap();
    chunks.iter().for_each(|chunk| writer.write(chunk).unwrap());
}

/// A copy of a recording, with each chunk changed.
fn altered(profile: &Profile, change: impl FnMut(&mut Chunk)) -> PathBuf {
    let (path, mut chunks) =
        (profile.scratch().join("altered.bprof"), chunks(&profile.recording()));
    chunks.iter_mut().for_each(change);
    write(&path, &chunks);
    path
}

fn messages_match_by_communicator_and_order(mpi: Mpi, mode: &str) {
    let profile = record(mpi, "--overhead off", mode);
    let flows = Flows::of(&profile.recording());
    flows.assert_paired((1..=24).filter(|&number| number != 22));
    assert_contains(
        &flows.notes,
        &["1 sends and 1 receives are left unpaired", "a wildcard and no status"],
    );

    // Earlier releases did not record which communicator a ticket stands for.
    let flows = Flows::of(&altered(&profile, |chunk| {
        chunk.tickets.iter_mut().for_each(|it| (it.context, it.receive_context) = (None, None))
    }));
    flows.assert_paired([3, 8].into_iter().chain(13..=21));
    assert_contains(
        &flows.notes,
        &["13 sends and 13 receives", "does not identify a communicator"],
    );
}

#[test]
fn messages_match_by_communicator_and_order_on_open_mpi() {
    messages_match_by_communicator_and_order(Mpi::Open, "kinds");
}

/// The program is in MPI for a few milliseconds, so it has often gone before its handles are read.
#[test]
fn messages_match_by_communicator_and_order_on_mpich() {
    messages_match_by_communicator_and_order(Mpi::Mpich, "kinds");
}

/// This version may keep an intercommunicator's groups where they can be read only while the process lives.
#[test]
fn messages_match_by_communicator_and_order_on_mpich_5() {
    messages_match_by_communicator_and_order(Mpi::Mpich5, "kinds-and-sleep");
}

#[test]
fn threads_may_share_a_request_and_have_no_order_while_both_receive() {
    let flows = Flows::of(&record(Mpi::Open, "", "threads").recording());
    // On a busy machine, the second thread may begin only when the first has its message.
    if flows.paired != [1, 2, 3] {
        flows.assert_paired([3]);
        assert_contains(&flows.notes, &["2 sends and 2 receives", "two threads"]);
    }
}

#[test]
fn pairing_stops_where_a_send_is_shed() {
    let profile = record(Mpi::Open, "", "shed");
    assert_eq!(profile.summary()["shed_probes"], json!(["MPI_Send"]));
    let flows = Flows::of(&profile.recording());
    flows.assert_paired(1..=10);
    assert_contains(&flows.notes, &["5 sends and 10 receives are left unpaired", "was shed"]);
}

#[test]
fn a_communicator_is_read_while_a_thread_holds_mpichs_lock() {
    for mpi in [Mpi::Mpich, Mpi::Mpich5] {
        Flows::of(&attach(mpi, "locked").recording()).assert_paired([1, 2]);
    }
}

#[test]
fn after_an_attach_pairs_are_counted_from_the_end_or_not_at_all() {
    let profile = attach(Mpi::Open, "attach");
    let flows = Flows::of(&profile.recording());
    flows.assert_paired(4..=13);
    assert_contains(&flows.notes, &["0 sends and 3 receives are left unpaired", "tracing began"]);

    let flows = Flows::of(&altered(&profile, |chunk| {
        chunk
            .functions
            .iter_mut()
            .filter(|it| it.name == "MPI_Finalize")
            .for_each(|it| it.name = "MPI_Abort".into())
    }));
    flows.assert_paired([]);
    assert_contains(&flows.notes, &["10 sends and 13 receives are left unpaired"]);
}

/// Events are taken out of a real recording, and the gaps are marked as the profiler marks them.
#[test]
fn no_loss_makes_a_wrong_pair_and_those_around_it_remain() {
    let profile = record(Mpi::Mpich, "--overhead off --probes mpi", "stream");
    Flows::of(&profile.recording()).assert_paired(1..=60);
    // Rank 0 has three events for each message on average, and rank 1 has four.
    proptest!(seeded(40), |(losses in prop::collection::vec((0..2usize, 60..110usize, 1..12usize), 1..4))| {
        let (mut threads, mut lost) = (Vec::<(u32, usize, bool)>::new(), 0);
        let flows = Flows::of(&altered(&profile, |chunk| {
            let mut kept = Builder::default();
            for calls in &chunk.calls {
                for call in calls.iter().filter(|call| call.kind != CallKind::Exec) {
                    if threads.iter().all(|thread| thread.0 != calls.thread) {
                        threads.push((calls.thread, 0, false));
                    }
                    let which = threads.iter().position(|thread| thread.0 == calls.thread).unwrap();
                    let (_, seen, has_gap) = &mut threads[which];
                    *seen += 1;
                    if losses.iter().any(|&(of, first, count)| of == which && (first..first + count).contains(seen)) {
                        (*has_gap, lost) = (true, lost + 1);
                        continue;
                    }
                    if std::mem::take(has_gap) {
                        kept.call(ThreadId(calls.thread), Call { kind: CallKind::Gap, values: &[], ..call });
                    }
                    kept.call(ThreadId(calls.thread), call);
                }
            }
            chunk.calls = kept.take().calls;
            chunk.progress.iter_mut().for_each(|progress| progress.lost_calls = lost);
        }));
        prop_assert!(lost > 0);
        prop_assert!((1..=10).chain(45..=60).all(|number| flows.paired.contains(&number)), "{flows:?}");
        prop_assert!(flows.paired.len() == 60 || flows.notes.contains("are left unpaired"), "{flows:?}");
    });
}

/// On a synthetic recording, in which one node's clock is wrong by more than a message takes.
#[test]
fn clock_skew_is_reported_and_drops_no_flow() {
    let profile = profile();
    Synthetic { nodes: 2, ranks_per_node: 1, steps: 50, step_ns: 1_000_000 }
        .write(&profile.folder());
    let path = profile.folder().join("node001/recording.bprof");
    let mut skewed = chunks(&path);
    skewed[0].header.as_mut().unwrap().started_unix_ns += 3_000_000;
    write(&path, &skewed);
    profile.export("--format perfetto -o trace.proto").succeeded();
    let [flows, notes] = query_trace(
        &profile.scratch().join("trace.proto"),
        [
            "select count(*) flows, sum(b.name = 'MPI_Wait: arrived (clock skew)') skewed from flow join slice a on a.id = slice_out join slice b on b.id = slice_in where a.name = 'MPI_Send'",
            "select name from slice where name like 'Clock skew%'",
        ],
    );
    assert_eq!(flows, [json!({ "flows": 100, "skewed": 50 })]);
    assert_contains(
        &notes[0].to_string(),
        &["makes 50 messages", "by up to 2.880 ms", "For 50 of them"],
    );
}

#[test]
fn persistent_requests_that_are_older_than_the_selected_time_count() {
    let profile = record(Mpi::Open, "", "persistent");
    let (run, mut starts) = (
        Run::open(&[profile.recording()], Filter::default()).unwrap(),
        BTreeMap::<_, Vec<_>>::new(),
    );
    timeline::each_item(&run, |item| match item {
        Item::Call { thread, slice, .. } if slice.name == "MPI_Start" => {
            starts.entry(thread).or_default().push(slice.start.0)
        }
        _ => {}
    })
    .unwrap();
    for (rank, call) in [(0, "MPI_Send_init"), (1, "MPI_Recv_init")] {
        let mut threads = run.tasks().filter(|task| run.process(task.process).rank == Some(rank));
        let from = threads.find_map(|task| starts.get(&task.thread)).unwrap()[6];
        let flags = format!("--rank {rank} --from {from}ns");
        let calls = profile.view(&format!("mpi {flags}"));
        let row = calls.row("call", call);
        assert_eq!(
            json!([row["count"], row["bytes"], calls.row("call", "MPI_Start")["count"]]),
            json!([0, 20, 4])
        );
        let matrix = profile.view(&format!("mpi-matrix {flags}"));
        assert_eq!(["messages", "bytes"].map(|key| number(matrix.row("to", 1), key)), [4.0, 20.0]);
    }
}

#[test]
fn time_in_mpi_with_no_traced_calls_has_a_reason_for_each_rank() {
    let profile = record(Mpi::Open, "", "clock");
    for view in ["mpi", "mpi-matrix"].map(|view| profile.view(view)) {
        assert_contains(
            &view.notes,
            &["in MPI have no traced calls in rank 1:", "such as MPI_Wtime"],
        );
    }
    let notes = record(Mpi::Open, "--probes none", "clock").view("mpi").notes;
    assert_contains(&notes, &["no traced calls in ranks 0-1:", "record with --probes mpi"]);
}
