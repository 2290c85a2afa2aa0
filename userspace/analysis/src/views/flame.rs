//! The samples as one tree of functions, with each rank's time at its nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::category::Classifier;
use crate::{Category, Run, World, notes};

/// A browser takes in this much in well under a second.
const MAX_NODES: usize = 200_000;
const MAX_WEIGHTS: usize = 2_000_000;

/// What a node stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Frame {
    /// The function.
    pub function: Arc<str>,
    /// The file name of its module.
    pub module: Arc<str>,
    /// Whether it was inlined into its parent.
    pub inlined: bool,
    /// That of a sample there.
    pub category: Category,
}

/// The time of one rank, or of several in a very large run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Group {
    /// The MPI world of the ranks.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// They are none for the processes that have no rank.
    pub ranks: Vec<u32>,
    /// The nodes at which it was sampled.
    pub nodes: Vec<u32>,
    /// Its time at each, in microseconds.
    pub micros: Vec<u64>,
}

/// Node 0 is the root, and a parent comes before its children.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Flame {
    /// Whatever limits the figures.
    pub notes: Vec<String>,
    /// Each once.
    pub frames: Vec<Frame>,
    /// For each node.
    pub parents: Vec<u32>,
    /// For each node, an index of `frames`.
    pub frame_of: Vec<u32>,
    /// By world and rank.
    pub groups: Vec<Group>,
}

#[derive(Default)]
struct Builder {
    flame: Flame,
    frames: FxHashMap<Frame, u32>,
    nodes: FxHashMap<(u32, u32), u32>,
    is_full: bool,
}

/// Lines are merged, and a stack that stops short hangs from `[incomplete]`.
pub fn compute(run: &Run) -> Flame {
    let key = |samples: &crate::run::SampleCount| {
        (
            samples.stack,
            notes::why_incomplete(samples.completeness).is_some() || samples.stack.is_none(),
        )
    };
    let mut times = FxHashMap::<_, u64>::default();
    run.samples.iter().for_each(|samples| *times.entry(key(samples)).or_default() += samples.ns);
    let mut stacks: Vec<_> = times.into_iter().collect();
    stacks.sort_unstable_by_key(|&(key, ns)| (std::cmp::Reverse(ns), key));
    let (mut builder, classifier) = (Builder::default(), Classifier::new(run));
    builder.child(u32::MAX, Frame { function: "all".into(), ..Frame::default() });
    builder.flame.parents[0] = 0;
    let mut known = FxHashMap::default();
    let node_of: FxHashMap<_, _> = stacks
        .into_iter()
        .map(|(key, _)| (key, builder.stack(run, &classifier, key, &mut known)))
        .collect();

    let mut by_rank = BTreeMap::<Rank, FxHashMap<u32, u64>>::new();
    for samples in &run.samples {
        let process = run.process_of(samples.thread);
        *by_rank
            .entry((process.world, process.record.rank))
            .or_default()
            .entry(node_of[&key(samples)])
            .or_default() += samples.ns;
    }
    let by_rank: Vec<_> = by_rank.into_iter().collect();
    let mut size = 1;
    let groups = loop {
        let worlds = by_rank.chunk_by(|(a, _), (b, _)| a.0 == b.0);
        let groups: Vec<_> = worlds.flat_map(|ranks| ranks.chunks(size)).map(group).collect();
        if size >= by_rank.len()
            || groups.iter().map(|group| group.nodes.len()).sum::<usize>() <= MAX_WEIGHTS
        {
            break groups;
        }
        size *= 2;
    };
    let mut notes = run.sampling_notes();
    notes.extend(builder.is_full.then(|| {
        format!("The graph is limited to {MAX_NODES} frames, so the rarest stacks end at a caller.")
    }));
    notes.extend((size > 1).then(|| format!("The run is so large that the filter selects {size} ranks at a time; `export --rank` gives a single one.")));
    Flame { notes, groups, ..builder.flame }
}

type Rank = (World, Option<u32>);

fn group(ranks: &[(Rank, FxHashMap<u32, u64>)]) -> Group {
    let mut sums = BTreeMap::<u32, u64>::new();
    ranks
        .iter()
        .flat_map(|(_, times)| times)
        .for_each(|(&node, ns)| *sums.entry(node).or_default() += ns);
    let (nodes, micros) = sums.into_iter().map(|(node, ns)| (node, ns / 1000)).unzip();
    let ((world, _), _) = ranks[0];
    Group { world, ranks: ranks.iter().filter_map(|((_, rank), _)| *rank).collect(), nodes, micros }
}

/// A stack, and whether it stops short.
type Key = (Option<u32>, bool);

impl Builder {
    /// The node of a stack. `known` has those of the stacks so far, and of their callers.
    fn stack(
        &mut self,
        run: &Run,
        classifier: &Classifier<'_>,
        (leaf, is_cut): Key,
        known: &mut FxHashMap<Key, u32>,
    ) -> u32 {
        let callers = std::iter::successors(leaf, |&stack| run.stacks[stack as usize].caller);
        let missing: Vec<_> =
            callers.take_while(|&stack| !known.contains_key(&(Some(stack), is_cut))).collect();
        let mut node =
            match missing.last().map_or(leaf, |&outermost| run.stacks[outermost as usize].caller) {
                None if is_cut => {
                    self.child(0, Frame { function: "[incomplete]".into(), ..Frame::default() })
                }
                None => 0,
                caller => known[&(caller, is_cut)],
            };
        for stack in missing.into_iter().rev() {
            let category = classifier.of_stack(Some(stack));
            for frame in &run.location(run.stacks[stack as usize].location).frames {
                node = self.child(
                    node,
                    Frame {
                        function: frame.function.clone(),
                        module: frame.module.clone(),
                        inlined: frame.inlined,
                        category,
                    },
                );
            }
            known.insert((Some(stack), is_cut), node);
        }
        node
    }

    /// If there is no room for it, the parent stands for it.
    fn child(&mut self, parent: u32, frame: Frame) -> u32 {
        if let Some(&node) =
            self.frames.get(&frame).and_then(|&frame| self.nodes.get(&(parent, frame)))
        {
            return node;
        }
        if self.flame.parents.len() == MAX_NODES {
            self.is_full = true;
            return parent;
        }
        let frame = *self.frames.entry(frame).or_insert_with_key(|frame| {
            self.flame.frames.push(frame.clone());
            self.flame.frames.len() as u32 - 1
        });
        self.flame.parents.push(parent);
        self.flame.frame_of.push(frame);
        *self.nodes.entry((parent, frame)).or_insert(self.flame.parents.len() as u32 - 1)
    }
}
