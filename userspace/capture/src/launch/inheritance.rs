//! The signal dispositions, signal mask and standard streams that this process was started with.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens the standard streams that were closed.
//! So these are noted earlier still, and given back to the command just before its exec.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;
const SIGNAL_SET_BYTES: usize = 8;

/// Bit `n - 1` stands for signal `n`.
static IGNORED: AtomicU64 = AtomicU64::new(0);
static BLOCKED: AtomicU64 = AtomicU64::new(0);
/// Bit `n` stands for descriptor `n`.
static CLOSED: AtomicU8 = AtomicU8::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_AT_START: extern "C" fn() = note;

/// The kernel's `struct sigaction`: handler, flags, restorer and mask. The C library's own function
/// refuses the two signals that it reserves for threads, and sets a handler for them.
type Action = [usize; 4];

extern "C" fn note() {
    let (mut blocked, none) = (0u64, std::ptr::null::<u8>());
    // SAFETY: each call only fills in a variable of the size that the kernel expects.
    unsafe {
        for signal in SIGNALS {
            let mut action = Action::default();
            libc::syscall(libc::SYS_rt_sigaction, signal, none, &mut action, SIGNAL_SET_BYTES);
            IGNORED.fetch_or(u64::from(action[0] == libc::SIG_IGN) << (signal - 1), Relaxed);
        }
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_BLOCK,
            none,
            &mut blocked,
            SIGNAL_SET_BYTES,
        );
        for descriptor in 0..3 {
            CLOSED.fetch_or(
                u8::from(libc::fcntl(descriptor, libc::F_GETFD) < 0) << descriptor,
                Relaxed,
            );
        }
        // While SIGCHLD is ignored, the kernel discards the exit statuses of our children.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
    BLOCKED.store(blocked, Relaxed);
}

/// Whether `signal` was ignored when this process started, as a hangup is under `nohup`.
pub fn was_ignored(signal: i32) -> bool {
    SIGNALS.contains(&signal) && IGNORED.load(Relaxed) >> (signal - 1) & 1 == 1
}

/// Makes only system calls, so it may run between fork and exec.
pub(super) fn restore() {
    let (blocked, none) = (BLOCKED.load(Relaxed), std::ptr::null::<u8>());
    // SAFETY: the kernel only reads the variables, and nothing uses the standard streams before the exec.
    unsafe {
        for signal in SIGNALS {
            let action: Action =
                [if was_ignored(signal) { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0];
            libc::syscall(libc::SYS_rt_sigaction, signal, &action, none, SIGNAL_SET_BYTES);
        }
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            &blocked,
            none,
            SIGNAL_SET_BYTES,
        );
        for descriptor in (0..3).filter(|descriptor| CLOSED.load(Relaxed) >> descriptor & 1 == 1) {
            libc::close(descriptor);
        }
    }
}
