//! Attaches probes to one process, and detaches them in the background.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use bprof_binary::FileOffset;
use libbpf_rs::{Link, UprobeMultiOpts, UprobeOpts};
use parking_lot::Mutex;

use crate::bpf::Bpf;
use crate::proc;

/// Detaching waits for the kernel's grace periods, and waits made at the same time share one.
const MAX_CLOSING_THREADS: usize = 64;
const CLOSING_STACK_BYTES: usize = 64 << 10;

/// What a probe is for, in the order of attaching: a call whose entry is seen must not lose its exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Return,
    Exit,
    /// An exit that lies outside the function, where another function may have a probe too.
    SharedExit,
    Entry,
}

/// One uprobe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Probe {
    pub(super) offset: FileOffset,
    pub(super) kind: Kind,
    pub(super) cookie: u64,
}

/// The order in which [`attach`] makes the links of probes that are attached one by one.
pub(super) fn in_attach_order(mut probes: Vec<Probe>) -> Vec<Probe> {
    probes.sort_by_key(|probe| probe.kind);
    probes
}

/// Whom probes are for. The kernel puts breakpoints in the memory of a thread that has not exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Owner {
    pub(super) pid: u32,
    pub(super) live_tid: u32,
}

impl Owner {
    /// Gives `None` if the process has ended.
    pub(super) fn of(pid: u32) -> Option<Self> {
        let is_live = proc::status(pid).is_some_and(|it| !it.state.starts_with(['Z', 'X']));
        let live_tid = if is_live { pid } else { *proc::live_threads(pid).first()? };
        Some(Self { pid, live_tid })
    }

    /// Whether its probes are attached all at once, which only works through the main thread.
    pub(super) fn is_bulk(self, bpf: &Bpf) -> bool {
        bpf.uprobe_multi && self.live_tid == self.pid
    }
}

/// Attaches `on_call` at `probes` of `file`, for one process alone, and appends the links.
pub(super) fn attach(
    bpf: &Bpf,
    owner: Owner,
    file: &Path,
    probes: &[Probe],
    links: &mut Vec<Link>,
) -> libbpf_rs::Result<()> {
    let (programs, pid, tid) = (bpf.programs(), owner.pid as i32, owner.live_tid as i32);
    // A program that is loaded for bulk links takes no others, and they run at any breakpoint there is.
    let single = if bpf.uprobe_multi { &programs.keep_breakpoint } else { &programs.on_call };
    for retprobe in [true, false] {
        let probes = probes.iter().filter(|probe| (probe.kind == Kind::Return) == retprobe);
        let (offsets, cookies): (Vec<_>, Vec<_>) =
            probes.map(|probe| (probe.offset.0 as usize, probe.cookie)).unzip();
        if !owner.is_bulk(bpf) {
            for (&offset, &cookie) in offsets.iter().zip(&cookies) {
                let retprobe = retprobe && !bpf.uprobe_multi;
                let options = UprobeOpts { cookie, retprobe, ..Default::default() };
                links.push(single.attach_uprobe_with_opts(tid, file, offset, options)?);
            }
        }
        if bpf.uprobe_multi && !offsets.is_empty() {
            let options = UprobeMultiOpts { offsets, cookies, retprobe, ..Default::default() };
            links.push(programs.on_call.attach_uprobe_multi_with_opts(pid, file, "", options)?);
        }
    }
    Ok(())
}

/// Closes links without making its caller wait. Dropping it waits for them all.
pub(super) struct Closer {
    queue: Option<Sender<Link>>,
    queued: Arc<Mutex<Receiver<Link>>>,
    threads: Vec<JoinHandle<()>>,
    unclosed: Arc<AtomicUsize>,
}

impl Closer {
    /// It counts in `unclosed` the links that it has yet to close.
    pub(super) fn new(unclosed: Arc<AtomicUsize>) -> Self {
        let (queue, queued) = mpsc::channel();
        Self {
            queue: Some(queue),
            queued: Arc::new(Mutex::new(queued)),
            threads: Vec::new(),
            unclosed,
        }
    }

    pub(super) fn close(&mut self, links: Vec<Link>) {
        self.unclosed.fetch_add(links.len(), Ordering::Relaxed);
        for link in links {
            if self.threads.len() < MAX_CLOSING_THREADS {
                let (queued, unclosed) = (self.queued.clone(), self.unclosed.clone());
                let work = move || {
                    for link in std::iter::from_fn(|| queued.lock().recv().ok()) {
                        drop(link);
                        unclosed.fetch_sub(1, Ordering::Relaxed);
                    }
                };
                self.threads
                    .extend(thread::Builder::new().stack_size(CLOSING_STACK_BYTES).spawn(work));
            }
            self.queue.as_ref().map(|queue| queue.send(link));
        }
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.queue = None;
        for thread in self.threads.drain(..) {
            thread.join().ok();
        }
    }
}
