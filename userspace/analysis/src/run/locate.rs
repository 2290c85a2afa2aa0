//! From the paths that a user gives to the recording files.

use std::fs;
use std::path::{Path, PathBuf};

use bprof_recording::FILE_NAME;
use rustc_hash::FxHashSet;

use super::{Error, chunks};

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
    let folders = fs::read_dir(path).map_err(unreadable)?.flatten();
    let mut files: Vec<_> =
        folders.map(|folder| folder.path().join(FILE_NAME)).filter(|file| file.exists()).collect();
    files.sort();
    let latest = files
        .last()
        .and_then(|file| file.parent())
        .ok_or_else(|| Error::NoRecording(path.into()))?;
    // The default output folder has a subfolder for each run, which must not pass for nodes.
    let mut hosts = FxHashSet::default();
    for file in &files {
        let header = chunks(file)?.next_chunk().ok().flatten().and_then(|chunk| chunk.header);
        if header.is_some_and(|header| !hosts.insert(header.host)) {
            return Err(Error::SeveralRuns {
                folder: path.into(),
                count: files.len(),
                latest: latest.into(),
            });
        }
    }
    Ok(files)
}
