//! Makes the recording right again after events were lost, from what the kernel knows at that time.
//!
//! A thread that runs reports its own open calls, in `bpf/catch_up.h`. This is for the state that no
//! later event would correct: sleeping threads, new libraries, and forks, execs, renames and exits.

use std::fs;

use bprof_recording::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Drain;
use crate::bpf::types::{self, loss};
use crate::bpf::{Bpf, Event};
use crate::probes::Cause;
use crate::proc;

/// It takes time in proportion to the threads, so while events keep being lost it is done this often.
const AT_MOST_EVERY: Nanos = Nanos(1_000_000_000);
/// Reading every process's mappings takes longer still.
const SCAN_AT_MOST_EVERY: Nanos = Nanos(5_000_000_000);

/// What was lost by the last recovery, and what is left to do of it.
#[derive(Default)]
pub(crate) struct Recovery {
    lost_by_threads: u64,
    lost_tasks: u64,
    next: Nanos,
    /// Whether a library may have been loaded unseen, and when that can next be looked for.
    owes_scan: bool,
    next_scan: Nanos,
    /// It is acted on when the events that were already in the ring have been handled.
    differences: Option<Differences>,
    /// The time of the latest lost exec that has been made good, on the BPF programs' clock.
    last_exec: u64,
}

/// How the threads in `/proc` differed from those in the recording, each by its pid and tid.
struct Differences {
    ended: Vec<(u32, u32)>,
    new: Vec<(u32, u32)>,
}

impl Recovery {
    /// Call it whenever the ring has just been emptied.
    pub(crate) fn advance(&mut self, drain: &mut Drain<'_>, bpf: &Bpf) {
        let now = drain.sink.now();
        if let Some(differences) = self.differences.take() {
            drain.settle(&differences, now);
        }
        if self.owes_scan && now >= self.next_scan {
            (self.owes_scan, self.next_scan) = (false, Nanos(now.0 + SCAN_AT_MOST_EVERY.0));
            let pids: FxHashSet<_> = drain.tasks.live_threads().map(|(pid, _)| pid).collect();
            pids.into_iter().for_each(|pid| drain.scan(pid, Cause::CodeMapped));
        }
        let lost_by_threads = bpf.losses(loss::LOST_CALLS) + bpf.losses(loss::LOST_WAITS);
        let lost_tasks = bpf.losses(loss::LOST_TASKS);
        let has_thread_losses = lost_by_threads != self.lost_by_threads && !bpf.drops_calls();
        if now < self.next || (lost_tasks == self.lost_tasks && !has_thread_losses) {
            return;
        }
        (self.next, self.owes_scan) = (Nanos(now.0 + AT_MOST_EVERY.0), !drain.scans_lazily);
        if std::mem::replace(&mut self.lost_tasks, lost_tasks) != lost_tasks {
            let (selected, since) = (bpf.selected_processes(), self.last_exec);
            for (pid, entry) in selected.iter().filter(|(_, it)| it.unreported_exec_at > since) {
                self.last_exec = self.last_exec.max(entry.unreported_exec_at);
                drain.repeat_exec(*pid, now);
            }
            self.differences = Some(drain.compare_threads(selected.iter().map(|(pid, _)| *pid)));
            drain.scout.suspect_running_steps(&drain.tasks);
        }
        if has_thread_losses && let Ok(threads) = bpf.threads_after_loss() {
            self.lost_by_threads = lost_by_threads;
            threads.into_iter().for_each(|state| drain.restart_wait(state, now));
        }
    }
}

impl Drain<'_> {
    /// Handles the exec of `pid` as if its event had come now.
    fn repeat_exec(&mut self, pid: u32, now: Nanos) -> Option<()> {
        let status = proc::status(pid)?;
        let [arguments, environment] =
            ["cmdline", "environ"].map(|entry| fs::read(proc::path(pid, entry)));
        // If the user has changed meanwhile, these may be the next user's.
        proc::status(pid).filter(|later| later.euid == status.euid)?;
        let header = types::header { pid, tid: pid, uid: status.euid, ..Default::default() };
        let mut task = types::task_event { header, ..Default::default() };
        task.name.iter_mut().zip(status.name.bytes()).for_each(|(to, byte)| *to = byte);
        let (arguments, environment) = (&arguments.ok()?, &environment.ok()?);
        self.apply(&header, Event::Exec { task, arguments, environment }, now);
        Some(())
    }

    /// Corrects the names of the recording's threads, and finds the other differences.
    fn compare_threads(&mut self, selected: impl Iterator<Item = u32>) -> Differences {
        let known: FxHashMap<_, _> = (self.tasks.live_threads())
            .map(|(pid, thread)| ((pid, thread.tid), thread.name.clone()))
            .collect();
        let running =
            selected.flat_map(|pid| proc::live_threads(pid).into_iter().map(move |tid| (pid, tid)));
        let new = running.filter(|thread| !known.contains_key(thread)).collect();
        let mut ended = Vec::new();
        for ((pid, tid), name) in known {
            let status = proc::status(tid).filter(|status| status.tgid as u32 == pid);
            match status.filter(|status| !status.state.starts_with(['Z', 'X'])) {
                Some(status) if status.name != name => self.tasks.renamed(tid, status.name),
                Some(_) => {}
                None => ended.push((pid, tid)),
            }
        }
        Differences { ended, new }
    }

    /// Records the starts and exits that no event has reported in the meantime.
    fn settle(&mut self, Differences { ended, new }: &Differences, now: Nanos) {
        let live: FxHashMap<_, _> =
            self.tasks.live_threads().map(|(pid, thread)| (thread.tid, pid)).collect();
        let mut left = FxHashMap::<u32, usize>::default();
        live.values().for_each(|&pid| *left.entry(pid).or_default() += 1);
        for &(pid, tid) in new {
            if !self.tasks.knows_thread(tid) {
                self.tasks.found(pid, tid, now);
                *left.entry(pid).or_default() += 1;
                self.scan(pid, Cause::CodeMapped);
            }
        }
        for &(pid, tid) in ended.iter().filter(|(pid, tid)| live.get(tid) == Some(pid)) {
            let left = left.entry(pid).and_modify(|left| *left -= 1).or_default();
            self.exit((pid, tid), None, *left == 0, now);
        }
    }

    /// The wait that the recording has for this thread may have ended long ago, or there may be none.
    fn restart_wait(&mut self, state: types::thread_state, now: Nanos) {
        let thread = self.tasks.live_thread(state.pid, state.tid);
        thread.into_iter().for_each(|thread| self.waits.cancel(thread));
        if thread.is_some() && state.is_runnable == 0 {
            self.already_asleep(state, now);
        }
    }
}
