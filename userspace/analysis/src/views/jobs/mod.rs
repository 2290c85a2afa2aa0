//! Allocated against useful core time, by job, user or account.

mod coverage;
pub mod ledger;
mod usage;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Table;
use crate::Run;
pub use usage::{Usage, usage};

const METHOD: &str = "Times are core time, estimated from samples. Useful is CPU time outside MPI and OpenMP's runtime, and idle is the rest of the allocation.";

/// A shorter time would be printed as 0.0.
const NOTABLE_S: f64 = 0.05;

/// What a row sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    /// The nodes and hours of a job.
    Job,
    /// The jobs of a user.
    User,
    /// The jobs of an account.
    Account,
}

/// One job, user or account. Times are seconds of one core.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    /// The job's id, unless the row has several.
    pub job: Option<String>,
    /// Its user, likewise.
    pub user: Option<String>,
    /// Its account, likewise.
    pub account: Option<String>,
    /// Its CPUs, times the time that it had a process on their node.
    pub allocated_s: Option<f64>,
    /// The CPU time of its user outside the two runtimes.
    pub useful_s: f64,
    /// CPU time in MPI.
    pub mpi_s: f64,
    /// CPU time in OpenMP's runtime, which is mostly spinning.
    pub omp_wait_s: f64,
    /// Allocated time in which no thread ran.
    pub idle_s: Option<f64>,
    /// The share of the allocation that was not useful.
    pub wasted_pct: Option<f64>,
    /// How many jobs it sums.
    pub jobs: usize,
    /// The nodes that they were seen on.
    pub hosts: BTreeSet<String>,
    /// When the first was first seen, in seconds since 1970.
    pub start_unix_s: f64,
    /// When the last was last seen.
    pub end_unix_s: f64,
    /// What to give `report` for the job, or for the one of them that wasted most.
    pub recording: Option<String>,
    /// The number of `user`. It is 0 if only root has run anything in the job, on that user's behalf.
    pub uid: Option<u32>,
    /// The CPU time of other users in the job, such as that of Slurm's own processes.
    pub other_users_s: f64,
    /// The wall time, summed over its nodes, for which it is known to have run and that is in no other figure.
    pub uncovered_s: f64,
}

impl Row {
    /// Adds another time or node of the same job.
    pub fn add(&mut self, other: &Self) {
        if self.jobs == 0 {
            *self = other.clone();
            return self.settle();
        }
        let mut other = other.clone();
        if !self.has_user_of(&other) {
            // Before its tasks start, and on a node where it runs nothing, a job has only Slurm's own processes.
            if self.is_roots() {
                std::mem::swap(self, &mut other);
            }
            other = Self {
                other_users_s: other.cpu_s(),
                useful_s: 0.0,
                mpi_s: 0.0,
                omp_wait_s: 0.0,
                recording: None,
                ..other
            };
        }
        self.account = self.account.take().or(other.account.take());
        self.recording = self.recording.take().or(other.recording.take());
        self.add_figures(&other);
    }

    /// A row has no `uid` if it comes from a file that lacks the key.
    fn has_user_of(&self, other: &Self) -> bool {
        self.uid.zip(other.uid).map_or(self.user == other.user, |(own, others)| own == others)
    }

    fn is_roots(&self) -> bool {
        self.uid.map_or(self.user.as_deref() == Some("root"), |uid| uid == 0)
    }

    /// The CPU time of all users.
    fn cpu_s(&self) -> f64 {
        self.useful_s + self.mpi_s + self.omp_wait_s + self.other_users_s
    }

    fn add_figures(&mut self, other: &Self) {
        self.allocated_s =
            self.allocated_s.into_iter().chain(other.allocated_s).reduce(|a, b| a + b);
        self.useful_s += other.useful_s;
        self.mpi_s += other.mpi_s;
        self.omp_wait_s += other.omp_wait_s;
        self.other_users_s += other.other_users_s;
        self.uncovered_s += other.uncovered_s;
        self.hosts.extend(other.hosts.iter().cloned());
        self.start_unix_s = self.start_unix_s.min(other.start_unix_s);
        self.end_unix_s = self.end_unix_s.max(other.end_unix_s);
        self.settle();
    }

    fn settle(&mut self) {
        self.idle_s = self.allocated_s.map(|all| (all - self.cpu_s()).max(0.0));
        self.wasted_pct = self
            .allocated_s
            .filter(|&all| all > 0.0)
            .map(|all| (100.0 * (1.0 - self.useful_s / all)).max(0.0));
    }

    fn wasted_s(&self) -> f64 {
        self.mpi_s + self.omp_wait_s + self.other_users_s + self.idle_s.unwrap_or_default()
    }
}

/// The jobs of a recording, the most wasteful first.
pub fn compute(run: &Run, since_unix_s: f64, by: By) -> Table<Row> {
    let rows = usage(run)
        .into_iter()
        .filter(|usage| usage.row.job.is_some() && usage.row.end_unix_s >= since_unix_s);
    let rows = rows.map(|usage| Row {
        recording: Some(run.nodes[usage.node].path().display().to_string()),
        ..usage.row
    });
    ranked(rows, by, run.sampling_notes())
}

/// Sums rows that are each a part of one job.
pub fn ranked(parts: impl IntoIterator<Item = Row>, by: By, mut notes: Vec<String>) -> Table<Row> {
    let mut jobs = BTreeMap::<_, Row>::new();
    parts.into_iter().for_each(|part| jobs.entry(part.job.clone()).or_default().add(&part));
    let worst_first = |mut rows: Vec<Row>| {
        rows.sort_by(|a, b| b.wasted_s().total_cmp(&a.wasted_s()));
        rows
    };
    let jobs = worst_first(jobs.into_values().collect());
    let unknown = jobs.iter().filter(|job| job.allocated_s.is_none()).count();
    notes.push(METHOD.into());
    notes.extend((unknown > 0).then(|| format!("The CPUs of {unknown} jobs are in neither their cgroup nor their environment, so their allocation is n/a and in no sum.")));
    let of_others: f64 = jobs.iter().map(|job| job.other_users_s).sum();
    notes.extend((of_others >= NOTABLE_S).then(|| format!("Other users, such as root, ran for {of_others:.1} s in these jobs. That is neither useful nor idle, and is other_users_s in JSON and CSV.")));
    let uncovered: f64 = jobs.iter().map(|job| job.uncovered_s).sum();
    notes.extend((uncovered >= NOTABLE_S).then(|| format!("These jobs also ran for {uncovered:.1} s, summed over their nodes, that the agent did not record or that has been deleted. That is neither allocated nor idle time here, and is uncovered_s in JSON and CSV.")));
    let mut groups = BTreeMap::<_, Row>::new();
    for job in jobs {
        let key = match by {
            By::Job => &job.job,
            By::User => &job.user,
            By::Account => &job.account,
        };
        let Some(sum) = groups.get_mut(key) else {
            groups.insert(key.clone(), job);
            continue;
        };
        sum.user.take_if(|user| Some(&*user) != job.user.as_ref());
        sum.uid.take_if(|uid| Some(*uid) != job.uid);
        sum.account.take_if(|account| Some(&*account) != job.account.as_ref());
        (sum.job, sum.jobs) = (None, sum.jobs + 1);
        sum.add_figures(&job);
    }
    Table { view: "jobs", notes, rows: worst_first(groups.into_values().collect()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(uid: u32, useful_s: f64) -> Row {
        Row {
            job: Some("7".into()),
            // Slurm's own processes carry the name of the job's user.
            user: Some("ann".into()),
            uid: Some(uid),
            recording: Some(format!("7-{uid}")),
            allocated_s: Some(10.0),
            useful_s,
            jobs: 1,
            ..Row::default()
        }
    }

    #[test]
    fn a_jobs_user_is_not_charged_for_what_others_ran_in_it() {
        for parts in [[(0, 1.0), (5, 2.0), (6, 4.0)], [(5, 2.0), (6, 4.0), (0, 1.0)]] {
            let parts = parts.map(|(uid, useful_s)| part(uid, useful_s));
            let row = ranked(parts, By::User, Vec::new()).rows.remove(0);
            assert_eq!((row.useful_s, row.other_users_s, row.idle_s), (2.0, 5.0, Some(23.0)));
            assert_eq!((row.uid, row.recording.as_deref()), (Some(5), Some("7-5")));
        }
    }

    #[test]
    fn a_stored_row_with_no_uid_is_matched_by_its_users_name() {
        let stored = Row { uid: None, ..part(5, 1.0) };
        let row = ranked([stored, part(5, 2.0)], By::Job, Vec::new()).rows.remove(0);
        assert_eq!((row.useful_s, row.other_users_s), (3.0, 0.0));
    }
}
