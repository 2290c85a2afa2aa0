//! Keeps the slices of each track properly nested. The viewer gives overlapping ones wrong lengths, silently.

use std::ops::Range;

use bprof_recording::Nanos;

/// A lane of overlapping slices is this deep at most.
const MAX_NESTING: usize = 32;
/// How many lanes are tried before the last.
const FIRST_LANES: usize = 8;

/// One thread's own track, whose slices come after those within them.
///
/// Events at one time count in the order of the file, so the packets at the start of a slice that may
/// turn out to be a first child are held back until its parent has begun.
#[derive(Default)]
pub(super) struct Nest {
    /// The runs of siblings whose parents are still to come, outermost first.
    levels: Vec<Siblings>,
}

struct Siblings {
    depth: u32,
    times: Range<Nanos>,
    held: Vec<u8>,
}

impl Nest {
    /// Whether a slice at this depth encloses or follows all so far.
    pub(super) fn accepts(&self, depth: u32, times: &Range<Nanos>) -> bool {
        self.levels.iter().all(|level| {
            match level.depth > depth && level.times.start >= times.start {
                true => level.times.end <= times.end,
                false => level.times.end <= times.start,
            }
        })
    }

    /// Takes the packets that begin and end a slice, and appends those that can go out now.
    pub(super) fn add(
        &mut self,
        depth: u32,
        times: Range<Nanos>,
        (begin, end): (&[u8], &[u8]),
        output: &mut Vec<u8>,
    ) {
        let inner =
            self.levels.split_off(self.levels.partition_point(|level| level.depth <= depth));
        let (earlier, children): (Vec<_>, Vec<_>) =
            inner.into_iter().partition(|level| level.times.start < times.start);
        earlier.into_iter().for_each(|level| output.extend(level.held));
        if self.levels.last().is_none_or(|level| level.depth < depth) {
            self.levels.push(Siblings { depth, times: times.clone(), held: Vec::new() });
        }
        let Some(own) = self.levels.last_mut() else { return };
        own.times.end = times.end;
        let held_children = children.iter().map(|level| (level.times.start, level.held.as_slice()));
        for (time, packets) in
            [(times.start, begin)].into_iter().chain(held_children).chain([(times.end, end)])
        {
            if time == own.times.start { &mut own.held } else { &mut *output }.extend(packets);
        }
    }

    pub(super) fn finish(self, output: &mut Vec<u8>) {
        self.levels.into_iter().for_each(|level| output.extend(level.held));
    }
}

/// Tracks of one name, for slices that may overlap.
#[derive(Default)]
pub(super) struct Lanes {
    /// For each lane, the latest start, and the ends of the slices that are open there.
    lanes: Vec<(Nanos, Vec<Nanos>)>,
}

impl Lanes {
    /// The number of a lane in which this slice follows or lies within all so far.
    pub(super) fn place(&mut self, times: &Range<Nanos>) -> usize {
        let fits = |(latest, ends): &(Nanos, Vec<Nanos>)| {
            let open = ends.partition_point(|&end| end > times.start);
            *latest <= times.start
                && open < MAX_NESTING
                && ends[..open].last().is_none_or(|&outer| times.end <= outer)
        };
        let mut candidates =
            (0..self.lanes.len().min(FIRST_LANES)).chain(self.lanes.len().checked_sub(1));
        let lane = candidates.find(|&lane| fits(&self.lanes[lane])).unwrap_or(self.lanes.len());
        self.lanes.resize_with(self.lanes.len().max(lane + 1), Default::default);
        let (latest, ends) = &mut self.lanes[lane];
        ends.retain(|&end| end > times.start);
        ends.push(times.end);
        *latest = times.start;
        lane
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each slice's packets are its letter, in upper case to begin it. Gives them as the viewer orders them.
    fn ordered(slices: &[(char, u32, u64, u64)]) -> String {
        let (mut nest, mut output) = (Nest::default(), Vec::new());
        for &(name, depth, start, end) in slices {
            assert!(nest.accepts(depth, &(Nanos(start)..Nanos(end))), "{name}");
            let packets = ([start as u8, name.to_ascii_uppercase() as u8], [end as u8, name as u8]);
            nest.add(depth, Nanos(start)..Nanos(end), (&packets.0, &packets.1), &mut output);
        }
        nest.finish(&mut output);
        let mut packets: Vec<_> = output.chunks(2).collect();
        packets.sort_by_key(|packet| packet[0]);
        packets.iter().map(|packet| char::from(packet[1])).collect()
    }

    #[test]
    fn slices_that_begin_together_begin_outermost_first() {
        let slices = [
            ('a', 1, 0, 1),
            ('d', 3, 1, 1),
            ('e', 3, 1, 2),
            ('c', 2, 1, 2),
            ('f', 2, 2, 3),
            ('b', 1, 1, 3),
        ];
        assert_eq!(ordered(&slices), "AaBCDdEecFfb");
    }

    #[test]
    fn slices_that_cross_get_other_lanes() {
        let mut nest = Nest::default();
        nest.add(1, Nanos(5)..Nanos(9), (&[], &[]), &mut Vec::new());
        assert!(!nest.accepts(1, &(Nanos(2)..Nanos(7))));
        let mut lanes = Lanes::default();
        assert_eq!(
            [(0, 9), (1, 9), (2, 12), (9, 10)]
                .map(|(start, end)| lanes.place(&(Nanos(start)..Nanos(end)))),
            [0, 0, 1, 0]
        );
    }
}
