//! What a reader must know to trust a view: losses, cuts and late starts.

use std::collections::{BTreeMap, BTreeSet};

use bprof_recording::{Completeness, Ending, Nanos, NoticeKind, Progress};

use crate::Run;
use crate::run::Process;
use crate::statistics::percent;

pub(crate) const NO_GPU_COUNTERS: &str = "There are no GPU counters: they come from amdgpu's files in sysfs, and the job used no such device.";

/// Notes on the time that the recordings do not cover.
pub(crate) fn cut_short(run: &Run) -> Vec<String> {
    let mut notes = run.gap_notes();
    for node in &run.nodes {
        let of =
            if run.nodes.len() > 1 { format!(" of {}", node.header.host) } else { String::new() };
        let seconds = Nanos(node.progress.time_ns).seconds();
        notes.extend(match node.ending {
            Ending::Finished => None,
            Ending::CutShort => Some(format!("The recording{of} was cut short. This covers its first {seconds:.1} s, up to the last whole chunk.")),
            Ending::Damaged => Some(format!("The recording{of} is cut short by a damaged chunk. This covers its first {seconds:.1} s.")),
        });
    }
    notes
}

/// Notes for every view.
pub(crate) fn general(run: &Run) -> Vec<String> {
    let mut notes = [cut_short(run), crate::nodes::notes(run)].concat();
    notes.extend(lost(
        run,
        |progress| progress.lost_tasks,
        "reports of forks and exits were lost, so some threads may be missing or misnamed",
    ));
    notes.extend(run.openmp.note());
    let launchers = launchers(run);
    if !launchers.is_empty() {
        notes.push(format!("Launchers are left out of the figures: {}.", launchers.join(", ")));
    }
    notes
}

/// Notes for the views that count samples.
pub(crate) fn sampling(run: &Run) -> Vec<String> {
    let mut notes = notices(run, NoticeKind::Sampling);
    notes.extend(lost(
        run,
        |progress| progress.lost_samples,
        "samples were lost because the profiler fell behind; a lower -F helps",
    ));
    let total: u64 = run.samples.iter().map(|samples| samples.count).sum();
    if total == 0 {
        notes.push(
            "There are no samples: no selected thread ran for as long as one sampling period."
                .into(),
        );
    }
    let mut reasons = BTreeMap::<_, u64>::new();
    for samples in &run.samples {
        why_incomplete(samples.completeness)
            .into_iter()
            .for_each(|reason| *reasons.entry(reason).or_default() += samples.count);
    }
    if !reasons.is_empty() {
        let incomplete = reasons.values().sum();
        let reasons: Vec<_> =
            reasons.iter().map(|(reason, count)| format!("{reason} ({count})")).collect();
        let share = percent(incomplete, total).unwrap_or_default();
        notes.push(format!(
            "{incomplete} of {total} stacks ({share:.2}%) are incomplete: {}.",
            reasons.join(", ")
        ));
    }
    notes.extend(run.unsampled_note());
    notes
}

/// Notes for the views that time calls.
pub(crate) fn tracing(run: &Run) -> Vec<String> {
    let mut notes = notices(run, NoticeKind::Tracing);
    notes.extend(lost(
        run,
        |progress| progress.lost_calls,
        "entries and exits were lost because the profiler fell behind, so call counts are too low",
    ));
    notes.extend(shedding(run));
    let bodies = notices(run, NoticeKind::BodyFoundLate).len();
    notes.extend((bodies > 0).then(|| {
        format!("OpenMP regions and tasks that got their probes only once they had run: {bodies}. Their first runs are not traced.")
    }));
    let late = notices(run, NoticeKind::AttachedLate);
    if !late.is_empty() {
        let processes = run
            .nodes
            .iter()
            .flat_map(|node| &node.notices)
            .filter(|notice| notice.kind() == NoticeKind::AttachedLate);
        let processes: BTreeSet<_> = processes
            .filter_map(|notice| notice.process)
            .filter(|&process| !run.processes[process as usize].selected_threads.is_empty())
            .collect();
        let (sets, count, all) = (late.join(", "), processes.len(), run.selected_processes().len());
        notes.push(format!("Probes ({sets}) were attached to running code in {count} of {all} processes: calls begun before that are missing or partial."));
    }
    notes
}

fn shedding(run: &Run) -> Option<String> {
    let each = shed(run).into_iter().map(|(function, shed)| {
        let first = shed.iter().map(|(_, time)| *time).min().unwrap_or_default().seconds();
        let from = match shed.as_slice() {
            [(process, _)] => process.title(),
            several => format!("{} processes", several.len()),
        };
        format!("{function} was shed at {first:.2} s in {from}")
    });
    let each: Vec<_> = each.collect();
    (!each.is_empty()).then(|| {
        format!("To keep within --overhead, {}. Later calls are only sampled.", each.join(", "))
    })
}

/// Notes for the views that need waits.
pub(crate) fn waiting(run: &Run) -> Vec<String> {
    let unrecorded = run
        .nodes
        .iter()
        .any(|node| !node.header.has_waits)
        .then(|| "Waits were not recorded, so sleeping threads are missing.".into());
    unrecorded
        .into_iter()
        .chain(lost(
            run,
            |progress| progress.lost_waits,
            "starts and ends of waits were lost because the profiler fell behind",
        ))
        .collect()
}

/// For each shed function, the selected processes that it was shed in, and when.
pub(crate) fn shed(run: &Run) -> BTreeMap<&str, Vec<(&Process, Nanos)>> {
    let mut shed = BTreeMap::<_, Vec<_>>::new();
    for notice in run
        .nodes
        .iter()
        .flat_map(|node| &node.notices)
        .filter(|notice| notice.kind() == NoticeKind::Shed)
    {
        let (process, time) =
            (notice.process.map(|process| &run.processes[process as usize]), Nanos(notice.time_ns));
        if let Some(process) = process.filter(|process| {
            !process.selected_threads.is_empty() && time < run.filter.window().end
        }) {
            shed.entry(notice.text.as_str()).or_default().push((process, time));
        }
    }
    shed
}

/// Why a stack stops short, in a few words.
pub(crate) fn why_incomplete(completeness: Completeness) -> Option<&'static str> {
    Some(match completeness {
        Completeness::Complete => return None,
        Completeness::TooDeep => "too many frames",
        Completeness::NoRule => "no unwind information",
        Completeness::UnsupportedRule => "unsupported unwind rule",
        Completeness::Unreadable => "stack not in memory",
        Completeness::BadAddress => "bad return address",
        Completeness::RulesNotLoaded => "unwind rules not loaded yet",
        Completeness::CopyTooShort => "larger than the stack copy",
        Completeness::Woke => "woke before it was read",
        Completeness::MappingsGone => "code unmapped before it was read",
    })
}

/// The names of the launchers, each once.
pub(crate) fn launchers(run: &Run) -> Vec<String> {
    let launchers = run.processes.iter().filter(|process| process.record.is_launcher);
    launchers
        .map(|process| process.record.name.clone())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn lost(run: &Run, count: fn(&Progress) -> u64, what: &str) -> Option<String> {
    let lost = run.nodes.iter().map(|node| count(&node.progress)).fold(0, u64::saturating_add);
    (lost > 0).then(|| format!("{lost} {what}."))
}

/// The distinct texts of the notices that concern the selection.
fn notices(run: &Run, kind: NoticeKind) -> Vec<String> {
    let is_selected = |process: u32| !run.processes[process as usize].selected_threads.is_empty();
    let notices = run.nodes.iter().flat_map(|node| &node.notices);
    let notices =
        notices.filter(|notice| notice.kind() == kind && notice.process.is_none_or(is_selected));
    notices.map(|notice| notice.text.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}
