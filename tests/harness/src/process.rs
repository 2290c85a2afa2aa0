//! Child processes that cannot hang a test or outlive it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// Long enough for software emulation. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(240);

/// Polls until `is_done`.
#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A program and its arguments, ready to start.
pub fn command(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Runs a command to its end, with no input.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

/// A command in a process group of its own, which is killed when this is dropped.
pub struct Running {
    child: Child,
    description: String,
    stdout: File,
    stderr: File,
}

/// What a command did.
#[derive(Debug)]
pub struct Finished {
    /// Its command line.
    pub description: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Running {
    /// Starts a command with a pipe for its input.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        crate::turns::share();
        let (stdout, stderr) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        command.process_group(0).stdin(Stdio::piped());
        command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let description = format!("{command:?}");
        match command.spawn() {
            Ok(child) => Self { child, description, stdout, stderr },
            Err(error) => panic!(
                "cannot run {description}: {error}; `cargo xtask setup` installs what the tests need"
            ),
        }
    }

    /// Its pid.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals the process alone.
    pub fn signal(&self, signal: i32) {
        // SAFETY: kill takes no pointers, and the child is not reaped, so the pid is still its own.
        unsafe { libc::kill(self.pid() as i32, signal) };
    }

    /// Writes to its input.
    pub fn send(&mut self, text: &str) {
        std::io::Write::write_all(self.child.stdin.as_mut().unwrap(), text.as_bytes()).unwrap();
    }

    /// Ends its input.
    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// Its output so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// Whether it has exited.
    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until it has written `text` to either stream.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(&format!("{} says {text:?}", self.description), || {
            let has_exited = self.has_exited();
            let output = self.stdout() + &contents(&self.stderr);
            assert!(
                output.contains(text) || !has_exited,
                "{} ended without saying {text:?}:\n{output}",
                self.description
            );
            output.contains(text)
        });
    }

    /// Closes its input, and waits for it to exit.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        self.close_input();
        wait_until(&format!("{} exits", self.description), || self.has_exited());
        let (status, description) = (self.child.wait().unwrap(), self.description.clone());
        Finished { description, status, stdout: self.stdout(), stderr: contents(&self.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Ranks have process groups of their own, so their launcher must get the chance to end them.
        if self.description.starts_with("\"mpirun") && !self.has_exited() {
            self.signal(libc::SIGTERM);
            self.child.wait().ok();
        }
        // SAFETY: kill takes no pointers.
        unsafe { libc::kill(-(self.pid() as i32), libc::SIGKILL) };
        self.child.wait().ok();
    }
}

impl Finished {
    /// Fails unless the command exited with 0.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(
            self.status.success(),
            "{}: {}\n{}\n{}",
            self.description,
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }
}

fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
