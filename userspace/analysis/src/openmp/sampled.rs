//! What samples say about OpenMP: where a worker's stack belongs, and the regions that tracing missed.

use std::collections::BTreeMap;

use bprof_recording::{CallKind, Chunk, Completeness, Nanos};
use rustc_hash::FxHashMap;

use super::{Region, Role, regions};
use crate::calls::Values;
use crate::category::Classifier;
use crate::run::{Node, SampleCount, Stack};
use crate::{Category, Error, Run};

/// The sampled time of a region, for when it was not measured. Times are in seconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Estimate {
    /// A location in its body, and a stack that started it.
    pub(crate) body: u32,
    pub(crate) fork: Option<u32>,
    /// For each process, the time that its master spent in the region, and each thread's work.
    pub(crate) processes: BTreeMap<usize, (f64, BTreeMap<usize, f64>)>,
}

/// How a stack runs through the runtime.
#[derive(Clone, Copy, Default)]
struct Shape {
    /// The stack at the runtime's outermost frame, and whether the program's code called that.
    runtime: Option<(u32, bool)>,
    /// The stack at the first frame of the program's after it.
    body: Option<u32>,
    /// Whether the runtime was the last of the two to be entered.
    is_in_runtime: bool,
    has_program: bool,
}

#[derive(Default)]
struct ProcessState {
    /// For each region, the stack that last started it.
    forks: FxHashMap<Region, u32>,
    /// For each place that starts a region, the region.
    sites: FxHashMap<u32, Region>,
    latest: Option<u32>,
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

struct Placer<'a> {
    run: &'a Run,
    /// The run's stacks, and then those made here.
    stacks: Vec<Stack>,
    shapes: Vec<Shape>,
    categories: Vec<Category>,
    made: FxHashMap<(u32, u32), u32>,
    /// The traced bodies by their start, each with its size.
    bodies: BTreeMap<Region, u64>,
    measured_until: Vec<Nanos>,
    late_bodies: regions::LateBodies,
    processes: FxHashMap<usize, ProcessState>,
    samples: FxHashMap<(usize, Option<u32>, Completeness), (u64, u64)>,
    estimates: BTreeMap<Region, Estimate>,
}

/// Puts each worker's samples under the stack that started its region, in place of the thread's start.
pub(crate) fn place_workers(run: &mut Run) -> Result<(), Error> {
    let classifier = Classifier::new(run);
    let categories: Vec<_> =
        run.locations.iter().map(|location| classifier.of_frame(location)).collect();
    if !categories.contains(&Category::Omp) {
        return Ok(());
    }
    let sites = run.nodes.iter().flat_map(|node| {
        run.functions[node.functions.clone()]
            .iter()
            .map(|function| (node.stack(function.site), function))
    });
    let bodies = sites.filter(|(_, function)| function.role == "region_body");
    let bodies = bodies
        .filter_map(|(site, function)| {
            Some((Region::at(run.locations_of(site).next()?), function.size))
        })
        .collect();
    let (stacks, shapes, made, processes, samples, estimates) = Default::default();
    let mut placer = Placer {
        run,
        stacks,
        shapes,
        categories,
        made,
        bodies,
        measured_until: regions::measured_until(run),
        late_bodies: regions::LateBodies::of(run),
        processes,
        samples,
        estimates,
    };
    run.stacks.iter().for_each(|&stack| _ = placer.add_stack(stack));
    for node in &run.nodes {
        node.each_chunk(|chunk| {
            events(run, node, chunk)
                .into_iter()
                .for_each(|(time, thread, event)| placer.handle(time, thread, event))
        })?;
    }
    let Placer { stacks, samples, estimates, .. } = placer;
    let count = |((thread, stack, completeness), (count, ns))| SampleCount {
        thread,
        stack,
        completeness,
        count,
        ns,
    };
    (run.stacks, run.samples, run.estimates) =
        (stacks, samples.into_iter().map(count).collect(), estimates);
    Ok(())
}

/// A chunk's forks, joins, samples and waits, in order of time.
fn events(run: &Run, node: &Node, chunk: &Chunk) -> Vec<(Nanos, usize, Event)> {
    let mut events = Vec::new();
    let mut add = |thread: u32, time, event| {
        events.extend(node.thread(thread).map(|thread| (time, thread, event)))
    };
    for (calls, call) in
        chunk.calls.iter().flat_map(|calls| calls.iter().map(move |call| (calls, call)))
    {
        let function = node
            .functions
            .clone()
            .nth(call.function.0 as usize)
            .map(|function| &run.functions[function]);
        let Some(function) =
            function.filter(|function| matches!(Role::named(&function.role), Some(Role::Fork(..))))
        else {
            continue;
        };
        let values = Values::new(function.entry.as_ref(), call.values, &node.tickets);
        let stack = |name| values.stack(node, name);
        match call.kind {
            CallKind::Enter | CallKind::EnterHooked => add(
                calls.thread,
                call.time,
                Event::Fork { frame: call.frame, body: stack("body"), stack: stack("stack") },
            ),
            CallKind::Exit => add(calls.thread, call.time, Event::Join { frame: call.frame }),
            _ => {}
        }
    }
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

impl Placer<'_> {
    fn add_stack(&mut self, stack: Stack) -> u32 {
        let index = self.stacks.len() as u32;
        let mut shape = stack.caller.map(|caller| self.shapes[caller as usize]).unwrap_or_default();
        match self.categories[stack.location as usize] {
            Category::Omp => {
                (shape.runtime, shape.is_in_runtime) =
                    (shape.runtime.or(Some((index, shape.has_program))), true)
            }
            Category::Binary | Category::Math => {
                (shape.body, shape.is_in_runtime, shape.has_program) =
                    (shape.body.or(shape.runtime.map(|_| index)), false, true);
            }
            _ => {}
        }
        self.stacks.push(stack);
        self.shapes.push(shape);
        index
    }

    fn handle(&mut self, time: Nanos, thread: usize, event: Event) {
        let (run, process) = (self.run, self.run.threads[thread].process);
        match event {
            Event::Fork { frame, body, stack } => {
                let (stack, region) = (
                    stack.map(|stack| self.placed(process, stack)),
                    body.map(|body| self.region_of(body)),
                );
                let state = self.processes.entry(process).or_default();
                let is_first =
                    region.as_ref().is_some_and(|region| !state.seen.contains_key(region));
                let is_measured =
                    self.late_bodies.is_seen_whole(run, (process, region.as_ref()), time, is_first);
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
                    self.estimate(time, thread, stack, if is_wanted { ns } else { 0 })
                });
                if let Some(completeness) =
                    completeness.filter(|_| is_wanted && run.threads[thread].is_selected)
                {
                    let stack = stack.map(|stack| self.placed(process, stack));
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
        state.forks.insert(region, fork);
        state.latest = Some(fork);
    }

    /// The location that called the runtime's frame on top of `stack`.
    fn site_of(&self, stack: u32) -> Option<u32> {
        Some(self.stacks[self.stacks[stack as usize].caller? as usize].location)
    }

    /// The region of the body that is on top of `stack`. One that was never traced is known by its name alone.
    fn region_of(&self, stack: u32) -> Region {
        let location = &self.run.locations[self.stacks[stack as usize].location as usize];
        let here = Region::at(location);
        let traced = self.bodies.range(..=&here).next_back().filter(|(start, size)| {
            start.module == here.module && here.offset - start.offset < **size
        });
        traced.map(|(start, _)| start.clone()).unwrap_or_else(|| {
            use std::hash::BuildHasher;
            Region {
                offset: rustc_hash::FxBuildHasher.hash_one(location.function()) | 1 << 63,
                ..here
            }
        })
    }

    /// Adds time that no measured run of a region covers.
    fn estimate(&mut self, time: Nanos, thread: usize, stack: u32, ns: u64) {
        let (process, shape) = (self.run.threads[thread].process, self.shapes[stack as usize]);
        let Some((runtime, is_master)) = shape.runtime else { return };
        let (site, region) = (self.site_of(runtime), shape.body.map(|body| self.region_of(body)));
        let state = self.processes.entry(process).or_default();

        let Some(region) =
            region.or_else(|| state.sites.get(&site.filter(|_| is_master)?).cloned())
        else {
            return;
        };
        let is_measured = state.seen.get(&region) == Some(&true)
            || state.open.iter().any(|&(.., is_measured)| is_measured);
        if is_measured && time < self.measured_until[process] {
            return;
        }
        if is_master {
            self.started(process, region.clone(), runtime);
        }
        let body = shape.body.map(|body| self.stacks[body as usize].location);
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
        let shape = self.shapes[stack as usize];
        let (Some((runtime, false)), Some(state)) = (shape.runtime, self.processes.get(&process))
        else {
            return stack;
        };
        // With no body on its stack, a worker is at a region's last barrier, or else idle.
        let fork = match shape.body {
            Some(body) => state.forks.get(&self.region_of(body)).copied().or(state.latest),
            None => state.latest.filter(|_| !state.open.is_empty()),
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
