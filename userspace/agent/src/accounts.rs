//! The running totals of each job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bprof_analysis::views::jobs::ledger::Page;
use bprof_analysis::views::jobs::{self, Row, Usage};
use bprof_analysis::views::{categories::Shares, counters};
use bprof_analysis::{Category, Error, Run};
use bprof_recording::Nanos;

use crate::store;

/// These bound the series. Further jobs are summed as `other`.
const MAX_JOBS: usize = 1024;
const MAX_LIBRARIES: usize = 16;
const MAX_LABEL_CHARS: usize = 64;
const MAX_PAGE_JOBS: usize = 50_000;

#[derive(Clone)]
pub(crate) struct Account {
    pub(crate) row: Row,
    pub(crate) shares: Shares,
    /// It is 0 once the job has ended, or if it is not known.
    pub(crate) cpus: u32,
    pub(crate) libraries: BTreeSet<(Category, Arc<str>)>,
    seen: Instant,
}

#[derive(Clone, Default)]
pub(crate) struct Accounts {
    /// By id, which is empty for all that is in no job.
    pub(crate) jobs: BTreeMap<String, Account>,
    /// By counter and device.
    pub(crate) devices: BTreeMap<(String, String), f64>,
    pub(crate) samples: u64,
    pub(crate) incomplete_stacks: u64,
    pub(crate) lost_events: u64,
    pub(crate) bpf_s: f64,
    pub(crate) recorded_bytes: u64,
    pub(crate) write_errors: u64,
    /// What has been added since the page was turned. Its rows are in `page_rows`, by job.
    page: Page,
    page_rows: BTreeMap<String, Row>,
}

impl Accounts {
    /// Adds the seconds that follow those added before.
    pub(crate) fn add(&mut self, run: &Run, lost: u64, linger: Duration) -> Result<(), Error> {
        let now = Instant::now();
        self.jobs.values_mut().for_each(|account| account.cpus = 0);
        jobs::usage(run).into_iter().for_each(|usage| self.charge(usage, now));
        self.jobs.retain(|id, account| id.is_empty() || now - account.seen <= linger);
        for sampled in run.sampled() {
            self.samples += sampled.count;
            self.incomplete_stacks += if sampled.is_complete { 0 } else { sampled.count };
        }
        self.lost_events += lost;
        self.page.lost_events += lost;
        let start = Nanos(run.header(0).started_unix_ns).seconds();
        self.page.watched_unix_s.get_or_insert(start..start).end = start + run.duration().seconds();
        let of_devices = counters::compute(run)?.rows.into_iter().filter(|row| row.pid.is_none());
        self.devices.extend(of_devices.filter_map(|row| Some(((row.name, row.device?), row.mean))));
        Ok(())
    }

    fn charge(
        &mut self,
        Usage { mut row, mut cpus, shares, mut libraries, .. }: Usage,
        seen: Instant,
    ) {
        let mut id = row.job.clone().unwrap_or_default();
        row.recording = row.uid.map(|uid| store::job_folder(&id, uid).display().to_string());
        let is_on_page = self.page_rows.contains_key(&id);
        if is_on_page || (!id.is_empty() && self.page_rows.len() < MAX_PAGE_JOBS) {
            self.page_rows.entry(id.clone()).or_default().add(&row);
        } else if !id.is_empty() {
            self.page.is_full = true;
        }
        // A reader of the pages works this out for itself, since it knows which of them it has.
        if let Some(&began) = self.page.began_unix_s.get(&id).filter(|_| !is_on_page) {
            let covered = self.jobs.get(&id).map_or(began, |account| account.row.end_unix_s);
            row.uncovered_s = (row.start_unix_s - covered).max(0.0);
        }
        if self.jobs.len() >= MAX_JOBS && !self.jobs.contains_key(&id) {
            (id, cpus, libraries) = ("other".into(), 0, BTreeSet::new());
            row = Row {
                job: Some(id.clone()),
                user: None,
                uid: None,
                account: None,
                recording: None,
                ..row
            };
        }
        let new = Account {
            row: Row::default(),
            shares: Shares::default(),
            cpus,
            libraries: BTreeSet::new(),
            seen,
        };
        let (is_job, account) = (!id.is_empty(), self.jobs.entry(id).or_insert(new));
        account.row.add(&row);
        account.shares.merge(shares);
        (account.cpus, account.seen) = (cpus, seen);
        for (category, name) in libraries.into_iter().filter(|_| is_job) {
            let label: String =
                bprof_output::printable(&name).chars().take(MAX_LABEL_CHARS).collect();
            let is_plug_in = name.starts_with("mca_");
            account.libraries.extend(
                (account.libraries.len() < MAX_LIBRARIES && !is_plug_in)
                    .then(|| (category, label.into())),
            );
        }
    }

    pub(crate) fn page(&self) -> Page {
        Page { rows: self.page_rows.values().cloned().collect(), ..self.page.clone() }
    }

    /// Begins the page of a new capture. It is given when each user in each running job began.
    pub(crate) fn turn_page(&mut self, running: &BTreeMap<store::Key, u64>) {
        (self.page, self.page_rows, self.devices) = Default::default();
        for ((job, _), &began) in running.iter().filter(|((job, _), _)| !job.is_empty()) {
            let earliest = self.page.began_unix_s.entry(job.clone()).or_insert(f64::MAX);
            *earliest = earliest.min(Nanos(began).seconds());
        }
    }
}
