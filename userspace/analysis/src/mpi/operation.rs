//! What one call sends, receives, reads or writes, and what a status says of it.

use bprof_recording::Ticket;

use super::bytes;
use super::transfer::{Address, Communicator, Direction, Rank};
use crate::calls::Values;

/// Where the bytes of an operation are known from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Size {
    /// The arguments.
    Given(Option<u64>),
    /// The status of a receive.
    Received,
    /// The status of a read that asks for this much.
    Read(Option<u64>),
    /// The status of a write of this much. One that succeeds and has no status wrote it all.
    Written(Option<u64>),
}

/// The other rank of a message, in its communicator, and its tag. A wildcard is `None`.
#[derive(Clone, Copy, Debug, Default)]
struct Envelope {
    peer: Option<i64>,
    tag: Option<i64>,
}

/// What a call does, now or each time that its request is started.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operation<'a> {
    communicator: Option<&'a Ticket>,
    size: Size,
    send: Option<Envelope>,
    receive: Option<Envelope>,
}

/// As much of an `MPI_Status` as could be read. With `MPI_STATUS_IGNORE` that is nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Status {
    source: Option<i64>,
    tag: Option<i64>,
    pub(super) bytes: Option<u64>,
    pub(super) is_cancelled: Option<bool>,
}

impl Status {
    pub(super) fn of(values: &Values<'_>) -> Self {
        let word = values.size("cancelled");
        // MPICH keeps the high bits of the count in that word. Open MPI does not set it after an access to a file.
        let high = if values.number("split_count") == Some(0) {
            Some(0)
        } else {
            word.map(|word| word >> 1 << 32)
        };
        Self {
            source: values.number("source"),
            tag: values.number("source_tag"),
            bytes: values.size("received").zip(high).and_then(|(low, high)| low.checked_add(high)),
            is_cancelled: word.map(|word| word & 1 == 1),
        }
    }
}

impl<'a> Operation<'a> {
    /// `moves_data` is false for a call such as `MPI_Ibarrier`.
    pub(super) fn of(
        entry: &Values<'_>,
        communicator: Option<&'a Ticket>,
        moves_data: bool,
    ) -> Self {
        let envelope = |peer, tag| {
            let named = |name| entry.number(name).filter(|&number| number >= 0);
            Envelope { peer: named(peer), tag: named(tag) }
        };
        let is_from_nobody =
            entry.number("from").is_some_and(|from| Some(from) == entry.number("proc_null"));
        let send = (entry.has("to") && entry.number("to").is_none_or(|to| to >= 0))
            .then(|| envelope("to", "tag"));
        let receive = (entry.has("from") && !is_from_nobody).then(|| envelope("from", "from_tag"));
        let size = match entry.number("reads") {
            Some(0) => Size::Written(bytes::described_by(entry)),
            Some(_) => Size::Read(bytes::described_by(entry)),
            None if entry.has("to") => Size::Given(bytes::described_by(entry)),
            None if is_from_nobody || entry.number("capacity") == Some(0) => Size::Given(Some(0)),
            None if entry.has("from") && !entry.has("count") => Size::Received,
            None if moves_data => Size::Given(bytes::described_by(entry)),
            None => Size::Given(Some(0)),
        };
        Self { communicator, size, send, receive }
    }

    pub(super) fn sends(&self) -> bool {
        self.send.is_some()
    }

    pub(super) fn receives(&self) -> bool {
        self.receive.is_some()
    }

    /// Takes in the status of a matched probe or of a receive, which has what the wildcards stood for.
    pub(super) fn learn(&mut self, status: &Status) {
        let Some(envelope) = &mut self.receive else { return };
        envelope.peer = envelope.peer.or(status.source);
        envelope.tag = envelope.tag.or(status.tag);
        if self.size == Size::Received && status.bytes.is_some() {
            self.size = Size::Given(status.bytes);
        }
        // Recordings that lack the value of MPI_PROC_NULL show it only here.
        if envelope.peer.is_some_and(|peer| peer < 0) {
            self.receive = None;
        }
    }

    /// Whether a status cannot be that of this operation's receive.
    pub(super) fn contradicts(&self, status: &Status) -> bool {
        let differ =
            |asked: Option<i64>, got: Option<i64>| asked.zip(got).is_some_and(|(a, b)| a != b);
        status.is_cancelled != Some(true)
            && self
                .receive
                .is_some_and(|it| differ(it.peer, status.source) || differ(it.tag, status.tag))
    }

    /// What counts under the call: the bytes that it sent, or else those that it received.
    pub(super) fn bytes(&self, status: &Status) -> Option<u64> {
        match self.size {
            Size::Given(bytes) => bytes,
            Size::Received => None,
            // A library need not fill in the status of an empty access.
            Size::Read(Some(0)) | Size::Written(Some(0)) => Some(0),
            Size::Read(_) => status.bytes,
            Size::Written(asked) => status.bytes.or(asked),
        }
    }

    /// Where its message goes or comes from, if it has one in that direction.
    pub(super) fn address(&self, own: Rank, direction: Direction) -> Option<Address> {
        let Envelope { peer, tag } =
            if direction == Direction::Send { self.send? } else { self.receive? };
        let communicator = self.communicator.map_or(Communicator::Unread, |ticket| {
            let context =
                if direction == Direction::Send { ticket.context } else { ticket.receive_context };
            match context {
                _ if ticket.is_world => Communicator::World,
                Some(context) => Communicator::Context(context),
                None => Communicator::NotWorld,
            }
        });
        let peer = self.communicator.zip(peer).and_then(|(ticket, peer)| world_rank(ticket, peer));
        Some(Address { own, peer, tag, communicator })
    }
}

/// A peer in another world, as after `MPI_Comm_spawn`, has none.
fn world_rank(communicator: &Ticket, rank: i64) -> Option<u32> {
    let rank = u32::try_from(rank).ok()?;
    if communicator.is_world {
        Some(rank)
    } else {
        (*communicator.world_ranks.get(rank as usize)?).try_into().ok()
    }
}
