//! Replays a run's entries and exits as whole calls.

mod matcher;
mod paths;
mod values;

use bprof_recording::{Nanos, NoticeKind, Ticket};
use rustc_hash::FxHashMap;

use crate::{Error, Run};
use matcher::{History, Matcher};
pub(crate) use paths::Paths;
pub(crate) use values::Values;

/// One call of a traced function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Completed<'a> {
    pub(crate) thread: usize,
    pub(crate) function: usize,
    /// Its node in [`Paths`].
    pub(crate) path: usize,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    /// Whether its start or end was not seen. The times then cover only what was.
    pub(crate) is_partial: bool,
    pub(crate) entry_values: &'a [i64],
    pub(crate) exit_values: &'a [i64],
}

impl Completed<'_> {
    pub(crate) fn seconds(&self) -> f64 {
        self.end.since(self.start).seconds()
    }

    /// What was read at its entry and at its exit.
    pub(crate) fn values<'a>(&'a self, run: &'a Run) -> (Values<'a>, Values<'a>) {
        let (function, tickets) =
            (&run.functions[self.function], &run.node_of(self.thread).tickets);
        (
            Values::new(function.entry.as_ref(), self.entry_values, tickets),
            Values::new(function.exit.as_ref(), self.exit_values, tickets),
        )
    }

    /// The ticket that the value `name` of its entry or exit stands for.
    pub(crate) fn ticket<'r>(&self, run: &'r Run, name: &str) -> Option<&'r Ticket> {
        let (entry, exit) = self.values(run);
        run.node_of(self.thread).tickets.get(&entry.ticket(name).or(exit.ticket(name))?.id)
    }
}

/// Calls `visit` for each call of the selected threads and time, as it ends. Returns their paths.
pub(crate) fn replay(run: &Run, mut visit: impl FnMut(&Completed<'_>)) -> Result<Paths, Error> {
    let window = run.filter.window();
    let mut clipped = |call: Completed<'_>| {
        if call.end >= window.start && call.start < window.end {
            let (start, end) = (call.start.max(window.start), call.end.min(window.end));
            visit(&Completed {
                start,
                end,
                is_partial: call.is_partial || (start, end) != (call.start, call.end),
                ..call
            });
        }
    };
    let mut paths = Paths::new(&run.functions);
    for node in &run.nodes {
        let mut histories = FxHashMap::<usize, History>::default();
        for (notice, process) in
            node.notices.iter().filter_map(|notice| Some((notice, notice.process?)))
        {
            let (history, time) =
                (histories.entry(process as usize).or_default(), Nanos(notice.time_ns));
            match notice.kind() {
                NoticeKind::AttachedLate => history.attached_late = Some(time),
                NoticeKind::Shed => history.shed.extend(
                    node.functions
                        .clone()
                        .filter(|&index| run.functions[index].name == notice.text)
                        .map(|index| (time, index)),
                ),
                NoticeKind::Sampling | NoticeKind::Tracing => {}
            }
        }
        let history = |thread: usize| {
            histories.get(&run.threads[thread].process).cloned().unwrap_or_default()
        };
        let mut matchers: Vec<_> =
            node.threads.clone().map(|thread| Matcher::new(thread, history(thread))).collect();
        node.each_chunk(|chunk| {
            for calls in chunk.calls.iter().filter(|calls| {
                node.thread(calls.thread).is_some_and(|thread| run.threads[thread].is_selected)
            }) {
                for event in calls.iter() {
                    let function = node.functions.clone().nth(event.function.0 as usize);
                    matchers[calls.thread as usize].event(
                        &event,
                        function,
                        &mut paths,
                        &mut clipped,
                    );
                }
            }
        })?;
        for (thread, matcher) in node.threads.clone().zip(&mut matchers) {
            matcher.end_all(
                Nanos(run.threads[thread].record.end_ns.unwrap_or(node.progress.time_ns)),
                &mut clipped,
            );
        }
    }
    Ok(paths)
}
