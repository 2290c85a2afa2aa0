//! What the runtime keeps for each process and thread: the current device, events and allocations.

use bprof_recording::{Nanos, NoticeKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Role;
use super::queues::{Device, Mark, Name};
use crate::Run;
use crate::calls::{ProbeChange, Values};

/// The values that stand for the two default streams, besides null.
const LEGACY_STREAM: i64 = 1;
const PER_THREAD_STREAM: i64 = 2;

/// One process.
#[derive(Default)]
pub(super) struct Host {
    has_one_device: bool,
    /// Whether a thread may have chosen a device unseen.
    is_late: bool,
    /// When the probes that see that were shed.
    blind_since: Option<Nanos>,
    current: FxHashMap<usize, Device>,
    chosen: FxHashSet<Device>,
    contexts: FxHashMap<i64, i64>,
    /// Where each event was last recorded, and when that call returned.
    pub(super) events: FxHashMap<i64, (Mark, Nanos)>,
    /// The bytes at each pointer, and the device that freeing them may wait for.
    allocations: FxHashMap<i64, (u64, Option<Device>)>,
    allocated: u64,
    pub(super) peak: u64,
}

impl Host {
    pub(super) fn new(run: &Run, process: usize, shed: &[ProbeChange]) -> Self {
        let record = &run.processes[process].record;
        let has_one_device =
            record.environment.iter().filter_map(|entry| entry.split_once('=')).any(
                |(name, list)| {
                    name.ends_with("_VISIBLE_DEVICES")
                        && !list.is_empty()
                        && list != "all"
                        && !list.contains(',')
                },
            );
        let mut notices = run.notices_of(process);
        let role = |function: usize| Role::named(&run.functions[function].role);
        let mut shed = shed.iter().filter(|change| change.process == process);
        Self {
            has_one_device,
            is_late: !has_one_device
                && notices.any(|it| it.kind() == NoticeKind::AttachedLate && it.text == "gpu"),
            blind_since: shed
                .find(|change| role(change.function) == Role::SetDevice)
                .map(|change| change.time),
            ..Self::default()
        }
    }

    /// Forgets what the lost calls of `thread` may have changed.
    pub(super) fn forget_after_loss(&mut self, thread: usize) {
        if !self.has_one_device {
            self.current.insert(thread, Device::OfThread(thread));
        }
        self.events.clear();
        // Memory that was freed unseen must not add to a later peak.
        (self.allocations, self.allocated) = Default::default();
    }

    /// Whether it can no longer be told which of several devices is current.
    pub(super) fn is_blind(&self, time: Nanos) -> bool {
        self.chosen.len() > 1 && self.blind_since.is_some_and(|since| since <= time)
    }

    /// The device that a thread's call with these values is about.
    pub(super) fn device(&self, thread: usize, values: &Values<'_>, time: Nanos) -> Device {
        let default = if self.is_late { Device::OfThread(thread) } else { Device::Number(0) };
        let current = self.current.get(&thread).copied().unwrap_or(default);
        let current = if self.is_blind(time) { Device::OfThread(thread) } else { current };
        self.stated_device(values).unwrap_or(current)
    }

    pub(super) fn set_device(&mut self, thread: usize, values: &Values<'_>) {
        let device = self.stated_device(values).unwrap_or(Device::OfThread(thread));
        self.current.insert(thread, device);
        self.chosen.insert(device);
    }

    pub(super) fn name_context(&mut self, entry: &Values<'_>, exit: &Values<'_>) {
        self.contexts.extend(exit.number("context").zip(entry.number("device")));
    }

    pub(super) fn allocate(&mut self, pointer: i64, bytes: u64, awaited: Option<Device>) {
        self.free(pointer);
        self.allocations.insert(pointer, (bytes, awaited));
        self.allocated = self.allocated.saturating_add(bytes);
        self.peak = self.peak.max(self.allocated);
    }

    /// Gives the device that this may have waited for.
    pub(super) fn free(&mut self, pointer: i64) -> Option<Device> {
        let (bytes, awaited) = self.allocations.remove(&pointer)?;
        self.allocated = self.allocated.saturating_sub(bytes);
        awaited
    }

    fn stated_device(&self, values: &Values<'_>) -> Option<Device> {
        let of_context = |context| {
            self.contexts
                .get(&context)
                .map_or(Device::OfContext(context), |&number| Device::Number(number))
        };
        let context = values.number("context").filter(|&context| context != 0);
        values.number("device").map(Device::Number).or(context.map(of_context))
    }
}

/// The stream that a call's values mean, on a thread whose current device is `device`.
pub(super) fn stream_name(thread: usize, device: Device, values: &Values<'_>) -> Name {
    match if values.has("stream") { values.number("stream") } else { Some(0) } {
        None => Name::Unknown(device),
        Some(0) if values.number("per_thread") == Some(1) => Name::PerThread(thread, device),
        Some(0 | LEGACY_STREAM) => Name::Legacy(device),
        Some(PER_THREAD_STREAM) => Name::PerThread(thread, device),
        Some(handle) => Name::Handle(handle),
    }
}
