//! Where every thread puts its records.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::time::Duration;

use bprof_recording::{
    Builder, FunctionId, LocationId, ModuleId, Nanos, Notice, NoticeKind, ProcessId, StackId,
};
use nix::time::{ClockId, clock_gettime};
use parking_lot::{Mutex, MutexGuard};

/// A location that needs a name.
pub(crate) struct NewLocation {
    pub(crate) id: LocationId,
    pub(crate) module: ModuleId,
    pub(crate) offset: u64,
}

/// The chunk being filled, and the recording's clock.
pub(crate) struct Sink {
    builder: Mutex<Builder>,
    to_name: Mutex<Option<Sender<NewLocation>>>,
    start_ns: AtomicU64,
}

impl Sink {
    /// New locations are sent to `to_name`.
    pub(crate) fn new(to_name: Sender<NewLocation>) -> Self {
        Self {
            builder: Mutex::default(),
            to_name: Mutex::new(Some(to_name)),
            start_ns: AtomicU64::new(u64::MAX),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Builder> {
        self.builder.lock()
    }

    /// Until this is called, the time is 0.
    pub(crate) fn start_clock(&self) {
        self.start_ns.store(monotonic_ns(), Ordering::Relaxed);
    }

    pub(crate) fn now(&self) -> Nanos {
        self.time_of(monotonic_ns())
    }

    /// The recording's time for a timestamp of the BPF programs.
    pub(crate) fn time_of(&self, monotonic_ns: u64) -> Nanos {
        Nanos(monotonic_ns.saturating_sub(self.start_ns.load(Ordering::Relaxed)))
    }

    /// The id of the stack with these frames, given innermost first.
    pub(crate) fn stack(
        &self,
        frames: impl DoubleEndedIterator<Item = (ModuleId, u64)>,
    ) -> StackId {
        let mut builder = self.lock();
        frames.rev().fold(StackId(0), |caller, (module, offset)| {
            let (id, is_new) = builder.location(module, offset);
            if is_new && let Some(to_name) = &*self.to_name.lock() {
                to_name.send(NewLocation { id, module, offset }).ok();
            }
            builder.stack(caller, id)
        })
    }

    /// Tells the naming thread that no more locations will come.
    pub(crate) fn close_locations(&self) {
        self.to_name.lock().take();
    }

    pub(crate) fn notice(&self, kind: NoticeKind, process: Option<ProcessId>, text: String) {
        self.add_notice(kind, process, text, None);
    }

    /// Records what has happened to the probes of one function.
    pub(crate) fn function_notice(
        &self,
        kind: NoticeKind,
        process: ProcessId,
        function: FunctionId,
        name: &str,
    ) {
        self.add_notice(kind, Some(process), name.into(), Some(function.0));
    }

    fn add_notice(
        &self,
        kind: NoticeKind,
        process: Option<ProcessId>,
        text: String,
        function: Option<u32>,
    ) {
        let (process, time_ns) = (process.map(|id| id.0), self.now().0);
        let notice = Notice { kind: kind.into(), time_ns, process, text, function };
        self.lock().records().notices.push(notice);
    }
}

fn monotonic_ns() -> u64 {
    clock_ns(ClockId::CLOCK_MONOTONIC)
}

pub(crate) fn clock_ns(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |now| Duration::from(now).as_nanos() as u64)
}
