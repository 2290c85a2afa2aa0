//! Each kernel and copy, on the track of its device and stream.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Table;
use crate::gpu::{Kind, Ledger};
use crate::{Error, Frame, Run, World};

/// One kernel, graph, copy or memset that reached a stream.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The MPI world of its process.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// The rank of its process.
    pub rank: Option<u32>,
    /// The pid of its process.
    pub pid: u32,
    /// Its device, as the process numbers them.
    pub device: Option<i64>,
    /// Its stream.
    pub stream: Arc<str>,
    /// `kernel` or `copy`.
    pub kind: Kind,
    /// The kernel, or else the function.
    pub name: Arc<str>,
    /// When it began if `timing` is `measured`, and otherwise the earliest that it can have.
    pub start_s: f64,
    /// When it ended, or the latest that it can have.
    pub end_s: f64,
    /// `measured` or `estimated`.
    pub timing: &'static str,
    /// What it copied or set.
    pub bytes: Option<u64>,
    /// The number of the thread that launched it.
    pub thread: u32,
    /// That thread's stack, outermost first.
    pub frames: Arc<[Arc<Frame>]>,
}

/// By process, device and stream, and then in stream order.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    Ok(of_ledger(run, &Ledger::of(run)?))
}

pub(crate) fn of_ledger(run: &Run, ledger: &Ledger<'_>) -> Table<Row> {
    let mut works: Vec<_> = ledger.selected_works().map(|(_, work)| work).collect();
    works.sort_by_key(|work| {
        let stream = &ledger.queues.streams[work.stream];
        (run.processes[stream.process].order(), stream.process, stream.device.number(), work.stream)
    });
    let names: Vec<Arc<str>> =
        ledger.operations.iter().map(|(operation, _)| operation.name().into()).collect();
    let (mut stacks, mut streams) =
        (FxHashMap::<_, Arc<[_]>>::default(), FxHashMap::<_, Arc<str>>::default());
    let rows = works.into_iter().map(|work| Row {
        world: run.process_of(work.thread).world,
        rank: run.process_of(work.thread).record.rank,
        pid: run.process_of(work.thread).record.pid,
        device: ledger.queues.streams[work.stream].device.number(),
        stream: streams
            .entry(work.stream)
            .or_insert_with(|| ledger.stream_title(work.stream).into())
            .clone(),
        kind: ledger.operations[work.operation].0.kind,
        name: names[work.operation].clone(),
        start_s: work.start.seconds(),
        end_s: work.end.seconds(),
        timing: work.timing_name(),
        bytes: work.bytes,
        thread: run.threads[work.thread].number,
        frames: stacks
            .entry(work.stack)
            .or_insert_with(|| run.frames_of(work.stack).into())
            .clone(),
    });
    let mut table = Table::of_set("gpu-work", "gpu", run, rows.collect(), 0);
    table.notes.extend(ledger.notes());
    table
}
