//! What to do about a run: faults that the other views show, ranked by the elapsed time to gain.
//!
//! A rule finds a fault, and says what following its advice would change. The model then works out
//! how much sooner the run would end.

mod activity;
mod change;
mod cores;
mod gpu;
mod io;
mod loops;
mod model;
mod mpi;
mod openmp;
mod phases;
mod slices;

use std::ops::Range;

use bprof_recording::Nanos;
use serde::Serialize;

use super::{Table, Traced, functions};
use crate::teams::{Member, Team, Teams};
use crate::{Error, Run, World, notes};
use activity::Activities;
use change::Change;
use model::Model;

/// A smaller gain is within the noise of sampling, and not worth anybody's time.
const LEAST_PCT: f64 = 5.0;
const LEAST_SAMPLES: u64 = 40;
/// A rule proposes no more than this many changes, since each takes memory in the model.
const MOST_OF_A_KIND: usize = 8;

/// One fault.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The MPI world that it is about, if it is about only one.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// What is wrong.
    pub finding: String,
    /// The figures that show it.
    pub evidence: String,
    /// An estimate of the share of the run's elapsed time that fixing only this would save.
    pub potential_pct: f64,
    /// What to try.
    pub next_step: String,
    /// Which rule found it.
    pub kind: &'static str,
}

/// A fault whose gain is not known yet.
struct Candidate<'a> {
    kind: &'static str,
    world: World,
    finding: String,
    evidence: String,
    next_step: String,
    change: Change<'a>,
}

/// What every rule can go by.
struct Facts<'a> {
    run: &'a Run,
    worlds: Vec<Teams>,
    activities: Activities<'a>,
    /// The time that the user waits for all selected processes, less what the profiler paused them for.
    elapsed: f64,
    /// Whether no rank or thread that the others may wait for is missing from the selection.
    is_whole: bool,
}

pub(super) fn rows(
    traced: &Traced<'_>,
    teams: &Teams,
    functions: &[functions::Row],
) -> Result<Vec<Row>, Error> {
    let facts = &Facts::new(traced.run, teams);
    if teams.elapsed == 0.0 || facts.worlds.is_empty() {
        return Ok(Vec::new());
    }
    let mut candidates = gpu::waiting(facts)?;
    candidates.extend(io::small_transfers(facts, &traced.io)?);
    if facts.run.samples.iter().map(|samples| samples.count).sum::<u64>() >= LEAST_SAMPLES {
        candidates.extend(mpi::imbalance(facts));
        candidates.extend(mpi::tiny_messages(facts, &traced.mpi));
        candidates.extend(openmp::imbalance(facts, &traced.scopes.measures));
        candidates.extend(openmp::serial_code(facts));
        candidates.extend(cores::crowding(facts));
        candidates.extend(loops::scalar(facts, functions));
    }
    if candidates.is_empty() {
        return Ok(Vec::new());
    }
    let changes: Vec<_> = candidates.iter().map(|candidate| &candidate.change).collect();
    let model = Model::new(facts, &changes)?;
    let rows = candidates.iter().enumerate().map(|(index, candidate)| Row {
        world: candidate.world,
        finding: candidate.finding.clone(),
        evidence: candidate.evidence.clone(),
        potential_pct: facts.percent(model.gain(index)),
        next_step: candidate.next_step.clone(),
        kind: candidate.kind,
    });
    let mut rows: Vec<_> = rows.filter(|row| row.potential_pct >= LEAST_PCT).collect();
    rows.sort_by(|a, b| b.potential_pct.total_cmp(&a.potential_pct));
    Ok(rows)
}

impl<'a> Facts<'a> {
    fn new(run: &'a Run, teams: &Teams) -> Self {
        let seconds = |span: Range<Nanos>| span.end.since(span.start).seconds();
        let all = seconds(span_of(run, run.tasks().map(|task| task.thread)));
        let working =
            seconds(span_of(run, teams.teams.iter().flat_map(|team| team.threads.clone())));
        Self {
            run,
            worlds: Teams::of_each_world(run),
            activities: Activities::new(run),
            elapsed: teams.elapsed + all - working,
            is_whole: is_whole(run),
        }
    }

    fn teams(&self) -> impl Iterator<Item = &Team> {
        self.worlds.iter().flat_map(|world| &world.teams)
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.worlds.iter().flat_map(Teams::members)
    }

    /// The leading thread of each of a team's processes.
    fn leaders<'b>(&'b self, team: &'b Team) -> impl Iterator<Item = usize> {
        let number = self.run.threads[team.members[0].thread].number;
        team.threads
            .iter()
            .copied()
            .filter(move |&thread| self.run.threads[thread].number == number)
    }

    /// `seconds` as a share of the run.
    fn percent(&self, seconds: f64) -> f64 {
        (100.0 * seconds / self.elapsed).min(100.0)
    }

    /// Whether saving this much on one thread might be worth a finding, even if it had a CPU for only half the time.
    fn is_notable(&self, seconds: f64) -> bool {
        self.percent(2.0 * seconds) >= LEAST_PCT
    }
}

/// From the start of the first of `threads` to the end of the last.
fn span_of(run: &Run, threads: impl IntoIterator<Item = usize>) -> Range<Nanos> {
    let lives = threads.into_iter().map(|thread| run.life_of(thread));
    let lived = lives.filter(|life| !life.is_empty());
    lived.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

fn is_whole(run: &Run) -> bool {
    let mut ranks = run.selected_processes();
    ranks.retain(|process| process.record.rank.is_some());
    ranks.dedup_by_key(|process| process.order());
    let mut worlds = ranks.chunk_by(|a, b| a.world == b.world);
    run.filter.threads.is_empty()
        && worlds.all(|ranks| ranks[0].record.world_size <= Some(ranks.len() as u32))
}

/// The largest gain first.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let teams = Teams::of(run);
    let rows = rows(&Traced::of(run)?, &teams, &functions::of_teams(run, &teams).rows)?;
    let mut table = Table::of_samples("findings", run, rows);
    table.notes.extend([notes::tracing(run), notes::waiting(run)].concat());
    table.notes.push(format!(
        "Each gain is an estimate of the elapsed time that fixing only that problem would save. \
         Gains under {LEAST_PCT}% of the run are left out."
    ));
    table.notes.extend((!is_whole(run)).then(|| {
        "Some of the job's ranks or threads are not covered. If the others wait for those, the gains \
         are smaller."
            .into()
    }));
    Ok(table)
}
