//! Traces, as Perfetto's own trace processor reads them.

use std::fs;
use std::path::PathBuf;

use bprof_harness::{
    Mpi, Profile, Running, Synthetic, build, gpu_stand_in, number, query_trace, run, text,
    wait_until,
};
use serde_json::{Value, json};

use crate::{assert_contains, assert_near, profile};

const FLOWS: &str = "from flow join slice a on a.id = slice_out join slice i on i.id = slice_in join slice b on b.id = iif(i.category = 'arrival', i.parent_id, i.id)";

fn trace(profile: &Profile) -> PathBuf {
    profile.folder().join("perfetto-trace.proto")
}

fn cut(profile: &Profile, flags: &str) -> PathBuf {
    profile.export(&format!("--format perfetto -o part.proto {flags}")).succeeded();
    profile.scratch().join("part.proto")
}

fn column<'a>(rows: &'a [Value], key: &str) -> Vec<&'a str> {
    rows.iter().map(|row| text(row, key)).collect()
}

#[test]
fn one_trace_has_all_ranks_with_flows_samples_and_counters() {
    let profile = profile();
    profile
        .launch("", &Mpi::Open.command(2, &[&Mpi::Open.build("messages", "mpicc -O2 messages.c")]));
    let flows = format!(
        "select extract_arg(a.arg_set_id, 'debug.count') sent, b.name, extract_arg(b.arg_set_id, 'debug.received') received {FLOWS} order by 1"
    );
    let [flows, processes, totals, counters, leaves] = query_trace(
        &trace(&profile),
        [
            &flows,
            "select name from process where pid > 0 order by 1",
            "select (select count(*) from slice where category in ('mpi', 'io')) calls, (select count(*) from perf_sample where callsite_id is not null) samples",
            "select distinct name from process_counter_track order by 1",
            "select distinct name from stack_profile_frame",
        ],
    );
    let expected = [
        (1, "Recv", json!(1)),
        (2, "Recv", json!(2)),
        (3, "Recv", json!(3)),
        (4, "Waitall", Value::Null),
        (5, "Waitall", Value::Null),
        (6, "Wait", Value::Null),
    ];
    assert_eq!(flows, expected.map(|(sent, call, received)| json!({ "sent": sent, "name": format!("MPI_{call}"), "received": received })));
    assert_eq!(column(&processes, "name"), ["rank 0: messages", "rank 1: messages"]);
    let summary = profile.summary();
    assert_eq!(totals[0]["calls"], summary["calls"]);
    assert_near(number(&totals[0], "samples"), number(&summary, "samples"), 2.0);
    assert_eq!(
        column(&counters, "name"),
        ["context_switches", "cpu", "page_faults", "read", "resident_memory", "written"]
    );
    assert!(column(&leaves, "name").contains(&"main"));

    let [second] = query_trace(
        &trace(&profile),
        ["select ts from slice where name = 'MPI_Send' order by ts limit 1 offset 2"],
    );
    let from = number(&second[0], "ts") - 1000.0;
    let [rest] = query_trace(
        &cut(&profile, &format!("--rank 0 --from {from}ns")),
        [
            "select min(ts) first, sum(name = 'MPI_Send') sends, sum(name = 'MPI_Recv') receives from slice",
        ],
    );
    assert_eq!(
        (number(&rest[0], "first"), &rest[0]["sends"], &rest[0]["receives"]),
        (from, &4.into(), &0.into())
    );
}

#[test]
fn openmp_slices_nest_as_the_tree_does_and_forks_flow_to_workers() {
    let profile = profile();
    profile.launch(
        "--overhead off",
        &[
            "env",
            "OMP_WAIT_POLICY=passive",
            &build("constructs", "clang-19 -O2 -g -fopenmp constructs.c"),
            "all",
        ],
    );
    let across = format!(
        "select count(*) n, sum(a.track_id != b.track_id and a.name like 'ompt_%' and b.name = 'ompt_implicit_task') across {FLOWS}"
    );
    let [slices, flows, workers] = query_trace(
        &trace(&profile),
        [
            "select name, count(*) n, sum(dur) / 1e9 seconds from slice where category != 'note' group by 1",
            &across,
            "select count(*) n from slice s left join slice p on p.id = s.parent_id where s.name = 'ompt_implicit_task' and p.name is null",
        ],
    );
    let tree = profile.view("tree");
    assert!(slices.len() > 8);
    for slice in &slices {
        assert_eq!(
            number(slice, "n"),
            tree.sum("count", |row| row["name"] == slice["name"]),
            "{slice}"
        );
        assert_near(
            number(slice, "seconds"),
            tree.sum("sum_s", |row| row["name"] == slice["name"]),
            1e-6,
        );
    }
    assert!(number(&workers[0], "n") > 0.0);
    assert_eq!([&flows[0]["n"], &flows[0]["across"]], [&workers[0]["n"]; 2]);
}

/// On the stand-in runtime.
#[test]
fn gpu_work_is_on_its_streams_tracks_and_marked_as_estimated() {
    let profile = profile();
    profile.launch("", &[&gpu_stand_in(), "steps"]);
    let work = format!(
        "select b.name, b.ts / 1e9 start, b.dur / 1e9 length, (select name from track where id = b.track_id) track, a.name launch {FLOWS} order by b.ts"
    );
    let [slices, ranges] = query_trace(
        &trace(&profile),
        [
            &work,
            "select name, max(depth) depth from slice where name in ('whole run', 'step', 'solve') group by 1 order by 1",
        ],
    );
    let mut works = profile.view("gpu-work").rows;
    works.sort_by(|a, b| number(a, "start_s").total_cmp(&number(b, "start_s")));
    assert_eq!((slices.len(), works.len()), (12, 12));
    for (slice, work) in slices.iter().zip(&works) {
        assert_eq!(text(slice, "name"), format!("{} [estimated]", text(work, "name")));
        assert_eq!(text(slice, "track"), format!("GPU 0, {}", text(work, "stream")));
        assert_near(number(slice, "start") + number(slice, "length"), number(work, "end_s"), 1e-9);
        assert!(text(slice, "launch").starts_with("hip"));
    }
    assert_eq!(
        json!(ranges),
        json!([{ "name": "solve", "depth": 1 }, { "name": "step", "depth": 0 }, { "name": "whole run", "depth": 0 }])
    );
    assert_contains(
        &fs::read_to_string(profile.folder().join("roctracer.txt")).unwrap(),
        &["second (estimated upper bound) | 3 |"],
    );
}

#[test]
fn shed_probes_and_losses_are_marked_and_every_slice_ends() {
    let profile = profile();
    profile.launch("--function calls:hot", &[&crate::calls(), "hot", "1"]);
    let [notes] = query_trace(&trace(&profile), ["select name from slice where category = 'note'"]);
    assert!(column(&notes, "name").contains(&"hot shed: no longer traced"), "{notes:?}");

    // A stopped profiler lets the ring fill.
    let profile = crate::profile();
    let mut target = Running::start(std::process::Command::new(crate::calls()).arg("flood"));
    target.wait_for("ready");
    let mut profiler = profile.attach("--overhead off --function calls:hot", target.pid());
    profiler.signal(libc::SIGSTOP);
    target.finish().succeeded();
    profiler.signal(libc::SIGCONT);
    profiler.finish().succeeded();
    let [lost] = query_trace(
        &trace(&profile),
        ["select sum(cast(name as int)) n from slice where name like '% events lost'"],
    );
    assert!(number(&lost[0], "n") > 0.0);
    assert_eq!(lost[0]["n"], profile.summary()["lost_events"]);
}

/// On a synthetic recording, whose nodes have the same pids.
#[test]
fn a_large_trace_warns_with_a_command_that_cuts_it_and_an_export_can_be_interrupted() {
    let profile = profile();
    Synthetic { nodes: 2, ranks_per_node: 2, steps: 4000, step_ns: 100_000 }
        .write(&profile.folder());
    let warned = profile
        .export("--format perfetto -o whole.proto --set PERFETTO_WARNING_MB=2")
        .succeeded()
        .stderr;
    let command =
        warned.lines().find_map(|line| line.trim().strip_prefix("bpftrace-prof export ")).unwrap();
    let mut cut = profile.command();
    cut.arg("export").args(command.split(' ')).args(["--set", "PERFETTO_WARNING_MB=2"]);
    let said = run(&mut cut).succeeded().stderr;
    assert!(said.lines().all(|line| line.ends_with('%')), "more than progress: {said}");
    let [whole] = query_trace(
        &profile.scratch().join("whole.proto"),
        [
            "select (select count(*) from flow) flows, (select count(*) from process where pid > 0) ranks",
        ],
    );
    assert_eq!(whole, [json!({ "flows": 16_000, "ranks": 4 })]);

    let profile = crate::profile();
    Synthetic { nodes: 1, ranks_per_node: 4, steps: 100_000, step_ns: 100_000 }
        .write(&profile.folder());
    let mut export = Running::start(profile.command().args([
        "export",
        "out",
        "--format",
        "perfetto",
        "-o",
        "parts/trace",
    ]));
    let parts = || fs::read_dir(profile.scratch().join("parts")).map_or(0, Iterator::count);
    wait_until("the export has begun", || parts() > 0);
    export.signal(libc::SIGINT);
    assert_contains(&export.finish().stderr, &["interrupted; the recording is intact"]);
    assert_eq!(parts(), 0);
}
