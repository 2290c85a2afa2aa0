//! The agent's small files of figures, `usage/HOST/TIME.json`. They outlast the recordings, and a week of them reads quickly.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::coverage::{self, Coverage};
use super::{By, Row};
use crate::Error;
use crate::views::Table;

/// The folder, within the agent's.
pub const FOLDER: &str = "usage";
/// That is about 150,000 jobs on one node in one hour.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// One node's figures for up to an hour.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Page {
    /// The events that the agent lost in that time.
    pub lost_events: u64,
    /// One for each job. A recording's path is from the agent's folder.
    pub rows: Vec<Row>,
    /// The time that it covers, in seconds since 1970. A file of an earlier release lacks it.
    pub watched_unix_s: Option<Range<f64>>,
    /// When each of the jobs began that were already running at the start of that.
    pub began_unix_s: BTreeMap<String, f64>,
    /// Whether there were more jobs than a page has room for.
    pub is_full: bool,
}

/// Whether `folder` is an agent's.
pub fn is_in(folder: &Path) -> bool {
    folder.join(FOLDER).is_dir()
}

/// The jobs in the agents' `folders`, from the pages in which they were seen after `since_unix_s`.
pub fn compute(folders: &[PathBuf], since_unix_s: f64, by: By) -> Result<Table<Row>, Error> {
    let (mut jobs, mut lost, mut unread) = (BTreeMap::<_, Row>::new(), 0u64, Vec::new());
    let (mut nodes, mut full_pages) = (Vec::new(), 0);
    let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    for folder in folders {
        for host in entries(&folder.join(FOLDER))?.into_iter().filter(|host| host.is_dir()) {
            let mut coverage = Coverage::new(name(&host));
            for path in entries(&host)?
                .iter()
                .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
            {
                let read = read(path)
                    .inspect_err(|cause| unread.push(format!("{} ({cause})", path.display())));
                let Ok(page) = read else { continue };
                coverage.add(name(path), &page);
                let mut rows =
                    page.rows.into_iter().filter(|row| row.end_unix_s >= since_unix_s).peekable();
                lost = lost.saturating_add(rows.peek().map_or(0, |_| page.lost_events));
                full_pages += usize::from(page.is_full && rows.peek().is_some());
                for row in rows {
                    let recording = row
                        .recording
                        .as_ref()
                        .map(|within| folder.join(within))
                        .filter(|path| path.exists());
                    jobs.entry(row.job.clone()).or_default().add(&Row {
                        recording: recording.map(|path| path.display().to_string()),
                        jobs: 1,
                        ..row
                    });
                }
            }
            nodes.push(coverage);
        }
    }
    nodes.iter().for_each(|node| node.charge(since_unix_s, &mut jobs));
    let mut notes =
        Vec::from_iter((lost > 0).then(|| {
            format!("The agents lost {lost} events, so some useful time may count as idle.")
        }));
    notes.extend(unread.first().map(|first| {
        format!(
            "{} files of figures could not be read and are left out, such as {first}.",
            unread.len()
        )
    }));
    notes.extend((full_pages > 0).then(|| {
        format!(
            "{full_pages} files of figures had no room for all their jobs, so some are left out."
        )
    }));
    notes.extend(coverage::notes(&nodes, since_unix_s));
    Ok(super::ranked(jobs.into_values(), by, notes))
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(folder).map_err(|cause| {
        let cause = match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                "only root may read them until root opens that folder with chmod; use sudo".into()
            }
            _ => cause.to_string(),
        };
        Error::Usage { path: folder.into(), cause }
    })?;
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

fn read(path: &Path) -> io::Result<Page> {
    let mut bytes = Vec::new();
    path.is_file().then_some(()).ok_or(io::ErrorKind::InvalidInput)?;
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(serde_json::from_slice(&bytes)?)
}
