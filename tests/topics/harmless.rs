//! Tracing changes nothing about the target, however it leaves a traced function or we leave it.

use std::process::Command;
use std::time::Duration;

use bprof_harness::{Running, View, build, frame_names, run, wait_until};

use crate::{assert_contains, calls, count, is_guest, profile};

const EXITS: &str = "g++ -O2 -fcf-protection -pthread exits.cpp";
const TRACE: &str = "--overhead off --probes none --function exits:traced_*";

/// Checks that the program behaves as it does alone, and that each function has its count and partial count.
#[track_caller]
fn check_with(compiler: &str, flags: &str, mode: &str, expected: &[(&str, u32, u32)]) -> View {
    let (profile, program) = (profile(), build("exits", compiler));
    let alone = run(Command::new(&program).arg(mode));
    let traced = run(&mut profile.launcher(flags, &[&program, mode]));
    assert_eq!(
        (traced.status.code(), &traced.stdout),
        (alone.status.code(), &alone.stdout),
        "{}",
        traced.stderr
    );
    assert!(
        alone.status.code().is_some() && (alone.stdout.contains(": ") || mode == "leak"),
        "{alone:?}"
    );
    let tree = profile.view("tree");
    for &(name, calls, partial) in expected {
        let seen = (count(&tree, name), tree.sum("partial", |row| row["name"] == name));
        assert_eq!(
            seen,
            (calls.into(), partial.into()),
            "{name}: {}",
            profile.report("--view tree").stdout
        );
    }
    tree
}

#[track_caller]
fn check(mode: &str, expected: &[(&str, u32, u32)]) -> View {
    check_with(EXITS, TRACE, mode, expected)
}

#[test]
fn exceptions() {
    let tree = check("throw", &[("traced_throw", 50, 25), ("traced_leaf", 75, 0)]);
    assert_eq!(tree.sum("count", |row| row["name"] == "traced_leaf" && row["depth"] == 1), 25.0);
}

#[test]
fn longjmp_with_setjmp_traced_too() {
    let flags = format!("{TRACE} --function libc:_setjmp --function libc:__sigsetjmp");
    let tree = check_with(EXITS, &flags, "longjmp", &[("traced_longjmp", 50, 25)]);
    assert!(count(&tree, "_setjmp") >= 50.0);
}

#[test]
fn swapcontext() {
    check(
        "swapcontext",
        &[("traced_yield", 50, 0), ("traced_resume", 51, 0), ("traced_leaf", 50, 0)],
    );
}

#[test]
fn pthread_cancel() {
    check("cancel", &[("traced_block", 5, 5)]);
}

#[test]
fn recursion_500_deep() {
    let tree = check("recurse", &[("traced_recurse", 500, 0)]);
    assert_eq!(tree.rows.last().unwrap()["depth"], 500);
}

#[test]
fn tail_calls() {
    let expected = [
        ("traced_tail_direct", 50, 0),
        ("traced_tail_conditional", 50, 0),
        ("traced_tail_indirect", 25, 0),
        ("traced_tail_inner", 75, 0),
        ("traced_switch", 50, 0),
    ];
    check("tail", &expected);
    check_with("g++ -O2 -fcf-protection=none -pthread exits.cpp", TRACE, "tail", &expected);
}

#[test]
fn fork_inside_a_call() {
    // The guests' kernels cannot pause a forked child, which may then end before it has probes.
    let in_children = [("traced_leaf", 5, 0)].into_iter().filter(|_| !is_guest());
    check("fork", &[("traced_fork", 5, 0)].into_iter().chain(in_children).collect::<Vec<_>>());
}

#[test]
fn exec_inside_a_call() {
    check("exec", &[("traced_exec", 1, 1), ("traced_leaf", 50, 0)]);
}

#[test]
fn seccomp_filter() {
    check("seccomp", &[("traced_leaf", 50, 0)]);
}

/// LeakSanitizer must still find the leak, which it cannot while the process is under ptrace.
#[test]
fn address_sanitizer() {
    for linking in ["", "-static-libasan"] {
        let compiler =
            format!("g++ -O1 -fsanitize=address {linking} -fno-builtin -pthread exits.cpp");
        check_with(
            &compiler,
            "--overhead off --function exits:traced_*",
            "throw",
            &[("traced_throw", 50, 25)],
        );
        assert_contains(
            &run(&mut profile().launcher("", &[&build("exits", &compiler), "leak"])).stderr,
            &["detected memory leaks"],
        );
    }
}

#[test]
fn the_profiler_is_killed_at_many_moments() {
    let program = build("exits", EXITS);
    let script = format!(
        "echo started; for mode in throw fork exec tail recurse; do {program} $mode; done; echo ended"
    );
    let alone = run(Command::new("sh").args(["-c", &script])).stdout;
    let moments = (0..24).step_by(if is_guest() { 8 } else { 1 });
    for delay in moments.map(|step| Duration::from_micros(80 * step * step)) {
        let profile = profile();
        let mut profiler = Running::start(
            &mut profile.launcher("--function exits:traced_*", &["sh", "-c", &script]),
        );
        profiler.wait_for("started");
        std::thread::sleep(delay);
        profiler.signal(libc::SIGKILL);
        wait_until("the command has run to its end", || profiler.stdout().contains("ended"));
        assert_eq!(profiler.stdout(), alone, "after {delay:?}");
    }
}

#[test]
fn the_profiler_is_killed_while_return_probes_are_pending() {
    let profile = profile();
    let mut target = Running::start(Command::new(calls()).args(["work", "1000"]));
    let mut profiler =
        profile.attach("--overhead off --probes none --function calls:inert_work", target.pid());
    wait_until("calls are on disk", || profile.report("--view tree").stdout.contains("inert_work"));
    profiler.signal(libc::SIGKILL);
    profiler.finish();
    std::thread::sleep(Duration::from_millis(200));
    assert!(!target.has_exited());
}

#[test]
fn a_bystander_with_the_same_file_has_no_breakpoint() {
    let start = || {
        let mut process = Running::start(Command::new(calls()).arg("late"));
        process.wait_for("ready");
        process
    };
    let (profile, mut target, earlier) = (profile(), start(), start());
    let mut profiler = profile.attach("--probes none --function calls:hot", target.pid());
    for mut bystander in [earlier, start()] {
        assert_contains(&bystander.finish().succeeded().stdout, &["patched: 0"]);
    }
    assert_contains(&target.finish().succeeded().stdout, &["patched: 1"]);
    profiler.finish().succeeded();
    assert_eq!(count(&profile.view("tree"), "hot"), 7.0);
}

#[test]
fn sampled_stacks_stay_whole_under_return_probes() {
    for unwind in ["kernel", "copy"] {
        let profile = profile();
        profile.launch(
            &format!(
                "-F 999 --unwind {unwind} --overhead off --probes none --function calls:inert_work"
            ),
            &[&calls(), "work", "1"],
        );
        let stacks = profile.view("stacks");
        // A million events a second can leave the ring no room for a copy, which is no fault of the walk.
        let is_cut = |row: &serde_json::Value| {
            row["complete"] == false && row["incomplete_reason"] != "unwind rules not loaded yet"
        };
        assert!(stacks.sum("exclusive_pct", is_cut) <= 2.0, "{}", stacks.notes);
        let has = |row: &serde_json::Value, name| frame_names(row).contains(&name);
        assert!(
            stacks.sum("exclusive_pct", |row| has(row, "inert_work") && has(row, "main")) > 10.0
        );
    }
}
