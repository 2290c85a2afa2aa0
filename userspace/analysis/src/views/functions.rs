//! Sampled time by function.

use std::sync::Arc;

use bprof_recording::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::Table;
use crate::Run;
use crate::statistics::percent;

/// A function as it was compiled: code that was inlined into it counts as its own.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// `function`.
    pub kind: &'static str,
    /// Its name.
    pub name: Arc<str>,
    /// The file name of its module.
    pub module: Arc<str>,
    /// Its own share of all sampled time.
    pub coverage_pct: f64,
    /// The same less the rows of its loops. Loops have no rows, so the two are equal.
    pub coverage_excluding_loops_pct: f64,
    /// Its share together with all that it calls.
    pub with_callees_pct: f64,
    /// The threads that were sampled in its own code.
    pub threads: usize,
    /// The samples in its own code.
    pub samples: u64,
    /// The CPU time that they stand for.
    pub time_s: f64,
}

#[derive(Default)]
struct Totals {
    samples: u64,
    own_ns: u64,
    with_callees_ns: u64,
    threads: FxHashSet<usize>,
    /// The last entry that was counted, so that recursion counts once.
    counted: Option<usize>,
}

/// Every function on a sampled stack, by its own time.
pub fn compute(run: &Run) -> Table<Row> {
    let mut totals = FxHashMap::<(usize, &Arc<str>), Totals>::default();
    for (index, samples) in run.samples.iter().enumerate() {
        for (depth, location) in run.locations_of(samples.stack).enumerate() {
            let total = totals.entry((location.module, location.function())).or_default();
            if depth == 0 {
                total.samples += samples.count;
                total.own_ns += samples.ns;
                total.threads.insert(samples.thread);
            }
            if total.counted.replace(index) != Some(index) {
                total.with_callees_ns += samples.ns;
            }
        }
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|&(key, ref total)| {
        (std::cmp::Reverse((total.own_ns, total.with_callees_ns)), key)
    });
    let all_ns = run.sampled_ns();
    let share = |ns| percent(ns, all_ns).unwrap_or_default();
    let rows = totals.into_iter().map(|((module, name), total)| Row {
        kind: "function",
        name: name.clone(),
        module: run.modules[module].name.clone(),
        coverage_pct: share(total.own_ns),
        coverage_excluding_loops_pct: share(total.own_ns),
        with_callees_pct: share(total.with_callees_ns),
        threads: total.threads.len(),
        samples: total.samples,
        time_s: Nanos(total.own_ns).seconds(),
    });
    Table::of_samples("functions", run, rows.collect())
}
