//! What pairing gives: messages to draw, and counts of those that cannot be drawn as they were.

use bprof_recording::Nanos;

use super::doubt::Causes;
use crate::Run;
use crate::mpi::{Direction, Moment};

/// The two calls of a message, by their positions in the replay.
pub(in crate::timeline) struct Message {
    pub(in crate::timeline) send: u32,
    pub(in crate::timeline) receive: u32,
    pub(in crate::timeline) arrival: Arrival,
}

/// Where a message's flow ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::timeline) enum Arrival {
    /// The receive began after the send.
    AtStart,
    /// The receive was waiting.
    AtEnd,
    /// By the clocks of two nodes, the receive had ended before the send began at this time.
    After(Nanos),
}

#[derive(Default)]
pub(super) struct Outcome {
    unpaired_sends: u64,
    unpaired_receives: u64,
    causes: Causes,
    /// The messages that seem to arrive before they are sent, and by how much at most.
    skewed: u64,
    largest_skew: Nanos,
    /// Those of them for which that is more than the recorded error of the two clocks.
    beyond_error: u64,
}

impl Outcome {
    /// Counts a send or a receive whose other end cannot be known, if its call was seen and is selected.
    pub(super) fn leave_out(
        &mut self,
        run: &Run,
        direction: Direction,
        call: Option<Moment>,
        causes: Causes,
    ) {
        if call.is_some_and(|call| call.is_selected(run)) {
            match direction {
                Direction::Send => self.unpaired_sends += 1,
                Direction::Receive => self.unpaired_receives += 1,
            }
            self.causes = self.causes.with(causes);
        }
    }

    /// Gives nothing if the filter cuts either call.
    pub(super) fn message(
        &mut self,
        run: &Run,
        send: &Moment,
        receive: &Moment,
    ) -> Option<Message> {
        let window = run.filter.window();
        let is_whole = |call: &Moment| {
            call.is_selected(run) && window.start <= call.start && call.end <= window.end
        };
        (is_whole(send) && is_whole(receive)).then_some(())?;
        let arrival = if receive.end < send.start {
            let error = |call: &Moment| {
                run.node_of(call.thread as usize)
                    .header
                    .clock
                    .as_ref()
                    .map_or(0, |clock| clock.error_ns)
            };
            let skew = send.start.since(receive.end);
            self.skewed += 1;
            self.largest_skew = self.largest_skew.max(skew);
            self.beyond_error += u64::from(skew.0 > error(send).saturating_add(error(receive)));
            Arrival::After(send.start)
        } else if receive.start <= send.start {
            Arrival::AtEnd
        } else {
            Arrival::AtStart
        };
        Some(Message { send: send.call, receive: receive.call, arrival })
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let Self {
            unpaired_sends: sends, unpaired_receives: receives, skewed, beyond_error, ..
        } = self;
        let unpaired = (sends + receives > 0).then(|| {
            format!(
                "{sends} sends and {receives} receives are left unpaired and have no flow: {}.",
                self.causes.describe()
            )
        });
        let skew = (*skewed > 0).then(|| {
            format!(
                "Clock skew between nodes makes {skewed} messages seem to arrive before they were sent, by up to {:.3} ms. \
                 For {beyond_error} of them that is more than the clocks' recorded error. They are paired by their order, \
                 and their flows end in marks at the time of the send.",
                self.largest_skew.seconds() * 1e3
            )
        });
        unpaired.into_iter().chain(skew).collect()
    }
}
