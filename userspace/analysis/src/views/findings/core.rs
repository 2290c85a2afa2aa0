//! Findings about how threads use their cores.

use std::collections::BTreeMap;

use super::{Facts, Row};
use crate::teams::Member;
use crate::views::functions;

/// Threads that want this many times the CPUs that they may use are crowded.
const CROWDED: f64 = 1.25;
const HOT_PCT: f64 = 15.0;
const SCALAR_PCT: f64 = 80.0;
const LEAST_INSTRUCTIONS: u32 = 2;

pub(super) fn crowding(facts: &Facts<'_>) -> Option<Row> {
    let (run, mut groups) = (facts.run, BTreeMap::<_, Vec<&Member>>::new());
    for member in facts.teams.members() {
        groups
            .entry((
                run.process_of(member.thread).node,
                &run.threads[member.thread].record.allowed_cpus,
            ))
            .or_default()
            .push(member);
    }
    let crowded = groups.into_iter().filter_map(|((node, mask), members)| {
        let cpus: Vec<_> =
            (0..mask.len() * 8).filter(|cpu| mask[cpu / 8] >> (cpu % 8) & 1 == 1).collect();
        let (cpu, runnable) = members.iter().fold((0.0, 0.0), |(cpu, runnable), member| {
            (cpu + member.cpu, runnable + member.runnable)
        });
        let demand = (cpu + runnable) / facts.teams.elapsed / cpus.len() as f64;
        (!cpus.is_empty() && members.len() > cpus.len() && demand > CROWDED).then_some((
            demand,
            node,
            cpus,
            members.len(),
            runnable,
        ))
    });
    let (demand, node, cpus, threads, runnable) = crowded.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let header = run.header(node);
    let all = header.machine.as_ref().map_or(0, |machine| machine.cpus as usize);
    let (host, allowed) = (
        &header.host,
        if let [cpu] = cpus[..] { format!("CPU {cpu}") } else { format!("{} CPUs", cpus.len()) },
    );
    let evidence = format!(
        "On {host} they were ready to run but had no CPU for {runnable:.2} s in all. The node has {all} CPUs."
    );
    let potential_pct = 100.0 * (1.0 - 1.0 / demand);
    Some(if cpus.len() < all {
        let finding = format!("{threads} busy threads are pinned to {allowed}, and take turns.");
        let next_step = "Give each thread a core: mpirun --map-by slot:PE=THREADS, or srun --cpus-per-task; check OMP_PLACES and taskset too.".into();
        Row { kind: "bad_pinning", finding, evidence, potential_pct, next_step }
    } else {
        let finding = format!("There are more busy threads than cores: {threads} on {allowed}.");
        let next_step = "Lower OMP_NUM_THREADS or the ranks on each node, or ask for more cores, which the gain assumes.".into();
        Row { kind: "oversubscription", finding, evidence, potential_pct, next_step }
    })
}

pub(super) fn scalar_loops(facts: &Facts<'_>, functions: &[functions::Row]) -> Vec<Row> {
    let hot = functions.iter().filter(|row| {
        row.coverage_pct >= HOT_PCT && row.categories.contains_key(&crate::Category::Binary)
    });
    let scalar = hot.filter(|row| {
        row.scalar_pct >= Some(SCALAR_PCT) && row.fp_instructions >= Some(LEAST_INSTRUCTIONS)
    });
    let findings = scalar.map(|row| Row {
        kind: "scalar_loop",
        finding: format!("A hot loop in {} is not vectorized.", row.function),
        evidence: format!(
            "{} has {:.0}% of the CPU time, and {:.0}% of its {} floating-point instructions are scalar. The gain assumes twice the speed.",
            row.name,
            row.coverage_pct,
            row.scalar_pct.unwrap_or_default(),
            row.fp_instructions.unwrap_or_default()
        ),
        next_step: "Build with -O3 -march=native, and ask the compiler what stops it: -fopt-info-vec-missed, or clang's -Rpass-analysis=loop-vectorize.".into(),
        potential_pct: facts.percent(row.inclusive_wall_s / 2.0),
    });
    findings.collect()
}
