//! Whole runs side by side.

use serde::Serialize;

use super::Study;
use crate::teams::{Member, Teams};
use crate::views::Table;

/// One run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// Its name.
    pub label: String,
    /// The most working processes that ran at one time.
    pub processes: usize,
    /// The same for threads.
    pub threads: usize,
    /// The time from the start of the first to the end of the last.
    pub time_s: f64,
    /// The first run's time over this one's.
    pub speedup: Option<f64>,
    /// What that would be with ideal scaling.
    pub ideal_speedup: f64,
    /// The one over the other.
    pub efficiency: Option<f64>,
    /// The mean time of a thread outside MPI and OpenMP's runtime.
    pub useful_s: f64,
    /// The most of any thread.
    pub most_useful_s: Option<f64>,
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
    let useful =
        |teams: &Teams| teams.members().map(Member::outside).sum::<f64>() / teams.size() as f64;
    let rows = study.runs.iter().enumerate().map(|(index, entry)| {
        let (teams, useful_s) = (&entry.teams, useful(&entry.teams));
        // The ranks of different worlds have no work to share.
        let is_one_world = entry.run.worlds().len() < 2;
        let most_useful_s =
            teams.members().map(Member::outside).reduce(f64::max).filter(|_| is_one_world);
        let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| (part / whole).min(1.0));
        let (whole, computation) = (
            study.scaling(index, [first.elapsed, teams.elapsed], 100.0),
            study.scaling(index, [useful(first), useful_s], 100.0),
        );
        let computation_scaling = computation.speedup.and(computation.efficiency);
        let parallel_efficiency = ratio(useful_s, teams.elapsed);
        Row {
            label: entry.label.clone(),
            processes: teams.teams.len(),
            threads: teams.members().count(),
            time_s: teams.elapsed,
            speedup: whole.speedup,
            ideal_speedup: study.ideal_speedup(index),
            efficiency: whole.speedup.and(whole.efficiency),
            useful_s,
            most_useful_s,
            parallel_efficiency,
            load_balance: most_useful_s.and_then(|most| ratio(useful_s, most)),
            communication_efficiency: most_useful_s.and_then(|most| ratio(most, teams.elapsed)),
            computation_scaling,
            global_efficiency: computation_scaling.zip(parallel_efficiency).map(|(a, b)| a * b),
        }
    });
    study.table("scaling", rows.collect())
}
