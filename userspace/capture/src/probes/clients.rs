//! What the files of a process show of their use of a traced library, before any of it runs.

use std::rc::Rc;

use bprof_binary::SymbolKind;
use bprof_recording::{FunctionId, ModuleId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ProbeSet;
use super::catalog::{Catalog, Target};
use super::links::Probe;
use super::optional::MAX_SEARCHED_BYTES;
use crate::files::{AddressSpace, Module};

/// A library's own bindings share this many first bytes of its name, as `libmpi_mpifh` does.
const FAMILY_BYTES: usize = 6;
/// That of `MPI_Put`. Shorter words among a file's constants are mostly parts of numbers.
const SHORTEST_NAME: usize = 7;

/// The probes on the places that calls return to, each with the function that is called.
pub(super) type ReturnProbes = Rc<[(FunctionId, Probe)]>;

/// Remembers what was found in each file.
#[derive(Default)]
pub(super) struct Clients {
    imports: FxHashMap<ModuleId, Rc<FxHashSet<String>>>,
    plain_imports: FxHashMap<ModuleId, Rc<FxHashSet<String>>>,
    /// By the client, and the index of the set.
    bodies: FxHashMap<(ModuleId, usize), Rc<[Rc<Target>]>>,
    /// By the client, and the function.
    return_probes: FxHashMap<(ModuleId, FunctionId), ReturnProbes>,
}

impl Clients {
    /// The outlined functions that `client` passes to the runtime of a set, which it may have linked in.
    pub(super) fn bodies(
        &mut self,
        catalog: &mut Catalog<'_>,
        client: &Module,
        (index, set): (usize, &ProbeSet),
        is_linked_in: bool,
    ) -> Rc<[Rc<Target>]> {
        if let Some(known) = self.bodies.get(&(client.id, index)) {
            return known.clone();
        }
        let passings = || {
            let outlined = set.functions.iter().filter_map(|entry| Some((entry.found_as?, entry)));
            outlined.flat_map(|(kind, entry)| entry.passed_to.iter().map(move |to| (kind, to)))
        };
        let passing = |name: &str| passings().find(|(_, to)| to.symbols.matches(name));
        let is_client = passings().next().is_some()
            && (is_linked_in || self.imports(client).iter().any(|name| passing(name).is_some()));
        let mut bodies = Vec::new();
        if let Some(text) = is_client.then(|| catalog.text(client)).flatten() {
            bodies.extend(text.calls(|name| passing(name).is_some()).iter().filter_map(|call| {
                let (kind, to) = passing(call.callee)?;
                let offset = text.offset_of(text.function_passed(call, to.argument)?)?;
                catalog.body(client, offset.0, kind)
            }));
        }
        self.bodies.entry((client.id, index)).or_insert(bodies.into()).clone()
    }

    /// The probes for the calls that `client` makes of `callees`, which are its own if `are_own`.
    pub(super) fn return_probes(
        &mut self,
        catalog: &mut Catalog<'_>,
        client: &Module,
        callees: &[&Target],
        are_own: bool,
    ) -> Vec<ReturnProbes> {
        let imports = self.imports(client);
        let is_new = |callee: &&&Target| !self.return_probes.contains_key(&(client.id, callee.id));
        let names: FxHashMap<&str, FunctionId> = (callees.iter().filter(is_new))
            .flat_map(|callee| callee.found.aliases.iter().map(|alias| (alias.as_str(), callee.id)))
            .filter(|(name, _)| are_own || imports.contains(*name))
            .collect();
        let mut found = FxHashMap::<_, Vec<_>>::default();
        if let Some(text) = (!names.is_empty()).then(|| catalog.text(client)).flatten() {
            for call in text.calls(|name| names.contains_key(name)) {
                let function = names[call.callee];
                let site = call.return_site(catalog.reads_at_exit(function));
                let probe = site.and_then(|site| catalog.return_probe(client, function, &site));
                found.entry(function).or_default().extend(probe.map(|probe| (function, probe)));
            }
        }
        let probes = callees.iter().map(|callee| {
            let entry = self.return_probes.entry((client.id, callee.id));
            entry.or_insert_with(|| found.remove(&callee.id).unwrap_or_default().into()).clone()
        });
        probes.collect()
    }

    /// Leaves the targets of `library` that another file imports, or names for `dlsym`. If there are
    /// none, it leaves them all.
    pub(super) fn retain_imported(
        &mut self,
        targets: &mut Vec<&Target>,
        library: &Module,
        space: &AddressSpace,
    ) {
        let family: String = library.name().chars().take(FAMILY_BYTES).collect();
        let clients = space.files().into_iter().filter(|file| !file.name().starts_with(&family));
        let imports: Vec<_> = clients.map(|client| self.plain_imports(client)).collect();
        let is_imported = |target: &&Target| {
            let mut names = target.found.aliases.iter().map(|alias| plain_name(alias));
            names.any(|name| imports.iter().any(|imports| imports.contains(&name)))
        };
        if targets.iter().any(is_imported) {
            targets.retain(is_imported);
        }
    }

    pub(super) fn imports(&mut self, module: &Module) -> Rc<FxHashSet<String>> {
        let read = || {
            let symbols = module.binary.as_ref().and_then(|binary| binary.dynamic_symbols().ok());
            let imports = symbols.into_iter().flatten().filter(|it| it.kind == SymbolKind::Import);
            Rc::new(imports.map(|symbol| symbol.name).collect())
        };
        self.imports.entry(module.id).or_insert_with(read).clone()
    }

    fn plain_imports(&mut self, module: &Module) -> Rc<FxHashSet<String>> {
        let imports = self.imports(module);
        let convert = || {
            let looks_up = imports.contains("dlsym") || imports.contains("dlvsym");
            let named = looks_up.then(|| names_in_constants(module)).flatten().unwrap_or_default();
            Rc::new(imports.iter().chain(&named).map(|name| plain_name(name)).collect())
        };
        self.plain_imports.entry(module.id).or_insert_with(convert).clone()
    }
}

/// The last word of each string constant, since a linker stores a string in the end of a longer one.
fn names_in_constants(module: &Module) -> Option<Vec<String>> {
    let binary = module.binary.as_ref()?;
    binary.file().metadata().ok().filter(|file| file.len() <= MAX_SEARCHED_BYTES)?;
    let constants = binary.constants()?;
    let is_separator = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'_';
    let words = constants.split(|&byte| byte == 0).filter_map(|it| it.rsplit(is_separator).next());
    let names = words.filter(|word| word.len() >= SHORTEST_NAME);
    Some(names.map(|name| String::from_utf8_lossy(name).into_owned()).collect())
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
