//! Names, lines and inlined frames, against the source and against binutils.

use std::fs;
use std::process::Command;

use bprof_harness::{HardCase, Running, build, frame_names, number, run, text};
use serde_json::{Value, json};

use crate::{assert_contains, family, profile};

const INLINES: &str = "gcc -O2 -g -rdynamic -fno-toplevel-reorder inlines.c";

fn marked_line(mark: &str) -> usize {
    crate::marked_line(include_str!("../workloads/inlines.c"), mark)
}

#[track_caller]
fn assert_has_inlined_frames(stack: &Value) {
    let frames = stack["frames"].as_array().unwrap();
    let found = frames[frames.len() - 4..].iter().map(|frame| {
        assert!(text(frame, "file").ends_with("workloads/inlines.c"), "{frame}");
        json!([frame["function"], frame["line"], frame["inlined"]])
    });
    let expected = [("main", false), ("outer", false), ("middle", true), ("inner", true)];
    assert_eq!(
        found.collect::<Vec<_>>(),
        expected.map(|(name, inlined)| json!([name, marked_line(name), inlined]))
    );
}

#[test]
fn each_inlined_function_is_a_frame_with_its_call_site() {
    let profile = profile();
    profile.launch("", &[build("inlines", INLINES)]);
    assert_has_inlined_frames(&profile.view("stacks").rows[0]);
    let shown = profile.report("--view stacks --top 1").succeeded().stdout;
    for name in ["middle", "inner"] {
        let line = format!("inlined {name} (inlines.c:{})", marked_line(name));
        assert!(shown.lines().any(|shown| shown.trim() == line), "no line {line:?} in:\n{shown}");
    }
}

#[test]
fn a_separate_debug_file_is_used_only_if_it_matches() {
    let other = HardCase::named("deep").command(0.0)[0].clone();
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        for (debug_source, matches) in [("original", true), (other.as_str(), false)] {
            let profile = profile();
            fs::copy(
                build("inlines", &format!("{INLINES} {build_id}")),
                profile.scratch().join("original"),
            )
            .unwrap();
            let split = format!(
                "mkdir .debug && objcopy --only-keep-debug original .debug/app.debug && \
                 objcopy --strip-all --add-gnu-debuglink=.debug/app.debug original app && \
                 objcopy --only-keep-debug {debug_source} .debug/app.debug"
            );
            run(Command::new("sh").args(["-c", &split]).current_dir(profile.scratch())).succeeded();
            profile.launch("", &["./app"]);
            let stacks = profile.view("stacks");
            if matches {
                assert_has_inlined_frames(&stacks.rows[0]);
            } else {
                assert!(frame_names(&stacks.rows[0]).last().unwrap().starts_with("app+0x"));
            }
        }
    }
}

#[test]
fn nameless_code_is_grouped_by_function_and_not_given_to_its_neighbour() {
    let (profile, original) = (profile(), build("inlines", INLINES));
    run(Command::new("strip").args([&original, "-o", "app"]).current_dir(profile.scratch()))
        .succeeded();
    let symbols = run(Command::new("nm").arg(&original)).succeeded().stdout;
    let start = symbols
        .lines()
        .find_map(|line| line.strip_suffix(" t outer"))
        .unwrap()
        .trim_start_matches('0');
    profile.launch("-F 999", &["./app"]);
    let functions = profile.view("functions");
    assert!(number(functions.row("name", format!("app+0x{start}")), "coverage_pct") > 85.0);
    assert!(number(functions.row("name", "main"), "with_callees_pct") > 85.0);
    assert_eq!(functions.sum_named("with_callees_pct", "exported"), 0.0);
}

#[test]
fn a_recording_needs_neither_root_nor_the_binary() {
    let profile = profile();
    let program = profile.scratch().join("app");
    run(Command::new("cp").arg(family()).arg(&program)).succeeded();
    let mut target = Running::start(Command::new(&program).arg("endless"));
    target.wait_for("ready");
    fs::remove_file(&program).unwrap();
    profile.attach("-d 0.5", target.pid()).finish().succeeded();
    drop(target);

    let script = format!(
        "cp {} prof && chmod -R a+rX . && setpriv --reuid 65534 --regid 65534 --clear-groups ./prof report out --view functions",
        crate::PROFILER
    );
    let report =
        run(Command::new("sh").args(["-c", &script]).current_dir(profile.scratch())).succeeded();
    assert_contains(report.stdout.lines().nth(1).unwrap(), &["endless_work app"]);
}
