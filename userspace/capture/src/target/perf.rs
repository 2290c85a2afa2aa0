//! The timers that drive sampling.
//!
//! Each belongs to one thread and is inherited by the threads and processes that it creates.
//! Timers per CPU would interrupt every other job on the node as well.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use bprof_recording::Nanos;
use libbpf_rs::libbpf_sys as sys;
use rustc_hash::FxHashMap;

use super::Counters;
use crate::Error;
use crate::counting::Encoding;

/// `PERF_EVENT_IOC_SET_BPF` and `PERF_EVENT_IOC_ENABLE`.
const SET_BPF: libc::Ioctl = 0x4004_2408;
const ENABLE: libc::Ioctl = 0x2400;

/// The timers of all selected threads.
pub(crate) struct Timers<'a> {
    program: BorrowedFd<'a>,
    period_ns: u64,
    open: Vec<OwnedFd>,
    pub(crate) counters: Counters<'a>,
    /// The threads that had no timer until we gave them one, and when that was.
    given: FxHashMap<u32, Nanos>,
}

impl<'a> Timers<'a> {
    pub(crate) fn new(program: BorrowedFd<'a>, period_ns: u64, counters: Counters<'a>) -> Self {
        Self { program, period_ns, counters, open: Vec::new(), given: FxHashMap::default() }
    }

    /// Gives a thread a timer, which starts at once or at the thread's next exec.
    pub(crate) fn give(
        &mut self,
        tid: u32,
        at_exec: bool,
        now: impl Fn() -> Nanos,
    ) -> Result<(), Error> {
        let opened = open_cpu_clock(tid, self.period_ns, at_exec);
        let timer = match opened {
            Err(Error::Sample { cause, .. }) if cause.raw_os_error() == Some(libc::ESRCH) => {
                // It left no timer for its children to inherit.
                self.given.insert(tid, Nanos(u64::MAX));
                return Ok(());
            }
            other => other?,
        };
        let timer =
            start(timer, self.program, at_exec).map_err(|cause| sampling_error(tid, cause))?;
        self.counters.give(tid, at_exec);
        // A child that inherited the timer before it had its program would go unsampled.
        self.given.insert(tid, now());
        self.open.push(timer);
        Ok(())
    }

    /// Whether a thread that `parent` created at `time` has neither inherited a timer nor got one.
    pub(crate) fn was_missed(&self, tid: u32, parent: u32, time: Nanos) -> bool {
        let given_after = |tid| self.given.get(&tid).is_some_and(|&given| given > time);
        given_after(parent) && !given_after(tid)
    }

    /// Stops all sampling.
    pub(crate) fn close(&mut self) {
        self.open.clear();
        self.given.clear();
    }
}

/// Opens a stopped timer on a thread's CPU time.
pub(crate) fn open_cpu_clock(tid: u32, period_ns: u64, at_exec: bool) -> Result<OwnedFd, Error> {
    let clock = Encoding {
        kind: sys::PERF_TYPE_SOFTWARE,
        config: [sys::PERF_COUNT_SW_CPU_CLOCK.into(), 0, 0],
        ..Encoding::default()
    };
    let mut attributes = clock.attributes();
    attributes.__bindgen_anon_1.sample_period = period_ns;
    open(attributes, tid, at_exec).map_err(|cause| sampling_error(tid, cause))
}

/// Makes a stopped event run `program`, from now or from its thread's next exec.
pub(super) fn start(event: OwnedFd, program: BorrowedFd<'_>, at_exec: bool) -> io::Result<OwnedFd> {
    for (request, argument) in
        [(SET_BPF, program.as_raw_fd())].into_iter().chain((!at_exec).then_some((ENABLE, 0)))
    {
        // SAFETY: both requests take an integer.
        nix::Error::result(unsafe { libc::ioctl(event.as_raw_fd(), request, argument) })?;
    }
    Ok(event)
}

/// Opens a stopped event on a thread and all that it creates.
pub(super) fn open(
    mut attributes: sys::perf_event_attr,
    tid: u32,
    at_exec: bool,
) -> io::Result<OwnedFd> {
    attributes.set_disabled(1);
    attributes.set_inherit(1);
    attributes.set_enable_on_exec(at_exec.into());
    let (any_cpu, no_group, flags) = (-1, -1, libc::c_ulong::from(sys::PERF_FLAG_FD_CLOEXEC));
    // SAFETY: the attributes are valid for the call, and state their own size.
    let fd = unsafe {
        libc::syscall(libc::SYS_perf_event_open, &attributes, tid, any_cpu, no_group, flags)
    };
    let fd = nix::Error::result(fd)?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

fn sampling_error(tid: u32, cause: io::Error) -> Error {
    let remedy = match cause.raw_os_error() {
        Some(libc::EMFILE) => {
            "each thread takes a descriptor, so raise the hard limit of `ulimit -n`"
        }
        _ => "check that no seccomp filter or security module forbids perf_event_open",
    };
    Error::Sample { tid, cause, remedy }
}
