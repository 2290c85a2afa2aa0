//! The totals that tracing gives, for each region and each thread.

use std::collections::BTreeMap;

use bprof_recording::Nanos;

use super::{Construct, Region};
use crate::World;
use crate::statistics::Statistics;

/// One thread's part in a region, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    pub(crate) work: f64,
    pub(crate) wait: f64,
}

/// All runs of one region.
#[derive(Clone, Debug, Default)]
pub(crate) struct RegionMeasures {
    /// A location in its body, and the stack that first started it.
    pub(crate) body: u32,
    pub(crate) fork: Option<u32>,
    /// Whether `body` is only the place that starts it, as for clang's `if(0)`, and the body that
    /// was then seen to run, unless the compiler had inlined it.
    pub(crate) is_call_site: bool,
    pub(crate) called_body: Option<Region>,
    pub(crate) count: u64,
    pub(crate) largest_team: usize,
    pub(crate) has_unmeasured_runs: bool,
    /// These cover the runs that could be measured.
    pub(crate) time: f64,
    pub(crate) threads: BTreeMap<usize, Share>,
    /// The same for each position in a process's team, by the process and the first thread to hold it.
    /// The runtime may give a region other threads in each run.
    pub(crate) positions: BTreeMap<(usize, usize), Share>,
    /// The sums, over those runs, of the mean and of the most work of a thread.
    pub(crate) mean_work: f64,
    pub(crate) most_work: f64,
}

/// What one thread did. Times are in seconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct ThreadMeasures {
    pub(crate) constructs: BTreeMap<Construct, Statistics>,
    /// Its work in each implicit task.
    pub(crate) work: Statistics,
    /// The times between its outermost regions: serial if it starts them, and otherwise idle.
    pub(crate) between: Statistics,
    pub(crate) is_master: bool,
    /// When it first entered a region, and last left one.
    pub(crate) first: Option<Nanos>,
    pub(crate) last: Option<Nanos>,
    pub(crate) requested_threads: Statistics,
    pub(crate) fork_arguments: Statistics,
    /// Whether it called GCC's entry points, for which the compiler inlines several constructs.
    pub(crate) uses_gomp: bool,
}

/// The totals of a run.
#[derive(Debug, Default)]
pub(crate) struct Measures {
    pub(crate) regions: BTreeMap<(World, Region), RegionMeasures>,
    pub(crate) threads: BTreeMap<usize, ThreadMeasures>,
    /// How often nothing showed which of several teams a worker was in.
    pub(crate) guessed_workers: u64,
}

impl Share {
    fn add(&mut self, other: Self) {
        (self.work, self.wait) = (self.work + other.work, self.wait + other.wait);
    }
}

impl RegionMeasures {
    /// Adds the runs of the same region that were started in another way.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.largest_team = self.largest_team.max(other.largest_team);
        self.has_unmeasured_runs |= other.has_unmeasured_runs;
        self.time += other.time;
        self.mean_work += other.mean_work;
        self.most_work += other.most_work;
        for (&thread, &share) in &other.threads {
            self.threads.entry(thread).or_default().add(share);
        }
        for (&position, &share) in &other.positions {
            self.positions.entry(position).or_default().add(share);
        }
    }

    /// Adds one run in a process, given its length and each thread's work.
    pub(crate) fn add(&mut self, process: usize, time: f64, works: &BTreeMap<usize, f64>) {
        self.time += time;
        let known =
            self.positions.range((process, 0)..(process + 1, 0)).map(|(&(_, first), _)| first);
        let mut free = Vec::from_iter(known.filter(|first| !works.contains_key(first))).into_iter();
        for (&thread, &work) in works {
            let share = Share { work, wait: (time - work).max(0.0) };
            let is_first = self.positions.contains_key(&(process, thread));
            let first = if is_first { thread } else { free.next().unwrap_or(thread) };
            self.threads.entry(thread).or_default().add(share);
            self.positions.entry((process, first)).or_default().add(share);
        }
        self.mean_work += works.values().sum::<f64>() / works.len().max(1) as f64;
        self.most_work += works.values().copied().fold(0.0, f64::max);
    }
}
