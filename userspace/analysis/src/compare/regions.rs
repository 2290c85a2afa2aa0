//! OpenMP's parallel regions side by side.

use std::sync::Arc;

use serde::Serialize;

use super::{Side, Study};
use crate::teams::Team;
use crate::views::{Table, openmp};
use crate::{Error, World};

/// A region, as the first run that has it names it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The function that encloses it.
    pub region: String,
    /// Its source file.
    pub file: Option<Arc<str>>,
    /// Its line.
    pub line: Option<u32>,
    /// Its MPI world, where any of the runs has several.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// Its figures in each run.
    pub runs: Vec<Side<Figures>>,
}

/// Those of the `openmp` view, and the region's part in the run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Figures {
    /// How often it was seen to start.
    pub count: Option<u64>,
    /// Its largest team.
    pub threads: usize,
    /// Its wall time, summed over ranks.
    pub time_s: f64,
    /// The time that its threads ran the program's code.
    pub work_s: f64,
    /// The rest of their time in it.
    pub wait_s: f64,
    /// The mean work of a thread over the most.
    pub load_balance: Option<f64>,
    /// Work over work and waiting, which the `openmp` view calls efficiency.
    pub work_share: Option<f64>,
    /// Whether part of the figures comes from samples.
    pub estimated: bool,
    /// Its mean wall time in a rank.
    pub wall_s: f64,
    /// That as a share of the run.
    pub coverage_pct: f64,
}

/// By their largest coverage. A region is matched by its function and line, or by its place in the function.
pub fn compute(study: &Study<'_>) -> Result<Table<Row>, Error> {
    let mut rows = Vec::<Row>::new();
    let has_worlds = study.runs.iter().any(|entry| entry.run.world_count > 1);
    for (index, entry) in study.runs.iter().enumerate() {
        let mut regions = openmp::compute(entry.run, false)?.rows;
        regions.sort_by_key(|region| region.line);
        for region in &regions {
            // The only world of one run is compared with the first of another.
            let world =
                if has_worlds && region.world.is_only() { World::Number(0) } else { region.world };
            let free = || {
                (0..rows.len()).filter(|&at| {
                    (&rows[at].region, rows[at].world) == (&region.region, world)
                        && rows[at].runs[index].figures.is_none()
                })
            };
            let has_moved = |at: &usize| {
                regions
                    .iter()
                    .all(|other| (&other.region, other.line) != (&region.region, rows[*at].line))
            };
            let at = free()
                .find(|&at| rows[at].line == region.line)
                .or_else(|| free().find(has_moved))
                .unwrap_or(rows.len());
            if at == rows.len() {
                let runs = study
                    .runs
                    .iter()
                    .map(|entry| Side { label: entry.label.clone(), ..Side::default() })
                    .collect();
                rows.push(Row {
                    region: region.region.clone(),
                    file: region.file.clone(),
                    line: region.line,
                    world,
                    runs,
                });
            }
            let openmp::Row {
                count,
                threads,
                time_s,
                work_s,
                wait_s,
                load_balance,
                efficiency,
                estimated,
                ..
            } = *region;
            let teams = entry.teams.teams.iter();
            let is_in_world =
                |team: &&Team| entry.run.process_of(team.members[0].thread).world == region.world;
            let wall_s = time_s / teams.filter(is_in_world).count().max(1) as f64;
            let coverage_pct =
                100.0 * wall_s / entry.teams.elapsed.max(wall_s).max(f64::MIN_POSITIVE);
            let sides = &mut rows[at].runs;
            sides[index].figures = Some(Figures {
                count,
                threads,
                time_s,
                work_s,
                wait_s,
                load_balance,
                work_share: efficiency,
                estimated,
                wall_s,
                coverage_pct,
            });
            sides[index].scaling = study.scaling(
                index,
                [sides[0].figures.as_ref().map_or(0.0, |first| first.wall_s), wall_s],
                coverage_pct,
            );
        }
    }
    let largest = |row: &Row| {
        row.runs
            .iter()
            .flat_map(|side| &side.figures)
            .map(|figures| figures.coverage_pct)
            .fold(0.0, f64::max)
    };
    rows.sort_by(|a, b| largest(b).total_cmp(&largest(a)));
    Ok(study.table("openmp", rows))
}
