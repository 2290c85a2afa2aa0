//! What to know of a run's nodes and worlds: which are missing, and how well their clocks agree.

use std::collections::{BTreeMap, BTreeSet};

use bprof_recording::Job;

use crate::{Run, World};

/// Several times the largest machine. A list comes from a job's environment, which its user can set.
const MAX_HOSTS: usize = 1 << 16;
const MAX_COMPONENTS: usize = 16;
const MAX_LISTED: usize = 20;

/// The names that a list of Slurm's, such as `n[01-03,7],login`, stands for, unless it is malformed or too long.
pub fn expand_hosts(list: &str) -> Option<Vec<String>> {
    let (mut hosts, mut names, mut rest) = (Vec::new(), vec![String::new()], list);
    loop {
        let (text, after) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        (names[0].len() + text.len() <= 255).then_some(())?;
        names.iter_mut().for_each(|name| *name += text);
        let Some(within) = after.strip_prefix('[') else {
            hosts.extend(
                std::mem::replace(&mut names, vec![String::new()])
                    .into_iter()
                    .filter(|name| !name.is_empty()),
            );
            match after.strip_prefix(',') {
                Some(next) => rest = next,
                None => return Some(hosts),
            }
            continue;
        };
        let (ranges, mut longer);
        ((ranges, rest), longer) = (within.split_once(']')?, Vec::new());
        for name in &names {
            for range in ranges.split(',') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let (numbers, width) =
                    (first.parse::<u32>().ok()?..=last.parse().ok()?, first.len());
                (!numbers.is_empty()
                    && width <= 10
                    && hosts.len() + longer.len() + numbers.size_hint().0 <= MAX_HOSTS)
                    .then_some(())?;
                longer.extend(numbers.map(|number| format!("{name}{number:0width$}")));
            }
        }
        names = longer;
    }
}

pub(crate) fn notes(run: &Run) -> Vec<String> {
    let missing = missing_nodes(run).map_or_else(|| missing_ranks(run), |note| vec![note]);
    worlds(run).into_iter().chain(missing).chain(clocks(run)).collect()
}

/// Each once. The agent's parts of two jobs on one host are two entries of [`Run::nodes`].
pub(crate) fn hosts(run: &Run) -> Vec<String> {
    let (hosts, mut seen) = (run.nodes.iter().map(|node| &node.header.host), BTreeSet::new());
    hosts.filter(|&host| seen.insert(host)).cloned().collect()
}

fn worlds(run: &Run) -> Option<String> {
    (run.world_count > 1 && run.filter.worlds.len() != 1).then(|| {
        format!(
            "The run has {} MPI worlds, each with ranks of its own. A figure that names no world is over all of them. `--view worlds` lists them, and --world N selects one.",
            run.world_count
        )
    })
}

/// The id that all components of a heterogeneous job share, or that of any other job.
pub(crate) fn whole_job(job: &Job) -> &str {
    if job.leader.is_empty() { &job.id } else { &job.leader }
}

fn missing_nodes(run: &Run) -> Option<String> {
    let jobs = || {
        run.processes
            .iter()
            .filter_map(|process| process.record.job.as_ref())
            .filter(|job| !job.nodes.is_empty())
    };
    let id = jobs().next().map(whole_job).filter(|&id| jobs().all(|job| whole_job(job) == id))?;
    // Each component of a heterogeneous job has nodes of its own.
    let components: BTreeMap<_, _> = jobs().rev().map(|job| (&job.id, &job.nodes)).collect();
    let own = run.nodes.iter().flat_map(|node| {
        [node.header.node.as_str(), node.header.host.split('.').next().unwrap_or_default()]
    });
    let present: BTreeSet<_> = own.chain(jobs().map(|job| job.node.as_str())).collect();
    let lists = components.into_values().take(MAX_COMPONENTS).map(|list| expand_hosts(list));
    let mut all = lists.collect::<Option<Vec<_>>>()?.concat();
    let mut seen = BTreeSet::new();
    all.retain(|host| seen.insert(host.clone()));
    let missing: Vec<_> =
        all.iter().filter(|host| !present.contains(host.as_str())).cloned().collect();
    (!missing.is_empty()).then(|| {
        format!(
            "Job {id} has {} nodes, and there is no recording of {}.",
            all.len(),
            listed(&missing)
        )
    })
}

fn missing_ranks(run: &Run) -> Vec<String> {
    const MAX_NOTES: usize = 3;
    let mut worlds = BTreeMap::<_, BTreeSet<_>>::new();
    let has_hosts = hosts(run).len() > 1;
    for process in run.processes.iter().filter(|_| has_hosts) {
        if let Some((rank, size)) = process.record.rank.zip(process.record.world_size) {
            worlds.entry((process.world, size)).or_default().extend((rank < size).then_some(rank));
        }
    }
    let selected = run.worlds();
    worlds.retain(|(world, _), _| selected.binary_search(world).is_ok());
    let mut each = worlds.into_iter().filter_map(|((world, size), ranks)| gaps(world, size, ranks));
    let mut notes: Vec<_> = each.by_ref().take(MAX_NOTES).collect();
    let more = each.count();
    notes.extend((more > 0).then(|| format!("Ranks of {more} more worlds are in no recording.")));
    notes
}

fn gaps(world: World, size: u32, present: BTreeSet<u32>) -> Option<String> {
    let (mut missing, mut next) = (Vec::new(), 0);
    for rank in present.into_iter().chain([size]) {
        missing.extend((rank > next).then(|| {
            if rank - next == 1 { next.to_string() } else { format!("{next}-{}", rank - 1) }
        }));
        next = rank.saturating_add(1);
    }
    (!missing.is_empty()).then(|| {
        format!(
            "Of {size} ranks{}, these are in no recording, so a node may be missing: {}.",
            world.suffix(),
            listed(&missing)
        )
    })
}

fn listed(names: &[String]) -> String {
    let more = names
        .len()
        .checked_sub(MAX_LISTED)
        .filter(|&more| more > 0)
        .map(|more| format!(" and {more} more"));
    names[..names.len().min(MAX_LISTED)].join(", ") + &more.unwrap_or_default()
}

fn clocks(run: &Run) -> Option<String> {
    hosts(run).get(1)?;
    let clocks: Option<Vec<_>> = run.nodes.iter().map(|node| node.header.clock.as_ref()).collect();
    let Some(mut clocks) =
        clocks.filter(|clocks| clocks.iter().all(|clock| clock.reference == clocks[0].reference))
    else {
        return Some("The nodes are aligned by their wall clocks, whose error is unknown.".into());
    };
    clocks.sort_by_key(|clock| std::cmp::Reverse(clock.error_ns));
    let (milliseconds, reference) =
        (clocks[0].error_ns.saturating_add(clocks[1].error_ns) as f64 / 1e6, &clocks[0].reference);
    Some(format!(
        "The nodes' clocks are aligned to {reference}: at the start, any two agree within {milliseconds:.3} ms. Later drift is not corrected."
    ))
}

#[cfg(test)]
mod tests {
    use super::expand_hosts;

    /// The answers are those of `scontrol show hostnames`.
    #[test]
    fn a_list_of_hosts_expands_as_slurm_has_it() {
        assert_eq!(
            expand_hosts("n[08-10,7],login,r[1-2]c[0,5]").unwrap(),
            ["n08", "n09", "n10", "n7", "login", "r1c0", "r1c5", "r2c0", "r2c5"]
        );
        for bad in ["n[1-", "n[3-1]", "n[a]", "n[0-4000000000]", "a[0-999]b[0-999]"] {
            assert_eq!(expand_hosts(bad), None, "{bad}");
        }
    }
}
