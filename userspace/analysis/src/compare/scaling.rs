//! Whole runs side by side.

use serde::Serialize;

use super::Study;
use crate::teams::Member;
use crate::views::{Table, efficiency};

/// One run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// Its name.
    pub label: String,
    /// Its working processes.
    pub processes: usize,
    /// Its working threads.
    pub threads: usize,
    /// The time from the start of the first to the end of the last.
    pub time_s: f64,
    /// The first run's time over this one's.
    pub speedup: Option<f64>,
    /// What that would be with ideal scaling.
    pub ideal_speedup: f64,
    /// The one over the other.
    pub efficiency: Option<f64>,
    /// POP's, as are the rest.
    pub parallel_efficiency: Option<f64>,
    /// One factor of that.
    pub load_balance: Option<f64>,
    /// The other.
    pub communication_efficiency: Option<f64>,
    /// The first run's useful time over this one's: in all, or with weak scaling for each thread.
    pub computation_scaling: Option<f64>,
    /// That times the parallel efficiency.
    pub global_efficiency: Option<f64>,
}

/// In the order given.
pub fn compute(study: &Study<'_>) -> Table<Row> {
    let first = &study.runs[0].teams;
    let rows = study.runs.iter().enumerate().map(|(index, entry)| {
        let (teams, pop) = (&entry.teams, efficiency::of_teams(entry.run, &entry.teams).rows);
        let [parallel_efficiency, load_balance, communication_efficiency] =
            [0, 1, 2].map(|row| pop.get(row).and_then(|row| row.value));
        let useful = [first, teams]
            .map(|teams| teams.members().map(Member::outside).sum::<f64>() / teams.size() as f64);
        let (whole, computation) = (
            study.scaling(index, [first.elapsed, teams.elapsed], 100.0),
            study.scaling(index, useful, 100.0),
        );
        let computation_scaling = computation.speedup.and(computation.efficiency);
        Row {
            label: entry.label.clone(),
            processes: teams.teams.len(),
            threads: teams.members().count(),
            time_s: teams.elapsed,
            speedup: whole.speedup,
            ideal_speedup: study.ideal_speedup(index),
            efficiency: whole.speedup.and(whole.efficiency),
            parallel_efficiency,
            load_balance,
            communication_efficiency,
            computation_scaling,
            global_efficiency: computation_scaling.zip(parallel_efficiency).map(|(a, b)| a * b),
        }
    });
    study.table("scaling", rows.collect())
}
