//! Sampled time by whole stack.

use std::sync::Arc;

use bprof_recording::{Completeness, Nanos};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Table;
use crate::statistics::percent;
use crate::{Frame, Run, notes};

/// The samples that have one chain of functions and lines.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// How many there are.
    pub samples: u64,
    /// The CPU time that they stand for.
    pub exclusive_s: f64,
    /// The same, with that of all longer stacks that begin with these frames.
    pub inclusive_s: f64,
    /// Their share of all sampled time.
    pub exclusive_pct: f64,
    /// Whether the first frame is the thread's first.
    pub complete: bool,
    /// If not, why.
    pub incomplete_reason: Option<&'static str>,
    /// The frames, outermost first.
    pub frames: Vec<Arc<Frame>>,
}

/// Stacks of frames. Many stacks of addresses become one here.
#[derive(Default)]
pub(super) struct FrameTree<'a> {
    /// Each node's caller and frame. A caller comes first.
    nodes: Vec<(Option<usize>, &'a Arc<Frame>)>,
    /// For each stack of the run, its node.
    by_stack: Vec<Option<usize>>,
}

impl<'a> FrameTree<'a> {
    pub(super) fn new(run: &'a Run) -> Self {
        let (mut tree, mut index) = (Self::default(), FxHashMap::default());
        for stack in &run.stacks {
            let mut node = tree.node_of(stack.caller);
            for frame in &run.locations[stack.location as usize].frames {
                node = Some(*index.entry((node, Arc::as_ptr(frame))).or_insert_with(|| {
                    tree.nodes.push((node, frame));
                    tree.nodes.len() - 1
                }));
            }
            tree.by_stack.push(node);
        }
        tree
    }

    pub(super) fn node_of(&self, stack: Option<u32>) -> Option<usize> {
        self.by_stack[stack? as usize]
    }

    /// The frames of a node, outermost first.
    pub(super) fn frames(&self, node: Option<usize>) -> Vec<Arc<Frame>> {
        let nodes = std::iter::successors(node, |&node| self.nodes[node].0);
        let mut frames: Vec<_> = nodes.map(|node| self.nodes[node].1.clone()).collect();
        frames.reverse();
        frames
    }
}

/// Every sampled stack, the most frequent first.
pub fn compute(run: &Run) -> Table<Row> {
    let tree = FrameTree::new(run);
    let mut exclusive = FxHashMap::<(Option<usize>, Completeness), (u64, u64)>::default();
    let mut inclusive = vec![0; tree.nodes.len()];
    for samples in &run.samples {
        let node = tree.node_of(samples.stack);
        let (ns, count) = exclusive.entry((node, samples.completeness)).or_default();
        (*ns, *count) = (*ns + samples.ns, *count + samples.count);
        node.into_iter().for_each(|node| inclusive[node] += samples.ns);
    }
    for (node, &(caller, _)) in tree.nodes.iter().enumerate().rev() {
        caller.into_iter().for_each(|caller| inclusive[caller] += inclusive[node]);
    }
    let mut exclusive: Vec<_> = exclusive.into_iter().collect();
    exclusive.sort_by_key(|&(key, totals)| (std::cmp::Reverse(totals), key));
    let all_ns = run.sampled_ns();
    let rows = exclusive.into_iter().map(|((node, completeness), (ns, samples))| Row {
        samples,
        exclusive_s: Nanos(ns).seconds(),
        inclusive_s: Nanos(node.map_or(ns, |node| inclusive[node])).seconds(),
        exclusive_pct: percent(ns, all_ns).unwrap_or_default(),
        complete: completeness == Completeness::Complete,
        incomplete_reason: notes::why_incomplete(completeness),
        frames: tree.frames(node),
    });
    Table::of_samples("stacks", run, rows.collect())
}
