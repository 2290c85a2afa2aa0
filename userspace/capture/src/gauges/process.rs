//! A process's counters.
//!
//! Its totals are summed over its threads, whose exits report their last values. `/proc/PID/io` would
//! be gone by then, and it includes the children that the process has waited for.

use procfs::process::StatM;
use rustc_hash::FxHashMap;

use super::Gauge;
use crate::bpf::types::task_event;
use crate::proc;

/// The name and the unit of each of [`Totals`].
const TOTALS: [(&str, &str); 4] =
    [("cpu_time", "s"), ("page_faults", ""), ("read", "B"), ("written", "B")];

/// What threads have used. One that the kernel does not count is NaN.
#[derive(Clone, Copy, Default)]
struct Totals([f64; 4]);

impl Totals {
    fn of(thread: &task_event) -> Self {
        let bytes = |count: i64| if count < 0 { f64::NAN } else { count as f64 };
        Self([
            thread.cpu_ns as f64 / 1e9,
            thread.page_faults as f64,
            bytes(thread.read_bytes),
            bytes(thread.written_bytes),
        ])
    }

    fn plus(self, other: &Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }
}

/// What the threads of one process have used.
#[derive(Default)]
pub(super) struct Usage {
    /// Each live thread's, when it was last seen.
    threads: FxHashMap<u64, Totals>,
    ended: Totals,
}

impl Usage {
    pub(super) fn update(&mut self, thread: &task_event) {
        self.threads.insert(thread.task, Totals::of(thread));
    }

    pub(super) fn end(&mut self, thread: &task_event) {
        self.threads.remove(&thread.task);
        self.ended = self.ended.plus(&Totals::of(thread));
    }

    pub(super) fn gauges(&self) -> Vec<Gauge> {
        let totals = TOTALS.into_iter().zip(self.threads.values().fold(self.ended, Totals::plus).0);
        let known = totals.filter(|(_, value)| !value.is_nan());
        known.map(|((name, unit), value)| Gauge { name, unit, is_total: true, value }).collect()
    }
}

/// None if the process has gone.
pub(super) fn resident_memory(pid: u32) -> Option<Gauge> {
    let pages = proc::read::<StatM>(pid, "statm")?.resident;
    let value = (pages * procfs::page_size()) as f64;
    (pages > 0).then_some(Gauge { name: "resident_memory", unit: "B", is_total: false, value })
}
