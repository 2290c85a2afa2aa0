//! What to do about a run: faults that the other views show, ranked by the time to gain.

mod core;
mod io;
mod mpi;
mod openmp;

use serde::Serialize;

use super::{Table, Traced, functions};
use crate::category::Classifier;
use crate::teams::Teams;
use crate::{Error, Run, notes};

/// A smaller gain is within the noise of sampling, and not worth anybody's time.
const LEAST_PCT: f64 = 5.0;
const LEAST_SAMPLES: u64 = 40;

/// One fault.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// What is wrong.
    pub finding: String,
    /// The figures that show it.
    pub evidence: String,
    /// An estimate of the share of the run's time that mending it alone would save, at best.
    pub potential_pct: f64,
    /// What to try.
    pub next_step: String,
    /// Which rule found it.
    pub kind: &'static str,
}

/// What every rule can go by.
struct Facts<'a> {
    run: &'a Run,
    teams: &'a Teams,
    classifier: Classifier<'a>,
}

pub(super) fn rows(
    traced: &Traced<'_>,
    teams: &Teams,
    functions: &[functions::Row],
) -> Result<Vec<Row>, Error> {
    let Traced { run, scopes, .. } = traced;
    let facts = Facts { run, teams, classifier: Classifier::new(run) };
    if teams.elapsed == 0.0 {
        return Ok(Vec::new());
    }
    let mut rows = io::gpu_wait(&facts)?
        .into_iter()
        .chain(io::small_transfers(&facts, &traced.io))
        .collect::<Vec<_>>();
    if run.samples.iter().map(|samples| samples.count).sum::<u64>() >= LEAST_SAMPLES {
        rows.extend(
            mpi::imbalance(&facts).into_iter().chain(mpi::tiny_messages(&facts, &traced.mpi)),
        );
        rows.extend(
            openmp::imbalance(&facts, &scopes.measures)
                .into_iter()
                .chain(openmp::serial_code(&facts)),
        );
        rows.extend(
            core::crowding(&facts).into_iter().chain(core::scalar_loops(&facts, functions)),
        );
    }
    rows.retain(|row| row.potential_pct >= LEAST_PCT);
    rows.sort_by(|a, b| b.potential_pct.total_cmp(&a.potential_pct));
    Ok(rows)
}

impl Facts<'_> {
    /// `seconds` as a share of the run.
    fn percent(&self, seconds: f64) -> f64 {
        (100.0 * seconds / self.teams.elapsed).min(100.0)
    }

    /// The same for a time that is summed over the processes.
    fn percent_each(&self, seconds: f64) -> f64 {
        self.percent(seconds / self.teams.teams.len() as f64)
    }
}

/// The largest gain first.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let teams = Teams::of(run);
    let rows = rows(&Traced::of(run)?, &teams, &functions::of_teams(run, &teams).rows)?;
    let mut table = Table::of_samples("findings", run, rows);
    table.notes.extend([notes::tracing(run), notes::waiting(run)].concat());
    table.notes.push(format!("Each gain is an estimate, at best, for mending that alone. Gains under {LEAST_PCT}% of the run are left out."));
    Ok(table)
}
