//! The thread that keeps each process's probes in step with the files that it maps.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use bprof_recording::{FunctionId, Load, MemoryMap, ModuleId, NoticeKind, ProcessId};
use libbpf_rs::Link;
use rustc_hash::{FxHashMap, FxHashSet};

use super::attachments::{Attacher, Attachment};
use super::budget::Indispensable;
use super::catalog::{Catalog, Target};
use super::cost::Costs;
use super::hazards::Clients;
use super::sites::Returns;
use super::{Found, ProbeSet, links, loader, matching};
use crate::bpf::Bpf;
use crate::bpf::types::value_type;
use crate::files::{AddressSpace, Module, Modules, Unwinding};
use crate::handles::Resolving;
use crate::launch::{Following, Pause};
use crate::proc;
use crate::sink::Sink;
use crate::target::Image;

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
    /// These functions cost this process too much.
    Shed(Arc<Image>, Vec<FunctionId>),
    /// A thread is about to have the function at this address run, and may be waiting for its probes.
    Body {
        image: Arc<Image>,
        tid: u32,
        address: u64,
        kind: Found,
    },
    Exited(ProcessId),
    /// Dropped once everything sent before it is done.
    Marker(Arc<()>),
    Finish,
}

/// What the tracing thread works with.
pub(crate) struct Surroundings<'a> {
    pub(crate) bpf: &'a Bpf,
    pub(crate) sink: &'a Sink,
    pub(crate) modules: &'a Modules<'a>,
    pub(crate) sets: &'a [ProbeSet],
    pub(crate) indispensable: Indispensable,
    pub(crate) unwinder: Sender<Unwinding>,
    pub(crate) resolver: Sender<Resolving>,
    /// Present if processes are paused for us.
    pub(crate) follower: Option<Sender<Following>>,
}

#[derive(Default)]
struct Traced {
    pid: u32,
    loads: FxHashSet<(ModuleId, bool)>,
    files: FxHashMap<ModuleId, Attachment>,
    /// The outlined functions that it has run so far.
    bodies: FxHashMap<ModuleId, Vec<Rc<Target>>>,
    /// For each file, the functions whose return probes rest on what the program imports.
    vouched_for: FxHashMap<ModuleId, FxHashSet<FunctionId>>,
    loaders: FxHashMap<ModuleId, Vec<Link>>,
    /// Each shed function, and whether the recording has been told.
    shed: FxHashMap<FunctionId, bool>,
    /// Whether the process has waited for its probes each time since its exec.
    is_on_time: bool,
    scanned: Option<Instant>,
    /// A principal's mappings when last read.
    maps: Vec<MemoryMap>,
}

struct Tracer<'a> {
    with: Surroundings<'a>,
    catalog: Catalog<'a>,
    clients: Clients,
    attacher: Attacher<'a>,
    costs: Option<Costs>,
}

/// Works until told to finish, and then detaches everything.
pub(crate) fn run_tracer(with: Surroundings<'_>, messages: Receiver<Tracing>) {
    let catalog = Catalog::new(with.bpf, with.sink, with.sets, with.indispensable.clone());
    let mut tracer = Tracer {
        catalog,
        clients: Clients::default(),
        attacher: Attacher::new(with.bpf, with.sink),
        costs: None,
        with,
    };
    let mut processes = FxHashMap::<ProcessId, Traced>::default();
    let mut put_off = FxHashMap::<ProcessId, Arc<Image>>::default();
    loop {
        match messages.recv_timeout(if put_off.is_empty() { Duration::MAX } else { RESCAN_EVERY }) {
            Ok(Tracing::Scan(image, Cause::CodeMapped)) => {
                drop(put_off.insert(image.process, image))
            }
            Ok(Tracing::Scan(image, cause)) => {
                put_off.remove(&image.process);
                tracer.scan(processes.entry(image.process).or_default(), &image, cause);
            }
            Ok(Tracing::Shed(image, functions)) => {
                let space = image.space.lock().clone();
                if let Some((traced, space)) = processes.get_mut(&image.process).zip(space) {
                    functions
                        .into_iter()
                        .for_each(|function| _ = traced.shed.entry(function).or_default());
                    tracer.update_probes(traced, &image, &space);
                }
            }
            Ok(Tracing::Body { image, tid, address, kind }) => {
                tracer.add_body(processes.entry(image.process).or_default(), &image, address, kind);
                tracer.with.bpf.release(tid);
            }
            Ok(Tracing::Exited(process)) => {
                put_off.remove(&process);
                processes.remove(&process).into_iter().for_each(|traced| tracer.forget(traced));
            }
            Ok(Tracing::Marker(marker)) => drop(marker),
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Tracing::Finish) | Err(RecvTimeoutError::Disconnected) => break,
        }
        put_off.retain(|process, image| {
            let traced = processes.entry(*process).or_default();
            let is_due = traced.scanned.is_none_or(|at| at.elapsed() >= RESCAN_EVERY);
            if is_due {
                tracer.scan(traced, image, Cause::CodeMapped);
                traced.scanned = Some(Instant::now());
            }
            !is_due
        });
    }
    processes.into_values().for_each(|traced| tracer.forget(traced));
    tracer.report_unmatched();
}

impl Tracer<'_> {
    fn scan(&mut self, traced: &mut Traced, image: &Arc<Image>, cause: Cause) {
        traced.pid = image.pid;
        if cause == Cause::Executed {
            // Probes survive exec, and the new program's imports may differ.
            let stale =
                traced.vouched_for.drain().filter_map(|(module, _)| traced.files.remove(&module));
            stale.for_each(|attachment| self.attacher.detach_now(attachment));
            loader::guard(self.with.bpf, image.pid, false);
        }
        if let Some(space) = AddressSpace::read(image.pid, self.with.modules).map(Arc::new) {
            *image.space.lock() = Some(space.clone());
            match cause {
                Cause::Forked | Cause::Executed => {
                    traced.is_on_time = self.with.follower.is_some() && is_ours(space.tracer)
                }
                Cause::Loaded { paused, .. } => traced.is_on_time &= paused,
                Cause::Attached | Cause::CodeMapped => {}
            }
            // What a child inherits is most often replaced at once, by exec.
            if cause != Cause::Forked && image.has_same_user() {
                self.record_loads(traced, image.process, &space);
            }
            if image.is_principal && image.has_same_user() {
                traced.maps = proc::file_maps(image.pid, image.process)
                    .unwrap_or(std::mem::take(&mut traced.maps));
            }
            if !image.is_launcher {
                self.watch_loader(traced, &space);
                self.update_probes(traced, image, &space);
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

    fn add_body(&mut self, traced: &mut Traced, image: &Arc<Image>, address: u64, kind: Found) {
        if image.space.lock().as_ref().is_none_or(|space| space.place(address).is_none()) {
            self.scan(traced, image, Cause::CodeMapped);
        }
        let Some(space) = image.space.lock().clone() else { return };
        let Some((module, offset)) = space.place(address) else { return };
        let Some(body) = self.catalog.body(module, offset, kind) else { return };
        let bodies = traced.bodies.entry(module.id).or_default();
        if bodies.iter().all(|known| known.id != body.id) {
            bodies.push(body);
            self.update_probes(traced, image, &space);
        }
    }

    fn record_loads(&self, traced: &mut Traced, process: ProcessId, space: &AddressSpace) {
        for module in space.files() {
            let is_executable = Some(module.id) == space.executable;
            if traced.loads.insert((module.id, is_executable)) {
                self.with.sink.lock().records().loads.push(Load {
                    process: process.0,
                    module: module.id.0,
                    is_executable,
                });
            }
        }
        for module in space.foundations() {
            self.with.unwinder.send(Unwinding::Rules(module.id)).ok();
        }
    }

    fn watch_loader(&self, traced: &mut Traced, space: &AddressSpace) {
        let bpf = self.with.bpf;
        let Some(module) = loader::find(space).filter(|_| self.with.follower.is_some()) else {
            return;
        };
        let links = traced.loaders.entry(module.id).or_insert_with(|| {
            let mut links = Vec::new();
            if let Some(binary) = module.binary.as_ref().filter(|_| bpf.can_hold) {
                let probe = loader::probe(binary);
                links::attach(
                    bpf,
                    &bpf.programs().on_loader,
                    traced.pid,
                    &binary.proc_path(),
                    probe.as_slice(),
                    &mut links,
                )
                .ok();
            }
            links
        });
        // With no probe on the loader, whatever it loads is probed late, and is reported as such.
        traced.is_on_time &= !links.is_empty();
    }

    fn update_probes(&mut self, traced: &mut Traced, image: &Arc<Image>, space: &AddressSpace) {
        let Surroundings { bpf, sink, sets, .. } = self.with;
        let mut has_runtime = false;
        for module in space.files() {
            let named = self.catalog.targets(module, Some(module.id) == space.executable);
            let bodies = traced.bodies.get(&module.id).cloned().unwrap_or_default();
            // A function that the user asked for by name already has its probes.
            let bodies = bodies.iter().map(AsRef::as_ref).filter(|body: &&Target| {
                named.iter().all(|target| target.found.address != body.found.address)
            });
            let targets: Vec<_> = named.iter().chain(bodies).collect();
            if targets.is_empty() {
                continue;
            }
            let usages =
                self.clients.usages(sets, space, targets.iter().map(|target| &target.found));
            has_runtime |= usages.has_runtime();
            // Attaching and detaching probes one by one takes too long to do it for unused ones.
            let wanted = targets.iter().copied().filter(|target| {
                !traced.shed.contains_key(&target.id)
                    && (bpf.uprobe_multi || usages.may_call(&target.found))
            });
            let wanted: Vec<_> =
                wanted.map(|target| (target, usages.returns(&target.found))).collect();
            let costs =
                *self.costs.get_or_insert_with(|| Costs::measure(bpf, &mut self.attacher.closer));
            let probes = self.catalog.probes(module, &wanted, costs);

            let mut old = traced.files.remove(&module.id);
            let is_new = old.is_none();
            let was_vouched = traced.vouched_for.remove(&module.id).unwrap_or_default();
            if wanted.iter().any(|&(target, returns)| {
                returns != Returns::Vouched && was_vouched.contains(&target.id)
            }) {
                old.take().into_iter().for_each(|attachment| self.attacher.detach_now(attachment));
            }
            // A thread would otherwise wait for a large file's rules at its first parallel region.
            for client in usages.clients().filter(|_| is_new) {
                self.with.unwinder.send(Unwinding::Rules(client)).ok();
            }
            if is_new
                && targets
                    .iter()
                    .any(|target| target.found.readings[0].has(value_type::VALUE_DATATYPE))
            {
                self.with.resolver.send(Resolving::Library(image.clone(), module.id)).ok();
            }
            traced.files.extend(
                self.attacher
                    .replace(old, image.pid, module, probes)
                    .map(|attachment| (module.id, attachment)),
            );
            let vouched: FxHashSet<_> = wanted
                .iter()
                .filter(|&&(_, returns)| returns == Returns::Vouched)
                .map(|(target, _)| target.id)
                .collect();
            traced.vouched_for.extend((!vouched.is_empty()).then_some((module.id, vouched)));
            if is_new && !traced.is_on_time {
                for set in named.iter().map(|target| target.found.set).collect::<FxHashSet<_>>() {
                    sink.notice(
                        NoticeKind::AttachedLate,
                        Some(image.process),
                        sets[set].name.clone(),
                    );
                }
            }
            for target in targets.iter() {
                if traced
                    .shed
                    .get_mut(&target.id)
                    .is_some_and(|is_told| !std::mem::replace(is_told, true))
                {
                    sink.notice(NoticeKind::Shed, Some(image.process), target.found.name.clone());
                }
            }
        }
        if self.with.follower.is_some() {
            loader::guard(bpf, image.pid, !traced.vouched_for.is_empty());
            if has_runtime || loader::has_sanitizer(space) {
                self.tell_follower(Following::LetGo(image.pid));
            }
        }
    }

    fn forget(&mut self, traced: Traced) {
        self.with.sink.lock().records().maps.extend(traced.maps);
        loader::guard(self.with.bpf, traced.pid, false);
        traced.files.into_values().for_each(|attachment| self.attacher.detach(attachment));
        traced.loaders.into_values().for_each(|links| self.attacher.closer.close(links));
    }

    fn report_unmatched(&self) {
        let modules = self.with.modules.all();
        let modules: Vec<&Module> = modules.iter().map(AsRef::as_ref).collect();
        for (index, set) in self.with.sets.iter().enumerate() {
            if set.origin.is_some() && !self.catalog.matched_sets.contains(&index) {
                self.with.sink.notice(
                    NoticeKind::Tracing,
                    None,
                    format!("Warning: {}", matching::nothing_matches(set, &modules)),
                );
            }
        }
    }

    fn tell_follower(&self, message: Following) {
        self.with.follower.as_ref().map(|follower| follower.send(message));
    }
}

fn is_ours(tid: u32) -> bool {
    proc::status(tid).is_some_and(|tracer| {
        tracer.ppid as u32 == std::process::id() && tracer.name == "bprof-ptracer"
    })
}
