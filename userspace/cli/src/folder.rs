//! The output folder. It is made as the invoking user, and never over an earlier recording.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use bprof_capture::Invoker;
use bprof_recording::FILE_NAME;

use crate::naming::Naming;
use crate::{anchor, private};

const MAX_RUNS_IN_A_MINUTE: u32 = 1000;

/// A folder with a new recording in it.
pub struct Folder {
    pub path: PathBuf,
    pub recording: PathBuf,
    /// The folders that did not exist before, innermost first.
    created: Vec<PathBuf>,
    /// Our recordings, so that nobody can put another in their place.
    held: Vec<File>,
}

impl Folder {
    /// Creates the recording in `chosen`, or else in the folder that the settings name.
    pub fn create(
        chosen: Option<&Path>,
        naming: &Naming<'_>,
        invoker: &Invoker,
    ) -> Result<(Self, File)> {
        Self::create_for(chosen, naming, invoker, false)
    }

    fn create_for(
        chosen: Option<&Path>,
        naming: &Naming<'_>,
        invoker: &Invoker,
        is_for_nodes: bool,
    ) -> Result<(Self, File)> {
        let (default, name) = (naming.folder(invoker), naming.unnumbered(FILE_NAME));
        let mut path = chosen.unwrap_or(&default).to_owned();
        let mut attempt = 1;
        loop {
            match invoker.access(|| Self::create_at(&path, &name, is_for_nodes)) {
                Ok(Some(created)) => return Ok(created),
                Ok(None) if chosen.is_none() && attempt < MAX_RUNS_IN_A_MINUTE => attempt += 1,
                Ok(None) => {
                    return Err(anyhow!(
                        "{} already holds a recording; choose another folder with -o, or delete it",
                        path.display()
                    ));
                }
                Err(cause) => {
                    return Err(anyhow!(
                        "cannot write to {}: {cause}; choose a folder that you can write to with -o",
                        path.display()
                    ));
                }
            }
            path = format!("{}_{attempt}", default.components().as_path().display()).into();
        }
    }

    /// Makes the folder in which each node will make one of its own.
    pub fn of_nodes(chosen: Option<&Path>, naming: &Naming<'_>, invoker: &Invoker) -> Result<Self> {
        let (mut folder, _) = Self::create_for(chosen, naming, invoker, true)?;
        invoker.access(|| anchor::within(&folder.recording, |path| fs::remove_file(path)))?;
        (folder.recording, folder.held) = (folder.path.clone(), Vec::new());
        Ok(folder)
    }

    /// Takes the recording that a node has made at `within` this folder.
    pub fn adopt(&mut self, within: &Path) -> io::Result<()> {
        let open = |path: &Path| {
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
        };
        self.path.join(within).metadata()?;
        anchor::within(&self.path.join(within), open).map(|file| self.held.push(file))
    }

    /// The paths by which to read the recordings.
    pub fn sources(&self) -> Vec<PathBuf> {
        self.held.iter().map(anchor::of_descriptor).collect()
    }

    /// Removes what was created, when the recording never began.
    pub fn discard(self, invoker: &Invoker) {
        let remove = || {
            anchor::within(&self.recording, |path| fs::remove_file(path))
                .and_then(|()| self.remove_created())
        };
        invoker.access(remove).ok();
    }

    /// Only those that are empty.
    fn remove_created(&self) -> io::Result<()> {
        self.created
            .iter()
            .try_for_each(|folder| anchor::within(folder, |path| fs::remove_dir(path)))
    }

    /// Gives the recording the name that its keys have now that the ranks are known, unless that is taken.
    pub fn settle_name(&mut self, naming: &Naming<'_>) {
        let settled = self.path.join(naming.unnumbered(FILE_NAME));
        let rename = |from: &Path| {
            anchor::within(&settled, |to| fs::hard_link(from, to))
                .and_then(|()| fs::remove_file(from))
        };
        if anchor::within(&self.recording, rename).is_ok() {
            self.recording = settled;
            self.remove_created().ok();
        }
    }

    /// What to give `report`.
    pub fn argument(&self) -> &Path {
        if self.recording == self.path.join(FILE_NAME) { &self.path } else { &self.recording }
    }

    /// Gives `None` if there is a recording already.
    fn create_at(path: &Path, name: &Path, is_for_nodes: bool) -> io::Result<Option<(Self, File)>> {
        let recording = path.join(name);
        let folder = recording.parent().unwrap_or(path);
        if is_for_nodes
            && fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| entry.path().join(name).exists())
        {
            return Ok(None);
        }
        let missing = folder
            .ancestors()
            .take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists());
        let created = missing.map(PathBuf::from).collect();
        match anchor::within(&recording, private::create_new) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            Err(error) => Err(error),
            Ok(file) => Ok(Some((
                Self { path: path.into(), recording, created, held: vec![file.try_clone()?] },
                file,
            ))),
        }
    }
}
