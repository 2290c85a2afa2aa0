//! Time off the CPU, by stack.

use std::sync::Arc;

use bprof_recording::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::Table;
use super::stacks::FrameTree;
use crate::{Frame, Run, notes};

/// What a thread is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It is on a CPU.
    #[default]
    Running,
    /// It could run, but another thread has its CPU.
    Runnable,
    /// It waits for something.
    Sleeping,
}

/// The waits at one stack.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// Their time, summed over threads.
    pub time_s: f64,
    /// How many began.
    pub count: u64,
    /// The threads that waited here.
    pub threads: usize,
    /// Whether they were asleep or short of a CPU.
    pub state: State,
    /// The part of `time_s` whose stack was taken from an earlier wait with the same ip and sp.
    pub estimated_s: f64,
    /// Why the first frame is not the thread's first, if it is not.
    pub incomplete_reason: Option<&'static str>,
    /// The user frames, outermost first.
    pub frames: Vec<Arc<Frame>>,
}

#[derive(Default)]
struct Totals {
    ns: u64,
    estimated_ns: u64,
    count: u64,
    threads: FxHashSet<usize>,
}

/// The longest first.
pub fn compute(run: &Run) -> Table<Row> {
    let tree = FrameTree::new(run);
    let mut totals = FxHashMap::<_, Totals>::default();
    for waits in &run.waits {
        let total = totals
            .entry((tree.node_of(waits.stack), waits.is_runnable, waits.completeness))
            .or_default();
        total.ns = total.ns.saturating_add(waits.totals.ns);
        total.estimated_ns = total.estimated_ns.saturating_add(waits.totals.estimated_ns);
        total.count += waits.totals.count;
        total.threads.insert(waits.thread);
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(key, total)| (std::cmp::Reverse(total.ns), *key));
    let rows = totals.into_iter().map(|((node, is_runnable, completeness), total)| Row {
        time_s: Nanos(total.ns).seconds(),
        count: total.count,
        threads: total.threads.len(),
        state: if is_runnable { State::Runnable } else { State::Sleeping },
        estimated_s: Nanos(total.estimated_ns).seconds(),
        incomplete_reason: notes::why_incomplete(completeness),
        frames: tree.frames(node),
    });
    let rows: Vec<_> = rows.collect();
    let estimated_s: f64 = rows.iter().map(|row| row.estimated_s).sum();
    let mut notes = [notes::general(run), notes::waiting(run)].concat();
    notes.extend((estimated_s > 0.0).then(|| {
        format!("Waits came too often to walk every stack: for {estimated_s:.3} s it is estimated from an earlier wait at the same place.")
    }));
    Table { view: "waits", notes, rows }
}
