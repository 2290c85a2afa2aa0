//! The names by which a probe set may ask for a function, and the nearest ones when it finds none.

use std::borrow::Cow;

use bprof_binary::{Binary, Symbol, SymbolKind, demangle, without_parameters};

use super::set::ProbeSet;
use crate::files::Module;

const SUGGESTIONS: usize = 3;

/// Says that a user's set matches nothing in `modules`, and what they may have meant.
pub(super) fn nothing_matches(set: &ProbeSet, modules: &[&Module]) -> String {
    let origin = set.origin.as_deref().unwrap_or(&set.name);
    let searched: Vec<_> =
        modules.iter().filter(|module| set.applies_to(&module.path, false)).collect();
    let (what, near) = if searched.is_empty() {
        let wanted = set.libraries.texts().next().unwrap_or_default();
        (
            "names no file that the job maps",
            nearest(&wanted, modules.iter().map(|module| module.name())),
        )
    } else {
        let wanted = set
            .functions
            .iter()
            .flat_map(|functions| functions.symbols.texts())
            .next()
            .unwrap_or_default();
        let names = searched
            .iter()
            .filter_map(|module| Some(symbols(module, module.binary.as_ref()?, false)))
            .flat_map(|symbols| {
                let naming = Naming::of(&symbols);
                symbols.into_iter().filter_map(move |symbol| {
                    Some(without_parameters(&demangle(naming.source_symbol(&symbol)?)).to_owned())
                })
            });
        ("matches no function", nearest(&wanted, names))
    };
    match near.as_slice() {
        [] => format!(
            "{origin} {what}; an inlined or stripped function cannot be traced, and `bpftrace-prof probes` lists what can"
        ),
        near => format!("{origin} {what}; did you mean {}?", near.join(", ")),
    }
}

pub(super) fn symbols(module: &Module, binary: &Binary, with_debug_file: bool) -> Vec<Symbol> {
    let mut symbols = binary.symbols().unwrap_or_default();
    symbols.extend(
        with_debug_file
            .then(|| module.debug_files()?.separate()?.symbols().ok())
            .flatten()
            .unwrap_or_default(),
    );
    symbols.retain(|symbol| symbol.kind != SymbolKind::Import);
    symbols
}

/// What a dot in a file's symbols means.
#[derive(Clone, Copy)]
pub(super) enum Naming {
    /// It starts what the compiler added, as in `solve.constprop.0` or `solve.avx2`.
    Suffixed,
    /// It is part of the name, as in Go's `main.solve`.
    Dotted,
}

impl Naming {
    pub(super) fn of(symbols: &[Symbol]) -> Self {
        if symbols.iter().any(|symbol| symbol.name == "runtime.main") {
            Self::Dotted
        } else {
            Self::Suffixed
        }
    }

    /// The symbol of the source function that `symbol` is a whole copy of. A piece that the compiler
    /// split off has none: it is entered from the function, which counts the call.
    pub(super) fn source_symbol(self, symbol: &Symbol) -> Option<&str> {
        let (name, suffix) = match self {
            Self::Suffixed => symbol.name.split_once('.').unwrap_or((&symbol.name, "")),
            Self::Dotted => (symbol.name.as_str(), ""),
        };
        let is_piece = ["cold", "part", "_omp_fn", "omp_outlined", "DIR.OMP", "resolver"]
            .iter()
            .any(|piece| suffix.contains(piece));
        (matches!(symbol.kind, SymbolKind::Function | SymbolKind::Resolver)
            && !is_piece
            && !name.is_empty())
        .then_some(name)
    }
}

/// The index of the first entry that matches the source symbol `plain`, and of the pattern within it.
pub(super) fn rank(set: &ProbeSet, plain: &str, hint: Option<&str>) -> Option<(usize, usize)> {
    let may_demangle = set.origin.is_some() && hint.is_none_or(|hint| plain.contains(hint));
    let demangled = if may_demangle { demangle(plain) } else { Cow::Borrowed(plain) };
    // Fortran's linker names end in an underscore that its source does not have.
    let fortran = plain.strip_suffix('_').unwrap_or(plain);
    let spellings = [plain, &demangled, without_parameters(&demangled), fortran];
    let spellings = &spellings[..if set.origin.is_some() { spellings.len() } else { 1 }];
    // A C function has only one.
    let spellings = spellings.chunk_by(|a, b| a == b).map(|same| same[0]);
    set.functions.iter().enumerate().find_map(|(entry, functions)| {
        Some((entry, spellings.clone().filter_map(|name| functions.symbols.position(name)).min()?))
    })
}

/// A word that a mangled name must contain to match the set's only pattern. It saves demangling all.
pub(super) fn hint(set: &ProbeSet) -> Option<String> {
    let patterns: Vec<_> =
        set.functions.iter().flat_map(|functions| functions.symbols.texts()).collect();
    let [pattern] = patterns.as_slice() else { return None };
    let name = pattern
        .split(['(', '<', '{', '['])
        .next()
        .filter(|name| !name.contains("operator") && !name.contains("std::"))?;
    name.split(|character: char| !character.is_alphanumeric() && character != '_')
        .max_by_key(|word| word.len())
        .map(String::from)
}

fn nearest(pattern: &str, names: impl Iterator<Item = String>) -> Vec<String> {
    let wanted = without_parameters(pattern).replace(['*', '?'], "").to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        // People leave out outer scopes, and a library's ending.
        let inner = name.rmatch_indices("::").map(|(at, _)| &name[at + 2..]).take(2);
        let stem = name.split('.').next().unwrap_or_default();
        // Names of very different lengths are not alike, and comparing long ones is slow.
        let parts = inner
            .chain([stem, &name])
            .filter(|part| part.len() < 2 * wanted.len() + 8 && wanted.len() < 2 * part.len() + 8);
        parts.map(|part| strsim::normalized_damerau_levenshtein(&wanted, part)).fold(0.0, f64::max)
    };
    let mut alike: Vec<_> = names
        .map(|name| (likeness(&name), name))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .collect();
    alike.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    alike.dedup();
    alike.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect()
}
