//! `-e`. Page faults take the same path as hardware events, and their number is known.

use bprof_harness::{number, run};

use crate::{assert_contains, assert_near, faults, marked_line, profile};

#[test]
fn page_faults_are_put_down_to_the_loop_that_causes_them() {
    let profile = profile();
    profile.launch(
        "-e page-faults -e task-clock,perf::PERF_COUNT_SW_PAGE_FAULTS_MIN",
        &[&faults(), "pages"],
    );
    let view = profile.view("functions");
    let line = marked_line(include_str!("../workloads/faults.c"), "touching");
    let is_the_loop =
        |row: &&serde_json::Value| row["function"] == "touch" && row["first_line"] == line;
    for row in [view.row("name", "touch"), view.rows.iter().find(is_the_loop).unwrap()] {
        assert_near(number(row, "event:page-faults"), 40_000.0, 400.0);
        assert_near(number(row, "event:perf::PERF_COUNT_SW_PAGE_FAULTS_MIN"), 40_000.0, 400.0);
    }
    assert_near(number(view.row("name", "prepare"), "event:task-clock"), 1e8, 3e7);
    assert_near(number(view.row("name", "prepare"), "event:page-faults"), 0.0, 53.0);
    assert_contains(&view.notes, &["estimated by sampling", "page-faults (4"]);
    assert_contains(
        &profile.report("--view functions --format csv").stdout,
        &[",event:page-faults,"],
    );
}

#[test]
fn hardware_events_give_ipc_or_the_reason_why_not() {
    let profile = profile();
    profile.launch("-e ipc -e flops", &[&faults(), "scalar"]);
    let view = profile.view("functions");
    let row = view.row("name", "vector_update");
    if ["cpu", "cpu_core"]
        .iter()
        .any(|unit| std::path::Path::new("/sys/bus/event_source/devices").join(unit).exists())
    {
        assert!((0.1..8.0).contains(&number(row, "ipc")), "{row}");
    } else {
        eprintln!("skipped IPC itself: this machine has no hardware counters");
        assert!(
            row["ipc"].is_null() && row["gflops"].is_null() && row["event:cycles"].is_null(),
            "{row}"
        );
        assert_contains(
            &view.notes,
            &["cycles, instructions: this machine has no hardware counter"],
        );
    }
}

#[test]
fn a_wrong_name_is_refused_before_the_command_runs() {
    for (name, remedy) in [
        ("cycels", "did you mean cycles?"),
        ("NO_SUCH:THING", "perf list"),
        ("cs:z", "the only modifiers"),
    ] {
        let profile = profile();
        let refused = run(&mut profile.launcher(&format!("-e {name}"), &["touch", "ran"]));
        assert_contains(&refused.stderr, &[name, remedy]);
        assert_eq!((refused.status.code(), crate::files_in(profile.scratch()).len()), (Some(2), 0));
    }
}
