//! Decides whether a process's own code could unwind or switch stacks across a runtime's frames.

use std::rc::Rc;

use bprof_binary::SymbolKind;
use bprof_recording::ModuleId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::matching::Match;
use super::set::{Hazard, ProbeSet, Runtime};
use super::sites::Returns;
use crate::bpf::has_safe_return_probes;
use crate::files::{AddressSpace, Module};

/// What one file does with a runtime.
#[derive(Default)]
struct Use {
    module: ModuleId,
    /// Indices of the hazards that it imports.
    hazards: Vec<usize>,
    /// The runtime's functions that it imports, as [`plain_name`] gives them.
    functions: Vec<String>,
}

/// Remembers what each file imports.
#[derive(Default)]
pub(super) struct Clients {
    uses: FxHashMap<(ModuleId, String, bool), Rc<Use>>,
}

/// What all the files of one process do with a runtime.
struct Usage<'a> {
    hazards: Vec<&'a Hazard>,
    uses: Vec<Rc<Use>>,
}

/// The same for each runtime among some probe sets, by the index of its set.
pub(super) struct Usages<'a>(FxHashMap<usize, Usage<'a>>);

impl Clients {
    /// How the process uses the runtimes that `matches` belong to.
    pub(super) fn usages<'a, 'b>(
        &mut self,
        sets: &'a [ProbeSet],
        space: &AddressSpace,
        matches: impl Iterator<Item = &'b Match>,
    ) -> Usages<'a> {
        let indices: FxHashSet<_> = matches.map(|found| found.set).collect();
        Usages(
            indices
                .into_iter()
                .filter_map(|index| Some((index, self.usage(&sets[index], space)?)))
                .collect(),
        )
    }

    /// `None` if the set is no runtime.
    fn usage<'a>(&mut self, set: &'a ProbeSet, space: &AddressSpace) -> Option<Usage<'a>> {
        let runtime = set.runtime.as_ref()?;
        let clients = space.files().into_iter().filter_map(|module| {
            let is_executable = Some(module.id) == space.executable;
            (is_executable || !runtime.files.matches(&module.name())).then(|| {
                let entry = self.uses.entry((module.id, set.name.clone(), is_executable));
                entry.or_insert_with(|| Rc::new(use_by(module, runtime, is_executable))).clone()
            })
        });
        let uses: Vec<_> = clients.collect();
        // What the executable imports is unknown if it cannot be read, so then every hazard counts.
        let applies = |index: &usize| {
            space.executable.is_none() || uses.iter().any(|by| by.hazards.contains(index))
        };
        let hazards = (0..runtime.hazards.len())
            .filter(applies)
            .map(|index| &runtime.hazards[index])
            .collect();
        Some(Usage { hazards, uses })
    }
}

impl Usages<'_> {
    pub(super) fn has_runtime(&self) -> bool {
        !self.0.is_empty()
    }

    /// The files that call a runtime.
    pub(super) fn clients(&self) -> impl Iterator<Item = ModuleId> {
        self.0
            .values()
            .flat_map(|usage| &usage.uses)
            .filter(|by| !by.functions.is_empty())
            .map(|by| by.module)
    }

    pub(super) fn returns(&self, found: &Match) -> Returns {
        let endangers =
            |hazard: &&Hazard| hazard.functions.is_empty() || hazard.functions.matches(&found.name);
        match self.0.get(&found.set) {
            _ if !has_safe_return_probes() => Returns::Never,
            Some(usage) if !usage.hazards.iter().any(endangers) => Returns::Vouched,
            Some(_) => Returns::Endangered,
            None => Returns::IfProven,
        }
    }

    /// Whether any client imports the function, or none imports anything, as when they use `dlsym`.
    pub(super) fn may_call(&self, found: &Match) -> bool {
        let uses = self.0.get(&found.set).into_iter().flat_map(|usage| &usage.uses);
        let names: Vec<_> = found.aliases.iter().map(|alias| plain_name(alias)).collect();
        let mut imports = uses.flat_map(|by| &by.functions).peekable();
        found.is_body || imports.peek().is_none() || imports.any(|import| names.contains(import))
    }
}

fn use_by(module: &Module, runtime: &Runtime, is_executable: bool) -> Use {
    let Some(binary) = &module.binary else { return Use::default() };
    // What an executable links statically is as good as imported.
    let symbols = if is_executable { binary.symbols() } else { binary.dynamic_symbols() };
    let symbols = symbols.unwrap_or_default();
    if symbols.is_empty() {
        return Use {
            module: module.id,
            hazards: (0..runtime.hazards.len()).collect(),
            functions: Vec::new(),
        };
    }
    let client_imports = runtime.client_imports.ignoring_case();
    let imports = symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Import);
    let functions: Vec<_> = imports
        .clone()
        .filter(|symbol| client_imports.matches(&symbol.name))
        .map(|symbol| plain_name(&symbol.name))
        .collect();
    if functions.is_empty() && !is_executable {
        return Use::default();
    }
    let used: Vec<_> = if is_executable { symbols.iter().collect() } else { imports.collect() };
    let is_used = |hazard: &Hazard| {
        let names = hazard.imports.ignoring_case();
        used.iter().any(|symbol| names.matches(&symbol.name))
    };
    let hazards = runtime.hazards.iter().enumerate().filter(|(_, hazard)| is_used(hazard));
    Use { module: module.id, hazards: hazards.map(|(index, _)| index).collect(), functions }
}

/// One spelling for a function's names in C, in Fortran's bindings and in the profiling interface.
fn plain_name(symbol: &str) -> String {
    let name = symbol.to_ascii_lowercase();
    let name = name.trim_end_matches('_');
    let name = ["_large", "_f08ts", "_f08", "_c"]
        .iter()
        .fold(name, |name, end| name.strip_suffix(end).unwrap_or(name));
    name.strip_prefix('p').unwrap_or(name).to_owned()
}
