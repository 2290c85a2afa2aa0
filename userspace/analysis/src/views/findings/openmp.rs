//! Findings about OpenMP.

use std::collections::BTreeMap;

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use super::{Facts, Row};
use crate::Category;
use crate::openmp::Measures;
use crate::views::openmp;

const BALANCED: f64 = 0.8;
/// With more waiting for a CPU than this, a region's single runs show the scheduler and not the program.
const CROWDED: f64 = 0.05;
const NOTABLE_SERIAL_PCT: f64 = 10.0;

pub(super) fn imbalance(facts: &Facts<'_>, measures: &Measures) -> Vec<Row> {
    let members: FxHashMap<_, _> =
        facts.teams.members().map(|member| (member.thread, member)).collect();
    let is_crowded = members.values().any(|member| member.runnable > CROWDED * facts.teams.elapsed);
    let findings = openmp::regions(facts.run, measures).into_iter().filter_map(|(row, shares)| {
        let mut works = BTreeMap::<usize, Vec<f64>>::new();
        for (thread, share) in &shares {
            let on_cpu = members
                .get(thread)
                .filter(|member| member.delayed > 0.0)
                .map_or(1.0, |member| member.useful / member.outside());
            works.entry(facts.run.threads[*thread].process).or_default().push(share.work * on_cpu);
        }
        let mean: f64 =
            works.values().map(|team| team.iter().sum::<f64>() / team.len() as f64).sum();
        let most: f64 = works.values().map(|team| team.iter().copied().fold(0.0, f64::max)).sum();
        let balance = Some(if is_crowded { mean / most } else { row.load_balance? })
            .filter(|&balance| balance > 0.0 && balance < BALANCED)?;
        let place =
            row.file.as_ref().zip(row.line).map(|(file, line)| {
                format!(" ({}:{line})", file.rsplit('/').next().unwrap_or(file))
            });
        Some(Row {
            kind: "openmp_imbalance",
            finding: format!(
                "The threads have unequal work in the parallel region in {}{}.",
                row.region,
                place.unwrap_or_default()
            ),
            evidence: format!(
                "Its load balance is {balance:.2} on {} threads, which wait for {:.2} s and work \
                 for {:.2} s in it.",
                row.threads, row.wait_s, row.work_s
            ),
            next_step: "Try schedule(dynamic) or schedule(guided); `--view openmp --per-thread` \
                        shows who waits."
                .into(),
            potential_pct: facts.percent_each(mean / balance - mean),
        })
    });
    findings.collect()
}

pub(super) fn serial_code(facts: &Facts<'_>) -> Option<Row> {
    let Facts { run, classifier, teams } = facts;
    let parallel = teams.teams.iter().filter(|team| {
        team.members.len() > 1 && team.members.iter().any(|member| member.openmp > 0.0)
    });
    let leaders: FxHashMap<_, _> =
        parallel.map(|team| (team.members[0].thread, team.members.len() as f64)).collect();
    let (mut serial_s, mut gain_s, mut functions) = (0.0, 0.0, BTreeMap::<_, u64>::new());
    for samples in run.samples.iter().filter(|samples| leaders.contains_key(&samples.thread)) {
        let mut frames = run.locations_of(samples.stack);
        let own = frames.clone().find(|location| classifier.of_frame(location) == Category::Binary);
        if samples.completeness == bprof_recording::Completeness::Complete
            && !frames.any(|location| classifier.of_frame(location).is_runtime())
        {
            serial_s += Nanos(samples.ns).seconds();
            gain_s += Nanos(samples.ns).seconds() * (1.0 - 1.0 / leaders[&samples.thread]);
            own.into_iter()
                .for_each(|own| *functions.entry(own.function()).or_default() += samples.ns);
        }
    }
    let (function, ns) = functions.into_iter().max_by_key(|&(_, ns)| ns)?;
    (facts.percent_each(serial_s) >= NOTABLE_SERIAL_PCT).then(|| Row {
        kind: "serial_code",
        finding: format!(
            "Serial code keeps OpenMP's other threads idle, most of all in {function}."
        ),
        evidence: format!(
            "The main thread works outside parallel regions for {:.0}% of the run, and {:.0}% of \
             that is in this function.",
            facts.percent_each(serial_s),
            100.0 * Nanos(ns).seconds() / serial_s
        ),
        next_step: "Parallelize it, or run with more ranks and fewer threads.".into(),
        potential_pct: facts.percent_each(gain_s),
    })
}
