//! The views. The fields of each row are the keys of its JSON, which scripts rely on.

pub mod categories;
pub mod counters;
pub mod efficiency;
pub mod findings;
pub mod flame;
pub mod functions;
pub mod gpu;
pub mod gpu_work;
pub mod io;
pub mod jobs;
pub mod libraries;
pub mod load;
pub mod mpi;
pub mod openmp;
pub mod openmp_stats;
pub mod over_time;
pub mod sites;
pub mod stacks;
pub mod summary;
mod traced;
pub mod tree;
pub mod waits;
pub mod whereabouts;
pub mod worlds;

use serde::Serialize;

use crate::{Run, notes};
pub use traced::Traced;

/// The rows of one view, and what to know when reading them.
#[derive(Clone, Debug, Serialize)]
pub struct Table<R> {
    /// The view's name.
    pub view: &'static str,
    /// Whatever limits the figures.
    pub notes: Vec<String>,
    /// The rows, the most important first unless they form a tree.
    pub rows: Vec<R>,
}

impl<R> Table<R> {
    fn of_samples(view: &'static str, run: &Run, rows: Vec<R>) -> Self {
        Self { view, notes: [notes::general(run), notes::sampling(run)].concat(), rows }
    }

    /// `partial` is how many of the calls were seen only in part.
    fn of_calls(view: &'static str, run: &Run, rows: Vec<R>, partial: u64) -> Self {
        let mut notes = [notes::general(run), notes::tracing(run)].concat();
        notes.extend((partial > 0).then(|| format!("Partial calls: {partial}. Their start or end was not seen, so only the time that was seen counts.")));
        Self { view, notes, rows }
    }

    /// For a view of the calls of one probe set.
    fn of_set(view: &'static str, set: &str, run: &Run, rows: Vec<R>, partial: u64) -> Self {
        let mut table = Self::of_calls(view, run, rows, partial);
        table.notes.extend(
            (!run.has_probe_set(set) && table.rows.is_empty())
                .then(|| format!("These calls were not traced; record with --probes {set}.")),
        );
        table
    }
}
