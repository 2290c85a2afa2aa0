//! Findings about waiting for files and devices.

use bprof_recording::Nanos;

use super::{Facts, Row};
use crate::views::{gpu, io};
use crate::{Category, Error};

const SMALL_BYTES: u64 = 1024;
const MANY_CALLS: u64 = 1000;
const NOTABLE_WAIT_PCT: f64 = 25.0;

pub(super) fn small_transfers(facts: &Facts<'_>, totals: &io::Totals<'_>) -> Option<Row> {
    let mut rows = totals.rows();
    rows.retain(|row| row.bytes > Some(0));
    let is_file = |row: &&io::Row| row.path.as_ref().is_some_and(|path| !path.starts_with('['));
    let small = || {
        rows.iter()
            .filter(is_file)
            .filter(|row| row.bytes < Some(row.count.saturating_mul(SMALL_BYTES)))
    };
    let worst = small().max_by_key(|row| row.count).filter(|row| row.count >= MANY_CALLS)?;
    let (small_s, all_s) = (
        small().map(|row| row.time_s).sum::<f64>(),
        rows.iter().map(|row| row.time_s).sum::<f64>(),
    );
    // Such calls are soon shed, and samples show them for the whole run.
    let Facts { run, classifier, .. } = facts;
    let is_in_io = |stack| {
        let mut frames = run.locations_of(stack).map(|location| classifier.of_frame(location));
        frames.find(|&category| category != Category::System) == Some(Category::Io)
    };
    let sampled_ns = run
        .samples
        .iter()
        .filter(|samples| is_in_io(samples.stack))
        .map(|samples| samples.ns)
        .sum();
    let potential_pct =
        facts.percent_each(small_s.max(Nanos(sampled_ns).seconds() * small_s / all_s));
    let path = worst.path.as_deref().unwrap_or_default();
    Some(Row {
        kind: "small_io",
        finding: format!("There are many small calls of {} on {path}.", worst.call),
        evidence: format!("{} traced calls moved {} bytes each on average, and such calls take {potential_pct:.0}% of the run.", worst.count, worst.bytes? / worst.count),
        next_step: "Buffer them into blocks of a megabyte, and do not flush after each; `--view io` lists the files.".into(),
        potential_pct,
    })
}

pub(super) fn gpu_wait(facts: &Facts<'_>) -> Result<Option<Row>, Error> {
    let mut rows = gpu::compute(facts.run)?.rows;
    rows.retain(|row| {
        row.kind == gpu::Kind::Sync || (row.kind == gpu::Kind::Copy && !row.call.contains("Async"))
    });
    let potential_pct = facts.percent_each(rows.iter().map(|row| row.host_s).sum());
    let worst = rows
        .iter()
        .max_by(|a, b| a.host_s.total_cmp(&b.host_s))
        .filter(|_| potential_pct >= NOTABLE_WAIT_PCT);
    Ok(worst.map(|worst| Row {
        kind: "gpu_wait",
        finding: format!("The host waits for the GPU, most of all in {}.", worst.call),
        evidence: format!("Synchronization and blocking copies take {potential_pct:.0}% of the run; {} calls of this one take {:.2} s.", worst.count, worst.host_s),
        next_step: "Overlap the host's work and the copies with kernels. If the GPU is busy throughout, tune the kernels that `--view gpu` lists first.".into(),
        potential_pct,
    }))
}
