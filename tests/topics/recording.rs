//! Recordings that were cut short, and those of earlier releases.

use std::fs;
use std::process::Command;

use bprof_harness::{Running, number, repository, wait_until};

use crate::{assert_contains, family, profile};

#[test]
fn a_killed_profiler_leaves_a_recording_with_names() {
    let profile = profile();
    let mut target = Running::start(Command::new(family()).arg("endless"));
    target.wait_for("ready");
    let mut profiler = profile.attach("", target.pid());
    wait_until("samples are on disk", || {
        profile.report("--view functions").stdout.contains("endless_work")
    });
    profiler.signal(libc::SIGKILL);
    profiler.finish();

    let functions = profile.view("functions");
    assert!(number(functions.row("name", "endless_work"), "coverage_pct") > 50.0);
    assert_contains(&functions.notes, &["cut short"]);
    assert_contains(&profile.report("--format csv").stderr, &["cut short"]);
    assert_eq!(profile.summary()["cut_short"], true);
    assert!(!target.has_exited());
}

/// The stored file is `tests/workloads/ring.c` on two ranks of Open MPI.
#[test]
fn format_version_1_opens_whole_and_in_part() {
    let (profile, stored) =
        (profile(), fs::read(repository().join("tests/recordings/version-1.bprof")).unwrap());
    fs::create_dir(profile.folder()).unwrap();
    fs::write(profile.recording(), &stored).unwrap();
    let summary = profile.summary();
    assert_eq!((&summary["ranks"], &summary["cut_short"]), (&2.into(), &false.into()));
    assert_eq!(profile.view("tree --rank 0").row("name", "MPI_Send")["count"], 100);
    assert!(
        number(profile.view("functions --rank 0").row("name", "MPI_Barrier"), "with_callees_pct")
            > 50.0
    );

    fs::write(profile.recording(), &stored[..stored.len() - 1]).unwrap();
    assert!(number(&profile.summary(), "duration_s") < number(&summary, "duration_s"));
    assert_contains(&profile.report("").succeeded().stdout, &["cut short"]);
}
