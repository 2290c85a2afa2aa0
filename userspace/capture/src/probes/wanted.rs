//! Works out which probes each file of a process is to have.

use std::rc::Rc;
use std::sync::Arc;

use bprof_recording::ModuleId;
use rustc_hash::FxHashSet;

use super::catalog::Target;
use super::clients::ReturnProbes;
use super::links::{Kind, Probe};
use super::placing::{Placer, Traced};
use crate::files::{AddressSpace, Module};

/// Where probes are attached one by one, each takes a tenth of a second to detach. A file with more
/// functions, bodies or return sites than this then gets probes only on those that it seems to use.
const MANY: usize = 64;

/// What one file of a process is to have.
pub(super) struct Wanted<'a> {
    pub(super) module: &'a Module,
    pub(super) named: Rc<[Target]>,
    pub(super) bodies: Vec<Rc<Target>>,
    pub(super) probes: Vec<Probe>,
    /// For each named function: its set, and its entry's probe.
    pub(super) entries: Vec<(usize, Probe)>,
    /// Whether the functions that the process does not seem to use are left out for good.
    pub(super) only_used: bool,
}

/// The probes in a runtime that see the bodies with some role end, in place of their own exits.
struct SharedEnds<'a> {
    runtime: ModuleId,
    role: &'a str,
    probes: ReturnProbes,
}

impl<'a> Placer<'a> {
    pub(super) fn wanted<'s>(
        &mut self,
        traced: &mut Traced,
        space: &'s AddressSpace,
        is_bulk: bool,
        is_hurried: bool,
    ) -> Vec<Wanted<'s>> {
        let sets = self.with.sets;
        let is_executable = |module: &Module| Some(module.id) == space.executable;
        let files = space.files();
        let named: Vec<_> =
            files.iter().map(|file| self.named(file, is_executable(file))).collect();
        let sets_in =
            |targets: &[Target]| targets.iter().map(|it| it.found.set).collect::<FxHashSet<_>>();
        let present: FxHashSet<_> = named.iter().flat_map(|targets| sets_in(targets)).collect();
        let recognised = named.iter().flat_map(|it| it.iter().filter(|it| !it.found.is_fallback));
        let recognised: FxHashSet<_> = recognised.map(|it| it.found.set).collect();
        let shared_ends = self.shared_ends(traced, &files, &named);
        let (mut wanted, mut forwarding) = (Vec::new(), Vec::new());
        for (&module, named) in files.iter().zip(&named) {
            let mut bodies = Vec::new();
            for &set in &present {
                let is_linked_in = is_executable(module) && sets_in(named).contains(&set);
                let found =
                    self.clients.bodies(&mut self.catalog, module, (set, &sets[set]), is_linked_in);
                bodies.extend(found.iter().filter(|_| is_bulk || found.len() <= MANY).cloned());
            }
            let is_shared =
                |body: &&Rc<Target>| shared_ends.iter().any(|it| it.role == body.found.role);
            let ended_in_runtime: FxHashSet<_> =
                bodies.iter().filter(is_shared).map(|body| body.id).collect();
            bodies.extend(traced.bodies.get(&module.id).into_iter().flatten().cloned());
            // A function that the user asked for by name already has its probes.
            let mut taken: FxHashSet<_> = named.iter().map(|target| target.found.address).collect();
            bodies.retain(|body| taken.insert(body.found.address));

            let (mut targets, own): (Vec<_>, Vec<_>) =
                named.iter().partition(|target| sets[target.found.set].origin.is_none());
            targets.retain(|it| self.catalog.is_used(it, module, space, &mut self.clients));
            let all = targets.len();
            if all > MANY && !module.is_c_library() && !is_executable(module) {
                if is_bulk && is_hurried && !traced.files.contains_key(&module.id) {
                    traced.unfinished.insert(module.id);
                }
                if !is_bulk || traced.unfinished.contains(&module.id) {
                    self.clients.retain_imported(&mut targets, module, space);
                }
            }
            let only_used = !is_bulk && targets.len() < all;
            targets.extend(own.into_iter().chain(bodies.iter().map(AsRef::as_ref)));
            targets.retain(|target| !traced.shed.contains_key(&target.id));
            // A layer that translates calls for a library that we can read would hide that library's calls.
            targets.retain(|it| !(it.found.is_fallback && recognised.contains(&it.found.set)));
            let (mut probes, mut entries, mut forwarders) =
                (Vec::new(), Vec::new(), FxHashSet::default());
            for (target, plan) in targets.iter().zip(self.catalog.plans(module, &targets)) {
                let is_needed = |probe: &&Probe| {
                    probe.kind == Kind::Entry || !ended_in_runtime.contains(&target.id)
                };
                probes.extend(plan.probes.iter().filter(is_needed));
                if !target.found.is_body {
                    // A function that a later library is the first to import does not make its set late.
                    let entry = plan.probes.first().filter(|_| target.only_if.is_none());
                    entries.extend(entry.map(|&entry| (target.found.set, entry)));
                    let is_sought = plan.needs_return_sites && sets[target.found.set].pauses();
                    forwarders.extend(is_sought.then_some(target.id));
                }
            }
            let forwarders: Vec<_> =
                named.iter().filter(|it| forwarders.contains(&it.id)).collect();
            forwarding.extend((!forwarders.is_empty()).then_some((module.id, forwarders)));
            wanted.push(Wanted {
                module,
                named: named.clone(),
                bodies,
                probes,
                entries,
                only_used,
            });
        }
        for Wanted { module, probes, .. } in &mut wanted {
            let in_this_file = shared_ends.iter().filter(|ends| ends.runtime == module.id);
            let mut sites: Vec<_> = in_this_file.flat_map(|ends| ends.probes.to_vec()).collect();
            for (library, callees) in &forwarding {
                // A runtime's calls of its own entry points are not counted.
                let are_own = *library == module.id;
                if !are_own || is_executable(module) || sets[callees[0].found.set].origin.is_some()
                {
                    let found =
                        self.clients.return_probes(&mut self.catalog, module, callees, are_own);
                    sites.extend(found.iter().flat_map(|sites| sites.iter().copied()));
                }
            }
            sites.truncate(if is_bulk { usize::MAX } else { MANY });
            sites.extend(traced.return_probes.get(&module.id).into_iter().flatten());
            sites.retain(|(function, _)| !traced.shed.contains_key(function));
            probes.extend(sites.into_iter().map(|(_, probe)| probe));
            // Any exit site ends all the calls that have its frame, so an address needs only one.
            let own = probes.iter().filter(|probe| probe.kind != Kind::SharedExit);
            let mut taken: FxHashSet<_> = own.map(|probe| probe.offset).collect();
            probes.retain(|probe| probe.kind != Kind::SharedExit || taken.insert(probe.offset));
        }
        wanted
    }

    /// Only a body's own exits see one end that was running at an attach, so this is for launches.
    fn shared_ends(
        &mut self,
        traced: &Traced,
        files: &[&Arc<Module>],
        named: &[Rc<[Target]>],
    ) -> Option<SharedEnds<'a>> {
        (self.with.bpf.pauses && self.with.bpf.uprobe_multi).then_some(())?;
        self.with.sets.iter().enumerate().find_map(|(index, set)| {
            let bodies = set.functions.iter().find(|it| !it.called_directly_by.is_empty())?;
            let mut runtimes = (files.iter().zip(named))
                .filter(|(_, named)| named.iter().any(|target| target.found.set == index));
            // With two runtimes, it is not known which will call a body.
            let (runtime, named) = runtimes.next().filter(|_| runtimes.next().is_none())?;
            let probes = self.body_returns.probes(&mut self.catalog, (runtime, named), bodies)?;
            let is_whole = probes.iter().all(|(function, _)| !traced.shed.contains_key(function));
            is_whole.then(|| SharedEnds { runtime: runtime.id, role: &bodies.role, probes })
        })
    }
}
