//! Call trees with statistics at each node, one for each rank, as timemory has them.

mod part;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use crate::gpu::{Ledger, Timing};
use crate::statistics::Statistics;
use crate::views::tree;
use crate::{Error, Run, World, calls, notes};

/// A timeline profile has a node for each call, and stops at this many.
const MAX_TIMELINE_CALLS: usize = 200_000;

/// What a profile measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// The wall time of traced calls.
    WallClock,
    /// Sampled CPU time.
    SamplingCpuClock,
    /// Sampled CPU time, and time off the CPU.
    SamplingWallClock,
    /// The time of work on GPUs.
    Roctracer,
}

/// How a profile is shaped.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Whether threads' equal paths become one.
    pub collapse_threads: bool,
    /// The same for processes.
    pub collapse_processes: bool,
    /// Whether every node is at the top.
    pub flat: bool,
    /// Whether each traced call and each piece of GPU work is a node of its own.
    pub timeline: bool,
    /// Whether inlined functions are nodes of a sampled profile.
    pub inlines: bool,
    /// Nodes deeper than this are left out.
    pub max_depth: u32,
}

/// One name under one chain of callers.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its name.
    pub name: Arc<str>,
    /// Its thread's number, which is 0 if threads are collapsed.
    pub thread: u32,
    /// An earlier node of its tree.
    pub parent: Option<usize>,
    /// How many nodes enclose it.
    pub depth: u32,
    /// Its times, in seconds.
    pub times: Statistics,
    /// The sum of its children's.
    pub children_s: f64,
}

/// The nodes of one rank, of one process that has none, or of all.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    /// The rank. Those of each further world, and the processes with none, are numbered after the last.
    pub rank: u32,
    /// Its busiest process, as an index of [`Run::process`].
    pub process: usize,
    /// In pre-order.
    pub nodes: Vec<Node>,
}

/// The trees of one metric.
#[derive(Clone, Debug)]
pub struct Profile {
    /// What it measures.
    pub metric: Metric,
    /// By rank.
    pub trees: Vec<Tree>,
    /// Whatever limits the figures.
    pub notes: Vec<String>,
}

/// Gathers the nodes of all trees. Each node's children are in the order in which they first came.
struct Builder<'a> {
    run: &'a Run,
    shape: Shape,
    /// For each process, its tree.
    tree_of: FxHashMap<usize, usize>,
    trees: Vec<Tree>,
    index: FxHashMap<(usize, Option<usize>, u32, Arc<str>), usize>,
}

/// The profile of `metric`. It has no trees if there is nothing of that kind.
pub fn compute(run: &Run, metric: Metric, shape: Shape) -> Result<Profile, Error> {
    let mut builder = Builder::new(run, shape);
    let mut notes = match metric {
        Metric::WallClock if shape.timeline => builder.add_each_call()?,
        Metric::WallClock => builder.add_calls()?,
        Metric::SamplingCpuClock => builder.add_samples(false),
        Metric::SamplingWallClock => builder.add_samples(true),
        Metric::Roctracer => builder.add_work()?,
    };
    notes.extend(renumbering(run).filter(|_| !shape.collapse_processes));
    let mut trees = builder.trees;
    trees.iter_mut().for_each(|tree| {
        tree.nodes = in_pre_order(std::mem::take(&mut tree.nodes), shape.max_depth)
    });
    if trees.iter().all(|tree| tree.nodes.is_empty()) && metric == Metric::Roctracer {
        trees.clear();
    }
    Ok(Profile { metric, trees, notes })
}

/// The format has one number for each tree. These are the numbers that each world's ranks take.
fn numbers_of_worlds(run: &Run) -> BTreeMap<World, Range<u32>> {
    let (mut numbers, mut next) = (BTreeMap::new(), 0u32);
    for process in run.selected_processes() {
        if let Some(rank) = process.record.rank {
            let own = numbers.entry(process.world).or_insert(next..next);
            next = own.start.saturating_add(rank).saturating_add(1);
            own.end = next;
        }
    }
    numbers
}

fn renumbering(run: &Run) -> Option<String> {
    const MAX_LISTED: usize = 20;
    let numbers = numbers_of_worlds(run);
    let each = numbers.iter().skip(1).take(MAX_LISTED);
    let each: Vec<_> =
        each.map(|(world, own)| format!("rank 0{} is {}", world.suffix(), own.start)).collect();
    let more = if numbers.len() > MAX_LISTED + 1 { ", and so on" } else { "" };
    (!each.is_empty()).then(|| {
        format!(
            "Here each world's ranks are numbered after those before: {}{more}.",
            each.join(", ")
        )
    })
}

impl<'a> Builder<'a> {
    fn new(run: &'a Run, shape: Shape) -> Self {
        let mut busy = vec![0; run.processes.len()];
        run.samples
            .iter()
            .for_each(|samples| busy[run.threads[samples.thread].process] += samples.ns);
        let selected = || {
            (0..run.processes.len())
                .filter(|&process| !run.processes[process].selected_threads.is_empty())
        };
        let numbers = numbers_of_worlds(run);
        let mut spare = numbers.values().last().map_or(0, |last| last.end)..=u32::MAX;
        let mut by_rank = BTreeMap::<u32, Vec<usize>>::new();
        for process in selected() {
            let own = &run.processes[process];
            let rank = own
                .record
                .rank
                .map(|rank| numbers[&own.world].start.saturating_add(rank))
                .or_else(|| spare.next())
                .filter(|_| !shape.collapse_processes);
            by_rank.entry(rank.unwrap_or(0)).or_default().push(process);
        }
        let members = by_rank.values().enumerate();
        let tree_of = members
            .flat_map(|(tree, processes)| processes.iter().map(move |&process| (process, tree)))
            .collect();
        let trees = by_rank.into_iter().map(|(rank, processes)| {
            let process = processes
                .into_iter()
                .rev()
                .max_by_key(|&process| busy[process])
                .unwrap_or_default();
            Tree { rank, process, nodes: Vec::new() }
        });
        Self { run, shape, tree_of, trees: trees.collect(), index: FxHashMap::default() }
    }

    /// Adds times to a node, which is a new one if it `is_apart`. Gives the node.
    fn add(
        &mut self,
        (process, thread): (usize, u32),
        parent: Option<usize>,
        name: &Arc<str>,
        times: Statistics,
        is_apart: bool,
    ) -> Option<usize> {
        let tree = *self.tree_of.get(&process)?;
        let (nodes, parent) = (&mut self.trees[tree].nodes, parent.filter(|_| !self.shape.flat));
        let thread = if self.shape.collapse_threads { 0 } else { thread };
        let index = if is_apart {
            nodes.len()
        } else {
            *self.index.entry((tree, parent, thread, name.clone())).or_insert(nodes.len())
        };
        if index == nodes.len() {
            let depth = parent.map_or(0, |parent| nodes[parent].depth + 1);
            nodes.push(Node {
                name: name.clone(),
                thread,
                parent,
                depth,
                times: Statistics::default(),
                children_s: 0.0,
            });
        }
        nodes[index].times = nodes[index].times.merged(times);
        parent.into_iter().for_each(|parent| nodes[parent].children_s += times.sum);
        Some(index)
    }

    fn task(&self, thread: usize) -> (usize, u32) {
        (self.run.threads[thread].process, self.run.threads[thread].number)
    }

    fn add_calls(&mut self) -> Result<Vec<String>, Error> {
        let table = tree::compute(self.run)?;
        let mut open = Vec::<(u32, usize, usize)>::new();
        for row in &table.rows {
            open.retain(|&(depth, process, _)| depth < row.depth && process == row.process);
            let node = self.add(
                (row.process, row.thread),
                open.last().map(|&(.., node)| node),
                &row.name,
                row.times,
                false,
            );
            open.extend(node.map(|node| (row.depth, row.process, node)));
        }
        Ok(table.notes)
    }

    fn add_each_call(&mut self) -> Result<Vec<String>, Error> {
        let (run, mut each, mut all) = (self.run, Vec::new(), 0);
        let paths = calls::replay(run, |call| {
            all += 1;
            each.extend((all <= MAX_TIMELINE_CALLS).then_some((
                call.thread,
                call.start,
                call.end,
                call.path,
            )));
        })?
        .paths;
        each.sort_by_key(|&(thread, start, _, path)| (thread, start, paths.paths[path].depth));
        let once = |start: Nanos, end: Nanos| Statistics::from_iter([end.since(start).seconds()]);
        for calls in each.chunk_by(|a, b| a.0 == b.0) {
            let (thread, life) = (calls[0].0, run.life_of(calls[0].0));
            let program = run.process_of(thread).record.name.as_str().into();
            let root =
                self.add(self.task(thread), None, &program, once(life.start, life.end), false);
            let mut open = Vec::<(u32, Nanos, Option<usize>)>::new();
            for &(_, start, end, path) in calls {
                let depth = paths.paths[path].depth;
                while open.pop_if(|(outer, until, _)| *outer >= depth || *until < end).is_some() {}
                let parent = open.last().map_or(root, |&(.., node)| node);
                open.push((
                    depth,
                    end,
                    self.add(self.task(thread), parent, paths.label(path), once(start, end), true),
                ));
            }
        }
        let cut = (all > MAX_TIMELINE_CALLS).then(|| too_long(all));
        Ok([notes::general(run), notes::tracing(run), cut.into_iter().collect()].concat())
    }

    fn add_samples(&mut self, with_waits: bool) -> Vec<String> {
        let run = self.run;
        let running = run
            .samples
            .iter()
            .map(|samples| (samples.thread, samples.stack, samples.count.max(1), samples.ns));
        // A wait counts as the samples that a timer on the wall clock would have taken of it.
        let waiting = run.waits.iter().filter(|_| with_waits).map(|waits| {
            let period = run.node_of(waits.thread).header.sample_period_ns.max(1);
            (waits.thread, waits.stack, (waits.totals.ns / period).max(1), waits.totals.ns)
        });
        let mut stacks: Vec<_> = running.chain(waiting).collect();
        stacks.sort_unstable();
        for (thread, stack, count, ns) in stacks {
            let (times, mut frames) =
                (Statistics::of_equal(count, Nanos(ns).seconds()), run.frames_of(stack));
            frames.retain(|frame| self.shape.inlines || !frame.inlined);
            if self.shape.flat {
                frames.sort_by(|a, b| a.function.cmp(&b.function));
                frames.dedup_by(|a, b| a.function == b.function);
            }
            frames.iter().fold(None, |parent, frame| {
                self.add(self.task(thread), parent, &frame.function, times, false)
            });
        }
        let waiting = if with_waits { notes::waiting(run) } else { Vec::new() };
        [notes::general(run), notes::sampling(run), waiting].concat()
    }

    fn add_work(&mut self) -> Result<Vec<String>, Error> {
        let ledger = Ledger::of(self.run)?;
        let (all, is_apart) = (ledger.selected_works().count(), self.shape.timeline);
        let mut names = FxHashMap::<_, Arc<str>>::default();
        for (_, work) in
            ledger.selected_works().take(if is_apart { MAX_TIMELINE_CALLS } else { all })
        {
            let times = Statistics::from_iter([work.end.since(work.start).seconds()]);
            let is_measured = work.timing == Timing::Measured;
            let name = names.entry((work.operation, is_measured)).or_insert_with(|| {
                let mark = if is_measured { "" } else { " (estimated upper bound)" };
                format!("{}{mark}", ledger.operations[work.operation].0.name()).into()
            });
            self.add(self.task(work.thread), None, name, times, is_apart);
        }
        let cut = (is_apart && all > MAX_TIMELINE_CALLS).then(|| too_long(all));
        Ok([
            notes::general(self.run),
            notes::tracing(self.run),
            ledger.notes(),
            cut.into_iter().collect(),
        ]
        .concat())
    }
}

fn too_long(all: usize) -> String {
    format!(
        "The timeline has only the first {MAX_TIMELINE_CALLS} of {all} entries; export a part with --rank, --from and --to."
    )
}

fn in_pre_order(nodes: Vec<Node>, max_depth: u32) -> Vec<Node> {
    let mut children = FxHashMap::<Option<usize>, Vec<usize>>::default();
    for (index, node) in nodes.iter().enumerate().rev().filter(|(_, node)| node.depth <= max_depth)
    {
        children.entry(node.parent).or_default().push(index);
    }
    let mut ordered = Vec::new();
    let mut pending: Vec<_> =
        children.remove(&None).into_iter().flatten().map(|index| (index, None)).collect();
    while let Some((index, parent)) = pending.pop() {
        let below = children.remove(&Some(index)).into_iter().flatten();
        pending.extend(below.map(|child| (child, Some(ordered.len()))));
        ordered.push(Node { parent, ..nodes[index].clone() });
    }
    ordered
}
