//! Which runs of a region were traced whole. The others are estimated from samples.

use std::ops::Range;

use bprof_recording::{CallKind, Nanos, NoticeKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::regions::{is_in_runtime, site_of};
use super::{Region, Role};
use crate::calls::{Values, probe_changes};
use crate::{Error, Run};

/// For each process, the times in which a region that starts may lack events. They are in order, and apart.
pub(super) type Losses = FxHashMap<usize, Vec<Range<Nanos>>>;

pub(super) struct Coverage<'a> {
    run: &'a Run,
    /// For each process, when a probe was shed without which its regions cannot be measured.
    until: FxHashMap<usize, Nanos>,
    /// For each region whose body got its probes late in a process, when it did.
    since: FxHashMap<(usize, Region), Nanos>,
    /// The processes that may have copied their code, and whose bodies therefore got no probes.
    with_moved_bodies: FxHashSet<usize>,
}

impl<'a> Coverage<'a> {
    pub(super) fn of(run: &'a Run, roles: &[Option<Role>]) -> Self {
        let mut until = FxHashMap::default();
        for shed in probe_changes(run, NoticeKind::Shed) {
            if roles[shed.function].is_some_and(Role::is_needed_for_waits) {
                let first = until.entry(shed.process).or_insert(shed.time);
                *first = shed.time.min(*first);
            }
        }
        let since = probe_changes(run, NoticeKind::BodyFoundLate).into_iter().filter_map(|late| {
            let node = &run.nodes[run.processes[late.process].node];
            Some(((late.process, Region::at(site_of(run, node, late.function)?)), late.time))
        });
        let moved = probe_changes(run, NoticeKind::Tracing);
        let with_moved_bodies: FxHashSet<_> = moved.iter().map(|moved| moved.process).collect();
        until.extend(with_moved_bodies.iter().map(|&process| (process, Nanos(0))));
        Self { run, until, since: since.collect(), with_moved_bodies }
    }

    /// Whether the address that a fork passes says nothing of its region, so that only its call site does.
    pub(super) fn has_moved_bodies(&self, process: usize) -> bool {
        self.with_moved_bodies.contains(&process)
    }

    /// Whether a process had all the probes that it needs at `time`, and lost none of their events.
    pub(super) fn is_watched(&self, process: usize, time: Nanos) -> bool {
        let losses = self.run.openmp.losses.get(&process).map_or(&[][..], Vec::as_slice);
        let next = losses.get(losses.partition_point(|loss| loss.end <= time));
        self.until.get(&process).is_none_or(|&until| time < until)
            && next.is_none_or(|loss| time < loss.start)
    }

    /// Whether a run of a region that starts at `time` is seen whole. After an attach, the first may
    /// have started while the probes were being placed.
    pub(super) fn is_seen_whole(
        &self,
        (process, region): (usize, Option<&Region>),
        time: Nanos,
        is_first: bool,
    ) -> bool {
        let since = region.and_then(|region| self.since.get(&(process, region.clone())));
        let header = &self.run.nodes[self.run.processes[process].node].header;
        self.is_watched(process, time)
            && since.is_none_or(|&since| time >= since)
            && (!header.command.is_empty() || !is_first)
    }
}

/// A thread says that it has lost events only with its next one, when the regions that lack them
/// may have ended. So a recording that has such losses is read once more to find them.
pub(super) fn losses(run: &Run, roles: &[Option<Role>]) -> Result<Losses, Error> {
    // For each process, its forks under way: thread, frame and start.
    let mut open = FxHashMap::<usize, Vec<(usize, u64, Nanos)>>::default();
    // For each thread, its latest event, or the start of the oldest region that was open then.
    let mut seen: Vec<_> = run.threads.iter().map(|it| Nanos(it.record.start_ns)).collect();
    let (mut gaps, mut uses_openmp) = (Vec::new(), FxHashSet::default());
    for node in run.nodes.iter().filter(|node| node.progress.lost_calls > 0) {
        node.each_chunk(|chunk| {
            for (thread, function, call) in super::survey::calls_in_order(node, chunk, |_, _| true)
            {
                let open = open.entry(run.threads[thread].process).or_default();
                let role = function.and_then(|function| Some((function, roles[function]?)));
                match (call.kind, role) {
                    (CallKind::Gap, _) => {
                        gaps.push((thread, seen[thread]..call.time));
                        open.retain(|&(other, ..)| other != thread);
                    }
                    (CallKind::Enter | CallKind::EnterHooked, Some((fork, Role::Fork(..)))) => {
                        let names = run.functions[fork].entry.as_ref();
                        let body =
                            Values::new(names, call.values, &node.tickets).stack(node, "body");
                        let is_own = run.locations_of(body).any(|body| !is_in_runtime(run, body));
                        open.extend(is_own.then_some((thread, call.frame, call.time)));
                    }
                    (CallKind::Exit | CallKind::Unwound, _) => {
                        open.retain(|&(other, frame, _)| other != thread || frame > call.frame)
                    }
                    _ => {}
                }
                uses_openmp.extend(role.map(|_| thread));
                seen[thread] = open.first().map_or(call.time, |&(.., start)| start);
            }
        })?;
    }
    gaps.retain(|(thread, _)| uses_openmp.contains(thread));
    gaps.sort_by_key(|(_, gap)| gap.start);
    let mut losses = Losses::default();
    for (thread, gap) in gaps {
        let known = losses.entry(run.threads[thread].process).or_default();
        match known.last_mut().filter(|last| last.end >= gap.start) {
            Some(last) => last.end = last.end.max(gap.end),
            None => known.push(gap),
        }
    }
    Ok(losses)
}
