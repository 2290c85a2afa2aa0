//! The finding that files are read or written in small pieces.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::change::{Change, Portion};
use super::{Candidate, Facts};
use crate::views::io::{Row, Totals};
use crate::{Category, Error, calls};

const SMALL_BYTES: u64 = 1024;
const MANY_CALLS: u64 = 1000;
/// A call is taken to cost as much as copying this many bytes. Buffering saves only the calls.
const CALL_BYTES: f64 = 2048.0;
/// Sockets and pipes wait for their other end, and the kernel's own files have no blocks to read.
const NO_FILES: [&str; 3] = ["[", "/proc/", "/sys/"];

pub(super) fn small_transfers<'a>(
    facts: &'a Facts<'a>,
    totals: &Totals<'_>,
) -> Result<Option<Candidate<'a>>, Error> {
    let (run, mut rows) = (facts.run, totals.rows());
    rows.retain(is_small);
    let worst = rows.iter().max_by_key(|row| row.count).filter(|row| row.count >= MANY_CALLS);
    let Some(worst) = worst else { return Ok(None) };
    let mut names: Vec<_> = rows.iter().map(|row| row.call.clone()).collect();
    // `pwrite` is tried before `write`, which is part of its name.
    names.sort_by_key(|name| (std::cmp::Reverse(name.len()), name.clone()));
    names.dedup();

    // Such calls are soon shed. So the traced ones give the share of a thread's time in a function
    // that buffering would save, and the samples give that time.
    let mut by_thread = BTreeMap::<usize, Totals<'_>>::new();
    calls::replay(run, |call| by_thread.entry(call.thread).or_default().add(run, call))?;
    let mut times = FxHashMap::<_, (f64, f64)>::default();
    for (thread, totals) in by_thread {
        for row in totals.rows() {
            let Some(group) = names.iter().position(|name| *name == row.call) else { continue };
            let (saved, all) = times.entry((thread, group)).or_default();
            let bytes = row.bytes.unwrap_or(0) as f64 / row.count as f64;
            *saved +=
                if is_small(&row) { row.time_s * CALL_BYTES / (CALL_BYTES + bytes) } else { 0.0 };
            *all += row.time_s;
        }
    }
    let portion = Portion::grouped(move |stack, _| {
        let called = facts.activities.library_frames(stack).find(|frame| {
            &*run.modules[frame.module].name != "[kernel]"
                && facts.activities.classifier.of_frame(frame) == Category::Io
        })?;
        names.iter().position(|name| called.function().contains(name))
    });
    let sampled = portion.totals(run);
    let portion = portion.with_shares(&sampled, |thread, group| {
        times.get(&(thread, group)).map_or(0.0, |(saved, all)| saved / all)
    });
    let path = worst.path.as_deref().unwrap_or_default();
    Ok(Some(Candidate {
        kind: "small_io",
        world: run.no_world(),
        finding: format!("There are many small calls of {} on {path}.", worst.call),
        evidence: format!(
            "{} traced calls moved {} bytes each on average.",
            worst.count,
            worst.bytes.unwrap_or(0) / worst.count
        ),
        next_step:
            "Buffer them into blocks of a megabyte, and do not flush after each; `--view io` \
                    lists the files."
                .into(),
        change: Change::Remove(portion),
    }))
}

fn is_small(row: &Row) -> bool {
    row.path.as_ref().is_some_and(|path| !NO_FILES.iter().any(|start| path.starts_with(start)))
        && row
            .bytes
            .is_some_and(|bytes| (1..row.count.saturating_mul(SMALL_BYTES)).contains(&bytes))
}
