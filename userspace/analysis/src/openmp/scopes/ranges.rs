//! The ranges that a program names itself, with roctx or NVTX.

use bprof_recording::Nanos;

use super::{Scopes, Token};
use crate::calls::{Completed, Values};

/// NVTX's code for a message that is plain text.
const ASCII: i64 = 1;

/// What a call does to a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RangeRole {
    Push,
    Pop,
    /// Such a range may overlap others and end on another thread, so it encloses nothing.
    Start,
    Stop,
}

impl RangeRole {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "push_range" => Self::Push,
            "pop_range" => Self::Pop,
            "start_range" => Self::Start,
            "stop_range" => Self::Stop,
            _ => return None,
        })
    }
}

/// A call that takes effect when it returns. NVTX's first call starts over, and would count twice.
pub(super) struct RangeCall {
    pub(super) token: Token,
    pub(super) function: usize,
    pub(super) role: RangeRole,
    pub(super) time: Nanos,
    pub(super) name: String,
    pub(super) id: Option<i64>,
}

/// The name of the range that a call begins.
pub(super) fn name(values: &Values<'_>) -> String {
    let is_text = values.number("name_type").is_none_or(|kind| kind == ASCII);
    values.text("name").filter(|_| is_text).unwrap_or("range").into()
}

impl Scopes<'_> {
    /// Does what the call with this token asks, if it is about a range. `result` is a started one's id.
    pub(super) fn leave_range_call(&mut self, thread: usize, token: Token, result: Option<i64>) {
        let Some(call) = self.stacks[thread].range_call.take_if(|call| call.token == token) else {
            return;
        };
        let (&RangeCall { function, time, .. }, process) =
            (&call, self.run.threads[thread].process);
        match call.role {
            RangeRole::Push => {
                let name = self.paths.name(&call.name);
                let path = self.paths.under(thread, self.path_of(thread), name);
                self.stacks[thread].ranges.push(token);
                let scope = self.push(thread, token, function, None, time);
                (scope.path, scope.is_range) = (Some(path), true);
            }
            RangeRole::Pop => {
                let pushed = self.stacks[thread].ranges.pop();
                pushed.into_iter().for_each(|range| self.leave(thread, range, time, Some(&[])));
            }
            RangeRole::Start => {
                let name = self.paths.name(&call.name);
                let range = Completed::between(
                    thread,
                    function,
                    self.paths.under(thread, None, name),
                    time..time,
                    true,
                );
                self.started.extend(result.map(|id| ((process, id), range)));
            }
            RangeRole::Stop => {
                let range = call.id.and_then(|id| self.started.remove(&(process, id)));
                self.ended.extend(range.map(|range| Completed {
                    end: time,
                    is_partial: false,
                    ..range
                }));
            }
        }
    }

    /// Ends the ranges that a thread started and nobody stopped.
    pub(super) fn end_ranges(&mut self, thread: usize, time: Nanos) {
        self.stacks[thread].ranges.clear();
        let open = self.started.extract_if(|_, range| range.thread == thread);
        self.ended.extend(open.map(|(_, range)| Completed { end: time.max(range.start), ..range }));
    }
}
