//! Samples, calls and waits. They are stored by thread in columns of differences, which compress well.

use prost::{Enumeration, Message};

use crate::{FunctionId, Nanos, StackId};

/// Whether a stack reaches the first frame of its thread, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[repr(i32)]
pub enum Completeness {
    /// It does.
    Complete = 0,
    /// It has more frames than the limit.
    TooDeep = 1,
    /// It runs through code with no unwind information.
    NoRule = 2,
    /// It runs through code whose unwind rule is too involved.
    UnsupportedRule = 3,
    /// Part of it was not in memory.
    Unreadable = 4,
    /// A return address points at no code.
    BadAddress = 5,
    /// A file's rules were not loaded yet, and there was no room for a copy of the stack.
    RulesNotLoaded = 6,
    /// It is longer than the copy that was taken of it.
    CopyTooShort = 7,
    /// Its process exited or unmapped the code before the copy was walked.
    MappingsGone = 8,
    /// Its thread slept since before the attach, and woke before the stack was read.
    Woke = 9,
}

/// One sample of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// When it was taken. Samples whose stack was copied may be out of order.
    pub time: Nanos,
    /// Its stack.
    pub stack: StackId,
    /// Whether the stack is whole.
    pub completeness: Completeness,
}

/// The samples of one thread in one chunk.
#[derive(Clone, PartialEq, Message)]
pub struct Samples {
    /// Its [`crate::ThreadId`].
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(sint64, repeated, tag = "2")]
    time_steps: Vec<i64>,
    #[prost(uint32, repeated, tag = "3")]
    stacks: Vec<u32>,
    #[prost(int32, repeated, tag = "4")]
    completeness: Vec<i32>,
}

impl Samples {
    pub(crate) fn push(&mut self, sample: Sample, last_time: &mut u64) {
        self.time_steps.push(step(last_time, sample.time.0));
        self.stacks.push(sample.stack.0);
        self.completeness.push(sample.completeness.into());
    }

    pub(crate) fn shift(&mut self, ns: u64) {
        shift(&mut self.time_steps, ns);
    }

    /// The samples in the order they were recorded.
    pub fn iter(&self) -> impl Iterator<Item = Sample> + '_ {
        let columns = sums(&self.time_steps).zip(&self.stacks).zip(&self.completeness);
        columns.map(|((time, &stack), &completeness)| Sample {
            time: Nanos(time),
            stack: StackId(stack),
            completeness: completeness.try_into().unwrap_or(Completeness::NoRule),
        })
    }
}

/// What a [`Call`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// The function was entered.
    Enter = 0,
    /// It returned, or jumped to another function for good.
    Exit = 1,
    /// Events of this thread were lost since the one before.
    Gap = 2,
    /// The function was entered, and stays open through a tail call.
    EnterHooked = 3,
    /// The thread began a new program, which ends all its calls.
    Exec = 4,
    /// The values for one item of the arrays of the entry before. With none, the call jumps to other code.
    EntryItem = 5,
    /// The values for one item of the arrays of the exit that follows.
    ExitItem = 6,
    /// The calls with this frame or a lower one were left without an exit.
    Unwound = 7,
}

/// An entry or an exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// When it happened.
    pub time: Nanos,
    /// Which it is.
    pub kind: CallKind,
    /// The function.
    pub function: FunctionId,
    /// The caller's stack pointer: equal in an entry and its exit, and lower in calls within.
    pub frame: u64,
    /// What the probe read. At most [`Call::MAX_VALUES`] are kept.
    pub values: &'a [i64],
}

impl Call<'_> {
    /// The most values that one event holds.
    pub const MAX_VALUES: usize = 31;
    /// A value that could not be read. This plus the id of a [`crate::Ticket`] stands for that ticket.
    pub const UNKNOWN: i64 = i64::MIN;

    /// The id of the ticket that `value` stands for, if it does.
    pub fn ticket(value: i64) -> Option<u32> {
        value.abs_diff(Self::UNKNOWN).try_into().ok()
    }
}

/// A time for which the profiler kept a launched thread waiting for its probes. It has no samples or waits.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Pause {
    /// Its [`crate::ThreadId`].
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    /// When it began.
    #[prost(uint64, tag = "2")]
    pub start_ns: u64,
    /// How long it took. This is also part of the thread's [`Calls::cost_ns`].
    #[prost(uint64, tag = "3")]
    pub length_ns: u64,
}

/// The entries and exits of one thread in one chunk, in order.
#[derive(Clone, PartialEq, Message)]
pub struct Calls {
    /// Its [`crate::ThreadId`].
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(sint64, repeated, tag = "2")]
    time_steps: Vec<i64>,
    /// The function, then 5 bits for the number of values and 3 for the kind.
    #[prost(uint64, repeated, tag = "3")]
    codes: Vec<u64>,
    #[prost(sint64, repeated, tag = "4")]
    frame_steps: Vec<i64>,
    #[prost(sint64, repeated, tag = "5")]
    values: Vec<i64>,
    /// What the probes cost the thread, by estimate.
    #[prost(uint64, tag = "6")]
    pub cost_ns: u64,
}

impl Calls {
    pub(crate) fn push(&mut self, call: Call<'_>, last_time: &mut u64, last_frame: &mut u64) {
        let values = &call.values[..call.values.len().min(Call::MAX_VALUES)];
        self.time_steps.push(step(last_time, call.time.0));
        self.codes
            .push(u64::from(call.function.0) << 8 | (values.len() as u64) << 3 | call.kind as u64);
        self.frame_steps.push(step(last_frame, call.frame));
        self.values.extend(values);
    }

    pub(crate) fn shift(&mut self, ns: u64) {
        shift(&mut self.time_steps, ns);
    }

    /// The events in order.
    pub fn iter(&self) -> impl Iterator<Item = Call<'_>> {
        let mut values = self.values.as_slice();
        let columns = sums(&self.time_steps).zip(sums(&self.frame_steps)).zip(&self.codes);
        columns.map(move |((time, frame), &code)| Call {
            time: Nanos(time),
            kind: match code & 7 {
                0 => CallKind::Enter,
                1 => CallKind::Exit,
                3 => CallKind::EnterHooked,
                4 => CallKind::Exec,
                5 => CallKind::EntryItem,
                6 => CallKind::ExitItem,
                7 => CallKind::Unwound,
                _ => CallKind::Gap,
            },
            function: FunctionId((code >> 8) as u32),
            frame,
            values: values.split_off(..(code >> 3 & 31) as usize).unwrap_or_default(),
        })
    }
}

/// A time that a thread spent off its CPU. A long one is stored in parts, one for each chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// When it began, and where.
    pub sample: Sample,
    /// How long it lasted.
    pub duration: Nanos,
    /// Whether the thread could have run, had it had a CPU.
    pub is_runnable: bool,
    /// Whether the stack is that of an earlier wait with the same ip and sp, and was not walked again.
    pub is_estimated: bool,
    /// Whether this is a later part of a wait.
    pub is_continued: bool,
}

/// The waits of one thread in one chunk.
#[derive(Clone, PartialEq, Message)]
pub struct Waits {
    #[prost(message, required, tag = "1")]
    pub(crate) starts: Samples,
    /// The duration, then a bit each for continued, estimated and runnable.
    #[prost(uint64, repeated, tag = "2")]
    codes: Vec<u64>,
}

impl Waits {
    pub(crate) fn push(&mut self, wait: Wait, last_time: &mut u64) {
        self.starts.push(wait.sample, last_time);
        let bits = [wait.is_continued, wait.is_estimated, wait.is_runnable];
        self.codes
            .push(bits.into_iter().fold(wait.duration.0, |code, bit| code << 1 | u64::from(bit)));
    }

    /// Its [`crate::ThreadId`].
    pub fn thread(&self) -> u32 {
        self.starts.thread
    }

    /// The waits in the order they were recorded.
    pub fn iter(&self) -> impl Iterator<Item = Wait> + '_ {
        self.starts.iter().zip(&self.codes).map(|(sample, code)| Wait {
            sample,
            duration: Nanos(code >> 3),
            is_continued: code & 4 != 0,
            is_estimated: code & 2 != 0,
            is_runnable: code & 1 != 0,
        })
    }
}

fn step(last: &mut u64, next: u64) -> i64 {
    next.wrapping_sub(std::mem::replace(last, next)) as i64
}

fn shift(steps: &mut [i64], by: u64) {
    steps.iter_mut().take(1).for_each(|first| *first = first.wrapping_add_unsigned(by));
}

fn sums(steps: &[i64]) -> impl Iterator<Item = u64> + '_ {
    steps.iter().scan(0, |sum: &mut u64, &step| {
        *sum = sum.wrapping_add_signed(step);
        Some(*sum)
    })
}
