//! The files that the job mapped.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::Table;
use crate::category::Classifier;
use crate::statistics::percent;
use crate::{Category, Run};

/// An executable, a library, or code with no file such as the kernel's.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// Its path as the job saw it.
    pub path: Arc<str>,
    /// Its GNU build id in hexadecimal.
    pub build_id: Option<String>,
    /// What kind of code it holds.
    pub category: Category,
    /// The samples that were taken in it.
    pub samples: u64,
    /// Their share of the CPU time.
    pub samples_pct: Option<f64>,
}

/// Every module that a selected process mapped or was sampled in, the busiest first.
pub fn compute(run: &Run) -> Table<Row> {
    let mapped = run.selected_processes().into_iter().flat_map(|process| &process.modules);
    let mut counts: BTreeMap<usize, (u64, u64)> = mapped.map(|&module| (module, (0, 0))).collect();
    for samples in &run.samples {
        for (depth, location) in run.locations_of(samples.stack).enumerate() {
            let (count, ns) = counts.entry(location.module).or_default();
            if depth == 0 {
                (*count, *ns) = (*count + samples.count, *ns + samples.ns);
            }
        }
    }
    let (classifier, all) = (Classifier::new(run), counts.values().map(|&(_, ns)| ns).sum());
    let rows = counts.into_iter().map(|(index, (samples, ns))| {
        let module = &run.modules[index];
        Row {
            path: module.path.clone(),
            build_id: Some(hex::encode(&module.build_id)).filter(|id| !id.is_empty()),
            category: classifier.of_module(index),
            samples,
            samples_pct: percent(ns, all),
        }
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| {
        let share = |row: &Row| row.samples_pct.unwrap_or_default();
        share(b).total_cmp(&share(a)).then_with(|| a.path.cmp(&b.path))
    });
    Table::of_samples("libraries", run, rows)
}
