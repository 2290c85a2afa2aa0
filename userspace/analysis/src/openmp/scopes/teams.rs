//! Teams: who forks one, who joins it, and what each member's time comes to.

use std::cmp::Reverse;

use bprof_recording::Nanos;

use super::{Scope, Scopes, Token};
use crate::calls::{Completed, Values};
use crate::openmp::{Construct, Region};

/// One run of a region.
pub(super) struct Team {
    master: usize,
    start: Nanos,
    region: Option<Region>,
    data: Option<i64>,
    path: Option<usize>,
    first_construct: Option<Construct>,
    pub(super) members: Vec<usize>,
    works: Vec<(usize, f64)>,
    is_measured: bool,
}

impl Scopes<'_> {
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
        let is_measured =
            self.late_bodies.is_seen_whole(run, (process, region.as_ref()), time, is_first)
                && time < self.measured_until[process];
        if let Some((region, body)) =
            region.clone().zip(body).filter(|_| run.filter.window().contains(&time))
        {
            let measures = self.measures.regions.entry(region).or_default();
            (measures.body, measures.fork, measures.count) =
                (body, measures.fork.or(fork), measures.count + 1);
            measures.has_unmeasured_runs |= !is_measured;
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
            self.ended.push(Completed { team: scope.team, ..ended });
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
