//! Recordings that were cut short, and those of earlier releases.

use std::fs;

use bprof_harness::{number, repository};

use crate::{assert_contains, profile};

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
