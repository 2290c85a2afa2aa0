//! What came before each part of a job's recording. The part's header has it, so that a report can
//! tell which time it lacks, and why. Times here are nanoseconds since 1970.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bprof_recording::{FILE_NAME, Header};

use super::Key;

/// A job may have no process on a node for a while, as between its steps.
const KEEP_ABSENT_NS: u64 = 24 * 3600 * 1_000_000_000;
const MAX_JOBS: usize = 1 << 16;

/// That of one job's user.
struct History {
    /// When their first process began.
    began: u64,
    /// No sample of theirs has been taken or missed since then.
    idle_since: u64,
    /// The file name of their latest part, if this run of the agent has written one.
    last_part: Option<String>,
}

#[derive(Default)]
pub(super) struct Histories {
    jobs: BTreeMap<Key, History>,
    /// The start of the first capture.
    started: Option<u64>,
    /// How far the captures have got.
    reached: u64,
}

impl Histories {
    /// Takes in a capture that begins at `start`, and when the jobs that are then `running` began.
    pub(super) fn begin_capture(&mut self, start: u64, running: &BTreeMap<Key, u64>) {
        self.started.get_or_insert(start);
        // Whether a job was idle between two captures is not known.
        let unwatched = start.saturating_sub(self.reached);
        self.jobs.values_mut().for_each(|job| job.idle_since += unwatched);
        for (key, &began) in running {
            let new = History { began, idle_since: start, last_part: None };
            self.jobs.entry(key.clone()).or_insert(new);
        }
        self.reached = start;
    }

    /// Takes in a chunk that reaches `end`, and the jobs that have a process or a part in it.
    pub(super) fn advance(&mut self, end: u64, present: impl Iterator<Item = Key>) {
        let (began, idle_since) = (self.reached, self.started.unwrap_or_default());
        let mut absent = std::mem::take(&mut self.jobs);
        for key in present {
            let known = absent.remove(&key);
            let history = known.unwrap_or(History { began, idle_since, last_part: None });
            self.jobs.entry(key).or_insert(history);
        }
        let recent = absent.into_iter().filter(|(_, job)| {
            job.last_part.is_some() && end.saturating_sub(job.idle_since) < KEEP_ABSENT_NS
        });
        self.jobs.extend(recent.take(MAX_JOBS));
        self.reached = end;
    }

    /// Notes that a job's samples in the latest chunk went into no part.
    pub(super) fn missed(&mut self, key: &Key) {
        self.jobs.get_mut(key).into_iter().for_each(|job| job.idle_since = self.reached);
    }

    /// Notes that a job's part has ended at `end`. It has no `path` if its file could not be made.
    pub(super) fn part_ended(&mut self, key: &Key, end: u64, path: Option<&Path>) {
        let Some(job) = self.jobs.get_mut(key) else { return };
        job.idle_since = end;
        let name = path.and_then(Path::file_name).map(|name| name.display().to_string());
        job.last_part = name.or(job.last_part.take());
    }

    /// Completes the header of a job's next part, which will be in `folder`.
    pub(super) fn describe(&self, key: &Key, folder: &Path, header: &mut Header) {
        let Some(job) = self.jobs.get(key) else { return };
        header.job_age_ns = Some(header.started_unix_ns.saturating_sub(job.began));
        header.idle_before_ns = header.started_unix_ns.saturating_sub(job.idle_since);
        header.previous_part =
            job.last_part.clone().or_else(|| latest_part(folder)).unwrap_or_default();
    }
}

/// The file name of the latest part that an earlier run of the agent left.
fn latest_part(folder: &Path) -> Option<String> {
    let names = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.file_name().into_string());
    names.flatten().filter(|name| name.ends_with(FILE_NAME)).max()
}
