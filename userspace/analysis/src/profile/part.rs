//! The part of a profile that has the most time, for a file of limited size.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Node, Profile, Tree};
use crate::Run;

/// With fewer call paths than this a tree says little, so a part rather has fewer trees.
const LEAST_PATHS: usize = 30;
/// hatchet walks a tree by recursion, within Python's limit of 1,000 calls.
const MAX_DEPTH: u32 = 200;

/// A chain of names that any rank or thread has. A parent comes before its children.
struct Path {
    parent: Option<usize>,
    seconds: f64,
}

impl Profile {
    /// The number of nodes in all trees.
    pub fn rows(&self) -> usize {
        self.trees.iter().map(|tree| tree.nodes.len()).sum()
    }

    /// At most `rows` nodes: those of the call paths with the most time, with their figures unchanged.
    /// The number holds even if every tree is given every path and a root, as hatchet needs.
    pub fn heaviest(&self, run: &Run, rows: usize) -> Self {
        let trees = self.leading_trees(run, (rows / LEAST_PATHS).max(1));
        let (paths, paths_of_nodes) = paths_of(&trees);
        // The sort is stable, so a parent still comes before its children.
        let mut order: Vec<_> = (0..paths.len()).collect();
        order.sort_by(|&a, &b| paths[b].seconds.total_cmp(&paths[a].seconds));
        order.truncate((rows / trees.len().max(1)).saturating_sub(1));
        // For each path, first how many nodes have it, and then how many of them there is room for.
        let (mut counts, mut room, mut left) = (vec![0; paths.len()], vec![0; paths.len()], rows);
        paths_of_nodes.iter().flatten().flatten().for_each(|&path| counts[path] += 1);
        for path in order {
            room[path] = left.min(counts[path]);
            left -= room[path];
        }
        let trees = trees.into_iter().zip(paths_of_nodes).map(|(tree, own)| {
            let (mut nodes, mut places) = (Vec::new(), vec![None; tree.nodes.len()]);
            for (index, (node, path)) in tree.nodes.iter().zip(own).enumerate() {
                if let Some(path) = path.filter(|&path| room[path] > 0) {
                    room[path] -= 1;
                    places[index] = Some(nodes.len());
                    let parent = node.parent.and_then(|parent| places[parent]);
                    nodes.push(Node { parent, ..node.clone() });
                }
            }
            Tree { nodes, ..*tree }
        });
        Self { metric: self.metric, trees: trees.collect(), notes: self.notes.clone() }
    }

    /// The first ranks, and after them the other processes that have the most time.
    fn leading_trees(&self, run: &Run, most: usize) -> Vec<&Tree> {
        let mut trees: Vec<_> = self.trees.iter().collect();
        trees.sort_by_cached_key(|tree| {
            let roots = tree.nodes.iter().filter(|node| node.parent.is_none());
            let ns = (roots.map(|node| node.times.sum).sum::<f64>() * 1e9) as u64;
            run.process(tree.process).rank.is_none().then_some(Reverse(ns))
        });
        trees.truncate(most);
        trees.sort_by_key(|tree| tree.rank);
        trees
    }
}

/// All paths, and for each tree the path of each node that is not too deep.
fn paths_of(trees: &[&Tree]) -> (Vec<Path>, Vec<Vec<Option<usize>>>) {
    let (mut paths, mut index) = (Vec::<Path>::new(), FxHashMap::default());
    let mut paths_of_nodes = Vec::new();
    for tree in trees {
        let mut own = Vec::<Option<usize>>::new();
        for node in &tree.nodes {
            let parent = node.parent.and_then(|parent| own[parent]);
            own.push((node.depth < MAX_DEPTH).then(|| {
                let path = *index.entry((parent, &node.name)).or_insert_with(|| {
                    paths.push(Path { parent, seconds: 0.0 });
                    paths.len() - 1
                });
                paths[path].seconds += node.times.sum;
                path
            }));
        }
        paths_of_nodes.push(own);
    }
    // The workers of a parallel region together have more time than the call that started it.
    for path in (0..paths.len()).rev() {
        if let Path { parent: Some(parent), seconds } = paths[path] {
            paths[parent].seconds = paths[parent].seconds.max(seconds);
        }
    }
    (paths, paths_of_nodes)
}
