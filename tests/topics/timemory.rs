//! timemory's files, pprof and folded stacks, each against its real reader where there is one.

use std::fs;
use std::path::Path;
use std::process::Command;

use bprof_harness::{Mpi, Profile, build, load_in_hatchet, number, repository, run, text};
use serde_json::Value;

use crate::{assert_contains, assert_near, profile};

/// `ring.c` on two ranks.
fn stored() -> Profile {
    let profile = profile();
    fs::create_dir(profile.folder()).unwrap();
    fs::copy(repository().join("tests/recordings/version-1.bprof"), profile.recording()).unwrap();
    profile
}

fn metric(file: &Path) -> Value {
    let json: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    json["timemory"].as_object().unwrap().values().next().unwrap().clone()
}

/// The cells of each row of `wall_clock.txt`, with these settings.
fn table(profile: &Profile, settings: &str) -> Vec<Vec<String>> {
    let settings: String =
        settings.split_whitespace().map(|setting| format!(" --set {setting}")).collect();
    profile.export(&format!("--format timemory -o tables{settings}")).succeeded();
    let whole = fs::read_to_string(profile.scratch().join("tables/wall_clock.txt")).unwrap();
    let lines: Vec<_> = whole.lines().filter(|line| line.starts_with('|')).collect();
    assert!(lines.iter().all(|line| line.len() == lines[0].len()), "{whole}");
    let cells = |line: &&str| {
        line[2..line.len() - 2].split(" | ").map(|cell| cell.trim().to_owned()).collect()
    };
    lines.iter().filter(|line| line.contains(">>>")).map(cells).collect()
}

fn rows<'a>(table: &'a [Vec<String>], label: &str) -> Vec<&'a Vec<String>> {
    table.iter().filter(|row| row[0] == label).collect()
}

#[test]
fn the_table_and_the_flat_json_have_the_trees_figures() {
    let profile = stored();
    let (table, tree) = (table(&profile, ""), profile.view("tree --rank 0"));
    let (cells, send) = (rows(&table, "|0|0>>> |_MPI_Send")[0], tree.row("name", "MPI_Send"));
    let time = |key| format!("{:.6}", number(send, key));
    assert_eq!(
        cells[1..9],
        [
            "100",
            "1",
            "wall_clock",
            "sec",
            &time("sum_s"),
            &time("mean_s"),
            &time("min_s"),
            &time("max_s")
        ]
    );
    assert_eq!(cells[10..], [time("stddev_s"), "100.0".into()]);

    let flat = metric(&profile.scratch().join("tables/wall_clock.json"));
    assert_eq!(
        (&flat["num_ranks"], &flat["unit_repr"], &flat["ranks"][1]["rank"]),
        (&2.into(), &"sec".into(), &1.into())
    );
    let graph = flat["ranks"][0]["graph"].as_array().unwrap();
    let entry = graph.iter().find(|entry| entry["prefix"] == "|0|0>>> |_MPI_Send").unwrap();
    assert_eq!(
        (&entry["entry"]["laps"], &entry["stats"]["mean"], &flat["ranks"][0]["graph_size"]),
        (&100.into(), &send["mean_s"], &graph.len().into())
    );
    assert_near(number(&entry["entry"], "accum"), 1e9 * number(send, "sum_s"), 1.0);
    let variance = (number(&entry["stats"], "sqr") - number(send, "sum_s").powi(2) / 100.0) / 99.0;
    assert_near(variance.sqrt(), number(send, "stddev_s"), 1e-12);
    let hash = |entry: &Value| entry["hash"].as_u64().unwrap();
    assert_eq!(entry["rolling_hash"], hash(entry).wrapping_add(hash(&graph[0])));
}

#[test]
fn settings_reshape_the_table() {
    let profile = stored();
    let counts = |settings, label| {
        rows(&table(&profile, settings), label).iter().map(|row| row[1].clone()).collect::<Vec<_>>()
    };
    assert_eq!(counts("COLLAPSE_THREADS=ON", "|1>>> |_MPI_Allreduce"), ["20"]);
    assert_eq!(counts("COLLAPSE_PROCESSES=ON", "|0>>> |_MPI_Allreduce"), ["40"]);
    assert_eq!(
        counts("COLLAPSE_PROCESSES=ON COLLAPSE_THREADS=ON FLAT_PROFILE=ON", ">>> MPI_Allreduce"),
        ["40"]
    );
    assert_eq!(counts("TIMELINE_PROFILE=ON", "|1|0>>> |_MPI_Allreduce"), ["1"; 20]);
    assert_eq!(counts("TIMELINE_PROFILE=ON FLAT_PROFILE=ON", "|0|0>>> MPI_Send"), ["1"; 100]);
    assert_eq!(counts("MAX_WIDTH=20", "|0|0>>> |_MPI_All..."), ["20"]);
    assert!(table(&profile, "MAX_DEPTH=1").iter().all(|row| row[2] == "0" || row[2] == "1"));
    let barrier = number(profile.view("tree --rank 0").row("name", "MPI_Barrier"), "sum_s");
    let in_ms = table(&profile, "TIMING_UNITS=milliseconds TIMING_PRECISION=2");
    assert_eq!(
        rows(&in_ms, "|0|0>>> |_MPI_Barrier")[0][4..6],
        ["msec".into(), format!("{:.2}", 1e3 * barrier)]
    );

    profile.export("--format timemory -o few --set TEXT_OUTPUT=off --set JSON_OUTPUT=0 --set USE_SAMPLING=no --set USE_PID=on").succeeded();
    assert_eq!(
        crate::files_in(&profile.scratch().join("few")),
        ["wall_clock-0.tree.json", "wall_clock-1.tree.json"]
    );
}

#[test]
fn hatchet_loads_trees_whose_ranks_and_threads_differ() {
    let (profile, openmp) = (profile(), build("constructs", "gcc -O2 -g -fopenmp constructs.c"));
    let ring = Mpi::Open.build("ring", "mpicc -O2 -g ring.c");
    profile.launch(
        "-F 49",
        &Mpi::Open.command(
            2,
            &[
                "sh",
                "-c",
                r#"[ $OMPI_COMM_WORLD_RANK = 0 ] || "$1" all; exec "$0""#,
                &ring,
                &openmp,
            ],
        ),
    );
    let files = ["wall_clock", "sampling_cpu_clock"]
        .map(|name| profile.folder().join(format!("{name}.tree.json")));
    let (loaded, tree) = (load_in_hatchet(&files), profile.view("tree"));
    for (rank, thread, name) in [
        (0, 0, "MPI_Send"),
        (1, 0, "MPI_Recv"),
        (1, 1, "ompt_implicit_task"),
        (0, 1, "ompt_implicit_task"),
    ] {
        let is_it =
            |row: &Value| row["rank"] == rank && row["thread"] == thread && row["name"] == name;
        let sum = |key| {
            loaded[0].iter().filter(|row| is_it(row)).map(|row| number(row, key)).sum::<f64>()
        };
        assert_eq!(sum("count"), tree.sum("count", is_it), "{name}");
        assert_near(sum("sum.wall_clock (inc)"), tree.sum("sum_s", is_it), 1e-6);
    }
    assert!(
        tree.sum("count", |row| row["thread"] == 1 && row["name"] == "ompt_implicit_task") > 0.0
    );
    let exclusive: f64 = loaded[1].iter().map(|row| number(row, "sum.sampling_cpu_clock")).sum();
    assert_near(exclusive, number(&profile.summary(), "cpu_s"), 0.05);

    let wall = metric(&profile.folder().join("sampling_wall_clock.json"));
    let sleeps = wall["ranks"][1]["graph"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| text(entry, "prefix").ends_with("|_usleep"));
    assert!(sleeps.map(|entry| number(&entry["stats"], "sum")).sum::<f64>() >= 0.5);
}

#[test]
fn pprof_reads_ranks_and_inline_frames_and_folded_stacks_add_up() {
    let profile = profile();
    let program = build("inlines", "gcc -O2 -g inlines.c");
    profile.launch("", &["env", "PMI_RANK=0", &program]);
    let (samples, stacks) = (number(&profile.summary(), "samples"), profile.view("stacks"));
    let inlined = stacks.rows[0]["frames"]
        .as_array()
        .unwrap()
        .iter()
        .rfind(|frame| frame["inlined"] == true)
        .unwrap();
    let inlined = text(inlined, "function");
    profile.export("--format pprof -o cpu.pb.gz").succeeded();
    let pprof = |flags: &str| {
        let mut go = Command::new("go");
        go.args(["tool", "pprof", "-symbolize=none", "-sample_index=samples"])
            .args(flags.split(' '));
        run(go.arg(profile.scratch().join("cpu.pb.gz"))).succeeded().stdout
    };
    assert_contains(
        &pprof("-top"),
        &[&format!("of {samples} total"), &format!("{inlined} (inline)"), "File: inlines"],
    );
    assert_contains(&pprof("-top -tagfocus=rank=^0$"), &[inlined]);

    let folded = profile.export("--format folded -o -").succeeded().stdout;
    assert_eq!(
        folded
            .lines()
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum::<f64>(),
        samples
    );
    assert_contains(&folded, &[";main;", &format!(";{inlined}_[i]")]);
}
