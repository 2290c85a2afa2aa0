//! Keeps track of which process and thread each pid and tid stands for now.
//!
//! A record of a process or a thread has one user for its whole life. When a thread's effective
//! user changes, its record ends and another begins, under the new user's record of the process.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use bprof_recording::{Nanos, Process, ProcessId, Thread, ThreadId};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Image;
use super::identity::{Describer, is_runtime_variable};
use crate::bpf::{Event, types};
use crate::proc;
use crate::sink::Sink;

/// A thread is sampled for a moment after the kernel has reported its exit.
const LINGER: Nanos = Nanos(2_000_000_000);

/// The kernel adds to a running thread's CPU time at each tick, so at its exit that may lag by this much.
const LONGEST_TICK_NS: u64 = 10_000_000;

const PLACE_EVERY: Nanos = Nanos(200_000_000);

/// A process that has not exited.
struct LiveProcess {
    /// The record of the user whom one of its threads became last.
    record: Process,
    image: Arc<Image>,
    /// The records of the other users who have run its present program.
    other_users: Vec<Process>,
    /// Whether it is the command that we launch, and has yet to exec. It then runs our own code.
    is_ours: bool,
}

impl LiveProcess {
    fn records(&self) -> impl Iterator<Item = &Process> {
        std::iter::once(&self.record).chain(&self.other_users)
    }
}

/// A thread's present record, and whose that is.
struct KnownThread {
    record: Thread,
    pid: u32,
    uid: Option<u32>,
    /// Whether the record covers its whole life.
    is_seen_whole: bool,
    /// Its time on a CPU by the context switches that were reported, and the start of the rest.
    ran_ns: u64,
    running_since: Option<Nanos>,
}

/// The records of a process that a change of user has ended, if any.
pub(crate) struct Ended {
    pub(crate) pid: u32,
    pub(crate) thread: Option<ThreadId>,
    /// Present if the process has a new [`Image`], whose mappings are yet to be recorded.
    pub(crate) process: Option<ProcessId>,
}

impl Image {
    /// Whether what `/proc` has just said of its pid is still about its user.
    pub(crate) fn has_same_user(&self) -> bool {
        proc::status(self.pid).is_none_or(|status| Some(status.euid) == self.uid)
    }
}

/// The live processes and threads. Each change is recorded as it is made.
pub(crate) struct Tasks<'a> {
    sink: &'a Sink,
    processes: FxHashMap<u32, LiveProcess>,
    threads: FxHashMap<u32, KnownThread>,
    /// The threads whose allowed CPUs were read since some time.
    placed: (FxHashSet<u32>, Nanos),
    describer: Describer,
    process_count: u32,
    thread_count: u32,
}

impl<'a> Tasks<'a> {
    pub(crate) fn new(sink: &'a Sink, describer: Describer) -> Self {
        let (processes, threads, placed) = Default::default();
        Self { sink, placed, processes, threads, describer, process_count: 0, thread_count: 0 }
    }

    /// Those of all live processes.
    pub(crate) fn images(&self) -> Vec<Arc<Image>> {
        self.processes.values().map(|live| live.image.clone()).collect()
    }

    /// The image of `pid`. One that is new to us is read from `/proc`.
    pub(crate) fn image(&mut self, pid: u32) -> Arc<Image> {
        if let Some(live) = self.processes.get(&pid) {
            return live.image.clone();
        }
        let mut process = self.new_process(pid, Process::default());
        self.describer.describe_running(&mut process);
        let is_ours = process.parent_pid == std::process::id();
        self.set_process(process, Vec::new(), is_ours)
    }

    /// Gives the thread that caused `event` a live record of the user whom it ran as then.
    /// Call it before the event is recorded.
    pub(crate) fn note_user(
        &mut self,
        event: &Event<'_>,
        header: &types::header,
        time: Nanos,
    ) -> Option<Ended> {
        let ((pid, tid), uid) = (event.runner(header)?, header.uid);
        let known = self.threads.get(&tid);
        if known.is_some_and(|thread| thread.uid == Some(uid))
            && !matches!(event, Event::Exec { .. })
        {
            return None;
        }
        let old = known.map(|thread| thread.record.clone());
        let (was_known, before) = (self.processes.contains_key(&pid), self.image(pid));
        if before.uid != Some(uid) {
            self.change_user(pid, uid);
        }
        let now = self.image(pid).process;
        let mut ended = Ended {
            pid,
            thread: None,
            process: Some(before.process).filter(|&process| process != now),
        };
        let start = if old.is_some() { time } else { Nanos(0) };
        // An exec renames its thread before it is reported itself.
        let may_be_exec = matches!(event, Event::Exec { .. } | Event::Rename(_));
        match old.filter(|old| old.end_ns.is_none()) {
            Some(old) if old.process == now.0 => {
                self.threads.entry(tid).and_modify(|thread| thread.uid = Some(uid));
            }
            Some(old) => {
                ended.thread = Some(ThreadId(old.id));
                self.change_thread(tid, |thread| thread.end_ns = Some(time.0));
                self.add_thread((now, Some(uid)), (pid, tid), old.name, time, 0);
            }
            None if may_be_exec && was_known && tid == pid => {
                self.end_threads(pid, time);
                self.found(pid, tid, time);
            }
            None => _ = self.found(pid, tid, start),
        }
        Some(ended)
    }

    /// Makes the record of `uid` the present one of a live process.
    fn change_user(&mut self, pid: u32, uid: u32) {
        let Some(LiveProcess { record, image, mut other_users, is_ours }) =
            self.processes.remove(&pid)
        else {
            return;
        };
        let earlier = other_users.extract_if(.., |other| other.uid == Some(uid)).next();
        let mut next = if is_ours || record.uid.is_none() {
            // No other user has run anything in it.
            Process { uid: Some(uid), ..record }
        } else {
            // The command line and the environment stay with the user who gave them.
            let (arguments, environment, is_principal) = Default::default();
            let like =
                Process { uid: Some(uid), arguments, environment, is_principal, ..record.clone() };
            other_users.push(record);
            earlier.unwrap_or_else(|| self.new_process(pid, like))
        };
        self.describer.place(&mut next);
        let space = image.space.lock().clone();
        *self.set_process(next, other_users, is_ours).space.lock() = space;
    }

    /// The id of thread `tid`. One that is new to us is read from `/proc`.
    pub(crate) fn thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        self.threads
            .get(&tid)
            .map(|thread| ThreadId(thread.record.id))
            .unwrap_or_else(|| self.found(pid, tid, Nanos(0)))
    }

    /// Adds a thread that was running before it was selected, at `time`.
    pub(crate) fn found(&mut self, pid: u32, tid: u32, time: Nanos) -> ThreadId {
        let image = self.image(pid);
        self.add_thread(
            (image.process, image.uid),
            (pid, tid),
            proc::status(tid).map(|status| status.name).unwrap_or_default(),
            time,
            0,
        )
    }

    /// The live processes with this name.
    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = &Process> {
        self.processes.values().map(|live| &live.record).filter(move |process| process.name == name)
    }

    /// Notes a process's new cgroup. Returns whether the process is one of ours.
    pub(crate) fn moved(&mut self, pid: u32) -> bool {
        let Some(LiveProcess { record: process, .. }) = self.processes.get_mut(&pid) else {
            return false;
        };
        let before = process.job.clone();
        self.describer.place(process);
        self.sink
            .lock()
            .records()
            .processes
            .extend((process.job != before).then(|| process.clone()));
        true
    }

    /// The same, unless the thread has exited and is only being torn down.
    pub(crate) fn live_thread(&mut self, pid: u32, tid: u32) -> Option<ThreadId> {
        self.threads
            .get(&tid)
            .is_none_or(|thread| thread.record.end_ns.is_none())
            .then(|| self.thread(pid, tid))
    }

    pub(crate) fn forked(
        &mut self,
        (parent, creator_tid): (u32, u32),
        pid: u32,
        tid: u32,
        name: String,
        time: Nanos,
    ) {
        // A thread that was created during the attach is both listed and reported.
        if self.threads.get(&tid).is_some_and(|KnownThread { record: thread, .. }| {
            thread.end_ns.is_none()
                && thread.creator_tid == 0
                && (thread.start_ns == 0 || thread.start_ns >= time.0)
        }) {
            return;
        }
        let space = self.image(parent).space.lock().clone();
        let (live, creator) = (&self.processes[&parent], self.threads.get(&creator_tid));
        let of_creator =
            creator.and_then(|creator| live.records().find(|record| record.uid == creator.uid));
        let record = of_creator.unwrap_or(&live.record);
        let mut owner = (ProcessId(record.id), record.uid);
        if pid != parent {
            let inherited = record.environment.iter().filter(|entry| is_runtime_variable(entry));
            let like = Process {
                parent_pid: parent,
                environment: inherited.cloned().collect(),
                is_principal: false,
                ..record.clone()
            };
            let process = self.new_process(pid, like);
            let image = self.set_process(process, Vec::new(), false);
            *image.space.lock() = space;
            owner.0 = image.process;
        }
        self.add_thread(owner, (pid, tid), name, time, creator_tid);
    }

    /// Describes a process's new program. [`Self::note_user`] has settled its user and its threads.
    pub(crate) fn executed(
        &mut self,
        pid: u32,
        name: String,
        arguments: &[OsString],
        environment: &[OsString],
    ) {
        let Some(live) = self.processes.get(&pid) else { return };
        let Process { id, parent_pid, uid, ref job, ref launch, .. } = live.record;
        // The new program stands for the run if the one before it did, whoever ran that.
        for earlier in live.records().filter(|record| record.is_principal && record.id != id) {
            self.describer.replace_principal(earlier.id, id);
            let earlier = Process { is_principal: false, ..earlier.clone() };
            self.sink.lock().records().processes.push(earlier);
        }
        let (job, launch) = (job.clone(), launch.clone());
        let mut process = Process { id, pid, parent_pid, uid, job, launch, ..Process::default() };
        // A script that begins with `#!/usr/bin/env` keeps its name when env runs its interpreter.
        let is_by_env = live.record.arguments.first().is_some_and(|path| path.ends_with("/env"));
        let is_script = |argument: &OsString| Path::new(argument).ends_with(&live.record.name);
        let keeps_name = is_by_env && live.record.name != "env" && arguments.iter().any(is_script);
        let program = if keeps_name { &live.record.name } else { &name };
        self.describer.describe(&mut process, program, arguments, environment);
        self.set_process(process, Vec::new(), false);
        if self.threads.get(&pid).is_some_and(|main| main.record.name != name) {
            self.renamed(pid, name);
        }
    }

    /// Notes the CPUs that a running thread may use. Runtimes bind their threads after they start them.
    pub(crate) fn sampled(&mut self, tid: u32, time: Nanos) {
        if time.since(self.placed.1) > PLACE_EVERY {
            self.placed = (FxHashSet::default(), time);
        }
        if self.placed.0.insert(tid)
            && let Some(cpus) = proc::allowed_cpus(tid)
            && self.threads.get(&tid).is_some_and(|thread| thread.record.allowed_cpus != cpus)
        {
            self.change_thread(tid, |thread| thread.allowed_cpus = cpus);
        }
    }

    pub(crate) fn renamed(&mut self, tid: u32, name: String) {
        self.change_thread(tid, |thread| thread.name = name);
    }

    /// Notes that a thread has got a CPU, or has left it.
    pub(crate) fn switched(&mut self, tid: u32, is_running: bool, time: Nanos) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            let since = std::mem::replace(&mut thread.running_since, is_running.then_some(time));
            thread.ran_ns += since.filter(|_| !is_running).map_or(0, |since| time.since(since).0);
        }
    }

    /// The pid and the record of each thread whose exit has not been reported.
    pub(crate) fn live_threads(&self) -> impl Iterator<Item = (u32, &Thread)> {
        let live = self.threads.values().filter(|thread| thread.record.end_ns.is_none());
        live.map(|thread| (thread.pid, &thread.record))
    }

    /// Whether a thread with this tid is live, or has just exited.
    pub(crate) fn knows_thread(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    /// `cpu_ns` is the kernel's count, if the exit itself was seen.
    pub(crate) fn thread_exited(
        &mut self,
        tid: u32,
        cpu_ns: Option<u64>,
        time: Nanos,
    ) -> Option<ThreadId> {
        self.switched(tid, false, time);
        let known = self.threads.get(&tid).filter(|thread| thread.is_seen_whole);
        let cpu_ns = known.zip(cpu_ns).map(|(thread, counted)| {
            thread.ran_ns.clamp(counted, counted.saturating_add(LONGEST_TICK_NS))
        });
        self.change_thread(tid, |thread| (thread.end_ns, thread.cpu_ns) = (Some(time.0), cpu_ns));
        self.threads.get(&tid).map(|thread| ThreadId(thread.record.id))
    }

    /// Forgets a process. Two threads that exit together may both report that they were the last.
    pub(crate) fn process_exited(&mut self, pid: u32) -> Option<ProcessId> {
        self.processes.remove(&pid).map(|live| live.image.process)
    }

    pub(crate) fn forget_exited_threads(&mut self, now: Nanos) {
        self.threads.retain(|_, thread| {
            thread.record.end_ns.is_none_or(|end| now.since(Nanos(end)) < LINGER)
        });
    }

    fn new_process(&mut self, pid: u32, like: Process) -> Process {
        self.process_count += 1;
        Process { id: self.process_count - 1, pid, ..like }
    }

    fn set_process(
        &mut self,
        process: Process,
        other_users: Vec<Process>,
        is_ours: bool,
    ) -> Arc<Image> {
        let Process { id, pid, uid, is_launcher, is_principal, .. } = process;
        let image = Arc::new(Image {
            process: ProcessId(id),
            pid,
            uid,
            is_launcher,
            is_principal,
            space: Mutex::default(),
        });
        self.sink.lock().records().processes.push(process.clone());
        let live = LiveProcess { record: process, image: image.clone(), other_users, is_ours };
        self.processes.insert(pid, live);
        image
    }

    fn add_thread(
        &mut self,
        (ProcessId(process), uid): (ProcessId, Option<u32>),
        (pid, tid): (u32, u32),
        name: String,
        start: Nanos,
        creator_tid: u32,
    ) -> ThreadId {
        let id = self.thread_count;
        self.thread_count += 1;
        let thread =
            Thread { id, process, tid, name, start_ns: start.0, creator_tid, ..Thread::default() };
        self.sink.lock().records().threads.push(thread.clone());
        let is_seen_whole =
            creator_tid > 0 || self.processes.get(&pid).is_some_and(|it| it.is_ours);
        let (ran_ns, running_since) = Default::default();
        self.threads.insert(
            tid,
            KnownThread { record: thread, pid, uid, is_seen_whole, ran_ns, running_since },
        );
        ThreadId(id)
    }

    /// Ends every thread of a process. One other than the main thread that calls exec takes over the
    /// main thread's tid, and no exit is reported for its own.
    fn end_threads(&mut self, pid: u32, time: Nanos) {
        let Some(live) = self.processes.get(&pid) else { return };
        let threads = self.threads.values().map(|thread| &thread.record).filter(|thread| {
            thread.end_ns.is_none() && live.records().any(|record| record.id == thread.process)
        });
        for tid in threads.map(|thread| thread.tid).collect::<Vec<_>>() {
            self.change_thread(tid, |thread| thread.end_ns = Some(time.0));
        }
    }

    fn change_thread(&mut self, tid: u32, change: impl FnOnce(&mut Thread)) {
        if let Some(KnownThread { record: thread, .. }) = self.threads.get_mut(&tid) {
            change(thread);
            self.sink.lock().records().threads.push(thread.clone());
        }
    }
}
