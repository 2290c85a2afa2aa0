//! Explains the time that samples show in MPI, and that no traced call covers.

use std::collections::{BTreeMap, BTreeSet};

use bprof_recording::{Nanos, NoticeKind};

use crate::category::Classifier;
use crate::mpi::{Ledger, Missing};
use crate::run::Process;
use crate::{Category, Run, World};

/// In a thread that has traced calls, a smaller share of its time in MPI, or fewer sampling periods,
/// may be the error of sampling.
const NOTABLE_SHARE: f64 = 0.2;
const NOTABLE_PERIODS: f64 = 20.0;
const MAX_LISTED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    NotAskedFor,
    NoProbes,
    UnknownLibrary,
    Missing(Missing),
    OutsideTheSet,
}

impl Reason {
    fn sentence(self) -> &'static str {
        match self {
            Self::NotAskedFor => "MPI's calls were not traced; record with --probes mpi",
            Self::NoProbes => "probes could not be placed there, as another note explains",
            Self::UnknownLibrary => {
                "no file has PMPI_ functions that the mpi probe set knows; trace the library's own with --function"
            }
            Self::Missing(Missing::AttachedLate) => {
                "a call had begun before the probes were attached"
            }
            Self::Missing(Missing::Lost) => "events were lost",
            Self::Missing(Missing::Shed) => "functions were shed to keep within --overhead",
            Self::OutsideTheSet => {
                "it is in the library's own threads, or in functions that have no probes, such as MPI_Wtime; `--view functions` shows which"
            }
        }
    }
}

/// One note for each world and reason.
pub(super) fn notes(run: &Run, ledger: &Ledger<'_>) -> Vec<String> {
    let (sampled, with_notices) = (sampled_seconds(run, ledger), with_tracing_notices(run));
    let has_library: Vec<_> = run
        .nodes
        .iter()
        .map(|node| {
            run.functions[node.functions.clone()].iter().any(|function| function.set == "mpi")
        })
        .collect();
    let mut groups = BTreeMap::<(World, Reason), (Vec<&Process>, f64)>::new();
    for (index, process) in run.processes.iter().enumerate() {
        let (threads, header) = (&process.selected_threads, &run.nodes[process.node].header);
        let has_rows = threads.iter().any(|&thread| ledger.traced_s[thread].is_some());
        let untraced = threads.iter().map(|&thread| {
            let seconds = sampled[thread] - ledger.traced_s[thread].unwrap_or(0.0);
            let least = (NOTABLE_SHARE * sampled[thread])
                .max(NOTABLE_PERIODS * Nanos(header.sample_period_ns).seconds());
            if has_rows && seconds < least { 0.0 } else { seconds }
        });
        let seconds: f64 = untraced.sum();
        if seconds <= 0.0 {
            continue;
        }
        let coverage = ledger.coverage(index);
        let reason = if !has_rows && !header.probe_sets.iter().any(|set| set == "mpi") {
            Reason::NotAskedFor
        } else if !coverage.has_calls && with_notices.contains(&index) {
            Reason::NoProbes
        } else if !has_library[process.node] {
            Reason::UnknownLibrary
        } else if !coverage.has_calls && coverage.is_late() {
            Reason::Missing(Missing::AttachedLate)
        } else {
            // A call that was under way at the attach counts from then on, once it ends.
            let missing = coverage.missing_in(&run.filter.window()).max();
            missing
                .filter(|&why| why != Missing::AttachedLate || !has_rows)
                .map_or(Reason::OutsideTheSet, Reason::Missing)
        };
        let (processes, total) = groups.entry((process.world, reason)).or_default();
        processes.push(process);
        *total += seconds;
    }
    let note =
        |((world, reason), (processes, seconds)): ((World, Reason), (Vec<&Process>, f64))| {
            format!(
                "About {seconds:.2} s in MPI have no traced calls in {}{}: {}.",
                listed(&processes),
                world.suffix(),
                reason.sentence()
            )
        };
    groups.into_iter().map(note).collect()
}

/// For each thread, its time in MPI by its samples and waits.
fn sampled_seconds(run: &Run, ledger: &Ledger<'_>) -> Vec<f64> {
    let (classifier, mut seconds) = (Classifier::new(run), vec![0.0; run.threads.len()]);
    // A library's own threads sleep in it for the whole run.
    let is_the_programs =
        |thread: usize| run.threads[thread].number == 0 || ledger.traced_s[thread].is_some();
    let waits = run.waits.iter().filter(|waits| is_the_programs(waits.thread));
    let running = run.samples.iter().map(|samples| (samples.thread, samples.stack, samples.ns));
    for (thread, stack, ns) in
        running.chain(waits.map(|waits| (waits.thread, waits.stack, waits.totals.ns)))
    {
        if classifier.of_stack(stack) == Category::Mpi {
            seconds[thread] += Nanos(ns).seconds();
        }
    }
    seconds
}

/// The processes of which the recording says why they are not traced.
fn with_tracing_notices(run: &Run) -> BTreeSet<usize> {
    let notices = run.nodes.iter().flat_map(|node| &node.notices);
    let notices = notices.filter(|notice| notice.kind() == NoticeKind::Tracing);
    notices.filter_map(|notice| Some(notice.process? as usize)).collect()
}

/// As in `ranks 0-3, 7`, or `process 1234`.
fn listed(processes: &[&Process]) -> String {
    let ranks = Vec::from_iter(BTreeSet::from_iter(
        processes.iter().filter_map(|process| process.record.rank),
    ));
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let others = processes.iter().filter(|process| process.record.rank.is_none());
    let mut names: Vec<_> = runs.chain(others.map(|process| process.title())).collect();
    if names.len() > MAX_LISTED {
        names.splice(MAX_LISTED.., ["and others".to_owned()]);
    }
    let kind = match ranks.len() {
        0 => "",
        1 => "rank ",
        _ => "ranks ",
    };
    format!("{kind}{}", names.join(", "))
}
