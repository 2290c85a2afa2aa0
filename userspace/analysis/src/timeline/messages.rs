//! Pairs sends with receives.
//!
//! Messages with one sender, receiver, communicator and tag form a channel, in which they match the
//! receives in order. So pairs are counted from the start up to the first send or receive that may
//! be missing. If both ranks got to `MPI_Finalize`, they are also counted back from the end.

mod doubt;
mod outcome;

use std::ops::Range;

use bprof_recording::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Run;
use crate::mpi::{Address, Communicator, Direction, Ledger, Moment, Rank, Transfer};
use doubt::{Cause, Doubt};
use outcome::Outcome;
pub(super) use outcome::{Arrival, Message};

/// Its address as the receiver has it, with nothing unknown, and its number if it is partitioned.
type Channel = (Address, Option<u32>);

/// A send, or a receive with the call that completed it.
#[derive(Clone, Copy)]
struct End<Completed> {
    began: Moment,
    serial: u64,
    completed: Completed,
}

type Send = End<()>;
type Receive = End<Option<Moment>>;

#[derive(Default)]
struct Ends {
    sends: Vec<Send>,
    receives: Vec<Receive>,
}

/// What is known of all the calls of one rank.
#[derive(Default)]
struct RankCoverage {
    sends: Doubt,
    receives: Doubt,
    is_unfinished: bool,
}

pub(super) struct Channels<'a> {
    run: &'a Run,
    ends: FxHashMap<Channel, Ends>,
    /// The receives whose source or tag is a wildcard that no status has told.
    wildcards: FxHashMap<Address, Vec<Receive>>,
    /// Sends and receives that may belong to any channel that their address covers.
    doubts: FxHashMap<(Direction, Address), Doubt>,
    outcome: Outcome,
}

impl<'a> Channels<'a> {
    pub(super) fn new(run: &'a Run) -> Self {
        let (ends, wildcards, doubts, outcome) = Default::default();
        Self { run, ends, wildcards, doubts, outcome }
    }

    pub(super) fn add(&mut self, transfer: Transfer) {
        let Transfer { direction, address, partitioned, began, serial, completed, is_certain } =
            transfer;
        let is_identified = address.own.1.is_some()
            && matches!(address.communicator, Communicator::World | Communicator::Context(_));
        let is_named = address.peer.is_some() && address.tag.is_some();
        let receive = Receive { began, serial, completed };
        match direction {
            _ if !is_certain => self.doubt(direction, address, &began, Cause::Uncertain),
            Direction::Send if is_identified && is_named => {
                let ends = self.ends.entry((reversed(address), partitioned)).or_default();
                ends.sends.push(Send { began, serial, completed: () });
            }
            Direction::Receive if is_identified && is_named => {
                self.ends.entry((address, partitioned)).or_default().receives.push(receive)
            }
            Direction::Receive if is_identified => {
                self.wildcards.entry(address).or_default().push(receive)
            }
            _ => {
                self.doubt(direction, address, &began, Cause::Communicator);
                let call = if direction == Direction::Send { Some(began) } else { completed };
                self.outcome.leave_out(self.run, direction, call, Cause::Communicator.into());
            }
        }
    }

    /// Gives `join` each message whose calls are both selected. Returns notes on those that are not as they seem.
    pub(super) fn pair(
        mut self,
        ledger: &Ledger<'_>,
        mut join: impl FnMut(Message),
    ) -> Vec<String> {
        let (run, mut ranks) = (self.run, FxHashMap::<Rank, RankCoverage>::default());
        let (mut all, mut selected) = (FxHashSet::default(), FxHashSet::default());
        for (index, process) in run.processes.iter().enumerate() {
            let (rank, coverage) = ((process.world, process.record.rank), ledger.coverage(index));
            all.insert(rank);
            selected.extend((!process.selected_threads.is_empty()).then_some(rank));
            if coverage.has_calls {
                let rank = ranks.entry(rank).or_default();
                coverage
                    .gaps(Direction::Send)
                    .for_each(|(gap, why)| rank.sends.add(gap, why.into()));
                coverage
                    .gaps(Direction::Receive)
                    .for_each(|(gap, why)| rank.receives.add(gap, why.into()));
                rank.is_unfinished |= coverage.finalized.is_none();
            }
        }
        let has_all_sends = selected.iter().filter(|rank| rank.1.is_some()).all(|rank| {
            ledger.has_all_of(rank.0) && ranks.get(rank).is_some_and(|rank| rank.sends.is_none())
        });
        self.place_wildcards(has_all_sends);

        let mut channels = Vec::from_iter(std::mem::take(&mut self.ends));
        // The ids of flows are then the same in every export.
        channels
            .sort_by_key(|(_, ends)| ends.sends.first().map(|send| (send.began.call, send.serial)));
        let unrecorded = RankCoverage { is_unfinished: true, ..RankCoverage::default() };
        for ((address, partitioned), ends) in channels {
            let [sender, receiver] = [reversed(address).own, address.own];
            if [sender, receiver].iter().any(|rank| all.contains(rank) && !selected.contains(rank))
            {
                continue;
            }
            let [sender, receiver] =
                [sender, receiver].map(|rank| ranks.get(&rank).unwrap_or(&unrecorded));
            let doubts = [
                self.doubt_of(Direction::Send, reversed(address), &sender.sends),
                self.doubt_of(Direction::Receive, address, &receiver.receives),
            ];
            // With a partitioned request missing, the numbers of the later ones are wrong.
            let has_end = !sender.is_unfinished && !receiver.is_unfinished && partitioned.is_none();
            ends.pair(run, &doubts, has_end, &mut self.outcome, &mut join);
        }
        self.outcome.notes()
    }

    /// A wildcard belongs to a channel if that is the only one that it can match.
    fn place_wildcards(&mut self, has_all_sends: bool) {
        let in_doubt = self.doubts.keys().filter(|(direction, _)| *direction == Direction::Send);
        let in_doubt: FxHashSet<_> = in_doubt.map(|(_, address)| address.communicator).collect();
        let mut candidates = FxHashMap::<Address, Vec<Address>>::default();
        let with_sends = self.ends.iter().filter(|((_, partitioned), ends)| {
            has_all_sends
                && !self.wildcards.is_empty()
                && partitioned.is_none()
                && !ends.sends.is_empty()
        });
        for (&(address, _), _) in with_sends {
            if widened(address).any(|wider| in_doubt.contains(&wider.communicator)) {
                continue;
            }
            for wider in widened(address).filter(|wider| self.wildcards.contains_key(wider)) {
                candidates.entry(wider).or_default().push(address);
            }
        }
        for (address, receives) in std::mem::take(&mut self.wildcards) {
            if let Some(&[only]) = candidates.get(&address).map(Vec::as_slice) {
                self.ends.entry((only, None)).or_default().receives.extend(receives);
                continue;
            }
            for receive in receives {
                self.doubt(Direction::Receive, address, &receive.began, Cause::Wildcard);
                self.outcome.leave_out(
                    self.run,
                    Direction::Receive,
                    receive.completed,
                    Cause::Wildcard.into(),
                );
            }
        }
    }

    fn doubt(&mut self, direction: Direction, address: Address, call: &Moment, cause: Cause) {
        self.doubts.entry((direction, address)).or_default().add(call.start..call.end, cause);
    }

    /// When one end of a channel may have sends or receives that are not in it.
    fn doubt_of(&self, direction: Direction, address: Address, of_rank: &Doubt) -> Doubt {
        let doubts = widened(address).filter_map(|wider| self.doubts.get(&(direction, wider)));
        doubts.fold(of_rank.clone(), Doubt::joined)
    }
}

impl Ends {
    /// `has_end` says that the last send was recorded, and matches the last receive.
    fn pair(
        mut self,
        run: &Run,
        [of_sends, of_receives]: &[Doubt; 2],
        has_end: bool,
        outcome: &mut Outcome,
        join: &mut impl FnMut(Message),
    ) {
        let is_send_ordered = sort(&mut self.sends);
        let is_receive_ordered = sort(&mut self.receives);
        let (sends, receives) = (&self.sends, &self.receives);
        let (before, after) = clear_of(sends, of_sends);
        let (receives_before, receives_after) = clear_of(receives, of_receives);
        let mut first = before.min(receives_before);
        let mut last = after.min(receives_after).min(sends.len().min(receives.len()) - first);
        let mut causes = of_sends.causes.with(of_receives.causes);
        // A last receive that was never seen to complete may have had no message.
        if !has_end || receives.last().is_none_or(|receive| receive.completed.is_none()) {
            last = 0;
        }
        let from_start = |count| (0..count).map(|index| (index, index));
        let from_end = |count| (1..=count).map(|back| (sends.len() - back, receives.len() - back));
        let is_impossible = |(send, receive): (usize, usize)| {
            let send = &sends[send].began;
            receives[receive].completed.is_some_and(|done| {
                done.end < send.start && node_of(run, &done) == node_of(run, send)
            })
        };
        // On one clock that means that a call was not traced, or that a message was never received.
        if from_start(first).any(is_impossible) {
            (first, causes) = (0, causes.with(Cause::Impossible.into()));
        }
        if from_end(last).any(is_impossible) {
            last = 0;
        }
        for (send, receive) in from_start(first).chain(from_end(last)) {
            let (began, completed) = (sends[send].began, receives[receive].completed);
            match completed {
                Some(completed) if is_send_ordered[send] && is_receive_ordered[receive] => {
                    outcome.message(run, &began, &completed).into_iter().for_each(&mut *join)
                }
                Some(_) => {
                    outcome.leave_out(run, Direction::Send, Some(began), Cause::Threads.into());
                    outcome.leave_out(run, Direction::Receive, completed, Cause::Threads.into());
                }
                None => {
                    outcome.leave_out(run, Direction::Send, Some(began), Cause::Completion.into())
                }
            }
        }
        let causes = if causes.is_empty() { Cause::NoPartner.into() } else { causes };
        for send in &sends[first..sends.len() - last] {
            outcome.leave_out(run, Direction::Send, Some(send.began), causes);
        }
        for receive in &receives[first..receives.len() - last] {
            outcome.leave_out(run, Direction::Receive, receive.completed, causes);
        }
    }
}

/// Puts them in the order in which they began. Tells of each whether its place is certain, which it is
/// not if two threads were in their calls at once.
fn sort<T>(ends: &mut [End<T>]) -> Vec<bool> {
    ends.sort_by_key(|end| (end.began.start, end.serial));
    let (mut is_ordered, mut longest) = (vec![true; ends.len()], 0);
    for (index, end) in ends.iter().enumerate().skip(1) {
        let (call, earlier) = (&end.began, &ends[longest].began);
        if call.start < earlier.end && call.thread != earlier.thread {
            (is_ordered[longest], is_ordered[index]) = (false, false);
        }
        if call.end >= earlier.end {
            longest = index;
        }
    }
    is_ordered
}

/// How many of them began before a doubt, and how many after it.
fn clear_of<T>(ends: &[End<T>], doubt: &Doubt) -> (usize, usize) {
    let Some(Range::<Nanos> { start, end }) = doubt.time else { return (ends.len(), ends.len()) };
    (
        ends.iter().take_while(|it| it.began.end <= start && it.began.start < start).count(),
        ends.iter().rev().take_while(|it| it.began.start >= end).count(),
    )
}

fn node_of(run: &Run, call: &Moment) -> usize {
    run.process_of(call.thread as usize).node
}

/// An address as the other end has it.
fn reversed(address: Address) -> Address {
    let (world, own) = address.own;
    Address { own: (world, address.peer), peer: own, ..address }
}

/// An address with nothing unknown, and all those with less known that may stand for it.
fn widened(address: Address) -> impl Iterator<Item = Address> {
    let not_world = (address.communicator != Communicator::World).then_some(Communicator::NotWorld);
    let communicators = [address.communicator, Communicator::Unread].into_iter().chain(not_world);
    communicators.flat_map(move |communicator| {
        [(address.peer, address.tag), (None, address.tag), (address.peer, None), (None, None)]
            .map(|(peer, tag)| Address { peer, tag, communicator, ..address })
    })
}
