//! Keeps track of which process and thread each pid and tid stands for now.

use std::ffi::OsString;
use std::sync::Arc;

use bprof_recording::{Nanos, Process, ProcessId, Thread, ThreadId};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Image;
use super::identity::{Describer, is_runtime_variable};
use crate::proc;
use crate::sink::Sink;

/// A thread is sampled for a moment after the kernel has reported its exit.
const LINGER: Nanos = Nanos(2_000_000_000);

const PLACE_EVERY: Nanos = Nanos(200_000_000);

/// The live processes and threads. Each change is recorded as it is made.
pub(crate) struct Tasks<'a> {
    sink: &'a Sink,
    processes: FxHashMap<u32, (Process, Arc<Image>)>,
    threads: FxHashMap<u32, Thread>,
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
        self.processes.values().map(|(_, image)| image.clone()).collect()
    }

    /// The image of `pid`. One that is new to us is read from `/proc`.
    pub(crate) fn image(&mut self, pid: u32) -> Arc<Image> {
        if let Some((_, image)) = self.processes.get(&pid) {
            return image.clone();
        }
        let mut process = self.new_process(pid, Process::default());
        self.describer.describe_running(&mut process);
        self.set_process(process)
    }

    /// The id of thread `tid`. One that is new to us is read from `/proc`.
    pub(crate) fn thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        self.threads
            .get(&tid)
            .map(|thread| ThreadId(thread.id))
            .unwrap_or_else(|| self.found(pid, tid, Nanos(0)))
    }

    /// Adds a thread that was running before it was selected, at `time`.
    pub(crate) fn found(&mut self, pid: u32, tid: u32, time: Nanos) -> ThreadId {
        self.add_thread(
            pid,
            tid,
            proc::status(tid).map(|status| status.name).unwrap_or_default(),
            time,
            0,
        )
    }

    /// The live processes with this name.
    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = &Process> {
        self.processes
            .values()
            .map(|(process, _)| process)
            .filter(move |process| process.name == name)
    }

    /// Notes a process's new cgroup. Returns whether the process is one of ours.
    pub(crate) fn moved(&mut self, pid: u32) -> bool {
        let Some((process, _)) = self.processes.get_mut(&pid) else { return false };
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
            .is_none_or(|thread| thread.end_ns.is_none())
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
        if self.threads.get(&tid).is_some_and(|thread| {
            thread.end_ns.is_none()
                && thread.creator_tid == 0
                && (thread.start_ns == 0 || thread.start_ns >= time.0)
        }) {
            return;
        }
        if pid != parent {
            let space = self.image(parent).space.lock().clone();
            let inherited = self.processes.get(&parent).map(|(process, _)| {
                let environment = process
                    .environment
                    .iter()
                    .filter(|entry| is_runtime_variable(entry))
                    .cloned()
                    .collect();
                Process { environment, is_principal: false, ..process.clone() }
            });
            let process = self
                .new_process(pid, Process { parent_pid: parent, ..inherited.unwrap_or_default() });
            *self.set_process(process).space.lock() = space;
        }
        self.add_thread(pid, tid, name, time, creator_tid);
    }

    pub(crate) fn executed(
        &mut self,
        (pid, uid): (u32, u32),
        name: String,
        arguments: &[OsString],
        environment: &[OsString],
        time: Nanos,
    ) {
        let id = self.image(pid).process;
        let (parent_pid, job) = self
            .processes
            .get(&pid)
            .map_or((0, None), |(process, _)| (process.parent_pid, process.job.clone()));
        let mut process =
            Process { id: id.0, pid, parent_pid, uid: Some(uid), job, ..Process::default() };
        self.describer.describe(&mut process, &name, arguments, environment);
        self.set_process(process);
        // A thread other than the main one that calls exec takes over the main one's tid.
        if self.threads.get(&pid).is_none_or(|main| main.end_ns.is_some()) {
            let others = self
                .threads
                .values()
                .filter(|thread| thread.process == id.0 && thread.end_ns.is_none());
            for tid in others.map(|thread| thread.tid).collect::<Vec<_>>() {
                self.change_thread(tid, |thread| thread.end_ns = Some(time.0));
            }
            self.add_thread(pid, pid, name, time, 0);
        }
    }

    /// Notes the CPUs that a running thread may use. Runtimes bind their threads after they start them.
    pub(crate) fn sampled(&mut self, tid: u32, time: Nanos) {
        if time.since(self.placed.1) > PLACE_EVERY {
            self.placed = (FxHashSet::default(), time);
        }
        if self.placed.0.insert(tid)
            && let Some(cpus) = proc::allowed_cpus(tid)
            && self.threads.get(&tid).is_some_and(|thread| thread.allowed_cpus != cpus)
        {
            self.change_thread(tid, |thread| thread.allowed_cpus = cpus);
        }
    }

    pub(crate) fn renamed(&mut self, tid: u32, name: String) {
        self.change_thread(tid, |thread| thread.name = name);
    }

    pub(crate) fn thread_exited(&mut self, tid: u32, cpu_ns: u64, time: Nanos) -> Option<ThreadId> {
        self.change_thread(tid, |thread| {
            thread.end_ns = Some(time.0);
            thread.cpu_ns = (thread.creator_tid > 0).then_some(cpu_ns);
        });
        self.threads.get(&tid).map(|thread| ThreadId(thread.id))
    }

    /// Forgets a process. Two threads that exit together may both report that they were the last.
    pub(crate) fn process_exited(&mut self, pid: u32) -> Option<ProcessId> {
        self.processes.remove(&pid).map(|(_, image)| image.process)
    }

    pub(crate) fn forget_exited_threads(&mut self, now: Nanos) {
        self.threads
            .retain(|_, thread| thread.end_ns.is_none_or(|end| now.since(Nanos(end)) < LINGER));
    }

    fn new_process(&mut self, pid: u32, like: Process) -> Process {
        self.process_count += 1;
        Process { id: self.process_count - 1, pid, ..like }
    }

    fn set_process(&mut self, process: Process) -> Arc<Image> {
        let Process { id, pid, is_launcher, is_principal, .. } = process;
        let image = Arc::new(Image {
            process: ProcessId(id),
            pid,
            is_launcher,
            is_principal,
            space: Mutex::default(),
        });
        self.sink.lock().records().processes.push(process.clone());

        self.processes.insert(pid, (process, image.clone()));
        image
    }

    fn add_thread(
        &mut self,
        pid: u32,
        tid: u32,
        name: String,
        start: Nanos,
        creator_tid: u32,
    ) -> ThreadId {
        let (id, process) = (self.thread_count, self.image(pid).process.0);
        self.thread_count += 1;
        let thread =
            Thread { id, process, tid, name, start_ns: start.0, creator_tid, ..Thread::default() };
        self.sink.lock().records().threads.push(thread.clone());
        self.threads.insert(tid, thread);
        ThreadId(id)
    }

    fn change_thread(&mut self, tid: u32, change: impl FnOnce(&mut Thread)) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            change(thread);
            self.sink.lock().records().threads.push(thread.clone());
        }
    }
}
