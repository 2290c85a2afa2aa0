//! What to say when a probe set of the user's finds no function.

use bprof_binary::{Part, demangle, without_parameters};

use super::Definitions;
use crate::files::Module;
use crate::probes::set::ProbeSet;

const SUGGESTIONS: usize = 3;

/// Says that a user's set matches nothing in `modules`, and what they may have meant.
pub(in crate::probes) fn nothing_matches(set: &ProbeSet, modules: &[&Module]) -> String {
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
        let files =
            searched.iter().filter_map(|it| Some(Definitions::read(it, it.binary.as_ref()?, true)));
        let names = files.flat_map(|file| names_in(&file));
        ("matches no function", nearest(&wanted, names))
    };
    match near.as_slice() {
        [] => format!(
            "{origin} {what}; an inlined or stripped function cannot be traced, and `bpftrace-prof probes` lists what can"
        ),
        near => format!("{origin} {what}; did you mean {}?", near.join(", ")),
    }
}

fn names_in(file: &Definitions<'_>) -> Vec<String> {
    let whole = file.functions().filter(|(_, name)| name.part() == Part::Whole);
    let names = whole.map(|(_, name)| {
        let demangled = demangle(name.source);
        if file.is_go { &demangled } else { without_parameters(&demangled) }.to_owned()
    });
    names.chain(file.fortran_names.values().flatten().cloned()).collect()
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
