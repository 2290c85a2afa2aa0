//! When each process may have made MPI calls that were not recorded.

use std::ops::Range;

use bprof_recording::{CallKind, Nanos, NoticeKind};
use rustc_hash::FxHashMap;

use super::role::{self, Role};
use super::transfer::Direction;
use crate::run::Node;
use crate::{Error, Run, calls};

const NEVER: Nanos = Nanos(u64::MAX);

/// Why calls are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Missing {
    AttachedLate,
    Lost,
    Shed,
}

/// What was and was not seen of one process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Coverage {
    /// Until when it ran with no probes, if it did.
    late: Option<Nanos>,
    /// The times in which events were lost or the agent did not record, in order and apart.
    losses: Vec<Range<Nanos>>,
    /// When the first function of each kind was shed.
    shed: Shed,
    /// Whether a call has completed requests without showing which.
    pub(super) completes_unseen: bool,
    /// When its `MPI_Init` returned. It has no messages before.
    pub(super) initialized: Option<Nanos>,
    /// When it called `MPI_Finalize`, by when it has sent and received all its messages.
    pub(crate) finalized: Option<Nanos>,
    pub(crate) has_calls: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Shed {
    any: Option<Nanos>,
    sends: Option<Nanos>,
    receives: Option<Nanos>,
    making_handles: Option<Nanos>,
    making_persistent: Option<Nanos>,
    completing: Option<Nanos>,
    freeing: Option<Nanos>,
}

impl Coverage {
    /// That of every process of the run, before any call is taken in.
    pub(super) fn of_each(run: &Run, roles: &[Option<Role>]) -> Result<Vec<Self>, Error> {
        // One of the agent's parts may begin at any point of a job.
        let in_part = |node: usize| run.nodes[node].header.is_part.then_some(Nanos(0));
        let each = run
            .processes
            .iter()
            .map(|process| Self { late: in_part(process.node), ..Self::default() });
        let mut each: Vec<_> = each.collect();
        for node in &run.nodes {
            let late = node
                .notices
                .iter()
                .filter(|notice| notice.kind() == NoticeKind::AttachedLate && notice.text == "mpi");
            for (process, time) in late.filter_map(|notice| Some((notice.process?, notice.time_ns)))
            {
                let late = &mut each[process as usize].late;
                *late = Some(Nanos(time)).max(*late);
            }
            if node.progress.lost_calls > 0 && run.traces("mpi") {
                for (thread, loss) in losses(node, roles)? {
                    each[run.threads[thread].process].losses.push(loss);
                }
            }
        }
        let holes =
            Vec::from_iter(run.nodes.iter().map(|node| Vec::from_iter(node.unrecorded_times())));
        for (coverage, process) in each.iter_mut().zip(&run.processes) {
            coverage.losses.extend_from_slice(&holes[process.node]);
            coverage.merge_losses();
        }
        for change in calls::probe_changes(run, NoticeKind::Shed) {
            let (function, Some(role)) = (&run.functions[change.function], roles[change.function])
            else {
                continue;
            };
            let at_entry = |name| role::reads(function.entry.as_ref(), name);
            let shed = &mut each[change.process].shed;
            for (since, applies) in [
                (&mut shed.any, true),
                (&mut shed.sends, at_entry("to") || matches!(role, Role::Start | Role::Cancel)),
                (
                    &mut shed.receives,
                    at_entry("from") || matches!(role, Role::Start | Role::Cancel),
                ),
                (&mut shed.making_handles, role::makes_handles(function)),
                (&mut shed.making_persistent, role::reads(function.exit.as_ref(), "persistent")),
                (
                    &mut shed.completing,
                    matches!(role, Role::Complete | Role::Free | Role::EndSplit)
                        || at_entry("message"),
                ),
                (&mut shed.freeing, role == Role::Free),
            ] {
                *since = since.or(applies.then_some(change.time));
            }
        }
        Ok(each)
    }

    /// The times in which it may have begun sends or receives unseen.
    pub(crate) fn gaps(
        &self,
        direction: Direction,
    ) -> impl Iterator<Item = (Range<Nanos>, Missing)> {
        let shed = if direction == Direction::Send { self.shed.sends } else { self.shed.receives };
        self.gaps_with(shed).filter(|(gap, _)| {
            self.initialized.is_none_or(|time| time < gap.end)
                && self.finalized.is_none_or(|time| gap.start < time)
        })
    }

    /// The reasons for which calls of any function may be missing within `window`.
    pub(crate) fn missing_in(&self, window: &Range<Nanos>) -> impl Iterator<Item = Missing> {
        let gaps = self.gaps_with(self.shed.any);
        gaps.filter(|(gap, _)| gap.start < window.end && window.start <= gap.end)
            .map(|(_, why)| why)
    }

    /// Whether it may have been in one call ever since its probes came.
    pub(crate) fn is_late(&self) -> bool {
        self.late.is_some()
    }

    /// Whether a handle that was given out at the start of `life` may be another request's by its end.
    pub(super) fn may_hide_reuse(&self, life: Range<Nanos>, is_persistent: bool) -> bool {
        let by_then = |since: Option<Nanos>| since.is_some_and(|since| since <= life.end);
        let next_loss = self.losses.get(self.losses.partition_point(|loss| loss.end <= life.start));
        next_loss.is_some_and(|loss| loss.start < life.end)
            || if is_persistent {
                by_then(self.shed.making_persistent) && by_then(self.shed.freeing)
            } else {
                by_then(self.shed.making_handles)
                    && (self.completes_unseen || by_then(self.shed.completing))
            }
    }

    fn gaps_with(&self, shed: Option<Nanos>) -> impl Iterator<Item = (Range<Nanos>, Missing)> {
        let late = self.late.map(|time| (Nanos(0)..time, Missing::AttachedLate));
        let losses = self.losses.iter().map(|loss| (loss.clone(), Missing::Lost));
        late.into_iter().chain(losses).chain(shed.map(|time| (time..NEVER, Missing::Shed)))
    }

    /// Those of different threads overlap.
    fn merge_losses(&mut self) {
        self.losses.sort_by_key(|loss| loss.start);
        self.losses.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
    }
}

/// The times in which each thread that calls MPI may have lost events.
fn losses(node: &Node, roles: &[Option<Role>]) -> Result<Vec<(usize, Range<Nanos>)>, Error> {
    #[derive(Default)]
    struct Seen {
        last_event: Nanos,
        calls_mpi: bool,
        losses: Vec<Range<Nanos>>,
    }
    let (mut threads, roles) = (FxHashMap::<u32, Seen>::default(), &roles[node.functions.clone()]);
    let (mut lost, mut losses_end) = (0, Nanos(0));
    node.each_chunk(|chunk| {
        for calls in &chunk.calls {
            let seen = threads.entry(calls.thread).or_default();
            for event in calls.iter() {
                if event.kind == CallKind::Gap {
                    seen.losses.push(seen.last_event..event.time);
                }
                seen.last_event = event.time;
                seen.calls_mpi |= matches!(roles.get(event.function.0 as usize), Some(Some(_)));
            }
        }
        if let Some(progress) = chunk.progress.filter(|progress| progress.lost_calls > lost) {
            (lost, losses_end) = (progress.lost_calls, Nanos(progress.time_ns));
        }
    })?;
    let mut all = Vec::new();
    for (id, mut seen) in threads {
        let Some(thread) = node.thread(id).filter(|_| seen.calls_mpi) else { continue };
        // A loss is marked by the thread's next event, so one at its very end is not.
        seen.losses.extend((seen.last_event < losses_end).then_some(seen.last_event..losses_end));
        all.extend(seen.losses.into_iter().map(|loss| (thread, loss)));
    }
    Ok(all)
}
