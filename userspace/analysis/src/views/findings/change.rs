//! What following a finding's advice would do to the threads' times.

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use super::activity::State;
use crate::{Run, World};

/// Gives the group that time at a stack is in, if it is in any.
type Grouping<'a> = Box<dyn Fn(Option<u32>, State) -> Option<usize> + 'a>;

/// A change to the program, or to how it is run.
pub(super) enum Change<'a> {
    /// Some work is no longer done.
    Remove(Portion<'a>),
    /// Some work moves to threads of its process that were waiting, and still needs a CPU.
    Parallelize(Portion<'a>),
    /// Some of the time in MPI is saved, by all ranks of a world at once.
    CutLatency(Portion<'a>),
    /// In each of these worlds, what this rank does more than the mean is shared out.
    Balance(Vec<(World, u32)>),
    /// Each thread gets a CPU, or with `is_within_node` may use all of its node's.
    AddCpus { is_within_node: bool },
}

/// A part of some threads' time, which is known by its stacks.
pub(super) struct Portion<'a> {
    pub(super) group_of: Grouping<'a>,
    /// By thread and group, from 0 to 1.
    pub(super) shares: FxHashMap<(usize, usize), f64>,
}

impl Change<'_> {
    pub(super) fn portion(&self) -> Option<&Portion<'_>> {
        match self {
            Self::Remove(portion) | Self::Parallelize(portion) | Self::CutLatency(portion) => {
                Some(portion)
            }
            Self::Balance(_) | Self::AddCpus { .. } => None,
        }
    }
}

impl<'a> Portion<'a> {
    /// One with no share of any thread's time yet.
    pub(super) fn grouped(group_of: impl Fn(Option<u32>, State) -> Option<usize> + 'a) -> Self {
        Self { group_of: Box::new(group_of), shares: FxHashMap::default() }
    }

    /// The same, with all the stacks that it `includes` in one group.
    pub(super) fn of(includes: impl Fn(Option<u32>, State) -> bool + 'a) -> Self {
        Self::grouped(move |stack, state| includes(stack, state).then_some(0))
    }

    /// The seconds that each thread spent in each group, whatever its share.
    pub(super) fn totals(&self, run: &Run) -> FxHashMap<(usize, usize), f64> {
        let running = run.samples.iter().map(|it| (it.thread, it.stack, State::Running, it.ns));
        let blocked = run.waits.iter().filter(|it| !it.is_runnable);
        let blocked = blocked.map(|it| (it.thread, it.stack, State::Blocked, it.totals.ns));
        let (mut totals, mut groups) = (FxHashMap::default(), FxHashMap::default());
        for (thread, stack, state, ns) in running.chain(blocked) {
            let group = groups
                .entry((stack, state == State::Blocked))
                .or_insert_with(|| (self.group_of)(stack, state));
            if let Some(group) = *group {
                *totals.entry((thread, group)).or_default() += Nanos(ns).seconds();
            }
        }
        totals
    }

    /// Takes from each thread of `totals` the share that `share_of` gives for it and the group.
    pub(super) fn with_shares(
        mut self,
        totals: &FxHashMap<(usize, usize), f64>,
        share_of: impl Fn(usize, usize) -> f64,
    ) -> Self {
        let shares =
            totals.keys().map(|&(thread, group)| ((thread, group), share_of(thread, group)));
        self.shares = shares
            .filter(|&(_, share)| share > 0.0)
            .map(|(key, share)| (key, share.min(1.0)))
            .collect();
        self
    }
}
