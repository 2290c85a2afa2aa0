//! What GPU runtimes' calls mean: the work that they submit, and when it can have run.
//!
//! The names of the values are those of `probes/hip.toml` and `probes/cuda.toml`.

mod host;
mod measured;
mod notes;
mod operation;
mod queues;
mod role;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bprof_recording::{Nanos, NoticeKind};
use rustc_hash::FxHashMap;

use crate::calls::{self, Completed, ProbeChange, Values};
use crate::statistics::{Bytes, CallTotals};
use crate::{Error, Run};
use host::Host;
use measured::Record;
use operation::Names;
pub(crate) use operation::Operation;
use queues::{Mark, Name, Queues};
pub use role::Kind;
use role::{Awaited, Role};

/// What a query returns while the work is still running, in HIP and CUDA alike.
const NOT_READY: i64 = 600;
const NON_BLOCKING: i64 = 1;

/// How a work's times are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    Measured,
    /// It ran at some time between them.
    Bounded,
    /// The same, but nothing proved it done before the recording ended.
    Open,
    /// It turned out to have gone into a graph.
    Captured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packet {
    Kernel,
    Graph,
    Transfer,
    /// An event's, which is no work, though it may have a record of its times.
    Marker,
}

/// One kernel, graph, copy or memset in a stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    /// An index of [`Ledger::operations`].
    pub(crate) operation: usize,
    pub(crate) stream: usize,
    pub(crate) thread: usize,
    pub(crate) stack: Option<u32>,
    pub(crate) bytes: Option<u64>,
    pub(crate) launched: Nanos,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    pub(crate) timing: Timing,
    packet: Packet,
}

impl Work {
    fn is_drawn(&self) -> bool {
        self.timing != Timing::Captured
    }

    pub(crate) fn timing_name(&self) -> &'static str {
        if self.timing == Timing::Measured { "measured" } else { "estimated" }
    }
}

/// The selected calls of one operation.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) calls: CallTotals,
    pub(crate) failed: u64,
    pub(crate) errors: BTreeSet<i64>,
    pub(crate) captured: u64,
    /// What the calls asked for, and the part of that which took effect.
    pub(crate) requested_bytes: Option<Bytes>,
    pub(crate) bytes: Bytes,
    pub(crate) stacks: BTreeMap<u32, u64>,
    pub(crate) allocates: bool,
}

/// All GPU calls of a run.
pub(crate) struct Ledger<'a> {
    run: &'a Run,
    /// For each function, its role if it is a GPU runtime's.
    roles: Vec<Option<Role>>,
    pub(crate) operations: Vec<(Operation<'a>, Totals)>,
    index: FxHashMap<Operation<'a>, usize>,
    pub(crate) queues: Queues,
    hosts: BTreeMap<usize, Host>,
    shed: Vec<ProbeChange>,
    names: Names,
    records: Vec<Record>,
    /// For each thread, the records that it has asked for since its last call, and when.
    fetched: FxHashMap<usize, Vec<(Nanos, usize)>>,
    unnamed: u64,
    without_result: u64,
}

impl<'a> Ledger<'a> {
    pub(crate) fn of(run: &'a Run) -> Result<Self, Error> {
        let mut ledger = Self::new(run);
        if ledger.roles.iter().any(Option::is_some) {
            calls::replay_unfiltered(run, |call, _| _ = ledger.add(call))?;
        }
        ledger.finish();
        Ok(ledger)
    }

    pub(crate) fn new(run: &'a Run) -> Self {
        let role = |function: &bprof_recording::Function| {
            (function.set.starts_with("gpu") && !function.role.ends_with("_range"))
                .then(|| Role::named(&function.role))
        };
        let (operations, index, queues, hosts, names, records, fetched) = Default::default();
        let roles = run.functions.iter().map(role).collect();
        Self {
            run,
            roles,
            operations,
            index,
            queues,
            hosts,
            shed: calls::probe_changes(run, NoticeKind::Shed),
            names,
            records,
            fetched,
            unnamed: 0,
            without_result: 0,
        }
    }

    /// Takes in any call, selected or not. Gives the indices of the work that it submitted.
    pub(crate) fn add(&mut self, call: &Completed<'_>) -> Range<usize> {
        let first = self.queues.works.len();
        if call.follows_loss {
            self.forget_after_loss(call.thread);
        }
        let Some(role) = self.roles[call.function] else { return first..first };
        let (entry, exit) = call.values(self.run);
        let error = if exit.has("error") { exit.number("error") } else { Some(0) };
        let has_worked = error == Some(0) && !entry.is_missing();
        if role == Role::DeviceTime {
            has_worked.then(|| self.note_times(call, &exit));
            return first..first;
        }
        self.without_result += u64::from(error.is_none() && !call.is_partial);
        let mut parts: Vec<_> = entry.items().collect();
        parts.extend(parts.is_empty().then_some(entry));
        for values in &parts {
            let stack = entry.stack(self.run.node_of(call.thread), "stack");
            let operation = self.operation(call, role, values, stack);
            let is_captured =
                has_worked && self.apply(call, role, (values, &exit), (operation, stack));
            let Some(selected) = call.selected(self.run) else { continue };
            let totals = &mut self.operations[operation].1;
            let share = Nanos(selected.end.since(selected.start).0 / parts.len() as u64);
            totals.calls.add(&Completed { start: Nanos(0), end: share, ..selected });
            if let Some(error) = error.filter(|&error| {
                error != 0 && (error != NOT_READY || !matches!(role, Role::Query(_)))
            }) {
                totals.failed += 1;
                totals.errors.insert(error);
            }
            totals.captured += u64::from(is_captured);
            totals.allocates = role == Role::Allocate;
            stack.into_iter().for_each(|stack| *totals.stacks.entry(stack).or_default() += 1);
            if values.has("bytes") {
                let bytes = operation::bytes(values);
                totals.requested_bytes.get_or_insert_default().add(bytes);
                totals.bytes.add(match error {
                    Some(0) if !is_captured => bytes,
                    None if !call.is_partial => None,
                    // It has failed, has gone into a graph, or has yet to return.
                    _ => Some(0),
                });
            }
        }
        first..self.queues.works.len()
    }

    /// Settles the times, once every call is in.
    pub(crate) fn finish(&mut self) {
        let is_selected = |work: &Work| {
            self.run.threads[work.thread].is_selected
                && self.run.filter.window().contains(&work.launched)
        };
        // These were found to be captured only when their capture ended.
        for work in self.queues.works.iter().filter(|work| !work.is_drawn() && is_selected(work)) {
            let totals = &mut self.operations[work.operation].1;
            totals.captured += u64::from(work.packet != Packet::Marker);
            totals.bytes.known = totals.bytes.known.saturating_sub(work.bytes.unwrap_or(0));
        }
        if !self.records.is_empty() {
            measured::apply(&mut self.queues, std::mem::take(&mut self.records));
        }
    }

    /// The work of the selected threads with its index, cut to the selected time.
    pub(crate) fn selected_works(&self) -> impl Iterator<Item = (usize, Work)> {
        let window = self.run.filter.window();
        self.queues.works.iter().enumerate().filter_map(move |(index, work)| {
            let is_selected = work.is_drawn()
                && work.packet != Packet::Marker
                && self.run.threads[work.thread].is_selected
                && work.end >= window.start
                && work.start < window.end;
            let (start, end) = (work.start.max(window.start), work.end.min(window.end));
            is_selected.then_some((index, Work { start, end, ..*work }))
        })
    }

    /// The process that held the most device memory at once, and how much.
    pub(crate) fn peak(&self) -> Option<(usize, u64)> {
        let peaks = self.hosts.iter().map(|(&process, host)| (process, host.peak));
        peaks.filter(|&(_, peak)| peak > 0).max_by_key(|&(_, peak)| peak)
    }

    /// What people call a stream.
    pub(crate) fn stream_title(&self, stream: usize) -> String {
        match self.queues.streams[stream].name {
            Name::Legacy(_) => "default stream".into(),
            Name::PerThread(thread, _) => {
                format!("stream of thread {}", self.run.threads[thread].number)
            }
            Name::Handle(handle) => format!("stream {handle:#x}"),
            Name::Unknown(_) => "unknown stream".into(),
        }
    }

    /// The lost calls may have chosen a device, recorded an event anew or ended a capture.
    fn forget_after_loss(&mut self, thread: usize) {
        let process = self.run.threads[thread].process;
        if let Some(host) = self.hosts.get_mut(&process) {
            host.forget_after_loss(thread);
            self.queues.forget_captures(process);
        }
    }

    fn operation(
        &mut self,
        call: &Completed<'_>,
        role: Role,
        values: &Values<'_>,
        stack: Option<u32>,
    ) -> usize {
        let kernel = (role == Role::Launch && !values.is_missing()).then(|| {
            let named =
                self.names.of(self.run, self.run.threads[call.thread].process, values, stack);
            self.unnamed += u64::from(named.is_err());
            named.unwrap_or_else(|stand_in| stand_in)
        });
        let operation =
            Operation::new(&self.run.functions[call.function].name, role, values, kernel);
        *self.index.entry(operation).or_insert_with_key(|operation| {
            self.operations.push((operation.clone(), Totals::default()));
            self.operations.len() - 1
        })
    }

    /// Does what a successful call did. Returns whether its work went into a graph.
    fn apply(
        &mut self,
        call: &Completed<'_>,
        role: Role,
        (entry, exit): (&Values<'_>, &Values<'_>),
        (operation, stack): (usize, Option<u32>),
    ) -> bool {
        let (run, thread, span) = (self.run, call.thread, call.start..call.end);
        let (process, queues) = (run.threads[thread].process, &mut self.queues);
        let host = self.hosts.entry(process).or_insert_with(|| Host::new(run, process, &self.shed));
        let device = host.device(thread, entry, call.start);
        let stream_of = |queues: &mut Queues| {
            queues.stream(process, host::stream_name(thread, device, entry), device)
        };
        let event = entry.number("event").filter(|&event| event != 0);
        // An event that another thread recorded anew meanwhile is not the one that was meant.
        let recorded =
            event.and_then(|event| host.events.get(&event)).filter(|(_, by)| *by <= call.start);
        let recorded = recorded.map(|&(mark, _)| mark);
        let fetched = self.fetched.remove(&thread).unwrap_or_default();
        let work = |stream, packet| Work {
            operation,
            stream,
            thread,
            stack,
            bytes: operation::bytes(entry),
            launched: call.start,
            start: call.start,
            end: Nanos(run.node_of(thread).progress.time_ns).max(call.end),
            timing: Timing::Open,
            packet,
        };
        match role {
            Role::Copy | Role::BlockingCopy | Role::Fill if operation::is_empty(entry) => {}
            Role::Launch
            | Role::LaunchGraph
            | Role::Copy
            | Role::BlockingCopy
            | Role::Fill
            | Role::RecordEvent => {
                let stream = stream_of(queues);
                let mark = Mark {
                    stream,
                    time: if role == Role::RecordEvent { call.start } else { call.end },
                };
                host.events.extend(event.map(|event| (event, (mark, call.end))));
                if queues.streams[stream].capture.is_some() {
                    return role != Role::RecordEvent;
                }
                let packet = match role {
                    Role::Launch => Packet::Kernel,
                    Role::LaunchGraph => Packet::Graph,
                    Role::RecordEvent => Packet::Marker,
                    _ => Packet::Transfer,
                };
                // Only a copy to the host must have ended when it returns. One from the host may
                // still be on its way from a staging buffer, and one within the device need not have begun.
                let direction =
                    self.operations[operation].0.direction.filter(|_| role == Role::BlockingCopy);
                let has_ended =
                    packet == Packet::Marker || direction == Some(operation::DEVICE_TO_HOST);
                queues.submit(
                    work(stream, packet),
                    &(call.start..if has_ended { call.start } else { call.end }),
                );
                if matches!(direction, Some(operation::DEVICE_TO_HOST | operation::HOST_TO_DEVICE))
                {
                    queues.prove(Mark { stream, time: call.start }, call.end);
                }
            }
            Role::Sync(Awaited::Stream) | Role::Query(Awaited::Stream) => {
                let stream = stream_of(queues);
                queues.prove(Mark { stream, time: call.start }, call.end);
                let within = fetched.into_iter().filter(|&(time, _)| time >= call.start);
                within.for_each(|(_, record)| self.records[record].stream = Some(stream));
            }
            Role::Sync(Awaited::Event) | Role::Query(Awaited::Event) => {
                recorded.into_iter().for_each(|mark| queues.prove(mark, call.end))
            }
            Role::Sync(Awaited::Device) | Role::Query(Awaited::Device)
                if !host.is_blind(call.start) =>
            {
                queues.prove_device(process, device, &span)
            }
            Role::WaitEvent => {
                let stream = stream_of(queues);
                match recorded.map(|mark| (mark, queues.streams[mark.stream].capture)) {
                    Some((_, Some(origin))) => queues.streams[stream].capture = Some(origin),
                    Some((mark, None)) => queues.wait_for(stream, mark, call.end),
                    None => {}
                }
            }
            Role::DestroyEvent => drop(event.and_then(|event| host.events.remove(&event))),
            Role::BeginCapture => {
                let stream = stream_of(queues);
                queues.streams[stream].capture = Some(stream);
            }
            Role::EndCapture => {
                let stream = stream_of(queues);
                queues.end_capture(stream);
            }
            Role::CreateStream => {
                let is_blocking = entry.number("flags").unwrap_or(0) & NON_BLOCKING == 0;
                exit.number("stream").map(|handle| {
                    queues.create(process, Name::Handle(handle), device, is_blocking)
                });
            }
            Role::SetDevice => {
                host.name_context(entry, exit);
                host.set_device(thread, entry);
            }
            Role::NameContext => host.name_context(entry, exit),
            Role::NameKernel => self.names.learn(run, process, entry, exit),
            Role::Allocate => {
                let allocation = exit.number("pointer").zip(operation::bytes(entry));
                let awaited = Some(device).filter(|_| entry.number("from_pool") != Some(1));
                if let Some((pointer, bytes)) = allocation.filter(|&(pointer, _)| pointer != 0) {
                    host.allocate(pointer, bytes, awaited);
                }
            }
            Role::Free => {
                let awaited = entry.number("pointer").and_then(|pointer| host.free(pointer));
                if let Some(device) = awaited.filter(|_| entry.number("waits") == Some(1)) {
                    queues.prove_device(process, device, &span);
                }
            }
            Role::Sync(_) | Role::Query(_) | Role::DeviceTime | Role::Other => {}
        }
        false
    }

    fn note_times(&mut self, call: &Completed<'_>, exit: &Values<'_>) {
        let started = self.run.node_of(call.thread).header.started_boot_ns;
        let time = |name| exit.size(name)?.checked_sub(started).map(Nanos);
        if let Some((start, end)) =
            time("start").zip(time("end")).filter(|(start, end)| start <= end)
        {
            self.fetched.entry(call.thread).or_default().push((call.start, self.records.len()));
            let process = self.run.threads[call.thread].process;
            self.records.push(Record { process, times: start..end, stream: None });
        }
    }
}
