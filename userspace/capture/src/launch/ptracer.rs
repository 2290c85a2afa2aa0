//! The helper process that pauses launched processes with ptrace.
//!
//! The kernel ends a ptrace stop when the tracer ends, for whatever reason, and unlike SIGSTOP a
//! parent cannot see it. The tracer is a process of its own so that it runs on if we are stopped.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork, getppid, setpgid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Pause;
use crate::proc;

/// A pause outlasts this only if the event that would end it was lost.
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// After a pause this long the helper ends if the profiler is stopped.
const PATIENCE: Duration = Duration::from_millis(100);
const FOLLOW_ALL: libc::c_int = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;

/// Each is sent with two numbers. `Interrupt` is answered with whether it worked.
#[derive(Clone, Copy)]
pub(super) enum Request {
    /// A pid and a tid.
    Interrupt,
    /// A tid and a [`Pause`].
    Resume,
    /// A pid.
    LetGo,
}

/// Our end of the helper. Dropping it releases every tracee.
pub(super) struct Ptracer {
    pid: Pid,
    socket: UnixStream,
}

impl Ptracer {
    /// Starts following `root`. The helper ends with the calling thread.
    pub(super) fn start(root: u32) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // SAFETY: the child takes no lock but malloc's, which the C library makes safe, and never returns.
        let ForkResult::Parent { child: pid } = (unsafe { fork() })? else {
            std::panic::catch_unwind(|| serve(root, theirs).ok()).ok();
            // SAFETY: _exit has no preconditions, and runs none of the parent's destructors.
            unsafe { libc::_exit(0) }
        };
        drop(theirs);
        let mut ptracer = Self { pid, socket };
        match ptracer.answer()? {
            0 => Ok(ptracer),
            code => Err(io::Error::from_raw_os_error(code.into())),
        }
    }

    /// Fails if the helper has ended.
    pub(super) fn send(&mut self, request: Request, first: u32, second: u32) -> io::Result<()> {
        self.socket.write_all([request as u32, first, second].map(u32::to_ne_bytes).as_flattened())
    }

    pub(super) fn answer(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.socket.read_exact(&mut byte).map(|()| byte[0])
    }
}

impl Drop for Ptracer {
    fn drop(&mut self) {
        self.socket.shutdown(std::net::Shutdown::Both).ok();
        nix::sys::wait::waitpid(self.pid, None).ok();
    }
}

fn serve(root: u32, mut socket: UnixStream) -> io::Result<()> {
    let own = socket.as_raw_fd();
    // SAFETY: nothing that owns another descriptor is used in this process again. They would keep our probes alive.
    unsafe {
        libc::close_range(0, own as u32 - 1, 0);
        libc::close_range(own as u32 + 1, u32::MAX, 0);
    }
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    prctl::set_name(c"bprof-ptracer")?;
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    SigSet::all().thread_block()?;
    let changes = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
    let seized = ptrace(libc::PTRACE_SEIZE, root, FOLLOW_ALL);
    socket.write_all(&[seized.err().and_then(|error| error.raw_os_error()).unwrap_or(0) as u8])?;
    let mut follower =
        Follower { pids: FxHashMap::from_iter([(root, root)]), ..Follower::default() };
    loop {
        while let Some((tid, change)) = next_change() {
            match change {
                None if tid == root => return Ok(()),
                None => follower.exited(tid),
                Some(status) => follower.stopped(tid, status & 0xff, status >> 8),
            }
        }
        let mut ready =
            [socket.as_fd(), changes.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut ready, 100u8)?;
        if ready[0].any() == Some(true) {
            let mut words = [[0; 4]; 3];
            socket.read_exact(words.as_flattened_mut())?;
            match words.map(u32::from_ne_bytes) {
                [kind, pid, tid] if kind == Request::Interrupt as u32 => {
                    socket.write_all(&[follower.interrupt(pid, tid).into()])?
                }
                [kind, tid, pause] if kind == Request::Resume as u32 => {
                    follower.end_pause(tid, [Pause::Fork, Pause::Exec, Pause::Load][pause as usize])
                }
                [_, pid, _] => drop(follower.leaving.insert(pid)),
            }
            continue;
        }
        changes.read_signal()?;
        follower.end_overdue_pauses();
        let is_stuck = follower.paused.values().any(|since| since.elapsed() > PATIENCE);
        if is_stuck
            && proc::status(getppid().as_raw() as u32)
                .is_none_or(|status| status.state.starts_with(['T', 't']))
        {
            return Ok(());
        }
    }
}

#[derive(Default)]
struct Follower {
    /// The process of each thread that we trace.
    pids: FxHashMap<u32, u32>,
    paused: FxHashMap<(u32, Pause), Instant>,
    /// Pauses that were ended before they began.
    ended_early: FxHashMap<(u32, Pause), Instant>,
    interrupted: FxHashSet<u32>,
    /// Each thread of these is detached at its next stop. Stopping it sooner could fail a system call.
    leaving: FxHashSet<u32>,
}

impl Follower {
    fn stopped(&mut self, tid: u32, signal: i32, event: i32) {
        let is_new = !self.pids.contains_key(&tid);
        let pid = *self
            .pids
            .entry(tid)
            .or_insert_with(|| proc::status(tid).map_or(tid, |status| status.tgid as u32));
        match event {
            // The stop is left unconsumed, so the signal is still delivered if we die just now.
            0 => self.resume(tid, signal),
            libc::PTRACE_EVENT_EXEC => self.pause(tid, Pause::Exec),
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                drop(ptrace(libc::PTRACE_LISTEN, tid, 0))
            }
            libc::PTRACE_EVENT_STOP if self.interrupted.remove(&tid) => {
                self.pause(tid, Pause::Load)
            }
            libc::PTRACE_EVENT_STOP if is_new && pid == tid => self.pause(tid, Pause::Fork),
            _ => self.resume(tid, 0),
        }
    }

    fn exited(&mut self, tid: u32) {
        consume(tid, libc::WEXITED);
        self.pids.remove(&tid);
        self.leaving.remove(&tid);
        self.interrupted.remove(&tid);
    }

    /// Makes a thread stop when it leaves the kernel. One that we have let go is traced just for that.
    fn interrupt(&mut self, pid: u32, tid: u32) -> bool {
        if !self.pids.contains_key(&tid) && ptrace(libc::PTRACE_SEIZE, tid, 0).is_ok() {
            self.pids.insert(tid, pid);
            self.leaving.insert(pid);
        }
        ptrace(libc::PTRACE_INTERRUPT, tid, 0).is_ok() && self.interrupted.insert(tid)
    }

    fn pause(&mut self, tid: u32, pause: Pause) {
        if self.ended_early.remove(&(tid, pause)).is_some() {
            return self.resume(tid, 0);
        }
        consume(tid, libc::WSTOPPED);
        self.paused.insert((tid, pause), Instant::now());
    }

    fn end_pause(&mut self, tid: u32, pause: Pause) {
        match self.paused.remove(&(tid, pause)) {
            Some(_) => self.resume(tid, 0),
            None => drop(self.ended_early.insert((tid, pause), Instant::now())),
        }
    }

    fn end_overdue_pauses(&mut self) {
        self.ended_early.retain(|_, since| since.elapsed() < MAX_PAUSE);
        let overdue: Vec<_> =
            self.paused.extract_if(|_, since| since.elapsed() > MAX_PAUSE).collect();
        for ((tid, _), _) in overdue {
            self.resume(tid, 0);
        }
    }

    /// Failure means that the thread was killed meanwhile, which is then reported as its exit.
    fn resume(&mut self, tid: u32, signal: i32) {
        let pid = self.pids.get(&tid).copied().unwrap_or(tid);
        if !self.leaving.contains(&pid) {
            ptrace(libc::PTRACE_CONT, tid, signal).ok();
        } else if ptrace(libc::PTRACE_DETACH, tid, signal).is_ok() {
            self.pids.remove(&tid);
            if !self.pids.values().any(|&other| other == pid) {
                self.leaving.remove(&pid);
            }
        }
    }
}

/// A tracee that has stopped, with its status, or exited. The change stays pending.
fn next_change() -> Option<(u32, Option<i32>)> {
    let info = wait(libc::P_ALL, 0, libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT);
    // SAFETY: waitid fills in these fields, and they are zero if it found nothing.
    let (tid, status) = unsafe { (info.si_pid(), info.si_status()) };
    (tid > 0).then_some((tid as u32, (info.si_code == libc::CLD_TRAPPED).then_some(status)))
}

fn consume(tid: u32, kind: libc::c_int) {
    wait(libc::P_PID, tid, kind);
}

/// nix's `waitid` fails on real-time signals, which thread cancellation uses.
fn wait(selector: libc::idtype_t, id: u32, flags: libc::c_int) -> libc::siginfo_t {
    // SAFETY: a siginfo_t of zeros is valid, and waitid writes only to it.
    unsafe {
        let mut info = std::mem::zeroed();
        libc::waitid(
            selector,
            id,
            &mut info,
            flags | libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD,
        );
        info
    }
}

fn ptrace(request: libc::c_uint, tid: u32, data: libc::c_int) -> io::Result<()> {
    // SAFETY: none of the requests that we make reads or writes memory through its arguments.
    let result = unsafe { libc::ptrace(request, tid, 0usize, data as usize) };
    Ok(nix::Error::result(result).map(drop)?)
}
