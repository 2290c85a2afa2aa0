//! A cgroup of a test's own.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

/// It is removed when this is dropped, with whatever runs in it.
pub struct Cgroup(PathBuf);

impl Default for Cgroup {
    /// One of version 2.
    fn default() -> Self {
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
        Self::under(
            roots
                .iter()
                .find(|root| Path::new(root).join("cgroup.controllers").exists())
                .expect("cgroup v2 is not mounted"),
        )
    }
}

impl Cgroup {
    /// One in the hierarchy that is mounted at `root`.
    pub fn under(root: &str) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let folder = Path::new(root).join(format!(
            "bprof-test-{}-{}",
            std::process::id(),
            MADE.fetch_add(1, Ordering::Relaxed)
        ));
        fs::create_dir(&folder).unwrap();
        Self(folder)
    }

    /// Its folder.
    pub fn path(&self) -> &str {
        self.0.to_str().unwrap()
    }

    /// Moves a process to the cgroup at `below` in this one.
    pub fn admit(&self, below: &str, pid: u32) {
        write!(self.members(below), "{pid}").unwrap();
    }

    /// A command that will run there.
    pub fn command(&self, below: &str, words: &[&str]) -> Command {
        let (mut command, mut members) = (Command::new(words[0]), self.members(below));
        // SAFETY: the closure makes one system call.
        unsafe { command.args(&words[1..]).pre_exec(move || members.write_all(b"0")) };
        command
    }

    fn members(&self, below: &str) -> File {
        fs::create_dir_all(self.0.join(below)).unwrap();
        File::options().write(true).open(self.0.join(below).join("cgroup.procs")).unwrap()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::write(self.0.join("cgroup.kill"), "1").ok();
        (0..200).find(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            remove(&self.0).is_ok()
        });
    }
}

fn remove(folder: &Path) -> std::io::Result<()> {
    fs::read_dir(folder)?
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .try_for_each(|entry| remove(&entry.path()))?;
    fs::remove_dir(folder)
}
