//! Takes each event off the ring: records it, or passes it to the thread whose work it is.

mod recovery;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;
use std::time::Duration;

use bprof_binary::FileOffset;
use bprof_recording::{
    Call, CallKind, Completeness, Count, FunctionId, ModuleId, Nanos, Pause, StackId, ThreadId,
    Ticket,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bpf::{self, Bpf, CallEvent, Event, Stack, StackCopy, types};
use crate::files::{CopiedStack, Destination, Unwinding};
use crate::gauges::Gauges;
use crate::handles::Resolving;
use crate::probes::{Budget, Cause, Found, PauseBudget, TracepointBudget, Tracing};
use crate::proc;
use crate::sink::Sink;
use crate::target::perf::Timers;
use crate::target::{Scout, Tasks, select_trees};
use crate::texts::Texts;
use crate::waits::{WaitStack, Waits};
pub(crate) use recovery::Recovery;

/// The most stack copies that may wait for a large file's rules to be compiled.
const MAX_WAITING_BYTES: usize = 32 << 20;
pub(crate) const TASK_BATCH: Duration =
    Duration::from_millis(types::limits::TASK_BATCH_MS.0 as u64);
/// A launcher's exec must bring back the tracepoint that pauses before its ranks load MPI.
const TASK_BATCH_WHILE_DETACHED: Duration = Duration::from_millis(2);

const _: () = assert!(types::limits::REMEMBERED_TICKETS.0 == 1 << u16::BITS);

/// The channels to the other threads. A send fails only when its thread has finished, and then the
/// message no longer matters.
#[derive(Clone)]
pub(crate) struct Workers {
    pub(crate) unwinder: Sender<Unwinding>,
    pub(crate) tracer: Sender<Tracing>,
    pub(crate) resolver: Sender<Resolving>,
}

/// The state of the draining thread. Nothing that it calls may take long.
pub(crate) struct Drain<'a> {
    pub(crate) sink: &'a Sink,
    pub(crate) tasks: Tasks<'a>,
    pub(crate) timers: Timers<'a>,
    pub(crate) scout: Scout,
    /// Whether a process's mappings are read only once it is sampled, which most short ones never are.
    pub(crate) scans_lazily: bool,
    pub(crate) workers: Workers,
    pub(crate) gauges: Gauges,
    pub(crate) waiting_bytes: &'a AtomicUsize,
    pub(crate) budget: Option<Budget>,
    pub(crate) pause_budget: Option<PauseBudget>,
    pub(crate) tracepoint_budget: Option<TracepointBudget>,
    /// What the tracepoint that pauses adds to a batch of system calls.
    pub(crate) system_calls_ns: u64,
    pub(crate) waits: Waits,
    /// For each thread, the copy whose stack event is next.
    pub(crate) copies: FxHashMap<u32, StackCopy>,
    /// The stacks of recent calls with their tickets, each at the low bits of its ticket.
    pub(crate) call_stacks: FxHashMap<u16, (u32, StackId)>,
    pub(crate) texts: Texts,
    /// The processes that go on after their main thread has exited.
    pub(crate) without_main_thread: FxHashSet<u32>,
    /// The time of the latest fork, exec or exit.
    pub(crate) last_task_event: Nanos,
    pub(crate) samples: u64,
    pub(crate) calls: u64,
}

impl Drain<'_> {
    pub(crate) fn handle(&mut self, data: &[u8]) {
        if let Some((header, event)) = bpf::decode(data) {
            self.apply(&header, event, self.sink.time_of(header.time));
        }
    }

    fn apply(&mut self, header: &types::header, event: Event<'_>, time: Nanos) {
        let (pid, tid) = (header.pid, header.tid);
        if let Some(ended) = self.tasks.note_user(&event, header, time) {
            if let Some(thread) = ended.thread {
                self.forget(thread, time);
            }
            if let Some(process) = ended.process {
                let image = self.tasks.image(ended.pid);
                self.workers.tracer.send(Tracing::ChangedUser { before: process, image }).ok();
                self.scan(ended.pid, Cause::CodeMapped);
            }
        }
        if matches!(event, Event::Fork(_) | Event::Exec { .. } | Event::Exit { .. }) {
            self.last_task_event = self.last_task_event.max(time);
        }
        if matches!(
            event,
            Event::Exec { .. } | Event::CodeMapped | Event::Exit { was_last: true, .. }
        ) {
            self.tracepoint_budget.iter_mut().for_each(|budget| budget.note_change(time));
        }
        match event {
            Event::Call(call) => self.call(pid, tid, time, call),
            Event::Sample(stack) => {
                self.samples += 1;
                let thread = self.tasks.thread(pid, tid);
                self.tasks.sampled(tid, time);
                self.deliver(pid, tid, &stack, Destination::Sample(thread, time));
            }
            Event::Count(weight, stack) => {
                let count = Count {
                    event: header.place,
                    thread: self.tasks.thread(pid, tid).0,
                    time_ns: time.0,
                    stack: 0,
                    weight,
                };
                self.deliver(pid, tid, &stack, Destination::Count(count));
            }
            Event::Wait(stack) => {
                let shared = stack.map(|stack| {
                    let shared = WaitStack::default();
                    self.deliver(pid, tid, &stack, Destination::Wait(shared.clone()));
                    shared
                });
                if let Some(thread) = self.tasks.live_thread(pid, tid) {
                    self.tasks.switched(tid, false, time);
                    self.waits.begin(thread, time, header.place, shared);
                }
            }
            Event::Resume => {
                self.waits.end(self.tasks.thread(pid, tid), time, self.sink);
                self.tasks.switched(tid, true, time);
            }
            Event::Copy(copy) => drop(self.copies.insert(tid, copy)),
            Event::File(file) => drop(self.workers.unwinder.send(Unwinding::NewFile(tid, file))),
            Event::Path(file) => {
                let ticket = Ticket {
                    id: file.id.0,
                    path: Some(file.path.to_string_lossy().into_owned()),
                    ..Ticket::default()
                };
                self.sink.lock().records().tickets.push(ticket);
            }
            Event::Handle(event) => self.new_handle(event, time),
            Event::Array(array) => drop(self.workers.resolver.send(Resolving::Array(array))),
            // A ticket for every call would be most of the recording, so one is kept only for a copied stack.
            Event::CallStack(stack)
                if stack.completeness.is_some_and(|why| why != Completeness::RulesNotLoaded) =>
            {
                self.call_stacks
                    .insert(header.place as u16, (header.place, self.sink.stack(stack.frames())));
            }
            Event::CallStack(stack) => {
                self.deliver(pid, tid, &stack, Destination::Ticket(header.place))
            }
            Event::Text(text) => self.texts.read(tid, header.place, text, self.sink),
            Event::Fork(task) => self.fork(&task, time),
            Event::Exec { task, arguments, environment } => {
                self.tasks.executed(
                    pid,
                    name_of(&task),
                    &proc::split_strings(arguments),
                    &proc::split_strings(environment),
                );
                self.without_main_thread.remove(&pid);
                self.gauges.started(&self.tasks.image(pid), &task, time);
                let thread = self.tasks.thread(pid, tid);
                self.sink.lock().call(
                    thread,
                    Call {
                        time,
                        kind: CallKind::Exec,
                        function: FunctionId(0),
                        frame: 0,
                        values: &[],
                    },
                );
                if self.tasks.image(pid).is_launcher {
                    self.tracepoint_budget.iter_mut().for_each(|budget| budget.note_launcher(time));
                }
                self.scan(pid, Cause::Executed);
            }
            Event::Rename(task) => self.tasks.renamed(tid, name_of(&task)),
            Event::Exit { task, was_last } => self.exit((pid, tid), Some(&task), was_last, time),
            Event::Moved if self.tasks.moved(pid) => {}
            Event::Moved | Event::Step => self.scout.suspect(pid),
            Event::CodeMapped => self.scan(pid, Cause::CodeMapped),
            Event::Paused => self.scan(pid, Cause::Paused { tid, is_in_exec: header.place != 0 }),
            Event::PauseEnded => {
                let (thread, length) =
                    (self.tasks.thread(pid, tid), u64::from(header.place) * 1000);
                self.sink.lock().pause(Pause {
                    thread: thread.0,
                    start_ns: time.0,
                    length_ns: length,
                });
                self.pause_budget.iter_mut().for_each(|it| it.paused(pid, time, Nanos(length)));
            }
            Event::SystemCalls => {
                let (thread, ns) = (self.tasks.thread(pid, tid), self.system_calls_ns);
                self.sink.lock().charge(thread, ns);
                self.tracepoint_budget
                    .iter_mut()
                    .for_each(|it| it.charge_job((pid, thread), time, ns));
            }
            Event::Cost(function, cost_ns) => {
                let thread = self.tasks.thread(pid, tid);
                self.sink.lock().charge(thread, cost_ns);
                self.charge_budget((pid, thread), function, time, cost_ns);
            }
        }
    }

    pub(crate) fn scan(&mut self, pid: u32, cause: Cause) {
        if cause == Cause::CodeMapped || !self.scans_lazily {
            self.workers.tracer.send(Tracing::Scan(self.tasks.image(pid), cause)).ok();
        }
    }

    /// Lets threads be paused for the next moment, if the budgets allow it.
    pub(crate) fn renew_pauses(&mut self, bpf: &Bpf, now: Nanos) {
        let budget = self.tracepoint_budget.as_mut();
        let is_wanted = budget.is_none_or(|it| it.allows_tracepoint(now, bpf.cost_to_others_ns()));
        let can_pause = bpf.keep_pause_tracepoint(is_wanted);
        bpf.allow_pauses(
            can_pause && self.pause_budget.as_ref().is_none_or(|it| it.allows_pauses(now)),
        );
    }

    /// How soon to look at the ring again, if the next fork, exec or exit would not wake us.
    pub(crate) fn next_task_batch(&self, now: Nanos) -> Option<Duration> {
        let is_detached = self.tracepoint_budget.as_ref().is_some_and(|it| it.is_detached());
        let wait = if is_detached { TASK_BATCH_WHILE_DETACHED } else { TASK_BATCH };
        (now.since(self.last_task_event) <= TASK_BATCH.into()).then_some(wait)
    }

    /// Starts the sampling and tracing of processes that were running before they were selected.
    pub(crate) fn start_on(&mut self, selected: &[(u32, Vec<u32>)]) {
        for (pid, threads) in selected {
            threads.iter().for_each(|&tid| self.timers.offer(tid, || self.sink.now()));
            self.without_main_thread.extend((!threads.contains(pid)).then_some(*pid));
            self.scan(*pid, Cause::Attached);
        }
        if !selected.is_empty() {
            self.gauges.read(self.tasks.images(), false);
        }
    }

    /// Selects the processes that have entered the scope.
    pub(crate) fn adopt_newcomers(&mut self, bpf: &Bpf) {
        let selected =
            select_trees(bpf, &self.scout.newcomers(bpf, &self.tasks), self.scout.takes_trees());
        for (pid, threads) in &selected {
            threads.iter().for_each(|&tid| _ = self.tasks.found(*pid, tid, self.sink.now()));
        }
        self.start_on(&selected);
    }

    /// Starts the wait of a thread that was asleep at the attach, or after a loss.
    pub(crate) fn already_asleep(&mut self, state: types::thread_state, time: Nanos) {
        let stack = WaitStack::default();
        self.waits.begin(self.tasks.thread(state.pid, state.tid), time, 0, Some(stack.clone()));
        self.workers
            .unwinder
            .send(Unwinding::Asleep(self.tasks.image(state.pid), Box::new(state), stack))
            .ok();
    }

    fn call(&mut self, pid: u32, tid: u32, time: Nanos, mut event: CallEvent) {
        let thread = self.tasks.thread(pid, tid);
        for (index, value) in event.values[..event.count].iter_mut().enumerate() {
            if event.places >> index & 1 == 1 {
                *value = self
                    .sink
                    .stack(
                        [(ModuleId((*value >> 32) as u32), *value as u64 & 0xffff_ffff)]
                            .into_iter(),
                    )
                    .0
                    .into();
            }
        }
        for value in &mut event.values[..event.count] {
            if let Some(ticket) = Call::ticket(*value)
                && let Some((_, stack)) =
                    self.call_stacks.get(&(ticket as u16)).filter(|(own, _)| *own == ticket)
            {
                *value = stack.0.into();
            }
        }
        self.texts.settle(tid, &mut event.values[..event.count]);
        let call = Call {
            time,
            kind: event.kind,
            function: event.function,
            frame: event.frame,
            values: &event.values[..event.count],
        };
        let mut builder = self.sink.lock();
        if event.follows_loss {
            builder.call(thread, Call { kind: CallKind::Gap, values: &[], ..call });
        }
        builder.call(thread, call);
        builder.charge(thread, event.cost_ns);
        drop(builder);
        self.calls += u64::from(matches!(event.kind, CallKind::Enter | CallKind::EnterHooked));
        self.charge_budget((pid, thread), event.function, time, event.cost_ns);
    }

    fn charge_budget(&mut self, by: (u32, ThreadId), function: FunctionId, time: Nanos, ns: u64) {
        let shed = self.budget.as_mut().and_then(|budget| budget.charge(by, function, time, ns));
        if let Some((functions, reach)) = shed {
            let process = self.tasks.image(by.0).process;
            self.workers.tracer.send(Tracing::Shed(process, functions, reach)).ok();
        }
    }

    fn new_handle(&mut self, event: types::handle_event, time: Nanos) {
        let (image, frame) = (self.tasks.image(event.header.pid), event.key.handle);
        let place = (ModuleId((frame >> 32) as u32), FileOffset(frame & 0xffff_ffff));
        let message = match types::value_type(event.key.r#type) {
            types::value_type::VALUE_REGION => {
                Tracing::Body(image.process, place, Found::Region, time)
            }
            types::value_type::VALUE_TASK => Tracing::Body(image.process, place, Found::Task, time),
            types::value_type::VALUE_RETURN_SITE => {
                Tracing::ReturnSite(image.process, place, FunctionId(event.function))
            }
            _ => return drop(self.workers.resolver.send(Resolving::Handle(image, event))),
        };
        self.workers.tracer.send(message).ok();
    }

    /// Records a stack, or has it finished first if the rest of it is a copy.
    fn deliver(&mut self, pid: u32, tid: u32, stack: &Stack<'_>, destination: Destination) {
        if stack.completeness.is_none()
            && let Some(copy) = self.copies.remove(&tid)
            && self.waiting_bytes.load(Ordering::Relaxed) < MAX_WAITING_BYTES
        {
            self.waiting_bytes.fetch_add(copy.bytes.len(), Ordering::Relaxed);
            let copied = CopiedStack {
                image: self.tasks.image(pid),
                destination,
                frames: stack.frames().collect(),
                copy,
            };
            self.workers.unwinder.send(Unwinding::Copied(Box::new(copied))).ok();
            return;
        }
        let completeness = stack.completeness.unwrap_or(Completeness::RulesNotLoaded);
        if completeness == Completeness::RulesNotLoaded
            && let Some((module, _)) = stack.frames().next_back()
        {
            self.workers.unwinder.send(Unwinding::Rules(module)).ok();
        }
        destination.deliver(self.sink, stack.frames(), completeness);
    }

    fn fork(&mut self, task: &types::task_event, time: Nanos) {
        let types::header { pid, tid, .. } = task.header;
        self.tasks.forked((task.parent_pid, task.parent_tid), pid, tid, name_of(task), time);
        if self.timers.was_missed(tid, task.parent_tid, time) {
            self.timers.offer(tid, || self.sink.now());
        }
        if pid != task.parent_pid {
            self.gauges.started(&self.tasks.image(pid), task, time);
        }
        if pid != task.parent_pid && !self.scans_lazily {
            let (child, parent) =
                (self.tasks.image(pid), self.tasks.image(task.parent_pid).process);
            self.workers.tracer.send(Tracing::Forked { child, parent }).ok();
        }
    }

    fn forget(&mut self, thread: ThreadId, time: Nanos) {
        self.waits.forget(thread);
        self.budget.iter_mut().for_each(|budget| budget.close(thread, time));
        self.tracepoint_budget.iter_mut().for_each(|budget| budget.close(thread, time));
    }

    /// There is no `event` if it was lost.
    fn exit(
        &mut self,
        (pid, tid): (u32, u32),
        event: Option<&types::task_event>,
        was_last: bool,
        time: Nanos,
    ) {
        if let Some(thread) = self.tasks.thread_exited(tid, event.map(|it| it.cpu_ns), time) {
            self.forget(thread, time);
            self.copies.remove(&tid);
        }
        event.into_iter().for_each(|event| self.gauges.thread_ended(event));
        if was_last {
            self.without_main_thread.remove(&pid);
        } else if tid == pid || self.without_main_thread.contains(&pid) {
            self.without_main_thread.insert(pid);
            if !self.scans_lazily {
                self.workers.tracer.send(Tracing::ThreadExited(self.tasks.image(pid).process)).ok();
            }
        }
        if was_last && let Some(process) = self.tasks.process_exited(pid) {
            self.gauges.process_ended(pid, process, time);
            let trapped_ns = event.filter(|it| it.has_trapped != 0).map_or(0, |it| it.cpu_ns);
            self.workers.tracer.send(Tracing::Exited { process, trapped_ns }).ok();
            self.pause_budget.iter_mut().for_each(|budget| budget.exited(pid, time));
        }
    }
}

fn name_of(task: &types::task_event) -> String {
    String::from_utf8_lossy(task.name.split(|&byte| byte == 0).next().unwrap_or_default())
        .into_owned()
}
