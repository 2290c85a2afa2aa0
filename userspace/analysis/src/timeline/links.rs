//! A first pass over the calls, which finds the flows that join them. A call is known by its
//! position in the replay, so that a flow takes a few bytes.

use super::messages::Channels;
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
}

pub(super) struct Links<'a> {
    pub(super) gpu: gpu::Ledger<'a>,
    /// In the order of their calls.
    pub(super) ends: Vec<End>,
    /// The highest id of a flow.
    pub(super) flows: u64,
    pub(super) note: Option<String>,
}

/// The flow from a launch to the work with this index.
pub(super) fn work_flow(work: usize) -> u32 {
    work as u32 + 1
}

impl<'a> Links<'a> {
    pub(super) fn of(run: &'a Run) -> Result<Self, Error> {
        let (mut gpu, mut mpi) = (gpu::Ledger::new(run), mpi::Ledger::new(run).with_transfers());
        let (mut channels, mut ends, mut number) = (Channels::default(), Vec::new(), 0);
        if run.functions.iter().any(|function| function.set == "mpi" || function.set == "gpu") {
            calls::replay_unfiltered(run, |call, _| {
                let works = gpu.add(call).filter(|_| call.starts_selected(run));
                ends.extend(works.map(|work| End {
                    call: number,
                    flow: work_flow(work),
                    side: Side::From,
                }));
                mpi.add(run, call);
                mpi.take_transfers().for_each(|transfer| channels.add(run, transfer, call, number));
                number += 1;
            })?;
        }
        gpu.finish();
        let mut is_drawn = vec![false; gpu.queues.works.len() + 1];
        gpu.selected_works().for_each(|(work, _)| is_drawn[work_flow(work) as usize] = true);
        ends.retain(|end| is_drawn[end.flow as usize]);

        let mut flow = work_flow(gpu.queues.works.len());
        let is_guessed = channels.pair(run, |send, receive, was_waiting| {
            flow += 1;
            ends.extend([
                End { call: send, flow, side: Side::From },
                End {
                    call: receive,
                    flow,
                    side: if was_waiting { Side::ToEnd } else { Side::ToStart },
                },
            ]);
        });
        ends.sort_unstable();
        let note = is_guessed.then(|| {
            "Which send belongs to which receive is estimated from their order and times, since some were not seen.".into()
        });
        Ok(Self { gpu, ends, flows: flow.into(), note })
    }
}
