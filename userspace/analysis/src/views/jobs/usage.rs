//! What each job of a run used on each node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bprof_recording::Nanos;

use super::Row;
use crate::category::Classifier;
use crate::views::categories::Shares;
use crate::{Category, Run};

/// One job on one node, or there all that is in no job.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Its figures.
    pub row: Row,
    /// The CPUs that it has there, or 0 if that is not known.
    pub cpus: u32,
    /// Its CPU time by category, whoever ran it.
    pub shares: Shares,
    /// The file names of the MPI, OpenMP, GPU and math libraries that its user maps.
    pub libraries: BTreeSet<(Category, Arc<str>)>,
    pub(super) node: usize,
}

/// By node and job.
pub fn usage(run: &Run) -> Vec<Usage> {
    let (classifier, mut shares) =
        (Classifier::new(run), vec![Shares::default(); run.processes.len()]);
    for samples in &run.samples {
        shares[run.threads[samples.thread].process]
            .add(classifier.of_stack(samples.stack), samples.ns);
    }
    let mut lives = vec![None; run.processes.len()];
    for (index, thread) in run.threads.iter().enumerate() {
        let life = run.life_of(index);
        let (start, end) = lives[thread.process].unwrap_or((life.start, life.end));
        lives[thread.process] = if life.is_empty() {
            lives[thread.process]
        } else {
            Some((start.min(life.start), end.max(life.end)))
        };
    }
    // The agent has a recording for each user in a job, and those of one host share an allocation.
    let mut hosts = BTreeMap::new();
    let allocations = run.nodes.iter().enumerate().map(|(index, node)| match node.header.is_part {
        true => *hosts.entry(&node.header.host).or_insert(index),
        false => index,
    });
    let allocations: Vec<usize> = allocations.collect();
    // Anybody can put a job's id in their environment, so it counts only for a job that has no cgroup.
    let jobs = run
        .processes
        .iter()
        .filter_map(|process| Some((allocations[process.node], process.record.job.as_ref()?)));
    let confined: BTreeSet<_> =
        jobs.filter(|(_, job)| job.is_from_cgroup).map(|(node, job)| (node, &job.id)).collect();
    let mut members = BTreeMap::<_, Vec<usize>>::new();
    for (index, process) in
        run.processes.iter().enumerate().filter(|(index, _)| lives[*index].is_some())
    {
        let node = allocations[process.node];
        let job = process
            .record
            .job
            .as_ref()
            .filter(|job| job.is_from_cgroup || !confined.contains(&(node, &job.id)));
        members.entry((node, job.map(|job| &job.id))).or_default().push(index);
    }
    let each = members.into_iter().map(|((node, id), members)| {
        let processes =
            || members.iter().map(|&index| &run.processes[index]).filter(|_| id.is_some());
        let records = || processes().map(|process| &process.record);
        let owner = processes().min_by_key(|process| process.record.uid.is_none_or(|uid| uid == 0));
        let (node, owner) = (owner.map_or(node, |owner| owner.node), owner.map(|it| &it.record));
        let cpus =
            records().filter_map(|record| Some(record.job.as_ref()?.cpus)).max().unwrap_or(0);
        let (start, end) = members
            .iter()
            .filter_map(|&index| lives[index])
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or_default();
        let uid = owner.and_then(|owner| owner.uid);
        let (own, others): (Vec<usize>, Vec<usize>) = members.iter().partition(|&&index| {
            let of_process = run.processes[index].record.uid;
            of_process.zip(uid).is_none_or(|(of_process, uid)| of_process == uid)
        });
        let [mut sum, of_others] = [&own, &others].map(|members| {
            let mut sum = Shares::default();
            members.iter().for_each(|&index| sum.merge(shares[index]));
            sum
        });
        let header = run.header(node);
        let (mpi_s, omp_wait_s) = (sum.seconds(Category::Mpi), sum.seconds(Category::Omp));
        let first_s = run
            .nodes
            .iter()
            .map(|node| Nanos(node.header.started_unix_ns))
            .min()
            .unwrap_or_default()
            .seconds();
        let unrecorded_s = run.nodes[node].unrecorded_within(&(start..end));
        let before_s = run.filter.from.map_or(run.nodes[node].unrecorded_at_start(), |_| 0.0);
        let mut row = Row {
            job: id.cloned(),
            user: owner.map(|owner| owner.user.clone()),
            account: records()
                .filter_map(|record| Some(&record.job.as_ref()?.account))
                .find(|account| !account.is_empty())
                .cloned(),
            allocated_s: (cpus > 0)
                .then(|| f64::from(cpus) * (end.since(start).seconds() - unrecorded_s).max(0.0)),
            uncovered_s: before_s + unrecorded_s,
            useful_s: (Nanos(sum.total_ns()).seconds() - mpi_s - omp_wait_s).max(0.0),
            mpi_s,
            omp_wait_s,
            uid,
            other_users_s: Nanos(of_others.total_ns()).seconds(),
            jobs: 1,
            hosts: [header.host.clone()].into(),
            start_unix_s: first_s + start.seconds(),
            end_unix_s: first_s + end.seconds(),
            ..Row::default()
        };
        row.settle();
        sum.merge(of_others);
        let modules = own.iter().flat_map(|&index| &run.processes[index].modules);
        let libraries =
            modules.map(|&module| (classifier.of_module(module), run.modules[module].name.clone()));
        let libraries = libraries
            .filter(|(category, _)| category.is_runtime() || *category == Category::Math)
            .collect();
        Usage { row, cpus, shares: sum, libraries, node }
    });
    each.collect()
}
