//! What probe sets would trace, found without attaching anything.

use std::path::PathBuf;

use bprof_binary::x86::Text;
use rustc_hash::FxHashSet;

use super::sites::{self, Trap};
use super::{ProbeSet, matching, spellings};
use crate::files::{AddressSpace, Module, Modules};
use crate::{Error, proc, target};

/// Where to look for functions.
pub enum Program<'a> {
    /// In the files that these processes and their descendants map.
    Running(&'a [u32]),
    /// In these files, of which the first is the executable.
    Files(&'a [PathBuf]),
}

/// A function that would be traced.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    /// Its probe set.
    pub set: String,
    /// Its file.
    pub module: String,
    /// Its name.
    pub function: String,
    /// How its probes work.
    pub method: &'static str,
}

/// The functions that `sets` would trace. It is an error if a set of the user's matches none.
pub fn list(sets: &[ProbeSet], program: &Program<'_>) -> Result<Vec<Listed>, Error> {
    let listed = search(sets, program);
    // A process that exits meanwhile seems to map nothing, or to deny us its files.
    if let (Err(_), Program::Running(pids)) = (&listed, program) {
        pids.iter().try_for_each(|&pid| target::process_of(pid).map(drop))?;
    }
    listed
}

fn search(sets: &[ProbeSet], program: &Program<'_>) -> Result<Vec<Listed>, Error> {
    let modules = Modules::unrecorded();
    let spaces = match program {
        Program::Files(paths) => vec![AddressSpace::of_files(paths, &modules)?],
        Program::Running(pids) => {
            let roots =
                pids.iter().map(|&pid| target::process_of(pid)).collect::<Result<Vec<_>, _>>()?;
            let spaces: Vec<_> = descendants(roots)
                .into_iter()
                .filter_map(|pid| AddressSpace::read(pid, &modules))
                .collect();
            let is_readable = spaces.iter().any(|space| space.executable.is_some());
            is_readable
                .then_some(spaces)
                .ok_or_else(|| Error::NoPrivilege("access to that process's files".into()))?
        }
    };
    let (mut listed, mut matched, mut seen) =
        (Vec::new(), FxHashSet::default(), FxHashSet::default());
    for space in &spaces {
        for module in space.files().into_iter().filter(|module| seen.insert(module.id)) {
            let (matches, matched_sets) =
                matching::find(sets, module, Some(module.id) == space.executable);
            matched.extend(matched_sets);
            let Some(binary) = module.binary.as_ref().filter(|_| !matches.is_empty()) else {
                continue;
            };
            let text = Text::new(binary.clone(), module.table().clone());
            for found in matches {
                let method =
                    method(sites::plan(&text, &found, &sets[found.set]).unwrap_or_default());
                listed.push(Listed {
                    set: sets[found.set].name.clone(),
                    module: module.name(),
                    function: found.name,
                    method,
                });
            }
        }
    }
    if let Some((_, set)) = sets
        .iter()
        .enumerate()
        .find(|(index, set)| set.origin.is_some() && !matched.contains(index))
    {
        let all = modules.all();
        return Err(Error::ProbeSet(spellings::nothing_matches(
            set,
            &all.iter().map(AsRef::as_ref).collect::<Vec<&Module>>(),
        )));
    }
    listed.sort();
    listed.dedup();
    Ok(listed)
}

/// Fails if a set of the user's matches nothing in these processes.
pub(crate) fn check_matches(sets: &[ProbeSet], pids: &[u32]) -> Result<(), Error> {
    let own: Vec<_> = sets.iter().filter(|set| set.origin.is_some()).cloned().collect();
    if own.is_empty() { Ok(()) } else { list(&own, &Program::Running(pids)).map(drop) }
}

fn descendants(mut pids: Vec<u32>) -> Vec<u32> {
    let mut next = 0;
    while let Some(&pid) = pids.get(next) {
        pids.extend(proc::children(pid).into_iter().filter(|&child| child != std::process::id()));
        next += 1;
    }
    pids
}

fn method(probes: Vec<sites::Planned>) -> &'static str {
    let has = |trap| probes.iter().any(|probe| probe.trap == trap);
    match (probes.is_empty(), has(Trap::Return), has(Trap::Stepped)) {
        (true, ..) => "not traceable",
        (_, true, false) => "return probe",
        (_, true, true) => "return probe, single-stepped",
        (_, false, false) => "exit sites",
        (_, false, true) => "exit sites, single-stepped",
    }
}
