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

impl RegionMeasures {
    /// Adds the runs of the same region that were started in another way.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.largest_team = self.largest_team.max(other.largest_team);
        self.has_unmeasured_runs |= other.has_unmeasured_runs;
        self.time += other.time;
        self.mean_work += other.mean_work;
        self.most_work += other.most_work;
        for (&thread, more) in &other.threads {
            let share = self.threads.entry(thread).or_default();
            (share.work, share.wait) = (share.work + more.work, share.wait + more.wait);
        }
    }

    /// Adds one run, given its length and each thread's work.
    pub(crate) fn add(&mut self, time: f64, works: &[(usize, f64)]) {
        self.time += time;
        for &(thread, work) in works {
            let share = self.threads.entry(thread).or_default();
            (share.work, share.wait) = (share.work + work, share.wait + (time - work).max(0.0));
        }
        self.mean_work +=
            works.iter().map(|(_, work)| work).sum::<f64>() / works.len().max(1) as f64;
        self.most_work += works.iter().map(|&(_, work)| work).fold(0.0, f64::max);
    }
}
