//! Recordings that were cut short, those of earlier releases, and small ones that stand for very much.

use std::fs;
use std::process::Command;

use bprof_harness::{Finished, number, repository, run};
use bprof_recording::{
    Builder, Chunk, Completeness, Header, Nanos, Process, Progress, Sample, StackId, Symbol,
    SymbolFrame, Thread, ThreadId, Writer,
};

use crate::{PROFILER, assert_contains, profile};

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

/// One thread and one location, whose symbol has `frames` frames of the function `name`, and a chain of `depth` stacks.
fn chain(name: String, frames: usize, depth: usize) -> Chunk {
    let frames = vec![SymbolFrame { function: 1, ..SymbolFrame::default() }; frames];
    Chunk {
        header: Some(Header { sample_period_ns: 1000, ..Header::default() }),
        progress: Some(Progress { time_ns: 1, finished: true, ..Progress::default() }),
        processes: vec![Process::default()],
        threads: vec![Thread::default()],
        strings: vec![name],
        location_modules: vec![0],
        location_offsets: vec![0],
        symbols: vec![Symbol { frames, ..Symbol::default() }],
        stack_callers: vec![1; depth],
        stack_locations: vec![0; depth],
        ..Chunk::default()
    }
}

/// Reports on `chunk` with a sample at each of `stacks`, within 1 GB.
fn report_on(chunk: Chunk, stacks: std::ops::RangeInclusive<u32>) -> Finished {
    let (profile, mut builder) = (profile(), Builder::default());
    *builder.records() = chunk;
    for stack in stacks.map(StackId) {
        builder.sample(
            ThreadId(0),
            Sample { time: Nanos(0), stack, completeness: Completeness::Complete },
        );
    }
    let path = profile.scratch().join("recording.bprof");
    Writer::new(fs::File::create(&path).unwrap()).unwrap().write(&builder.take()).unwrap();
    assert!(path.metadata().unwrap().len() < 1 << 20);
    let script = r#"ulimit -v 1000000; exec "$0" report "$1" --view functions --format json"#;
    run(Command::new("sh").args(["-c", script, PROFILER]).arg(path))
}

#[test]
fn references_to_deep_stacks_and_long_names_are_limited() {
    let long = || "f".repeat(16_000);
    let many_symbols = Chunk {
        symbols: vec![chain(String::new(), 1000, 0).symbols.remove(0); 200],
        ..chain(long(), 1, 1)
    };
    for (chunk, stacks) in [
        (chain("f".into(), 1, 8000), 1..=8000),
        (chain("f".into(), 8000, 8000), 1..=1),
        (many_symbols, 1..=1),
    ] {
        let refused = report_on(chunk, stacks);
        assert_eq!(refused.status.code(), Some(1));
        assert_contains(
            &refused.stderr,
            &["over the limit on frames and names", "use the original"],
        );
    }
    // The deepest stack that the profiler records, with inlined frames, sampled at every depth.
    assert_contains(
        &report_on(chain("f".into(), 4, 1088), 1..=1088).succeeded().stdout,
        &[r#""samples":1088"#],
    );
    let cut = report_on(chain("f".repeat(20 << 20), 1, 1), 1..=1).succeeded().stdout;
    assert_contains(&cut, &[&format!(r#""name":"{}…""#, "f".repeat(16 << 10))]);
}
