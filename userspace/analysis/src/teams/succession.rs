//! Threads or processes that run one after another count as one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use bprof_recording::Nanos;

/// The next thread can begin a moment before the exit of the one that it waited for is reported.
const MAX_OVERLAP_NS: u64 = 1_000_000;

/// Adds each of `items` to the first one before it that has ended. What is left is as many as were
/// ever alive at once, in the order of their starts.
pub(crate) fn join<T>(
    mut items: Vec<T>,
    life: impl Fn(&T) -> Range<Nanos>,
    add: impl Fn(&mut T, T),
) -> Vec<T> {
    items.sort_by_cached_key(|item| life(item).start);
    let mut joined = Vec::new();
    let (mut alive, mut ended) = (BinaryHeap::new(), BinaryHeap::new());
    for item in items {
        let Range { start, end } = life(&item);
        let begun = Nanos(start.0 + MAX_OVERLAP_NS.min(end.since(start).0 / 2));
        while let Some(&Reverse((_, index))) =
            alive.peek().filter(|Reverse((end, _))| *end <= begun)
        {
            alive.pop();
            ended.push(Reverse(index));
        }
        let index = ended.pop().map_or(joined.len(), |Reverse(index)| index);
        match joined.get_mut(index) {
            Some(earlier) => add(earlier, item),
            None => joined.push(item),
        }
        alive.push(Reverse((end, index)));
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn as_many_are_left_as_ran_at_once() {
        let seconds = [(0, 9), (1, 2), (1, 4), (3, 5), (4, 6), (7, 8)].map(|life| vec![life]);
        let at = |second: u64| Nanos(second * 1_000_000_000);
        let joined = join(seconds.into(), |it| at(it[0].0)..at(it[0].1), Vec::extend);
        assert_eq!(joined, [vec![(0, 9)], vec![(1, 2), (3, 5), (7, 8)], vec![(1, 4), (4, 6)]]);
    }
}
