//! Adds up the operations that have ended.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::operation::{Operation, Status};
use super::requests::Request;
use super::transfer::{Address, Communicator, Direction, Moment, Rank, Transfer};
use super::{Key, TINY_BYTES};
use crate::statistics::{Bytes, CallTotals};
use crate::{Run, World};

/// The point-to-point messages of one world.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Messages {
    pub(crate) all: u64,
    /// Those of at most [`TINY_BYTES`].
    pub(crate) tiny: u64,
    /// Of those whose size is known.
    pub(crate) bytes: u64,
    /// When the first began.
    pub(crate) first: Option<bprof_recording::Nanos>,
}

/// The figures of the selected calls. An operation is selected if the call that began it is.
pub(crate) struct Totals<'a> {
    run: &'a Run,
    pub(crate) calls: BTreeMap<Key<'a>, (CallTotals, Bytes)>,
    /// The messages and their bytes, by world, sender and receiver.
    pub(crate) pairs: BTreeMap<(World, u32, u32), (u64, Bytes)>,
    /// Messages whose other rank could not be told.
    pub(crate) unplaced: u64,
    /// Of those in `pairs`.
    pub(crate) tiny_messages: u64,
    pub(crate) first_message: Option<bprof_recording::Nanos>,
    messages: FxHashMap<World, Messages>,
    /// The ranks whose sends were recorded. A message from any other is known only from its receive.
    senders: FxHashSet<Rank>,
    /// The worlds that have no others.
    whole_worlds: FxHashSet<World>,
    /// Those since they were last taken, selected or not, if they are wanted.
    pub(super) transfers: Option<Vec<Transfer>>,
}

impl<'a> Totals<'a> {
    pub(super) fn new(run: &'a Run) -> Self {
        let processes = run.selected_processes();
        let ranks = processes.iter().filter(|process| process.record.rank.is_some());
        let senders: FxHashSet<_> =
            ranks.map(|process| (process.world, process.record.rank)).collect();
        let mut sizes = FxHashMap::<World, u32>::default();
        senders.iter().for_each(|&(world, _)| *sizes.entry(world).or_default() += 1);
        let whole_worlds = processes
            .iter()
            .filter(|process| {
                process
                    .record
                    .world_size
                    .is_some_and(|size| sizes.get(&process.world) == Some(&size))
            })
            .map(|process| process.world)
            .collect();
        let (calls, messages, pairs, unplaced, tiny_messages, first_message, transfers) =
            Default::default();
        Self {
            run,
            calls,
            messages,
            pairs,
            unplaced,
            tiny_messages,
            first_message,
            senders,
            whole_worlds,
            transfers,
        }
    }

    pub(crate) fn messages_in(&self, world: World) -> Messages {
        self.messages.get(&world).copied().unwrap_or_default()
    }

    /// Whether every rank of the world is in the recording, and selected.
    pub(crate) fn has_all_of(&self, world: World) -> bool {
        self.whole_worlds.contains(&world)
    }

    /// Counts a request if it is under way. `completed` is the call that was seen to complete it.
    pub(super) fn settle(
        &mut self,
        request: &Request<'a>,
        completed: Option<Moment>,
        status: &Status,
    ) {
        let Some((began, serial)) = request.began else { return };
        let mut operation = request.operation;
        // Only the status of a receive is sure to have a meaningful flag, unless a cancel was asked for.
        if status.is_cancelled == Some(true) && (request.is_cancelling || operation.receives()) {
            return;
        }
        let is_certain = !request.is_cancelling || status.is_cancelled.is_some();
        operation.learn(status);
        let (rank, is_selected) = (request.key.0, began.is_selected(self.run));
        let bytes = operation.bytes(status).filter(|&bytes| is_certain || bytes == 0);
        if is_selected && bytes != Some(0) {
            self.calls.entry(request.key).or_default().1.add(bytes);
        }
        for direction in [Direction::Send, Direction::Receive] {
            let Some(address) = operation.address(rank, direction) else { continue };
            if is_selected {
                let is_counted_above = direction == Direction::Send || !operation.sends();
                let bytes = if is_counted_above { bytes } else { status.bytes };
                self.add_message(direction, address, began, bytes, is_certain);
            }
            let partitioned = request.partitioned;
            self.note(Transfer {
                direction,
                address,
                partitioned,
                began,
                serial,
                completed,
                is_certain,
            });
        }
    }

    /// Counts requests that were started, and whose making was not seen.
    pub(super) fn add_unknown_starts(&mut self, key: Key<'a>, began: Moment, count: u64) {
        if began.is_selected(self.run) {
            self.calls.entry(key).or_default().1.add(None);
            self.unplaced = self.unplaced.saturating_add(count);
        }
        let address =
            Address { own: key.0, peer: None, tag: None, communicator: Communicator::Unread };
        for direction in [Direction::Send, Direction::Receive] {
            self.note_uncertain(direction, address, began);
        }
    }

    /// Takes in a call whose end was not seen. It may have failed, or may never finish.
    pub(super) fn add_unfinished(&mut self, rank: Rank, operation: &Operation<'_>, began: Moment) {
        for direction in [Direction::Send, Direction::Receive] {
            operation
                .address(rank, direction)
                .into_iter()
                .for_each(|address| self.note_uncertain(direction, address, began));
        }
    }

    fn add_message(
        &mut self,
        direction: Direction,
        address: Address,
        began: Moment,
        bytes: Option<u64>,
        is_certain: bool,
    ) {
        let Address { own: (world, own), peer, .. } = address;
        let pair = if direction == Direction::Send {
            self.first_message =
                Some(self.first_message.map_or(began.start, |first| first.min(began.start)));
            own.zip(peer)
        } else if self.has_all_of(world) || self.senders.contains(&(world, peer)) {
            return;
        } else {
            peer.zip(own)
        };
        let Some((from, to)) = pair.filter(|_| is_certain) else {
            return self.unplaced = self.unplaced.saturating_add(1);
        };
        let (messages, total) = self.pairs.entry((world, from, to)).or_default();
        *messages += 1;
        self.tiny_messages += u64::from(bytes.is_some_and(|bytes| bytes <= TINY_BYTES));
        total.add(bytes);
        let Messages { all, tiny, bytes: known, first } = self.messages.entry(world).or_default();
        *all += 1;
        *known = known.saturating_add(bytes.unwrap_or(0));
        *tiny += u64::from(bytes.is_some_and(|bytes| bytes <= TINY_BYTES));
        *first = Some(first.map_or(began.start, |first| first.min(began.start)));
    }

    fn note_uncertain(&mut self, direction: Direction, address: Address, began: Moment) {
        self.note(Transfer {
            direction,
            address,
            partitioned: None,
            began,
            serial: 0,
            completed: None,
            is_certain: false,
        });
    }

    fn note(&mut self, transfer: Transfer) {
        self.transfers.iter_mut().for_each(|transfers| transfers.push(transfer));
    }
}
