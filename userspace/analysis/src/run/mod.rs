//! The recordings of one run, one per node, merged into one set of tables.

mod access;
mod launches;
mod limits;
mod locate;
mod merge;
mod node;
mod routines;
mod selection;
mod source;
mod unsampled;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bprof_recording::{
    self as recording, Allowance, Chunk, Completeness, Ending, Header, MemoryMap, Nanos, Notice,
    PerfEvent, Progress, Series, Ticket,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::openmp::{self, Estimate, Region};
pub use access::{Sampled, Task};
pub(crate) use routines::Routine;
use source::Source;
pub use source::Watcher;
pub use world::World;

/// Why a run cannot be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Error {
    #[error("{0} does not exist; give the folder that a profiling run wrote")]
    Missing(PathBuf),
    #[error("there is no recording.bprof in {0}; give the folder that a profiling run wrote")]
    NoRecording(PathBuf),
    #[error("{folder} holds {count} runs of one host; give one of them, such as {latest}")]
    SeveralRuns { folder: PathBuf, count: usize, latest: PathBuf },
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: recording::Error },
    #[error("{0} ends before its first chunk, so nothing was recorded; profile the job again")]
    Empty(PathBuf),
    #[error("{0} refers to records that it does not have; it was altered, so use the original")]
    Inconsistent(PathBuf),
    #[error(
        "{0} is over the limit on frames and names for a file of its size; it was altered, so use the original"
    )]
    TooMuchWork(PathBuf),
    #[error("{0}")]
    NothingSelected(String),
    #[error(
        "cannot read the agent's figures in {path}: {cause}; give the folder that it writes to"
    )]
    Usage { path: PathBuf, cause: String },
    #[error("interrupted; the recording is intact")]
    Interrupted,
}

/// The part of a run to report on.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only the MPI worlds with these numbers, unless empty.
    pub worlds: Vec<u32>,
    /// Only these ranks, unless empty.
    pub ranks: Vec<u32>,
    /// Only the threads with these numbers or tids, unless empty.
    pub threads: Vec<u32>,
    /// Only from this time.
    pub from: Option<Nanos>,
    /// Only up to this time.
    pub to: Option<Nanos>,
}

impl Filter {
    pub(crate) fn window(&self) -> Range<Nanos> {
        self.from.unwrap_or_default()..self.to.unwrap_or(Nanos(u64::MAX))
    }
}

/// One function on a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Frame {
    /// Its name, or `module+0xstart`.
    pub function: Arc<str>,
    /// The file name of its module.
    pub module: Arc<str>,
    /// The source file of `line`.
    pub file: Option<Arc<str>>,
    /// The line that is running. In a caller that is the call site.
    pub line: Option<u32>,
    /// Whether the compiler inlined it into the frame before.
    pub inlined: bool,
}

/// A run, or the part of it that a [`Filter`] selects. Ids here are indices into its tables.
#[derive(Debug, Default)]
pub struct Run {
    pub(crate) filter: Filter,
    pub(crate) nodes: Vec<Node>,
    pub(crate) modules: Vec<Module>,
    pub(crate) locations: Vec<Location>,
    /// A caller comes before its callees.
    pub(crate) stacks: Vec<Stack>,
    pub(crate) processes: Vec<Process>,
    pub(crate) threads: Vec<Thread>,
    /// How many MPI worlds it has, whatever the filter.
    pub(crate) world_count: usize,
    pub(crate) functions: Vec<recording::Function>,
    /// Of the selected threads only.
    pub(crate) samples: Vec<SampleCount>,
    pub(crate) waits: Vec<WaitCount>,
    pub(crate) counts: Vec<EventCount>,
    /// The parallel regions that were sampled while they were not traced.
    pub(crate) estimates: BTreeMap<Region, Estimate>,
    /// What is known of OpenMP's threads and teams.
    pub(crate) openmp: openmp::Survey,
}

#[derive(Debug)]
pub(crate) struct Node {
    source: Source,
    /// What its first reading started with, and so what every later one needs.
    allowance: Allowance,
    pub(crate) header: Header,
    pub(crate) progress: Progress,
    pub(crate) ending: Ending,
    /// How many chunks were read. The file may have grown since.
    pub(crate) chunks: usize,
    /// All its samples, whatever the filter.
    pub(crate) samples: u64,
    /// With each process as an index.
    pub(crate) notices: Vec<Notice>,
    pub(crate) tickets: FxHashMap<u32, Ticket>,
    pub(crate) perf_events: Vec<PerfEvent>,
    /// With each process as an index.
    pub(crate) series: Vec<Series>,
    /// Its parts of the run's tables.
    pub(crate) threads: Range<usize>,
    pub(crate) functions: Range<usize>,
    pub(crate) stacks: Range<u32>,
}

impl Node {
    /// The path of its recording, or of the first part.
    pub(crate) fn path(&self) -> PathBuf {
        self.source.path()
    }

    /// The index of the thread that has this id in the node's recording.
    pub(crate) fn thread(&self, id: u32) -> Option<usize> {
        self.threads.clone().nth(id as usize)
    }

    /// The same for a stack. The empty one has no index.
    pub(crate) fn stack(&self, id: u32) -> Option<u32> {
        self.stacks.clone().nth(id.checked_sub(1)? as usize)
    }

    /// Reads the recording again, for the views that need its events in order.
    pub(crate) fn each_chunk(&self, mut visit: impl FnMut(&Chunk)) -> Result<(), Error> {
        self.source.read(self.chunks, &mut self.allowance.clone(), |chunk| visit(&chunk)).map(drop)
    }
}

/// An executable, a library, or code with no file.
#[derive(Debug, Default)]
pub struct Module {
    /// Its path as the job saw it.
    pub path: Arc<str>,
    /// The last component of that.
    pub name: Arc<str>,
    /// Its GNU build id, or nothing.
    pub build_id: Vec<u8>,
    /// Whether it is a process's executable.
    pub is_executable: bool,
    /// `mpi` or `openmp` if it exports that runtime's entry points, whatever its name.
    pub(crate) runtime: Arc<str>,
}

/// An instruction.
#[derive(Debug, Default)]
pub struct Location {
    /// An index of [`Run::modules`].
    pub module: usize,
    /// Where in the file it is.
    pub offset: u64,
    /// The compiled function, then those inlined into it. Never empty.
    pub frames: Vec<Arc<Frame>>,
    /// For each frame, the name that was demangled, if one was. They are not in the frames, since copies of
    /// a function that have one name are one function.
    pub linker_names: Vec<Option<Arc<str>>>,
    pub(crate) routine: Option<Arc<Routine>>,
    /// An index of the routine's loops.
    pub(crate) innermost_loop: Option<usize>,
}

impl Location {
    pub(crate) fn function(&self) -> &Arc<str> {
        &self.frames[0].function
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stack {
    pub(crate) caller: Option<u32>,
    pub(crate) location: u32,
}

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) node: usize,
    pub(crate) record: recording::Process,
    pub(crate) world: World,
    pub(crate) modules: Vec<usize>,
    pub(crate) maps: Vec<MemoryMap>,
    /// Its threads that the filter selects, in order. A launcher has none.
    pub(crate) selected_threads: Vec<usize>,
}

impl Process {
    /// Sorts by world and rank, with the processes that have no rank last.
    pub(crate) fn order(&self) -> (World, bool, Option<u32>) {
        (self.world, self.record.rank.is_none(), self.record.rank)
    }

    /// `rank 3`, `rank 3 of world 1` or `process 1234`.
    pub(crate) fn title(&self) -> String {
        match self.record.rank {
            Some(rank) => format!("rank {rank}{}", self.world.suffix()),
            None => format!("process {}", self.record.pid),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Thread {
    pub(crate) process: usize,
    /// 0 for the main thread, and then in order of creation.
    pub(crate) number: u32,
    pub(crate) record: recording::Thread,
    pub(crate) is_selected: bool,
    /// All its samples, whatever the filter.
    pub(crate) samples: u64,
    /// What probes cost it over the whole recording, by estimate.
    pub(crate) probe_cost_ns: u64,
    /// How long it waited for its probes within the selected time.
    pub(crate) paused_ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleCount {
    pub(crate) thread: usize,
    /// `None` if not even the first frame was found.
    pub(crate) stack: Option<u32>,
    pub(crate) completeness: Completeness,
    /// 0 if this is an estimate for time that was not sampled.
    pub(crate) count: u64,
    /// The CPU time that they stand for.
    pub(crate) ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitCount {
    pub(crate) thread: usize,
    pub(crate) stack: Option<u32>,
    pub(crate) completeness: Completeness,
    pub(crate) is_runnable: bool,
    pub(crate) totals: WaitTotals,
}

/// The sampled occurrences of a perf event at one stack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EventCount {
    pub(crate) node: usize,
    thread: usize,
    /// An index of the node's events.
    pub(crate) event: usize,
    pub(crate) stack: Option<u32>,
    pub(crate) weight: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WaitTotals {
    pub(crate) count: u64,
    pub(crate) ns: u64,
    /// The part of `ns` whose stack is an estimate.
    pub(crate) estimated_ns: u64,
}

impl Run {
    /// Opens the recordings in `paths`, each a folder, a folder of hosts' folders, or a file.
    pub fn open(paths: &[PathBuf], filter: Filter) -> Result<Self, Error> {
        Self::open_watched(paths, filter, Watcher::default())
    }

    /// The same, with a `watcher` of this and every later reading of the files.
    pub fn open_watched(
        paths: &[PathBuf],
        filter: Filter,
        watcher: Watcher,
    ) -> Result<Self, Error> {
        Self::read(source::align(locate::recordings(paths)?, &watcher)?, filter)
    }

    /// A recording that is all in one chunk.
    pub fn of_chunk(chunk: Arc<Chunk>, filter: Filter) -> Result<Self, Error> {
        Self::read(vec![Source::Memory(chunk)], filter)
    }

    /// The same run, read again up to `end`.
    pub fn until(&self, end: Nanos) -> Result<Self, Error> {
        let sources = self.nodes.iter().map(|node| node.source.clone()).collect();
        Self::read(sources, Filter { to: Some(end), ..self.filter.clone() })
    }

    fn read(sources: Vec<Source>, filter: Filter) -> Result<Self, Error> {
        let (mut merger, mut allowance) = (merge::Merger::new(filter), Allowance::default());
        let mut work = limits::Work::default();
        for source in sources {
            let path = source.path();
            let recorded = node::read(source, merger.window(), &mut allowance)?;
            work.admit(&recorded).ok_or_else(|| Error::TooMuchWork(path.clone()))?;
            merger.add(recorded).ok_or(Error::Inconsistent(path))?;
        }
        let mut run = merger.finish();
        launches::assign_worlds(&mut run);
        selection::apply(&mut run)?;
        openmp::place_workers(&mut run)?;
        unsampled::estimate(&mut run);
        Ok(run)
    }

    /// The locations of a stack, innermost first.
    pub(crate) fn locations_of(
        &self,
        stack: Option<u32>,
    ) -> impl Iterator<Item = &Location> + Clone {
        self.location_indices(stack).map(|index| self.location(index))
    }

    /// The frames of a stack, outermost first.
    pub fn frames_of(&self, stack: Option<u32>) -> Vec<Arc<Frame>> {
        let frames = self.locations_of(stack).flat_map(|location| location.frames.iter().rev());
        let mut frames: Vec<_> = frames.cloned().collect();
        frames.reverse();
        frames
    }

    /// Whether any function of the probe set was found.
    pub fn traces(&self, set: &str) -> bool {
        self.functions.iter().any(|function| function.set == set)
    }

    pub(crate) fn notices_of(&self, process: usize) -> impl Iterator<Item = &Notice> {
        let notices = self.nodes[self.processes[process].node].notices.iter();
        notices.filter(move |notice| notice.process == Some(process as u32))
    }

    pub(crate) fn has_probe_set(&self, set: &str) -> bool {
        self.nodes.iter().any(|node| node.header.probe_sets.iter().any(|name| name == set))
    }

    /// The processes that have a selected thread, by world, rank and start.
    pub(crate) fn selected_processes(&self) -> Vec<&Process> {
        let mut processes: Vec<_> =
            self.processes.iter().filter(|process| !process.selected_threads.is_empty()).collect();
        processes.sort_by_key(|process| process.order());
        processes
    }

    pub(crate) fn process_of(&self, thread: usize) -> &Process {
        &self.processes[self.threads[thread].process]
    }

    pub(crate) fn node_of(&self, thread: usize) -> &Node {
        &self.nodes[self.process_of(thread).node]
    }

    /// The sampled CPU time of all selected threads.
    pub(crate) fn sampled_ns(&self) -> u64 {
        self.samples.iter().map(|samples| samples.ns).sum()
    }

    /// The part of the selected time in which a thread was alive.
    pub(crate) fn life_of(&self, thread: usize) -> Range<Nanos> {
        let (record, window) = (&self.threads[thread].record, self.filter.window());
        let recorded = self.node_of(thread).progress.time_ns;
        Nanos(record.start_ns).max(window.start)
            ..Nanos(record.end_ns.unwrap_or(recorded).min(recorded)).min(window.end)
    }

    /// Where the selected time begins.
    pub fn start(&self) -> Nanos {
        self.filter.window().start
    }

    /// The length of the selected time.
    pub fn duration(&self) -> Nanos {
        let (recorded, window) = (
            self.nodes.iter().map(|node| Nanos(node.progress.time_ns)).max(),
            self.filter.window(),
        );
        recorded.unwrap_or_default().min(window.end).since(window.start)
    }
}
