//! Asks the kernel what it can do. Version numbers mislead, since distributions backport.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::LazyLock;

use libbpf_rs::btf::types::{Func, Typedef};
use libbpf_rs::{Btf, libbpf_sys as sys};

use crate::proc;

/// Whether many uprobes attach at once, with a pid filter that covers all threads of a process.
pub(crate) fn has_uprobe_multi() -> bool {
    let Some(program) = empty_uprobe_program(sys::BPF_TRACE_UPROBE_MULTI, 0) else { return false };
    let link_error = |pid: u32| {
        let offset = 0;
        let mut options = sys::bpf_link_create_opts {
            sz: size_of::<sys::bpf_link_create_opts>() as _,
            ..Default::default()
        };
        options.__bindgen_anon_1.uprobe_multi.path = c"/".as_ptr();
        options.__bindgen_anon_1.uprobe_multi.offsets = &offset;
        options.__bindgen_anon_1.uprobe_multi.cnt = 1;
        options.__bindgen_anon_1.uprobe_multi.pid = pid;
        // SAFETY: the options and what they point at outlive the call. A folder cannot be probed,
        // so no descriptor is returned.
        -unsafe {
            sys::bpf_link_create(program.as_raw_fd(), -1, sys::BPF_TRACE_UPROBE_MULTI, &options)
        }
    };
    // The change that fixed the pid filter also began to refuse negative pids first.
    link_error(0) == libc::EBADF && link_error(u32::MAX) == libc::EINVAL
}

/// Whether we may load a program for the security hook in `mmap`. The kernel may still never run it.
pub(super) fn has_sleepable_security_hook(types: &Btf<'_>) -> bool {
    types.type_by_name::<Func<'_>>("bpf_lsm_mmap_file").is_some_and(|hook| {
        let target = (sys::BPF_LSM_MAC, hook.type_id().into());
        empty_program(sys::BPF_PROG_TYPE_LSM, target, sys::BPF_F_SLEEPABLE).is_some()
    })
}

/// Whether a program may wait at the end of a system call.
pub(super) fn has_sleepable_tracepoint(types: &Btf<'_>) -> bool {
    types.type_by_name::<Typedef<'_>>("btf_trace_sys_exit").is_some_and(|tracepoint| {
        let target = (sys::BPF_TRACE_RAW_TP, tracepoint.type_id().into());
        empty_program(sys::BPF_PROG_TYPE_TRACING, target, sys::BPF_F_SLEEPABLE).is_some()
    })
}

/// Whether a uprobe's program may wait for a page to be read in.
pub(crate) fn has_sleepable_uprobes() -> bool {
    empty_uprobe_program(0, sys::BPF_F_SLEEPABLE).is_some()
}

fn empty_uprobe_program(attach_type: u32, flags: u32) -> Option<OwnedFd> {
    empty_program(sys::BPF_PROG_TYPE_KPROBE, (attach_type, 0), flags)
}

fn empty_program(kind: u32, (attach_type, target): (u32, u32), flags: u32) -> Option<OwnedFd> {
    let instruction = |code: u32| sys::bpf_insn { code: code as u8, ..Default::default() };
    let return_zero =
        [instruction(sys::BPF_ALU64 | sys::BPF_MOV), instruction(sys::BPF_JMP | sys::BPF_EXIT)];
    let mut options = sys::bpf_prog_load_opts {
        sz: size_of::<sys::bpf_prog_load_opts>() as _,
        expected_attach_type: attach_type,
        attach_btf_id: target,
        prog_flags: flags,
        ..Default::default()
    };
    // SAFETY: every pointer is valid for the call, and the count is that of the array.
    let fd = unsafe {
        let (name, licence) = (std::ptr::null(), c"GPL".as_ptr());
        sys::bpf_prog_load(kind, name, licence, return_zero.as_ptr(), 2, &mut options)
    };
    // SAFETY: the descriptor is new, and nothing else owns it.
    (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Whether a return probe is harmless under a seccomp filter, which a process may install at any time.
///
/// From Linux 6.11 the trampoline makes a system call. Until filters were made to let it through,
/// one that did not know it killed the process. If we are under a filter ourselves, as in a container
/// or a systemd unit, ENOSYS may be that filter's answer, and does not show that the kernel lacks the call.
pub(crate) fn has_safe_return_probes() -> bool {
    static IS_SAFE: LazyLock<bool> = LazyLock::new(|| {
        let status = proc::status(std::process::id());
        let is_unfiltered = status.is_some_and(|status| status.seccomp.unwrap_or(0) == 0);
        try_uretprobe(true) == Some(REACHED_KERNEL)
            || (is_unfiltered && try_uretprobe(false) == Some(libc::ENOSYS))
    });
    *IS_SAFE
}

/// No error has this number.
const REACHED_KERNEL: i32 = 255;

/// Makes that system call in a child, if `filtered` under a filter that answers it with ENOSYS.
/// Gives [`REACHED_KERNEL`] or the error's number, unless the child was killed.
fn try_uretprobe(filtered: bool) -> Option<i32> {
    const SYS_URETPROBE: u32 = 335;
    extern "C" fn on_refusal(_: i32) {
        // SAFETY: _exit is safe in a signal handler.
        unsafe { libc::_exit(REACHED_KERNEL) }
    }
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, SYS_URETPROBE),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let mut status = -1;
    // SAFETY: the child makes only system calls, with arguments that outlive them, and then exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            // A kernel that knows the call answers one from outside the trampoline with SIGILL.
            libc::signal(libc::SIGILL, on_refusal as *const () as usize);
            let is_ready = !filtered
                || (libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                    && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) == 0);
            if is_ready {
                libc::syscall(SYS_URETPROBE.into());
            }
            libc::_exit(*libc::__errno_location());
        }
        while child > 0
            && libc::waitpid(child, &mut status, 0) < 0
            && *libc::__errno_location() == libc::EINTR
        {}
    }
    libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status))
}
