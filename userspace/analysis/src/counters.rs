//! The counters of processes and devices over time. A total becomes a rate.

use bprof_recording::{Nanos, Series};

use crate::run::Node;
use crate::{Error, Run};

/// A counter's value from some time on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    /// An index of its node's series.
    pub(crate) series: usize,
    pub(crate) start: Nanos,
    pub(crate) value: f64,
}

/// A counter's name and unit as [`each_point`] gives it, and the factor that gets it there.
pub(crate) fn presented(series: &Series) -> (&str, String, f64) {
    match series.unit.as_str() {
        "s" if series.is_total => ("cpu", "%".into(), 100.0),
        unit if series.is_total => (&series.name, format!("{unit}/s"), 1.0),
        unit => (&series.name, unit.into(), 1.0),
    }
}

/// Visits the points of the selected processes and time, and those of whole devices.
pub(crate) fn each_point(
    run: &Run,
    node: &Node,
    mut visit: impl FnMut(Point),
) -> Result<(), Error> {
    let is_selected = |process: u32| !run.processes[process as usize].selected_threads.is_empty();
    let mut last = vec![None; node.series.len()];
    node.each_chunk(|chunk| {
        for reading in &chunk.readings {
            let (index, end) = (reading.series as usize, Nanos(reading.time_ns));
            let Some(series) =
                node.series.get(index).filter(|series| series.process.is_none_or(is_selected))
            else {
                continue;
            };
            let (start, value) = match last[index].replace((end, reading.value)) {
                _ if !series.is_total => (end, reading.value),
                Some((start, earlier)) if start < end => (
                    start,
                    presented(series).2 * (reading.value - earlier).max(0.0)
                        / end.since(start).seconds(),
                ),
                _ => continue,
            };
            if run.filter.window().contains(&start) && value.is_finite() {
                visit(Point { series: index, start, value });
            }
        }
    })
}
