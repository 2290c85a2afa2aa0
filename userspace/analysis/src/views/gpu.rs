//! GPU kernels, copies, synchronization and other calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Table;
pub use crate::gpu::Kind;
use crate::gpu::{Ledger, Timing};
use crate::{Error, Frame, Run};

/// The launches of one kernel in one shape, or the calls of one function.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// What they are.
    pub kind: Kind,
    /// The kernel, or else the function.
    pub name: String,
    /// The number of calls, whether or not they failed.
    pub count: u64,
    /// How many returned an error.
    pub failed: u64,
    /// What they copied, set or allocated. A call that failed or was captured did nothing.
    pub bytes: Option<u64>,
    /// The blocks in each direction.
    pub grid: Option<[u64; 3]>,
    /// The threads of a block.
    pub block: Option<[u64; 3]>,
    /// The wall time of the calls.
    pub host_s: f64,
    /// The time on the device if `timing` is `measured`, and otherwise an upper bound on it.
    pub device_s: Option<f64>,
    /// `measured` or `estimated`, unless nothing reached a device.
    pub timing: Option<&'static str>,
    /// The function.
    pub call: String,
    /// The errors that it returned.
    pub errors: Vec<i64>,
    /// How many went into a graph during stream capture, and so did not run.
    pub captured: u64,
    /// What they asked to copy, set or allocate, whether or not they did.
    pub requested_bytes: Option<u64>,
    /// How many were seen only in part.
    pub partial: u64,
    /// A kernel's dynamic shared memory.
    pub shared_bytes: Option<u64>,
    /// Which way a copy goes, if its call says.
    pub direction: Option<&'static str>,
    /// The devices that it ran on, where known.
    pub devices: Vec<i64>,
    /// The number of streams that it ran in, over all processes.
    pub streams: usize,
    /// For an allocation, the most that one process held at once by all such calls.
    pub peak_bytes: Option<u64>,
    /// The stack that made most of the calls, outermost first.
    pub frames: Vec<Arc<Frame>>,
}

#[derive(Default)]
struct OnDevice {
    ns: u64,
    is_estimated: bool,
    /// For each stream, how far its work is counted. Bounds overlap, and a stream does one thing at a time.
    counted: FxHashMap<usize, Nanos>,
}

/// By kind, and within it by time.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    Ok(of_ledger(run, &Ledger::of(run)?))
}

pub(crate) fn of_ledger(run: &Run, ledger: &Ledger<'_>) -> Table<Row> {
    let mut on_device = FxHashMap::<usize, OnDevice>::default();
    for (_, work) in ledger.selected_works() {
        let total = on_device.entry(work.operation).or_default();
        let counted = total.counted.entry(work.stream).or_default();
        let start =
            if work.timing == Timing::Measured { work.start } else { work.start.max(*counted) };
        total.ns = total.ns.saturating_add(work.end.since(start).0);
        *counted = work.end.max(*counted);
        total.is_estimated |= work.timing != Timing::Measured;
    }
    let peak = ledger.peak();
    let used =
        ledger.operations.iter().enumerate().filter(|(_, (_, totals))| totals.calls.count > 0);
    let rows = used.map(|(index, (operation, totals))| {
        let on_device = on_device.get(&index);
        let streams = on_device.iter().flat_map(|total| total.counted.keys());
        let devices: BTreeSet<_> = streams
            .clone()
            .filter_map(|&stream| ledger.queues.streams[stream].device.number())
            .collect();
        Row {
            kind: operation.kind,
            name: operation.name().into(),
            count: totals.calls.count,
            failed: totals.failed,
            bytes: totals.requested_bytes.and(totals.bytes.total()),
            grid: operation.grid,
            block: operation.block,
            host_s: totals.calls.time_s,
            device_s: on_device.map(|total| Nanos(total.ns).seconds()),
            timing: on_device
                .map(|total| if total.is_estimated { "estimated" } else { "measured" }),
            call: operation.call.into(),
            errors: totals.errors.iter().copied().collect(),
            captured: totals.captured,
            requested_bytes: totals.requested_bytes.and_then(|bytes| bytes.total()),
            partial: totals.calls.partial,
            shared_bytes: operation.shared_bytes,
            direction: operation.direction,
            devices: devices.into_iter().collect(),
            streams: streams.count(),
            peak_bytes: peak.filter(|_| totals.allocates).map(|(_, bytes)| bytes),
            frames: run.frames_of(
                totals.stacks.iter().max_by_key(|(_, count)| **count).map(|(&stack, _)| stack),
            ),
        }
    });
    let mut rows: Vec<_> = rows.collect();
    let time = |row: &Row| row.device_s.unwrap_or(row.host_s);
    rows.sort_by(|a, b| a.kind.cmp(&b.kind).then(time(b).total_cmp(&time(a))));
    let partial = rows.iter().map(|row| row.partial).sum();
    let mut table = Table::of_set("gpu", "gpu", run, rows, partial);
    table.notes.extend(ledger.notes());
    table
}
