//! Pairs one thread's exits with its entries, by stack pointer.
//!
//! A call can end with no exit, by an exception or a longjmp. It can also seem to and then exit
//! after all, when the thread switches to another stack and back. So a call whose frame is passed
//! is set aside, and given up only when its frame is used again or the thread ends.

use std::collections::{BTreeMap, VecDeque};

use bprof_recording::{Call, CallKind, Nanos};

use super::{Completed, Paths};
use crate::openmp::Scopes;

/// More calls than this set aside at once are given up, lowest frame first.
const MAX_SET_ASIDE: usize = 1 << 14;
/// How far out a library's own call looks for the call that the program made.
const MAX_INTERNAL_DISTANCE: usize = 16;

struct Open {
    function: usize,
    frame: u64,
    start: Nanos,
    /// When it was last known to be running.
    seen: Nanos,
    /// The token of its scope, and its path. A library's own call has neither, and OpenMP's has no path.
    scope: (u64, Option<usize>),
    is_hooked: bool,
    is_partial: bool,
    values: Vec<i64>,
}

/// What happened to the probes of a thread's process.
#[derive(Clone, Default)]
pub(super) struct History {
    /// When they came, if the thread may have been inside a call by then.
    pub(super) attached_late: Option<Nanos>,
    /// When each shed function lost them, in order.
    pub(super) shed: VecDeque<(Nanos, usize)>,
}

pub(super) struct Matcher {
    thread: usize,
    open: Vec<Open>,
    set_aside: BTreeMap<u64, Open>,
    last_event: Nanos,
    /// Since when entries may have been missed. If they cannot have been, an exit without one is a
    /// forked child leaving its parent's call, which the parent has counted.
    blind_until: Option<Nanos>,
    has_unreported_loss: bool,
    to_be_shed: VecDeque<(Nanos, usize)>,
    shed: Vec<usize>,
    /// The items of the exit that is to come.
    exit_items: Vec<i64>,
}

impl Matcher {
    pub(super) fn new(thread: usize, history: History) -> Self {
        let (open, set_aside, shed, exit_items) = Default::default();
        Self {
            thread,
            open,
            set_aside,
            last_event: Nanos(0),
            blind_until: history.attached_late,
            has_unreported_loss: false,
            to_be_shed: history.shed,
            shed,
            exit_items,
        }
    }

    /// `function` is the event's function in the run's table.
    pub(super) fn event(
        &mut self,
        event: &Call<'_>,
        function: Option<usize>,
        scopes: &mut Scopes<'_>,
        done: &mut impl FnMut(Completed<'_>, &Paths),
    ) {
        self.shed_until(event.time, scopes, done);
        match (event.kind, function) {
            (CallKind::Unwound, _) => {
                self.set_aside_while(|call| call.frame <= event.frame, scopes, done)
            }
            // While its probes are being removed one by one, a function's events do not pair up.
            (kind, Some(function))
                if !matches!(kind, CallKind::Gap | CallKind::Exec)
                    && self.shed.contains(&function) => {}
            (CallKind::EntryItem, _) if event.values.is_empty() => {
                let chain = self.open.iter().rev().take_while(|call| call.frame == event.frame);
                for call in chain.take(MAX_INTERNAL_DISTANCE) {
                    scopes.jumped(self.thread, call.scope.0, event.time);
                }
            }
            (CallKind::EntryItem, _) => {
                let entered = self
                    .open
                    .last_mut()
                    .filter(|call| call.frame == event.frame && !call.is_partial);
                entered.into_iter().for_each(|call| call.values.extend(event.values));
            }
            (CallKind::ExitItem, _) => self.exit_items.extend(event.values),
            (CallKind::Enter | CallKind::EnterHooked, Some(function)) => {
                self.enter(event, function, scopes, done)
            }
            (CallKind::Exit, Some(function)) => self.exit(event, function, scopes, done),
            (CallKind::Exec, _) => self.end_all(event.time, scopes, done),
            _ => {
                (self.blind_until, self.has_unreported_loss) = (Some(event.time), true);
                self.exit_items.clear();
                // The calls around a partial one are partial already.
                let whole = self.open.iter_mut().rev().take_while(|call| !call.is_partial);
                whole.for_each(|call| call.is_partial = true);
                self.give_up_set_aside(0, scopes, done);
                scopes.lost(self.thread, self.last_event);
                // The calls that ended unseen were last known to be running before the gap.
                return;
            }
        }
        self.last_event = event.time;
    }

    /// Ends the calls that are still open at `time`.
    pub(super) fn end_all(
        &mut self,
        time: Nanos,
        scopes: &mut Scopes<'_>,
        done: &mut impl FnMut(Completed<'_>, &Paths),
    ) {
        self.shed_until(time, scopes, done);
        scopes.end(self.thread, time);
        while let Some(call) = self.open.pop() {
            self.complete(&call, time, None, scopes, done);
        }
        self.give_up_set_aside(0, scopes, done);
    }

    /// Ends the open calls of the functions that have lost their probes by `time`.
    fn shed_until(
        &mut self,
        time: Nanos,
        scopes: &mut Scopes<'_>,
        done: &mut impl FnMut(Completed<'_>, &Paths),
    ) {
        while let Some((shed_at, function)) =
            self.to_be_shed.pop_front_if(|(shed_at, _)| *shed_at <= time)
        {
            self.shed.push(function);
            for call in
                self.open.extract_if(.., |call| call.function == function).collect::<Vec<_>>()
            {
                scopes.leave(self.thread, call.scope.0, shed_at, None);
                self.complete(&call, shed_at, None, scopes, done);
            }
        }
    }

    fn enter(
        &mut self,
        event: &Call<'_>,
        function: usize,
        scopes: &mut Scopes<'_>,
        done: &mut impl FnMut(Completed<'_>, &Paths),
    ) {
        // A call that shares our frame, and stays open through tail calls, has jumped here.
        let jumped_here =
            |call: &Open| call.is_hooked && !call.is_partial && call.function != function;
        self.set_aside_while(
            |call| call.frame < event.frame || (call.frame == event.frame && !jumped_here(call)),
            scopes,
            done,
        );
        if let Some(abandoned) = self.set_aside.remove(&event.frame) {
            self.complete(&abandoned, abandoned.seen, None, scopes, done);
        }
        let mut call = self.begin(function, event.time, event.values, scopes);
        (call.frame, call.is_hooked) = (event.frame, event.kind == CallKind::EnterHooked);
        self.open.push(call);
    }

    fn exit(
        &mut self,
        event: &Call<'_>,
        function: usize,
        scopes: &mut Scopes<'_>,
        done: &mut impl FnMut(Completed<'_>, &Paths),
    ) {
        let is_it = |call: &Open| (call.frame, call.function) == (event.frame, function);
        self.set_aside_while(|call| call.frame <= event.frame && !is_it(call), scopes, done);
        let call = if self.open.last().is_some_and(is_it) {
            self.open.pop()
        } else if self.set_aside.get(&event.frame).is_some_and(is_it) {
            self.set_aside.remove(&event.frame)
        } else {
            let known_since =
                self.blind_until.map(|time| time.max(self.last_event).min(event.time));
            known_since
                .map(|start| Open { is_partial: true, ..self.begin(function, start, &[], scopes) })
        };
        let items = std::mem::take(&mut self.exit_items);
        let joined = (!items.is_empty()).then(|| [event.values, &items].concat());
        if let Some(call) = call {
            scopes.leave(self.thread, call.scope.0, event.time, Some(event.values));
            self.complete(
                &call,
                event.time,
                Some(joined.as_deref().unwrap_or(event.values)),
                scopes,
                done,
            );
        }
    }

    fn begin(
        &self,
        function: usize,
        start: Nanos,
        values: &[i64],
        scopes: &mut Scopes<'_>,
    ) -> Open {
        let callers = self.open.iter().rev().take(MAX_INTERNAL_DISTANCE).map(|call| call.function);
        let scope = if scopes.paths.is_internal(function, callers) {
            (u64::MAX, None)
        } else {
            scopes.enter(self.thread, function, start, values)
        };
        Open {
            function,
            frame: 0,
            start,
            seen: start,
            scope,
            is_hooked: false,
            is_partial: false,
            values: values.into(),
        }
    }

    fn set_aside_while(
        &mut self,
        is_passed: impl Fn(&Open) -> bool,
        scopes: &mut Scopes<'_>,
        done: &mut impl FnMut(Completed<'_>, &Paths),
    ) {
        while let Some(call) = self.open.pop_if(|call| is_passed(call)) {
            scopes.leave(self.thread, call.scope.0, self.last_event, None);
            if let Some(abandoned) =
                self.set_aside.insert(call.frame, Open { seen: self.last_event, ..call })
            {
                self.complete(&abandoned, abandoned.seen, None, scopes, done);
            }
            self.give_up_set_aside(MAX_SET_ASIDE, scopes, done);
        }
    }

    fn give_up_set_aside(
        &mut self,
        keep: usize,
        scopes: &mut Scopes<'_>,
        done: &mut impl FnMut(Completed<'_>, &Paths),
    ) {
        while self.set_aside.len() > keep
            && let Some((_, call)) = self.set_aside.pop_first()
        {
            self.complete(&call, call.seen, None, scopes, done);
        }
    }

    fn complete(
        &mut self,
        call: &Open,
        end: Nanos,
        exit_values: Option<&[i64]>,
        scopes: &mut Scopes<'_>,
        done: &mut impl FnMut(Completed<'_>, &Paths),
    ) {
        // What was within it comes first.
        scopes.report_ended(done);
        if let Some(path) = call.scope.1 {
            done(
                Completed {
                    thread: self.thread,
                    function: call.function,
                    path,
                    start: call.start,
                    end: end.max(call.start),
                    is_partial: call.is_partial || exit_values.is_none(),
                    follows_loss: std::mem::take(&mut self.has_unreported_loss),
                    team: None,
                    earlier: Nanos(0),
                    is_continued: false,
                    entry_values: &call.values,
                    exit_values: exit_values.unwrap_or_default(),
                },
                &scopes.paths,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use bprof_recording::CallKind::{Enter, EnterHooked, Exec, Exit, Gap, Unwound};
    use bprof_recording::{Function, FunctionId};

    use super::*;
    use crate::run::{Run, Thread};

    const F: usize = 0;
    const G: usize = 1;
    const SEND: usize = 2;
    const WAIT: usize = 3;
    /// It loses its probes at time 3.
    const SHED: usize = 4;

    /// Event `n` happens at time `n + 1`. Gives each call's function, depth, start, end and partiality.
    fn calls(
        late: Option<Nanos>,
        events: &[(CallKind, usize, u64)],
    ) -> Vec<(usize, u32, u64, u64, bool)> {
        let function = |(name, set): (&str, &str)| Function {
            name: name.into(),
            set: set.into(),
            outermost_only: set == "mpi",
            ..Default::default()
        };
        let thread = Thread {
            process: 0,
            number: 0,
            record: Default::default(),
            is_selected: true,
            samples: 0,
            probe_cost_ns: 0,
            paused_ns: 0,
        };
        let run = Run {
            functions: [
                ("f", ""),
                ("g", ""),
                ("MPI_Send", "mpi"),
                ("MPI_Wait", "mpi"),
                ("MPI_Test", "mpi"),
            ]
            .map(function)
            .into(),
            threads: vec![thread],
            ..Run::default()
        };
        let mut scopes = Scopes::new(&run);
        let (mut matcher, mut seen) = (
            Matcher::new(0, History { attached_late: late, shed: [(Nanos(3), SHED)].into() }),
            Vec::new(),
        );
        let mut done = |call: Completed<'_>, _: &Paths| {
            seen.push((call.function, call.path, call.start.0, call.end.0, call.is_partial))
        };
        for (time, &(kind, function, frame)) in (1..).zip(events) {
            let event =
                Call { time: Nanos(time), kind, function: FunctionId(0), frame, values: &[] };
            matcher.event(&event, Some(function), &mut scopes, &mut done);
        }
        matcher.end_all(Nanos(100), &mut scopes, &mut done);
        seen.into_iter()
            .map(|(function, path, start, end, partial)| {
                (function, scopes.paths.paths[path].depth, start, end, partial)
            })
            .collect()
    }

    #[test]
    fn an_exception_ends_a_call_where_it_was_last_seen() {
        let events = [(Enter, F, 900), (Enter, G, 800), (Enter, F, 900), (Exit, F, 900)];
        assert_eq!(
            calls(None, &events),
            [(F, 1, 1, 2, true), (F, 1, 3, 4, false), (G, 2, 2, 2, true)]
        );
    }

    #[test]
    fn a_call_survives_a_switch_to_a_higher_stack() {
        let events = [(Enter, F, 100), (Enter, G, 900), (Exit, G, 900), (Exit, F, 100)];
        assert_eq!(calls(None, &events), [(G, 1, 2, 3, false), (F, 1, 1, 4, false)]);
    }

    #[test]
    fn a_tail_call_under_a_return_probe_is_nested() {
        let events = [(EnterHooked, F, 900), (EnterHooked, G, 900), (Exit, G, 900), (Exit, F, 900)];
        assert_eq!(calls(None, &events), [(G, 2, 2, 3, false), (F, 1, 1, 4, false)]);
    }

    #[test]
    fn a_librarys_own_calls_are_left_out() {
        let events = [
            (Enter, SEND, 900),
            (Enter, WAIT, 800),
            (Enter, F, 700),
            (Exit, F, 700),
            (Exit, WAIT, 800),
            (Exit, SEND, 900),
        ];
        assert_eq!(calls(None, &events), [(F, 2, 3, 4, false), (SEND, 1, 1, 6, false)]);
    }

    #[test]
    fn an_exit_alone_counts_only_if_its_entry_could_be_missed() {
        assert_eq!(calls(None, &[(Exit, F, 900)]), []);
        assert_eq!(calls(Some(Nanos(0)), &[(Exit, F, 900)]), [(F, 1, 0, 1, true)]);
        assert_eq!(calls(None, &[(Gap, F, 0), (Exit, F, 900)]), [(F, 1, 1, 2, true)]);
    }

    #[test]
    fn after_a_loss_a_call_ends_where_it_was_last_seen_and_one_that_is_open_encloses_the_next() {
        let caught_up = [(Gap, F, 0), (Unwound, F, 900), (Enter, G, 950), (Gap, F, 0)];
        let later = [(Enter, WAIT, 800), (Exit, WAIT, 800), (Exit, G, 950)];
        assert_eq!(
            calls(None, &[&[(Enter, SEND, 900)][..], &caught_up, &later].concat()),
            [(SEND, 1, 1, 1, true), (WAIT, 2, 6, 7, false), (G, 1, 4, 8, true)]
        );
    }

    #[test]
    fn a_deeper_call_after_an_exception_is_not_taken_for_the_librarys_own() {
        let events =
            [(Enter, SEND, 900), (Unwound, WAIT, 900), (Enter, WAIT, 800), (Exit, WAIT, 800)];
        assert_eq!(calls(None, &events), [(WAIT, 1, 3, 4, false), (SEND, 1, 1, 1, true)]);
    }

    #[test]
    fn a_shed_call_ends_there_and_encloses_nothing() {
        let events = [
            (Exit, F, 0),
            (EnterHooked, SHED, 900),
            (EnterHooked, SEND, 900),
            (Exit, SEND, 900),
            (Enter, SHED, 900),
        ];
        assert_eq!(calls(None, &events), [(SHED, 1, 2, 3, true), (SEND, 1, 3, 4, false)]);
    }

    #[test]
    fn exec_and_the_end_close_open_calls() {
        assert_eq!(
            calls(None, &[(Enter, F, 900), (Exec, F, 0), (Enter, G, 800)]),
            [(F, 1, 1, 2, true), (G, 1, 3, 100, true)]
        );
    }
}
