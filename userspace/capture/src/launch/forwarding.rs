//! Passes on to the command the signals that were sent to us in its place.
//!
//! A terminal signals a whole process group, and Slurm a whole cgroup, so the command often has the
//! signal already. The kernel does not say who else was signalled. An idle process beside us does: if
//! the signal is pending there too, it went to everyone.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use nix::sys::signal::SigSet;
use signal_hook::consts::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;

use crate::proc;

/// Those that batch systems and people send, besides the real-time signals.
const FORWARDED: [i32; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGURG, SIGXCPU];
/// A sender that goes through a list of processes has reached them all by then.
const SENDING_TIME: Duration = Duration::from_millis(50);

/// Starts a thread that forwards signals to process `command` for as long as we live.
pub(super) fn forward_to(command: u32) -> io::Result<()> {
    let numbers = FORWARDED.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    let mut signals = SignalsInfo::<WithOrigin>::new(numbers)?;
    let mut bystander = start_bystander();
    thread::spawn(move || {
        // The command may unblock a signal that we were started with blocked.
        SigSet::empty().thread_set_mask().ok();
        loop {
            let mut received: Vec<_> = signals.wait().collect();
            if received.is_empty() {
                continue;
            }
            thread::sleep(SENDING_TIME);
            let last = std::mem::replace(&mut bystander, start_bystander());
            let mut delivered = last.map_or(0, pending_signals);
            received.extend(signals.pending());
            for Origin { signal, .. } in received.iter().filter(|it| is_for(command, it)) {
                let bit = 1 << (signal - 1);
                if delivered & bit == 0 {
                    // SAFETY: kill takes no pointers. The command is our child, so its id is still its own.
                    unsafe { libc::kill(command as i32, *signal) };
                }
                // `timeout` signals us and then our group. Real-time signals are meant to be counted.
                delivered |= if *signal < libc::SIGRTMIN() { bit } else { 0 };
            }
        }
    });
    Ok(())
}

/// What the command sends to its parent is not for itself, and nor is our own CPU time limit.
fn is_for(command: u32, origin: &Origin) -> bool {
    let Some(sender) = origin.process else { return origin.signal != SIGXCPU };
    let parent = |&pid: &u32| proc::status(pid).map(|status| status.ppid as u32);
    !std::iter::successors(Some(sender.pid as u32), parent).any(|pid| pid == command)
}

/// It is another program, so that `pkill` and `pidof` do not take it for us. It ends when we do.
fn start_bystander() -> Option<Child> {
    let mut cat = Command::new("/bin/cat");
    cat.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: the closure makes one system call.
    unsafe { cat.pre_exec(|| Ok(SigSet::all().thread_block()?)) }.spawn().ok()
}

/// Ends the process. Gives its pending signals, with bit `n - 1` for signal `n`.
fn pending_signals(mut bystander: Child) -> u64 {
    let pending = proc::status(bystander.id()).map_or(0, |status| status.shdpnd);
    bystander.kill().and_then(|()| bystander.wait()).ok();
    pending
}
