//! Replays a run's entries and exits as whole calls.

mod coverage;
mod matcher;
mod paths;
mod values;

use std::ops::Range;

use bprof_recording::{Calls, Nanos, NoticeKind, Ticket};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::openmp::Scopes;
use crate::{Error, Run};
pub(crate) use coverage::{ProbeChange, probe_changes};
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
    /// Whether it is the first call that its thread has completed since some of its events were lost.
    pub(crate) follows_loss: bool,
    /// For a parallel region or an implicit task, its team.
    pub(crate) team: Option<u64>,
    /// For a part of an untied task: the time of its earlier parts, and whether a later part follows.
    pub(crate) earlier: Nanos,
    pub(crate) is_continued: bool,
    pub(crate) entry_values: &'a [i64],
    pub(crate) exit_values: &'a [i64],
}

impl Completed<'_> {
    /// A construct or a range, which lies between calls and so has no values.
    pub(crate) fn between(
        thread: usize,
        function: usize,
        path: usize,
        times: Range<Nanos>,
        is_partial: bool,
    ) -> Self {
        let Range { start, end } = times;
        Self {
            thread,
            function,
            path,
            start,
            end,
            is_partial,
            follows_loss: false,
            team: None,
            earlier: Nanos(0),
            is_continued: false,
            entry_values: &[],
            exit_values: &[],
        }
    }

    /// The part of it that the run's filter selects, if any.
    pub(crate) fn selected(&self, run: &Run) -> Option<Self> {
        let window = run.filter.window();
        let (start, end) = (self.start.max(window.start), self.end.min(window.end));
        let is_partial = self.is_partial || (start, end) != (self.start, self.end);
        (run.threads[self.thread].is_selected
            && self.end >= window.start
            && self.start < window.end)
            .then_some(Self { start, end, is_partial, ..*self })
    }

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

/// Calls `visit` for each call and construct of the selected threads and time, as it ends.
pub(crate) fn replay<'a>(
    run: &'a Run,
    mut visit: impl FnMut(&Completed<'_>),
) -> Result<Scopes<'a>, Error> {
    replay_unfiltered(run, |call, _| call.selected(run).iter().for_each(&mut visit))
}

/// The same for all the time and all threads of the selected processes, for state that builds up.
pub(crate) fn replay_unfiltered<'a>(
    run: &'a Run,
    mut visit: impl FnMut(&Completed<'_>, &Paths),
) -> Result<Scopes<'a>, Error> {
    let mut done = |call: Completed<'_>, paths: &Paths| visit(&call, paths);
    let mut scopes = Scopes::new(run);
    let histories = histories(run);
    for node in &run.nodes {
        let history = |thread: usize| {
            histories.get(&run.threads[thread].process).cloned().unwrap_or_default()
        };
        let mut matchers: Vec<_> =
            node.threads.clone().map(|thread| Matcher::new(thread, history(thread))).collect();
        node.each_chunk(|chunk| {
            // A selected thread's team may have threads that are not.
            let is_needed = |calls: &&Calls| {
                node.thread(calls.thread)
                    .is_some_and(|thread| !run.process_of(thread).selected_threads.is_empty())
            };
            let events = chunk
                .calls
                .iter()
                .filter(is_needed)
                .flat_map(|calls| calls.iter().map(|event| (calls.thread as usize, event)));
            let mut events: Vec<_> = events.collect();
            // Threads share OpenMP's teams, MPI's requests and a GPU's streams.
            let mut threads = chunk.calls.iter().filter_map(|calls| node.thread(calls.thread));
            let mut processes = FxHashSet::default();
            if !threads.all(|thread| processes.insert(run.threads[thread].process)) {
                events.sort_by_key(|(_, event)| event.time);
            }
            for (thread, event) in events {
                matchers[thread].event(
                    &event,
                    node.functions.clone().nth(event.function.0 as usize),
                    &mut scopes,
                    &mut done,
                );
                scopes.report_ended(&mut done);
            }
        })?;
        // Workers come first, so that a region that is still open has their work when it is closed.
        for (thread, matcher) in node.threads.clone().zip(&mut matchers).rev() {
            matcher.end_all(
                Nanos(run.threads[thread].record.end_ns.unwrap_or(node.progress.time_ns)),
                &mut scopes,
                &mut done,
            );
            scopes.report_ended(&mut done);
        }
    }
    Ok(scopes)
}

/// What happened to the probes of each process.
fn histories(run: &Run) -> FxHashMap<usize, History> {
    let mut histories = FxHashMap::<usize, History>::default();
    let notices = run.nodes.iter().flat_map(|node| &node.notices);
    for notice in notices.filter(|notice| notice.kind() == NoticeKind::AttachedLate) {
        let Some(process) = notice.process else { continue };
        histories.entry(process as usize).or_default().attached_late = Some(Nanos(notice.time_ns));
    }
    for shed in probe_changes(run, NoticeKind::Shed) {
        histories.entry(shed.process).or_default().shed.push_back((shed.time, shed.function));
    }
    histories
}
