//! The system calls that move bytes, as a program makes them through `syscall()`.

/// Which of the call's values are its files.
pub(super) enum Files {
    One,
    Copy { from: &'static str, to: &'static str },
}

/// The name for a row, by the call's number on x86-64. Those with requests have rows of their own.
pub(super) fn describe(number: i64) -> Option<(&'static str, Files)> {
    let copy = |from, to| Files::Copy { from, to };
    Some(match number {
        0 => ("SYS_read", Files::One),
        1 => ("SYS_write", Files::One),
        17 => ("SYS_pread64", Files::One),
        18 => ("SYS_pwrite64", Files::One),
        19 => ("SYS_readv", Files::One),
        20 => ("SYS_writev", Files::One),
        40 => ("SYS_sendfile", copy("second_file", "file")),
        44 => ("SYS_sendto", Files::One),
        45 => ("SYS_recvfrom", Files::One),
        46 => ("SYS_sendmsg", Files::One),
        47 => ("SYS_recvmsg", Files::One),
        275 => ("SYS_splice", copy("file", "third_file")),
        276 => ("SYS_tee", copy("file", "second_file")),
        278 => ("SYS_vmsplice", Files::One),
        295 => ("SYS_preadv", Files::One),
        296 => ("SYS_pwritev", Files::One),
        326 => ("SYS_copy_file_range", copy("file", "third_file")),
        327 => ("SYS_preadv2", Files::One),
        328 => ("SYS_pwritev2", Files::One),
        _ => return None,
    })
}
