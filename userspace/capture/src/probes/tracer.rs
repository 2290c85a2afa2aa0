//! The thread that keeps each process's probes in step with the files that it maps.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use bprof_recording::{Load, ModuleId, NoticeKind, ProcessId};
use libbpf_rs::Link;
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::Catalog;
use super::hazards::Clients;
use super::links::{self, Closer, Probe};
use super::{ProbeSet, loader};
use crate::bpf::{Bpf, types};
use crate::error::While;
use crate::files::{AddressSpace, Module, Modules, Unwinding};
use crate::launch::{Following, Pause};
use crate::sink::Sink;
use crate::target::Image;
use crate::{Error, proc};

/// A process that keeps mapping code, as a JIT compiler does, is looked at this often.
const RESCAN_EVERY: Duration = Duration::from_millis(50);

/// Why a process is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Attached,
    Forked,
    Executed,
    CodeMapped,
    /// Thread `tid` has loaded a library, and has run none of it if it is `paused`.
    Loaded {
        tid: u32,
        paused: bool,
    },
}

/// Messages to the tracing thread.
pub(crate) enum Tracing {
    Scan(Arc<Image>, Cause),
    Exited(ProcessId),
    /// Dropped once everything sent before it is done.
    Marker(Arc<()>),
    Finish,
}

/// The probes of one file in one process.
struct Attachment {
    slot: u16,
    probes: Vec<Probe>,
    links: Vec<Link>,
    /// Whether its return probes rest on what the program imports.
    is_vouched_for: bool,
}

#[derive(Default)]
struct Traced {
    pid: u32,
    loads: FxHashSet<(ModuleId, bool)>,
    files: FxHashMap<ModuleId, Attachment>,
    loaders: FxHashMap<ModuleId, Vec<Link>>,
    /// Whether the process has waited for its probes each time since its exec.
    is_on_time: bool,
    scanned: Option<Instant>,
}

pub(crate) struct Tracer<'a> {
    bpf: &'a Bpf,
    sink: &'a Sink,
    modules: &'a Modules<'a>,
    sets: &'a [ProbeSet],
    unwinder: Sender<Unwinding>,
    /// Present if processes are paused for us.
    follower: Option<Sender<Following>>,
}

struct State<'a> {
    catalog: Catalog<'a>,
    clients: Clients,
    closer: Closer,
    free_slots: Vec<u16>,
    tags: u32,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(
        bpf: &'a Bpf,
        sink: &'a Sink,
        modules: &'a Modules<'a>,
        sets: &'a [ProbeSet],
        unwinder: Sender<Unwinding>,
        follower: Option<Sender<Following>>,
    ) -> Result<Self, Error> {
        loader::hold_for(bpf, sets).while_trying_to("list the libraries to probe")?;
        Ok(Self { bpf, sink, modules, sets, unwinder, follower })
    }

    /// Works until told to finish, and then detaches everything.
    pub(crate) fn run(self, messages: Receiver<Tracing>) {
        let mut state = State {
            catalog: Catalog::new(self.bpf, self.sink, self.sets),
            clients: Clients::default(),
            closer: Closer::default(),
            free_slots: (0..types::limits::MAX_LINK_SLOTS.0 as u16).rev().collect(),
            tags: 0,
        };
        let mut processes = FxHashMap::<ProcessId, Traced>::default();
        let mut put_off = FxHashMap::<ProcessId, Arc<Image>>::default();
        loop {
            match messages.recv_timeout(RESCAN_EVERY) {
                Ok(Tracing::Scan(image, Cause::CodeMapped)) => {
                    drop(put_off.insert(image.process, image))
                }
                Ok(Tracing::Scan(image, cause)) => {
                    put_off.remove(&image.process);
                    self.scan(
                        &mut state,
                        processes.entry(image.process).or_default(),
                        &image,
                        cause,
                    );
                }
                Ok(Tracing::Exited(process)) => {
                    put_off.remove(&process);
                    processes
                        .remove(&process)
                        .into_iter()
                        .for_each(|traced| self.forget(&mut state, traced));
                }
                Ok(Tracing::Marker(marker)) => drop(marker),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Tracing::Finish) | Err(RecvTimeoutError::Disconnected) => break,
            }
            put_off.retain(|process, image| {
                let traced = processes.entry(*process).or_default();
                let is_due = traced.scanned.is_none_or(|at| at.elapsed() >= RESCAN_EVERY);
                if is_due {
                    self.scan(&mut state, traced, image, Cause::CodeMapped);
                    traced.scanned = Some(Instant::now());
                }
                !is_due
            });
        }
        processes.into_values().for_each(|traced| self.forget(&mut state, traced));
    }

    fn scan(&self, state: &mut State<'_>, traced: &mut Traced, image: &Image, cause: Cause) {
        traced.pid = image.pid;
        if cause == Cause::Executed {
            // Probes survive exec, and the new program's imports may differ.
            let stale: Vec<_> =
                traced.files.extract_if(|_, attached| attached.is_vouched_for).collect();
            stale.into_iter().for_each(|(_, attached)| self.detach(state, attached));
            loader::guard(self.bpf, image.pid, false);
        }
        if let Some(space) = AddressSpace::read(image.pid, self.modules).map(Arc::new) {
            *image.space.lock() = Some(space.clone());
            // What a child inherits is most often replaced at once, by exec.
            if cause != Cause::Forked {
                self.record_loads(traced, image.process, &space);
            }
            match cause {
                Cause::Forked | Cause::Executed => {
                    traced.is_on_time =
                        self.follower.is_some() && is_traced_by_us(space.status.tracerpid);
                }
                Cause::Loaded { paused, .. } => traced.is_on_time &= paused,
                Cause::Attached | Cause::CodeMapped => {}
            }
            if !image.is_launcher {
                self.watch_loader(traced, &space);
                self.update_probes(state, traced, image, &space);
            }
        }
        let pause = match cause {
            Cause::Forked => Some((image.pid, Pause::Fork)),
            Cause::Executed => Some((image.pid, Pause::Exec)),
            Cause::Loaded { tid, .. } => Some((tid, Pause::Load)),
            Cause::Attached | Cause::CodeMapped => None,
        };
        pause
            .into_iter()
            .for_each(|(tid, pause)| self.tell_follower(Following::Resume(tid, pause)));
    }

    fn record_loads(&self, traced: &mut Traced, process: ProcessId, space: &AddressSpace) {
        for module in space.files() {
            let is_executable = Some(module.id) == space.executable;
            if traced.loads.insert((module.id, is_executable)) {
                self.sink.lock().records().loads.push(Load {
                    process: process.0,
                    module: module.id.0,
                    is_executable,
                });
            }
        }
        for module in space.foundations() {
            self.unwinder.send(Unwinding::Rules(module.id)).ok();
        }
    }

    fn watch_loader(&self, traced: &mut Traced, space: &AddressSpace) {
        let Some(module) = loader::find(space).filter(|_| self.follower.is_some()) else { return };
        let links = traced.loaders.entry(module.id).or_insert_with(|| {
            let mut links = Vec::new();
            if let Some(binary) = module.binary.as_ref().filter(|_| self.bpf.can_hold) {
                let (program, probes) = (&self.bpf.programs().on_loader, loader::probe(binary));
                links::attach(
                    self.bpf,
                    program,
                    traced.pid,
                    &binary.proc_path(),
                    probes.as_slice(),
                    &mut links,
                )
                .ok();
            }
            links
        });
        // With no probe on the loader, whatever it loads is probed late, and is reported as such.
        traced.is_on_time &= !links.is_empty();
    }

    fn update_probes(
        &self,
        state: &mut State<'_>,
        traced: &mut Traced,
        image: &Image,
        space: &AddressSpace,
    ) {
        let mut usages = FxHashMap::default();
        for module in space.files() {
            let targets = state.catalog.targets(module, Some(module.id) == space.executable);
            let mut wanted = Vec::new();
            for target in targets.iter() {
                let usage = usages
                    .entry(target.set)
                    .or_insert_with(|| state.clients.usage(&self.sets[target.set], space));
                // Attaching and detaching probes one by one takes too long to do it for unused ones.
                if self.bpf.uprobe_multi
                    || usage.as_ref().is_none_or(|usage| usage.may_call(&target.name))
                {
                    wanted.push((
                        target,
                        usage.as_ref().is_some_and(|usage| !usage.endangers(&target.name)),
                    ));
                }
            }
            if wanted.is_empty() {
                continue;
            }
            if !traced.is_on_time && !traced.files.contains_key(&module.id) {
                for set in wanted.iter().map(|(target, _)| target.set).collect::<FxHashSet<_>>() {
                    self.sink.notice(
                        NoticeKind::AttachedLate,
                        Some(image.process),
                        self.sets[set].name.clone(),
                    );
                }
            }
            let probes = state.catalog.probes(module, &wanted);
            if traced.files.get(&module.id).is_none_or(|attached| attached.probes != probes) {
                let is_vouched_for = wanted.iter().any(|&(_, vouched)| vouched);
                self.attach(state, traced, module, probes, is_vouched_for);
            }
        }
        if self.follower.is_some() {
            loader::guard(
                self.bpf,
                image.pid,
                traced.files.values().any(|attached| attached.is_vouched_for),
            );
            if usages.values().any(Option::is_some) || loader::has_sanitizer(space) {
                self.tell_follower(Following::LetGo(image.pid));
            }
        }
    }

    /// Replaces the probes of `module`. The old ones count until the new ones are all in place.
    fn attach(
        &self,
        state: &mut State<'_>,
        traced: &mut Traced,
        module: &Module,
        probes: Vec<Probe>,
        is_vouched_for: bool,
    ) {
        let Some(binary) = &module.binary else { return };
        let old = traced.files.remove(&module.id);
        let Some(slot) = old.as_ref().map(|old| old.slot).or_else(|| state.free_slots.pop()) else {
            let text = format!(
                "{} is not traced in process {}: too many files are.",
                module.name(),
                traced.pid
            );
            return self.sink.notice(NoticeKind::Tracing, None, text);
        };
        state.tags += 1;
        let tagged = |probe: &Probe| Probe {
            cookie: u64::from(state.tags) << 32 | u64::from(slot) << 16 | probe.cookie,
            ..*probe
        };
        let tagged: Vec<_> = probes.iter().map(tagged).collect();
        let mut links = Vec::new();
        match links::attach(
            self.bpf,
            &self.bpf.programs().on_call,
            traced.pid,
            &binary.proc_path(),
            &tagged,
            &mut links,
        ) {
            Ok(()) => self.bpf.set_link_slot(slot, state.tags, traced.pid),
            Err(_) if proc::live_threads(traced.pid).is_empty() => {}
            Err(error) => {
                let text = format!(
                    "{} is not traced in process {}: {error:#}.",
                    module.name(),
                    traced.pid
                );
                self.sink.notice(NoticeKind::Tracing, None, text);
                state.closer.close(std::mem::take(&mut links));
            }
        }
        state.closer.close(old.map(|old| old.links).unwrap_or_default());
        traced.files.insert(module.id, Attachment { slot, probes, links, is_vouched_for });
    }

    fn detach(&self, state: &mut State<'_>, attached: Attachment) {
        self.bpf.set_link_slot(attached.slot, 0, 0);
        state.free_slots.push(attached.slot);
        state.closer.close(attached.links);
    }

    fn forget(&self, state: &mut State<'_>, traced: Traced) {
        loader::guard(self.bpf, traced.pid, false);
        traced.files.into_values().for_each(|attached| self.detach(state, attached));
        traced.loaders.into_values().for_each(|links| state.closer.close(links));
    }

    fn tell_follower(&self, message: Following) {
        self.follower.as_ref().map(|follower| follower.send(message));
    }
}

fn is_traced_by_us(tracer_tid: i32) -> bool {
    proc::path(std::process::id(), &format!("task/{tracer_tid}")).exists()
}
