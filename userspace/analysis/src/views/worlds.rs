//! The MPI worlds of a run: one for each launch, and for each `MPI_Comm_spawn`.

use std::collections::BTreeSet;

use bprof_recording::Nanos;
use serde::Serialize;

use super::{Table, summary};
use crate::Run;

/// One MPI_COMM_WORLD.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// Its number, which `--world` takes.
    pub world: u32,
    /// Its program that used the most CPU time.
    pub program: Option<String>,
    /// How many of its ranks were recorded.
    pub ranks: usize,
    /// How many it has, if its launcher said so.
    pub size: Option<u32>,
    /// The nodes that those ran on.
    pub nodes: usize,
    /// When the first of them began.
    pub start_s: f64,
    /// When the last ended.
    pub end_s: f64,
    /// Their CPU time.
    pub cpu_s: f64,
    /// The Slurm job of its lowest rank.
    pub job: Option<String>,
    /// The step of that.
    pub step: Option<String>,
}

/// Those that were alive in the selected time, in the order in which they began.
pub fn compute(run: &Run) -> Table<Row> {
    let (mut processes, busy) = (run.selected_processes(), summary::cpu_by_thread(run));
    processes.retain(|process| process.record.rank.is_some());
    let rows = processes.chunk_by(|a, b| a.world == b.world).filter_map(|processes| {
        let threads = || processes.iter().flat_map(|process| &process.selected_threads);
        let lives = || threads().map(|&thread| run.life_of(thread)).filter(|life| !life.is_empty());
        let (first, job) = (processes[0], processes[0].record.job.as_ref());
        Some(Row {
            world: first.world.number().unwrap_or(0),
            program: summary::busiest_of(processes, &busy),
            ranks: processes.chunk_by(|a, b| a.record.rank == b.record.rank).count(),
            size: first.record.world_size,
            nodes: processes
                .iter()
                .map(|process| &run.header(process.node).host)
                .collect::<BTreeSet<_>>()
                .len(),
            start_s: lives().map(|life| life.start).min()?.seconds(),
            end_s: lives().map(|life| life.end).max()?.seconds(),
            cpu_s: Nanos(threads().map(|&thread| busy[thread]).sum()).seconds(),
            job: job.map(|job| job.id.clone()),
            step: job.map(|job| job.step.clone()).filter(|step| !step.is_empty()),
        })
    });
    Table::of_samples("worlds", run, rows.collect())
}
