//! Selects running processes and their descendants.

use bprof_recording::Process;

use super::identity::Describer;
use crate::bpf::Bpf;
use crate::{Error, proc};

/// What the recording would say of process `pid`, with its whole environment.
pub fn describe_process(pid: u32, redact: bool) -> Result<Process, Error> {
    describe_with(&mut Describer::new(redact), pid)
}

pub(super) fn describe_with(describer: &mut Describer, pid: u32) -> Result<Process, Error> {
    let mut process = Process { pid: process_of(pid)?, ..Process::default() };
    describer.describe_running(&mut process);
    Ok(process)
}

/// The live process that `id` names. People also give the id of a thread.
pub(crate) fn process_of(id: u32) -> Result<u32, Error> {
    const KERNEL_THREAD: u32 = 0x0020_0000;
    let pid = proc::status(id).ok_or(Error::NoSuchProcess(id))?.tgid as u32;
    let stat: procfs::process::Stat = proc::read(pid, "stat").ok_or(Error::NoSuchProcess(id))?;
    if stat.flags & KERNEL_THREAD != 0 || pid == std::process::id() {
        return Err(Error::NotAProgram(id));
    }
    if proc::live_threads(pid).is_empty() { Err(Error::NoSuchProcess(id)) } else { Ok(pid) }
}

/// Selects `roots`, and if `as_trees` their descendants. Returns each process that was added, with its threads.
///
/// A process is selected before its children and threads are listed. Whatever it creates is thus
/// either listed here or reported by the kernel.
pub(crate) fn select_trees(bpf: &Bpf, roots: &[u32], as_trees: bool) -> Vec<(u32, Vec<u32>)> {
    let mut selected = Vec::new();
    let mut pending: Vec<u32> = roots.iter().rev().copied().collect();
    while let Some(pid) = pending.pop() {
        // We are a descendant when the user selects their own shell.
        if pid == std::process::id() || !bpf.select(pid, false) {
            continue;
        }
        if as_trees {
            pending.extend(proc::children(pid).into_iter().rev());
        }
        let threads = proc::live_threads(pid).into_iter().filter(|&tid| !is_exiting(pid, tid));
        match threads.collect::<Vec<_>>() {
            threads if threads.is_empty() => bpf.deselect(pid),
            threads => selected.push((pid, threads)),
        }
    }
    selected
}

/// The kernel reports an exit before it frees the memory, which can take seconds. A thread that
/// was selected in that time would never be seen to end, and its job would seem to run on.
fn is_exiting(pid: u32, tid: u32) -> bool {
    const EXITING: u32 = 0x4;
    let stat = proc::read::<procfs::process::Stat>(pid, &format!("task/{tid}/stat"));
    stat.is_none_or(|stat| stat.flags & EXITING != 0)
}
