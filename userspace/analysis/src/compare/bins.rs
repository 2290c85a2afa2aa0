//! Each run's coverage, binned by how well it scales.

use serde::Serialize;

use super::{Scaling, Study, functions, regions};
use crate::Error;
use crate::views::Table;

const UNMEASURED: &str = "new or unmeasured";

/// One bin.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// `functions` or `openmp`.
    pub of: &'static str,
    /// `efficiency`, or `speedup`: how much faster than in the first run.
    pub by: &'static str,
    /// Its range.
    pub bin: String,
    /// For each run.
    pub runs: Vec<Binned>,
}

/// A bin in one run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Binned {
    /// The run.
    pub label: String,
    /// The coverage of all that falls in it.
    pub coverage_pct: f64,
}

/// For functions, and for regions if there are any.
pub fn compute(study: &Study<'_>) -> Result<Table<Row>, Error> {
    let (functions, regions) = (functions::compute(study).rows, regions::compute(study)?.rows);
    let functions = functions
        .iter()
        .filter(|row| row.kind == "function")
        .flat_map(|row| row.runs.iter().enumerate());
    let functions = functions
        .filter_map(|(run, side)| Some((run, side.scaling, side.figures.as_ref()?.coverage_pct)));
    let regions = regions.iter().flat_map(|row| row.runs.iter().enumerate());
    let regions = regions
        .filter_map(|(run, side)| Some((run, side.scaling, side.figures.as_ref()?.coverage_pct)));
    Ok(study.table(
        "bins",
        [
            binned(study, "functions", functions.collect()),
            binned(study, "openmp", regions.collect()),
        ]
        .concat(),
    ))
}

fn binned(study: &Study<'_>, of: &'static str, items: Vec<(usize, Scaling, f64)>) -> Vec<Row> {
    let mut rows = Vec::new();
    for (by, last) in [("efficiency", 9), ("speedup", 10)].into_iter().filter(|_| !items.is_empty())
    {
        let names = (0..=last).map(|bin| {
            if bin == 10 { "> 100%".into() } else { format!("{}% to {}%", bin * 10, bin * 10 + 10) }
        });
        let (first, runs) = (
            rows.len(),
            study.runs.iter().map(|entry| Binned { label: entry.label.clone(), coverage_pct: 0.0 }),
        );
        rows.extend(names.chain([UNMEASURED.into()]).map(|bin| Row {
            of,
            by,
            bin,
            runs: runs.clone().collect(),
        }));
        for &(run, scaling, coverage_pct) in &items {
            let value = if by == "speedup" {
                scaling.speedup.map(|speedup| speedup - 1.0)
            } else {
                scaling.efficiency.filter(|_| !scaling.is_new)
            };
            let bin = value.map_or(last + 1, |value| ((value * 10.0) as usize).min(last));
            rows[first + bin].runs[run].coverage_pct += coverage_pct;
        }
    }
    rows
}
