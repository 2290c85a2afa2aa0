//! The counters of processes and devices over time. A total becomes a rate.

use bprof_recording::{Nanos, Series};

use crate::run::Node;
use crate::{Error, Run};

/// A rate over less time than this is mostly the error of a total, such as a tick of CPU time.
const SHORTEST_INTERVAL: Nanos = Nanos(50_000_000);

/// A counter's value from some time on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    /// An index of its node's series.
    pub(crate) series: usize,
    pub(crate) start: Nanos,
    pub(crate) value: f64,
    /// For a rate, the time that it is the mean over.
    pub(crate) seconds: Option<f64>,
}

/// How much a total grew in some time.
#[derive(Clone, Copy)]
struct Interval {
    start: Nanos,
    end: Nanos,
    growth: f64,
}

impl Interval {
    fn is_short(&self) -> bool {
        self.end.since(self.start) < SHORTEST_INTERVAL
    }
}

/// Turns the readings of a total into intervals, and joins a short one to its neighbour.
#[derive(Clone, Copy, Default)]
struct Total {
    last: Option<(Nanos, f64)>,
    pending: Option<Interval>,
}

impl Total {
    /// Gives the interval that can no longer change, if any.
    fn add(&mut self, time: Nanos, value: f64) -> Option<Interval> {
        let (start, earlier) = self.last.replace((time, value))?;
        let next = Interval { start, end: time.max(start), growth: (value - earlier).max(0.0) };
        match &mut self.pending {
            Some(pending) if pending.is_short() || next.is_short() => {
                (pending.end, pending.growth) = (next.end, pending.growth + next.growth);
                None
            }
            pending => pending.replace(next),
        }
    }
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
    let mut visit = |point: Point| {
        if run.filter.window().contains(&point.start) && point.value.is_finite() {
            visit(point);
        }
    };
    let rate = |series: usize, Interval { start, end, growth }| {
        let seconds = end.since(start).seconds();
        let value = presented(&node.series[series]).2 * growth / seconds;
        Point { series, start, value, seconds: Some(seconds) }
    };
    let mut totals = vec![Total::default(); node.series.len()];
    node.each_chunk(|chunk| {
        for reading in &chunk.readings {
            let (index, time) = (reading.series as usize, Nanos(reading.time_ns));
            let Some(series) =
                node.series.get(index).filter(|series| series.process.is_none_or(is_selected))
            else {
                continue;
            };
            if !series.is_total {
                visit(Point { series: index, start: time, value: reading.value, seconds: None });
            } else if let Some(interval) = totals[index].add(time, reading.value) {
                visit(rate(index, interval));
            }
        }
    })?;
    for (index, total) in totals.iter().enumerate() {
        total.pending.into_iter().for_each(|interval| visit(rate(index, interval)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_interval_is_joined_to_its_neighbour_and_no_growth_is_lost() {
        let mut total = Total::default();
        let readings = [(0, 0.0), (1, 5.0), (100, 6.0), (200, 8.0), (199, 11.0)];
        let mut intervals: Vec<_> = (readings.into_iter())
            .filter_map(|(ms, value)| total.add(Nanos(ms * 1_000_000), value))
            .collect();
        intervals.extend(total.pending);
        let figures = intervals.iter().map(|it| (it.end.since(it.start).0 / 1_000_000, it.growth));
        assert_eq!(figures.collect::<Vec<_>>(), [(100, 6.0), (100, 5.0)]);
    }
}
