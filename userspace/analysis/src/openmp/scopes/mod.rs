//! What each thread is inside of: traced calls, and the constructs and ranges that they open and close.
//!
//! Most calls are one scope. A worksharing construct lies between two calls. A worker's implicit
//! task hangs under another thread's scope, and ends only when that thread leaves the region. So the
//! events of a process must come in order of time.

mod inline_teams;
mod losses;
mod ranges;
mod tasks;
mod teams;

use bprof_recording::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::coverage::Coverage;
use super::{Construct, Measures, Region, Role};
use crate::Run;
use crate::calls::{Completed, Paths, Values};

use ranges::{RangeCall, RangeRole};
use teams::Team;

/// Identifies the scope of a call. The scopes that no call ends have 0.
type Token = u64;

#[derive(Clone, Copy)]
struct Scope {
    token: Token,
    function: usize,
    /// `None` for a call that is not OpenMP's, and for one that only opens or closes a construct.
    construct: Option<Construct>,
    /// What begins when this call returns.
    begins: Option<Construct>,
    /// The path for whatever is within it.
    path: Option<usize>,
    start: Nanos,
    is_wait: bool,
    is_range: bool,
    /// Whether its call has made a tail call, whose end may go unseen the first few times.
    has_jumped: bool,
    /// For a region or an implicit task, its team.
    team: Option<Token>,
    /// The position of the innermost implicit task, and in that scope how long it has waited.
    task: Option<usize>,
    waited: Nanos,
    /// For a `target` call, the stack that is its body.
    body: Option<u32>,
    /// For a part of an untied task: the time of the earlier parts, and whether a later one follows.
    earlier: Nanos,
    is_continued: bool,
}

#[derive(Default)]
struct Stack {
    scopes: Vec<Scope>,
    /// When it last changed.
    changed: Nanos,
    /// The pushed ranges, and the call under way that is about one.
    ranges: Vec<Token>,
    range_call: Option<RangeCall>,
}

/// The scopes of all threads.
pub(crate) struct Scopes<'a> {
    run: &'a Run,
    pub(crate) paths: Paths,
    pub(crate) measures: Measures,
    /// The constructs that have ended since this was last emptied.
    ended: Vec<Completed<'static>>,
    roles: Vec<Option<Role>>,
    range_roles: Vec<Option<RangeRole>>,
    /// The ranges that were started, by process and id.
    started: FxHashMap<(usize, i64), Completed<'static>>,
    stacks: Vec<Stack>,
    teams: FxHashMap<Token, Team>,
    tokens: Token,
    coverage: Coverage<'a>,
    /// The time so far of each untied task that waits for its next part, by process and address.
    suspended: FxHashMap<(usize, i64), Nanos>,
    seen: FxHashSet<(usize, Region)>,
    labels: FxHashMap<(Construct, Option<Region>), usize>,
}

impl<'a> Scopes<'a> {
    pub(crate) fn new(run: &'a Run) -> Self {
        let (measures, ended, teams, seen, labels, started, suspended) = Default::default();
        let roles = Role::of_each(run);
        let stacks = run.threads.iter().map(|_| Stack::default()).collect();
        let (paths, coverage) = (Paths::new(&run.functions), Coverage::of(run, &roles));
        Self {
            run,
            paths,
            measures,
            ended,
            roles,
            range_roles: run
                .functions
                .iter()
                .map(|function| RangeRole::named(&function.role))
                .collect(),
            started,
            stacks,
            teams,
            tokens: 0,
            coverage,
            suspended,
            seen,
            labels,
        }
    }

    /// Opens a call's scope. Gives its token, and its path unless it is OpenMP's and so has none of its own.
    pub(crate) fn enter(
        &mut self,
        thread: usize,
        function: usize,
        time: Nanos,
        values: &[i64],
    ) -> (Token, Option<usize>) {
        self.tokens += 1;
        let token = self.tokens;
        let run = self.run;
        let named_values = || {
            Values::new(
                run.functions[function].entry.as_ref(),
                values,
                &run.node_of(thread).tickets,
            )
        };
        if let Some(role) = self.range_roles[function] {
            let (name, id) = (ranges::name(&named_values()), named_values().number("range"));
            self.stacks[thread].range_call =
                Some(RangeCall { token, function, role, time, name, id });
            return (token, None);
        }
        let Some(role) = self.roles[function] else {
            let path = self.paths.under(thread, self.path_of(thread), self.paths.name_of(function));
            let scope = self.push(thread, token, function, None, time);
            scope.path = Some(path);
            return (token, Some(path));
        };
        let values = named_values();
        self.measures.threads.entry(thread).or_default().uses_gomp |=
            run.functions[function].name.starts_with("GOMP_");
        let call = (token, function);
        match role {
            Role::RuntimesBody => {}
            // The team of libomp's hidden helpers, or the inner half of one of its GOMP_ functions.
            Role::Fork(..) | Role::OpaqueFork | Role::Serialized
                if self.is_runtimes_own(thread, &values) => {}
            Role::Fork(construct, first) => {
                self.fork(thread, call, time, (construct, first), &values)
            }
            Role::OpaqueFork => self.fork(thread, call, time, (Construct::Parallel, None), &values),
            Role::RegionBody => self.enter_body(thread, call, time, &values),
            Role::ForkStart(first) => {
                self.open_inline_team(
                    thread,
                    function,
                    time,
                    (Construct::Parallel, first),
                    &values,
                );
                self.push(thread, token, function, None, time);
            }
            Role::ForkEnd => self.enter_join(thread, call, time),
            Role::Serialized => {
                self.open_inline_team(thread, function, time, (Construct::Parallel, None), &values);
                self.join_own_team(thread, function, time, None);
            }
            Role::SerializedEnd => self.end_inline_team(thread, time, |it| it == Role::Serialized),
            Role::NextTeam => self.enter_next_team(thread, call, time, &values),
            Role::Begins(construct) => {
                self.end_work(thread, time, false);
                let construct = construct.refined(&values);
                let scheduling = match construct {
                    Construct::StaticLoop => Construct::StaticScheduling,
                    Construct::DynamicLoop => Construct::DynamicScheduling,
                    _ => Construct::OtherWait,
                };
                self.push(thread, token, function, Some(scheduling), time).begins = Some(construct);
            }
            Role::NextChunk => {
                _ = self.push(thread, token, function, Some(Construct::DynamicScheduling), time)
            }
            Role::Ends(barrier) => {
                self.end_work(thread, time, true);
                self.push(thread, token, function, barrier, time);
            }
            Role::Is(Construct::Task) => self.enter_task(thread, call, time, &values),
            Role::Is(construct) => {
                let construct = construct.refined(&values);
                if Construct::BARRIERS.contains(&construct) {
                    self.end_work(thread, time, false);
                }
                if construct == Construct::TaskResume {
                    self.suspend_task(thread, time, &values);
                }
                let is_target = construct == Construct::Target;
                self.push(thread, token, function, Some(construct), time).body =
                    is_target.then(|| values.stack(run.node_of(thread), "body")).flatten();
            }
            Role::Undeferred => self.enter_undeferred(thread, call, time),
            Role::UndeferredEnd => self.end_undeferred(thread, time),
            Role::SetThreads => {
                let requested =
                    &mut self.measures.threads.entry(thread).or_default().requested_threads;
                values
                    .number("threads")
                    .into_iter()
                    .for_each(|threads| requested.add(threads as f64));
            }
        }
        (token, None)
    }

    /// Closes a call's scope, and all within it. `values` is `None` if its exit was not seen.
    pub(crate) fn leave(
        &mut self,
        thread: usize,
        token: Token,
        time: Nanos,
        values: Option<&[i64]>,
    ) {
        let Some(position) =
            self.stacks[thread].scopes.iter().rposition(|scope| scope.token == token)
        else {
            return values
                .into_iter()
                .for_each(|values| self.leave_range_call(thread, token, values.first().copied()));
        };
        let (scope, run) = (self.stacks[thread].scopes[position], self.run);
        let values = values.or(self.is_body_that_jumped(&scope).then_some(&[]));
        let is_partial = values.is_none();
        for member in self.teams.get(&token).map(|team| team.members.clone()).unwrap_or_default() {
            // Had it run on for long, the probe on its return site would have been there in time.
            let Stack { scopes, changed, .. } = &self.stacks[member];
            let task =
                scopes.iter().position(|scope| scope.team == Some(token) && scope.token == 0);
            let body = task.and_then(|task| scopes.get(task + 1)).filter(|_| !is_partial);
            if let Some(body) = body.filter(|body| self.is_body_that_jumped(body)) {
                self.leave(member, body.token, *changed, None);
            }
            let task = self.stacks[member]
                .scopes
                .iter()
                .position(|scope| scope.team == Some(token) && scope.token == 0);
            task.into_iter().for_each(|task| self.close_from(member, task, time, is_partial));
        }
        self.close_from(thread, position, time, is_partial);
        let (Some(role), Some(values)) = (self.roles[scope.function], values) else { return };
        let values = Values::new(
            run.functions[scope.function].exit.as_ref(),
            values,
            &run.node_of(thread).tickets,
        );
        // A C `bool` defines only the low byte.
        let is_taken = values.number("taken").is_none_or(|taken| taken & 0xff != 0)
            && values.number("copy").is_none_or(|copy| copy == 0);
        match (role, scope.begins) {
            // The scope of a team that lies between calls has the function that opened it.
            _ if scope.team.is_some() => {}
            (Role::ForkStart(first), _) => self.join_own_team(thread, scope.function, time, first),
            (Role::ForkEnd, _) => {
                self.end_inline_team(thread, time, |it| matches!(it, Role::ForkStart(_)))
            }
            (Role::NextTeam, _) => self.next_team(thread, scope.function, time, is_taken),
            (Role::RegionBody, _)
                if self
                    .top(thread)
                    .is_some_and(|task| task.construct == Some(Construct::ImplicitTask)) =>
            {
                match self.top(thread).and_then(|task| task.team) {
                    Some(_) => {
                        _ = self.push(thread, 0, scope.function, Some(Construct::Join), time)
                    }
                    None => self.close_from(thread, position - 1, time, false),
                }
            }
            (Role::NextChunk, _) if !is_taken => self.end_work(thread, time, false),
            (_, Some(construct))
                if is_taken
                    || matches!(construct, Construct::StaticLoop | Construct::DynamicLoop) =>
            {
                self.push(thread, 0, scope.function, Some(construct), time);
            }
            (_, Some(Construct::Single)) => {
                self.push(thread, 0, scope.function, Some(Construct::SingleOther), scope.start);
                self.close_from(thread, position, time, false);
            }
            _ => {}
        }
    }

    /// Notes that the call with this token was still running at `time`, when it jumped to other code.
    pub(crate) fn jumped(&mut self, thread: usize, token: Token, time: Nanos) {
        let stack = &mut self.stacks[thread];
        stack.advance(time);
        let scope = stack.scopes.iter_mut().rfind(|scope| scope.token == token);
        scope.into_iter().for_each(|scope| scope.has_jumped = true);
    }

    fn is_body_that_jumped(&self, scope: &Scope) -> bool {
        scope.has_jumped && self.roles[scope.function] == Some(Role::RegionBody)
    }

    /// Hands over the constructs and ranges that have ended.
    pub(crate) fn report_ended(&mut self, done: &mut impl FnMut(Completed<'_>, &Paths)) {
        self.ended.drain(..).for_each(|ended| done(ended, &self.paths));
    }

    /// Closes whatever a thread is still in.
    pub(crate) fn end(&mut self, thread: usize, time: Nanos) {
        self.close_from(thread, 0, time, true);
        self.end_ranges(thread, time);
    }

    /// Ends the worksharing construct that a thread is in. Some have no call at their end, and last
    /// until the next construct or barrier. `is_its_end` says that this is such a call.
    fn end_work(&mut self, thread: usize, time: Nanos, is_its_end: bool) {
        let ends = |construct: Construct| {
            construct.is_worksharing() && (is_its_end || construct != Construct::Distribute)
        };
        if self.top(thread).and_then(|scope| scope.construct).is_some_and(ends) {
            self.close_from(thread, self.stacks[thread].scopes.len() - 1, time, false);
        }
    }

    fn top(&self, thread: usize) -> Option<&Scope> {
        self.stacks[thread].scopes.last()
    }

    fn path_of(&self, thread: usize) -> Option<usize> {
        self.top(thread).and_then(|scope| scope.path)
    }

    fn push(
        &mut self,
        thread: usize,
        token: Token,
        function: usize,
        construct: Option<Construct>,
        start: Nanos,
    ) -> &mut Scope {
        let mut path = self.path_of(thread);
        if let Some((construct, label)) =
            construct.and_then(|construct| Some((construct, construct.label()?)))
        {
            let name =
                *self.labels.entry((construct, None)).or_insert_with(|| self.paths.name(label));
            path = Some(self.paths.under(thread, path, name));
        }
        let stack = &mut self.stacks[thread];
        stack.advance(start);
        let (task, is_wait) =
            stack.scopes.last().map_or((None, false), |outer| (outer.task, outer.is_wait));
        let is_wait = construct.map_or(is_wait, Construct::is_wait);
        stack.scopes.push_mut(Scope {
            token,
            function,
            construct,
            begins: None,
            path,
            start,
            is_wait,
            is_range: false,
            has_jumped: false,
            team: None,
            task,
            waited: Nanos(0),
            body: None,
            earlier: Nanos(0),
            is_continued: false,
        })
    }

    fn close_from(&mut self, thread: usize, position: usize, time: Nanos, is_partial: bool) {
        self.stacks[thread].advance(time);
        while self.stacks[thread].scopes.len() > position
            && let Some(scope) = self.stacks[thread].scopes.pop()
        {
            if let Some(path) = scope.path.filter(|_| scope.is_range) {
                // One that is closed along with an outer scope has not been popped.
                let is_partial = is_partial || self.stacks[thread].scopes.len() > position;
                let times = scope.start..time.max(scope.start);
                self.ended.push(Completed::between(
                    thread,
                    scope.function,
                    path,
                    times,
                    is_partial,
                ));
            }
            let team = self.top(thread).and_then(|task| self.teams.get(&task.team?));
            // A team of one has no barrier to end it.
            let is_void = scope.construct == Some(Construct::Join)
                && team.is_some_and(|team| team.members.len() == 1);
            if let Some(construct) = scope.construct.filter(|_| !is_void) {
                self.closed(thread, &scope, construct, time.max(scope.start), is_partial);
            }
        }
    }
}

impl Stack {
    /// Books the time since the last change.
    fn advance(&mut self, time: Nanos) {
        let passed = time.since(self.changed);
        self.changed = self.changed.max(time);
        if let Some(task) =
            self.scopes.last().filter(|scope| scope.is_wait).and_then(|scope| scope.task)
        {
            self.scopes[task].waited.0 += passed.0;
        }
    }
}
