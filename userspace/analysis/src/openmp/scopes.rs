//! What each thread is inside of: traced calls, and the OpenMP constructs that they open and close.
//!
//! Most calls are one scope. A worksharing construct lies between two calls. A worker's implicit
//! task hangs under another thread's scope, and ends only when that thread leaves the region. So the
//! events of a process must come in order of time.

use std::cmp::Reverse;

use bprof_recording::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Construct, Measures, Region, Role, regions};
use crate::Run;
use crate::calls::{Completed, Paths, Values};
use crate::category::is_openmp_library;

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
    /// For a region or an implicit task, its team.
    team: Option<Token>,
    /// The position of the innermost implicit task, and in that scope how long it has waited.
    task: Option<usize>,
    waited: Nanos,
}

#[derive(Default)]
struct Stack {
    scopes: Vec<Scope>,
    /// When it last changed.
    changed: Nanos,
}

/// One run of a region.
struct Team {
    master: usize,
    start: Nanos,
    region: Option<Region>,
    data: Option<i64>,
    path: Option<usize>,
    first_construct: Option<Construct>,
    members: Vec<usize>,
    works: Vec<(usize, f64)>,
    is_measured: bool,
}

/// The scopes of all threads.
pub(crate) struct Scopes<'a> {
    run: &'a Run,
    pub(crate) paths: Paths,
    pub(crate) measures: Measures,
    /// The constructs that have ended since this was last emptied.
    pub(crate) ended: Vec<Completed<'static>>,
    roles: Vec<Option<Role>>,
    stacks: Vec<Stack>,
    teams: FxHashMap<Token, Team>,
    tokens: Token,
    measured_until: Vec<Nanos>,
    seen: FxHashSet<(usize, Region)>,
    labels: FxHashMap<(Construct, Option<Region>), usize>,
}

impl<'a> Scopes<'a> {
    pub(crate) fn new(run: &'a Run) -> Self {
        let (measures, ended, teams, seen, labels) = Default::default();
        let roles = run.functions.iter().map(|function| Role::named(&function.role)).collect();
        let stacks = run.threads.iter().map(|_| Stack::default()).collect();
        let (paths, measured_until) = (Paths::new(&run.functions), regions::measured_until(run));
        Self {
            run,
            paths,
            measures,
            ended,
            roles,
            stacks,
            teams,
            tokens: 0,
            measured_until,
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
        let Some(role) = self.roles[function] else {
            let path = self.paths.under(thread, self.path_of(thread), self.paths.name_of(function));
            let scope = self.push(thread, token, function, None, time);
            scope.path = Some(path);
            return (token, Some(path));
        };
        let run = self.run;
        let values = Values::new(
            run.functions[function].entry.as_ref(),
            values,
            &run.node_of(thread).tickets,
        );
        self.measures.threads.entry(thread).or_default().uses_gomp |=
            run.functions[function].name.starts_with("GOMP_");
        match role {
            Role::Fork(construct, first) => {
                self.fork(thread, (token, function), time, (construct, first), &values)
            }
            Role::RegionBody => self.enter_body(thread, (token, function), time, &values),
            // A league's worker has no traced call open, and so the runtime's own call gets here.
            Role::Serialized
                if run
                    .locations_of(values.stack(run.node_of(thread), "body"))
                    .any(|site| is_openmp_library(&run.modules[site.module].name)) => {}
            Role::Serialized => {
                self.tokens += 1;
                self.fork(
                    thread,
                    (self.tokens, function),
                    time,
                    (Construct::Parallel, None),
                    &values,
                );
                self.join_team(thread, self.tokens, function, time);
            }
            Role::SerializedEnd => {
                let serialized =
                    self.stacks[thread].scopes.iter().rfind(|scope| scope.team.is_some());
                let team = serialized
                    .filter(|scope| self.roles[scope.function] == Some(Role::Serialized))
                    .and_then(|scope| scope.team);
                team.into_iter().for_each(|team| self.leave(thread, team, time, Some(&[])));
            }
            Role::Begins(construct) => {
                self.end_work(thread, time, false);
                let construct = construct.refined(values.number("flags"));
                let scheduling = match construct {
                    Construct::StaticLoop => Some(Construct::StaticScheduling),
                    Construct::DynamicLoop => Some(Construct::DynamicScheduling),
                    _ => None,
                };
                self.push(thread, token, function, scheduling, time).begins = Some(construct);
            }
            Role::NextChunk => {
                _ = self.push(thread, token, function, Some(Construct::DynamicScheduling), time)
            }
            Role::Ends(barrier) => {
                self.end_work(thread, time, true);
                self.push(thread, token, function, barrier, time);
            }
            Role::Is(construct) => {
                if construct == Construct::OtherBarrier {
                    self.end_work(thread, time, false);
                }
                self.push(
                    thread,
                    token,
                    function,
                    Some(construct.refined(values.number("flags"))),
                    time,
                );
            }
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
            return;
        };
        let (scope, is_partial, run) =
            (self.stacks[thread].scopes[position], values.is_none(), self.run);
        for member in self.teams.get(&token).map(|team| team.members.clone()).unwrap_or_default() {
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

    /// Closes whatever a thread is still in.
    pub(crate) fn end(&mut self, thread: usize, time: Nanos) {
        self.close_from(thread, 0, time, true);
    }

    fn fork(
        &mut self,
        thread: usize,
        (token, function): (Token, usize),
        time: Nanos,
        (construct, first_construct): (Construct, Option<Construct>),
        values: &Values<'_>,
    ) {
        let (run, process) = (self.run, self.run.threads[thread].process);
        let stack = |name| values.stack(run.node_of(thread), name);
        let body = stack("body").map(|stack| run.stacks[stack as usize].location);
        let region = body.map(|body| Region::at(&run.locations[body as usize]));
        let fork = stack("stack").or(stack("body"));
        let is_nested = self.stacks[thread]
            .scopes
            .iter()
            .any(|scope| matches!(scope.construct, Some(Construct::ImplicitTask)));
        let construct = if is_nested && construct == Construct::Parallel {
            Construct::NestedParallel
        } else {
            construct
        };

        let label = *self.labels.entry((construct, region.clone())).or_insert_with(|| {
            let name = body.map(|body| {
                format!(" [{}]", Region::describe(run, &run.locations[body as usize], fork).0)
            });
            self.paths.name(&format!(
                "{}{}",
                construct.label().unwrap_or_default(),
                name.unwrap_or_default()
            ))
        });
        let path = Some(self.paths.under(thread, self.path_of(thread), label));
        let scope = self.push(thread, token, function, None, time);
        (scope.construct, scope.path, scope.team, scope.is_wait) =
            (Some(construct), path, Some(token), false);

        let is_first = region.clone().is_some_and(|region| self.seen.insert((process, region)));
        let is_measured = !(is_first && regions::is_attached_late(run, process))
            && time < self.measured_until[process];
        if let Some((region, body)) =
            region.clone().zip(body).filter(|_| run.filter.window().contains(&time))
        {
            let measures = self.measures.regions.entry(region).or_default();
            (measures.body, measures.fork, measures.count) =
                (body, measures.fork.or(fork), measures.count + 1);
        }
        let own = self.measures.threads.entry(thread).or_default();
        own.is_master |= !is_nested;
        values
            .number("arguments")
            .into_iter()
            .for_each(|count| own.fork_arguments.add(count as f64));
        let (members, works) = Default::default();
        self.teams.insert(
            token,
            Team {
                master: thread,
                start: time,
                region,
                data: values.number("data"),
                path,
                first_construct,
                members,
                works,
                is_measured,
            },
        );
    }

    fn enter_body(
        &mut self,
        thread: usize,
        (token, function): (Token, usize),
        time: Nanos,
        values: &Values<'_>,
    ) {
        // libgomp runs each of a league's teams in turn on one thread.
        if self.top(thread).is_some_and(|scope| scope.construct == Some(Construct::Join)) {
            self.close_from(thread, self.stacks[thread].scopes.len() - 2, time, false);
        }
        let (run, own) = (self.run, self.top(thread).and_then(|scope| scope.team));
        let site = run.node_of(thread).stack(run.functions[function].site);
        let region = run.locations_of(site).next().map(Region::at);
        let teams = self.teams.iter().filter(|(_, team)| {
            run.threads[team.master].process == run.threads[thread].process && team.region == region
        });
        let has_data = |team: &Team| {
            [values.number("gomp_data"), values.number("kmp_data")].contains(&team.data)
        };
        // Nested teams that share no data look alike. A worker then goes to the team that it was
        // created for, or else to the one that has fewest.
        let record = &run.threads[thread].record;
        let created_it = |team: &Team| {
            record.creator_tid == run.threads[team.master].record.tid
                && record.start_ns >= team.start.0
        };
        let workers =
            |team: &Team| team.members.iter().filter(|&&member| member != team.master).count();
        let team = teams.max_by_key(|&(&id, team)| {
            (
                Some(id) == own,
                !team.members.contains(&thread),
                has_data(team),
                created_it(team),
                Reverse((workers(team), id)),
            )
        });
        let first_construct = match team.map(|(&id, team)| (id, team.first_construct)) {
            Some((id, first_construct)) => {
                self.join_team(thread, id, function, time);
                first_construct
            }
            None => {
                self.push(thread, 0, function, Some(Construct::ImplicitTask), time);
                None
            }
        };
        self.push(thread, token, function, None, time);
        first_construct
            .into_iter()
            .for_each(|construct| _ = self.push(thread, 0, function, Some(construct), time));
    }

    fn join_team(&mut self, thread: usize, id: Token, function: usize, time: Nanos) {
        let Some(team) = self.teams.get_mut(&id) else { return };
        team.members.extend((!team.members.contains(&thread)).then_some(thread));
        let label = self.paths.name(Construct::ImplicitTask.label().unwrap_or_default());
        let (path, position) =
            (self.paths.under(thread, team.path, label), self.stacks[thread].scopes.len());
        let scope = self.push(thread, 0, function, None, time);
        *scope = Scope {
            construct: Some(Construct::ImplicitTask),
            path: Some(path),
            team: Some(id),
            task: Some(position),
            is_wait: false,
            ..*scope
        };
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
            team: None,
            task,
            waited: Nanos(0),
        })
    }

    fn close_from(&mut self, thread: usize, position: usize, time: Nanos, is_partial: bool) {
        self.stacks[thread].advance(time);
        while self.stacks[thread].scopes.len() > position
            && let Some(scope) = self.stacks[thread].scopes.pop()
        {
            let team = self.top(thread).and_then(|task| self.teams.get(&task.team?));
            // A team of one has no barrier to end it.
            let is_void = scope.construct == Some(Construct::Join)
                && team.is_some_and(|team| team.members.len() == 1);
            if let Some(construct) = scope.construct.filter(|_| !is_void) {
                self.closed(thread, &scope, construct, time.max(scope.start), is_partial);
            }
        }
    }

    fn closed(
        &mut self,
        thread: usize,
        scope: &Scope,
        construct: Construct,
        end: Nanos,
        is_partial: bool,
    ) {
        let (start, seconds) = (scope.start, end.since(scope.start).seconds());
        if let Some(path) = scope.path.filter(|_| construct.label().is_some()) {
            self.ended.push(Completed {
                thread,
                function: scope.function,
                path,
                start,
                end,
                is_partial,
                entry_values: &[],
                exit_values: &[],
            });
        }
        let work = (seconds - scope.waited.seconds()).max(0.0);
        if construct == Construct::ImplicitTask {
            let team = scope.team.and_then(|team| self.teams.get_mut(&team));
            team.into_iter().for_each(|team| {
                match team.works.iter_mut().find(|(member, _)| *member == thread) {
                    Some((_, earlier)) => *earlier += work,
                    None => team.works.push((thread, work)),
                }
            });
        }
        let team = self.teams.remove(&scope.token);
        if !self.run.filter.window().contains(&start) {
            return;
        }
        if let Some((team, measures)) = team.and_then(|team| {
            self.measures.regions.get_mut(team.region.as_ref()?).map(|measures| (team, measures))
        }) {
            measures.largest_team = measures.largest_team.max(team.members.len());
            if team.is_measured {
                measures.add(seconds, &team.works);
            }
        }
        let own = self.measures.threads.entry(thread).or_default();
        own.constructs.entry(construct).or_default().add(seconds);
        if construct == Construct::ImplicitTask {
            own.work.add(work);
        }
        if scope.team.is_some()
            && self.stacks[thread].scopes.iter().all(|outer| outer.team.is_none())
        {
            own.last
                .replace(end)
                .into_iter()
                .for_each(|last| own.between.add(start.since(last).seconds()));
            own.first.get_or_insert(start);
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
