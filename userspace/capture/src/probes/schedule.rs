//! When each process is next to be looked at.

use std::collections::BTreeSet;
use std::time::Instant;

use bprof_recording::ProcessId;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Schedule {
    times: FxHashMap<ProcessId, Instant>,
    in_order: BTreeSet<(Instant, ProcessId)>,
}

impl Schedule {
    pub(super) fn first(&self) -> Option<(Instant, ProcessId)> {
        self.in_order.first().copied()
    }

    pub(super) fn set(&mut self, process: ProcessId, time: Instant) {
        self.cancel(process);
        self.times.insert(process, time);
        self.in_order.insert((time, process));
    }

    /// Keeps the process's time if that is earlier.
    pub(super) fn set_at_latest(&mut self, process: ProcessId, time: Instant) {
        self.set(process, self.times.get(&process).map_or(time, |&old| old.min(time)));
    }

    pub(super) fn cancel(&mut self, process: ProcessId) {
        if let Some(time) = self.times.remove(&process) {
            self.in_order.remove(&(time, process));
        }
    }
}
