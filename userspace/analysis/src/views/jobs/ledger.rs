//! The agent's small files of figures, `usage/HOST/TIME.json`. They outlast the recordings, and a week of them reads quickly.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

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
}

/// Whether `folder` is an agent's.
pub fn is_in(folder: &Path) -> bool {
    folder.join(FOLDER).is_dir()
}

/// The jobs in the agents' `folders`, from the pages in which they were seen after `since_unix_s`.
pub fn compute(folders: &[PathBuf], since_unix_s: f64, by: By) -> Result<Table<Row>, Error> {
    let (mut jobs, mut lost, mut unread) = (BTreeMap::<_, Row>::new(), 0u64, Vec::new());
    for folder in folders {
        let hosts = entries(&folder.join(FOLDER))?.into_iter().filter(|host| host.is_dir());
        let pages = hosts.map(|host| entries(&host)).collect::<Result<Vec<_>, _>>()?.concat();
        for path in pages
            .iter()
            .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        {
            let page = read(path)
                .inspect_err(|cause| unread.push(format!("{} ({cause})", path.display())))
                .unwrap_or_default();
            let mut rows =
                page.rows.into_iter().filter(|row| row.end_unix_s >= since_unix_s).peekable();
            lost = lost.saturating_add(rows.peek().map_or(0, |_| page.lost_events));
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
    }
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
