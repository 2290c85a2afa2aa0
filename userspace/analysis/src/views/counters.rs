//! The counters of processes and devices.

use serde::Serialize;

use super::Table;
use crate::statistics::Statistics;
use crate::{Error, Run, World, counters, notes};

/// One counter of one process or device.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// Its node.
    pub host: String,
    /// The MPI world of its process.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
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
    /// Their mean. That of a rate is weighted by time.
    pub mean: f64,
    /// The largest.
    pub max: f64,
    /// For a rate, what it adds up to: bytes, page faults or seconds of CPU time.
    pub total: Option<f64>,
}

/// The devices' first, and then by process.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let mut rows = Vec::new();
    for node in &run.nodes {
        // For a rate, also its time and its integral over that.
        let mut values = vec![(Statistics::default(), 0.0, 0.0); node.series.len()];
        counters::each_point(run, node, |point| {
            let (values, seconds, integral) = &mut values[point.series];
            values.add(point.value);
            *seconds += point.seconds.unwrap_or(0.0);
            *integral += point.seconds.unwrap_or(0.0) * point.value;
        })?;
        for (series, (values, seconds, integral)) in
            node.series.iter().zip(values).filter(|(_, (values, ..))| values.count > 0)
        {
            let process = series.process.map(|process| &run.processes[process as usize].record);
            let world = series.process.map_or(run.no_world(), |it| run.world_of(it as usize));
            let (name, unit, factor) = counters::presented(series);
            rows.push(Row {
                host: node.header.host.clone(),
                world,
                rank: process.and_then(|process| process.rank),
                pid: process.map(|process| process.pid),
                device: Some(series.device.clone()).filter(|device| !device.is_empty()),
                name: name.into(),
                unit,
                readings: values.count,
                min: values.min,
                mean: if series.is_total { integral / seconds } else { values.mean() },
                max: values.max,
                total: series.is_total.then(|| match series.unit.as_str() {
                    "s" => integral / factor,
                    _ => integral.round(),
                }),
            });
        }
    }
    rows.sort_by_key(|row| (row.pid.is_some(), row.world, row.rank, row.pid));
    let mut notes = notes::general(run);
    notes
        .extend(rows.iter().all(|row| row.device.is_none()).then(|| notes::NO_GPU_COUNTERS.into()));
    Ok(Table { view: "counters", notes, rows })
}
