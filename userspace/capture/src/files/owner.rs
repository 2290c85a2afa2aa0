//! Opens files as a target sees them, with its owner's permissions.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;

use crate::{Credentials, proc};

const LOCATE_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// The user of a process, and the root of its mount namespace.
pub(super) struct Owner {
    credentials: Credentials,
    root: OwnedFd,
}

impl Owner {
    /// If thread `tid` has gone, its paths are taken to be ours.
    pub(super) fn new(tid: u32, credentials: Credentials) -> io::Result<Self> {
        let root = locate(&proc::path(tid, "root")).or_else(|_| locate(Path::new("/")))?;
        Ok(Self { credentials, root })
    }

    /// Opens the file that a link under `/proc` stands for. Only root may follow such a link.
    pub(super) fn open_link(&self, link: &Path) -> io::Result<File> {
        let located = locate(link)?;
        self.credentials.access(|| open_regular(located))
    }

    /// Opens a path of the target's.
    pub(super) fn open(&self, path: &Path) -> io::Result<File> {
        let how = OpenHow::new().flags(LOCATE_ONLY).resolve(ResolveFlag::RESOLVE_IN_ROOT);
        self.credentials.access(|| open_regular(openat2(&self.root, path, how)?))
    }

    /// Opens a path of ours.
    pub(super) fn open_on_host(&self, path: &Path) -> io::Result<File> {
        self.credentials.access(|| open_regular(locate(path)?))
    }
}

fn locate(path: &Path) -> io::Result<OwnedFd> {
    Ok(open(path, LOCATE_ONLY, Mode::empty())?)
}

/// Opening a FIFO could block, and opening a device could act on it.
fn open_regular(located: OwnedFd) -> io::Result<File> {
    let located = File::from(located);
    if !located.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // A lease on the file would block us too.
    let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
    Ok(open(format!("/proc/self/fd/{}", located.as_raw_fd()).as_str(), flags, Mode::empty())?
        .into())
}
