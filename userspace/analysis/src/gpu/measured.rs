//! Matches the times that the HSA runtime reports with the work that was launched.
//!
//! A record does not say what it is of. Within a stream the two come in the same order, so a batch
//! is matched only if their numbers agree and every record lies within its work's bounds.

use std::collections::BTreeMap;
use std::ops::Range;

use bprof_recording::Nanos;

use super::queues::Queues;
use super::{Packet, Timing, Work};

/// How far the runtime's translation of a GPU's clock may be off.
const CLOCK_ERROR: Nanos = Nanos(50_000);

/// When one packet ran.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) process: usize,
    pub(super) times: Range<Nanos>,
    /// The stream whose synchronization asked for it, if one did.
    pub(super) stream: Option<usize>,
}

pub(super) fn apply(queues: &mut Queues, mut records: Vec<Record>) {
    let Queues { streams, works, .. } = queues;
    records.sort_by_key(|record| (record.process, record.times.start, record.times.end));
    records.dedup_by_key(|record| (record.process, record.times.clone()));
    let process_of = |work: &Work| streams[work.stream].process;
    let mut order: Vec<_> = (0..works.len()).filter(|&index| works[index].is_drawn()).collect();
    order.sort_by_key(|&index| (process_of(&works[index]), works[index].start));

    // A batch is work whose bounds overlap.
    let mut rest = order.as_slice();
    while let Some(&first) = rest.first() {
        let (process, start, mut end) =
            (process_of(&works[first]), works[first].start, works[first].end);
        let overlapping = rest.iter().take_while(|&&index| {
            let overlaps = process_of(&works[index]) == process && works[index].start <= end;
            end = if overlaps { end.max(works[index].end) } else { end };
            overlaps
        });
        let batch;
        (batch, rest) = rest.split_at(overlapping.count().max(1));
        let before = |time| {
            records.partition_point(|record| (record.process, middle(record)) < (process, time))
        };
        let during = records.get(before(start)..before(end)).unwrap_or_default();

        let mut by_stream = BTreeMap::<usize, (Vec<usize>, Vec<&Record>)>::new();
        batch
            .iter()
            .for_each(|&index| by_stream.entry(works[index].stream).or_default().0.push(index));
        let only = (by_stream.len() == 1).then_some(works[first].stream);
        for record in during {
            if let Some((_, own)) =
                only.or(record.stream).and_then(|stream| by_stream.get_mut(&stream))
            {
                own.push(record);
            }
        }
        by_stream.into_values().for_each(|(indices, records)| pair(works, indices, &records));
    }
}

fn middle(record: &Record) -> Nanos {
    Nanos(record.times.start.0.midpoint(record.times.end.0))
}

/// A kernel always has a record. An event's marker may, and then so may a copy.
fn pair(works: &mut [Work], mut indices: Vec<usize>, records: &[&Record]) {
    if indices.iter().any(|&index| works[index].packet == Packet::Graph) {
        return;
    }
    for optional in [Packet::Transfer, Packet::Marker] {
        if indices.len() > records.len() {
            indices.retain(|&index| works[index].packet != optional);
        }
    }
    let fits = |(&index, record): (&usize, &&Record)| {
        works[index].start.since(record.times.start) <= CLOCK_ERROR
            && record.times.end.since(works[index].end) <= CLOCK_ERROR
    };
    if indices.len() == records.len() && indices.iter().zip(records).all(fits) {
        for (index, record) in indices.into_iter().zip(records) {
            let Range { start, end } = record.times;
            let start = start.max(works[index].launched).min(end);
            works[index] = Work { start, end, timing: Timing::Measured, ..works[index] };
        }
    }
}
