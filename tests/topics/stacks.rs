//! Stacks without frame pointers. Each workload's chain of calls is known by construction.

use bprof_harness::{HardCase, View, frame_names, number};

use crate::{assert_contains, profile};

/// The percentage of samples whose frames `select` accepts.
fn share(stacks: &View, select: impl Fn(&[&str]) -> bool) -> f64 {
    stacks.sum("exclusive_pct", |row| select(&frame_names(row)))
}

fn stacks_of(case: &HardCase, flags: &str) -> View {
    let profile = profile();
    profile.launch(&format!("-F 999 --probes none {flags}"), &case.command(0.5));
    profile.view("stacks")
}

fn check(name: &str) -> View {
    let case = HardCase::named(name);
    let walked_by = |flags| {
        let stacks = stacks_of(case, flags);

        assert!(
            stacks.sum("exclusive_pct", |row| row["complete"] == true) >= 99.0,
            "{flags}: {}",
            stacks.notes
        );
        let has_chain = |frames: &[&str]| {
            let mut frames = frames.iter();
            case.chain.iter().all(|name| frames.any(|frame| frame.contains(name)))
        };
        // The workload spends 500 samples' worth of time there. Its start takes more or less, by machine.
        let under_chain = stacks.sum("samples", |row| has_chain(&frame_names(row)));
        let least = if crate::is_guest() { 100.0 } else { 300.0 };
        assert!(under_chain > least, "{flags}: {under_chain} {:?}", frame_names(&stacks.rows[0]));
        stacks
    };
    if case.fits_copy {
        walked_by("--unwind copy");
    }
    walked_by("--unwind kernel")
}

macro_rules! whole_stacks {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name));
        }
    )*};
}

whole_stacks! {
    huge_frames signal_handler signal_stack libc_callback thread realigned assembly_without_rules
    stripped not_pie cpp fortran fortran_small
}

#[test]
fn static_executable() {
    check("static");
}

#[test]
fn every_frame_of_a_deep_recursion_is_there() {
    for name in ["deep", "no_unwind_tables"] {
        let stacks = check(name);
        let depth = |frames: &[&str]| frames.iter().filter(|&&name| name == "recurse").count();
        assert_eq!(share(&stacks, |frames| frames.contains(&"leaf") && depth(frames) != 600), 0.0);
    }
}

#[test]
fn vdso() {
    let stacks = check("vdso");
    let in_vdso = |row: &serde_json::Value| {
        row["frames"].as_array().unwrap().iter().any(|frame| frame["module"] == "[vdso]")
    };
    assert!(stacks.sum("exclusive_pct", in_vdso) > 30.0);
}

#[test]
fn plt() {
    assert!(
        share(&check("plt"), |frames| frames.ends_with(&["main", "call_library", "labs@plt"]))
            > 0.0
    );
}

#[test]
fn kernel_frames_follow_the_users() {
    let stacks = check("kernel");
    assert_eq!(stacks.rows[0]["frames"].as_array().unwrap().last().unwrap()["module"], "[kernel]");
    let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let names = frame_names(&stacks.rows[0]);
    assert!(names.contains(&"do_syscall_64"), "{names:?}");
    assert!(symbols.contains(&format!(" {}\n", names.last().unwrap())), "{names:?}");
}

#[test]
fn a_stack_that_stops_short_says_why() {
    for (mode, flags, reason, frames) in [
        ("too_deep", "", "too many frames", 1024),
        ("too_deep", "--unwind copy", "too many frames", 1024),
        ("generated", "", "no unwind information", 2),
        ("generated", "--unwind copy", "no unwind information", 2),
        ("huge", "--unwind copy", "larger than the stack copy", 2),
    ] {
        let (profile, [program, ..]) = (profile(), HardCase::named("deep").command(0.0));
        profile.launch(&format!("--probes none {flags}"), &[&program, mode, "0.3"]);
        let stacks = profile.view("stacks");
        let top = &stacks.rows[0];
        assert_eq!(
            (&top["complete"], &top["incomplete_reason"]),
            (&false.into(), &reason.into()),
            "{mode}"
        );
        assert_eq!(frame_names(top).len(), frames, "{mode}");
        assert_contains(&stacks.notes, &[reason]);
        assert!(number(&profile.summary(), "complete_stacks_pct") < 30.0);
    }
}
