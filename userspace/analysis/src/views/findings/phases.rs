//! Cuts a run into phases. One begins where a rank or a thread starts, or goes on after a long wait.
//!
//! That is where they synchronize, so time that is saved in one phase does not make up for another.

use std::collections::BTreeSet;
use std::ops::Range;

use super::slices::Slices;
use crate::Run;

/// A thread that has work for less than this share of a slice waits in it.
const IDLE: f64 = 0.1;
/// In a phase with fewer samples of a thread, chance would decide which thread has the most work.
const LEAST_PERIODS: f64 = 10.0;

/// The first slice of every phase but the first. Each of `parties` is some lanes, and waits when all of them do.
pub(super) fn starts(run: &Run, slices: &Slices, parties: &[Range<usize>]) -> Vec<usize> {
    let periods = slices.seconds() * 1e9 / run.header(0).sample_period_ns.max(1) as f64;
    let mut starts = BTreeSet::new();
    for lanes in parties {
        let lives = || lanes.clone().map(|lane| run.life_of(slices.threads[lane]));
        let first = slices.index_of(lives().map(|life| life.start).min().unwrap_or_default());
        let last = slices.index_of(lives().map(|life| life.end).max().unwrap_or_default());
        let busy = (first..=last).map(|slice| {
            let each = lanes.clone().map(|lane| slices.usage(lane, slice..slice + 1).busy());
            (each.fold(0.0, f64::max) / slices.seconds()).min(1.0)
        });
        let ends = ends_of_waits(&busy.collect::<Vec<_>>(), periods, parties.len());
        starts.extend(ends.into_iter().map(|end| first + end).chain([first]));
    }
    let (least, mut previous) = ((LEAST_PERIODS / periods).ceil() as usize, 0);
    let is_far_enough = |&start: &usize| {
        let is_far_enough = start >= previous + least;
        previous = if is_far_enough { start } else { previous };
        is_far_enough
    };
    starts.into_iter().filter(is_far_enough).collect()
}

/// The parts that `starts` cut `whole` into.
pub(super) fn within(whole: Range<usize>, starts: &[usize]) -> impl Iterator<Item = Range<usize>> {
    let [first, end] = [whole.start + 1, whole.end].map(|at| starts.partition_point(|&it| it < at));
    let inner = starts[first..end].iter().copied();
    let ends = inner.clone().chain([whole.end]);
    [whole.start].into_iter().chain(inner).zip(ends).map(|(start, end)| start..end)
}

/// The slices that follow a long wait, given the share of each in which one of several `parties` was busy.
///
/// Short waits can be hit by many samples in a row. A wait is long if chance would give a row of
/// its length less than once in the whole run.
fn ends_of_waits(busy: &[f64], periods_per_slice: f64, parties: usize) -> Vec<usize> {
    let waiting = 1.0 - busy.iter().sum::<f64>() / busy.len() as f64;
    let chances = (parties * busy.len()) as f64;
    let least = (chances.ln() / waiting.recip().ln() / periods_per_slice).max(1.0);
    let (mut ends, mut waited) = (Vec::new(), 0.0);
    for (slice, &busy) in busy.iter().enumerate() {
        ends.extend((busy >= IDLE && waited >= least).then_some(slice));
        waited = if busy < IDLE { waited + 1.0 } else { 0.0 };
    }
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_waits_end_a_phase_and_samples_of_short_ones_do_not() {
        let steps = [[1.0; 20], [0.0; 20], [1.0; 20], [0.0; 20], [1.0; 20]].concat();
        assert_eq!(ends_of_waits(&steps, 2.0, 128), [40, 80]);
        let by_chance = [1.0, 0.0, 0.0, 0.5, 1.0, 0.0, 0.0, 0.0, 1.0, 1.0].repeat(10);
        assert!(ends_of_waits(&by_chance, 2.0, 128).is_empty());
    }

    #[test]
    fn the_parts_cover_the_whole_once() {
        assert_eq!(Vec::from_iter(within(3..9, &[1, 3, 5, 8, 9, 12])), [3..5, 5..8, 8..9]);
    }
}
