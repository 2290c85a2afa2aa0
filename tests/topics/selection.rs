//! Who is recorded, and how a recording ends.

use std::process::Command;

use bprof_harness::{Running, build, frame_names, number, run, text, wait_until};

use crate::{assert_contains, assert_near, family, profile};

fn endless() -> Running {
    let mut target = Running::start(Command::new(family()).arg("endless"));
    target.wait_for("ready");
    target
}

#[test]
fn an_attach_covers_threads_and_children_old_and_new_and_nobody_else() {
    let (profile, _bystander) = (profile(), endless());
    let mut target = Running::start(Command::new(family()).arg("grow"));
    target.wait_for("ready");
    let mut profiler = profile.attach("-F 499", target.pid());
    target.finish().succeeded();
    profiler.finish().succeeded();

    let functions = profile.view("functions");
    for name in [
        "early_thread_work",
        "late_thread_work",
        "early_child_work",
        "late_child_work",
        "executed_work",
    ] {
        // Each burns 0.2 s, so a thread that was sampled twice would show as well.
        // Emulation misses ticks of the timer.
        assert_near(
            number(functions.row("name", name), "time_s"),
            0.2,
            if crate::is_guest() { 0.17 } else { 0.09 },
        );
    }
    assert_eq!(functions.sum_named("with_callees_pct", "endless_work"), 0.0);
    let summary = profile.summary();
    assert_eq!((number(&summary, "processes"), number(&summary, "threads")), (3.0, 5.0));
}

#[test]
fn short_lived_processes_keep_their_names_ranks_and_stacks() {
    for probes in ["--probes none", ""] {
        let profile = profile();
        let script = format!("for rank in $(seq 0 39); do PMI_RANK=$rank {} brief; done", family());
        profile.launch(&format!("-F 999 {probes}"), &["sh", "-c", &script]);
        let categories = profile.view("categories");
        let brief = categories
            .rows
            .iter()
            .filter(|row| row["level"] == "process" && row["name"] == "family");
        assert_eq!(
            brief.map(|row| row["rank"].as_u64().unwrap()).collect::<Vec<_>>(),
            (0..40).collect::<Vec<_>>()
        );
        let whole = |row: &serde_json::Value| {
            row["complete"] == true && frame_names(row).ends_with(&["main", "brief_work"])
        };
        assert!(profile.view("stacks").sum("samples", whole) > 300.0);
    }
}

#[test]
fn two_libraries_that_take_turns_at_one_address_are_told_apart() {
    let plugin = |name: &str, bytes| {
        build(
            &format!("{name}.so"),
            &format!("gcc -O2 -shared -fPIC -DNAME={name} -DFRAME_BYTES={bytes} plugin.c"),
        )
    };
    for flags in ["", "--unwind copy"] {
        let profile = profile();
        let command = [
            family(),
            "plugins".into(),
            plugin("first_plugin", 200),
            plugin("second_plugin", 2000),
        ];
        let output = profile.launch(&format!("-F 499 {flags}"), &command).stdout;
        assert!(output.lines().all(|address| Some(address) == output.lines().next()), "{output}");
        let functions = profile.view("functions");
        let [first, second] = ["first_plugin", "second_plugin"]
            .map(|name| number(functions.row("name", name), "samples"));
        assert_near(first / (first + second), 0.25, 0.08);
        let is_whole = |row: &serde_json::Value| {
            matches!(
                frame_names(row)[..],
                [.., "main", "run_plugins", "first_plugin" | "second_plugin"]
            )
        };
        assert!(profile.view("stacks").sum("samples", is_whole) > 0.95 * (first + second));
    }
}

#[test]
fn a_signal_or_the_duration_ends_the_recording_and_not_the_target() {
    let mut target = endless();
    for signal in [Some(libc::SIGINT), Some(libc::SIGTERM), None] {
        let profile = profile();
        let mut profiler =
            profile.attach(if signal.is_some() { "" } else { "-d 1.2s" }, target.pid());
        profiler.wait_for("samples, 0 calls, 0 lost");
        signal.into_iter().for_each(|signal| profiler.signal(signal));
        let finished = profiler.finish().succeeded();
        assert_eq!(finished.stdout, "");
        assert_contains(&finished.stderr, &["endless_work"]);
        assert_eq!(profile.summary()["cut_short"], false);
        assert!(!target.has_exited());
    }
}

#[test]
fn a_launched_command_keeps_its_streams_and_sets_the_status() {
    let first = profile();
    let mut profiler = Running::start(
        &mut first.launcher("", &["sh", "-c", "read line; echo got $line; echo oops >&2; exit 7"]),
    );
    profiler.send("input\n");
    let finished = profiler.finish();
    assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(7), "got input\n"));
    assert!(finished.stderr.starts_with("oops\n"));
    assert_eq!(
        run(&mut profile().launcher("", &["sh", "-c", "kill -USR1 $$"])).status.code(),
        Some(128 + libc::SIGUSR1)
    );
}

#[test]
fn a_launched_command_outlives_the_duration() {
    let profile = profile();
    let mut profiler = Running::start(
        &mut profile.launcher("-d 0.2", &["sh", "-c", "read line; echo done; exit 3"]),
    );
    profiler.wait_for("waiting for the command to exit");
    assert_eq!(profile.summary()["cut_short"], false);
    let finished = profiler.finish();
    assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(3), "done\n"));
}

#[test]
fn a_launched_command_can_be_stopped_and_continued() {
    let profile = profile();
    let mut profiler = Running::start(
        &mut profile.launcher("", &["sh", "-c", "echo $$ ready; kill -STOP $$; echo continued"]),
    );
    profiler.wait_for("ready");
    let pid = profiler.stdout().split(' ').next().unwrap().to_owned();
    profiler.wait_for("0 lost");
    assert!(!profiler.stdout().contains("continued"));
    wait_until("the command has gone on", || {
        run(Command::new("sh").args(["-c", &format!("kill -CONT {pid}")]));
        profiler.stdout().contains("continued")
    });
    profiler.finish().succeeded();
    assert_eq!(text(&profile.summary(), "program"), "sh");
}
