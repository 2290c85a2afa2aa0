//! The thread that loads unwind rules, and finishes the stacks that the kernel could not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;

use bprof_binary::unwind::{self, Code, Outcome, Target};
use bprof_recording::{Completeness, ModuleId, Nanos, Sample, ThreadId};
use rustc_hash::FxHashMap;

use super::{AddressSpace, Modules};
use crate::bpf::{NewFile, StackCopy, types};
use crate::sink::Sink;
use crate::target::Image;

/// How many processes' last mapping checks are remembered.
const MAX_REMEMBERED: usize = 4096;

/// Work for the thread.
pub(crate) enum Unwinding {
    /// A stack of this thread runs through a new file.
    NewFile(u32, NewFile),
    /// The kernel needs this file's rules.
    Rules(ModuleId),
    Copied(Box<CopiedSample>),
}

/// A sample whose stack is partly a copy.
pub(crate) struct CopiedSample {
    pub(crate) image: Arc<Image>,
    pub(crate) thread: ThreadId,
    pub(crate) time: Nanos,
    /// Innermost first. The copy starts at the last.
    pub(crate) frames: Vec<(ModuleId, u64)>,
    pub(crate) copy: StackCopy,
}

/// Works until the channel closes. `waiting_bytes` counts the copies that are still in it.
pub(crate) fn run_unwinder(
    work: Receiver<Unwinding>,
    modules: &Modules<'_>,
    sink: &Sink,
    waiting_bytes: &AtomicUsize,
) {
    let mut code_pages = FxHashMap::default();
    let load_rules = |id| modules.get(id).inspect(|module| modules.load_rules(module));
    for item in work {
        match item {
            Unwinding::NewFile(tid, file) => drop(modules.announced(tid, file)),
            Unwinding::Rules(id) => drop(load_rules(id)),
            Unwinding::Copied(mut sample) => {
                if code_pages.len() == MAX_REMEMBERED {
                    code_pages.clear();
                }
                let pages = sample.copy.code_pages;
                let changed = code_pages.insert(sample.image.process, pages) != Some(pages);
                // The mappings come first: compiling rules takes longer than some processes live.
                let space = mappings_for(&sample, changed, modules);
                let missing = sample.frames.last().map(|&(module, _)| module);
                let completeness = match space {
                    Some(space) => finish(&mut sample, &space),
                    None if missing
                        .and_then(|id| modules.get(id))
                        .is_some_and(|module| module.binary.is_none()) =>
                    {
                        Completeness::NoRule
                    }
                    None => Completeness::MappingsGone,
                };
                missing.and_then(load_rules);
                let stack = sink.stack(sample.frames.iter().copied());
                sink.lock()
                    .sample(sample.thread, Sample { time: sample.time, stack, completeness });
                waiting_bytes.fetch_sub(sample.copy.bytes.len(), Ordering::Relaxed);
            }
        }
    }
}

/// Mappings that agree with the kernel about the frame where the copy starts.
fn mappings_for(
    sample: &CopiedSample,
    changed: bool,
    modules: &Modules<'_>,
) -> Option<Arc<AddressSpace>> {
    let agrees = |space: &Arc<AddressSpace>| {
        let place =
            space.place(sample.copy.registers.ip).map(|(module, offset)| (module.id, offset));
        place.is_some() && place.as_ref() == sample.frames.last()
    };
    let known = sample.image.space.lock().clone().filter(agrees);
    if known.is_some() && !changed {
        return known;
    }
    let fresh = AddressSpace::read(sample.image.pid, modules).map(Arc::new).filter(agrees);
    fresh.inspect(|space| *sample.image.space.lock() = Some(space.clone())).or(known)
}

fn finish(sample: &mut CopiedSample, space: &AddressSpace) -> Completeness {
    sample.frames.pop();
    let walked = sample.frames.iter().filter(|(module, _)| *module != ModuleId::KERNEL).count();
    let limit = types::limits::MAX_USER_FRAMES.0 as usize - walked;
    let mut target = Copied { space, copy: &sample.copy };
    match unwind::walk(&mut target, &sample.copy.registers, limit, &mut sample.frames) {
        Outcome::Complete => Completeness::Complete,
        Outcome::TooDeep => Completeness::TooDeep,
        Outcome::NoRule => Completeness::NoRule,
        Outcome::UnsupportedRule => Completeness::UnsupportedRule,
        Outcome::Unreadable => Completeness::CopyTooShort,
        Outcome::BadAddress => Completeness::BadAddress,
    }
}

struct Copied<'a> {
    space: &'a AddressSpace,
    copy: &'a StackCopy,
}

impl Target for Copied<'_> {
    type Frame = (ModuleId, u64);

    fn code(&mut self, address: u64) -> Option<Code<Self::Frame>> {
        self.space.code(address)
    }

    fn word(&self, address: u64) -> Option<u64> {
        let position = usize::try_from(address.checked_sub(self.copy.base)?).ok()?;
        self.copy.bytes.get(position..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    fn initial_sp(&self) -> u64 {
        self.copy.initial_sp
    }
}
