//! Pauses launched processes after fork, exec and library loads, until their probes are in place.
//!
//! The pauses are ptrace stops. The kernel ends those when this thread ends, for whatever reason,
//! and unlike SIGSTOP a parent cannot see them. Nothing here may block on attaching a probe.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::bpf::Bpf;
use crate::probes::{Cause, Tracing};
use crate::proc;
use crate::target::Image;

/// A pause outlasts this only if the event that would end it was lost.
const MAX_PAUSE: Duration = Duration::from_secs(10);
const FOLLOW_ALL: libc::c_int = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;

/// Why a thread is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pause {
    Fork,
    Exec,
    Load,
}

/// Messages to the following thread.
pub(crate) enum Following {
    /// We got SIGCHLD.
    Changed,
    /// This thread waits in BPF, having loaded a library that we probe.
    Loaded(Arc<Image>, u32),
    /// The probes are in place, so this thread may go on. That can be known before it has stopped.
    Resume(u32, Pause),
    /// Stop following this process: ptrace is in the way of debuggers and LeakSanitizer.
    LetGo(u32),
    Finish,
}

/// Follows `root` and its descendants until told to finish. Reports on `ready` whether it can.
pub(crate) fn run_follower(
    root: u32,
    bpf: &Bpf,
    ready: Sender<io::Result<()>>,
    messages: Receiver<Following>,
    tracer: Sender<Tracing>,
) {
    ready.send(ptrace(libc::PTRACE_SEIZE, root, FOLLOW_ALL)).ok();
    let mut follower =
        Follower { pids: FxHashMap::from_iter([(root, root)]), ..Follower::default() };
    loop {
        while let Some((tid, change)) = next_change() {
            match change {
                // Reaping the command would take its exit status from whoever launched it.
                None if tid == root => return,
                None => follower.exited(tid),
                Some(status) => follower.stopped(tid, status & 0xff, status >> 8),
            }
        }
        match messages.recv_timeout(Duration::from_millis(200)) {
            Ok(Following::Loaded(image, tid)) => {
                let paused = follower.interrupt(image.pid, tid) & bpf.release(tid);
                tracer.send(Tracing::Scan(image, Cause::Loaded { tid, paused })).ok();
            }
            Ok(Following::Resume(tid, pause)) => follower.end_pause(tid, pause),
            Ok(Following::LetGo(pid)) => drop(follower.leaving.insert(pid)),
            Ok(Following::Changed) | Err(RecvTimeoutError::Timeout) => {
                follower.end_overdue_pauses()
            }
            Ok(Following::Finish) | Err(RecvTimeoutError::Disconnected) => return,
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
