//! The tracks of a trace: a process for each rank, its threads, and whatever hangs under either.

use bprof_analysis::Run;
use bprof_analysis::timeline::Owner;
use bprof_recording::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Sizes;
use super::proto::{self, Packet, Track};

/// Above every pid that Linux gives.
const FIRST_SPARE_ID: u32 = 5_000_000;

pub(super) struct Tracks {
    own: FxHashMap<Owner, u64>,
    /// By parent, name and lane.
    named: FxHashMap<(u64, Box<str>, usize), u64>,
    /// The pid and tid that each thread has in the trace.
    pub(super) ids: FxHashMap<usize, (u32, u32)>,
    count: u64,
}

impl Tracks {
    /// Describes every selected process and thread that has begun by the end of the selected time.
    pub(super) fn new(run: &Run, output: &mut Vec<u8>, sizes: &mut Sizes) -> Self {
        let mut tracks = Self {
            own: FxHashMap::default(),
            named: FxHashMap::default(),
            ids: FxHashMap::default(),
            count: 0,
        };
        // Nodes have the same pids, and a node uses one again. The viewer would take those for one task.
        let (mut taken, mut pids) = (FxHashSet::default(), FxHashMap::default());
        let mut unique = |id: u32| {
            let spare = FIRST_SPARE_ID + taken.len() as u32;
            [id, spare].into_iter().find(|&id| id > 0 && taken.insert(id)).unwrap_or(spare)
        };
        let has_nodes = run.tasks().any(|task| run.header(task.node).host != run.header(0).host);
        let end = run.start().0.saturating_add(run.duration().0);
        for task in run.tasks().filter(|task| task.record.start_ns <= end) {
            let before = output.len();
            let process = run.process(task.process);
            let pid = *pids.entry(task.process).or_insert_with(|| {
                let pid = unique(process.pid);
                let world = run.world_of(task.process).suffix();
                let rank =
                    process.rank.map(|rank| format!("rank {rank}{world}: ")).unwrap_or_default();
                let host = if has_nodes {
                    format!(" on {}", run.header(task.node).host)
                } else {
                    String::new()
                };
                let process = proto::Process {
                    pid,
                    arguments: process.arguments.clone(),
                    name: format!("{rank}{}{host}", process.name),
                };
                let uuid =
                    tracks.describe(Track { process: Some(process), ..Track::default() }, output);
                tracks.own.insert(Owner::Process(task.process), uuid);
                pid
            });
            let tid = if task.number == 0 { pid } else { unique(task.record.tid) };
            let thread =
                proto::Thread { pid, tid, name: format!("{} #{}", task.record.name, task.number) };
            let uuid = tracks.describe(Track { thread: Some(thread), ..Track::default() }, output);
            tracks.own.insert(Owner::Thread(task.thread), uuid);
            tracks.ids.insert(task.thread, (pid, tid));
            sizes.add(Nanos(task.record.start_ns), output.len() - before);
        }
        tracks
    }

    pub(super) fn of(&mut self, run: &Run, owner: Owner, output: &mut Vec<u8>) -> u64 {
        match owner {
            Owner::Node(node) => {
                self.under(0, (&format!("Node {}", run.header(node).host), 0), None, output)
            }
            _ => self.own.get(&owner).copied().unwrap_or_default(),
        }
    }

    /// The track with this name and lane under `parent`. One with a `unit` is a counter.
    pub(super) fn under(
        &mut self,
        parent: u64,
        (name, lane): (&str, usize),
        unit: Option<&str>,
        output: &mut Vec<u8>,
    ) -> u64 {
        let key = (parent, name.into(), lane);
        if let Some(&uuid) = self.named.get(&key) {
            return uuid;
        }
        let counter = unit.map(|unit| proto::Counter { unit: unit.into() });
        let uuid =
            self.describe(Track { name: name.into(), parent, counter, ..Track::default() }, output);
        *self.named.entry(key).or_insert(uuid)
    }

    fn describe(&mut self, track: Track, output: &mut Vec<u8>) -> u64 {
        self.count += 1;
        Packet { track: Some(Box::new(Track { uuid: self.count, ..track })), ..Packet::default() }
            .append_to(output);
        self.count
    }
}
