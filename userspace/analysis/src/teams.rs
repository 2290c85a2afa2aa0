//! The threads that do a job's work, and what each spent its time on.

pub(crate) mod succession;

use std::collections::BTreeMap;
use std::ops::Range;

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use crate::category::Classifier;
use crate::run::Process;
use crate::{Category, Run, World};

/// MPI's progress threads and the like do less than this share of the busiest thread's work.
pub(crate) const WORKING_SHARE: f64 = 0.05;

/// The time of one thread, or of several that ran one after another, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Member {
    /// The first of them that was sampled.
    pub(crate) thread: usize,
    /// When it began and ended, within the selected time.
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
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

/// The working threads of one process, or of several that ran one after another, the first of which leads it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Team {
    pub(crate) rank: Option<u32>,
    pub(crate) members: Vec<Member>,
    /// Every thread that those stand for, in order.
    pub(crate) threads: Vec<usize>,
}

/// A team before it is known which of its members work. Each member has the threads that it stands for.
struct Candidate {
    rank: Option<u32>,
    members: Vec<(Member, Vec<usize>)>,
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
            Vec::from_iter((0..run.threads.len()).map(|thread| {
                let Range { start, end } = run.life_of(thread);
                Member { thread, start, end, ..Member::default() }
            })),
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
        crate::openmp::fold_helpers(run, &mut all);
        Self { run, all, loading }
    }

    fn is_working(&self, member: &Member, least: f64) -> bool {
        // A rank that is blocked all the time may be the one that the others wait for.
        let is_rank = member.mpi > 0.0 && self.run.threads[member.thread].number == 0;
        member.cpu > least
            || member.openmp > least
            || (is_rank && member.mpi + member.useful > least)
    }

    /// The CPU time that a thread needs to count as working among those of `processes`.
    fn least(&self, processes: &[&Process]) -> f64 {
        let threads = processes.iter().flat_map(|process| &process.selected_threads);
        WORKING_SHARE * threads.map(|&thread| self.all[thread].cpu).fold(0.0, f64::max)
    }

    /// One for each process, of the threads that work alone or together with others of their kind.
    fn candidates(&self, processes: &[&Process]) -> Vec<Candidate> {
        let (run, least) = (self.run, self.least(processes));
        let kind =
            |thread: usize| (&run.process_of(thread).record.name, run.threads[thread].number == 0);
        let mut small = FxHashMap::<_, f64>::default();
        for &thread in processes.iter().flat_map(|process| &process.selected_threads) {
            let member = &self.all[thread];
            *small.entry(kind(thread)).or_default() +=
                if self.is_working(member, least) { 0.0 } else { member.cpu };
        }
        let teams = processes.iter().map(|process| {
            let members = process.selected_threads.iter().map(|&thread| self.all[thread]);
            let members = members.filter(|member| {
                self.is_working(member, least)
                    || (member.cpu > 0.0 && small[&kind(member.thread)] > least)
            });
            let members = members.map(|member| (member, vec![member.thread])).collect();
            let life = |(member, _): &(Member, _)| member.start..member.end;
            let members = succession::join(members, life, |own, next| follow(run, own, next));
            Candidate { rank: process.record.rank, members }
        });
        teams.filter(|team| !team.members.is_empty()).collect()
    }

    fn teams(&self, world: World, processes: &[&Process]) -> Teams {
        let (run, loading) = (self.run, &self.loading);
        let mut by_rank = BTreeMap::<_, Vec<_>>::new();
        for team in self.candidates(processes) {
            by_rank.entry(team.rank).or_default().push(team);
        }
        let joined = by_rank.into_values().flat_map(|teams| {
            succession::join(teams, Candidate::life, |own, next| own.add(run, next))
        });
        let joined: Vec<_> = joined.collect();
        let cpu = joined.iter().flat_map(|team| &team.members).map(|(member, _)| member.cpu);
        let least = WORKING_SHARE * cpu.fold(0.0, f64::max);
        let working = joined.into_iter().filter_map(|Candidate { rank, mut members }| {
            members.retain(|(member, _)| self.is_working(member, least));
            let (members, threads): (Vec<_>, Vec<_>) = members.into_iter().unzip();
            let mut threads = threads.concat();
            threads.sort_by_key(|&thread| (run.threads[thread].process, thread));
            (!members.is_empty()).then_some(Team { rank, members, threads })
        });
        let mut teams = Teams { world, teams: working.collect(), elapsed: 0.0 };
        let has_ranks = teams.teams.iter().any(|team| team.rank.is_some());
        teams.teams.retain(|team| team.rank.is_some() == has_ranks);
        let life = life_of(teams.members());
        let loading = teams
            .teams
            .iter()
            .map(|team| loading[team.members[0].thread])
            .reduce(f64::min)
            .unwrap_or_default();
        teams.elapsed =
            (life.end.since(life.start).seconds() - loading - run.unrecorded_within(&life))
                .max(0.0);
        teams
    }
}

impl Teams {
    /// Those of all selected worlds together. Of worlds that follow each other, equal ranks share a team.
    pub(crate) fn of(run: &Run) -> Self {
        Times::of(run).teams(run.no_world(), &run.selected_processes())
    }

    /// Those of each selected world that has any, with its own elapsed time. The processes that are in
    /// no world come last, if they work.
    pub(crate) fn of_each_world(run: &Run) -> Vec<Self> {
        let (times, processes) = (Times::of(run), run.selected_processes());
        if run.world_count < 2 {
            return vec![times.teams(World::Only, &processes)];
        }
        let worlds = processes.chunk_by(|a, b| a.world == b.world);
        let each = worlds.map(|processes| times.teams(processes[0].world, processes));
        let mut each: Vec<_> = each.filter(|teams| !teams.teams.is_empty()).collect();
        let cpu = |teams: &Self| teams.members().map(|member| member.cpu).sum::<f64>();
        let least = WORKING_SHARE * each.iter().map(cpu).sum::<f64>();
        each.retain(|teams| teams.world != World::None || cpu(teams) > least);
        each
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.teams.iter().flat_map(|team| &team.members)
    }

    /// How many threads work at once, and at least 1.
    pub(crate) fn size(&self) -> usize {
        self.members().count().max(1)
    }
}

impl Run {
    /// The most of `threads` that were alive at one time.
    pub(crate) fn most_alive(&self, threads: impl IntoIterator<Item = usize>) -> usize {
        let lives = threads.into_iter().map(|thread| self.life_of(thread));
        succession::join(lives.filter(|life| !life.is_empty()).collect(), Range::clone, |_, _| {})
            .len()
    }
}

/// From the start of the first to the end of the last.
fn life_of<'a>(members: impl Iterator<Item = &'a Member> + Clone) -> Range<Nanos> {
    let start = members.clone().map(|member| member.start).min().unwrap_or_default();
    start..members.map(|member| member.end).max().unwrap_or_default()
}

/// Adds to a member, and to its threads, the one that followed it.
fn follow(run: &Run, own: &mut (Member, Vec<usize>), next: (Member, Vec<usize>)) {
    own.0.add(run, next.0);
    own.1.extend(next.1);
}

impl Candidate {
    fn life(&self) -> Range<Nanos> {
        life_of(self.members.iter().map(|(member, _)| member))
    }

    /// Adds the process that followed it.
    fn add(&mut self, run: &Run, next: Self) {
        let mut members = next.members.into_iter();
        self.members.iter_mut().zip(&mut members).for_each(|(own, next)| follow(run, own, next));
        self.members.extend(members);
    }
}

impl Member {
    fn add(&mut self, run: &Run, next: Self) {
        if run.threads[self.thread].record.allowed_cpus.is_empty() {
            self.thread = next.thread;
        }
        self.end = self.end.max(next.end);
        self.cpu += next.cpu;
        self.runnable += next.runnable;
        self.useful += next.useful;
        self.delayed += next.delayed;
        self.mpi += next.mpi;
        self.openmp += next.openmp;
    }

    /// Its time outside the runtimes, as a clock on the wall sees it.
    pub(crate) fn outside(&self) -> f64 {
        self.useful + self.delayed
    }
}
