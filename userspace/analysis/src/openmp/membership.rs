//! Which team a worker of libomp is in, while several teams run one region.
//!
//! libomp takes workers from a pool that all teams share, and the variables that they are given may be
//! the same, or none. But each team has its own vector of them, whose address `__kmp_invoke_microtask`
//! leaves in a register. A worker may enter the body before its master does, so it is placed afterwards.

use bprof_recording::{Call, CallKind, Chunk, Nanos};
use rustc_hash::FxHashMap;

use super::regions::site_of;
use super::survey::calls_in_order;
use super::{Region, Role};
use crate::Run;
use crate::calls::Values;
use crate::run::Node;

/// A call of `__kmpc_fork_call` that has not returned.
struct Fork {
    master: usize,
    frame: u64,
    start: Nanos,
    region: Region,
    has_arguments: bool,
    /// It is known once the master has entered the body.
    vector: Option<i64>,
}

/// A worker that has entered a body which several teams were running.
struct Worker {
    thread: usize,
    start: Nanos,
    frame: u64,
    region: Region,
    /// Where the vector is if the fork has no arguments, and if it has some.
    vectors: [Option<i64>; 2],
    has_left: bool,
}

#[derive(Default)]
struct Process {
    forks: Vec<Fork>,
    workers: Vec<Worker>,
}

pub(super) struct Membership<'a> {
    run: &'a Run,
    /// For each function, whether it is one of libomp's forks, and whether it is a region's body.
    is_fork: Vec<bool>,
    is_body: Vec<bool>,
    processes: FxHashMap<usize, Process>,
    masters: FxHashMap<(usize, Nanos), usize>,
}

impl<'a> Membership<'a> {
    pub(super) fn new(run: &'a Run, roles: &[Option<Role>]) -> Self {
        let is_fork = run.functions.iter().map(|it| it.name.starts_with("__kmpc_fork_call"));
        let is_body = roles.iter().map(|&role| role == Some(Role::RegionBody)).collect();
        let (processes, masters) = Default::default();
        Self { run, is_fork: is_fork.collect(), is_body, processes, masters }
    }

    pub(super) fn read(&mut self, node: &Node, chunk: &Chunk) {
        let (run, forks) = (self.run, node.functions.clone().filter(|&it| self.is_fork[it]));
        if forks.count() == 0 {
            return;
        }
        let is_wanted = |_, function: Option<usize>| {
            function.is_none_or(|function| self.is_fork[function] || self.is_body[function])
        };
        for (thread, function, call) in calls_in_order(node, chunk, is_wanted) {
            let process = self.processes.entry(run.threads[thread].process).or_default();
            let values = |function: usize| {
                Values::new(run.functions[function].entry.as_ref(), call.values, &node.tickets)
            };
            match (call.kind, function) {
                (CallKind::Enter | CallKind::EnterHooked, Some(fork)) if self.is_fork[fork] => {
                    let values = values(fork);
                    // `__kmpc_fork_call_if` calls `__kmpc_fork_call`, and only the inner one remains.
                    process.forks.retain(|it| {
                        it.master != thread || (it.frame > call.frame && it.vector.is_some())
                    });
                    let body = run.locations_of(values.stack(node, "body")).next();
                    process.forks.extend(body.map(|body| Fork {
                        master: thread,
                        frame: call.frame,
                        start: call.time,
                        region: Region::at(body),
                        has_arguments: values.number("arguments") != Some(0),
                        vector: None,
                    }));
                }
                (CallKind::Enter | CallKind::EnterHooked, Some(body)) => {
                    let vectors =
                        ["kmp_no_arguments", "kmp_arguments"].map(|it| values(body).number(it));
                    if let Some(site) = site_of(run, node, body) {
                        process.enter_body(thread, &call, Region::at(site), vectors);
                    }
                }
                // A body that ends by a jump may not be seen to return.
                (CallKind::Exit | CallKind::EntryItem, Some(body)) if self.is_body[body] => {
                    let workers = process.workers.iter_mut();
                    let own = workers.filter(|it| it.thread == thread && it.frame <= call.frame);
                    own.for_each(|worker| worker.has_left = true);
                }
                (CallKind::Exit | CallKind::Unwound, _) => {
                    let has_ended = |it: &Fork| it.master == thread && it.frame <= call.frame;
                    while let Some(index) = process.forks.iter().rposition(has_ended) {
                        process.join(index, &mut self.masters);
                    }
                }
                _ => {}
            }
        }
    }

    /// For each worker that could be placed, and the time at which it entered the body, its master.
    pub(super) fn finish(mut self) -> FxHashMap<(usize, Nanos), usize> {
        for process in self.processes.values_mut() {
            process.workers.iter_mut().for_each(|worker| worker.has_left = true);
            while !process.forks.is_empty() {
                process.join(0, &mut self.masters);
            }
        }
        self.masters
    }
}

impl Process {
    fn enter_body(
        &mut self,
        thread: usize,
        call: &Call<'_>,
        region: Region,
        vectors: [Option<i64>; 2],
    ) {
        let own = self.forks.iter_mut().rfind(|fork| fork.master == thread);
        if let Some(fork) = own.filter(|fork| fork.region == region && fork.vector.is_none()) {
            fork.vector = vectors[usize::from(fork.has_arguments)];
        } else if self.forks.iter().filter(|fork| fork.region == region).count() > 1 {
            let (start, frame) = (call.time, call.frame);
            self.workers.push(Worker { thread, start, frame, region, vectors, has_left: false });
        }
    }

    /// libomp reuses a team's memory even before the fork returns. A worker of the next team may
    /// thus have this one's vector, but has then hardly had the time to leave the body.
    fn join(&mut self, index: usize, masters: &mut FxHashMap<(usize, Nanos), usize>) {
        let fork = self.forks.remove(index);
        let mut members = Vec::new();
        self.workers.retain(|worker| {
            let is_member = worker.region == fork.region
                && worker.start >= fork.start
                && worker.has_left
                && fork.vector.is_some()
                && fork.vector == worker.vectors[usize::from(fork.has_arguments)]
                && !members.contains(&worker.thread);
            if is_member {
                members.push(worker.thread);
                masters.insert((worker.thread, worker.start), fork.master);
            }
            let may_be_in =
                |other: &Fork| other.region == worker.region && other.start <= worker.start;
            !is_member && self.forks.iter().any(may_be_in)
        });
    }
}
