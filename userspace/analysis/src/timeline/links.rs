//! A first pass over the calls, which finds the flows that join them. A call is known by its
//! position in the replay, so that a flow takes a few bytes.

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use super::messages::{Arrival, Channels, Message};
use crate::{Error, Run, calls, gpu, mpi};

/// One end of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct End {
    pub(super) call: u32,
    pub(super) flow: u32,
    pub(super) side: Side,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    From,
    ToStart,
    ToEnd,
    /// To a mark after the call, at the time in [`Links::skewed`].
    ToLater,
}

pub(super) struct Links<'a> {
    pub(super) gpu: gpu::Ledger<'a>,
    /// In the order of their calls.
    pub(super) ends: Vec<End>,
    /// The highest id of a flow.
    pub(super) flows: u64,
    /// For each flow whose send seems to begin after its receive has ended, when that is.
    pub(super) skewed: FxHashMap<u32, Nanos>,
    pub(super) notes: Vec<String>,
}

/// The flow from a launch to the work with this index.
pub(super) fn work_flow(work: usize) -> u32 {
    work as u32 + 1
}

impl<'a> Links<'a> {
    pub(super) fn of(run: &'a Run) -> Result<Self, Error> {
        let (mut gpu, mut mpi) = (gpu::Ledger::new(run), mpi::Ledger::new(run)?.with_transfers());
        let (mut channels, mut ends, mut number) = (Channels::new(run), Vec::new(), 0);
        if run.functions.iter().any(|function| function.set == "mpi" || function.set == "gpu") {
            calls::replay_unfiltered(run, |call, _| {
                let works = gpu.add(call).filter(|_| call.starts_selected(run));
                ends.extend(works.map(|work| End {
                    call: number,
                    flow: work_flow(work),
                    side: Side::From,
                }));
                mpi.add(call);
                mpi.take_transfers().for_each(|transfer| channels.add(transfer));
                number += 1;
            })?;
        }
        mpi.close();
        mpi.take_transfers().for_each(|transfer| channels.add(transfer));
        gpu.finish();
        let mut is_drawn = vec![false; gpu.queues.works.len() + 1];
        gpu.selected_works().for_each(|(work, _)| is_drawn[work_flow(work) as usize] = true);
        ends.retain(|end| is_drawn[end.flow as usize]);

        let mut flow = work_flow(gpu.queues.works.len());
        let mut skewed = FxHashMap::default();
        let notes = channels.pair(&mpi, |Message { send, receive, arrival }| {
            flow += 1;
            let side = match arrival {
                Arrival::AtStart => Side::ToStart,
                Arrival::AtEnd => Side::ToEnd,
                Arrival::After(time) => {
                    skewed.insert(flow, time);
                    Side::ToLater
                }
            };
            ends.extend([
                End { call: send, flow, side: Side::From },
                End { call: receive, flow, side },
            ]);
        });
        ends.sort_unstable();
        Ok(Self { gpu, ends, flows: flow.into(), skewed, notes })
    }
}
