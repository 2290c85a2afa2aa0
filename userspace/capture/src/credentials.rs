//! Touching files as someone else.

use std::io;

use nix::unistd::{Gid, Uid, getgroups, setfsgid, setfsuid};
use procfs::process::Status;

/// A user and their groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: Vec<u32>,
}

impl Credentials {
    pub(crate) fn of(status: &Status) -> Self {
        Self { uid: status.fuid, gid: status.fgid, groups: status.groups.clone() }
    }

    /// Runs `action` with this user's access to files, on this thread alone.
    ///
    /// The user can then make us read or write nothing that they could not, and a file server that
    /// squashes root lets us in.
    pub fn access<T>(&self, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if self.uid == Uid::effective().as_raw() {
            return action();
        }
        let own_groups: Vec<u32> = getgroups()?.into_iter().map(Gid::as_raw).collect();
        set_thread_groups(&self.groups)?;
        let own_gid = setfsgid(self.gid.into());
        let own_uid = setfsuid(self.uid.into());
        // setfsuid reports no failure, only the id that was in force.
        let switched = setfsuid(self.uid.into()).as_raw() == self.uid;
        let result = if switched { action() } else { Err(io::ErrorKind::PermissionDenied.into()) };
        setfsuid(own_uid);
        setfsgid(own_gid);
        set_thread_groups(&own_groups)?;
        result
    }
}

/// The C library's `setgroups` would change every thread.
pub(crate) fn set_thread_groups(groups: &[u32]) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of one slice, which the kernel only reads.
    let result = unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) };
    Ok(nix::Error::result(result).map(drop)?)
}
