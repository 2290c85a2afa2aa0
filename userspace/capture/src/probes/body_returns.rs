//! The places in a runtime that outlined bodies return to.
//!
//! Most bodies end in a loop, so their own exits are single-stepped. Where the runtime's calls of them
//! are all known, an emulated instruction after each of those sees every body end.

use std::rc::Rc;

use bprof_recording::{FunctionId, ModuleId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::{Catalog, Target};
use super::clients::ReturnProbes;
use super::links::Probe;
use super::set::Functions;
use crate::files::Module;

/// The argument of `pthread_create` that is the new thread's first function.
const THREAD_START_ARGUMENT: usize = 2;

/// Remembers what was found in each runtime.
#[derive(Default)]
pub(super) struct BodyReturns(FxHashMap<ModuleId, Option<ReturnProbes>>);

impl BodyReturns {
    /// The probes that see the ends of `bodies` in `runtime`, whose traced functions are `named`.
    /// Each goes with the function that is charged for it.
    pub(super) fn probes(
        &mut self,
        catalog: &mut Catalog<'_>,
        (runtime, named): (&Module, &[Target]),
        bodies: &Functions,
    ) -> Option<ReturnProbes> {
        bodies.called_directly_by.matches(&runtime.name()).then_some(())?;
        self.0.entry(runtime.id).or_insert_with(|| find(catalog, runtime, named, bodies)).clone()
    }
}

fn find(
    catalog: &mut Catalog<'_>,
    runtime: &Module,
    named: &[Target],
    bodies: &Functions,
) -> Option<ReturnProbes> {
    let text = catalog.text(runtime)?;
    let is_given_bodies = |target: &&Target| {
        let mut names = target.found.aliases.iter();
        names.any(|name| bodies.passed_to.iter().any(|to| to.symbols.matches(name)))
    };
    // `GOMP_parallel_start` and its like leave it to the program to call the body.
    let forks = named.iter().filter(is_given_bodies).filter(|fork| fork.found.only_if.is_none());
    let mut callers: Vec<_> = forks.map(|fork| (fork.id, fork.found.address)).collect();
    let (charged, _) = *callers.first()?;
    let creations = text.calls(|name| name == "pthread_create");
    (!creations.is_empty()).then_some(())?;
    for creation in &creations {
        callers.push((charged, text.function_passed(creation, THREAD_START_ARGUMENT)?));
    }
    let mut found = Vec::<(FunctionId, Probe)>::new();
    for (function, caller) in callers {
        for site in text.return_sites_of_callbacks(caller)? {
            found.push((function, catalog.return_probe(runtime, function, &site)?));
        }
    }
    // An address has one probe, and one of the runtime's own would not see a body's frame.
    let plans = catalog.plans(runtime, &Vec::from_iter(named));
    let taken: FxHashSet<_> =
        plans.iter().flat_map(|plan| &plan.probes).map(|it| it.offset).collect();
    found.iter().all(|(_, probe)| !taken.contains(&probe.offset)).then(|| Rc::from(found))
}
