//! From the paths that a user gives to the recording files.

use std::fs;
use std::path::{Path, PathBuf};

use bprof_recording::FILE_NAME;
use rustc_hash::FxHashSet;

use super::{Error, source};

/// Each recording once.
pub(super) fn recordings(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let mut found = Vec::new();
    for path in paths {
        found.extend(recordings_at(path)?);
    }
    let mut seen = FxHashSet::default();
    found.retain(|path| seen.insert(fs::canonicalize(path).unwrap_or_else(|_| path.clone())));
    Ok(found)
}

fn recordings_at(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let unreadable =
        |cause: std::io::Error| Error::Unreadable { path: path.into(), cause: cause.into() };
    if !path.try_exists().map_err(unreadable)? {
        return Err(Error::Missing(path.into()));
    }
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    if path.join(FILE_NAME).exists() {
        return Ok(vec![path.join(FILE_NAME)]);
    }
    let entries = |folder: &Path| {
        Ok(fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect::<Vec<_>>())
    };
    // A prefix lets several runs share a folder.
    let is_recording = |path: &PathBuf| path.to_string_lossy().ends_with(FILE_NAME);
    let (mut files, others): (Vec<_>, Vec<_>) =
        entries(path).map_err(unreadable)?.into_iter().partition(is_recording);
    if files.is_empty() {
        files = others
            .iter()
            .filter_map(|folder| entries(folder).ok())
            .flatten()
            .filter(is_recording)
            .collect();
    }
    files.sort();
    let latest = files.last().ok_or_else(|| Error::NoRecording(path.into()))?;
    let latest = latest.parent().filter(|_| latest.ends_with(FILE_NAME)).unwrap_or(latest);
    // The default output folder has a subfolder for each run, which must not pass for nodes.
    let mut hosts = FxHashSet::default();
    for file in &files {
        // A file that cannot be read is reported when the run is.
        if source::beginning(file)
            .is_ok_and(|it| !it.header.is_part && !hosts.insert(it.header.host))
        {
            return Err(Error::SeveralRuns {
                folder: path.into(),
                count: files.len(),
                latest: latest.into(),
            });
        }
    }
    Ok(files)
}
