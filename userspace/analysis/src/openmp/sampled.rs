//! What samples say about OpenMP: where a worker's stack belongs, and the regions that tracing missed.

use std::collections::{BTreeMap, BTreeSet};

use bprof_recording::{CallKind, Chunk, Completeness, Nanos};
use rustc_hash::FxHashMap;

use super::coverage::Coverage;
use super::regions::{is_body, is_in_runtime, site_of};
use super::shape::{Passage, Shape};
use super::survey::calls_in_order;
use super::{Construct, Region, Role};
use crate::calls::Values;
use crate::run::{Location, Node, SampleCount, Stack};
use crate::teams::succession;
use crate::{Category, Run};

/// The sampled time of a region, for when it was not measured. Times are in seconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Estimate {
    /// A location in its body, and a stack that started it.
    pub(crate) body: u32,
    pub(crate) fork: Option<u32>,
    /// For each process, the time that its master spent in the region, and each thread's work.
    pub(crate) processes: BTreeMap<usize, (f64, BTreeMap<usize, f64>)>,
}

impl Estimate {
    /// The work of each position in a team, from that of each thread. Threads that ran one after
    /// another hold one position, and so do libomp's helpers.
    pub(crate) fn by_position(run: &Run, works: &BTreeMap<usize, f64>) -> BTreeMap<usize, f64> {
        let (helpers, others): (Vec<_>, Vec<_>) = works
            .iter()
            .map(|(&thread, &work)| (thread, work))
            .partition(|&(thread, _)| run.openmp.is_helper(thread));
        let helpers = helpers.into_iter().reduce(|(first, sum), (_, work)| (first, sum + work));
        let others = succession::join(others, |it| run.life_of(it.0), |own, next| own.1 += next.1);
        others.into_iter().chain(helpers).collect()
    }
}

#[derive(Default)]
struct ProcessState {
    /// For each region, the stack that last started it.
    forks: FxHashMap<Region, u32>,
    /// For each place that starts a region, the region.
    sites: FxHashMap<u32, Region>,
    /// The last region to start, and its stack.
    latest: Option<(Region, u32)>,
    /// The regions under way, as the thread and frame of their fork, and whether they are measured.
    open: Vec<(usize, u64, bool)>,
    /// The regions that have started, and whether their latest run is measured.
    seen: FxHashMap<Region, bool>,
}

enum Event {
    Fork {
        frame: u64,
        body: Option<u32>,
        stack: Option<u32>,
    },
    Join {
        frame: u64,
    },
    /// `completeness` is there for a sample, and not for a wait.
    Time {
        stack: Option<u32>,
        ns: u64,
        completeness: Option<Completeness>,
    },
}

/// Puts each worker's samples under the stack that started its region, in place of the thread's start.
pub(super) struct Placer<'a> {
    run: &'a Run,
    roles: &'a [Option<Role>],
    /// The run's stacks, and then those made here.
    stacks: Vec<Stack>,
    shapes: Vec<Shape>,
    categories: &'a [Category],
    made: FxHashMap<(u32, u32), u32>,
    /// The traced bodies by their start, each with its size and whether it is a task's.
    bodies: BTreeMap<Region, (u64, bool)>,
    coverage: Coverage<'a>,
    processes: FxHashMap<usize, ProcessState>,
    samples: FxHashMap<(usize, Option<u32>, Completeness), (u64, u64)>,
    estimates: BTreeMap<Region, Estimate>,
    /// The region that a traced fork has named, for each place that starts one.
    traced_sites: FxHashMap<Region, Region>,
}

/// What takes the place of a run's own tables.
pub(super) struct Placed {
    pub(super) stacks: Vec<Stack>,
    pub(super) samples: Vec<SampleCount>,
    pub(super) estimates: BTreeMap<Region, Estimate>,
    pub(super) bodies_of_sites: FxHashMap<Region, Region>,
}

/// A chunk's forks, joins, samples and waits, in order of time.
fn events(
    run: &Run,
    roles: &[Option<Role>],
    node: &Node,
    chunk: &Chunk,
) -> Vec<(Nanos, usize, Event)> {
    let mut events = Vec::new();
    let is_wanted = |_, function: Option<usize>| {
        function.is_none_or(|function| {
            matches!(roles[function], Some(Role::Fork(..) | Role::ForkStart(_) | Role::ForkEnd))
        })
    };
    for (thread, function, call) in calls_in_order(node, chunk, is_wanted) {
        let (frame, role) = (call.frame, function.and_then(|function| roles[function]));
        let event = match (call.kind, function) {
            (CallKind::Enter | CallKind::EnterHooked, Some(fork))
                if role != Some(Role::ForkEnd) =>
            {
                let names = run.functions[fork].entry.as_ref();
                let stack = |name| Values::new(names, call.values, &node.tickets).stack(node, name);
                if run.locations_of(stack("body")).any(|body| is_in_runtime(run, body)) {
                    continue;
                }
                Event::Fork { frame, body: stack("body"), stack: stack("stack") }
            }
            (CallKind::Exit | CallKind::Unwound, _)
                if !matches!(role, Some(Role::ForkStart(_))) =>
            {
                Event::Join { frame }
            }
            _ => continue,
        };
        events.push((call.time, thread, event));
    }
    let mut add = |thread: u32, time, event| {
        events.extend(node.thread(thread).map(|thread| (time, thread, event)))
    };
    for (samples, sample) in
        chunk.samples.iter().flat_map(|samples| samples.iter().map(move |sample| (samples, sample)))
    {
        add(
            samples.thread,
            sample.time,
            Event::Time {
                stack: node.stack(sample.stack.0),
                ns: node.header.sample_period_ns,
                completeness: Some(sample.completeness),
            },
        );
    }
    for (waits, wait) in
        chunk.waits.iter().flat_map(|waits| waits.iter().map(move |wait| (waits, wait)))
    {
        add(
            waits.thread(),
            wait.sample.time,
            Event::Time {
                stack: node.stack(wait.sample.stack.0),
                ns: wait.duration.0,
                completeness: None,
            },
        );
    }
    events.sort_by_key(|&(time, ..)| time);
    events
}

impl<'a> Placer<'a> {
    pub(super) fn new(run: &'a Run, roles: &'a [Option<Role>], categories: &'a [Category]) -> Self {
        let functions =
            run.nodes.iter().flat_map(|node| node.functions.clone().map(move |it| (node, it)));
        let bodies = functions.filter_map(|(node, function)| {
            let is_task = roles[function] == Some(Role::Is(Construct::Task));
            Some((
                Region::at(site_of(run, node, function)?),
                (run.functions[function].size, is_task),
            ))
        });
        let (stacks, shapes, made, processes, samples, estimates, traced_sites) =
            Default::default();
        let mut placer = Self {
            run,
            roles,
            stacks,
            shapes,
            categories,
            made,
            bodies: bodies.collect(),
            coverage: Coverage::of(run, roles),
            processes,
            samples,
            estimates,
            traced_sites,
        };
        run.stacks.iter().for_each(|&stack| _ = placer.add_stack(stack));
        placer
    }

    pub(super) fn read(&mut self, node: &Node, chunk: &Chunk, helpers: &BTreeSet<usize>) {
        for (time, thread, event) in events(self.run, self.roles, node, chunk) {
            self.handle(time, (thread, helpers.contains(&thread)), event);
        }
    }

    pub(super) fn finish(mut self) -> Placed {
        self.merge_tail_calls();
        let count = |((thread, stack, completeness), (count, ns))| SampleCount {
            thread,
            stack,
            completeness,
            count,
            ns,
        };
        let sites = self.processes.into_values().flat_map(|state| state.sites);
        let sites =
            sites.map(|(site, body)| (Region::at(&self.run.locations[site as usize]), body));
        Placed {
            stacks: self.stacks,
            samples: self.samples.into_iter().map(count).collect(),
            estimates: self.estimates,
            bodies_of_sites: sites.collect(),
        }
    }

    /// A body that has jumped to another function is gone from the stack, and that function was taken
    /// for the body. Its time goes to the region that the same place was seen to start.
    fn merge_tail_calls(&mut self) {
        for (region, estimate) in std::mem::take(&mut self.estimates) {
            let site = estimate.fork.and_then(|fork| self.place_of(fork));
            let traced = site.and_then(|site| self.traced_sites.get(&site));
            let traced = traced.filter(|_| !self.bodies.contains_key(&region)).cloned();
            let Estimate { body, fork, processes } = estimate;
            let total = self.estimates.entry(traced.unwrap_or(region));
            let total = total.or_insert_with(|| Estimate { body, fork, ..Estimate::default() });
            for (process, (time, works)) in processes {
                let (total_time, total_works) = total.processes.entry(process).or_default();
                *total_time += time;
                for (thread, work) in works {
                    *total_works.entry(thread).or_default() += work;
                }
            }
        }
    }

    /// The same as [`Self::site_of`], in terms that hold on every node.
    fn place_of(&self, fork: u32) -> Option<Region> {
        Some(Region::at(&self.run.locations[self.site_of(fork)? as usize]))
    }

    fn add_stack(&mut self, stack: Stack) -> u32 {
        let index = self.stacks.len() as u32;
        let caller = stack.caller.map(|caller| self.shapes[caller as usize]).unwrap_or_default();
        self.stacks.push(stack);
        let is_linked_in =
            |(runtime, _)| self.run.modules[self.top_of(runtime).module].is_executable;
        let is_runtimes_own = caller.is_in_runtime
            && caller.outer.runtime.is_some_and(is_linked_in)
            && stack.caller.is_some_and(|it| !is_body(self.top_of(it), self.top_of(index)));
        let category =
            if is_runtimes_own { Category::Omp } else { self.categories[stack.location as usize] };
        self.shapes.push(caller.with_frame(index, category));
        index
    }

    fn handle(&mut self, time: Nanos, (thread, is_helper): (usize, bool), event: Event) {
        let (run, process) = (self.run, self.run.threads[thread].process);
        match event {
            Event::Fork { frame, body, stack } => {
                let body = body.filter(|_| !self.coverage.has_moved_bodies(process));
                let (stack, region) = (
                    stack.map(|stack| if is_helper { stack } else { self.placed(process, stack) }),
                    body.map(|body| self.region_of(body)),
                );
                let site = stack.and_then(|stack| self.place_of(stack));
                self.traced_sites.extend(site.zip(region.clone()));
                let state = self.processes.entry(process).or_default();
                let is_first =
                    region.as_ref().is_some_and(|region| !state.seen.contains_key(region));
                let is_measured =
                    self.coverage.is_seen_whole((process, region.as_ref()), time, is_first);
                state.seen.extend(region.clone().map(|region| (region, is_measured)));
                state
                    .open
                    .retain(|&(other, other_frame, _)| other != thread || other_frame > frame);
                state.open.push((thread, frame, is_measured));
                region
                    .into_iter()
                    .zip(stack)
                    .for_each(|(region, stack)| self.started(process, region, stack));
            }
            Event::Join { frame } => self
                .processes
                .entry(process)
                .or_default()
                .open
                .retain(|&(other, other_frame, _)| other != thread || other_frame > frame),
            Event::Time { stack, ns, completeness } => {
                let is_wanted = run.filter.window().contains(&time)
                    && !run.processes[process].selected_threads.is_empty();
                stack.into_iter().for_each(|stack| {
                    self.estimate(time, (thread, is_helper), stack, if is_wanted { ns } else { 0 })
                });
                if let Some(completeness) =
                    completeness.filter(|_| is_wanted && run.threads[thread].is_selected)
                {
                    let stack = stack
                        .map(|stack| if is_helper { stack } else { self.placed(process, stack) });
                    let (count, total) =
                        self.samples.entry((thread, stack, completeness)).or_default();
                    (*count, *total) = (*count + 1, *total + ns);
                }
            }
        }
    }

    fn started(&mut self, process: usize, region: Region, fork: u32) {
        let (site, state) = (self.site_of(fork), self.processes.entry(process).or_default());
        state.sites.extend(site.map(|site| (site, region.clone())));
        state.forks.insert(region.clone(), fork);
        state.latest = Some((region, fork));
    }

    /// The location that called the runtime's frame on top of `stack`.
    fn site_of(&self, stack: u32) -> Option<u32> {
        Some(self.stacks[self.stacks[stack as usize].caller? as usize].location)
    }

    fn top_of(&self, stack: u32) -> &'a Location {
        &self.run.locations[self.stacks[stack as usize].location as usize]
    }

    /// The traced body that is on top of `stack`, and whether it is a task's.
    fn traced_body(&self, stack: u32) -> Option<(&Region, bool)> {
        let here = Region::at(self.top_of(stack));
        let (start, &(size, is_task)) = self.bodies.range(..=&here).next_back()?;
        (start.module == here.module && here.offset - start.offset < size)
            .then_some((start, is_task))
    }

    /// The region of the body that is on top of `stack`. One that was never traced is known by its name alone.
    fn region_of(&self, stack: u32) -> Region {
        self.traced_body(stack).map(|(start, _)| start.clone()).unwrap_or_else(|| {
            use std::hash::BuildHasher;
            let location = self.top_of(stack);
            let offset = rustc_hash::FxBuildHasher.hash_one(location.function()) | 1 << 63;
            Region { module: location.module, offset }
        })
    }

    /// Whether the code that the runtime has called is a task's. Its own frame may be gone after a
    /// tail call, or not traced, but the entry point that the program called then tells.
    fn leads_to_task(&self, passage: Passage) -> bool {
        let entry = passage.runtime.filter(|&(_, is_master)| is_master);
        let entry = entry.map_or("", |(runtime, _)| self.top_of(runtime).function());
        passage.body.is_some_and(|body| {
            entry.contains("task")
                || entry.contains("target")
                || self.top_of(body).function().starts_with(".omp_task_entry")
                || self.traced_body(body).is_some_and(|(_, is_task)| is_task)
        })
    }

    /// The region that a stack is in, if that is known, and the part of the stack that enters it.
    fn region_in(&self, state: &ProcessState, passage: Passage) -> Option<(Region, Passage)> {
        let (runtime, is_master) = passage.runtime?;
        let is_task = self.leads_to_task(passage);
        let region = match passage.body.filter(|_| !is_task) {
            Some(body) => return Some((self.region_of(body), passage)),
            None if is_master => state.sites.get(&self.site_of(runtime)?),
            // A worker runs tasks at the last barrier of a region.
            None => state.latest.as_ref().filter(|_| is_task).map(|(region, _)| region),
        };
        Some((region?.clone(), Passage { body: None, ..passage }))
    }

    /// Adds time that no measured run of a region covers.
    fn estimate(&mut self, time: Nanos, (thread, is_helper): (usize, bool), stack: u32, ns: u64) {
        let (process, shape) = (self.run.threads[thread].process, self.shapes[stack as usize]);
        if shape.outer.runtime.is_none() {
            return;
        }
        self.processes.entry(process).or_default();
        let state = &self.processes[&process];
        let outer = self.region_in(state, shape.outer).filter(|_| !is_helper);
        let Some((region, Passage { runtime: Some((runtime, is_master)), body })) =
            outer.or_else(|| self.region_in(state, shape.inner))
        else {
            return;
        };
        let is_measured = state.seen.get(&region) == Some(&true)
            || state.open.iter().any(|&(.., is_measured)| is_measured);
        if is_measured && self.coverage.is_watched(process, time) {
            return;
        }
        if is_master {
            self.started(process, region.clone(), runtime);
        }
        let body = body.map(|body| self.stacks[body as usize].location);
        if ns == 0 || (body.is_none() && !self.estimates.contains_key(&region)) {
            return;
        }
        let estimate = self
            .estimates
            .entry(region)
            .or_insert_with(|| Estimate { body: body.unwrap_or_default(), ..Estimate::default() });
        estimate.fork = estimate.fork.or(is_master.then_some(runtime));
        let ((in_region, works), seconds) =
            (estimate.processes.entry(process).or_default(), Nanos(ns).seconds());
        *in_region += if is_master { seconds } else { 0.0 };
        *works.entry(thread).or_default() += if shape.is_in_runtime { 0.0 } else { seconds };
    }

    /// A worker's stack under that of its region's fork, and any other stack as it is.
    fn placed(&mut self, process: usize, stack: u32) -> u32 {
        let shape = self.shapes[stack as usize].outer;
        let (Some((runtime, false)), Some(state)) = (shape.runtime, self.processes.get(&process))
        else {
            return stack;
        };
        // With no body on its stack, a worker is at a region's last barrier, or else idle.
        let latest = state.latest.as_ref().map(|&(_, fork)| fork);
        let fork = match shape.body {
            Some(body) => state.forks.get(&self.region_of(body)).copied().or(latest),
            None => latest.filter(|_| !state.open.is_empty()),
        };
        let Some(fork) = fork else { return stack };
        let first = shape.body.unwrap_or(runtime);
        let own = std::iter::successors(Some(stack), |&stack| self.stacks[stack as usize].caller)
            .take_while(|&stack| stack >= first);
        let locations: Vec<_> = own.map(|stack| self.stacks[stack as usize].location).collect();
        locations.into_iter().rev().fold(fork, |caller, location| {
            match self.made.get(&(caller, location)) {
                Some(&known) => known,
                None => {
                    let new = self.add_stack(Stack { caller: Some(caller), location });
                    *self.made.entry((caller, location)).or_insert(new)
                }
            }
        })
    }
}
