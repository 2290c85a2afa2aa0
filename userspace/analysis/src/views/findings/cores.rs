//! The finding that threads have too few CPUs.

use std::collections::BTreeMap;

use super::change::Change;
use super::{Candidate, Facts};
use crate::Run;
use crate::teams::Member;

/// Threads that want this many times the CPUs that they may use are crowded.
pub(super) const CROWDED: f64 = 1.25;

/// A thread's node, and the mask of the CPUs that it may use there.
pub(super) fn pool_of(run: &Run, thread: usize) -> (usize, &[u8]) {
    (run.process_of(thread).node, &run.threads[thread].record.allowed_cpus)
}

/// The mask of the CPUs that any of `threads` may use.
pub(super) fn allowed(run: &Run, threads: impl IntoIterator<Item = usize>) -> Vec<u8> {
    let mut all = Vec::new();
    for (_, mask) in threads.into_iter().map(|thread| pool_of(run, thread)) {
        all.resize(all.len().max(mask.len()), 0);
        all.iter_mut().zip(mask).for_each(|(all, own)| *all |= own);
    }
    all
}

pub(super) fn count(mask: &[u8]) -> usize {
    mask.iter().map(|byte| byte.count_ones() as usize).sum()
}

/// The CPUs of a node, or 0 if they were not recorded.
pub(super) fn of_node(run: &Run, node: usize) -> usize {
    run.header(node).machine.as_ref().map_or(0, |machine| machine.cpus as usize)
}

pub(super) fn crowding<'a>(facts: &Facts<'a>) -> Option<Candidate<'a>> {
    let (run, mut pools) = (facts.run, BTreeMap::<_, Vec<&Member>>::new());
    facts.members().for_each(|it| pools.entry(pool_of(run, it.thread)).or_default().push(it));
    let crowded = pools.iter().filter_map(|(&(node, mask), members)| {
        let runnable: f64 = members.iter().map(|member| member.runnable).sum();
        let (threads, cpus) = (at_once(run, members), count(mask));
        (cpus > 0 && threads > cpus).then(|| (runnable / cpus as f64, node, mask, members, threads))
    });
    let (runnable, node, mask, members, threads) = crowded.max_by(|a, b| a.0.total_cmp(&b.0))?;
    if !facts.is_notable(runnable) {
        return None;
    }
    let (host, cpus, all) = (&run.header(node).host, count(mask), of_node(run, node));
    let evidence = format!(
        "On {host} they were ready to run but had no CPU for {:.2} s in all, and for {:.2} s of that \
         they had work. The node has {all} CPUs.",
        runnable * cpus as f64,
        members.iter().map(|member| member.delayed).sum::<f64>()
    );
    let on_node: Vec<_> = facts.members().filter(|it| pool_of(run, it.thread).0 == node).collect();
    let (used, node_threads) =
        (count(&allowed(run, on_node.iter().map(|it| it.thread))), at_once(run, &on_node));
    // Other pinning is no help on a node whose CPUs are all taken.
    Some(if cpus < all && (used < all || node_threads <= all) {
        let first = (0..mask.len() * 8).find(|cpu| mask[cpu / 8] >> (cpu % 8) & 1 == 1)?;
        let allowed = if cpus == 1 { format!("CPU {first}") } else { format!("{cpus} CPUs") };
        Candidate {
            kind: "bad_pinning",
            world: run.no_world(),
            finding: format!("{threads} busy threads are pinned to {allowed}, and take turns."),
            evidence,
            next_step: "Give each thread a core: mpirun --map-by slot:PE=THREADS, or srun \
                        --cpus-per-task; check OMP_PLACES and taskset too."
                .into(),
            change: Change::AddCpus { is_within_node: true },
        }
    } else {
        Candidate {
            kind: "oversubscription",
            world: run.no_world(),
            finding: format!("There are more busy threads than CPUs: {node_threads} on {used}."),
            evidence,
            next_step: "Run with a core for each thread, which the gain assumes. Fewer threads or \
                        ranks on the same cores save only what the waiting ones spin away."
                .into(),
            change: Change::AddCpus { is_within_node: false },
        }
    })
}

/// The most of `members` that were alive together.
fn at_once(run: &Run, members: &[&Member]) -> usize {
    run.most_alive(members.iter().map(|member| member.thread))
}
