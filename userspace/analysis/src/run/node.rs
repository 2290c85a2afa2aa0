//! Reads one recording's tables, and counts its samples.

use std::collections::BTreeMap;
use std::ops::Range;

use bprof_recording::{
    self as recording, Allowance, Chunk, Completeness, Ending, Nanos, StackId, Wait,
};
use rustc_hash::FxHashMap;

use super::{Error, Source, WaitTotals, limits};

/// One recording, with the ids that it came with.
pub(super) struct Recorded {
    pub(super) source: Source,
    /// What there was before it was read.
    pub(super) allowance: Allowance,
    pub(super) ending: Ending,
    pub(super) chunks: usize,
    /// By thread, whatever the selected time.
    pub(super) all_samples: FxHashMap<u32, u64>,
    /// The tables of all chunks, joined.
    pub(super) tables: Chunk,
    pub(super) processes: BTreeMap<u32, recording::Process>,
    pub(super) threads: BTreeMap<u32, recording::Thread>,
    pub(super) samples: FxHashMap<(u32, StackId, Completeness), u64>,
    /// The same key, and whether the thread was runnable.
    pub(super) waits: FxHashMap<(u32, StackId, Completeness, bool), WaitTotals>,
    pub(super) probe_costs: FxHashMap<u32, u64>,
    /// How long each thread was paused within the selected time.
    pub(super) pauses: FxHashMap<u32, u64>,
    /// By thread, stack and event.
    pub(super) counts: FxHashMap<(u32, StackId, u32), f64>,
}

pub(super) fn read(
    source: Source,
    window: Range<Nanos>,
    allowance: &mut Allowance,
) -> Result<Recorded, Error> {
    let (tables, processes, threads, samples, waits, probe_costs, pauses, counts) =
        Default::default();
    let mut recorded = Recorded {
        source: source.clone(),
        allowance: *allowance,
        ending: Ending::CutShort,
        chunks: 0,
        all_samples: FxHashMap::default(),
        tables,
        processes,
        threads,
        samples,
        waits,
        probe_costs,
        pauses,
        counts,
    };
    recorded.ending = source.read(usize::MAX, allowance, |chunk| recorded.add(chunk, &window))?;
    if recorded.chunks == 0 { Err(Error::Empty(source.path())) } else { Ok(recorded) }
}

fn part_within(window: &Range<Nanos>, start: Nanos, length_ns: u64) -> u64 {
    Nanos(start.0.saturating_add(length_ns)).min(window.end).since(start.max(window.start)).0
}

impl Recorded {
    fn add(&mut self, mut chunk: Chunk, window: &Range<Nanos>) {
        self.chunks += 1;
        limits::shorten_names(&mut chunk);
        for samples in &chunk.samples {
            *self.all_samples.entry(samples.thread).or_default() += samples.iter().count() as u64;
            for sample in samples.iter().filter(|sample| window.contains(&sample.time)) {
                *self
                    .samples
                    .entry((samples.thread, sample.stack, sample.completeness))
                    .or_default() += 1;
            }
        }
        for waits in &chunk.waits {
            for Wait { sample, duration, is_runnable, is_estimated, is_continued } in waits.iter() {
                let ns = part_within(window, sample.time, duration.0);
                if ns > 0 {
                    let totals = self
                        .waits
                        .entry((waits.thread(), sample.stack, sample.completeness, is_runnable))
                        .or_default();
                    totals.count += u64::from(!is_continued && sample.time >= window.start);
                    totals.ns = totals.ns.saturating_add(ns);
                    totals.estimated_ns =
                        totals.estimated_ns.saturating_add(if is_estimated { ns } else { 0 });
                }
            }
        }
        for count in chunk.counts.iter().filter(|count| window.contains(&Nanos(count.time_ns))) {
            *self.counts.entry((count.thread, StackId(count.stack), count.event)).or_default() +=
                count.weight as f64;
        }
        for calls in &chunk.calls {
            let cost = self.probe_costs.entry(calls.thread).or_default();
            *cost = cost.saturating_add(calls.cost_ns);
        }
        for pause in &chunk.pauses {
            let ns = self.pauses.entry(pause.thread).or_default();
            *ns = ns.saturating_add(part_within(window, Nanos(pause.start_ns), pause.length_ns));
        }
        self.processes.extend(chunk.processes.into_iter().map(|process| (process.id, process)));
        self.threads.extend(chunk.threads.into_iter().map(|thread| (thread.id, thread)));
        let tables = &mut self.tables;
        tables.header = tables.header.take().or(chunk.header);
        tables.progress = chunk.progress.or(tables.progress);
        tables.strings.extend(chunk.strings);
        tables.modules.extend(chunk.modules);
        tables.location_modules.extend(chunk.location_modules);
        tables.location_offsets.extend(chunk.location_offsets);
        tables.stack_callers.extend(chunk.stack_callers);
        tables.stack_locations.extend(chunk.stack_locations);
        tables.symbols.extend(chunk.symbols);
        tables.loads.extend(chunk.loads);
        tables.functions.extend(chunk.functions);
        tables.notices.extend(chunk.notices);
        tables.tickets.extend(chunk.tickets);
        tables.series.extend(chunk.series);
        tables.maps.extend(chunk.maps);
        tables.routines.extend(chunk.routines);
        if !chunk.perf_events.is_empty() {
            tables.perf_events = chunk.perf_events;
        }
    }
}
