//! Narrows a run to the threads that its filter selects.

use bprof_recording::Nanos;

use super::{Error, Filter, Process, Run};

/// Marks the selected threads, and drops what was counted of the others.
pub(super) fn apply(run: &mut Run) -> Result<(), Error> {
    let Run { filter, processes, threads, .. } = run;
    for (index, thread) in threads.iter_mut().enumerate() {
        let owner = &mut processes[thread.process];
        thread.is_selected = !owner.record.is_launcher
            && admits(&filter.worlds, world_number(owner))
            && admits(&filter.ranks, owner.record.rank)
            && [thread.number, thread.record.tid]
                .iter()
                .any(|&id| admits(&filter.threads, Some(id)));
        owner.selected_threads.extend(thread.is_selected.then_some(index));
    }
    run.samples.retain(|samples| threads[samples.thread].is_selected);
    run.waits.retain(|waits| threads[waits.thread].is_selected);
    run.counts.retain(|count| threads[count.thread].is_selected);
    problem(run).map_or(Ok(()), |problem| Err(Error::NothingSelected(problem)))
}

fn admits(wanted: &[u32], number: Option<u32>) -> bool {
    wanted.is_empty() || number.is_some_and(|number| wanted.contains(&number))
}

/// A run's only world is world 0.
fn world_number(process: &Process) -> Option<u32> {
    process.record.rank.map(|_| process.world.number().unwrap_or(0))
}

fn problem(run: &Run) -> Option<String> {
    let filter = &run.filter;
    if let Some(world) = filter.worlds.iter().find(|&&world| world as usize >= run.world_count) {
        return Some(match run.world_count {
            0 => "no process of the run has an MPI rank; leave out --world".into(),
            1 => format!("the run has no world {world}, as it has only one; leave out --world"),
            count => format!(
                "the run has no world {world}; `--view worlds` lists its worlds, 0 to {}",
                count - 1
            ),
        });
    }
    let in_worlds = run.processes.iter().filter(|it| admits(&filter.worlds, world_number(it)));
    let ranks = || in_worlds.clone().filter_map(|process| process.record.rank);
    if let Some(rank) = filter.ranks.iter().find(|&&rank| !ranks().any(|known| known == rank)) {
        let whole = if filter.worlds.is_empty() { "the run" } else { "that world" };
        return Some(match ranks().min().zip(ranks().max()) {
            Some((first, last)) => {
                format!("{whole} has no rank {rank}; its ranks are between {first} and {last}")
            }
            None => "no process of the run has an MPI rank; leave out --rank".into(),
        });
    }
    if !filter.threads.is_empty() && !run.threads.iter().any(|thread| thread.is_selected) {
        let hint = "`--view categories` lists each thread's number and tid";
        return Some(format!("the run has no such thread; {hint}"));
    }
    (run.duration() == Nanos(0) && filter.window() != Filter::default().window()).then(|| {
        let recorded = run.nodes.iter().map(|node| Nanos(node.progress.time_ns)).max();
        let seconds = recorded.unwrap_or_default().seconds();
        format!("--from and --to leave no time; the run goes from 0 to {seconds:.2} s")
    })
}
