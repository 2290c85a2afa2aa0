//! One end of a point-to-point message.

use bprof_recording::Nanos;

use crate::{Run, World};

/// A rank of MPI_COMM_WORLD. A process that no launcher started has no number.
pub(crate) type Rank = (World, Option<u32>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    Send,
    Receive,
}

/// What is known of a communicator, in terms that both ends of a message share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Communicator {
    World,
    /// The id that its library matches messages by. An id is given out again only when both ends
    /// have freed it, so the messages of its two uses stay in order.
    Context(u64),
    /// Any but MPI_COMM_WORLD.
    NotWorld,
    Unread,
}

/// Whom a rank sends to, or receives from. What is not known is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) own: Rank,
    /// A rank of the same world.
    pub(crate) peer: Option<u32>,
    pub(crate) tag: Option<i64>,
    pub(crate) communicator: Communicator,
}

/// A call that was seen whole.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    pub(crate) thread: u32,
    /// Its position in the replay.
    pub(crate) call: u32,
}

impl Moment {
    /// Whether the run's filter selects any of it.
    pub(crate) fn is_selected(&self, run: &Run) -> bool {
        let window = run.filter.window();
        run.threads[self.thread as usize].is_selected
            && self.end >= window.start
            && self.start < window.end
    }
}

/// A send or a receive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub(crate) direction: Direction,
    pub(crate) address: Address,
    /// For a partitioned one, how many with its address were set up before it. They match in that order.
    pub(crate) partitioned: Option<u32>,
    /// The call that began it.
    pub(crate) began: Moment,
    /// Orders those that one call began.
    pub(crate) serial: u64,
    /// The call that completed it, if that was seen.
    pub(crate) completed: Option<Moment>,
    /// Whether it is sure to have taken place. It may have been cancelled, or have failed unseen.
    pub(crate) is_certain: bool,
}
