//! The `io`, `locks` and `memory` sets, waits, and threads that have slept since before the attach.

use std::process::Command;

use bprof_harness::{Profile, Running, build, frame_names, number, run, wait_until};
use serde_json::{Value, json};

use crate::{assert_contains, assert_near, marked_line, profile};

fn program() -> String {
    build("libc_calls", "gcc -O2 -g -pthread libc_calls.c")
}

#[test]
fn io_has_the_path_and_bytes_of_files_opened_before_and_after_the_attach() {
    let profile = profile();
    let mut target =
        Running::start(Command::new(program()).arg("io").current_dir(profile.scratch()));
    target.wait_for("ready");
    let mut profiler = profile.attach("", target.pid());
    target.finish().succeeded();
    profiler.finish().succeeded();
    let io = profile.view("io");
    let folder = format!("{}/", profile.scratch().canonicalize().unwrap().display());
    let in_folder = |row: &Value| {
        Some(format!(
            "{} {} {} {}",
            row["path"].as_str()?.strip_prefix(&folder)?,
            row["call"].as_str()?,
            row["count"],
            row["bytes"]
        ))
    };
    let mut rows: Vec<_> = io.rows.iter().filter_map(in_folder).collect();
    rows.sort();
    let expected = [
        "early.dat close 1 0",
        "early.dat pread 4 10000",
        "early.dat write 10 10000",
        "late.dat open 1 0",
        "late.dat read 1 0",
        "late.dat write 1 77",
        "stream.dat open 1 0",
        "stream.dat write 1 12",
    ];
    assert_eq!(rows, expected);
    assert_eq!(io.sum("count", |row| row["path"].is_null() && row["call"] == "open"), 1.0);
}

#[test]
fn locks_and_memory_are_by_call_site_and_only_on_request() {
    let (traced, untraced, line) =
        (profile(), profile(), |mark| marked_line(include_str!("../workloads/libc_calls.c"), mark));
    traced.launch("--probes locks,memory --overhead off", &[&program(), "sites"]);
    let longest = &traced.view("locks").rows[0];
    assert_eq!(
        json!([longest["call"], longest["function"], longest["line"], longest["count"]]),
        json!(["pthread_mutex_lock", "contend", line("contend"), 1])
    );
    assert!(number(longest, "time_s") > 0.1);

    let memory = traced.view("memory");
    let sum = |key, call: &str| {
        memory.sum(key, |row| row["function"] == "allocate" && row["call"] == call)
    };
    assert_eq!(
        [
            sum("bytes", "malloc"),
            sum("bytes", "calloc"),
            sum("count", "free"),
            sum("line", "malloc")
        ],
        [3000.0, 1200.0, 60.0, line("malloc") as f64]
    );

    untraced.launch("", &[&program(), "sites"]);
    assert_contains(&untraced.view("locks").notes, &["record with --probes locks"]);
}

#[test]
fn waits_have_stacks_and_with_cpu_time_add_up_to_wall_time() {
    let profile = profile();
    profile.launch("-F 999 --probes none", &[&program(), "naps"]);
    let waits = profile.view("waits");
    let asleep_in = |name: &'static str| {
        move |row: &Value| row["state"] == "sleeping" && frame_names(row).contains(&name)
    };
    assert_eq!(waits.sum("count", asleep_in("nap")), 6.0);
    assert!(waits.sum("time_s", asleep_in("nap")) > 0.59);
    // Most of these stacks are not walked, and no wait is lost by that.
    assert!(waits.sum("count", |row| frame_names(row).contains(&"usleep")) > 2500.0);
    let summary = profile.summary();
    assert_near(
        (number(&summary, "cpu_s") + number(&summary, "off_cpu_s")) / number(&summary, "thread_s"),
        1.0,
        0.15,
    );
}

/// Profiles a deadlock for a second. Gives the target, and the groups of `where`.
fn deadlock(profile: &Profile) -> (Running, Vec<Value>) {
    let mut target = Running::start(Command::new(program()).arg("deadlock"));
    target.wait_for("ready");
    let states = || {
        run(Command::new("sh").args(["-c", &format!("cat /proc/{}/task/*/stat", target.pid())]))
            .stdout
    };
    wait_until("all five threads sleep", || states().matches(") S ").count() == 5);
    profile.attach("-d 1", target.pid()).finish().succeeded();

    (target, profile.view("where").rows)
}

#[test]
fn threads_asleep_since_before_the_attach_are_grouped_smallest_first() {
    let profile = profile();
    let (_target, groups) = deadlock(&profile);
    assert_eq!(
        groups.iter().map(|row| json!([row["threads"], row["state"]])).collect::<Vec<_>>(),
        [1, 1, 3].map(|count| json!([count, "sleeping"]))
    );
    assert!(frame_names(&groups[2]).contains(&"queue_behind"));
    assert!(number(&profile.summary(), "off_cpu_s") > 4.0);
}

#[test]
fn gdb_finds_the_sleeping_threads_at_the_same_lines() {
    let (target, groups) = deadlock(&profile());
    assert_eq!(groups.len(), 3);
    let gdb = run(Command::new("gdb").args([
        "-nx",
        "-batch",
        "-iex",
        "set debuginfod enabled off",
        "-p",
        &target.pid().to_string(),
        "-ex",
        "thread apply all bt",
    ]))
    .succeeded()
    .stdout;
    for group in &groups {
        let own = group["frames"]
            .as_array()
            .unwrap()
            .iter()
            .rfind(|frame| frame["module"] == "libc_calls")
            .unwrap();
        for tid in group["tids"].as_array().unwrap() {
            let backtrace = gdb
                .split("\nThread ")
                .find(|thread| {
                    thread.lines().next().unwrap_or_default().contains(&format!("(LWP {tid})"))
                })
                .unwrap();
            assert_contains(
                backtrace,
                &[own["function"].as_str().unwrap(), &format!("libc_calls.c:{}", own["line"])],
            );
        }
    }
}
