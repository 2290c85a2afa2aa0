//! Why, and when, the sends or the receives of a channel may not be all there are.

use std::ops::Range;

use bprof_recording::Nanos;

use crate::mpi::Missing;

/// Why the other end of a message cannot be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    AttachedLate,
    Lost,
    Shed,
    Communicator,
    Wildcard,
    Uncertain,
    Completion,
    Threads,
    Impossible,
    NoPartner,
}

const SENTENCES: [(Cause, &str); 10] = [
    (Cause::AttachedLate, "tracing began when messages may have been under way"),
    (Cause::Lost, "events were lost or not recorded"),
    (Cause::Shed, "a function that sends or receives was shed"),
    (Cause::Communicator, "the recording does not identify a communicator or a rank"),
    (Cause::Wildcard, "a receive had a wildcard and no status"),
    (Cause::Uncertain, "a call may have failed or been cancelled, or started an unknown request"),
    (Cause::Completion, "the completion of a receive was not seen"),
    (Cause::Threads, "two threads used one peer and tag at once"),
    (Cause::Impossible, "a receive ended before the send that its order gives it"),
    (Cause::NoPartner, "the other end is not in the recording"),
];

impl From<Missing> for Cause {
    fn from(missing: Missing) -> Self {
        match missing {
            Missing::AttachedLate => Self::AttachedLate,
            Missing::Lost => Self::Lost,
            Missing::Shed => Self::Shed,
        }
    }
}

/// A set of causes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Causes(u16);

impl From<Cause> for Causes {
    fn from(cause: Cause) -> Self {
        Self(1 << cause as u16)
    }
}

impl Causes {
    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn describe(self) -> String {
        let own = SENTENCES.iter().filter(|(cause, _)| self.0 & Self::from(*cause).0 != 0);
        own.map(|(_, sentence)| *sentence).collect::<Vec<_>>().join("; ")
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Doubt {
    /// From the first that may be missing to the last.
    pub(super) time: Option<Range<Nanos>>,
    pub(super) causes: Causes,
}

impl Doubt {
    pub(super) fn is_none(&self) -> bool {
        self.time.is_none()
    }

    pub(super) fn add(&mut self, time: Range<Nanos>, cause: Cause) {
        *self = Self { time: Some(time), causes: cause.into() }.joined(self);
    }

    pub(super) fn joined(self, other: &Self) -> Self {
        let times = self.time.into_iter().chain(other.time.clone());
        Self {
            time: times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)),
            causes: self.causes.with(other.causes),
        }
    }
}
