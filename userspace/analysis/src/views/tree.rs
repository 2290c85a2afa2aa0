//! The traced calls of each thread, as a tree.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Table, Traced};
use crate::calls::{Completed, Paths};
use crate::statistics::Statistics;
use crate::{Error, Run, World, calls, notes};

/// The calls of one function under one chain of callers. At depth 0 it is the thread's life.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The MPI world of its process.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// The rank of its process.
    pub rank: Option<u32>,
    /// The thread's number in its process.
    pub thread: u32,
    /// How many rows enclose it.
    pub depth: u32,
    /// The function, or at depth 0 the program.
    pub name: Arc<str>,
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
    #[serde(skip)]
    pub(crate) process: usize,
    #[serde(skip)]
    pub(crate) times: Statistics,
}

/// For each path, the times of its calls, and how many were seen only in part.
#[derive(Default)]
pub(super) struct Totals(Vec<(Statistics, u64)>);

impl Totals {
    pub(super) fn add(&mut self, call: &Completed<'_>) {
        self.0.resize(self.0.len().max(call.path + 1), Default::default());
        let (times, partial) = &mut self.0[call.path];
        times.add_part(call.seconds(), call.earlier, call.is_continued);
        *partial += u64::from(call.is_partial);
    }

    pub(super) fn of(&self, path: usize) -> (Statistics, u64) {
        self.0.get(path).copied().unwrap_or_default()
    }
}

/// In pre-order: each main thread, and each other thread that made a call of its own. A worker's
/// part in a parallel region is under the thread that started the region.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let mut totals = Totals::default();
    let scopes = calls::replay(run, |call| totals.add(call))?;
    Ok(table(run, &scopes.paths, &totals))
}

/// The same, from calls that have been read.
pub fn of(traced: &Traced<'_>) -> Table<Row> {
    table(traced.run, &traced.scopes.paths, &traced.tree)
}

fn table(run: &Run, named: &Paths, totals: &Totals) -> Table<Row> {
    let paths = &named.paths;
    // A path's parent is its caller, or else its thread.
    let mut children = FxHashMap::<Result<usize, usize>, Vec<usize>>::default();
    for (index, path) in paths.iter().enumerate() {
        children.entry(path.caller.ok_or(path.thread)).or_default().push(index);
    }
    children.values_mut().for_each(|below| below.sort_by_key(|&index| paths[index].thread));

    let mut roots: Vec<_> = (0..run.threads.len())
        .filter(|&thread| run.threads[thread].number == 0 || children.contains_key(&Err(thread)))
        .collect();
    roots.sort_by_key(|&thread| (run.process_of(thread).order(), run.threads[thread].process));
    let (mut rows, shed) = (Vec::new(), notes::shed(run));
    let mut pending: Vec<Result<usize, usize>> = roots.into_iter().rev().map(Err).collect();
    while let Some(node) = pending.pop() {
        let below = children.get(&node).map_or(&[][..], Vec::as_slice);
        pending.extend(below.iter().rev().copied().map(Ok));
        let index = node.map_or_else(|thread| thread, |path| paths[path].thread);
        let (thread, process, life) =
            (&run.threads[index], run.process_of(index), run.life_of(index));
        let lifetime =
            (thread.is_selected && !life.is_empty()).then(|| life.end.since(life.start).seconds());
        let (times, partial) =
            node.map_or((lifetime.into_iter().collect(), 0), |path| totals.of(path));
        if times.count == 0 && times.sum == 0.0 {
            continue;
        }
        let below_s: f64 = below.iter().map(|&child| totals.of(child).0.sum).sum();
        let name = node
            .map_or_else(|_| process.record.name.as_str().into(), |path| named.label(path).clone());
        let shed = shed
            .get(&*name)
            .and_then(|shed| shed.iter().find(|(shed_in, _)| std::ptr::eq(*shed_in, process)));
        rows.push(Row {
            world: process.world,
            rank: process.record.rank,
            thread: thread.number,
            depth: node.map_or(0, |path| paths[path].depth),
            name,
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
            process: thread.process,
            times,
        });
    }
    let partial = rows.iter().map(|row| row.partial).sum();
    Table::of_calls("tree", run, rows, partial)
}
