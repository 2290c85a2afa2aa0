//! What is known of OpenMP's threads before their calls are replayed.

use std::collections::BTreeSet;

/// It is filled in as a run is opened.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// The threads that the runtime started for itself.
    pub(super) helpers: BTreeSet<usize>,
}

impl Survey {
    /// Whether a thread is one of libomp's hidden helpers, which run `target nowait` tasks. Those
    /// that ran none are not selected.
    #[allow(dead_code)]
    pub(crate) fn is_helper(&self, thread: usize) -> bool {
        self.helpers.contains(&thread)
    }
}
