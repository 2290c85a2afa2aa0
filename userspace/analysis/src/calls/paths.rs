//! The distinct chains of traced calls, for each thread.

use bprof_recording::Function;
use rustc_hash::FxHashMap;

/// Calls nested deeper than this are filed at this depth.
const MAX_DEPTH: u32 = 4096;

/// One function under one chain of callers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    pub(crate) thread: usize,
    pub(crate) caller: Option<usize>,
    /// The first function of its name.
    pub(crate) function: usize,
    /// 1 for a call that no traced call encloses.
    pub(crate) depth: u32,
}

/// All paths, each after its caller.
pub(crate) struct Paths {
    pub(crate) paths: Vec<Path>,
    index: FxHashMap<(usize, Option<usize>, usize), usize>,
    /// For each function, the first one of its name.
    namesakes: Vec<usize>,
    /// For each function, a number for its set if only that set's outermost calls count.
    families: Vec<Option<usize>>,
}

impl Paths {
    pub(super) fn new(functions: &[Function]) -> Self {
        let (mut names, mut sets) = (FxHashMap::default(), FxHashMap::default());
        let numbered = functions.iter().enumerate().map(|(index, function)| {
            let family =
                function.outermost_only.then(|| *sets.entry(&function.set).or_insert(index));
            (*names.entry(&function.name).or_insert(index), family)
        });
        let (namesakes, families) = numbered.unzip();
        Self { paths: Vec::new(), index: FxHashMap::default(), namesakes, families }
    }

    /// Whether a call of `inner` from within `outer` is the library calling itself.
    pub(super) fn is_internal(&self, outer: usize, inner: usize) -> bool {
        self.families[inner].is_some() && self.families[inner] == self.families[outer]
    }

    pub(super) fn under(
        &mut self,
        thread: usize,
        mut caller: Option<usize>,
        function: usize,
    ) -> usize {
        if let Some(path) =
            caller.map(|caller| self.paths[caller]).filter(|path| path.depth == MAX_DEPTH)
        {
            caller = path.caller;
        }
        let function = self.namesakes[function];
        *self.index.entry((thread, caller, function)).or_insert_with(|| {
            let depth = caller.map_or(0, |caller| self.paths[caller].depth) + 1;
            self.paths.push(Path { thread, caller, function, depth });
            self.paths.len() - 1
        })
    }
}
