//! Sorts a run's ranks into MPI worlds.
//!
//! Most launchers name each launch, but a name can recur, and recordings of earlier releases have
//! none. So the ranks that one parent started on one node are gathered first, up to the first rank
//! that repeats. Such groups then join each other unless they have a rank in common.

use std::cmp::Reverse;
use std::ops::Range;

use bprof_recording::Process;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Run, World};
use crate::nodes::whole_job;

/// Of the incomplete worlds with one name and size, a group is tried with this many of the latest.
const MAX_CANDIDATES: usize = 256;

/// What all ranks of a world agree on: the name of the launch or else the job, and the size.
type Launch<'a> = (&'a str, Option<&'a str>, Option<u32>);

/// Some or all ranks of one world.
struct Group<'a> {
    launch: Launch<'a>,
    step: Option<&'a str>,
    /// The first process of each rank.
    ranks: FxHashMap<u32, usize>,
    /// The nodes on which a recorded launcher started them.
    launched_on: FxHashSet<usize>,
    life: Range<u64>,
}

/// How a run's processes are related.
struct Family<'a> {
    run: &'a Run,
    parents: Vec<Option<usize>>,
    lives: Vec<Range<u64>>,
}

/// Gives each process its world, and takes the rank from a script that only launches other worlds.
pub(super) fn assign_worlds(run: &mut Run) {
    let family = Family::of(run);
    let firsts = family.first_processes();
    let is_first = |&process: &usize| firsts[process] == Some(process);
    let mut order: Vec<_> = (0..firsts.len()).filter(is_first).collect();
    order.sort_by_key(|&process| (family.may_be_orphan(process), family.lives[process].start));
    let (groups, orphans) = family.groups(&order);
    let mut worlds = join(groups);
    let scripts = family.scripts(&firsts);
    worlds.retain(|world| {
        world.ranks.len() > 1 || world.ranks.get(&0).is_none_or(|first| !scripts.contains(first))
    });
    let mut numbers = FxHashMap::<usize, u32>::default();
    for (number, world) in (0..).zip(&worlds) {
        numbers.extend(world.ranks.values().map(|&first| (first, number)));
    }
    run.world_count = worlds.len();
    let no_world = run.no_world();
    for (process, first) in run.processes.iter_mut().zip(firsts) {
        let number = first.and_then(|first| numbers.get(orphans.get(&first).unwrap_or(&first)));
        process.world = match number {
            Some(&number) if run.world_count > 1 => World::Number(number),
            _ => no_world,
        };
        if number.is_none() {
            (process.record.rank, process.record.world_size) = (None, None);
        }
    }
}

impl<'a> Family<'a> {
    fn of(run: &'a Run) -> Self {
        let mut lives = vec![None::<Range<u64>>; run.processes.len()];
        for thread in &run.threads {
            let own = thread.record.start_ns..thread.record.end_ns.unwrap_or(u64::MAX);
            let life = &mut lives[thread.process];
            *life = Some(life.as_ref().map_or(own.clone(), |life| spanning(life, &own)));
        }
        // A pid stands for the latest process that had it. An attach may list a child before its parent.
        let mut by_pid = FxHashMap::default();
        for (index, process) in run.processes.iter().enumerate().rev() {
            by_pid.insert((process.node, process.record.pid), index);
        }
        let parents = run.processes.iter().enumerate().map(|(index, process)| {
            let parent = by_pid.get(&(process.node, process.record.parent_pid)).copied();
            let earlier = by_pid.insert((process.node, process.record.pid), index);
            // A process that changes its user goes on in a new record, which counts as its child.
            let same = earlier.filter(|&earlier| {
                let before = &run.processes[earlier].record;
                before.parent_pid == process.record.parent_pid && before.uid != process.record.uid
            });
            same.or(parent)
        });
        let lives = lives.into_iter().map(|life| life.unwrap_or(0..u64::MAX));
        Self { run, parents: parents.collect(), lives: lives.collect() }
    }

    /// For each process with a rank, the ancestor that it inherited the rank from, or else itself.
    fn first_processes(&self) -> Vec<Option<usize>> {
        let record = |process: usize| &self.run.processes[process].record;
        // A wrapper may set another launcher's variable to the rank, and say nothing more.
        let inherits = |child: &Process, parent: &Process| {
            child.rank == parent.rank
                && (child.world_size.is_none() || child.world_size == parent.world_size)
                && (child.launch.is_empty() || child.launch == parent.launch)
        };
        let mut firsts = vec![None; self.parents.len()];
        for process in (0..firsts.len()).filter(|&process| record(process).rank.is_some()) {
            let (mut line, mut at) = (Vec::new(), process);
            // Each is marked on the way up, so the walk ends even if the pids form a circle.
            while firsts[at].is_none() {
                firsts[at] = Some(at);
                line.push(at);
                at = self.parents[at].filter(|&up| inherits(record(at), record(up))).unwrap_or(at);
            }
            let first = firsts[at];
            line.into_iter().for_each(|process| firsts[process] = first);
        }
        firsts
    }

    fn is_launched(&self, process: usize) -> bool {
        self.parents[process].is_some_and(|parent| self.run.processes[parent].record.is_launcher)
    }

    /// Whether it may be a rank's descendant whose parent has ended or was not recorded.
    fn may_be_orphan(&self, process: usize) -> bool {
        let record = &self.run.processes[process].record;
        !self.is_launched(process) && (!record.launch.is_empty() || record.parent_pid == 1)
    }

    /// The groups that `firsts` form, and for each orphan among them the first process of its rank.
    fn groups(&self, firsts: &[usize]) -> (Vec<Group<'a>>, FxHashMap<usize, usize>) {
        let (mut groups, mut orphans) = (Vec::<Group<'a>>::new(), FxHashMap::default());
        let (mut latest, mut holders) = (FxHashMap::default(), FxHashMap::default());
        for &first in firsts {
            let (process, life) = (&self.run.processes[first], &self.lives[first]);
            let (record, job) = (&process.record, process.record.job.as_ref());
            let job_id = job.filter(|_| record.launch.is_empty()).map(whole_job);
            let (launch, rank) =
                ((record.launch.as_str(), job_id, record.world_size), record.rank.unwrap_or(0));
            let holder = holders.entry((process.node, launch, rank)).or_insert(first);
            if *holder != first && self.may_be_orphan(first) && overlap(&self.lives[*holder], life)
            {
                orphans.insert(first, *holder);
                continue;
            }
            *holder = first;
            let index =
                latest.entry((process.node, record.parent_pid, launch)).or_insert(groups.len());
            if groups.get(*index).is_none_or(|group| group.ranks.contains_key(&rank)) {
                *index = groups.len();
                groups.push(Group {
                    launch,
                    step: job.map(|job| job.step.as_str()),
                    ranks: FxHashMap::default(),
                    launched_on: self
                        .is_launched(first)
                        .then_some(process.node)
                        .into_iter()
                        .collect(),
                    life: life.clone(),
                });
            }
            let group = &mut groups[*index];
            group.ranks.insert(rank, first);
            group.life = spanning(&group.life, life);
        }
        (groups, orphans)
    }

    /// The first processes of the ranks that start a launcher and load no MPI library, as the shell
    /// of `srun --pty` does. In recordings of earlier releases the batch script is such a rank.
    fn scripts(&self, firsts: &[Option<usize>]) -> FxHashSet<usize> {
        let processes = || self.run.processes.iter().enumerate();
        let launchers = processes().filter(|(_, process)| process.record.is_launcher);
        let mut scripts: FxHashSet<_> =
            launchers.filter_map(|(index, _)| firsts[self.parents[index]?]).collect();
        let is_mpi = |&module: &usize| {
            let module = &self.run.modules[module];
            &*module.runtime == "mpi" || module.name.starts_with("libmpi")
        };
        for (index, _) in processes().filter(|(_, process)| process.modules.iter().any(is_mpi)) {
            firsts[index].iter().for_each(|first| _ = scripts.remove(first));
        }
        scripts
    }
}

/// Joins the groups of each world, and gives the worlds in the order in which they began.
fn join(mut groups: Vec<Group<'_>>) -> Vec<Group<'_>> {
    groups.sort_by_key(|group| group.life.start);
    let (mut worlds, mut incomplete) = (Vec::<Group<'_>>::new(), FxHashMap::default());
    for group in groups {
        let candidates: &mut Vec<usize> = incomplete.entry(group.launch).or_default();
        let latest = candidates.iter().copied().enumerate().rev().take(MAX_CANDIDATES);
        let best = latest.filter(|&(_, world)| worlds[world].admits(&group)).min_by_key(|it| {
            let world = &worlds[it.1];
            (!overlap(&world.life, &group.life), world.step != group.step, Reverse(it.0))
        });
        let (place, index) = best.unwrap_or((candidates.len(), worlds.len()));
        if let Some(world) = worlds.get_mut(index) {
            world.life = spanning(&world.life, &group.life);
            world.ranks.extend(group.ranks);
            world.launched_on.extend(group.launched_on);
        } else {
            candidates.push(index);
            worlds.push(group);
        }
        if worlds[index].launch.2 == Some(worlds[index].ranks.len() as u32) {
            candidates.remove(place);
        }
    }
    worlds
}

impl Group<'_> {
    fn admits(&self, other: &Self) -> bool {
        // With no name to go by, two launchers on one node are two launches.
        let is_other_launch =
            self.launch.0.is_empty() && !self.launched_on.is_disjoint(&other.launched_on);
        !is_other_launch && other.ranks.keys().all(|rank| !self.ranks.contains_key(rank))
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start <= b.end && b.start <= a.end
}

fn spanning(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}
