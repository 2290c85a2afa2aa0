//! Takes each event off the ring: records it, or passes it to the thread whose work it is.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;

use bprof_recording::{Call, CallKind, Completeness, FunctionId, Nanos, NoticeKind, Sample};
use rustc_hash::FxHashMap;

use crate::bpf::{self, Event, Stack, StackCopy, types};
use crate::files::{CopiedSample, Unwinding};
use crate::launch::Following;
use crate::probes::{Cause, Tracing};
use crate::proc;
use crate::sink::Sink;
use crate::target::Tasks;
use crate::target::perf::Timers;

/// The most stack copies that may wait for a large file's rules to be compiled.
const MAX_WAITING_BYTES: usize = 32 << 20;

/// The state of the draining thread. Nothing that it calls may take long.
pub(crate) struct Drain<'a> {
    pub(crate) sink: &'a Sink,
    pub(crate) tasks: Tasks<'a>,
    pub(crate) timers: Timers<'a>,
    pub(crate) unwinder: Sender<Unwinding>,
    pub(crate) waiting_bytes: &'a AtomicUsize,
    pub(crate) tracer: Sender<Tracing>,
    pub(crate) follower: Sender<Following>,
    /// For each thread, the copy whose stack event is next.
    pub(crate) copies: FxHashMap<u32, StackCopy>,
    pub(crate) samples: u64,
    pub(crate) calls: u64,
}

impl Drain<'_> {
    /// A send fails only when its thread has finished, and then the message no longer matters.
    pub(crate) fn handle(&mut self, data: &[u8]) {
        let Some((header, event)) = bpf::decode(data) else { return };
        let (pid, tid, time) = (header.pid, header.tid, self.sink.time_of(header.time));
        match event {
            Event::Call(kind, call) => self.call(kind, &call, time),
            Event::Sample(stack) => self.sample(pid, tid, time, &stack),
            Event::Copy(copy) => drop(self.copies.insert(tid, copy)),
            Event::File(file) => drop(self.unwinder.send(Unwinding::NewFile(tid, file))),
            Event::Fork(task) => self.fork(&task, time),
            Event::Exec { task, arguments, environment } => {
                let (arguments, environment) =
                    (proc::split_strings(arguments), proc::split_strings(environment));
                self.tasks.executed(pid, name_of(&task), &arguments, &environment, time);
                let exec = Call {
                    time,
                    kind: CallKind::Exec,
                    function: FunctionId(0),
                    frame: 0,
                    values: &[],
                };
                let thread = self.tasks.thread(pid, tid);
                self.sink.lock().call(thread, exec);
                self.scan(pid, Cause::Executed);
            }
            Event::Rename(task) => self.tasks.renamed(tid, name_of(&task)),
            Event::Exit { task, was_last } => {
                self.tasks.thread_exited(tid, task.cpu_ns, time);
                if was_last && let Some(process) = self.tasks.process_exited(pid) {
                    self.tracer.send(Tracing::Exited(process)).ok();
                }
            }
            Event::CodeMapped => self.scan(pid, Cause::CodeMapped),
            Event::Held => drop(self.follower.send(Following::Loaded(self.tasks.image(pid), tid))),
        }
    }

    pub(crate) fn scan(&mut self, pid: u32, cause: Cause) {
        self.tracer.send(Tracing::Scan(self.tasks.image(pid), cause)).ok();
    }

    fn call(&mut self, kind: CallKind, event: &types::call_event, time: Nanos) {
        let thread = self.tasks.thread(event.header.pid, event.header.tid);
        let call = Call {
            time,
            kind,
            function: FunctionId(event.function),
            frame: event.frame,
            values: &[],
        };
        let mut builder = self.sink.lock();
        if event.lost_before > 0 {
            builder.call(thread, Call { kind: CallKind::Gap, ..call });
        }
        builder.call(thread, call);
        self.calls += u64::from(kind != CallKind::Exit);
    }

    fn sample(&mut self, pid: u32, tid: u32, time: Nanos, stack: &Stack<'_>) {
        self.samples += 1;
        let thread = self.tasks.thread(pid, tid);
        if stack.completeness.is_none()
            && let Some(copy) = self.copies.remove(&tid)
            && self.waiting_bytes.load(Ordering::Relaxed) < MAX_WAITING_BYTES
        {
            self.waiting_bytes.fetch_add(copy.bytes.len(), Ordering::Relaxed);
            let sample = CopiedSample {
                image: self.tasks.image(pid),
                thread,
                time,
                frames: stack.frames().collect(),
                copy,
            };
            self.unwinder.send(Unwinding::Copied(Box::new(sample))).ok();
            return;
        }
        let completeness = stack.completeness.unwrap_or(Completeness::RulesNotLoaded);
        if completeness == Completeness::RulesNotLoaded
            && let Some((module, _)) = stack.frames().next_back()
        {
            self.unwinder.send(Unwinding::Rules(module)).ok();
        }
        let stack = self.sink.stack(stack.frames());
        self.sink.lock().sample(thread, Sample { time, stack, completeness });
    }

    fn fork(&mut self, task: &types::task_event, time: Nanos) {
        let types::header { pid, tid, .. } = task.header;
        self.tasks.forked(task.parent_pid, pid, tid, name_of(task), time);
        if self.timers.was_missed(tid, task.parent_tid, time)
            && let Err(error) = self.timers.give(tid, false, || self.sink.now())
        {
            self.sink.notice(
                NoticeKind::Sampling,
                None,
                format!("A thread has no samples: {error}."),
            );
        }
        if pid != task.parent_pid {
            self.scan(pid, Cause::Forked);
        }
    }
}

fn name_of(task: &types::task_event) -> String {
    String::from_utf8_lossy(task.name.split(|&byte| byte == 0).next().unwrap_or_default())
        .into_owned()
}
