//! This node's finished files, and which of them to delete.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bprof_recording::FILE_NAME;

/// When each was last written, its path and its size.
type Files = BTreeSet<(SystemTime, PathBuf, u64)>;

#[derive(Default)]
pub(super) struct Shelf {
    /// By user, with their size.
    recordings: BTreeMap<u32, (u64, Files)>,
    pages: Files,
    /// That of all recordings.
    pub(super) bytes: u64,
}

impl Shelf {
    /// Those that earlier runs of the agent left. Other nodes may share the folders.
    pub(super) fn find(jobs: &Path, host: &str, pages: &Path) -> Self {
        let entries = |folder: &Path| {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let mut shelf = Self::default();
        let recordings = entries(jobs).flat_map(|job| entries(&job.join(host)));
        recordings
            .filter(|path| path.to_string_lossy().ends_with(FILE_NAME))
            .for_each(|path| shelf.add_recording(path));
        entries(pages)
            .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
            .for_each(|path| shelf.add_page(path));
        shelf
    }

    pub(super) fn add_recording(&mut self, path: PathBuf) {
        let Ok(about) = path.symlink_metadata() else { return };
        let (bytes, files) = self.recordings.entry(about.uid()).or_default();
        *bytes += about.len();
        self.bytes += about.len();
        files.insert((written(&about), path, about.len()));
    }

    pub(super) fn add_page(&mut self, path: PathBuf) {
        self.pages.extend(path.symlink_metadata().ok().map(|about| (written(&about), path, 0)));
    }

    pub(super) fn delete_older_than(&mut self, age: Duration) {
        let is_old = |files: &Files| {
            files
                .first()
                .is_some_and(|(time, ..)| time.elapsed().is_ok_and(|elapsed| elapsed > age))
        };
        while is_old(&self.pages) {
            self.pages.pop_first().map(|(_, path, _)| fs::remove_file(path));
        }
        while let Some((&uid, _)) = self.recordings.iter().find(|(_, (_, files))| is_old(files)) {
            self.delete_oldest_of(uid);
        }
    }

    /// Deletes the oldest recording of the user who has most, so that nobody pushes out the others. Returns whether there was one.
    pub(super) fn delete_one(&mut self) -> bool {
        let heaviest =
            self.recordings.iter().max_by_key(|(_, (bytes, _))| *bytes).map(|(&uid, _)| uid);
        heaviest.map(|uid| self.delete_oldest_of(uid)).is_some()
    }

    fn delete_oldest_of(&mut self, uid: u32) {
        let Some((bytes, files)) = self.recordings.get_mut(&uid) else { return };
        if let Some((_, path, size)) = files.pop_first() {
            (*bytes, self.bytes) = (*bytes - size, self.bytes - size);
            fs::remove_file(&path).ok();
            path.ancestors().skip(1).take(2).try_for_each(fs::remove_dir).ok();
        }
        self.recordings.retain(|_, (_, files)| !files.is_empty());
    }
}

/// A file's owner can set its time to the future.
fn written(about: &fs::Metadata) -> SystemTime {
    about.modified().unwrap_or(SystemTime::UNIX_EPOCH).min(SystemTime::now())
}
