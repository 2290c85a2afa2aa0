//! A process that does nothing and maps no library. `yield()` in `bpf/pause.h` says what it is for.

use std::io::{self, PipeWriter, Read};
use std::os::fd::AsRawFd;

use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid, fork};
use procfs::process::{MMPermissions, MemoryMaps};

use crate::proc;

/// The process ends when this is dropped, or when we die.
pub(super) struct IdleProcess {
    pid: Pid,
    _pipe: PipeWriter,
}

impl IdleProcess {
    /// The process first runs `announce`, which may only make system calls.
    pub(super) fn start(announce: impl FnOnce()) -> io::Result<Self> {
        let maps: MemoryMaps =
            proc::read(std::process::id(), "maps").ok_or(io::ErrorKind::NotFound)?;
        let own_code = system_call as *const () as u64;
        let code =
            maps.iter().filter(|map| map.inode != 0 && map.perms.contains(MMPermissions::EXECUTE));
        let libraries: Vec<_> = code
            .map(|map| map.address)
            .filter(|&(start, end)| !(start..end).contains(&own_code))
            .collect();
        let ((until_end, pipe), (mut until_ready, ready)) = (io::pipe()?, io::pipe()?);
        // SAFETY: the child only makes system calls, and never returns.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            drop(ready);
            until_ready.read_to_end(&mut Vec::new())?;
            return Ok(Self { pid: child, _pipe: pipe });
        }
        announce();
        SigSet::all().thread_block().ok();
        let mut byte = 0u8;
        // SAFETY: no code of a library runs once it is unmapped, and no other descriptor is used again.
        // Those would keep our programs loaded, and our readers waiting.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, c"bprof-idle".as_ptr());
            libc::dup2(until_end.as_raw_fd(), 0);
            libc::close_range(1, u32::MAX, 0);
            for &(start, end) in &libraries {
                system_call(libc::SYS_munmap, [start, end - start, 0]);
            }
            system_call(libc::SYS_read, [0, &raw mut byte as u64, 1]);
            loop {
                system_call(libc::SYS_exit_group, [0; 3]);
            }
        }
    }
}

impl Drop for IdleProcess {
    fn drop(&mut self) {
        nix::sys::signal::kill(self.pid, nix::sys::signal::SIGKILL).ok();
        nix::sys::wait::waitpid(self.pid, None).ok();
    }
}

/// Makes a system call without the C library.
unsafe fn system_call(number: i64, [first, second, third]: [u64; 3]) {
    // SAFETY: the caller vouches for the call, which changes only the registers that are named here.
    unsafe {
        std::arch::asm!("syscall", inout("rax") number => _, in("rdi") first, in("rsi") second,
            in("rdx") third, out("rcx") _, out("r11") _);
    }
}
