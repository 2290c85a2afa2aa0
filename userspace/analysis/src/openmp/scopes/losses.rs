//! Recovering from lost events.

use bprof_recording::Nanos;

use super::{Role, Scope, Scopes};

impl Scopes<'_> {
    /// Ends, as partial, whatever a thread is in that lies between calls, since the call that ends
    /// it may be among those that were lost after `last_seen`. What encloses an open call stays.
    pub(crate) fn lost(&mut self, thread: usize, last_seen: Nanos) {
        while let Some(&scope) = self.top(thread).filter(|scope| self.lies_between_calls(scope)) {
            if scope.token == 0 {
                self.close_from(thread, self.stacks[thread].scopes.len() - 1, last_seen, true);
            } else {
                self.stacks[thread].ranges.pop_if(|range| *range == scope.token);
                self.leave(thread, scope.token, last_seen, None);
            }
        }
    }

    fn lies_between_calls(&self, scope: &Scope) -> bool {
        scope.token == 0
            || scope.is_range
            || (scope.team.is_some() && self.roles[scope.function].is_some_and(Role::opens_team))
    }
}
