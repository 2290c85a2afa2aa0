//! A command in a pseudo-terminal, whose screen is kept by an independent emulator.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::wait_until;

/// The terminal, and the command that has it.
pub struct Terminal {
    child: Child,
    keyboard: File,
    /// Our own descriptor of the command's end, which keeps its modes after it has exited.
    line: File,
    emulator: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    /// Starts `command` as the leader of a session.
    pub fn start(mut command: Command, rows: u16, columns: u16) -> Self {
        crate::turns::share();
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let line = File::from(
            nix::fcntl::open(
                ptsname_r(&master).unwrap().as_str(),
                flags,
                nix::sys::stat::Mode::empty(),
            )
            .unwrap(),
        );
        let keyboard = File::from(std::os::fd::OwnedFd::from(master));
        set_size(&keyboard, rows, columns);
        let end = || line.try_clone().unwrap();
        command
            .env("TERM", "xterm-256color")
            .env_remove("NO_COLOR")
            .stdin(end())
            .stdout(end())
            .stderr(end());
        // SAFETY: the closure makes three system calls, none of which takes a pointer.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                // The tests may run under nohup, but this terminal's hangup must reach the command.
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(rows, columns, 0)));
        let (mut output, fed) = (keyboard.try_clone().unwrap(), emulator.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 14];
            while let Ok(len @ 1..) = output.read(&mut bytes) {
                fed.lock().unwrap().process(&bytes[..len]);
            }
        });
        Self { child: command.spawn().unwrap(), keyboard, line, emulator }
    }

    /// The command's pid.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Types.
    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Changes the window's size, which signals the command.
    pub fn resize(&self, rows: u16, columns: u16) {
        self.emulator.lock().unwrap().screen_mut().set_size(rows, columns);
        set_size(&self.keyboard, rows, columns);
    }

    /// What is shown.
    pub fn screen(&self) -> vt100::Screen {
        self.emulator.lock().unwrap().screen().clone()
    }

    /// Waits until `is_wanted` takes the screen's text, and gives that.
    #[track_caller]
    pub fn wait_until(&self, is_wanted: impl Fn(&str) -> bool) -> String {
        let (mut text, start) = (String::new(), std::time::Instant::now());
        wait_until("the screen is as expected", || {
            text = self.screen().rows(0, u16::MAX).collect::<Vec<_>>().join("\n");
            assert!(start.elapsed().as_secs() < 60, "the screen stays as:\n{text}");
            is_wanted(&text)
        });
        text
    }

    /// Waits for the command to exit, and for the terminal to be as a shell needs it.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        wait_until("the command exits", || self.child.try_wait().unwrap().is_some());
        assert!(
            tcgetattr(&self.line)
                .unwrap()
                .local_flags
                .contains(LocalFlags::ICANON | LocalFlags::ECHO)
        );
        self.wait_until(|_| !self.screen().alternate_screen() && !self.screen().hide_cursor());
        self.child.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn set_size(terminal: &File, ws_row: u16, ws_col: u16) {
    // SAFETY: the request reads one winsize.
    unsafe {
        libc::ioctl(
            terminal.as_raw_fd(),
            libc::TIOCSWINSZ,
            &libc::winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 },
        )
    };
}
