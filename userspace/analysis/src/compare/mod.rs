//! Several runs side by side, against the first. `docs/scaling.md` has the formulas.

pub mod bins;
pub mod functions;
pub mod libraries;
pub mod regions;
pub mod scaling;

use bprof_recording::Ending;
use serde::Serialize;

use crate::teams::Teams;
use crate::views::{Table, summary};
use crate::{Run, notes};

/// Recordings of parts of runs whose lengths differ by more than this cannot be compared at all.
const SIMILAR_LENGTH: f64 = 0.1;

/// The runs of a scaling study.
pub struct Study<'a> {
    runs: Vec<Entry<'a>>,
    /// Whether the work grows with the threads.
    is_weak: bool,
}

struct Entry<'a> {
    run: &'a Run,
    label: String,
    teams: Teams,
}

/// One run's part of a row.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Side<F> {
    /// The run.
    pub label: String,
    /// Its figures, unless it has no such row.
    #[serde(flatten)]
    pub figures: Option<F>,
    /// How the row scales.
    #[serde(flatten)]
    pub scaling: Scaling,
}

/// How a row scales from the first run to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Scaling {
    /// 1 if it scales ideally, or if it `is_new`.
    pub efficiency: Option<f64>,
    /// The share of the run's time that ideal scaling of the row's own code would save.
    pub potential_speedup_pct: Option<f64>,
    /// Its time in the first run over that in this one.
    pub speedup: Option<f64>,
    /// What that would be with ideal scaling. The efficiency is the one over the other.
    pub ideal_speedup: Option<f64>,
    /// Whether the first run spent no time in it.
    pub is_new: bool,
}

impl<'a> Study<'a> {
    /// `runs` must not be empty.
    pub fn new(runs: &'a [Run], is_weak: bool) -> Self {
        let labels: Vec<_> = runs.iter().map(summary::label).collect();
        let entries = runs.iter().zip(&labels).enumerate().map(|(index, (run, label))| {
            let is_shared = labels.iter().filter(|other| *other == label).count() > 1;

            Entry {
                run,
                label: if is_shared { format!("{label} #{}", index + 1) } else { label.clone() },
                teams: Teams::of(run),
            }
        });
        Self { runs: entries.collect(), is_weak }
    }

    /// The scaling of a row, from its times in the first run and in run `index`.
    fn scaling(&self, index: usize, times: [f64; 2], coverage_pct: f64) -> Scaling {
        Scaling::new(times, self.ideal_speedup(index), coverage_pct)
    }

    fn ideal_speedup(&self, index: usize) -> f64 {
        if self.is_weak {
            1.0
        } else {
            self.runs[index].teams.size() as f64 / self.runs[0].teams.size() as f64
        }
    }

    fn table<R>(&self, view: &'static str, rows: Vec<R>) -> Table<R> {
        let mut notes = self.warnings();
        notes.extend(self.legend(view));
        for Entry { run, label, .. } in &self.runs {
            let own = [
                notes::cut_short(run),
                notes::sampling(run),
                Vec::from_iter((run.worlds().len() > 1).then(|| {
                    format!(
                        "Its {} MPI worlds count as one run; --world compares one of them.",
                        run.worlds().len()
                    )
                })),
                if view == "openmp" { notes::tracing(run) } else { Vec::new() },
            ];
            notes.extend(own.concat().iter().map(|note| format!("{label}: {note}")));
        }
        Table { view, notes, rows }
    }

    /// What a view's times are, and how its efficiencies follow from them.
    fn legend(&self, view: &str) -> Option<String> {
        let times = match view {
            "functions" => {
                "A time is CPU time over the run's working threads. A function's figures include its \
                 loops, and a loop's leave out its inner loops."
            }
            "openmp" => "A time is the region's elapsed time, as a mean over the ranks.",
            "scaling" => {
                "Useful time is a thread's time outside MPI and OpenMP's runtime. Computation is the \
                 efficiency of its mean. Parallel is the mean over the elapsed time, Global is \
                 Computation times Parallel, Balance is the mean over the most, and Communication is \
                 the most over the elapsed time."
            }
            _ => return None,
        };
        let threads = self.runs.iter().map(|it| format!("{} in {}", it.teams.size(), it.label));
        let ideal = if self.is_weak {
            "which is 1 with --weak"
        } else {
            "which is the ratio of their working threads"
        };
        Some(format!(
            "Efficiency is the first run's time over another's, divided by the ideal speed-up, \
             {ideal}. The working threads are {}. {times}",
            Vec::from_iter(threads).join(", ")
        ))
    }

    fn warnings(&self) -> Vec<String> {
        let listed = |value: &dyn Fn(&Run) -> String| {
            let values: Vec<_> =
                self.runs.iter().map(|entry| (value(entry.run), &entry.label)).collect();
            let each: Vec<_> =
                values.iter().map(|(value, label)| format!("{value} in {label}")).collect();
            values.iter().any(|(value, _)| *value != values[0].0).then(|| each.join(", "))
        };
        let is_part = |run: &Run| {
            let is_unfinished = run.selected_processes().iter().any(|process| {
                process.record.is_principal
                    && process
                        .selected_threads
                        .iter()
                        .any(|&thread| run.threads[thread].record.end_ns.is_none())
            });
            is_unfinished
                || run
                    .nodes
                    .iter()
                    .any(|node| node.header.command.is_empty() || node.ending != Ending::Finished)
        };
        let parts: Vec<_> = self
            .runs
            .iter()
            .filter(|entry| is_part(entry.run))
            .map(|entry| entry.label.as_str())
            .collect();
        let lengths = || self.runs.iter().map(|entry| entry.run.duration().seconds());
        let differ = lengths().fold(f64::MAX, f64::min)
            < (1.0 - SIMILAR_LENGTH) * lengths().fold(0.0, f64::max);
        let mut warnings = Vec::new();
        if !parts.is_empty() {
            let lengths =
                listed(&|run| format!("{:.1} s", run.duration().seconds())).filter(|_| differ);
            warnings.push(format!(
                "The runs may not be comparable: {} covers only a part of its job{}. Efficiency assumes the same work in each, so record whole runs or cut them to the same steps. Coverage still compares.",
                parts.join(", "),
                lengths.map(|lengths| format!(", and the lengths differ ({lengths})")).unwrap_or_default()
            ));
        }
        let programs = listed(&|run| summary::busiest_program(run).unwrap_or_default());
        let processors = listed(&|run| {
            run.header(0).machine.as_ref().map(|machine| machine.model.clone()).unwrap_or_default()
        });
        for (what, list) in [("programs", programs), ("processors", processors)] {
            warnings.extend(list.map(|list| {
                format!("The runs may not be comparable: their {what} differ ({list}).")
            }));
        }
        warnings
    }
}

impl Scaling {
    /// `ideal` is the speed-up that would be expected.
    fn new([reference, time]: [f64; 2], ideal: f64, coverage_pct: f64) -> Self {
        if time <= 0.0 {
            return Self::default();
        }
        let speedup = (reference > 0.0).then(|| reference / time);
        let efficiency = speedup.map_or(1.0, |speedup| speedup / ideal);
        Self {
            efficiency: Some(efficiency),
            potential_speedup_pct: Some(coverage_pct * (1.0 - efficiency).max(0.0)),
            speedup,
            ideal_speedup: Some(ideal),
            is_new: speedup.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    /// Rows of MAQAO's table for Kripke: wall time on 8 threads and on more, coverage without loops, and its results.
    #[test]
    fn the_formulas_give_maqaos_figures() {
        for (times, threads, coverage, efficiency, potential) in [
            ([195.02, 12.47], 192.0, 65.62, 0.65, 22.85),
            ([195.02, 15.15], 128.0, 65.11, 0.80, 12.72),
            ([58.90, 7.57], 64.0, 19.94, 0.97, 0.54),
            ([254.07, 16.24], 192.0, 0.0, 0.65, 0.0),
            ([58.90, 14.63], 32.0, 20.26, 1.01, 0.0),
            ([0.0, 0.66], 192.0, 3.45, 1.0, 0.0),
        ] {
            let scaling = super::Scaling::new(times, threads / 8.0, coverage);
            assert!((scaling.efficiency.unwrap() - efficiency).abs() < 0.006, "{scaling:?}");
            assert!(
                (scaling.potential_speedup_pct.unwrap() - potential).abs() < 0.02,
                "{scaling:?}"
            );
        }
    }
}
