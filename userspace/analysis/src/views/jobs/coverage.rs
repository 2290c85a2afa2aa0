//! The time for which the agents' files of figures say nothing. Times are seconds since 1970.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::UNIX_EPOCH;

use super::ledger::Page;
use super::{NOTABLE_S, Row};

/// An agent writes its figures at least twice in this time.
const STALE_S: f64 = 150.0;
/// The rounding of times that are the same.
const SAME_TIME_S: f64 = 0.001;

/// What the pages of one node cover.
#[derive(Default)]
pub(super) struct Coverage {
    host: String,
    /// The times between the pages, each with the name of the page after it.
    gaps: Vec<(Range<f64>, String)>,
    /// The start of the first page and the end of the last, unless an earlier release wrote that page.
    start: Option<f64>,
    end: Option<f64>,
    has_pages: bool,
    /// From when to when each job is known to have run.
    jobs: BTreeMap<String, Range<f64>>,
}

fn overlap(a: &Range<f64>, b: &Range<f64>) -> f64 {
    (a.end.min(b.end) - a.start.max(b.start)).max(0.0)
}

impl Coverage {
    pub(super) fn new(host: String) -> Self {
        Self { host, ..Self::default() }
    }

    /// Takes in the node's next page, which is in the file with this `name`.
    pub(super) fn add(&mut self, name: String, page: &Page) {
        let start = page.watched_unix_s.as_ref().map(|watched| watched.start);
        if !std::mem::replace(&mut self.has_pages, true) {
            self.start = start;
        }
        self.gaps.extend(self.end.zip(start).map(|(end, start)| (end..start, name)));
        self.end = page.watched_unix_s.as_ref().map(|watched| watched.end);
        for (job, row) in page.rows.iter().filter_map(|row| Some((row.job.as_ref()?, row))) {
            let began = page.began_unix_s.get(job).copied().unwrap_or(row.start_unix_s);
            let life = self.jobs.entry(job.clone()).or_insert(began..row.end_unix_s);
            *life = life.start.min(began)..life.end.max(row.end_unix_s);
        }
    }

    /// Adds to each job's row the time after `since` in which it ran here and no page covers it.
    pub(super) fn charge(&self, since: f64, rows: &mut BTreeMap<Option<String>, Row>) {
        let before = self.start.map(|start| f64::MIN..start);
        for (job, life) in &self.jobs {
            let Some(row) = rows.get_mut(&Some(job.clone())) else { continue };
            let (life, gaps) =
                (life.start.max(since)..life.end, self.gaps.iter().map(|gap| &gap.0));
            row.uncovered_s += gaps.chain(&before).map(|gap| overlap(gap, &life)).sum::<f64>();
        }
    }

    /// The jobs that had a process when the last page ended, if that was after `since`.
    fn unfinished_jobs(&self, since: f64) -> impl Iterator<Item = &String> {
        let end = self.end.filter(|&end| end >= since).unwrap_or(f64::MAX);
        self.jobs.iter().filter(move |(_, life)| life.end > end - SAME_TIME_S).map(|(job, _)| job)
    }
}

/// Notes on the time after `since` that the pages of these `nodes` leave out.
pub(super) fn notes(nodes: &[Coverage], since: f64) -> Vec<String> {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let gaps = nodes.iter().flat_map(|node| {
        let gaps = node.gaps.iter();
        gaps.map(move |(gap, next)| (overlap(gap, &(since..f64::MAX)), (&node.host, next)))
    });
    let total: f64 = gaps.clone().map(|(seconds, _)| seconds).sum();
    let between = longest(gaps, NOTABLE_S).map(|(_, seconds, (host, next))| {
        format!(
            "The figures leave out {total:.1} s, summed over the nodes: an agent was stopped or \
             restarting its capture, or files are missing. The longest such time is {seconds:.1} s, \
             before {host}/{next}. A job that ran only then is not listed."
        )
    });
    let late = nodes.iter().filter_map(|node| Some((node.start? - since, &node.host)));
    let late = longest(late, NOTABLE_S).filter(|_| since > 0.0).map(|(count, seconds, host)| {
        format!(
            "Nodes whose figures begin later than --since asks: {count}, such as {host} by \
             {seconds:.0} s. Their agent began then, or --max-age has deleted the earlier ones."
        )
    });
    let early = nodes.iter().filter_map(|node| Some((now - node.end?, &node.host)));
    let early = longest(early, STALE_S).map(|(count, seconds, host)| {
        format!(
            "Nodes whose agent no longer writes figures: {count}, such as {host} for the last \
             {seconds:.0} s."
        )
    });
    let mut unfinished: Vec<_> =
        nodes.iter().flat_map(|node| node.unfinished_jobs(since)).collect();
    unfinished.sort();
    unfinished.dedup();
    let unfinished = unfinished.first().map(|job| {
        format!(
            "Jobs that were still running when their node's figures end: {}, such as {job}. Their \
             later time is left out.",
            unfinished.len()
        )
    });
    [between, late, early, unfinished].into_iter().flatten().collect()
}

/// How many of the `times` last for `least` or more, and the longest with what it belongs to.
fn longest<T>(times: impl Iterator<Item = (f64, T)>, least: f64) -> Option<(usize, f64, T)> {
    let notable: Vec<_> = times.filter(|(seconds, _)| *seconds >= least).collect();
    let count = notable.len();
    let (seconds, owner) = notable.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some((count, seconds, owner))
}
