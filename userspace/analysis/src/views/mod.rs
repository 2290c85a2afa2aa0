//! The views. The fields of each row are the keys of its JSON, which scripts rely on.

pub mod categories;
pub mod functions;
pub mod libraries;
pub mod stacks;
pub mod summary;
pub mod tree;

use serde::Serialize;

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
    fn of_samples(view: &'static str, run: &crate::Run, rows: Vec<R>) -> Self {
        Self {
            view,
            notes: [crate::notes::general(run), crate::notes::sampling(run)].concat(),
            rows,
        }
    }

    fn of_calls(view: &'static str, run: &crate::Run, rows: Vec<R>) -> Self {
        Self {
            view,
            notes: [crate::notes::general(run), crate::notes::tracing(run)].concat(),
            rows,
        }
    }
}

fn partial_note(calls: u64) -> Option<String> {
    (calls > 0).then(|| format!("Partial calls: {calls}. Their start or end was not seen, so only the time that was seen counts."))
}
