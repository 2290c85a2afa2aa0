//! A command that is forked at once, and runs only when the profiler is ready for it.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::{self, JoinHandle};

use bprof_recording::Process;
use nix::sys::resource::{getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{setresgid, setresuid};

use super::{Invoker, forwarding, inheritance};
use crate::credentials::set_thread_groups;
use crate::error::While;
use crate::target::Describer;
use crate::{Credentials, Error};

/// How many of the command's words are tried as the paths of programs.
const MAX_PROGRAM_WORDS: usize = 64;

/// A forked process that waits before its exec. If this is dropped, or we die, it never runs.
pub struct Launch {
    pub(crate) pid: u32,
    pub(crate) command: Vec<String>,
    /// The file that it will most likely run, and as whom.
    pub(crate) program: Option<PathBuf>,
    /// The programs among its arguments, as in `mpirun -n 4 ./app`.
    other_programs: Vec<PathBuf>,
    pub(crate) credentials: Option<Credentials>,
    gate: UnixStream,
    is_released: bool,
    spawning: Option<JoinHandle<io::Result<Child>>>,
    child: Option<Child>,
}

impl Launch {
    /// Forks. Call it before changing anything that a child inherits, such as limits or the priority.
    pub fn prepare(
        program: &OsString,
        arguments: &[OsString],
        invoker: &Invoker,
    ) -> Result<Self, Error> {
        let (mut gate, mut childs_gate) =
            UnixStream::pair().while_trying_to("create a socket pair")?;
        let mut command = Command::new(program);
        command.args(arguments);
        if let Some(environment) = &invoker.environment {
            command.env_clear().envs(environment);
        }
        let (found, credentials) = (invoker.find_program(program), invoker.credentials.clone());
        let is_program = |path: &PathBuf| {
            let found = invoker.access(|| path.metadata());
            found.is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
        };
        let words = arguments.iter().take(MAX_PROGRAM_WORDS);
        let other_programs =
            words.filter_map(|word| invoker.find_program(word)).filter(is_program).collect();
        let (our_end, invoker) = (gate.as_raw_fd(), invoker.clone());
        // SAFETY: the closure makes system calls and nothing else: it neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                libc::close(our_end);
                inheritance::restore();
                childs_gate.write_all(&std::process::id().to_ne_bytes())?;
                if childs_gate.read(&mut [0])? == 0 {
                    libc::_exit(1);
                }
                become_invoker(&invoker)
            });
        }
        // Spawning returns only after the exec.
        let spawning = Some(thread::spawn(move || command.spawn()));
        let mut pid = [0; 4];
        gate.read_exact(&mut pid).while_trying_to("fork")?;
        let command = [program]
            .into_iter()
            .chain(arguments)
            .map(|text| text.to_string_lossy().into_owned())
            .collect();
        let pid = u32::from_ne_bytes(pid);
        Ok(Self {
            pid,
            command,
            program: found,
            other_programs,
            credentials,
            gate,
            is_released: false,
            spawning,
            child: None,
        })
    }

    /// What the recording will say of the command's process.
    pub fn describe(&self, invoker: &Invoker, redact: bool) -> Process {
        let mut process = Process {
            uid: self.credentials.as_ref().map(|user| user.uid),
            pid: self.pid,
            parent_pid: std::process::id(),
            ..Process::default()
        };
        let arguments: Vec<_> = self.command.iter().map(OsString::from).collect();
        let name = crate::target::name_of_command(&arguments);
        let environment = invoker
            .variables()
            .into_iter()
            .map(|(name, value)| [name, value].join(OsStr::new("=")));
        Describer::new(redact).describe(
            &mut process,
            &name,
            &arguments,
            &environment.collect::<Vec<_>>(),
        );
        process
    }

    /// The programs that it is likely to run.
    pub(crate) fn programs(&self) -> Vec<PathBuf> {
        self.program.iter().chain(&self.other_programs).cloned().collect()
    }

    /// Lets the command run. It may be paused within its exec, so this does not wait for that.
    pub(crate) fn start(&mut self, just_before: impl FnOnce()) -> Result<(), Error> {
        forwarding::forward_to(self.pid).while_trying_to("watch for signals")?;
        self.is_released = true;
        just_before();
        self.gate.write_all(&[1]).while_trying_to("start the command")
    }

    /// Whether the exec is over, and its error if it failed. With `wait`, it is over.
    pub(crate) fn has_started(&mut self, wait: bool) -> Result<bool, Error> {
        let spawning = self.spawning.take_if(|spawning| wait || spawning.is_finished());
        let Some(Ok(spawned)) = spawning.map(JoinHandle::join) else {
            return Ok(self.spawning.is_none());
        };
        let command = self.command[0].clone();
        self.child = Some(spawned.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::CommandNotFound(command),
            _ => Error::CommandFailed { command, cause },
        })?);
        Ok(true)
    }

    /// The command, if it was started.
    pub fn into_child(mut self) -> Option<Child> {
        self.has_started(self.is_released).ok();
        self.child
    }
}

fn become_invoker(invoker: &Invoker) -> io::Result<()> {
    for &(resource, soft, hard) in &invoker.limits {
        // In a container even root may not raise a hard limit that sudo lowered.
        setrlimit(resource, soft, hard).or_else(|_| {
            let (_, ceiling) = getrlimit(resource)?;
            setrlimit(resource, soft.min(ceiling), ceiling)
        })?;
    }
    if let Some(mask) = invoker.umask {
        umask(Mode::from_bits_truncate(mask));
    }
    if let Some(credentials) = &invoker.credentials {
        let (uid, gid) = (credentials.uid.into(), credentials.gid.into());
        set_thread_groups(&credentials.groups)?;
        setresgid(gid, gid, gid)?;
        setresuid(uid, uid, uid)?;
    }
    Ok(())
}
