//! Which files each run loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::Study;
use crate::Category;
use crate::views::{Table, libraries};

/// One path.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// As the job saw it.
    pub path: Arc<str>,
    /// What kind of code it holds.
    pub category: Category,
    /// Whether a run lacks it, or has another build of it.
    pub differs: bool,
    /// For each run.
    pub runs: Vec<Loaded>,
}

/// A path in one run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Loaded {
    /// The run.
    pub label: String,
    /// Whether it mapped the file.
    pub loaded: bool,
    /// The file's GNU build id.
    pub build_id: Option<String>,
    /// The samples that were taken in it.
    pub samples: Option<u64>,
    /// Their share of all samples.
    pub samples_pct: Option<f64>,
    /// Their CPU time over the run's working threads.
    pub cpu_per_thread_s: Option<f64>,
    /// How that scales.
    #[serde(flatten)]
    pub scaling: super::Scaling,
}

/// Those that differ first, and then by path.
pub fn compute(study: &Study<'_>) -> Table<Row> {
    let mut rows = BTreeMap::<Arc<str>, (Row, f64)>::new();
    for (index, entry) in study.runs.iter().enumerate() {
        let wall_s_per_pct = bprof_recording::Nanos(entry.run.sampled_ns()).seconds()
            / 100.0
            / entry.teams.size() as f64;
        for libraries::Row { path, build_id, category, samples, samples_pct } in
            libraries::compute(entry.run).rows
        {
            let (row, reference_s) = rows.entry(path.clone()).or_insert_with(|| {
                let runs = study
                    .runs
                    .iter()
                    .map(|entry| Loaded { label: entry.label.clone(), ..Loaded::default() })
                    .collect();
                (Row { path, category, differs: false, runs }, 0.0)
            });
            let share = samples_pct.unwrap_or_default();
            *reference_s += if index == 0 { share * wall_s_per_pct } else { 0.0 };
            let scaling = study.scaling(index, [*reference_s, share * wall_s_per_pct], share);
            row.runs[index] = Loaded {
                label: entry.label.clone(),
                loaded: true,
                build_id,
                samples: Some(samples),
                samples_pct,
                cpu_per_thread_s: Some(share * wall_s_per_pct),
                scaling,
            };
        }
    }
    let mut rows: Vec<_> =
        rows.into_values().map(|(row, _)| row).filter(|row| row.path.starts_with('/')).collect();
    for row in &mut rows {
        row.differs = row
            .runs
            .iter()
            .any(|run| (run.loaded, &run.build_id) != (row.runs[0].loaded, &row.runs[0].build_id));
    }
    rows.sort_by_key(|row| !row.differs);
    study.table("libraries", rows)
}
