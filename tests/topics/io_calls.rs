//! Bytes that are moved by other calls than `read` and `write`, the time under them, and the counters.

use std::process::Command;

use bprof_harness::{NO_FILES, Profile, View, build, number, text};
use serde_json::{Value, json};

use crate::{assert_contains, count, profile, ready};

const MIB: u64 = 1 << 20;

fn calls(flags: &str) -> String {
    build(
        "io_calls",
        &format!("gcc -O2 -D_FORTIFY_SOURCE=2 -pthread io_calls.c -luring -laio {flags}"),
    )
}

fn totals() -> String {
    build("io_totals", "gcc -O2 -pthread io_totals.c")
}

fn record(flags: &str, program: &str, mode: &str) -> Profile {
    let profile = profile();
    profile.launch(&format!("{NO_FILES} {flags}"), &[program, mode]);
    profile
}

/// The rows of the workload's files, pipes and sockets, but for those that open a file and fill it.
fn rows(profile: &Profile, io: &View) -> Vec<String> {
    let folder = format!("{}/", profile.scratch().canonicalize().unwrap().display());
    let line = |row: &Value| {
        let (path, call) = (row["path"].as_str()?, text(row, "call"));
        let name = path.strip_prefix(&folder).or(path.starts_with('[').then_some(path))?;
        let way = row["direction"].as_str().unwrap_or("-");
        let is_setup = (call, &row["bytes"]) == ("open", &json!(0)) || row["bytes"] == 5000;
        (!is_setup).then(|| format!("{name} {call} {way} {} {}", row["count"], row["bytes"]))
    };
    let mut rows: Vec<_> = io.rows.iter().filter_map(line).collect();
    rows.sort();
    rows
}

#[test]
fn every_call_of_the_c_library_has_its_bytes_or_says_that_they_are_unknown() {
    let expected = [
        "SYS_copy_file_range SYS_copy_file_range write 1 1005",
        "SYS_write SYS_write write 1 1004",
        "[pipe] splice read 1 1002",
        "[pipe] splice write 1 1002",
        "[pipe] tee read 1 1002",
        "[pipe] tee write 1 1002",
        "[pipe] vmsplice - 1 700",
        "[socket] __recv_chk read 1 11",
        "[socket] recvmsg read 1 700",
        "[socket] send write 1 11",
        "[socket] sendmmsg write 1 1000",
        "aio_write pwrite write 1 1006",
        "copy_file_range copy_file_range write 1 1000",
        "mmap mmap - 1 null",
        "mmap msync - 1 null",
        "mmap write write 1 8192",
        "nocancel __read_nocancel read 2 1003",
        "nocancel __write_nocancel write 1 1003",
        "pread_chk pread read 1 1007",
        "pwritev2 pwritev2 write 1 700",
        "sendfile sendfile write 1 1001",
        "source SYS_copy_file_range read 1 1005",
        "source copy_file_range read 1 1000",
        "source sendfile read 1 1001",
        "source splice read 1 1002",
        "splice splice write 1 1002",
        "unseen open - 1 null",
    ];
    for flags in ["", "-static"] {
        let profile = record("", &calls(flags), "libc");
        let io = profile.view("io");
        assert_eq!(rows(&profile, &io), expected, "{flags}\n{}", io.notes);
        assert_contains(&io.notes, &["The kernel counted 500000 bytes written that are in no row"]);
    }
}

#[test]
fn io_uring_has_the_bytes_of_each_completion() {
    let expected = [
        "[pipe] io_uring write 1 2003",
        "entered io_uring write 1 2004",
        "failed io_uring read 1 0",
        "first io_uring write 1 2001",
        "many io_uring write 50 500",
        "polled io_uring write 10 200",
        "registered io_uring write 1 2002",
        "second io_uring write 1 700",
        "short io_uring read 1 1000",
        "spliced io_uring read 1 2003",
    ];
    for flags in ["", "-static"] {
        let profile = record("", &calls(flags), "io_uring");
        assert_eq!(rows(&profile, &profile.view("io")), expected, "{flags}");
    }
}

#[test]
fn libaio_has_the_bytes_that_another_thread_sees_complete() {
    let profile = record("", &calls(""), "libaio");
    let expected = [
        "direct io_submit write 1 3002",
        "short io_submit read 1 1000",
        "vectored io_submit write 1 700",
        "written io_submit write 1 3001",
    ];
    assert_eq!(rows(&profile, &profile.view("io")), expected);
}

#[test]
fn memory_futexes_and_a_programs_own_functions_get_no_probes_unless_they_are_named() {
    let names = ["open", "mmap", "syscall", "tee"];
    let tree = record("", &totals(), "others").view("tree");
    assert_eq!(names.map(|name| count(&tree, name)), [2.0, 0.0, 0.0, 0.0]);
    let named = record("--function libc:syscall --function io_totals:tee", &totals(), "others");
    assert_eq!(names.map(|name| count(&named.view("tree"), name)), [2.0, 0.0, 1.0, 1.0]);
    assert!(named.view("io").rows.iter().all(|row| row["call"] == "open"));
}

#[test]
fn the_kernel_is_io_under_an_io_call_and_system_under_any_other() {
    for (mode, category) in [("reading", "io_pct"), ("asking", "system_pct")] {
        let categories = record("-F 999 --probes none", &totals(), mode).view("categories");
        let run = categories.row("level", "run");
        assert!(number(run, category) > 85.0, "{run}");
    }
}

/// What each process has written by its counter, the least first.
fn written(profile: &Profile) -> Vec<u64> {
    let rows = profile.view("counters").rows;
    let written = rows.iter().filter(|row| row["name"] == "written");
    let mut totals: Vec<_> = written.map(|row| number(row, "total") as u64).collect();
    totals.sort();
    totals
}

#[test]
fn counters_have_a_processs_first_and_last_bytes_and_none_of_its_childs() {
    let launched = record("--probes none", &totals(), "bursts");
    assert_eq!(written(&launched), [7 * MIB, 16 * MIB]);

    let (attached, mut target) = (profile(), ready(Command::new(totals()).arg("attached")));
    let mut profiler = attached.attach(NO_FILES, target.pid());
    target.finish().succeeded();
    profiler.finish().succeeded();
    assert_eq!(written(&attached), [3 * MIB]);
}
