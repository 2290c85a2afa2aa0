//! The traced functions of each file and their probes, worked out once for all processes.

use std::rc::Rc;

use bprof_binary::FileOffset;
use bprof_binary::x86::{ExitSite, Text};
use bprof_recording::{self as recording, FunctionId, ModuleId, NoticeKind};
use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::Indispensable;
use super::cost::Costs;
use super::links::{Kind, Probe};
use super::matching::{self, Match};
use super::optional::{self, FirstArguments};
use super::requests;
use super::set::{Condition, Found, ProbeSet};
use super::sites::{self, Planned, Trap};
use super::value::Reading;
use crate::bpf::types::{self, site_role, value_type};
use crate::bpf::{Bpf, bytes_of};
use crate::files::Module;
use crate::sink::Sink;

/// How many untraced functions a notice names.
const MAX_NAMED: usize = 8;

/// A match, with the id that the recording knows it by.
pub(super) struct Target {
    pub(super) id: FunctionId,
    pub(super) found: Match,
    /// What a process must show for it to get probes.
    pub(super) only_if: Option<Condition>,
}

/// The probes of one function.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) probes: Vec<Probe>,
    /// Whether it has a tail call whose end only its caller sees.
    pub(super) needs_return_sites: bool,
}

pub(super) struct Catalog<'a> {
    pub(super) bpf: &'a Bpf,
    sink: &'a Sink,
    pub(super) sets: &'a [ProbeSet],
    indispensable: Indispensable,
    costs: Costs,
    pub(super) first_arguments: FirstArguments,
    /// The indices of the sets that have matched anything so far.
    pub(super) matched_sets: FxHashSet<usize>,
    targets: FxHashMap<(ModuleId, bool), Rc<[Target]>>,
    /// Each has read its file's symbols, which takes too long to do again for every new body.
    texts: FxHashMap<ModuleId, Rc<Text>>,
    bodies: FxHashMap<(ModuleId, u64), Option<Rc<Target>>>,
    plans: FxHashMap<FunctionId, Rc<Plan>>,
    return_probes: FxHashMap<(FunctionId, ModuleId, FileOffset), Option<Probe>>,
    /// The functions that read values at their exit.
    with_exit_values: FxHashSet<FunctionId>,
    readings: FxHashMap<Vec<u8>, u16>,
    sites: u32,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(
        bpf: &'a Bpf,
        sink: &'a Sink,
        sets: &'a [ProbeSet],
        indispensable: Indispensable,
        costs: Costs,
    ) -> Self {
        let (matched_sets, targets, texts, bodies, plans, readings) = Default::default();
        let (return_probes, with_exit_values) = Default::default();
        // Site 0 stays empty, for the probes that only measure their own cost.
        Self {
            bpf,
            sink,
            sets,
            indispensable,
            matched_sets,
            targets,
            texts,
            bodies,
            costs,
            first_arguments: FirstArguments::default(),
            plans,
            return_probes,
            with_exit_values,
            readings,
            sites: 1,
        }
    }

    /// The functions of `module` that the sets ask for.
    pub(super) fn targets(&mut self, module: &Module, is_executable: bool) -> Rc<[Target]> {
        if let Some(known) = self.targets.get(&(module.id, is_executable)) {
            return known.clone();
        }
        let (matches, sets) = matching::find(self.sets, module, is_executable);
        self.matched_sets.extend(sets);
        let targets: Rc<[Target]> = matches
            .into_iter()
            .map(|mut found| {
                requests::add_to_readings(&self.sets[found.set], &mut found);
                let only_if = optional::condition(&found, module, self.sets);
                Target { id: self.declare(&found, 0, 0), found, only_if }
            })
            .collect();
        self.targets.insert((module.id, is_executable), targets.clone());
        targets
    }

    /// The function at `offset` of `module`, which a value of this `kind` points at.
    pub(super) fn body(&mut self, module: &Module, offset: u64, kind: Found) -> Option<Rc<Target>> {
        if let Some(known) = self.bodies.get(&(module.id, offset)) {
            return known.clone();
        }
        let address = module.binary.as_ref()?.address_of(FileOffset(offset))?;
        // Anywhere but at a function's start, nothing says that an instruction begins there.
        let function = module.table().function_at(address).filter(|it| it.start == address)?;
        let size = function.end.0 - address.0;
        let site = self.sink.stack([(module.id, offset)].into_iter());
        let target = matching::body(self.sets, module, address, kind).map(|found| {
            Rc::new(Target { id: self.declare(&found, site.0, size), found, only_if: None })
        });
        self.bodies.insert((module.id, offset), target.clone());
        target
    }

    pub(super) fn text(&mut self, module: &Module) -> Option<Rc<Text>> {
        let binary = module.binary.as_ref()?;
        let read = || Rc::new(Text::new(binary.clone(), module.table().clone()));
        Some(self.texts.entry(module.id).or_insert_with(read).clone())
    }

    pub(super) fn reads_at_exit(&self, function: FunctionId) -> bool {
        self.with_exit_values.contains(&function)
    }

    /// The probe that sees `function` return to a site in `module`.
    pub(super) fn return_probe(
        &mut self,
        module: &Module,
        function: FunctionId,
        site: &ExitSite,
    ) -> Option<Probe> {
        let planned = sites::in_other_code(&*self.text(module)?, site)?;
        let key = (function, module.id, planned.offset);
        if !self.return_probes.contains_key(&key) {
            let probe = self.load(module, function, &Default::default(), &planned);
            self.return_probes.insert(key, probe);
        }
        self.return_probes[&key]
    }

    /// The plan for each of some targets of `module`.
    pub(super) fn plans(&mut self, module: &Module, targets: &[&Target]) -> Vec<Rc<Plan>> {
        let (mut all, mut refused) = (Vec::new(), Vec::new());
        for target in targets {
            if !self.plans.contains_key(&target.id) {
                let plan = self.plan(module, target);
                refused.extend(plan.is_none().then_some(target.found.name.as_str()));
                self.plans.insert(target.id, Rc::new(plan.unwrap_or_default()));
            }
            all.push(self.plans[&target.id].clone());
        }
        if !refused.is_empty() {
            let why = if self.sites < types::limits::MAX_SITES.0 {
                "they have no safe place for a probe"
            } else {
                "the limit of 65,535 probes is reached"
            };
            let (count, named) =
                (refused.len(), refused[..refused.len().min(MAX_NAMED)].join(", "));
            let more = if count > MAX_NAMED {
                format!(" and {} more", count - MAX_NAMED)
            } else {
                String::new()
            };
            self.sink.notice(
                NoticeKind::Tracing,
                None,
                format!("Not traced in {}, as {why}: {named}{more}.", module.name()),
            );
        }
        all
    }

    fn plan(&mut self, module: &Module, Target { id, found, .. }: &Target) -> Option<Plan> {
        let planned = sites::plan(&*self.text(module)?, found, &self.sets[found.set])?;
        let probes = planned.iter().map(|probe| self.load(module, *id, &found.readings, probe));
        Some(Plan {
            probes: probes.collect::<Option<_>>()?,
            needs_return_sites: planned.iter().any(Planned::needs_return_sites),
        })
    }

    fn declare(&mut self, found: &Match, site: u32, size: u64) -> FunctionId {
        let set = &self.sets[found.set];
        let [entry, exit] = found.readings.each_ref().map(|reading| {
            Some(reading.names.clone()).filter(|names| *names != Default::default())
        });
        let record = recording::Function {
            name: found.name.clone(),
            set: set.name.clone(),
            outermost_only: set.outermost_only && !found.is_body,
            entry,
            exit,
            role: found.role.clone(),
            site,
            size,
        };
        let id = self.sink.lock().function(record);
        self.with_exit_values.extend((found.readings[1].len() > 0).then_some(id));
        // Without it, a new communicator would be taken for the freed one whose handle it has.
        if found.readings[0].has(value_type::VALUE_FREED_COMMUNICATOR) {
            self.indispensable.lock().insert(id);
        }
        id
    }

    fn load(
        &mut self,
        module: &Module,
        function: FunctionId,
        [entry, exit]: &[Reading; 2],
        planned: &Planned,
    ) -> Option<Probe> {
        let sends_stack = planned.has(site_role::SITE_ENTERS) && entry.has(value_type::VALUE_STACK);
        let site = types::site {
            roles: planned.site.roles
                | if sends_stack { site_role::SITE_SENDS_STACK.0 as u8 } else { 0 },
            function: function.0,
            file: module.id.0,
            trap_ns: self.costs.of(planned.trap),
            entry_reading: self.load_reading(entry)?,
            exit_reading: self.load_reading(exit)?,
            ..planned.site
        };
        let index = u16::try_from(self.sites).ok()?;
        self.bpf
            .maps()
            .sites
            .update(&self.sites.to_ne_bytes(), bytes_of(&site), MapFlags::ANY)
            .ok()?;
        self.sites += 1;
        let kind = match planned.trap {
            Trap::Return => Kind::Return,
            _ if planned.has(site_role::SITE_ENTERS) => Kind::Entry,
            _ if planned.has(site_role::SITE_IN_OTHER_CODE) => Kind::SharedExit,
            _ => Kind::Exit,
        };
        Some(Probe { offset: planned.offset, kind, cookie: index.into() })
    }

    fn load_reading(&mut self, reading: &Reading) -> Option<u16> {
        let bytes = bytes_of(&reading.program);
        let is_empty = reading.len() == 0 && reading.program.requests == 0;
        if let Some(index) = self.readings.get(bytes).copied().or(is_empty.then_some(0)) {
            return Some(index);
        }
        let index = self.readings.len() as u32 + 1;
        self.bpf.maps().readings.update(&index.to_ne_bytes(), bytes, MapFlags::ANY).ok()?;
        self.readings.insert(bytes.to_vec(), index as u16);
        Some(index as u16)
    }
}
