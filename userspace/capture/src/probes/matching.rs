//! Finds the functions of one file that the probe sets ask for.

use std::cell::LazyCell;

use bprof_binary::{Address, Symbol, SymbolKind, demangle, obscurity, x86};
use rustc_hash::{FxHashMap, FxHashSet};

use super::set::{Condition, Define, Found, ProbeSet};
use super::spellings::{Asked, Definitions};
use super::value::Reading;
use crate::files::Module;

/// A function that a probe set asks for.
pub(super) struct Match {
    pub(super) name: String,
    /// The index of its set.
    pub(super) set: usize,
    pub(super) address: Address,
    /// Every matching symbol at that address.
    pub(super) aliases: Vec<String>,
    pub(super) role: String,
    /// Whether a value pointed at it, as opposed to its having a symbol that matches.
    pub(super) is_body: bool,
    /// Whether it is left out in a process that has a match of its set which is no fallback.
    pub(super) is_fallback: bool,
    /// What its set wants a process to show for it to get probes.
    pub(super) only_if: Option<Condition>,
    /// At the entry and at the exit.
    pub(super) readings: [Reading; 2],
}

/// The matches, each address once, and the indices of all sets that matched anything.
pub(super) fn find(
    sets: &[ProbeSet],
    module: &Module,
    is_executable: bool,
) -> (Vec<Match>, Vec<usize>) {
    let dynamic = LazyCell::new(|| {
        module.binary.as_ref().and_then(|binary| binary.dynamic_symbols().ok()).unwrap_or_default()
    });
    let applies = |set: &ProbeSet| {
        set.applies_to(&module.path, is_executable)
            || (!set.exports.is_empty() && set.is_exported_by(&dynamic))
    };
    let sets: Vec<_> = sets.iter().enumerate().filter(|(_, set)| applies(set)).collect();
    let Some(binary) = module.binary.as_ref().filter(|_| !sets.is_empty()) else {
        return Default::default();
    };
    let definitions =
        Definitions::read(module, binary, sets.iter().any(|(_, set)| set.origin.is_some()));
    let symbols = &definitions.symbols;
    let (mut matches, mut matched_sets, mut taken) = (Vec::new(), Vec::new(), FxHashSet::default());
    for (index, set) in sets {
        let markers: FxHashSet<_> = set.defines.iter().flat_map(Define::markers).collect();
        let imports = if markers.is_empty() { &[] } else { dynamic.as_slice() };
        let names = symbols.iter().chain(imports).map(|symbol| symbol.name.as_str());
        let present: FxHashSet<_> = names.filter(|&name| markers.contains(name)).collect();
        let has = |marker: &str| present.contains(marker);
        let is_fallback = set.is_fallback(&has);
        let is_excluded = |symbol: &&Symbol| {
            set.exclude.matches(symbol.name.strip_prefix(&set.strip_prefix).unwrap_or(&symbol.name))
        };
        let excluded: FxHashSet<_> =
            symbols.iter().filter(is_excluded).map(|symbol| symbol.address).collect();
        let mut found = definitions.asked_by(set);
        // A program's own `send` is not the C library's, unless that is linked in.
        let is_optional = |asked: &Asked| set.functions[asked.rank.0].only_if.is_some();
        if is_executable && found.iter().all(is_optional) {
            found.clear();
        }
        // Of several names for one address, the one that the set lists first and then the plainest wins.
        found.sort_by_cached_key(|asked| (asked.rank, obscurity(&asked.symbol)));
        matched_sets.extend((!found.is_empty()).then_some(index));
        let mut aliases = FxHashMap::<_, Vec<_>>::default();
        found.iter().for_each(|Asked { symbol, .. }| {
            aliases.entry(symbol.address).or_default().push(symbol.name.clone())
        });
        for Asked { rank: (entry, _), symbol, name } in found {
            let name = demangle(name.strip_prefix(&set.strip_prefix).unwrap_or(&name));
            let readings = set.readings(&set.functions[entry], &name, &has).unwrap_or_default();
            let addresses = if symbol.kind == SymbolKind::Resolver {
                x86::implementations(binary, &symbol)
            } else {
                vec![symbol.address]
            };
            for address in addresses.into_iter().filter(|&address| {
                !set.exclude.matches(&name) && !excluded.contains(&address) && taken.insert(address)
            }) {
                matches.push(Match {
                    name: name.to_string(),
                    set: index,
                    address,
                    aliases: aliases.get(&symbol.address).cloned().unwrap_or_default(),
                    role: set.functions[entry].role.clone(),
                    is_body: false,
                    is_fallback,
                    only_if: set.functions[entry].only_if.clone(),
                    readings: readings.clone(),
                });
            }
        }
    }
    (matches, matched_sets)
}

/// The function at `address` of `module`, which a value of this `kind` points at.
pub(super) fn body(
    sets: &[ProbeSet],
    module: &Module,
    address: Address,
    kind: Found,
) -> Option<Match> {
    sets.iter().enumerate().find_map(|(index, set)| {
        let functions = set.functions.iter().find(|functions| functions.found_as == Some(kind))?;
        let (name, readings) = (
            format!("{}+{:#x}", module.name(), address.0),
            set.readings(functions, "", &|_| false).ok()?,
        );
        let name = format!(
            "{} {name}",
            if kind == Found::Region { "the region at" } else { "the task at" }
        );
        Some(Match {
            name,
            set: index,
            address,
            aliases: Vec::new(),
            role: functions.role.clone(),
            is_body: true,
            is_fallback: false,
            only_if: None,
            readings,
        })
    })
}
