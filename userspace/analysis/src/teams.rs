//! The threads that do a job's work, and what each spent its time on.

use bprof_recording::Nanos;

use crate::category::Classifier;
use crate::run::Process;
use crate::{Category, Run, World};

/// MPI's progress threads and the like do less than this share of the busiest thread's work.
const WORKING_SHARE: f64 = 0.05;

/// One thread's time, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Member {
    pub(crate) thread: usize,
    /// On a CPU, in any code.
    pub(crate) cpu: f64,
    /// Ready to run and short of a CPU, in any code.
    pub(crate) runnable: f64,
    /// Outside the runtimes: on a CPU, or blocked by anything but another thread.
    pub(crate) useful: f64,
    /// The part of `runnable` that is outside the runtimes.
    pub(crate) delayed: f64,
    /// In each runtime, on a CPU or not.
    pub(crate) mpi: f64,
    pub(crate) openmp: f64,
}

/// The working threads of one process, the first of which leads it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Team {
    pub(crate) rank: Option<u32>,
    pub(crate) members: Vec<Member>,
}

/// All teams of a run, or of one of its worlds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Teams {
    pub(crate) world: World,
    pub(crate) teams: Vec<Team>,
    /// From the start of the first to the end of the last, in seconds, less the time that all of them
    /// lost to pauses and to the loader.
    pub(crate) elapsed: f64,
}

/// What every thread of a run spent its time on.
struct Times<'a> {
    run: &'a Run,
    all: Vec<Member>,
    /// The time that a process waits for its probes, or for its libraries, is not the program's.
    loading: Vec<f64>,
}

impl<'a> Times<'a> {
    fn of(run: &'a Run) -> Self {
        let (classifier, mut all) = (
            Classifier::new(run),
            Vec::from_iter(
                (0..run.threads.len()).map(|thread| Member { thread, ..Member::default() }),
            ),
        );
        let mut loading =
            Vec::from_iter(run.threads.iter().map(|thread| Nanos(thread.paused_ns).seconds()));
        let running =
            run.samples.iter().map(|samples| (samples.thread, samples.stack, samples.ns, None));
        let waiting = run
            .waits
            .iter()
            .map(|waits| (waits.thread, waits.stack, waits.totals.ns, Some(waits.is_runnable)));
        for (thread, stack, ns, is_runnable) in running.chain(waiting) {
            let (member, seconds) = (&mut all[thread], Nanos(ns).seconds());
            member.cpu += if is_runnable.is_none() { seconds } else { 0.0 };
            member.runnable += if is_runnable == Some(true) { seconds } else { 0.0 };
            match (classifier.of_stack(stack), is_runnable) {
                (Category::Mpi, _) => member.mpi += seconds,
                (Category::Omp, _) => member.openmp += seconds,
                (_, Some(true)) => member.delayed += seconds,
                (Category::Pthread, Some(false)) => {}
                (Category::Others, Some(false)) => loading[thread] += seconds,
                _ => member.useful += seconds,
            }
        }
        Self { run, all, loading }
    }

    fn teams(&self, world: World, processes: &[&Process]) -> Teams {
        let Self { run, all, loading } = self;
        let threads = processes.iter().flat_map(|process| &process.selected_threads);
        let least = WORKING_SHARE * threads.map(|&thread| all[thread].cpu).fold(0.0, f64::max);
        let has_ranks = processes.iter().any(|process| process.record.rank.is_some());
        let teams = processes
            .iter()
            .filter(|process| process.record.rank.is_some() == has_ranks)
            .filter_map(|process| {
                let threads = process.selected_threads.iter().map(|&thread| all[thread]);
                let is_working = |member: &Member| {
                    member.cpu > least
                        || member.openmp > least
                        || (member.mpi > least && run.threads[member.thread].number == 0)
                };
                let members: Vec<_> = threads.filter(is_working).collect();
                (!members.is_empty()).then_some(Team { rank: process.record.rank, members })
            });
        let mut teams = Teams { world, teams: teams.collect(), elapsed: 0.0 };
        let lives = || teams.members().map(|member| run.life_of(member.thread));
        let (start, end) =
            (lives().map(|life| life.start).min(), lives().map(|life| life.end).max());
        let loading = teams
            .teams
            .iter()
            .map(|team| loading[team.members[0].thread])
            .reduce(f64::min)
            .unwrap_or_default();
        teams.elapsed =
            (end.unwrap_or_default().since(start.unwrap_or_default()).seconds() - loading).max(0.0);
        teams
    }
}

impl Teams {
    /// Those of all selected worlds together.
    pub(crate) fn of(run: &Run) -> Self {
        Times::of(run).teams(run.no_world(), &run.selected_processes())
    }

    /// Those of each selected world that has any, with its own elapsed time. A run with no ranks has one entry.
    pub(crate) fn of_each_world(run: &Run) -> Vec<Self> {
        let (times, mut processes) = (Times::of(run), run.selected_processes());
        if run.world_count < 2 {
            return vec![times.teams(World::Only, &processes)];
        }
        processes.retain(|process| process.world != World::None);
        let worlds = processes.chunk_by(|a, b| a.world == b.world);
        let each = worlds.map(|processes| times.teams(processes[0].world, processes));
        each.filter(|teams| !teams.teams.is_empty()).collect()
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.teams.iter().flat_map(|team| &team.members)
    }

    /// How many threads work, and at least 1.
    pub(crate) fn size(&self) -> usize {
        self.members().count().max(1)
    }
}

impl Member {
    /// Its time outside the runtimes, as a clock on the wall sees it.
    pub(crate) fn outside(&self) -> f64 {
        self.useful + self.delayed
    }
}
