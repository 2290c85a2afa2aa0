//! A process's counters.

use procfs::process::{Io, Stat};

use super::Gauge;
use crate::proc;

/// None if the process has gone.
pub(super) fn read(pid: u32) -> Vec<Gauge> {
    let total = |name, unit, value| Gauge { name, unit, is_total: true, value };
    let mut gauges = Vec::new();
    if let Some(stat) = proc::read::<Stat>(pid, "stat").filter(|stat| stat.rss > 0) {
        let cpu = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
        let resident = (stat.rss * procfs::page_size()) as f64;
        gauges.extend([
            total("cpu_time", "s", cpu),
            total("page_faults", "", (stat.minflt + stat.majflt) as f64),
            Gauge { name: "resident_memory", unit: "B", is_total: false, value: resident },
        ]);
    }
    if let Some(io) = proc::read::<Io>(pid, "io") {
        gauges
            .extend([total("read", "B", io.rchar as f64), total("written", "B", io.wchar as f64)]);
    }
    gauges
}
