//! The thread that decides when each process is looked at, and which processes lose which probes.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use bprof_binary::FileOffset;
use bprof_recording::{FunctionId, ModuleId, Nanos, NoticeKind, ProcessId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::{Debt, Reach};
use super::placing::{Cause, Placer, Surroundings, Traced};
use super::schedule::Schedule;
use super::{Found, spellings};
use crate::Credentials;
use crate::files::Module;
use crate::target::Image;

/// A process that keeps mapping code, as a JIT compiler does, is looked at this often.
const RESCAN_EVERY: Duration = Duration::from_millis(50);
/// A process that is not paused gets its probes at this age. Placing them holds up every fork on the
/// node for a moment, and most processes of a script are gone by then.
const FIRST_SCAN_AFTER: Duration = Duration::from_millis(10);
/// A child that is to pause at its fork may first have to wait for a CPU.
const PAUSE_EXPECTED_WITHIN: Duration = Duration::from_secs(1);
/// For this long, a process whose libraries are still being loaded is looked at again.
const MAX_LOADING: Duration = Duration::from_secs(10);
/// The kernel visits every process that maps a file for each probe that it places. With more processes
/// than this, a pause is kept short by leaving part of the work until no process has paused for a while.
const CROWD: usize = 16;
const QUIET_TIME: Duration = Duration::from_secs(2);

/// Messages to the tracing thread.
pub(crate) enum Tracing {
    /// A launched command may run these programs, as this user. The sender is dropped when they are read.
    Expect(Vec<PathBuf>, Option<Credentials>, Sender<()>),
    Scan(Arc<Image>, Cause),
    Forked {
        child: Arc<Image>,
        parent: ProcessId,
    },
    /// The process goes on under another record, and keeps its probes.
    ChangedUser {
        before: ProcessId,
        image: Arc<Image>,
    },
    /// These functions have cost a thread of this process too much.
    Shed(ProcessId, Vec<FunctionId>, Reach),
    /// At this time, a thread was about to have the function at this place run.
    Body(ProcessId, (ModuleId, FileOffset), Found, Nanos),
    /// A call of this function has jumped to other code, and will return to this place.
    ReturnSite(ProcessId, (ModuleId, FileOffset), FunctionId),
    /// A thread has exited through which the kernel may have placed the probes of its process.
    ThreadExited(ProcessId),
    Exited {
        process: ProcessId,
        /// The CPU time of its last thread, if that had hit any breakpoint.
        trapped_ns: u64,
    },
    /// Dropped once everything sent before it is done.
    Marker(Arc<()>),
    Finish,
}

/// A process, and what is yet to be done about it.
struct Watched {
    traced: Traced,
    image: Arc<Image>,
    /// When it began to run its program.
    started: Instant,
    scanned: Option<Instant>,
    /// The ancestor whose breakpoints it inherited. They cost it traps, and report nothing.
    inherits_from: Option<ProcessId>,
    /// What its descendants have paid for its breakpoints, at most.
    unseen: Option<Debt>,
}

struct Tracer<'a> {
    placer: Placer<'a>,
    processes: FxHashMap<ProcessId, Watched>,
    due: Schedule,
    /// The functions that no new process gets probes on.
    shed_for_later: FxHashSet<FunctionId>,
    /// The processes that ended before they had probes, and the CPU time of those with inherited ones.
    untraced: (u64, Nanos),
    /// When a process was last given only part of its probes, and how many never got the rest.
    last_hurried: Option<Instant>,
    unfinished: u64,
}

/// Works until told to finish, and then detaches everything.
pub(crate) fn run_tracer(with: Surroundings<'_>, messages: Receiver<Tracing>) {
    let (processes, due, shed_for_later, untraced, last_hurried, unfinished) = Default::default();
    let mut tracer = Tracer {
        placer: Placer::new(with),
        processes,
        due,
        shed_for_later,
        untraced,
        last_hurried,
        unfinished,
    };
    loop {
        let next = tracer.due.first();
        let wait =
            next.map_or(Duration::MAX, |(at, _)| at.saturating_duration_since(Instant::now()));
        // Messages come first: a thread may be paused, or the process that is due may have exited.
        match messages.recv_timeout(wait) {
            Ok(Tracing::Finish) | Err(RecvTimeoutError::Disconnected) => break,
            Ok(message) => tracer.handle(message),
            Err(RecvTimeoutError::Timeout) => {
                next.into_iter().for_each(|(_, process)| tracer.scan(process, Cause::CodeMapped))
            }
        }
    }
    tracer.finish();
}

impl Tracer<'_> {
    fn handle(&mut self, message: Tracing) {
        match message {
            Tracing::Expect(paths, user, _done) => self.placer.expect(&paths, user),
            Tracing::Scan(image, Cause::CodeMapped) => {
                let watched = self.watch(&image);
                let rested = watched.scanned.map(|at| at + RESCAN_EVERY);
                let at = rested.unwrap_or(watched.started + FIRST_SCAN_AFTER);
                self.due.set_at_latest(image.process, at);
            }
            Tracing::Scan(image, Cause::Executed) => {
                let watched = self.watch(&image);
                (watched.started, watched.scanned, watched.inherits_from) =
                    (Instant::now(), None, None);
                watched.traced.has_executed = true;
                if watched.traced.has_probes() || image.is_principal {
                    self.scan(image.process, Cause::Executed);
                }
                self.due.set(image.process, Instant::now() + FIRST_SCAN_AFTER);
            }
            Tracing::Scan(image, cause) => {
                self.watch(&image);
                self.scan(image.process, cause);
            }
            Tracing::Forked { child, parent } => self.fork(&child, parent),
            Tracing::ChangedUser { before, image } => {
                if let Some(mut watched) = self.processes.remove(&before) {
                    self.placer.end_record(&mut watched.traced);
                    self.processes.insert(image.process, Watched { image, ..watched });
                }
            }
            Tracing::Shed(process, functions, reach) => self.shed(process, &functions, reach),
            Tracing::Body(process, place, kind, time) => {
                if let Some(Watched { traced, image, .. }) = self.processes.get_mut(&process) {
                    self.placer.add_body(traced, image, place, (kind, time));
                }
            }
            Tracing::ReturnSite(process, place, function) => {
                if let Some(Watched { traced, image, .. }) = self.processes.get_mut(&process) {
                    self.placer.add_return_site(traced, image, place, function);
                }
            }
            // Most often the whole process is exiting, and is gone by then.
            Tracing::ThreadExited(process) => {
                self.due.set_at_latest(process, Instant::now() + RESCAN_EVERY)
            }
            Tracing::Exited { process, trapped_ns } => self.exit(process, trapped_ns),
            Tracing::Marker(marker) => drop(marker),
            Tracing::Finish => {}
        }
    }

    fn watch(&mut self, image: &Arc<Image>) -> &mut Watched {
        let watched = self.processes.entry(image.process).or_insert_with(|| Watched {
            traced: Traced::without(self.shed_for_later.iter().copied()),
            image: image.clone(),
            started: Instant::now(),
            scanned: None,
            inherits_from: None,
            unseen: self.placer.with.overhead.map(Debt::new),
        });
        watched.image = image.clone();
        watched
    }

    fn scan(&mut self, process: ProcessId, cause: Cause) {
        self.due.cancel(process);
        let is_hurried = matches!(cause, Cause::Paused { .. }) && self.processes.len() > CROWD;
        let Some(watched) = self.processes.get_mut(&process) else { return };
        let is_loading = self.placer.scan(&mut watched.traced, &watched.image, cause, is_hurried);
        if !watched.traced.unfinished.is_empty() {
            let last = self.last_hurried.filter(|_| !is_hurried).unwrap_or_else(Instant::now);
            self.last_hurried = Some(last);
            if last.elapsed() >= QUIET_TIME && cause == Cause::CodeMapped {
                self.placer.finish_placing(&mut watched.traced, &watched.image);
            } else {
                self.due.set(process, Instant::now() + QUIET_TIME);
            }
        }
        watched.scanned = (cause != Cause::Executed).then(Instant::now);
        if is_loading && watched.started.elapsed() < MAX_LOADING {
            self.due.set(process, Instant::now() + RESCAN_EVERY);
        }
    }

    fn fork(&mut self, child: &Arc<Image>, parent_id: ProcessId) {
        let parent = self.processes.get(&parent_id);
        let shed: Vec<_> = parent.iter().flat_map(|parent| parent.traced.shed()).collect();
        let source = parent.and_then(|parent| {
            if parent.traced.has_probes() { Some(parent_id) } else { parent.inherits_from }
        });
        let will_pause = self.placer.with.bpf.pauses_forks()
            && parent.is_some_and(|parent| parent.traced.has_named_functions);
        let watched = self.watch(child);
        watched.traced.forgo(shed);
        watched.inherits_from = source;
        let wait = if will_pause { PAUSE_EXPECTED_WITHIN } else { FIRST_SCAN_AFTER };
        self.due.set(child.process, Instant::now() + wait);
    }

    fn shed(&mut self, process: ProcessId, functions: &[FunctionId], reach: Reach) {
        let mut source = None;
        if reach != Reach::Process {
            self.shed_for_later.extend(functions);
            // Or else its later children would inherit the breakpoints.
            source = self.processes.get(&process).and_then(|watched| watched.inherits_from);
        }
        for (&id, Watched { traced, image, .. }) in &mut self.processes {
            if id == process || Some(id) == source || reach == Reach::AllProcesses {
                self.placer.shed(traced, image, functions);
            }
        }
    }

    fn exit(&mut self, process: ProcessId, trapped_ns: u64) {
        self.due.cancel(process);
        let Some(watched) = self.processes.remove(&process) else { return };
        if !watched.traced.was_searched() && !watched.image.is_launcher {
            self.untraced.0 += 1;
            if let Some(source) = watched.inherits_from {
                self.charge_unseen(source, trapped_ns);
            }
        }
        self.forget(watched);
    }

    fn forget(&mut self, watched: Watched) {
        self.unfinished += u64::from(!watched.traced.unfinished.is_empty());
        self.placer.forget(watched.traced);
    }

    /// Nothing counts the traps of a child that has no probes of its own, so all its CPU time is charged.
    fn charge_unseen(&mut self, source: ProcessId, cost_ns: u64) {
        self.untraced.1.0 += cost_ns;
        let Some(Watched { traced, image, unseen: Some(debt), .. }) =
            self.processes.get_mut(&source)
        else {
            return;
        };
        debt.pay_until(self.placer.with.sink.now());
        debt.add(cost_ns);
        if debt.is_too_high() {
            debt.forgive_half();
            self.placer.shed_what_children_hit(traced, image);
        }
    }

    fn finish(mut self) {
        std::mem::take(&mut self.processes).into_values().for_each(|watched| self.forget(watched));
        let Surroundings { sink, sets, modules, .. } = self.placer.with;
        let (count, trapped) = self.untraced;
        if count > 0 && !sets.is_empty() {
            let mut text = format!(
                "Processes that ended before they had probes: {count}. Their calls are missing."
            );
            if trapped.0 >= 1_000_000 {
                text += &format!(
                    " The probes that they inherited cost them less than {:.3} s, which is in no estimate.",
                    trapped.seconds()
                );
            }
            sink.notice(NoticeKind::Tracing, None, text);
        }
        if self.last_hurried.is_some() {
            let mut text = "With this many processes, the functions of a runtime that no file imports get their probes after the start, so early calls through dlsym may be missing.".to_owned();
            if self.unfinished > 0 {
                text += &format!(" Processes that never got them: {}.", self.unfinished);
            }
            sink.notice(NoticeKind::Tracing, None, text);
        }
        let modules = modules.all();
        let modules: Vec<&Module> = modules.iter().map(AsRef::as_ref).collect();
        for (index, set) in sets.iter().enumerate() {
            if set.origin.is_some() && !self.placer.has_matched(index) {
                let text = format!("Warning: {}", spellings::nothing_matches(set, &modules));
                sink.notice(NoticeKind::Tracing, None, text);
            }
        }
    }
}
