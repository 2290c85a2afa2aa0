//! The timers that drive sampling.
//!
//! Each belongs to one thread and is inherited by the threads and processes that it creates.
//! Timers on the CPUs would interrupt every other job as well, so they serve only for a whole node or cgroup.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use bprof_recording::Nanos;
use libbpf_rs::libbpf_sys as sys;
use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::FxHashMap;

use super::Counters;
use crate::Error;
use crate::counting::Encoding;

/// `PERF_EVENT_IOC_SET_BPF` and `PERF_EVENT_IOC_ENABLE`.
const SET_BPF: libc::Ioctl = 0x4004_2408;
const ENABLE: libc::Ioctl = 0x2400;
const MAX_CPUS: i32 = 8192;
/// Timers leave this many for the files that name the samples.
const SPARE_DESCRIPTORS: u64 = 32;

/// The timers of all selected threads.
pub(crate) struct Timers<'a> {
    program: BorrowedFd<'a>,
    period_ns: u64,
    open: Vec<OwnedFd>,
    pub(crate) counters: Counters<'a>,
    /// The threads that had no timer until we gave them one, and when that was.
    given: FxHashMap<u32, Nanos>,
    pub(crate) are_on_cpus: bool,
    /// The threads that have no timer, and why the first has none.
    failures: Option<(u32, Error)>,
}

impl<'a> Timers<'a> {
    pub(crate) fn new(program: BorrowedFd<'a>, period_ns: u64, counters: Counters<'a>) -> Self {
        Self {
            program,
            period_ns,
            counters,
            open: Vec::new(),
            given: FxHashMap::default(),
            are_on_cpus: false,
            failures: None,
        }
    }

    /// Gives each CPU a timer, which runs only while `cgroup` does if there is one. Most version 1 cgroups cannot have that.
    pub(crate) fn give_to_cpus(&mut self, cgroup: Option<File>) {
        let (target, flag) = cgroup
            .as_ref()
            .map_or((-1, 0), |cgroup| (cgroup.as_raw_fd(), sys::PERF_FLAG_PID_CGROUP));
        let each = (0..MAX_CPUS).map(|cpu| {
            open_on(cpu_clock(self.period_ns), target, cpu, flag)
                .and_then(|timer| start(timer, self.program, false))
        });
        // Their numbers may have gaps, and past the last they are invalid.
        let code =
            |timer: &io::Result<OwnedFd>| timer.as_ref().err().and_then(io::Error::raw_os_error);
        let timers = each
            .take_while(|timer| code(timer) != Some(libc::EINVAL))
            .filter(|timer| code(timer) != Some(libc::ENODEV));
        self.open = timers.collect::<Result<_, _>>().unwrap_or_default();
        self.are_on_cpus = !self.open.is_empty();
    }

    /// Gives a timer to a thread that is already running, or else counts it for [`Self::take_failures`].
    pub(crate) fn offer(&mut self, tid: u32, now: impl Fn() -> Nanos) {
        if let Err(error) = self.give(tid, false, now) {
            self.failures.get_or_insert((0, error)).0 += 1;
        }
    }

    /// What to say of the threads that got no timer since the last call.
    pub(crate) fn take_failures(&mut self) -> Option<String> {
        self.failures
            .take()
            .map(|(count, first)| format!("{count} threads have no samples: {first}."))
    }

    /// Gives a thread a timer, which starts at once or at the thread's next exec.
    pub(crate) fn give(
        &mut self,
        tid: u32,
        at_exec: bool,
        now: impl Fn() -> Nanos,
    ) -> Result<(), Error> {
        if self.are_on_cpus {
            self.counters.give(tid, at_exec);
            return Ok(());
        }
        let opened = open_cpu_clock(tid, self.period_ns, at_exec);
        let timer = match opened {
            Err(Error::Sample { cause, .. }) if cause.raw_os_error() == Some(libc::ESRCH) => {
                // It left no timer for its children to inherit.
                self.given.insert(tid, Nanos(u64::MAX));
                return Ok(());
            }
            other => other?,
        };
        if getrlimit(Resource::RLIMIT_NOFILE)
            .is_ok_and(|(most, _)| timer.as_raw_fd() as u64 + SPARE_DESCRIPTORS > most)
        {
            return Err(sampling_error(tid, io::Error::from_raw_os_error(libc::EMFILE)));
        }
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
    open(cpu_clock(period_ns), tid, at_exec).map_err(|cause| sampling_error(tid, cause))
}

fn cpu_clock(period_ns: u64) -> sys::perf_event_attr {
    let clock = Encoding {
        kind: sys::PERF_TYPE_SOFTWARE,
        config: [sys::PERF_COUNT_SW_CPU_CLOCK.into(), 0, 0],
        ..Encoding::default()
    };
    let mut attributes = clock.attributes();
    attributes.__bindgen_anon_1.sample_period = period_ns;
    attributes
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
    attributes.set_inherit(1);
    attributes.set_enable_on_exec(at_exec.into());
    open_on(attributes, tid as i32, -1, 0)
}

/// Opens a stopped event. A `target` or a `cpu` of -1 is any.
fn open_on(
    mut attributes: sys::perf_event_attr,
    target: i32,
    cpu: i32,
    flag: u32,
) -> io::Result<OwnedFd> {
    attributes.set_disabled(1);
    let (no_group, flags) = (-1, libc::c_ulong::from(sys::PERF_FLAG_FD_CLOEXEC | flag));
    // SAFETY: the attributes are valid for the call, and state their own size.
    let fd = unsafe {
        libc::syscall(libc::SYS_perf_event_open, &attributes, target, cpu, no_group, flags)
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
        Some(libc::EACCES) => {
            "where kernel.perf_event_paranoid is over 2 this needs CAP_SYS_ADMIN, and a security module may also forbid it"
        }
        _ => "check that no seccomp filter or security module forbids perf_event_open",
    };
    Error::Sample { tid, cause, remedy }
}
