//! The programs that pause a launched thread until it has its probes, and what they are told.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Instant;

use libbpf_rs::btf::types::Func;
use libbpf_rs::libbpf_sys::BPF_F_SLEEPABLE;
use libbpf_rs::{Btf, Link, MapCore, MapFlags, ProgramInput};
use nix::time::ClockId;
use parking_lot::Mutex;

use super::idle::IdleProcess;
use super::skeleton::OpenProfilerSkel;
use super::types::{interest, limits, pause_state};
use super::{Bpf, features};
use crate::proc;
use crate::sink::clock_ns;

/// While another launch has the tracepoint attached too, ours seems to add less than it will alone.
const LEAST_ADDED_NS: u64 = 50;

/// Unlike the security hook it can pause a forked child, but it slows every system call on the node.
pub(crate) struct PauseTracepoint {
    link: Mutex<Option<Link>>,
    /// What it adds to a batch of system calls.
    pub(crate) batch_ns: u64,
}

/// The shortest time that a system call which does nothing takes.
fn system_call_ns() -> u64 {
    const BATCHES: u32 = 9;
    const CALLS: u32 = 100;
    let batch = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| _ = nix::unistd::getppid());
        (start.elapsed() / CALLS).as_nanos() as u64
    };
    (0..BATCHES).map(batch).min().unwrap_or_default()
}

pub(super) fn choose_programs(open: &mut OpenProfilerSkel<'_>, may_pause: bool) {
    let types = may_pause.then(Btf::from_vmlinux).and_then(Result::ok);
    let has_hook = types.as_ref().is_some_and(features::has_sleepable_security_hook);
    let has_tracepoint = types.as_ref().is_some_and(features::has_sleepable_tracepoint);
    open.progs.pause_before_mmap.set_autoload(has_hook);
    open.progs.pause_after_system_call.set_autoload(has_tracepoint);
    open.progs.pause_after_system_call.set_flags(BPF_F_SLEEPABLE);
    open.progs.set_interest.set_autoload(has_hook || has_tracepoint);
    let can_find_tasks =
        types.is_some_and(|types| types.type_by_name::<Func<'_>>("bpf_task_from_pid").is_some());
    open.progs.become_idle_process.set_autoload(can_find_tasks);
    open.maps
        .rodata_data
        .iter_mut()
        .for_each(|constants| constants.can_find_tasks = can_find_tasks);
}

impl Bpf {
    /// Attaches a program that pauses, if any was loaded and runs.
    pub(super) fn attach_pause_hook(&mut self, names: &[(u64, interest)]) -> libbpf_rs::Result<()> {
        for (prefix, level) in names {
            let (key, value) = (prefix.to_ne_bytes(), level.0.to_ne_bytes());
            self.maps().name_interests.update(&key, &value, MapFlags::ANY)?;
        }
        let hook = self.attach_security_hook();
        self.pause_tracepoint = hook.is_none().then(|| self.attach_tracepoint()).flatten();
        self.pauses = hook.is_some() || self.pause_tracepoint.is_some();
        self.tracepoints.extend(hook);
        let announce = &self.programs().become_idle_process;
        if self.pauses && announce.autoload() {
            self.idle = Some(IdleProcess::start(|| drop(announce.test_run(Default::default())))?);
        }
        Ok(())
    }

    fn attach_security_hook(&self) -> Option<Link> {
        let program = Some(&self.programs().pause_before_mmap).filter(|it| it.autoload())?;
        let link = program.attach().ok()?;
        drop(memmap2::MmapMut::map_anon(1));
        // SAFETY: the mapping lives as long as `self`.
        let has_run = unsafe {
            AtomicU32::from_ptr(&raw mut (*self.globals.0.as_ptr()).has_security_hook_run)
        };
        (has_run.load(Ordering::Relaxed) != 0).then_some(link)
    }

    fn attach_tracepoint(&self) -> Option<PauseTracepoint> {
        let program = Some(&self.programs().pause_after_system_call).filter(|it| it.autoload())?;
        let (before, link) = (system_call_ns(), program.attach().ok()?);
        let added_ns = system_call_ns().saturating_sub(before).max(LEAST_ADDED_NS);
        let batch_ns = added_ns * u64::from(limits::SYSTEM_CALL_BATCH.0);
        Some(PauseTracepoint { link: Mutex::new(Some(link)), batch_ns })
    }

    /// Attaches or detaches the tracepoint, if that is what pauses. Returns whether anything can pause now.
    pub(crate) fn keep_pause_tracepoint(&self, is_wanted: bool) -> bool {
        let Some(tracepoint) = &self.pause_tracepoint else { return self.pauses };
        let mut link = tracepoint.link.lock();
        if link.is_some() != is_wanted {
            let program = &self.programs().pause_after_system_call;
            *link = is_wanted.then(|| program.attach().ok()).flatten();
        }
        link.is_some()
    }

    /// What the tracepoint has cost the processes outside the selection so far.
    pub(crate) fn cost_to_others_ns(&self) -> u64 {
        // SAFETY: the mapping lives as long as `self`.
        let batches =
            unsafe { AtomicU64::from_ptr(&raw mut (*self.globals.0.as_ptr()).batches_of_others) };
        self.pause_tracepoint.as_ref().map_or(0, |it| it.batch_ns * batches.load(Ordering::Relaxed))
    }

    /// Says whether a process that maps `file` is to be paused. A file that does not fit goes by its name.
    pub(crate) fn set_interest(&self, file: &File, level: interest) {
        let mut words = [file.as_raw_fd() as u64, level.0.into()].map(u64::to_ne_bytes);
        let input =
            ProgramInput { context_in: Some(words.as_flattened_mut()), ..Default::default() };
        self.pauses.then(|| self.programs().set_interest.test_run(input));
    }

    /// A probe that was attached singly is closed under a lock that attaching needs, and closing it can
    /// wait for every sleepable program to end. A paused thread would then be waiting for itself.
    pub(crate) fn can_attach_during_pause(&self) -> bool {
        self.uprobe_multi || self.closing.load(Ordering::Relaxed) == 0
    }

    /// Has threads paused for a library that exports a symbol with one of these GNU hashes.
    pub(crate) fn pause_for_exports(&self, hashes: &[u32]) {
        for (index, &hash) in (0..limits::MAX_WANTED_EXPORTS.0 as usize).zip(hashes) {
            // SAFETY: the mapping lives as long as `self`.
            let slot = unsafe {
                AtomicU32::from_ptr(&raw mut (*self.globals.0.as_ptr()).wanted_exports[index])
            };
            slot.store(hash, Ordering::Relaxed);
        }
    }

    /// Makes room for another snapshot of a handle's object.
    pub(crate) fn count_snapshot_as_read(&self) {
        // SAFETY: the mapping lives as long as `self`.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.globals.0.as_ptr()).unread_snapshots) }
            .fetch_sub(1, Ordering::Relaxed);
    }

    /// Allows pauses for the next half second, or ends them all.
    pub(crate) fn allow_pauses(&self, are_allowed: bool) {
        let are_allowed = are_allowed && self.can_attach_during_pause();
        let time = if are_allowed { clock_ns(ClockId::CLOCK_MONOTONIC) } else { 0 };
        self.sign_of_life().store(time, Ordering::Relaxed);
    }

    /// Whether a child that is forked now will pause, if its parent has probes on functions that the user named.
    pub(crate) fn pauses_forks(&self) -> bool {
        self.pause_tracepoint.is_some() && self.sign_of_life().load(Ordering::Relaxed) != 0
    }

    fn sign_of_life(&self) -> &AtomicU64 {
        // SAFETY: the mapping lives as long as `self`.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.globals.0.as_ptr()).sign_of_life) }
    }

    /// Whether a thread of process `pid` waits for its probes.
    pub(crate) fn is_waiting(&self, pid: u32) -> bool {
        let (map, waiting) =
            (&self.maps().paused_threads, pause_state::PAUSE_WAITING.0.to_ne_bytes());
        let is_waiting = |tid: &u32| matches!(map.lookup(&tid.to_ne_bytes(), MapFlags::ANY), Ok(Some(state)) if state == waiting);
        self.pauses && proc::live_threads(pid).iter().any(is_waiting)
    }

    /// Ends a thread's pause. Returns whether it was still waiting.
    pub(crate) fn release(&self, tid: u32, has_named_functions: bool) -> bool {
        let state = if has_named_functions {
            pause_state::PAUSE_RELEASED_WITH_NAMED_FUNCTIONS
        } else {
            pause_state::PAUSE_RELEASED
        };
        let map = &self.maps().paused_threads;
        map.update(&tid.to_ne_bytes(), &state.0.to_ne_bytes(), MapFlags::EXIST).is_ok()
    }
}
