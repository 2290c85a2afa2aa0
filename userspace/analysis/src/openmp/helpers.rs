//! libomp's hidden helper threads.
//!
//! At the first `target nowait`, libomp starts a thread that forks a team of eight on a body of the
//! runtime's own. Its workers sleep on a semaphore, and any one of them runs each target task.

use std::collections::{BTreeMap, BTreeSet};

use bprof_recording::{Call, Chunk, Completeness};

use super::Role;
use super::regions::is_in_runtime;
use crate::calls::Values;
use crate::run::Node;
use crate::teams::Member;
use crate::{Category, Run};

const DEFAULT_TEAM: u32 = 8;

/// Finds the helpers in the waits, which cover an attach, and in the traced forks.
pub(super) struct Finder<'a> {
    run: &'a Run,
    roles: &'a [Option<Role>],
    pub(super) threads: BTreeSet<usize>,
    /// Those that were seen to enter one of the program's tasks.
    busy: BTreeSet<usize>,
    /// The threads that each has created, by process and tid.
    children: BTreeMap<(usize, u32), Vec<usize>>,
}

/// The helpers of a run.
pub(super) struct Helpers {
    threads: BTreeSet<usize>,
    busy: BTreeSet<usize>,
}

/// Whether a stack has nothing but the runtime and the system's libraries.
fn is_runtime_only(run: &Run, categories: &[Category], stack: Option<u32>) -> bool {
    use Category::{Binary, Gpu, Math, Mpi};
    let mut categories = run.location_indices(stack).map(|location| categories[location as usize]);
    categories.all(|category| !matches!(category, Binary | Gpu | Math | Mpi))
}

impl<'a> Finder<'a> {
    pub(super) fn new(run: &'a Run, roles: &'a [Option<Role>], categories: &[Category]) -> Self {
        let (threads, busy, children) = Default::default();
        let mut finder = Self { run, roles, threads, busy, children };
        for (index, thread) in run.threads.iter().enumerate() {
            let creator = (thread.process, thread.record.creator_tid);
            finder.children.entry(creator).or_default().push(index);
        }
        let in_runtime = run.waits.iter().filter(|waits| {
            waits.completeness == Completeness::Complete
                && is_runtime_only(run, categories, waits.stack)
        });
        // The master's fork is called by its thread's first function, or by one that this calls. A worker's
        // stack has at least three frames of the runtime below a fork that its body has jumped to.
        let masters = in_runtime.clone().filter(|waits| {
            let frames = run.locations_of(waits.stack).filter(|frame| is_in_runtime(run, frame));
            let from_fork = frames.skip_while(|frame| &**frame.function() != "__kmpc_fork_call");
            matches!(from_fork.count(), 2 | 3)
        });
        masters.for_each(|waits| finder.add_team(waits.thread));
        let sleepers = in_runtime.filter(|waits| {
            run.locations_of(waits.stack).any(|frame| frame.function().contains("sem_wait"))
        });
        // After an attach, it is not known which thread created which.
        let processes: BTreeSet<_> =
            finder.threads.iter().map(|&thread| run.threads[thread].process).collect();
        finder.threads.extend(sleepers.map(|waits| waits.thread).filter(|&thread| {
            let thread = &run.threads[thread];
            thread.record.creator_tid == 0 && processes.contains(&thread.process)
        }));
        processes.into_iter().for_each(|process| finder.add_sleepless(process));
        finder
    }

    /// After an attach, a helper may spin or work from start to end. The team is created in one go, so
    /// such a thread's number lies among those of the others.
    fn add_sleepless(&mut self, process: usize) {
        let own = |&&thread: &&usize| self.run.threads[thread].process == process;
        let numbers = self.threads.iter().filter(own).map(|&it| self.run.threads[it].number);
        let Some((first, last)) = numbers.clone().min().zip(numbers.max()) else { return };
        // A team that has nearly the default size is taken to have it.
        let default_last = first + DEFAULT_TEAM - 1;
        let last = if last + 2 >= default_last { last.max(default_last) } else { last };
        let found = self.children.get(&(process, 0)).into_iter().flatten();
        let threads = &self.run.threads;
        self.threads.extend(found.filter(|&&it| (first..=last).contains(&threads[it].number)));
    }

    /// The master only sleeps, so all the threads that it creates are its team's.
    fn add_team(&mut self, master: usize) {
        let thread = &self.run.threads[master];
        let workers = self.children.remove(&(thread.process, thread.record.tid));
        self.threads.extend(workers.into_iter().flatten().chain([master]));
    }

    pub(super) fn read(&mut self, node: &Node, chunk: &Chunk) {
        let (run, roles) = (self.run, self.roles);
        for calls in &chunk.calls {
            // The fork is the first call of the runtime that its thread makes.
            let role =
                |call: &Call<'_>| roles[node.functions.clone().nth(call.function.0 as usize)?];
            let first = calls.iter().find(|call| role(call).is_some());
            let forks_runtimes_body = first.is_some_and(|call| {
                let function = node.functions.clone().nth(call.function.0 as usize);
                function.filter(|&it| matches!(roles[it], Some(Role::Fork(..)))).is_some_and(|it| {
                    let names = run.functions[it].entry.as_ref();
                    let values = Values::new(names, call.values, &node.tickets);
                    // libomp's GOMP_ layer passes its own wrappers, but with arguments.
                    values.number("arguments") == Some(0)
                        && run
                            .locations_of(values.stack(node, "body"))
                            .any(|body| is_in_runtime(run, body))
                })
            });
            let master = node.thread(calls.thread).filter(|_| forks_runtimes_body);
            master.into_iter().for_each(|master| self.add_team(master));
        }
        for calls in &chunk.calls {
            let helper = node.thread(calls.thread).filter(|thread| self.threads.contains(thread));
            let mut functions = calls
                .iter()
                .filter_map(|call| node.functions.clone().nth(call.function.0 as usize));
            let task = Some(Role::Is(super::Construct::Task));
            self.busy.extend(helper.filter(|_| functions.any(|function| roles[function] == task)));
        }
    }

    pub(super) fn finish(self) -> Helpers {
        Helpers { threads: self.threads, busy: self.busy }
    }
}

impl Helpers {
    /// Takes out of a run the helpers that ran none of the program's code, and the sleep of the
    /// others. Threads that were asked for by number stay as they are.
    pub(super) fn leave_out_idle_time(mut self, run: &mut Run, categories: &[Category]) {
        if !self.threads.is_empty() && run.filter.threads.is_empty() {
            let is_idle = |run: &Run, thread, stack| {
                self.threads.contains(&thread) && is_runtime_only(run, categories, stack)
            };
            let mut waits = std::mem::take(&mut run.waits);
            waits.retain(|waits| !is_idle(run, waits.thread, waits.stack));
            let sampled = run.samples.iter().filter(|it| !is_idle(run, it.thread, it.stack));
            self.busy.extend(sampled.map(|it| it.thread).chain(waits.iter().map(|it| it.thread)));
            run.waits = waits;
            for &idle in self.threads.difference(&self.busy) {
                let thread = &mut run.threads[idle];
                run.openmp.idle_helpers += usize::from(std::mem::take(&mut thread.is_selected));
                run.processes[thread.process].selected_threads.retain(|&other| other != idle);
            }
            run.samples.retain(|samples| run.threads[samples.thread].is_selected);
        }
        run.openmp.helpers = self.threads;
    }
}

/// Moves the helpers' time among `members`, which has one for each thread of the run. A helper works in
/// place of the thread that waits for its task, so its time goes to the first thread of its process.
/// If that has no room for it, because the two ran at once, it goes to an earlier helper, or stays.
pub(crate) fn fold_helpers(run: &Run, members: &mut [Member]) {
    let life = |thread| {
        let life = run.life_of(thread);
        life.end.since(life.start).seconds()
    };
    let busy = |member: &Member| member.outside() + member.mpi;
    let mut hosts = BTreeMap::<usize, Vec<usize>>::new();
    for &thread in run.openmp.helpers.iter().filter(|&&thread| run.threads[thread].is_selected) {
        let first = run.process_of(thread).selected_threads[0];
        let hosts = hosts.entry(run.threads[thread].process).or_insert_with(|| vec![first]);
        let helper = members[thread];
        // The times are from samples, so those that took turns can add up to a little more than the life.
        let has_room = |&&host: &&usize| {
            host != thread && busy(&members[host]) + busy(&helper) / 2.0 <= life(host)
        };
        let Some(&index) = hosts.iter().find(has_room) else {
            hosts.push(thread);
            continue;
        };
        let host = &mut members[index];
        host.cpu = life(index).min(host.cpu + helper.cpu);
        host.runnable = host.runnable.max(host.delayed + helper.runnable);
        host.useful = life(index).min(host.useful + helper.useful);
        host.delayed += helper.delayed;
        host.mpi += helper.mpi;
        host.openmp = (host.openmp - busy(&helper)).max(0.0);
        members[thread] = Member { thread, ..Member::default() };
    }
}
