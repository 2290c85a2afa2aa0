//! Pairs sends with receives. Between two ranks, messages with one tag arrive in the order sent.

use bprof_recording::{Nanos, NoticeKind};
use rustc_hash::FxHashMap;

use crate::Run;
use crate::calls::Completed;
use crate::mpi::{Channel, Transfer};

/// How many messages one end may have missed at its start.
const MAX_MISSED: usize = 64;

/// A send's start, or a receive's end.
#[derive(Clone, Copy)]
struct Moment {
    time: Nanos,
    /// When its call began.
    began: Nanos,
    /// Its call's position, unless that is not selected or not known.
    call: Option<u32>,
}

#[derive(Default)]
struct Ends {
    sends: Vec<Moment>,
    /// In the order in which they were posted.
    receives: Vec<Moment>,
}

#[derive(Default)]
pub(super) struct Channels {
    ends: FxHashMap<Channel, Ends>,
    /// The receives that are posted, by their serial number, each with its place in its channel.
    posted: FxHashMap<u64, (Channel, usize)>,
    /// Whether a message was received whose sender or tag is unknown.
    has_unknown: bool,
}

impl Channels {
    pub(super) fn add(&mut self, run: &Run, transfer: Transfer, call: &Completed<'_>, number: u32) {
        let is_whole =
            call.selected(run).is_some_and(|part| (part.start, part.end) == (call.start, call.end));
        let moment = |time| Moment { time, began: call.start, call: is_whole.then_some(number) };
        match transfer {
            Transfer::Sent(channel) => {
                self.ends.entry(channel).or_default().sends.push(moment(call.start))
            }
            Transfer::Posted(serial, channel) => {
                let receives = &mut self.ends.entry(channel).or_default().receives;
                self.posted.insert(serial, (channel, receives.len()));
                receives.push(Moment { time: Nanos(u64::MAX), began: Nanos(0), call: None });
            }
            Transfer::Received(serial, channel) => match (self.posted.remove(&serial), channel) {
                (Some((channel, place)), _) => {
                    self.ends.entry(channel).or_default().receives[place] = moment(call.end)
                }
                (None, Some(channel)) => {
                    self.ends.entry(channel).or_default().receives.push(moment(call.end))
                }
                (None, None) => self.has_unknown = true,
            },
            Transfer::Forgotten(serial) => {
                self.has_unknown |= self.posted.remove(&serial).is_none()
            }
        }
    }

    /// Gives `join` the two calls of each message, and whether the receive was waiting for the send.
    /// Returns whether any were paired by a guess.
    pub(super) fn pair(self, run: &Run, mut join: impl FnMut(u32, u32, bool)) -> bool {
        let is_late = run
            .nodes
            .iter()
            .flat_map(|node| &node.notices)
            .any(|notice| notice.kind() == NoticeKind::AttachedLate && notice.text == "mpi");
        let has_gaps =
            self.has_unknown || run.nodes.iter().any(|node| node.progress.lost_calls > 0);
        let mut has_paired = false;
        for Ends { sends, receives } in self.ends.into_values() {
            let pairs = |(skipped_sends, skipped_receives)| {
                sends.iter().skip(skipped_sends).zip(receives.iter().skip(skipped_receives))
            };
            let is_causal = |(send, receive): &(&Moment, &Moment)| send.time <= receive.time;
            // Each rank got its probes at another moment. The latest sends that can have caused the receives fit best.
            let sends_first = (1..MAX_MISSED.min(sends.len())).rev().map(|skipped| (skipped, 0));
            let mut shifts =
                sends_first.chain((0..MAX_MISSED).map(|skipped| (0, skipped))).filter(|_| is_late);
            let shift =
                shifts.find(|&shift| pairs(shift).all(|pair| is_causal(&pair))).unwrap_or_default();
            for (send, receive) in pairs(shift).filter(is_causal) {
                if let Some((from, to)) = send.call.zip(receive.call) {
                    join(from, to, receive.began <= send.time);
                    has_paired = true;
                }
            }
        }
        has_paired && (is_late || has_gaps)
    }
}
