//! The traced calls of each thread, as a tree.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Table;
use crate::calls::{self, Paths};
use crate::statistics::Statistics;
use crate::{Error, Run, notes};

/// The calls of one function under one chain of callers. At depth 0 it is the thread's life.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The rank of its process.
    pub rank: Option<u32>,
    /// The thread's number in its process.
    pub thread: u32,
    /// How many rows enclose it.
    pub depth: u32,
    /// The function, or at depth 0 the program.
    pub name: String,
    /// The number of calls.
    pub count: u64,
    /// Their total wall time.
    pub sum_s: f64,
    /// Their mean time.
    pub mean_s: f64,
    /// The shortest.
    pub min_s: f64,
    /// The longest.
    pub max_s: f64,
    /// Their sample standard deviation.
    pub stddev_s: f64,
    /// The share of `sum_s` that is in no row below.
    pub self_pct: f64,
    /// How many of the calls were seen only in part.
    pub partial: u64,
    /// When its probes were removed for their cost. The figures stop there.
    pub shed_at_s: Option<f64>,
    /// The pid of its process.
    pub pid: u32,
    /// The thread's tid.
    pub tid: u32,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    times: Statistics,
    partial: u64,
}

/// Each main thread, and each other thread that made a traced call, in pre-order.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let mut totals = Vec::<Totals>::new();
    let Paths { paths, .. } = calls::replay(run, |call| {
        totals.resize(totals.len().max(call.path + 1), Totals::default());
        totals[call.path].times.add(call.seconds());
        totals[call.path].partial += u64::from(call.is_partial);
    })?;
    let mut children = FxHashMap::<(usize, Option<usize>), Vec<usize>>::default();
    for (index, _) in totals.iter().enumerate().filter(|(_, total)| total.times.count > 0) {
        children.entry((paths[index].thread, paths[index].caller)).or_default().push(index);
    }

    let (mut rows, shed) = (Vec::new(), notes::shed(run));
    for process in run.selected_processes() {
        for &index in &process.selected_threads {
            let (thread, life) = (&run.threads[index], run.life_of(index));
            if life.is_empty() || (thread.number > 0 && !children.contains_key(&(index, None))) {
                continue;
            }
            let mut root = Totals::default();
            root.times.add(life.end.since(life.start).seconds());
            let mut pending = vec![None];
            while let Some(path) = pending.pop() {
                let below = children.get(&(index, path)).map_or(&[][..], Vec::as_slice);
                pending.extend(below.iter().rev().copied().map(Some));
                let below_s: f64 = below.iter().map(|&child| totals[child].times.sum).sum();
                let Totals { times, partial } = path.map_or(root, |path| totals[path]);
                let name = path
                    .map_or(&process.record.name, |path| &run.functions[paths[path].function].name);
                let shed = shed.get(name.as_str()).and_then(|shed| {
                    shed.iter().find(|(shed_in, _)| std::ptr::eq(*shed_in, process))
                });
                rows.push(Row {
                    rank: process.record.rank,
                    thread: thread.number,
                    depth: path.map_or(0, |path| paths[path].depth),
                    name: name.clone(),
                    count: times.count,
                    sum_s: times.sum,
                    mean_s: times.mean(),
                    min_s: times.min,
                    max_s: times.max,
                    stddev_s: times.deviation(),
                    self_pct: if times.sum > 0.0 {
                        (100.0 * (1.0 - below_s / times.sum)).max(0.0)
                    } else {
                        0.0
                    },
                    partial,
                    shed_at_s: shed.map(|(_, time)| time.seconds()),
                    pid: process.record.pid,
                    tid: thread.record.tid,
                });
            }
        }
    }
    let partial = rows.iter().map(|row| row.partial).sum();
    Ok(Table::of_calls("tree", run, rows, partial))
}
