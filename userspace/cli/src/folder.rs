//! The output folder. It is made as the invoking user, and never over an earlier recording.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use bprof_capture::Invoker;
use bprof_recording::FILE_NAME;

const MAX_RUNS_IN_A_MINUTE: u32 = 1000;

/// A folder with a new recording in it.
pub struct Folder {
    pub path: PathBuf,
    /// The folders that did not exist before, innermost first.
    created: Vec<PathBuf>,
}

impl Folder {
    /// Creates the recording in `chosen`, or else in a new folder named after `program` and the time.
    pub fn create(chosen: Option<&Path>, program: &str, invoker: &Invoker) -> Result<(Self, File)> {
        let tag: String = program
            .chars()
            .map(|c| if c.is_alphanumeric() || "._+-".contains(c) { c } else { '_' })
            .collect();
        let default =
            format!("bpftrace-prof-{tag}-output/{}", jiff::Zoned::now().strftime("%F_%H.%M"));
        let mut path = chosen.map_or_else(|| default.clone().into(), PathBuf::from);
        let mut attempt = 1;
        loop {
            match invoker.access(|| Self::create_at(&path)) {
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
            path = format!("{default}_{attempt}").into();
        }
    }

    /// Removes what was created, when the recording never began.
    pub fn discard(self, invoker: &Invoker) {
        let remove = || {
            fs::remove_file(self.path.join(FILE_NAME))
                .and_then(|()| self.created.iter().try_for_each(fs::remove_dir))
        };
        invoker.access(remove).ok();
    }

    /// Gives `None` if there is a recording already.
    fn create_at(path: &Path) -> io::Result<Option<(Self, File)>> {
        let missing = path
            .ancestors()
            .take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists());
        let created = missing.map(PathBuf::from).collect();
        fs::create_dir_all(path)?;
        match File::create_new(path.join(FILE_NAME)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            file => Ok(Some((Self { path: path.into(), created }, file?))),
        }
    }
}
