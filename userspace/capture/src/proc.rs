//! Reads `/proc`. Names and paths there are chosen by the target, and need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use bprof_recording::{MemoryMap, ProcessId};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use procfs::FromRead;
use procfs::process::{MMapPath, MemoryMaps};

/// The path of an entry for a process or a thread.
pub(crate) fn path(id: u32, entry: &str) -> PathBuf {
    format!("/proc/{id}/{entry}").into()
}

/// Parses an entry, or gives `None` if the task has gone.
pub(crate) fn read<T: FromRead>(id: u32, entry: &str) -> Option<T> {
    let bytes = fs::read(path(id, entry)).ok()?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

pub(crate) fn status(id: u32) -> Option<procfs::process::Status> {
    read(id, "status")
}

/// A process's mappings of files, unless it has gone.
pub(crate) fn file_maps(pid: u32, process: ProcessId) -> Option<Vec<MemoryMap>> {
    let maps = read::<MemoryMaps>(pid, "maps")?.into_iter().filter_map(|map| {
        let MMapPath::Path(path) = map.pathname else { return None };
        Some(MemoryMap {
            process: process.0,
            start: map.address.0,
            end: map.address.1,
            permissions: map.perms.as_str(),
            offset: map.offset,
            device: format!("{:02x}:{:02x}", map.dev.0, map.dev.1),
            inode: map.inode,
            path: path.display().to_string(),
        })
    });
    Some(maps.collect()).filter(|maps: &Vec<_>| !maps.is_empty())
}

/// Fills `buffer` from the memory of the process that thread `tid` belongs to, without stopping it.
pub(crate) fn read_memory(tid: u32, address: u64, buffer: &mut [u8]) -> Option<()> {
    let (len, pid) = (buffer.len(), nix::unistd::Pid::from_raw(tid as i32));
    let read = process_vm_readv(
        pid,
        &mut [IoSliceMut::new(buffer)],
        &[RemoteIoVec { base: address as usize, len }],
    );
    (read == Ok(len)).then_some(())
}

/// The strings of `cmdline` or `environ`.
pub(crate) fn strings(id: u32, entry: &str) -> Vec<OsString> {
    split_strings(&fs::read(path(id, entry)).unwrap_or_default())
}

/// Splits strings that each end in NUL.
pub(crate) fn split_strings(bytes: &[u8]) -> Vec<OsString> {
    let strings = bytes.split_inclusive(|&byte| byte == 0);
    strings.map(|text| OsStr::from_bytes(text.strip_suffix(&[0]).unwrap_or(text)).into()).collect()
}

/// Splits `NAME=value`.
pub(crate) fn variable(entry: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let mut parts = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    parts.next().zip(parts.next())
}

/// The value of the variable `name`, if it is text.
pub(crate) fn value_in<'a>(environment: &'a [OsString], name: &str) -> Option<&'a str> {
    environment.iter().filter_map(|entry| variable(entry)).find(|(key, _)| *key == name)?.1.to_str()
}

/// Every process that we can see.
pub(crate) fn processes() -> Vec<u32> {
    numbered_entries("/proc".into())
}

/// That of the calling thread.
pub(crate) fn own_cpu_time() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

/// The threads of a process that have not exited.
pub(crate) fn live_threads(pid: u32) -> Vec<u32> {
    let mut threads = numbered_entries(path(pid, "task"));
    // Only the main thread lingers, as it does until the whole process is reaped.
    if status(pid).is_none_or(|status| status.state.starts_with(['Z', 'X'])) {
        threads.retain(|&tid| tid != pid);
    }
    threads
}

/// The CPUs that a thread may run on, as a bit mask with no zero bytes at its end.
pub(crate) fn allowed_cpus(tid: u32) -> Option<Vec<u8>> {
    let mut mask = vec![0u8; 1024];
    // SAFETY: the kernel writes no more than the length that it is given.
    let len =
        unsafe { libc::syscall(libc::SYS_sched_getaffinity, tid, mask.len(), mask.as_mut_ptr()) };
    let used = mask.get(..usize::try_from(len).ok()?)?.iter().rposition(|&byte| byte != 0)?;
    Some(mask[..=used].into())
}

/// The children of all threads of a process.
pub(crate) fn children(pid: u32) -> Vec<u32> {
    let lists = numbered_entries(path(pid, "task"))
        .into_iter()
        .filter_map(|tid| fs::read_to_string(path(pid, &format!("task/{tid}/children"))).ok());
    lists
        .collect::<Vec<_>>()
        .join(" ")
        .split_whitespace()
        .filter_map(|pid| pid.parse().ok())
        .collect()
}

fn numbered_entries(folder: PathBuf) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
