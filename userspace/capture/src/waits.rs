//! Pairs the moments at which threads leave their CPU with those at which they are back.

use std::sync::{Arc, OnceLock};

use bprof_recording::{Completeness, Nanos, Sample, StackId, ThreadId, Wait};
use rustc_hash::FxHashMap;

use crate::sink::Sink;

/// As in `bpf/threads.h`.
const RECENT_WAITS: usize = 8;

/// A wait's stack, which another thread may still be walking.
pub(crate) type WaitStack = Arc<OnceLock<(StackId, Completeness)>>;

#[derive(Clone)]
struct Waiting {
    thread: ThreadId,
    stack: WaitStack,
    /// All but the stack.
    wait: Wait,
}

#[derive(Default)]
struct ThreadWaits {
    current: Option<Waiting>,
    /// The stacks that the BPF program does not walk again, each with its place.
    recent: [(u32, WaitStack); RECENT_WAITS],
}

/// The waits that are not in the recording yet.
#[derive(Default)]
pub(crate) struct Waits {
    threads: FxHashMap<ThreadId, ThreadWaits>,
    ended: Vec<Waiting>,
}

impl Waits {
    /// Starts a wait. With no `stack`, it is at the same `place` as a recent one.
    pub(crate) fn begin(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        place: u32,
        stack: Option<WaitStack>,
    ) {
        let waits = self.threads.entry(thread).or_default();
        let (recent, is_estimated) =
            (&mut waits.recent[place as usize / 2 % RECENT_WAITS], stack.is_none());
        if let Some(stack) = stack {
            *recent = (place, stack);
        }
        // If the place differs, the event with the stack was lost, and was counted as such.
        waits.current = (recent.0 == place).then(|| {
            let sample = Sample { time, stack: StackId(0), completeness: Completeness::Complete };
            let wait = Wait {
                sample,
                duration: Nanos(0),
                is_runnable: place & 1 == 1,
                is_estimated,
                is_continued: false,
            };
            Waiting { thread, stack: recent.1.clone(), wait }
        });
    }

    pub(crate) fn end(&mut self, thread: ThreadId, time: Nanos, sink: &Sink) {
        let waiting = self.threads.get_mut(&thread).and_then(|waits| waits.current.take());
        self.ended.extend(
            waiting.and_then(|waiting| waiting.until(time)).filter(|waiting| !waiting.record(sink)),
        );
    }

    /// Leaves out the rest of a wait whose end was lost.
    pub(crate) fn cancel(&mut self, thread: ThreadId) {
        self.threads.entry(thread).or_default().current = None;
    }

    pub(crate) fn forget(&mut self, thread: ThreadId) {
        self.threads.remove(&thread);
    }

    /// Records the waits under way as far as `time`, so that a recording that is cut short has them.
    pub(crate) fn flush(&mut self, time: Nanos, sink: &Sink) {
        for waiting in self.threads.values_mut().filter_map(|waits| waits.current.as_mut()) {
            if let Some(part) = waiting.clone().until(time) {
                self.ended.push(part);
                (waiting.wait.sample.time, waiting.wait.is_continued) = (time, true);
            }
        }
        self.ended.retain(|waiting| !waiting.record(sink));
    }
}

impl Waiting {
    fn until(mut self, time: Nanos) -> Option<Self> {
        self.wait.duration = time.since(self.wait.sample.time);
        (self.wait.duration > Nanos(0)).then_some(self)
    }

    /// Returns whether its stack was ready.
    fn record(&self, sink: &Sink) -> bool {
        let with_stack = |&(stack, completeness)| Wait {
            sample: Sample { stack, completeness, ..self.wait.sample },
            ..self.wait
        };
        self.stack.get().map(|stack| sink.lock().wait(self.thread, with_stack(stack))).is_some()
    }
}
