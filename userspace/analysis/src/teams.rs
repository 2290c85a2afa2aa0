//! The threads that do a job's work, and what each spent its time on.

use bprof_recording::Nanos;

use crate::category::Classifier;
use crate::{Category, Run};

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

/// All teams of a run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Teams {
    pub(crate) teams: Vec<Team>,
    /// From the start of the first to the end of the last, in seconds, less the time that all of them
    /// lost to pauses and to the loader.
    pub(crate) elapsed: f64,
}

impl Teams {
    pub(crate) fn of(run: &Run) -> Self {
        let (classifier, mut all) = (
            Classifier::new(run),
            Vec::from_iter(
                (0..run.threads.len()).map(|thread| Member { thread, ..Member::default() }),
            ),
        );
        // The time that a process waits for its probes, or for its libraries, is not the program's.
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
        let least = WORKING_SHARE * all.iter().map(|member| member.cpu).fold(0.0, f64::max);
        let processes = run.selected_processes();
        let has_ranks = processes.iter().any(|process| process.record.rank.is_some());
        let teams = processes
            .into_iter()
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
        let mut teams = Self { teams: teams.collect(), elapsed: 0.0 };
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
