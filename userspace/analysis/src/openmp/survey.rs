//! What is found out about OpenMP's threads and teams as a run is opened, before calls are replayed.

use std::collections::BTreeSet;

use bprof_recording::{Call, CallKind, Chunk, Nanos, NoticeKind};
use rustc_hash::FxHashMap;

use super::coverage::{self, Losses};
use super::helpers;
use super::membership::Membership;
use super::sampled::Placer;
use super::{Region, Role};
use crate::category::Classifier;
use crate::run::Node;
use crate::{Category, Error, Run};

/// What a replay cannot know in time, since it lies in later events or in samples.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// The threads that the runtime started for itself.
    pub(super) helpers: BTreeSet<usize>,
    /// How many of those are left out because they ran none of the program's code.
    pub(super) idle_helpers: usize,
    /// For a worker and the time at which it entered a body, the master of its team. Only where
    /// several teams were running that body.
    pub(super) masters: FxHashMap<(usize, Nanos), usize>,
    pub(super) losses: Losses,
    /// The body that samples show to be run by each fork of which only the call site is known.
    pub(crate) bodies_of_sites: FxHashMap<Region, Region>,
}

impl Survey {
    /// Whether a thread is one of libomp's hidden helpers, which run `target nowait` tasks. Those
    /// that ran none are not selected.
    pub(crate) fn is_helper(&self, thread: usize) -> bool {
        self.helpers.contains(&thread)
    }

    /// A note for every view.
    pub(crate) fn note(&self) -> Option<String> {
        (self.idle_helpers > 0).then(|| {
            format!(
                "Threads that the OpenMP runtime started for itself, and that ran none of the program's code, are left out: {}.",
                self.idle_helpers
            )
        })
    }
}

/// Surveys a run, and puts each worker's samples under the stack that started its region.
pub(crate) fn place_workers(run: &mut Run) -> Result<(), Error> {
    let classifier = Classifier::new(run);
    let categories: Vec<_> =
        run.locations.iter().map(|location| classifier.of_frame(location)).collect();
    let roles = Role::of_each(run);
    if !categories.contains(&Category::Omp) && run.functions.iter().all(|it| it.site == 0) {
        return Ok(());
    }
    forget_runtimes_bodies(run, &roles);
    run.openmp.losses = coverage::losses(run, &roles)?;

    let mut helpers = helpers::Finder::new(run, &roles, &categories);
    let mut placer = Placer::new(run, &roles, &categories);
    let mut membership = Membership::new(run, &roles);
    for node in &run.nodes {
        node.each_chunk(|chunk| {
            helpers.read(node, chunk);
            placer.read(node, chunk, &helpers.threads);
            membership.read(node, chunk);
        })?;
    }
    let (masters, found, placed) = (membership.finish(), helpers.finish(), placer.finish());
    (run.stacks, run.samples, run.estimates) = (placed.stacks, placed.samples, placed.estimates);
    (run.openmp.masters, run.openmp.bodies_of_sites) = (masters, placed.bodies_of_sites);
    found.leave_out_idle_time(run, &categories);
    Ok(())
}

/// The runtime passes functions of its own to its entry points, and nothing is missed by their being probed late.
fn forget_runtimes_bodies(run: &mut Run, roles: &[Option<Role>]) {
    for node in &mut run.nodes {
        let functions = node.functions.clone();
        let own = functions.filter(|&function| roles[function] == Some(Role::RuntimesBody));
        let names: BTreeSet<_> = own.map(|function| &run.functions[function].name).collect();
        node.notices.retain(|notice| {
            notice.kind() != NoticeKind::BodyFoundLate || !names.contains(&notice.text)
        });
    }
}

/// The events of a chunk that are `wanted`, given their thread and function, in order of time.
pub(super) fn calls_in_order<'c>(
    node: &Node,
    chunk: &'c Chunk,
    wanted: impl Fn(usize, Option<usize>) -> bool,
) -> Vec<(usize, Option<usize>, Call<'c>)> {
    let mut events = Vec::new();
    for calls in &chunk.calls {
        let Some(thread) = node.thread(calls.thread) else { continue };
        for call in calls.iter() {
            let has_function =
                !matches!(call.kind, CallKind::Gap | CallKind::Exec | CallKind::Unwound);
            let function =
                node.functions.clone().nth(call.function.0 as usize).filter(|_| has_function);
            events.extend(wanted(thread, function).then_some((thread, function, call)));
        }
    }
    events.sort_by_key(|(.., call)| call.time);
    events
}
