//! Work and waiting in each parallel region.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{Table, Traced};
use crate::openmp::{Estimate, Measures, Region, RegionMeasures, Share};
use crate::{Error, Run, World, calls};

/// All runs of one region, or one thread's part in them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The function that encloses it.
    pub region: String,
    /// Its source file.
    pub file: Option<Arc<str>>,
    /// Its line.
    pub line: Option<u32>,
    /// How often it was seen to start. That is unknown if it never was.
    pub count: Option<u64>,
    /// Its largest team.
    pub threads: usize,
    /// Its wall time, summed over ranks.
    pub time_s: f64,
    /// The time that its threads ran the program's code.
    pub work_s: f64,
    /// The rest of their time in it, whether they spun or slept.
    pub wait_s: f64,
    /// The mean work of a thread over the most.
    pub load_balance: Option<f64>,
    /// Work over work and waiting.
    pub efficiency: Option<f64>,
    /// Whether part of the figures comes from samples.
    pub estimated: bool,
    /// The MPI world whose runs of it these are.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// In a row for one thread, its rank.
    pub rank: Option<u32>,
    /// In a row for one thread, its number.
    pub thread: Option<u32>,
}

/// The traced runs of each region of the source. One that is started in two ways is traced as two:
/// by its body, and by the call site of a fork that does not name the body.
fn traced_totals(run: &Run, measures: &Measures) -> BTreeMap<(World, Region), RegionMeasures> {
    let place = |(world, region): &(World, Region), traced: &RegionMeasures| {
        let (name, file, line) =
            Region::describe(run, &run.locations[traced.body as usize], traced.fork);
        Some((*world, region.module, name, file, line?))
    };
    let (sites, bodies): (Vec<_>, Vec<_>) =
        measures.regions.iter().partition(|(_, traced)| traced.is_call_site);
    let (mut totals, mut places) = (BTreeMap::new(), BTreeMap::new());
    for (key, traced) in bodies {
        places.extend(place(key, traced).map(|place| (place, key.1.clone())));
        totals.insert(key.clone(), traced.clone());
    }
    for (key @ (world, site), traced) in sites {
        let body = traced.called_body.as_ref().or(run.openmp.bodies_of_sites.get(site)).cloned();
        let region = body.unwrap_or_else(|| match place(key, traced) {
            Some(place) => places.entry(place).or_insert_with(|| site.clone()).clone(),
            None => site.clone(),
        });
        totals
            .entry((*world, region))
            .and_modify(|total: &mut RegionMeasures| total.merge(traced))
            .or_insert_with(|| traced.clone());
    }
    totals
}

/// Each region of each world, with the share of each position in its teams, by a selected thread that
/// stands for the position. A helper of libomp works in place of its process's first thread.
pub(crate) fn regions(run: &Run, measures: &Measures) -> Vec<(Row, BTreeMap<usize, Share>)> {
    let share_of = |((process, thread), share): ((usize, usize), Share)| {
        let first =
            run.threads[thread].is_selected.then(|| run.processes[process].selected_threads[0])?;
        Some((if run.openmp.is_helper(thread) { first } else { thread }, share))
    };
    let regions = measured_regions(run, measures).into_iter();
    regions
        .map(|(row, total)| (row, total.positions.into_iter().filter_map(share_of).collect()))
        .collect()
}

/// Each region of each world, with the totals of its selected threads.
fn measured_regions(run: &Run, measures: &Measures) -> Vec<(Row, RegionMeasures)> {
    let mut totals = traced_totals(run, measures);
    for (region, estimate) in &run.estimates {
        for (&process, (time, works)) in &estimate.processes {
            let total =
                totals.entry((run.world_of(process), region.clone())).or_insert_with(|| {
                    RegionMeasures {
                        body: estimate.body,
                        fork: estimate.fork,
                        ..Default::default()
                    }
                });
            let works = Estimate::by_position(run, works);
            total.largest_team = total.largest_team.max(works.len());
            total.has_unmeasured_runs = true;
            total.add(process, works.values().copied().fold(*time, f64::max), &works);
        }
    }
    let mut regions = Vec::new();
    for ((world, _), mut total) in totals {
        total.threads.retain(|&thread, _| run.threads[thread].is_selected);
        let (region, file, line) =
            Region::describe(run, &run.locations[total.body as usize], total.fork);
        let row = Row {
            world,
            region,
            file,
            line,
            count: Some(total.count).filter(|&count| count > 0),
            threads: total.largest_team,
            time_s: total.time,
            load_balance: ratio(total.mean_work, total.most_work),
            estimated: total.has_unmeasured_runs,
            ..Row::default()
        };
        regions.push((row.with_shares(total.threads.values()), total));
    }
    regions
}

/// The longest first. With `per_thread`, each is followed by a row for each of its threads.
pub fn compute(run: &Run, per_thread: bool) -> Result<Table<Row>, Error> {
    Ok(table(run, &calls::replay(run, |_| {})?.measures, per_thread))
}

/// The same with the threads' rows, from calls that have been read.
pub fn of(traced: &Traced<'_>) -> Table<Row> {
    table(traced.run, &traced.scopes.measures, true)
}

fn table(run: &Run, measures: &Measures, per_thread: bool) -> Table<Row> {
    let (threads, mut groups) = (&measures.threads, Vec::new());
    for (row, RegionMeasures { threads: shares, .. }) in measured_regions(run, measures) {
        let of_thread = |(&thread, share): (&usize, &Share)| Row {
            threads: 1,
            time_s: share.work + share.wait,
            load_balance: None,
            rank: run.process_of(thread).record.rank,
            thread: Some(run.threads[thread].number),
            ..row.with_shares([share])
        };
        let details: Vec<_> = shares.iter().filter(|_| per_thread).map(of_thread).collect();
        groups.push([vec![row], details].concat());
    }
    groups.sort_by(|a, b| b[0].time_s.total_cmp(&a[0].time_s));

    let mut table = Table::of_set("openmp", "openmp", run, groups.concat(), 0);
    let between = |is_master| {
        threads
            .iter()
            .filter(|&(&index, it)| it.is_master == is_master && !run.openmp.is_helper(index))
            .fold(0.0, |sum, (_, thread)| sum + thread.between.sum)
    };
    table.notes.extend((!threads.is_empty()).then(|| {
        format!(
            "Between traced regions: {:.3} s serial, and {:.3} s of idle workers.",
            between(true),
            between(false)
        )
    }));
    table.notes.extend((measures.guessed_workers > 0).then(|| {
        format!(
            "Workers that may be counted in the wrong one of several teams that ran one region at once: {}. That affects load balance, and the callers in the tree.",
            measures.guessed_workers
        )
    }));
    let has_estimates = table.rows.iter().any(|row| row.estimated);
    table.notes.extend(has_estimates.then(|| "Where a region was not traced, its time, work and wait are estimated from samples, and its count may be too low.".into()));
    table
}

impl Row {
    fn with_shares<'a>(&self, shares: impl IntoIterator<Item = &'a Share>) -> Self {
        let (work_s, wait_s) = shares
            .into_iter()
            .fold((0.0, 0.0), |(work, wait), share| (work + share.work, wait + share.wait));
        Self { work_s, wait_s, efficiency: ratio(work_s, work_s + wait_s), ..self.clone() }
    }
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
