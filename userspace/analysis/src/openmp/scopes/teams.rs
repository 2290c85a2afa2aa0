//! Teams: who forks one, who joins it, and what each member's time comes to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bprof_recording::Nanos;

use super::{Scope, Scopes, Token};
use crate::calls::{Completed, Values};
use crate::openmp::regions::{is_in_runtime, site_of};
use crate::openmp::{Construct, Region, Role};

/// One run of a region.
pub(super) struct Team {
    master: usize,
    start: Nanos,
    construct: Construct,
    region: Option<Region>,
    data: Option<i64>,
    /// libgomp gives a team only threads that its master has created.
    is_libgomps: bool,
    path: Option<usize>,
    first_construct: Option<Construct>,
    pub(super) members: Vec<usize>,
    works: BTreeMap<usize, f64>,
    is_measured: bool,
}

impl Scopes<'_> {
    /// Whether the body of a fork, or else its caller, is the runtime's own code.
    pub(super) fn is_runtimes_own(&self, thread: usize, values: &Values<'_>) -> bool {
        let body = values.stack(self.run.node_of(thread), "body");
        self.run.locations_of(body).any(|body| is_in_runtime(self.run, body))
    }

    pub(super) fn fork(
        &mut self,
        thread: usize,
        (token, function): (Token, usize),
        time: Nanos,
        (construct, first_construct): (Construct, Option<Construct>),
        values: &Values<'_>,
    ) {
        let (run, process) = (self.run, self.run.threads[thread].process);
        let stack = |name| values.stack(run.node_of(thread), name);
        let caller = stack("stack").and_then(|entry| run.stacks[entry as usize].caller);
        let site = caller.filter(|_| self.coverage.has_moved_bodies(process));
        let body = site.or(stack("body")).map(|stack| run.stacks[stack as usize].location);
        let region = body.map(|body| Region::at(&run.locations[body as usize]));
        let fork = stack("stack").or(stack("body"));
        let scopes = self.stacks[thread].scopes.iter();
        let mut tasks = scopes.filter(|scope| scope.construct == Some(Construct::ImplicitTask));
        let is_outermost = tasks.clone().next().is_none();
        // A region within `teams` is at the first level.
        let is_nested = tasks.any(|task| {
            let team = task.team.and_then(|team| self.teams.get(&team));
            team.is_none_or(|team| team.construct != Construct::Teams)
        });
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
        // A league that one thread runs in line is no parallel region.
        let role = self.roles[function];
        let region = region.filter(|_| role != Some(Role::NextTeam));
        let scope = self.push(thread, token, function, None, time);
        (scope.construct, scope.path, scope.team, scope.is_wait) =
            (Some(construct), path, Some(token), false);

        let is_first = region.clone().is_some_and(|region| self.seen.insert((process, region)));
        let is_measured = role != Some(Role::OpaqueFork)
            && self.coverage.is_seen_whole((process, region.as_ref()), time, is_first);
        if let Some((region, body)) =
            region.clone().zip(body).filter(|_| run.filter.window().contains(&time))
        {
            let measures =
                self.measures.regions.entry((run.world_of(process), region)).or_default();
            measures.is_call_site =
                site.is_some() || matches!(role, Some(Role::Serialized | Role::OpaqueFork));
            (measures.body, measures.fork, measures.count) =
                (body, measures.fork.or(fork), measures.count + 1);
            measures.has_unmeasured_runs |= !is_measured;
        }
        let own = self.measures.threads.entry(thread).or_default();
        own.is_master |= is_outermost;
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
                construct,
                region,
                // With no arguments, the register holds whatever it held before.
                data: values.number("data").filter(|_| values.number("arguments") != Some(0)),
                is_libgomps: run
                    .locations_of(stack("stack"))
                    .next()
                    .is_some_and(|entry| run.modules[entry.module].name.starts_with("libgomp")),
                path,
                first_construct,
                members,
                works,
                is_measured,
            },
        );
    }

    pub(super) fn enter_body(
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
        let run = self.run;
        let region = site_of(run, run.node_of(thread), function).map(Region::at);
        // The master of an inline team calls the body itself, and has joined already.
        if let Some((_, id)) = self.inline_team(thread, Role::opens_team) {
            let site = self.teams.get(&id).and_then(|team| team.region.clone());
            let key = site.map(|site| (run.process_of(thread).world, site));
            let measures = key.and_then(|key| self.measures.regions.get_mut(&key));
            measures.into_iter().for_each(|measures| measures.called_body = region.clone());
            return;
        }
        let team = self.team_of_member(thread, region, time, values);
        let first_construct = match team.map(|id| (id, self.teams[&id].first_construct)) {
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

    /// The team that a thread is in when it enters the body of `region` at `time`.
    fn team_of_member(
        &mut self,
        thread: usize,
        region: Option<Region>,
        time: Nanos,
        values: &Values<'_>,
    ) -> Option<Token> {
        let (run, own) = (self.run, self.top(thread).and_then(|scope| scope.team));
        let teams = self.teams.iter().filter(|(_, team)| {
            run.threads[team.master].process == run.threads[thread].process && team.region == region
        });
        let (record, master) =
            (&run.threads[thread].record, run.openmp.masters.get(&(thread, time)));
        let data = [values.number("gomp_data"), values.number("kmp_data")];
        // The signs that it is in a team, the surest first.
        let signs = |id: Token, team: &Team| {
            [
                Some(id) == own,
                !team.members.contains(&thread),
                master == Some(&team.master),
                team.data.is_some() && data.contains(&team.data),
                record.creator_tid == run.threads[team.master].record.tid
                    && (team.is_libgomps || record.start_ns >= team.start.0),
            ]
        };
        let workers =
            |team: &Team| team.members.iter().filter(|&&member| member != team.master).count();
        let (&id, team) = teams
            .clone()
            .max_by_key(|&(&id, team)| (signs(id, team), Reverse((workers(team), id))))?;
        let alike = teams.filter(|&(&other, its)| signs(other, its) == signs(id, team)).count();
        self.measures.guessed_workers += u64::from(alike > 1);
        Some(id)
    }

    pub(super) fn join_team(&mut self, thread: usize, id: Token, function: usize, time: Nanos) {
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

    /// Books a construct that has ended.
    pub(super) fn closed(
        &mut self,
        thread: usize,
        scope: &Scope,
        construct: Construct,
        end: Nanos,
        is_partial: bool,
    ) {
        let (start, seconds) = (scope.start, end.since(scope.start).seconds());
        if let Some(path) = scope.path.filter(|_| construct.label().is_some()) {
            let ended = Completed::between(thread, scope.function, path, start..end, is_partial);
            self.ended.push(Completed {
                team: scope.team,
                earlier: scope.earlier,
                is_continued: scope.is_continued,
                ..ended
            });
        }
        let work = (seconds - scope.waited.seconds()).max(0.0);
        if construct == Construct::ImplicitTask {
            let team = scope.team.and_then(|team| self.teams.get_mut(&team));
            team.into_iter().for_each(|team| *team.works.entry(thread).or_default() += work);
        }
        let team = self.teams.remove(&scope.token);
        if !self.run.filter.window().contains(&start) {
            return;
        }
        if let Some((team, measures)) = team.and_then(|team| {
            let key = (self.run.process_of(thread).world, team.region.clone()?);
            self.measures.regions.get_mut(&key).map(|measures| (team, measures))
        }) {
            measures.largest_team = measures.largest_team.max(team.members.len());
            if team.is_measured {
                measures.add(self.run.threads[thread].process, seconds, &team.works);
            }
        }
        let own = self.measures.threads.entry(thread).or_default();
        own.constructs.entry(construct).or_default().add_part(
            seconds,
            scope.earlier,
            scope.is_continued,
        );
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
