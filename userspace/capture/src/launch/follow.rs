//! Pauses launched processes after fork, exec and library loads, until their probes are in place.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use super::ptracer::{Ptracer, Request};
use crate::bpf::Bpf;
use crate::probes::{Cause, Tracing};
use crate::target::Image;

/// Why a thread is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pause {
    Fork,
    Exec,
    Load,
}

/// Messages to the following thread.
pub(crate) enum Following {
    /// This thread waits in BPF, having loaded a library that we probe.
    Loaded(Arc<Image>, u32),
    /// The probes are in place, so this thread may go on. That can be known before it has stopped.
    Resume(u32, Pause),
    /// Stop following this process: ptrace is in the way of debuggers and LeakSanitizer.
    LetGo(u32),
    Finish,
}

/// Follows `root` and its descendants until told to finish. Reports on `ready` whether it can.
pub(crate) fn run_follower(
    root: u32,
    bpf: &Bpf,
    ready: Sender<io::Result<()>>,
    messages: Receiver<Following>,
    tracer: Sender<Tracing>,
) {
    let mut ptracer = match Ptracer::start(root) {
        Ok(ptracer) => ready.send(Ok(())).ok().map(|()| ptracer),
        Err(error) => ready.send(Err(error)).ok().and(None),
    };
    let mut ask = |request, first, second| {
        let helper = ptracer.as_mut()?;
        helper.send(request, first, second).ok()?;
        matches!(request, Request::Interrupt).then(|| helper.answer().ok())?
    };
    // Nothing here may block on attaching a probe.
    for message in messages {
        match message {
            Following::Loaded(image, tid) => {
                let paused =
                    (ask(Request::Interrupt, image.pid, tid) == Some(1)) & bpf.release(tid);
                tracer.send(Tracing::Scan(image, Cause::Loaded { tid, paused })).ok();
            }
            Following::Resume(tid, pause) => drop(ask(Request::Resume, tid, pause as u32)),
            Following::LetGo(pid) => drop(ask(Request::LetGo, pid, 0)),
            Following::Finish => return,
        }
    }
}
