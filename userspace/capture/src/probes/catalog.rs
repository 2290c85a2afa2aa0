//! The traced functions of each file and their probes, worked out once for all processes.

use std::rc::Rc;

use bprof_binary::x86::Text;
use bprof_binary::{Address, SymbolKind};
use bprof_recording::{self as recording, FunctionId, ModuleId, NoticeKind};
use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::{FxHashMap, FxHashSet};

use super::links::Probe;
use super::set::ProbeSet;
use super::sites::{self, Exit, Planned};
use crate::bpf::{Bpf, bytes_of};
use crate::files::Module;
use crate::sink::Sink;

/// A function that a probe set asks for.
pub(super) struct Target {
    pub(super) id: FunctionId,
    pub(super) name: String,
    /// The index of its set.
    pub(super) set: usize,
    address: Address,
}

pub(super) struct Catalog<'a> {
    bpf: &'a Bpf,
    sink: &'a Sink,
    sets: &'a [ProbeSet],
    targets: FxHashMap<(ModuleId, bool), Rc<[Target]>>,
    /// By function, and whether return probes are known to be safe for it.
    probes: FxHashMap<(FunctionId, bool), Vec<Probe>>,
    sites: u32,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(bpf: &'a Bpf, sink: &'a Sink, sets: &'a [ProbeSet]) -> Self {
        Self {
            bpf,
            sink,
            sets,
            targets: FxHashMap::default(),
            probes: FxHashMap::default(),
            sites: 0,
        }
    }

    /// The functions of `module` that the sets ask for.
    pub(super) fn targets(&mut self, module: &Module, is_executable: bool) -> Rc<[Target]> {
        let (sets, sink) = (self.sets, self.sink);
        let found = self.targets.entry((module.id, is_executable));
        found.or_insert_with(|| find_targets(sets, sink, module, is_executable).into()).clone()
    }

    /// The probes for targets of `module`, each given with whether its runtime vouches that it returns.
    pub(super) fn probes(&mut self, module: &Module, targets: &[(&Target, bool)]) -> Vec<Probe> {
        let Some(binary) = &module.binary else { return Vec::new() };
        let text = Text::new(binary, module.table());
        let mut all = Vec::new();
        let mut refused = Vec::new();
        for &(target, vouched) in targets {
            if !self.probes.contains_key(&(target.id, vouched)) {
                let planned = text.function(target.address).and_then(|function| {
                    let plan = |exit| sites::plan(binary, &text, &function, target.id, exit);
                    let returns = vouched || text.always_returns(&function);
                    returns.then(|| plan(Exit::ReturnProbe)).flatten().or_else(|| plan(Exit::Sites))
                });
                let probes = planned
                    .and_then(|planned| planned.iter().map(|probe| self.load(probe)).collect());
                refused.extend(probes.is_none().then_some(target.name.as_str()));
                self.probes.insert((target.id, vouched), probes.unwrap_or_default());
            }
            all.extend(&self.probes[&(target.id, vouched)]);
        }
        if !refused.is_empty() {
            let text = format!(
                "Not traced in {}, for want of a safe place for a probe: {}.",
                module.name(),
                refused.join(", ")
            );
            self.sink.notice(NoticeKind::Tracing, None, text);
        }
        all
    }

    fn load(&mut self, planned: &Planned) -> Option<Probe> {
        let site = u16::try_from(self.sites).ok()?;
        self.bpf
            .maps()
            .sites
            .update(&self.sites.to_ne_bytes(), bytes_of(&planned.site), MapFlags::ANY)
            .ok()?;
        self.sites += 1;
        Some(Probe { offset: planned.offset, is_return: planned.is_return, cookie: site.into() })
    }
}

fn find_targets(
    sets: &[ProbeSet],
    sink: &Sink,
    module: &Module,
    is_executable: bool,
) -> Vec<Target> {
    let file_name = module.name();
    let applies = |(_, set): &(usize, &ProbeSet)| {
        set.libraries.matches(&file_name) || (is_executable && set.may_be_static)
    };
    let sets: Vec<_> = sets.iter().enumerate().filter(applies).collect();
    let binary = module.binary.as_ref().filter(|_| !sets.is_empty());
    let symbols = binary.and_then(|binary| binary.symbols().ok()).unwrap_or_default();
    let mut addresses = FxHashSet::default();
    let mut targets = Vec::new();
    for (index, set) in sets {
        for symbol in symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Function) {
            let name = symbol.name.strip_prefix(&set.strip_prefix).unwrap_or(&symbol.name);
            // Aliases share an address. A name with a dot is a piece that the compiler split off.
            if set.functions.iter().any(|functions| functions.symbols.matches(&symbol.name))
                && !set.exclude.matches(name)
                && !name.contains('.')
                && addresses.insert(symbol.address)
            {
                let record = recording::Function {
                    name: name.into(),
                    set: set.name.clone(),
                    outermost_only: set.outermost_only,
                };
                let id = sink.lock().function(record);
                targets.push(Target { id, name: name.into(), set: index, address: symbol.address });
            }
        }
    }
    targets
}
