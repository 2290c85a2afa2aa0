//! The counters of processes and devices.

use serde::Serialize;

use super::Table;
use crate::statistics::Statistics;
use crate::{Error, Run, counters, notes};

/// One counter of one process or device.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// Its node.
    pub host: String,
    /// The rank of its process.
    pub rank: Option<u32>,
    /// The pid of its process, unless it is a whole device's.
    pub pid: Option<u32>,
    /// Its device.
    pub device: Option<String>,
    /// What it counts.
    pub name: String,
    /// Its unit.
    pub unit: String,
    /// How often it was read.
    pub readings: u64,
    /// The least value.
    pub min: f64,
    /// Their mean.
    pub mean: f64,
    /// The largest.
    pub max: f64,
}

/// The devices' first, and then by process.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let mut rows = Vec::new();
    for node in &run.nodes {
        let mut values = vec![Statistics::default(); node.series.len()];
        counters::each_point(run, node, |point| values[point.series].add(point.value))?;
        for (series, values) in
            node.series.iter().zip(values).filter(|(_, values)| values.count > 0)
        {
            let process = series.process.map(|process| &run.processes[process as usize].record);
            let (name, unit, _) = counters::presented(series);
            rows.push(Row {
                host: node.header.host.clone(),
                rank: process.and_then(|process| process.rank),
                pid: process.map(|process| process.pid),
                device: Some(series.device.clone()).filter(|device| !device.is_empty()),
                name: name.into(),
                unit,
                readings: values.count,
                min: values.min,
                mean: values.mean(),
                max: values.max,
            });
        }
    }
    rows.sort_by_key(|row| (row.rank, row.pid));
    let mut notes = notes::general(run);
    notes
        .extend(rows.iter().all(|row| row.device.is_none()).then(|| notes::NO_GPU_COUNTERS.into()));
    Ok(Table { view: "counters", notes, rows })
}
