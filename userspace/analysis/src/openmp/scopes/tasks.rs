//! Explicit tasks, each of which counts once however the runtime gets to run it.

use bprof_recording::Nanos;

use super::{Scopes, Token};
use crate::calls::Values;
use crate::openmp::regions::site_of;
use crate::openmp::{Construct, Region, Role};

impl Scopes<'_> {
    /// Opens the scope of a task's body.
    pub(super) fn enter_task(
        &mut self,
        thread: usize,
        (token, function): (Token, usize),
        time: Nanos,
        values: &Values<'_>,
    ) {
        let (run, top) = (self.run, self.top(thread).copied());
        let address = values.number("task").map(|task| (run.threads[thread].process, task));
        let earlier = address.and_then(|address| self.suspended.remove(&address));
        let is_body = |stack| {
            let own = site_of(run, run.node_of(thread), function).map(Region::at);
            own == run.locations_of(Some(stack)).next().map(Region::at)
        };
        match top.and_then(|top| Some((top.construct?, top))) {
            // The program calls the body of an undeferred task, which has begun already.
            Some((Construct::Task, top)) if self.roles[top.function] == Some(Role::Undeferred) => {}
            // Where it cannot queue the next part of an untied task, libomp runs it at once.
            Some((Construct::TaskResume, _)) => {
                self.set_continued(thread, false);
                self.push(thread, token, function, None, time).is_wait = false;
            }
            // A target region that falls back to the host. Any other task is one that it waits for.
            Some((Construct::Target, top)) if top.body.is_some_and(is_body) => {
                self.push(thread, token, function, None, time).is_wait = false;
            }
            _ => {
                self.push(thread, token, function, Some(Construct::Task), time).earlier =
                    earlier.unwrap_or_default();
            }
        }
    }

    /// An untied task hands itself back. Its next part may start on another thread before this one ends.
    pub(super) fn suspend_task(&mut self, thread: usize, time: Nanos, values: &Values<'_>) {
        let (process, so_far) =
            (self.run.threads[thread].process, self.set_continued(thread, true));
        if let Some((task, (start, earlier))) = values.number("task").zip(so_far) {
            self.suspended.insert((process, task), Nanos(earlier.0 + time.since(start).0));
        }
    }

    /// Gives the start of the innermost task's present part, and the time of its earlier parts.
    fn set_continued(&mut self, thread: usize, is_continued: bool) -> Option<(Nanos, Nanos)> {
        let scopes = &mut self.stacks[thread].scopes;
        let task = scopes.iter_mut().rfind(|scope| scope.construct == Some(Construct::Task))?;
        task.is_continued = is_continued;
        Some((task.start, task.earlier))
    }

    /// With `if(0)`, clang runs a task between two calls, and may inline its body.
    pub(super) fn enter_undeferred(
        &mut self,
        thread: usize,
        (token, function): (Token, usize),
        time: Nanos,
    ) {
        // If the second call is no longer traced, nothing would end the task.
        let will_end = self.coverage.is_watched(self.run.threads[thread].process, time);
        self.push(thread, token, function, Some(Construct::TaskCreate), time).begins =
            will_end.then_some(Construct::Task);
    }

    pub(super) fn end_undeferred(&mut self, thread: usize, time: Nanos) {
        let scopes = &self.stacks[thread].scopes;
        let task = scopes.iter().rposition(|scope| scope.construct == Some(Construct::Task));
        if let Some(task) = task.filter(|&task| scopes[task].token == 0) {
            self.close_from(thread, task, time, false);
        }
    }
}
