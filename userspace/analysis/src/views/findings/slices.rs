//! Each working thread's time, in equal slices of the run.

use std::ops::{Add, Range};

use bprof_recording::Nanos;

use super::activity::{Activity, State};
use super::change::{Change, Portion};
use super::{Facts, span_of};
use crate::Error;

/// A slice of two sampling periods has a sample of every thread that runs throughout it.
const LEAST_PERIODS: u64 = 2;
const MOST_SLICES: usize = 4000;
/// The slices are made longer until they fit in this.
const MOST_BYTES: usize = 24 << 20;

/// Seconds outside parallel regions, and within them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Split {
    pub(super) serial: f64,
    pub(super) parallel: f64,
}

/// One thread's time in some slices, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// The time that it would need with a CPU of its own, and no other thread to wait for.
    pub(super) work: Split,
    /// The part of that which needs a CPU.
    pub(super) cpu: Split,
    /// Short of a CPU while it had work.
    pub(super) delayed: f64,
    /// Short of a CPU, and on one, in any code.
    pub(super) runnable: f64,
    pub(super) running: f64,
    /// Waiting in OpenMP's runtime.
    pub(super) openmp: f64,
}

/// The tables. A lane is the index of a thread in `threads`.
pub(super) struct Slices {
    pub(super) threads: Vec<usize>,
    pub(super) count: usize,
    start: Nanos,
    length_ns: u64,
    /// By lane and slice.
    usage: Vec<Usage>,
    /// For each change, the time in its portion, by lane and slice.
    portions: Vec<Vec<Split>>,
}

/// A portion, with the groups of the stacks that have been met: on a CPU, and blocked.
struct Grouped<'a> {
    portion: &'a Portion<'a>,
    groups: Vec<[Option<Option<u32>>; 2]>,
}

impl Slices {
    /// Reads the samples and waits of `threads` again, since the run has only their totals.
    pub(super) fn read(
        facts: &Facts<'_>,
        threads: Vec<usize>,
        changes: &[&Change<'_>],
    ) -> Result<Self, Error> {
        let run = facts.run;
        let span = span_of(run, threads.iter().copied());
        let span_ns = span.end.since(span.start).0;
        let slice_bytes = threads.len() * (size_of::<Usage>() + changes.len() * size_of::<Split>());
        let count = (span_ns / (LEAST_PERIODS * run.header(0).sample_period_ns).max(1)) as usize;
        let count = count.min(MOST_SLICES).min(MOST_BYTES / slice_bytes.max(1)).max(1);
        let mut lanes = vec![None; run.threads.len()];
        threads.iter().enumerate().for_each(|(lane, &thread)| lanes[thread] = Some(lane));
        let cells = threads.len() * count;
        let mut slices = Self {
            count,
            start: span.start,
            length_ns: span_ns.div_ceil(count as u64).max(1),
            usage: vec![Usage::default(); cells],
            portions: vec![vec![Split::default(); cells]; changes.len()],
            threads,
        };
        let grouped = |portion| Grouped { portion, groups: vec![[None; 2]; run.stacks.len() + 1] };
        let mut portions: Vec<_> = changes.iter().map(|it| it.portion().map(grouped)).collect();
        // A thread cannot wait for longer than the run, and an altered file must not cost more.
        let mut unspent_ns = vec![span_ns; slices.threads.len()];
        for node in &run.nodes {
            let lane_of = |id| lanes[node.thread(id)?];
            node.each_chunk(|chunk| {
                for samples in &chunk.samples {
                    let Some(lane) = lane_of(samples.thread) else { continue };
                    for sample in samples.iter().filter(|sample| span.contains(&sample.time)) {
                        let place = (lane, slices.index_of(sample.time));
                        let what = (node.stack(sample.stack.0), State::Running);
                        slices.add(facts, &mut portions, place, what, node.header.sample_period_ns);
                    }
                }
                for waits in &chunk.waits {
                    let Some(lane) = lane_of(waits.thread()) else { continue };
                    for wait in waits.iter() {
                        let state = if wait.is_runnable { State::Runnable } else { State::Blocked };
                        let what = (node.stack(wait.sample.stack.0), state);
                        let end = wait.sample.time.0.saturating_add(wait.duration.0);
                        let (mut from, end) =
                            (wait.sample.time.max(span.start).0, end.min(span.end.0));
                        while from < end && unspent_ns[lane] > 0 {
                            let into_slice = (from - span.start.0) % slices.length_ns;
                            let ns = (slices.length_ns - into_slice).min(end - from);
                            let place = (lane, slices.index_of(Nanos(from)));
                            slices.add(facts, &mut portions, place, what, ns);
                            unspent_ns[lane] = unspent_ns[lane].saturating_sub(ns);
                            from += ns;
                        }
                    }
                }
            })?;
        }
        Ok(slices)
    }

    fn add(
        &mut self,
        facts: &Facts<'_>,
        portions: &mut [Option<Grouped<'_>>],
        (lane, slice): (usize, usize),
        (stack, state): (Option<u32>, State),
        ns: u64,
    ) {
        let (thread, cell) = (self.threads[lane], lane * self.count + slice);
        let (activity, is_in_region) = facts.activities.of(stack, state);
        let (usage, seconds) = (&mut self.usage[cell], Nanos(ns).seconds());
        // A thread of the program's own that sleeps is a helper between two of its rounds.
        let is_helper = facts.run.threads[thread].number > 0 && !is_in_region;
        match (activity, state) {
            (Activity::OpenMp, _) => usage.openmp += seconds,
            (Activity::Waiting, _) => {}
            (Activity::Sleep, _) if is_helper => {}
            (Activity::Gpu, _) | (_, State::Blocked) => *usage.work.part(is_in_region) += seconds,
            (_, State::Runnable) => usage.delayed += seconds,
            (_, State::Running) => {
                *usage.work.part(is_in_region) += seconds;
                *usage.cpu.part(is_in_region) += seconds;
            }
        }
        match state {
            State::Running => usage.running += seconds,
            State::Runnable => return usage.runnable += seconds,
            State::Blocked => {}
        }
        for (grouped, cells) in portions.iter_mut().zip(&mut self.portions) {
            let Some(Grouped { portion, groups }) = grouped else { continue };
            let known = &mut groups[stack.map_or(0, |stack| stack as usize + 1)];
            let group = known[usize::from(state == State::Blocked)]
                .get_or_insert_with(|| (portion.group_of)(stack, state).map(|group| group as u32));
            let share = group.and_then(|group| portion.shares.get(&(thread, group as usize)));
            *cells[cell].part(is_in_region) += seconds * share.unwrap_or(&0.0);
        }
    }

    /// The slice that a moment is in, or the nearest.
    pub(super) fn index_of(&self, time: Nanos) -> usize {
        ((time.since(self.start).0 / self.length_ns) as usize).min(self.count - 1)
    }

    /// The length of one.
    pub(super) fn seconds(&self) -> f64 {
        Nanos(self.length_ns).seconds()
    }

    pub(super) fn usage(&self, lane: usize, slices: Range<usize>) -> Usage {
        self.usage[lane * self.count..][slices].iter().fold(Usage::default(), |sum, &it| sum + it)
    }

    /// The time in the portion of the change with this index.
    pub(super) fn portion(&self, change: usize, lane: usize, slices: Range<usize>) -> Split {
        let cells = &self.portions[change][lane * self.count..][slices];
        cells.iter().fold(Split::default(), |sum, &it| sum + it)
    }
}

impl Split {
    pub(super) fn total(self) -> f64 {
        self.serial + self.parallel
    }

    fn part(&mut self, is_in_region: bool) -> &mut f64 {
        if is_in_region { &mut self.parallel } else { &mut self.serial }
    }
}

impl Usage {
    /// The time in which it had work, whether or not it had a CPU.
    pub(super) fn busy(&self) -> f64 {
        self.work.total() + self.delayed
    }
}

impl Add for Split {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { serial: self.serial + other.serial, parallel: self.parallel + other.parallel }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            work: self.work + other.work,
            cpu: self.cpu + other.cpu,
            delayed: self.delayed + other.delayed,
            runnable: self.runnable + other.runnable,
            running: self.running + other.running,
            openmp: self.openmp + other.openmp,
        }
    }
}
