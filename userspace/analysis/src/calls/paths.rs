//! The distinct chains of traced calls.

use std::sync::Arc;

use bprof_recording::Function;
use rustc_hash::FxHashMap;

/// Calls nested deeper than this are filed at this depth.
const MAX_DEPTH: u32 = 4096;

/// One name under one chain of callers, in one thread. The callers may be another thread's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    pub(crate) thread: usize,
    pub(crate) caller: Option<usize>,
    name: usize,
    /// 1 for a call that no traced call encloses.
    pub(crate) depth: u32,
}

/// All paths, each after its caller.
#[derive(Default)]
pub(crate) struct Paths {
    pub(crate) paths: Vec<Path>,
    index: FxHashMap<(usize, Option<usize>, usize), usize>,
    names: Vec<Arc<str>>,
    name_index: FxHashMap<String, usize>,
    /// For each function, its name, a number for its set, and whether only outermost calls count.
    functions: Vec<(usize, usize, bool)>,
}

impl Paths {
    pub(crate) fn new(functions: &[Function]) -> Self {
        let mut paths = Self::default();
        paths.functions = functions
            .iter()
            .map(|function| {
                (paths.name(&function.name), paths.name(&function.set), function.outermost_only)
            })
            .collect();
        paths
    }

    /// The number that stands for a name.
    pub(crate) fn name(&mut self, name: &str) -> usize {
        self.name_index.get(name).copied().unwrap_or_else(|| {
            self.names.push(name.into());
            *self.name_index.entry(name.into()).or_insert(self.names.len() - 1)
        })
    }

    pub(crate) fn name_of(&self, function: usize) -> usize {
        self.functions[function].0
    }

    /// The name at the end of a path.
    pub(crate) fn label(&self, path: usize) -> &Arc<str> {
        &self.names[self.paths[path].name]
    }

    /// Whether a call of `function` is its library calling itself. `callers` are innermost first.
    /// A callback that is in the set, as a region's body is, makes the calls within it the program's again.
    pub(super) fn is_internal(
        &self,
        function: usize,
        callers: impl Iterator<Item = usize>,
    ) -> bool {
        let (_, set, outermost_only) = self.functions[function];
        outermost_only
            && callers
                .map(|caller| self.functions[caller])
                .find(|&(_, other, _)| other == set)
                .is_some_and(|(.., is_library)| is_library)
    }

    pub(crate) fn under(&mut self, thread: usize, mut caller: Option<usize>, name: usize) -> usize {
        if let Some(path) =
            caller.map(|caller| self.paths[caller]).filter(|path| path.depth == MAX_DEPTH)
        {
            caller = path.caller;
        }
        *self.index.entry((thread, caller, name)).or_insert_with(|| {
            let depth = caller.map_or(0, |caller| self.paths[caller].depth) + 1;
            self.paths.push(Path { thread, caller, name, depth });
            self.paths.len() - 1
        })
    }
}
