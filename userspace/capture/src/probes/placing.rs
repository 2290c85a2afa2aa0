//! Keeps one process's probes in step with the files that it maps.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use bprof_binary::FileOffset;
use bprof_recording::{FunctionId, Load, MemoryMap, ModuleId, Nanos, NoticeKind, ProcessId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attachments::{Attacher, Attachment};
use super::body_returns::BodyReturns;
use super::budget::Indispensable;
use super::catalog::{Catalog, Target};
use super::clients::Clients;
use super::cost::Costs;
use super::links::{Kind, Owner, Probe};
use super::pauses::interest_of;
use super::remapping::Remappers;
use super::wanted::Wanted;
use super::{Found, ProbeSet};
use crate::bpf::Bpf;
use crate::bpf::types::{interest, value_type};
use crate::files::{AddressSpace, Module, Modules, Unwinding};
use crate::handles::Resolving;
use crate::sink::Sink;
use crate::target::Image;
use crate::{Credentials, proc};

/// Why a process is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Attached,
    Executed,
    CodeMapped,
    /// Thread `tid` waits for the probes.
    Paused {
        tid: u32,
        /// If so, its image is still that of the program before.
        is_in_exec: bool,
    },
}

/// What the tracing thread works with.
pub(crate) struct Surroundings<'a> {
    pub(crate) bpf: &'a Bpf,
    pub(crate) sink: &'a Sink,
    pub(crate) modules: &'a Modules<'a>,
    pub(crate) sets: &'a [ProbeSet],
    pub(crate) overhead: Option<f64>,
    pub(crate) indispensable: Indispensable,
    pub(crate) unwinder: Sender<Unwinding>,
    pub(crate) resolver: Sender<Resolving>,
}

/// The probes of one process.
#[derive(Default)]
pub(super) struct Traced {
    loads: FxHashSet<(ModuleId, bool)>,
    pub(super) files: FxHashMap<ModuleId, Attachment>,
    /// The outlined functions and the return sites that were found only as it ran.
    pub(super) bodies: FxHashMap<ModuleId, Vec<Rc<Target>>>,
    pub(super) return_probes: FxHashMap<ModuleId, Vec<(FunctionId, Probe)>>,
    /// When each file got probes on the outlined functions that its code shows.
    bodies_since: FxHashMap<ModuleId, Nanos>,
    /// Whether it had probes on functions that the user named, when it last paused.
    pub(super) has_named_functions: bool,
    /// The runtimes that have probes only on the functions that it imports, after a hurried scan.
    pub(super) unfinished: FxHashSet<ModuleId>,
    /// Each shed function, and whether the recording has been told.
    pub(super) shed: FxHashMap<FunctionId, bool>,
    /// The sets that the recording knows to have come late.
    late: FxHashSet<usize>,
    /// Whether it has run a program of its own.
    pub(super) has_executed: bool,
    /// Whether its files were searched for functions.
    was_searched: bool,
    is_known_to_be_barred: bool,
    /// The files that get no probes since it may copy their code, and whether that cost it OpenMP bodies.
    copied: FxHashSet<(ModuleId, bool)>,
    /// A principal's mappings when last read.
    maps: Vec<MemoryMap>,
}

impl Traced {
    /// A process that gets no probes on these functions.
    pub(super) fn without(functions: impl IntoIterator<Item = FunctionId>) -> Self {
        let mut traced = Self::default();
        traced.forgo(functions);
        traced
    }

    pub(super) fn forgo(&mut self, functions: impl IntoIterator<Item = FunctionId>) {
        functions.into_iter().for_each(|function| _ = self.shed.entry(function).or_default());
    }

    pub(super) fn shed(&self) -> impl Iterator<Item = FunctionId> {
        self.shed.keys().copied()
    }

    pub(super) fn has_probes(&self) -> bool {
        !self.files.is_empty()
    }

    pub(super) fn was_searched(&self) -> bool {
        self.was_searched
    }
}

/// The sets that have just got probes in a file, and whether code of that file may have run before.
type Arrivals = Vec<(usize, bool)>;

pub(super) struct Placer<'a> {
    pub(super) with: Surroundings<'a>,
    pub(super) catalog: Catalog<'a>,
    pub(super) clients: Clients,
    pub(super) body_returns: BodyReturns,
    remappers: Remappers,
    attacher: Attacher<'a>,
    /// The files whose interest the kernel has been told.
    judged: FxHashSet<ModuleId>,
}

impl<'a> Placer<'a> {
    pub(super) fn new(with: Surroundings<'a>) -> Self {
        let Surroundings { bpf, sink, sets, .. } = with;
        let mut attacher = Attacher::new(bpf, sink);
        let measured = (!sets.is_empty()).then(|| Costs::measure(bpf, &mut attacher.closer));
        if let Some(Err(problem)) = &measured {
            let text = format!(
                "The cost of a probe could not be measured here ({problem}). The overhead and its budget assume that of a virtual machine, which is the highest."
            );
            sink.notice(NoticeKind::Tracing, None, text);
        }
        let costs = measured.and_then(Result::ok).unwrap_or(Costs::ASSUMED);
        let catalog = Catalog::new(bpf, sink, sets, with.indispensable.clone(), costs);
        let (clients, body_returns, remappers, judged) = Default::default();
        Self { catalog, clients, body_returns, remappers, attacher, judged, with }
    }

    /// Searches programs before they run, since only then can one with a runtime linked in be paused.
    pub(super) fn expect(&mut self, paths: &[PathBuf], user: Option<Credentials>) {
        for path in paths {
            if let Some(module) = self.with.modules.program(path, user.clone()) {
                self.named(&module, true);
            }
        }
    }

    /// Returns whether the process is still loading the libraries that it starts with. A hurried scan
    /// leaves some probes for [`Self::finish_placing`].
    pub(super) fn scan(
        &mut self,
        traced: &mut Traced,
        image: &Arc<Image>,
        cause: Cause,
        is_hurried: bool,
    ) -> bool {
        let space = AddressSpace::read(image.pid, self.with.modules).map(Arc::new);
        let is_loading = space.as_ref().is_some_and(|space| space.is_loading());
        let is_forked = !traced.has_executed && !traced.was_searched;
        let mut arrivals = Arrivals::new();
        if let Some(space) = &space {
            *image.space.lock() = Some(space.clone());
            let has_same_user = image.has_same_user();
            if has_same_user {
                self.record_loads(traced, image.process, space);
            }
            if image.is_principal && has_same_user {
                traced.maps = proc::file_maps(image.pid, image.process)
                    .unwrap_or(std::mem::take(&mut traced.maps));
            }
            let should_probe = match cause {
                Cause::Paused { is_in_exec, .. } => is_in_exec || !image.is_launcher,
                Cause::Attached => !image.is_launcher,
                Cause::CodeMapped => !image.is_launcher && !is_loading,
                Cause::Executed => false,
            };
            if should_probe {
                arrivals = self.update(traced, image, space, is_hurried);
            } else if image.is_launcher || space.has_foreign_loader() {
                // Probes survive exec.
                self.detach_all_but(traced, space.executable);
            }
        }
        let was_waiting = if let Cause::Paused { tid, .. } = cause {
            traced.has_named_functions =
                space.is_some_and(|space| self.has_named_functions(&space));
            self.with.bpf.release(tid, traced.has_named_functions)
        } else {
            // A scan that was due anyway can find a new file before the pause for it is handled.
            !arrivals.is_empty() && self.with.bpf.is_waiting(image.pid)
        };
        // A child that waits at its fork has run nothing yet, though its parent has.
        let is_late = |&(_, has_run): &(usize, bool)| !was_waiting || (has_run && !is_forked);
        self.report_late(traced, image, arrivals.into_iter().filter(is_late));
        is_loading
    }

    /// Places the probes that a hurried pause left out.
    pub(super) fn finish_placing(&mut self, traced: &mut Traced, image: &Arc<Image>) {
        let space = image.space.lock().clone();
        traced.unfinished.clear();
        space.map(|space| self.update(traced, image, &space, false));
    }

    pub(super) fn add_body(
        &mut self,
        traced: &mut Traced,
        image: &Arc<Image>,
        (module, offset): (ModuleId, FileOffset),
        (kind, time): (Found, Nanos),
    ) {
        let Some((space, module)) = self.locate(traced, image, module) else { return };
        let Some(body) = self.catalog.body(&module, offset.0, kind) else { return };
        let plans = self.catalog.plans(&module, &[&body]);
        let probes = plans.iter().flat_map(|plan| &plan.probes);
        let is_probed = |probe| traced.files.get(&module.id).is_some_and(|file| file.has(probe));
        let is_new = !probes.filter(|probe| probe.kind == Kind::Entry).all(is_probed);
        if is_new {
            traced.bodies.entry(module.id).or_default().push(body.clone());
            self.update_running(traced, image, &space);
        }
        if is_new || traced.bodies_since.get(&module.id).is_some_and(|&since| time < since) {
            let (sink, name) = (self.with.sink, &body.found.name);
            sink.function_notice(NoticeKind::BodyFoundLate, image.process, body.id, name);
        }
    }

    pub(super) fn add_return_site(
        &mut self,
        traced: &mut Traced,
        image: &Arc<Image>,
        (module, offset): (ModuleId, FileOffset),
        function: FunctionId,
    ) -> Option<()> {
        let (space, module) = self.locate(traced, image, module)?;
        let address = module.binary.as_ref()?.address_of(offset)?;
        let site = self
            .catalog
            .text(&module)?
            .return_site_at(address, self.catalog.reads_at_exit(function))?;
        let probe = self.catalog.return_probe(&module, function, &site)?;
        if !traced.files.get(&module.id).is_some_and(|file| file.has(&probe)) {
            traced.return_probes.entry(module.id).or_default().push((function, probe));
            self.update_running(traced, image, &space);
        }
        Some(())
    }

    pub(super) fn shed(
        &mut self,
        traced: &mut Traced,
        image: &Arc<Image>,
        functions: &[FunctionId],
    ) {
        traced.forgo(functions.iter().copied());
        let space = image.space.lock().clone();
        if let Some(space) = space.filter(|_| traced.has_probes()) {
            self.update_running(traced, image, &space);
        }
    }

    /// It is not known which probes those are. A forked child seldom uses its parent's runtimes, so
    /// they go only when no others are left.
    pub(super) fn shed_what_children_hit(&mut self, traced: &mut Traced, image: &Arc<Image>) {
        let Some(space) = image.space.lock().clone() else { return };
        let (mut runtimes, mut others) = (Vec::new(), Vec::new());
        for module in space.files() {
            for target in self.named(module, Some(module.id) == space.executable).iter() {
                let set = &self.with.sets[target.found.set];
                let is_runtime = set.origin.is_none() && !module.is_c_library();
                let is_kept = self.with.indispensable.lock().contains(&target.id);
                if !is_kept && !traced.shed.contains_key(&target.id) {
                    if is_runtime { &mut runtimes } else { &mut others }.push(target.id);
                }
            }
        }
        self.shed(traced, image, if others.is_empty() { &runtimes } else { &others });
    }

    pub(super) fn forget(&mut self, mut traced: Traced) {
        self.detach_all_but(&mut traced, None);
        self.end_record(&mut traced);
    }

    /// Completes what the recording says of the process. A later record of it is told all anew.
    pub(super) fn end_record(&self, traced: &mut Traced) {
        self.with.sink.lock().records().maps.append(&mut traced.maps);
        traced.loads.clear();
        traced.shed.values_mut().for_each(|is_told| *is_told = false);
    }

    /// Whether the set with this index has matched in any file that was seen.
    pub(super) fn has_matched(&self, set: usize) -> bool {
        self.catalog.matched_sets.contains(&set)
    }

    fn detach_all_but(&mut self, traced: &mut Traced, kept: Option<ModuleId>) {
        let others = traced.files.extract_if(|module, _| Some(*module) != kept);
        others.for_each(|(_, attachment)| self.attacher.detach(attachment));
    }

    /// The process's mappings, and a file in which one of its threads has reported a place.
    fn locate(
        &mut self,
        traced: &mut Traced,
        image: &Arc<Image>,
        module: ModuleId,
    ) -> Option<(Arc<AddressSpace>, Arc<Module>)> {
        let has_it = |space: &Arc<AddressSpace>| space.files().iter().any(|file| file.id == module);
        if !image.space.lock().as_ref().is_some_and(has_it) {
            self.scan(traced, image, Cause::CodeMapped, false);
        }
        image.space.lock().clone().zip(self.with.modules.get(module))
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

    /// The functions of `module` that the sets ask for. The kernel learns whether to pause for the file.
    pub(super) fn named(&mut self, module: &Module, is_executable: bool) -> Rc<[Target]> {
        let targets = self.catalog.targets(module, is_executable);
        if let Some(binary) = module.binary.as_ref().filter(|_| self.judged.insert(module.id)) {
            let interests =
                targets.iter().map(|target| interest_of(&self.with.sets[target.found.set]));
            let highest = interests.max_by_key(|level| level.0);
            self.with.bpf.set_interest(binary.file(), highest.unwrap_or(interest::INTEREST_NONE));
        }
        targets
    }

    fn has_named_functions(&mut self, space: &AddressSpace) -> bool {
        space.files().into_iter().any(|module| {
            let targets = self.named(module, Some(module.id) == space.executable);
            targets.iter().any(|target| self.with.sets[target.found.set].origin.is_some())
        })
    }

    fn update_running(&mut self, traced: &mut Traced, image: &Arc<Image>, space: &AddressSpace) {
        let arrivals = self.update(traced, image, space, false);
        self.report_late(traced, image, arrivals.into_iter());
    }

    fn update(
        &mut self,
        traced: &mut Traced,
        image: &Arc<Image>,
        space: &AddressSpace,
        is_hurried: bool,
    ) -> Arrivals {
        traced.was_searched = true;
        let mut arrivals = Arrivals::new();
        if self.with.sets.is_empty() || self.is_barred(traced, image, space) {
            return arrivals;
        }
        let Some(owner) = Owner::of(image.pid) else { return arrivals };
        let is_bulk = owner.is_bulk(self.with.bpf);
        for Wanted { module, named, bodies, probes, entries, only_used } in
            self.wanted(traced, space, is_bulk, is_hurried)
        {
            let old = traced.files.remove(&module.id);
            if !probes.is_empty() && self.is_copied(traced, image, space, (module, &named, &bodies))
            {
                old.into_iter().for_each(|old| self.attacher.detach(old));
                continue;
            }
            if only_used && old.is_none() {
                let text = format!(
                    "{} has probes only on the functions that the program's files import or name, because probes had to be attached one at a time. Calls of others are only sampled.",
                    module.name()
                );
                self.with.sink.notice(NoticeKind::Tracing, Some(image.process), text);
            }
            // The breakpoints may have gone with the thread through which they were placed.
            let is_new =
                |probe| old.as_ref().is_none_or(|old| old.owner != owner || !old.has(probe));
            let has_run = space.is_relocated(module);
            let added = entries.iter().filter(|(_, probe)| is_new(probe));
            arrivals.extend(added.map(|&(set, _)| (set, has_run)));
            if old.is_none() && !bodies.is_empty() {
                // The stack of its first parallel region would otherwise have to be copied.
                self.with.unwinder.send(Unwinding::Rules(module.id)).ok();
            }
            let has_datatypes = |it: &Target| it.found.readings[0].has(value_type::VALUE_DATATYPE);
            if named.iter().any(has_datatypes) {
                self.with.resolver.send(Resolving::Library(image.clone(), module.id)).ok();
            }
            if probes.is_empty() {
                old.into_iter().for_each(|old| self.attacher.detach(old));
            } else {
                let attachment = self.attacher.replace(old, owner, module, probes);
                traced.files.extend(attachment.map(|attachment| (module.id, attachment)));
            }
            if !bodies.is_empty() {
                traced.bodies_since.entry(module.id).or_insert_with(|| self.with.sink.now());
            }
            for target in named.iter().chain(bodies.iter().map(AsRef::as_ref)) {
                let is_told =
                    traced.shed.get_mut(&target.id).map(|told| std::mem::replace(told, true));
                if is_told == Some(false) {
                    let (sink, name) = (self.with.sink, &target.found.name);
                    sink.function_notice(NoticeKind::Shed, image.process, target.id, name);
                }
            }
        }
        arrivals
    }

    /// Whether something else reads the process's code, and would take our breakpoints for the program's.
    fn is_barred(&mut self, traced: &mut Traced, image: &Image, space: &AddressSpace) -> bool {
        let why = match (space.is_under_ptrace && !traced.has_probes(), space.runs_foreign_code()) {
            (true, _) => "a debugger or strace traces it",
            (_, true) => "a program such as Valgrind runs its code",
            _ => return false,
        };
        self.detach_all_but(traced, None);
        if !std::mem::replace(&mut traced.is_known_to_be_barred, true) {
            let text = format!("Process {} is only sampled, because {why}.", image.pid);
            self.with.sink.notice(NoticeKind::Tracing, Some(image.process), text);
        }
        true
    }

    /// Whether the process may copy the code of `module`, and our breakpoints with it.
    fn is_copied(
        &mut self,
        traced: &mut Traced,
        image: &Image,
        space: &AddressSpace,
        (module, named, bodies): (&Module, &[Target], &[Rc<Target>]),
    ) -> bool {
        let is_runtime = named.iter().any(|it| self.with.sets[it.found.set].origin.is_none());
        let Self { remappers, catalog, clients, .. } = self;
        let is_copied =
            remappers.may_copy((module, is_runtime), (image.pid, space), catalog, clients);
        if is_copied && traced.copied.insert((module.id, !bodies.is_empty())) {
            let text = format!(
                "The functions of {} are only sampled, because the program may copy that code onto huge pages, where a probe would kill it.",
                module.name()
            );
            let (sink, kind) = (self.with.sink, NoticeKind::Tracing);
            match bodies.first() {
                Some(body) => sink.function_notice(kind, image.process, body.id, &text),
                None => sink.notice(kind, Some(image.process), text),
            }
        }
        is_copied
    }

    fn report_late(
        &self,
        traced: &mut Traced,
        image: &Image,
        arrivals: impl Iterator<Item = (usize, bool)>,
    ) {
        for (set, _) in arrivals.filter(|&(set, _)| traced.late.insert(set)) {
            let name = self.with.sets[set].name.clone();
            self.with.sink.notice(NoticeKind::AttachedLate, Some(image.process), name);
        }
    }
}
