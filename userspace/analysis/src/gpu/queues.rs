//! Streams, and what each synchronization proves about the work in them.
//!
//! Work starts after its launch began, and has ended when a synchronization that covers it returns.
//! Every rule here errs towards a later end, so that a bound always contains the truth.

use std::collections::VecDeque;
use std::ops::Range;

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use super::{Timing, Work};

/// A device, as far as it can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Device {
    Number(i64),
    /// That of a context which was made before the attach.
    OfContext(i64),
    /// Whichever this thread chose before the attach.
    OfThread(usize),
}

impl Device {
    pub(crate) fn number(self) -> Option<i64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }
}

/// Which stream of a process a call means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Name {
    /// The default stream, which takes turns with every blocking stream of its device.
    Legacy(Device),
    PerThread(usize, Device),
    Handle(i64),
    Unknown(Device),
}

/// A point in a stream: all that was put in it by then.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub(super) stream: usize,
    pub(super) time: Nanos,
}

#[derive(Clone, Copy)]
enum Entry {
    Work(usize),
    WaitFor(Mark),
}

pub(crate) struct Stream {
    pub(crate) process: usize,
    pub(crate) name: Name,
    pub(crate) device: Device,
    /// Whether it is known to take turns with the default stream.
    is_blocking: bool,
    /// The stream whose capture it is part of.
    pub(super) capture: Option<usize>,
    /// What is not yet proven done, each with the time by which it was surely in the stream.
    pending: VecDeque<(Nanos, Entry)>,
}

#[derive(Default)]
pub(crate) struct Queues {
    pub(crate) streams: Vec<Stream>,
    pub(crate) works: Vec<Work>,
    by_name: FxHashMap<(usize, Name), usize>,
    /// For each process, the streams that may have something pending.
    busy: FxHashMap<usize, Vec<usize>>,
}

impl Queues {
    /// The stream of this name. One that is new to us is taken to be on the caller's `device`.
    pub(super) fn stream(&mut self, process: usize, name: Name, device: Device) -> usize {
        let Some(&index) = self.by_name.get(&(process, name)) else {
            return self.create(process, name, device, matches!(name, Name::PerThread(..)));
        };
        let known = &mut self.streams[index].device;
        if known.number().is_none() && device.number().is_some() {
            *known = device;
        }
        index
    }

    pub(super) fn create(
        &mut self,
        process: usize,
        name: Name,
        device: Device,
        is_blocking: bool,
    ) -> usize {
        let pending = VecDeque::new();
        self.streams.push(Stream { process, name, device, is_blocking, capture: None, pending });
        self.by_name.insert((process, name), self.streams.len() - 1);
        self.streams.len() - 1
    }

    /// Puts work in its stream, by a call that lasted this long. Gives its index.
    pub(super) fn submit(&mut self, work: Work, call: &Range<Nanos>) -> usize {
        self.take_turn(work.stream, call);
        self.push(work.stream, call.end, Entry::Work(self.works.len()));
        self.works.push(work);
        self.works.len() - 1
    }

    /// Makes what is put in `stream` from now on wait for `mark`.
    pub(super) fn wait_for(&mut self, stream: usize, mark: Mark, time: Nanos) {
        if mark.stream != stream && !self.streams[mark.stream].pending.is_empty() {
            self.push(stream, time, Entry::WaitFor(mark));
        }
    }

    /// Makes the default stream wait for the blocking ones, or a blocking one for it.
    pub(super) fn take_turn(&mut self, stream: usize, call: &Range<Nanos>) {
        let own = &self.streams[stream];
        let is_legacy = |stream: &Stream| matches!(stream.name, Name::Legacy(_));
        let takes_turns = |other: &Stream| {
            other.device == own.device
                && (is_legacy(own) && other.is_blocking || own.is_blocking && is_legacy(other))
        };
        for other in self.busy_streams(own.process, takes_turns) {
            self.wait_for(stream, Mark { stream: other, time: call.start }, call.end);
        }
    }

    /// All up to `mark`, and all that it waited for, had ended at `time`.
    pub(super) fn prove(&mut self, mark: Mark, time: Nanos) {
        let mut marks = vec![mark];
        while let Some(mark) = marks.pop() {
            let pending = &mut self.streams[mark.stream].pending;
            while let Some((_, entry)) = pending.pop_front_if(|(since, _)| *since <= mark.time) {
                match entry {
                    Entry::WaitFor(earlier) => marks.push(earlier),
                    Entry::Work(index) => {
                        (self.works[index].end, self.works[index].timing) = (time, Timing::Bounded)
                    }
                }
            }
        }
    }

    pub(super) fn prove_device(&mut self, process: usize, device: Device, call: &Range<Nanos>) {
        for stream in self.busy_streams(process, |stream| stream.device == device) {
            self.prove(Mark { stream, time: call.start }, call.end);
        }
        if let Some(busy) = self.busy.get_mut(&process) {
            busy.retain(|&stream| !self.streams[stream].pending.is_empty());
        }
    }

    /// Ends a capture. If its beginning was not seen, what is pending was most likely captured.
    pub(super) fn end_capture(&mut self, origin: usize) {
        if self.streams[origin].capture.is_none() {
            for (_, entry) in std::mem::take(&mut self.streams[origin].pending) {
                if let Entry::Work(index) = entry {
                    self.works[index].timing = Timing::Captured;
                }
            }
        }
        let members = self.streams.iter_mut().filter(|stream| stream.capture == Some(origin));
        members.for_each(|stream| stream.capture = None);
    }

    /// Makes the captures of a process ones whose beginning was not seen.
    pub(super) fn forget_captures(&mut self, process: usize) {
        let streams = self.streams.iter_mut().filter(|stream| stream.process == process);
        streams.for_each(|stream| stream.capture = None);
    }

    fn busy_streams(&self, process: usize, select: impl Fn(&Stream) -> bool) -> Vec<usize> {
        let busy = self.busy.get(&process).into_iter().flatten().copied();
        busy.filter(|&stream| select(&self.streams[stream])).collect()
    }

    fn push(&mut self, stream: usize, since: Nanos, entry: Entry) {
        if self.streams[stream].pending.is_empty() {
            let busy = self.busy.entry(self.streams[stream].process).or_default();
            busy.retain(|&other| !self.streams[other].pending.is_empty());
            busy.push(stream);
        }
        self.streams[stream].pending.push_back((since, entry));
    }
}
