//! Where every thread is, for a job that is stuck.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bprof_recording::{Nanos, Sample};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Table;
use super::waits::State;
use crate::category::Classifier;
use crate::run::Location;
use crate::{Category, Error, Frame, Run, World, notes};

/// A thread is where it spent most of this last part of the time.
const RECENT: Nanos = Nanos(1_000_000_000);

/// The threads that are at one place.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The MPI world of their processes.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// Their ranks.
    pub ranks: Vec<u32>,
    /// How many they are.
    pub threads: usize,
    /// `running`, which includes spinning, or `sleeping`.
    pub state: State,
    /// The MPI or OpenMP call that they are in.
    pub call: Option<String>,
    /// The frames, outermost first, down to that call.
    pub frames: Vec<Arc<Frame>>,
    /// Their tids.
    pub tids: Vec<u32>,
    /// Whether they run none of the program's code, as MPI's progress threads do.
    pub is_helper: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    is_helper: bool,
    state: State,
    call: Option<String>,
    frames: Vec<Arc<Frame>>,
}

/// In each world the smallest group first, since that is most often the one that the others wait for.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let classifier = Classifier::new(run);
    let mut places = BTreeMap::<usize, BTreeMap<Place, u64>>::new();
    for ((thread, stack, state), ns) in recent_times(run)? {
        *places
            .entry(thread)
            .or_default()
            .entry(place(run, &classifier, stack, state))
            .or_default() += ns;
    }
    let mut groups = BTreeMap::<(World, Place), Vec<usize>>::new();
    let mut unseen = 0;
    for thread in (0..run.threads.len()).filter(|&thread| is_alive_at_end(run, thread)) {
        match places.remove(&thread).and_then(|places| places.into_iter().max_by_key(|(_, ns)| *ns))
        {
            Some((place, _)) => {
                groups.entry((run.process_of(thread).world, place)).or_default().push(thread)
            }
            None => unseen += 1,
        }
    }
    let rows =
        groups.into_iter().map(|((world, Place { is_helper, state, call, frames }), threads)| {
            let ranks: BTreeSet<_> =
                threads.iter().filter_map(|&thread| run.process_of(thread).record.rank).collect();
            let tids = threads.iter().map(|&thread| run.threads[thread].record.tid).collect();
            Row {
                world,
                ranks: ranks.into_iter().collect(),
                threads: threads.len(),
                state,
                call,
                frames,
                tids,
                is_helper,
            }
        });
    let mut rows: Vec<_> = rows.collect();
    // Between groups of one size, one that is outside MPI is the likelier cause.
    rows.sort_by_key(|row| {
        (row.is_helper, row.world, row.threads, row.call.is_some(), row.ranks.first().copied())
    });
    let mut notes = [notes::general(run), notes::waiting(run)].concat();
    notes.extend((unseen > 0).then(|| {
        format!("{unseen} threads were neither sampled nor seen waiting in the last second.")
    }));
    notes.extend((rows.is_empty() && unseen == 0).then(|| {
        "Every thread had exited by the end; --to TIME looks at an earlier moment.".into()
    }));
    Ok(Table { view: "where", notes, rows })
}

fn recent(run: &Run, thread: usize) -> Range<Nanos> {
    let window = run.filter.window();
    let end = Nanos(run.node_of(thread).progress.time_ns).min(window.end);
    end.since(RECENT).max(window.start)..end
}

fn is_alive_at_end(run: &Run, thread: usize) -> bool {
    let life = run.life_of(thread);
    run.threads[thread].is_selected && !life.is_empty() && life.end == recent(run, thread).end
}

type Times = FxHashMap<(usize, Option<u32>, State), u64>;

/// The recent time of each thread at each stack.
fn recent_times(run: &Run) -> Result<Times, Error> {
    let mut times = Times::default();
    for node in &run.nodes {
        let mut add = |thread: u32, sample: Sample, duration: u64, state| {
            if let Some(thread) = node.thread(thread) {
                let (recent, end) =
                    (recent(run, thread), Nanos(sample.time.0.saturating_add(duration)));
                let ns = end.min(recent.end).since(sample.time.max(recent.start)).0;
                if ns > 0 {
                    *times.entry((thread, node.stack(sample.stack.0), state)).or_default() += ns;
                }
            }
        };
        node.each_chunk(|chunk| {
            for samples in &chunk.samples {
                samples.iter().for_each(|sample| {
                    add(samples.thread, sample, node.header.sample_period_ns, State::Running)
                });
            }
            for waits in &chunk.waits {
                // A rank that spins on a shared core is often merely runnable.
                let state =
                    |is_runnable| if is_runnable { State::Running } else { State::Sleeping };
                waits.iter().for_each(|wait| {
                    add(waits.thread(), wait.sample, wait.duration.0, state(wait.is_runnable))
                });
            }
        })?;
    }
    Ok(times)
}

/// Cuts a stack at the runtime's entry point that the program called last.
fn place(run: &Run, classifier: &Classifier<'_>, stack: Option<u32>, state: State) -> Place {
    let mut locations: Vec<_> = run
        .locations_of(stack)
        .skip_while(|location| &*run.modules[location.module].path == "[kernel]")
        .collect();
    locations.reverse();
    let program =
        locations.iter().rposition(|location| classifier.of_frame(location) == Category::Binary);
    let is_runtime = |location: &&Location| classifier.of_frame(location).is_runtime();
    let entry =
        (program.unwrap_or(0)..locations.len()).find(|&index| is_runtime(&locations[index]));
    let call = entry.filter(|_| program.is_some()).map(|entry| {
        // Fortran's bindings have names of their own, and go on to the C function.
        let mut names = locations[entry..].iter().map(|location| location.function());
        let mpi = names.find_map(|name| {
            Some(name.strip_prefix('P').unwrap_or(name)).filter(|name| name.starts_with("MPI_"))
        });
        mpi.unwrap_or(locations[entry].function()).to_owned()
    });
    // A thread that runs is at another line, or in another routine of a library, in every sample.
    let cut =
        entry.or(program.or(locations.len().checked_sub(1)).filter(|_| state == State::Running));
    let whole = &locations[..cut.unwrap_or(locations.len())];
    let last = cut.map(|cut| {
        Arc::new(Frame { file: None, line: None, ..(*locations[cut].frames[0]).clone() })
    });
    let frames =
        whole.iter().flat_map(|location| location.frames.iter().cloned()).chain(last).collect();
    Place { is_helper: program.is_none() && entry.is_some(), state, call, frames }
}
