//! Reaches a folder without being led astray. Another user may control a part of its path, and swap it at any moment.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::unistd::{Uid, setfsuid};

const MAX_LINKS: u32 = 40;
const LOCATE_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC).union(OFlag::O_NOFOLLOW);

/// Runs `action` on another path for `path`, whose folder stays the same meanwhile. A missing folder is made,
/// for its owner alone.
pub fn within<T, E: From<io::Error>>(
    path: &Path,
    action: impl FnOnce(&Path) -> Result<T, E>,
) -> Result<T, E> {
    let name = path.file_name().ok_or(io::Error::from(io::ErrorKind::IsADirectory))?;
    let here = open(if path.is_absolute() { "/" } else { "." }, LOCATE_ONLY, Mode::empty())
        .map_err(io::Error::from)?;
    let folder = walk(here, path.parent().unwrap_or(Path::new("")), &mut 0)?;
    action(&of_descriptor(&folder).join(name))
}

/// A path for what is open.
pub fn of_descriptor(open: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}

fn walk(mut folder: OwnedFd, path: &Path, links: &mut u32) -> io::Result<OwnedFd> {
    for part in path {
        let next = match openat(&folder, part, LOCATE_ONLY, Mode::empty()) {
            Err(Errno::ENOENT) => make_private(&folder, part)?,
            other => other?,
        };
        let about = fstat(&next)?;
        if about.st_mode & libc::S_IFMT != libc::S_IFLNK {
            folder = next;
            continue;
        }
        // An id that is not valid changes nothing, and the call gives the one in force.
        let user = setfsuid(u32::MAX.into()).as_raw();
        if Uid::effective().is_root() && ![0, user].contains(&about.st_uid) {
            return Err(io::Error::other(format!(
                "{} is another user's symbolic link, so give the path that it leads to",
                part.display()
            )));
        }
        *links += 1;
        (*links <= MAX_LINKS).then_some(()).ok_or(Errno::ELOOP)?;
        folder = walk(folder, Path::new(&readlinkat(&next, "")?), links)?;
    }
    Ok(folder)
}

/// Makes the folder `name` with mode 0700, unless someone else has just made it, and locates it.
fn make_private(parent: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    let is_new = match mkdirat(parent, name, Mode::S_IRWXU) {
        Err(Errno::EEXIST) => false,
        made => made.map(|()| true)?,
    };
    let folder = openat(parent, name, LOCATE_ONLY, Mode::empty())?;
    // A umask can take away even the owner's own access.
    let mode = fstat(&folder)?.st_mode;
    if is_new && mode & libc::S_IFMT == libc::S_IFDIR && mode & 0o700 != 0o700 {
        fs::set_permissions(of_descriptor(&folder), Permissions::from_mode(mode | 0o700))?;
    }
    Ok(folder)
}
