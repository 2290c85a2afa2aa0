//! Findings about waiting for a GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bprof_recording::Nanos;

use super::activity::Activity;
use super::change::{Change, Portion};
use super::{Candidate, Facts};
use crate::gpu::Ledger;
use crate::views::gpu::{self, Kind};
use crate::{Error, Run, notes};

/// A node, the variables that say which of its devices a process sees, and the number of one of those.
type Device<'a> = (usize, Vec<&'a String>, Option<i64>);

/// The host's waiting shrinks if its own work overlaps the GPU's, and if the GPU's work gets faster.
pub(super) fn waiting<'a>(facts: &'a Facts<'a>) -> Result<Vec<Candidate<'a>>, Error> {
    let (run, ledger) = (facts.run, Ledger::of(facts.run)?);
    let rows = gpu::of_ledger(run, &ledger).rows;
    let waits = rows.iter().filter(|row| {
        row.kind == Kind::Sync || (row.kind == Kind::Copy && !row.call.contains("Async"))
    });
    let waited: f64 = waits.clone().map(|row| row.host_s).sum();
    let worst = waits.max_by(|a, b| a.host_s.total_cmp(&b.host_s));
    let Some(worst) = worst.filter(|_| facts.is_notable(waited)) else { return Ok(Vec::new()) };

    let in_runtime =
        || Portion::of(move |stack, state| facts.activities.of(stack, state).0 == Activity::Gpu);
    let (totals, mut by_process) = (in_runtime().totals(run), BTreeMap::<usize, f64>::new());
    for (&(thread, _), &seconds) in &totals {
        let longest = by_process.entry(run.threads[thread].process).or_default();
        *longest = longest.max(seconds);
    }
    let share = (waited / totals.values().sum::<f64>()).min(1.0);
    let idle = idle_times(run, &ledger);
    let overlapped = in_runtime().with_shares(&totals, |thread, _| {
        let process = run.threads[thread].process;
        idle.get(&process).map_or(0.0, |idle| (idle / by_process[&process]).min(share))
    });
    let waits = format!("{} calls of {} take {:.2} s", worst.count, worst.call, worst.host_s);
    let mut candidates = vec![Candidate {
        kind: "gpu_wait",
        world: run.no_world(),
        finding: format!(
            "The host and the GPU work in turns. The host waits most in {}.",
            worst.call
        ),
        evidence: format!(
            "{waits}, and between its first and its last work a GPU has none for {:.2} s or more.",
            idle.values().copied().fold(0.0, f64::max)
        ),
        next_step: "Do the host's work while kernels run: launch earlier, synchronize later, and \
                    copy asynchronously."
            .into(),
        change: Change::Remove(overlapped),
    }];
    let on_device = rows.iter().filter_map(|row| Some((row.device_s?, &row.name)));
    candidates.extend(on_device.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| Candidate {
        kind: "gpu_bound",
        world: run.no_world(),
        finding: format!("The host waits for the GPU's work, of which {name} may take longest."),
        evidence: format!(
            "{waits}. The gain assumes that all kernels and copies run twice as fast."
        ),
        next_step: "Tune the kernels and copies that `--view gpu` lists first.".into(),
        change: Change::Remove(in_runtime().with_shares(&totals, |_, _| share / 2.0)),
    }));
    Ok(candidates)
}

/// For each process, how long the busiest of its devices surely had no work from any process.
fn idle_times(run: &Run, ledger: &Ledger<'_>) -> BTreeMap<usize, f64> {
    let mut devices = BTreeMap::<Device<'_>, (Vec<Range<Nanos>>, BTreeSet<usize>)>::new();
    let mut streams = BTreeMap::<usize, Vec<Range<Nanos>>>::new();
    ledger
        .selected_works()
        .for_each(|(_, it)| streams.entry(it.stream).or_default().push(it.start..it.end));
    for (stream, works) in streams {
        let stream = &ledger.queues.streams[stream];
        let process = &run.processes[stream.process];
        let visible =
            process.record.environment.iter().filter(|it| it.contains("_VISIBLE_DEVICES="));
        let device = (process.node, visible.collect(), stream.device.number());
        let (all, processes) = devices.entry(device).or_default();
        all.extend(works);
        processes.insert(stream.process);
    }
    // Once launches are shed, a device has work that we do not see.
    let is_gpus =
        |name| run.functions.iter().any(|it| it.name == name && it.set.starts_with("gpu"));
    let shed = notes::shed(run).into_iter().filter(|&(name, _)| is_gpus(name));
    let seen_until = shed.flat_map(|(_, shed)| shed).map(|(_, time)| time).min();
    let mut times = BTreeMap::new();
    for (mut works, processes) in devices.into_values() {
        works.retain(|work| seen_until.is_none_or(|until| work.start < until));
        works.sort_by_key(|work| work.start);
        let (mut idle, mut busy_until) = (0.0, works.first().map_or(Nanos(0), |work| work.start));
        for work in works {
            idle += work.start.since(busy_until).seconds();
            busy_until = busy_until.max(work.end);
        }
        for process in processes {
            let least = times.entry(process).or_insert(idle);
            *least = idle.min(*least);
        }
    }
    times
}
