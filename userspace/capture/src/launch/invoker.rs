//! The user behind sudo, and the state of their shell, which sudo resets.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::path::PathBuf;

use nix::sys::resource::Resource;
use nix::unistd::{Gid, Uid, User, getgrouplist};
use procfs::process::{Limit, LimitValue, Limits, Status};

use crate::{Credentials, proc};

/// What sudo sets, itself or through PAM, whatever the user had.
const SET_BY_SUDO: [&str; 9] =
    ["HOME", "LANG", "LANGUAGE", "LOGNAME", "MAIL", "PATH", "SHELL", "TERM", "USER"];

/// The user who ran us.
#[derive(Clone, Debug, Default)]
pub struct Invoker {
    /// `None` if that is who we are.
    pub(super) credentials: Option<Credentials>,
    /// `None` if ours is theirs.
    pub(super) environment: Option<BTreeMap<OsString, OsString>>,
    /// Soft and hard limits.
    pub(super) limits: Vec<(Resource, u64, u64)>,
    pub(super) umask: Option<u32>,
}

impl Invoker {
    /// Looks for sudo among our ancestors.
    pub fn detect() -> Self {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let (Some(uid), Some(gid), true) =
            (number("SUDO_UID"), number("SUDO_GID"), Uid::effective().is_root())
        else {
            return Self::default();
        };
        let parent = |status: &Status| proc::status(status.ppid as u32);
        let is_sudo = |status: &Status| {
            matches!(status.name.as_str(), "sudo" | "sudo-rs") && status.euid == 0
        };
        // With a pseudo-terminal there are two sudo processes. The outer one is the shell's child.
        let sudo = std::iter::successors(proc::status(std::process::id()), parent)
            .skip_while(|status| !is_sudo(status))
            .take_while(is_sudo)
            .last();
        // sudo changes its own limits and groups. If the shell ran it by exec, theirs are lost.
        let shell = sudo.as_ref().and_then(parent).filter(|shell| shell.ruid == uid);
        let groups =
            shell.as_ref().map_or_else(|| groups_of(uid, gid), |shell| shell.groups.clone());
        Self {
            credentials: Some(Credentials { uid, gid, groups }),
            environment: sudo.map(|sudo| environment(sudo.pid as u32)),
            limits: shell
                .as_ref()
                .and_then(|shell| proc::read(shell.pid as u32, "limits"))
                .map(limits)
                .unwrap_or_default(),
            umask: shell.and_then(|shell| shell.umask),
        }
    }

    /// A variable of the user's environment.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.variables().remove(OsStr::new(name))
    }

    /// The user's environment, which is also that of a command that we launch.
    pub fn variables(&self) -> BTreeMap<OsString, OsString> {
        self.environment.clone().unwrap_or_else(|| env::vars_os().collect())
    }

    /// Sets a variable for the command that we launch.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.environment.insert(self.variables()).insert(name.into(), value.into());
    }

    /// The file that the user's shell would run for `name`.
    pub(super) fn find_program(&self, name: &OsStr) -> Option<PathBuf> {
        let is_path = name.as_encoded_bytes().contains(&b'/');
        let folders = if is_path { OsString::new() } else { self.variable("PATH")? };
        env::split_paths(&folders)
            .find_map(|folder| self.access(|| folder.join(name).canonicalize()).ok())
    }

    /// Runs `action` with the user's access to files.
    pub fn access<T>(&self, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match &self.credentials {
            Some(credentials) => credentials.access(action),
            None => action(),
        }
    }
}

fn groups_of(uid: u32, gid: u32) -> Vec<u32> {
    let name =
        User::from_uid(uid.into()).ok().flatten().and_then(|user| CString::new(user.name).ok());
    let groups = name.and_then(|name| getgrouplist(&name, gid.into()).ok());
    groups.map_or(vec![gid], |groups| groups.into_iter().map(Gid::as_raw).collect())
}

/// The environment that sudo was started with, and on top of it what the user set through sudo.
fn environment(sudo: u32) -> BTreeMap<OsString, OsString> {
    let owned = |(name, value): (&OsStr, &OsStr)| (name.to_owned(), value.to_owned());
    let (original, arguments) = (proc::strings(sudo, "environ"), proc::strings(sudo, "cmdline"));
    let passed_through = env::vars_os().filter(|(name, value)| {
        let is_sudos = name
            .to_str()
            .is_some_and(|name| name.starts_with("SUDO_") || SET_BY_SUDO.contains(&name));
        !is_sudos
            || arguments.iter().any(|argument| proc::variable(argument) == Some((name, value)))
    });
    original
        .iter()
        .filter_map(|entry| proc::variable(entry))
        .map(owned)
        .chain(passed_through)
        .collect()
}

fn limits(limits: Limits) -> Vec<(Resource, u64, u64)> {
    let raw = |value| match value {
        LimitValue::Unlimited => libc::RLIM_INFINITY,
        LimitValue::Value(value) => value,
    };
    let entry = |(resource, limit): (Resource, Limit)| {
        (resource, raw(limit.soft_limit), raw(limit.hard_limit))
    };
    Vec::from(
        [
            (Resource::RLIMIT_AS, limits.max_address_space),
            (Resource::RLIMIT_CORE, limits.max_core_file_size),
            (Resource::RLIMIT_CPU, limits.max_cpu_time),
            (Resource::RLIMIT_DATA, limits.max_data_size),
            (Resource::RLIMIT_FSIZE, limits.max_file_size),
            (Resource::RLIMIT_LOCKS, limits.max_file_locks),
            (Resource::RLIMIT_MEMLOCK, limits.max_locked_memory),
            (Resource::RLIMIT_MSGQUEUE, limits.max_msgqueue_size),
            (Resource::RLIMIT_NICE, limits.max_nice_priority),
            (Resource::RLIMIT_NOFILE, limits.max_open_files),
            (Resource::RLIMIT_NPROC, limits.max_processes),
            (Resource::RLIMIT_RSS, limits.max_resident_set),
            (Resource::RLIMIT_RTPRIO, limits.max_realtime_priority),
            (Resource::RLIMIT_RTTIME, limits.max_realtime_timeout),
            (Resource::RLIMIT_SIGPENDING, limits.max_pending_signals),
            (Resource::RLIMIT_STACK, limits.max_stack_size),
        ]
        .map(entry),
    )
}
