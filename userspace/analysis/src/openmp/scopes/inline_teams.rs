//! Teams whose master runs its share in the program's own code, between two calls of the runtime.
//!
//! They are clang's regions with `if(0)`, gcc's `teams` within `target`, and the regions of
//! `GOMP_parallel_start`, which gcc before 4.9 and LLVM's Polly call.

use bprof_recording::Nanos;

use super::{Scopes, Token};
use crate::calls::Values;
use crate::openmp::{Construct, Role};

impl Scopes<'_> {
    pub(super) fn open_inline_team(
        &mut self,
        thread: usize,
        function: usize,
        time: Nanos,
        constructs: (Construct, Option<Construct>),
        values: &Values<'_>,
    ) {
        self.tokens += 1;
        self.fork(thread, (self.tokens, function), time, constructs, values);
    }

    /// The master joins the team that it has just opened.
    pub(super) fn join_own_team(
        &mut self,
        thread: usize,
        function: usize,
        time: Nanos,
        first: Option<Construct>,
    ) {
        let Some((_, team)) = self.inline_team(thread, Role::opens_team) else { return };
        self.join_team(thread, team, function, time);
        first.into_iter().for_each(|first| _ = self.push(thread, 0, function, Some(first), time));
    }

    /// The master has done its share, and waits for the workers.
    pub(super) fn enter_join(
        &mut self,
        thread: usize,
        (token, function): (Token, usize),
        time: Nanos,
    ) {
        if let Some((task, _)) = self.inline_team(thread, |it| matches!(it, Role::ForkStart(_))) {
            self.close_from(thread, task + 1, time, false);
            self.push(thread, 0, function, Some(Construct::Join), time);
            self.push(thread, token, function, None, time);
        }
    }

    pub(super) fn end_inline_team(
        &mut self,
        thread: usize,
        time: Nanos,
        opened_by: impl Fn(Role) -> bool,
    ) {
        if let Some((_, team)) = self.inline_team(thread, opened_by) {
            self.leave(thread, team, time, Some(&[]));
        }
    }

    /// The first call of `GOMP_teams4` opens the league, and each later one ends a team.
    pub(super) fn enter_next_team(
        &mut self,
        thread: usize,
        (token, function): (Token, usize),
        time: Nanos,
        values: &Values<'_>,
    ) {
        // A C `bool` defines only the low byte.
        if values.number("first").is_some_and(|first| first & 0xff != 0) {
            self.open_inline_team(thread, function, time, (Construct::Teams, None), values);
        } else if let Some((task, _)) = self.inline_team(thread, |it| it == Role::NextTeam) {
            self.close_from(thread, task, time, false);
        }
        self.push(thread, token, function, None, time);
    }

    pub(super) fn next_team(
        &mut self,
        thread: usize,
        function: usize,
        time: Nanos,
        is_taken: bool,
    ) {
        if is_taken {
            self.join_own_team(thread, function, time, None);
        } else {
            self.end_inline_team(thread, time, |it| it == Role::NextTeam);
        }
    }

    /// The position of a thread's innermost scope that has a team, and that team, if such a call opened it.
    pub(super) fn inline_team(
        &self,
        thread: usize,
        opened_by: impl Fn(Role) -> bool,
    ) -> Option<(usize, Token)> {
        let scopes = &self.stacks[thread].scopes;
        let position = scopes.iter().rposition(|scope| scope.team.is_some())?;
        let scope = &scopes[position];
        self.roles[scope.function].is_some_and(opened_by).then_some((position, scope.team?))
    }
}
