//! What the views hold, in each format.

use std::process::Command;

use bprof_harness::{HardCase, build, number, run, text};
use serde_json::Value;

use crate::{assert_contains, assert_near, family, profile};

/// The keys that scripts rely on.
const KEYS: [(&str, &str); 6] = [
    ("summary", "duration_s processes threads samples complete_stacks_pct lost_events shed_probes"),
    (
        "functions",
        "kind name module coverage_pct coverage_excluding_loops_pct with_callees_pct threads",
    ),
    ("stacks", "samples exclusive_s inclusive_s exclusive_pct frames"),
    ("tree", "rank thread depth name count sum_s mean_s min_s max_s stddev_s self_pct"),
    (
        "categories",
        "level id time_s binary_pct mpi_pct omp_pct gpu_pct math_pct system_pct pthread_pct io_pct string_pct memory_pct others_pct",
    ),
    ("libraries", "path build_id category samples"),
];

#[test]
fn every_view_has_its_keys_and_the_same_rows_in_json_and_csv() {
    let profile = profile();
    profile.launch("", &HardCase::named("cpp").command(0.3));
    for (view, keys) in KEYS {
        let rows = profile.view(view).rows;
        assert!(keys.split(' ').all(|key| rows[0].get(key).is_some()), "{view}: {}", rows[0]);
        let csv = profile.report(&format!("--view {view} --format csv")).succeeded().stdout;
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        let columns = reader.headers().unwrap().clone();
        let records: Vec<_> = reader.records().map(Result::unwrap).collect();
        assert_eq!(records.len(), rows.len(), "{view}");
        for (record, row) in records.iter().zip(&rows) {
            for (column, cell) in columns.iter().zip(record) {
                match &row[column] {
                    Value::Null => assert_eq!(cell, ""),
                    Value::String(text) => assert_eq!(cell, text),
                    other => assert_eq!(&serde_json::from_str::<Value>(cell).unwrap(), other),
                }
            }
        }
        assert_eq!(profile.view(&format!("{view} --top 1")).rows, rows[..1]);
    }
}

#[test]
fn text_fits_the_terminal_and_keeps_cpp_names_readable() {
    let profile = profile();
    let closing = profile.launch("", &HardCase::named("cpp").command(0.3)).stderr;
    assert!(closing.lines().count() <= 24, "{closing}");
    for (view, _) in KEYS {
        for width in [60, 80, 200] {
            let report = run(profile
                .command()
                .args(["report", "out", "--view", view])
                .env("COLUMNS", width.to_string()));
            let shown = report.succeeded().stdout;
            assert!(
                shown.lines().all(|line| line.chars().count() <= width),
                "{view} in {width} columns:\n{shown}"
            );
            if width == 80 && ["summary", "functions", "stacks"].contains(&view) {
                assert_contains(&shown, &["physics::Relax::apply"]);
            }
        }
    }
}

#[test]
fn categories_match_the_time_that_the_workload_gives_each() {
    let (profile, program) =
        (profile(), build("categories", "gcc -O2 -fno-builtin categories.c -lm"));
    profile.launch("-F 999", &[&program]);
    let categories = profile.view("categories");
    assert_eq!(
        categories.rows.iter().map(|row| text(row, "level")).collect::<Vec<_>>(),
        ["run", "node", "process", "thread"]
    );
    for row in &categories.rows {
        for (key, sevenths) in [
            ("binary_pct", 2.0),
            ("math_pct", 1.0),
            ("string_pct", 1.0),
            ("memory_pct", 1.0),
            ("io_pct", 1.0),
            ("system_pct", 1.0),
            ("mpi_pct", 0.0),
        ] {
            assert_near(number(row, key), 100.0 * sevenths / 7.0, 5.0);
        }
    }

    let notes = run(Command::new("readelf").args(["-n", &program])).succeeded().stdout;
    assert_contains(
        &notes,
        &[&format!(
            "Build ID: {}",
            text(profile.view("libraries").row("path", program), "build_id")
        )],
    );
}

#[test]
fn a_process_has_its_busiest_threads_time_and_filters_add_up() {
    let profile = profile();
    profile.launch("-F 499", &[&family(), "grow"]);
    let categories = profile.view("categories");
    let threads: Vec<_> = categories.rows[3..6].iter().map(|row| number(row, "time_s")).collect();
    assert_eq!(number(&categories.rows[2], "time_s"), threads.iter().copied().fold(0.0, f64::max));

    assert_eq!(text(&profile.view("functions --thread 2").rows[0], "name"), "late_thread_work");
    let samples =
        |flags: &str| number(&profile.view(&format!("summary {flags}")).rows[0], "samples");
    let half = number(&profile.summary(), "duration_s") / 2.0;
    let (before, after) = (samples(&format!("--to {half}")), samples(&format!("--from {half}s")));
    assert!(before > 0.0 && after > 0.0 && before + after == samples(""));
    assert_contains(&profile.report("--rank 3").stderr, &["no process of the run has an MPI rank"]);
}

#[test]
fn a_targets_names_stay_text() {
    let profile = profile();
    let name = "=A1\x1b[31m\nx";
    run(Command::new("cp").arg(family()).arg(profile.scratch().join(name))).succeeded();
    let closing =
        run(profile.command().args(["--", &format!("./{name}"), "executed"])).succeeded().stderr;
    let folder = "bpftrace-prof-=A1__31m_x-output";
    assert!(!closing.contains('\x1b') && profile.scratch().join(folder).is_dir(), "{closing}");
    for (view, _) in KEYS {
        for format in ["text", "csv"] {
            let shown =
                run(profile.command().args(["report", folder, "--view", view, "--format", format]))
                    .succeeded()
                    .stdout;
            assert!(
                !shown.contains('\x1b') && !shown.contains(",=A1") && !shown.contains("\nx"),
                "{shown}"
            );
        }
    }
}
