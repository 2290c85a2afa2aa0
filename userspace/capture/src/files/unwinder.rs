//! The thread that loads unwind rules, and walks the stacks that the kernel could not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;

use bprof_binary::unwind::{self, Code, Outcome, Registers, Target};
use bprof_recording::{Completeness, Count, ModuleId, Nanos, Sample, ThreadId, Ticket};
use rustc_hash::FxHashMap;

use super::{AddressSpace, Modules};
use crate::bpf::{NewFile, StackCopy, types};
use crate::proc;
use crate::sink::Sink;
use crate::target::Image;
use crate::waits::WaitStack;

/// How many processes' last mapping checks are remembered.
const MAX_REMEMBERED: usize = 4096;

/// A module and an offset in it.
type Frame = (ModuleId, u64);

/// A copy starts at this frame if the kernel has met code that may have been moved out of its file.
const UNIDENTIFIED: Frame = (ModuleId::ANONYMOUS, 0);

/// Work for the thread.
pub(crate) enum Unwinding {
    /// A stack of this thread runs through a new file.
    NewFile(u32, NewFile),
    /// The kernel needs this file's rules.
    Rules(ModuleId),
    Copied(Box<CopiedStack>),
    /// This thread has slept since before the attach, so its stack can be read where it is.
    Asleep(Arc<Image>, Box<types::thread_state>, WaitStack),
}

/// What a stack belongs to.
pub(crate) enum Destination {
    Sample(ThreadId, Nanos),
    Count(Count),
    Wait(WaitStack),
    /// A call's value, which has this ticket.
    Ticket(u32),
}

impl Destination {
    /// `frames` are innermost first.
    pub(crate) fn deliver(
        self,
        sink: &Sink,
        frames: impl DoubleEndedIterator<Item = Frame>,
        completeness: Completeness,
    ) {
        let stack = sink.stack(frames);
        match self {
            Self::Sample(thread, time) => {
                sink.lock().sample(thread, Sample { time, stack, completeness })
            }
            Self::Count(count) => sink.lock().count(Count { stack: stack.0, ..count }),
            Self::Ticket(id) => sink.lock().records().tickets.push(Ticket {
                id,
                size: Some(stack.0.into()),
                ..Ticket::default()
            }),
            Self::Wait(shared) => drop(shared.set((stack, completeness))),
        }
    }
}

/// A stack that is partly a copy.
pub(crate) struct CopiedStack {
    pub(crate) image: Arc<Image>,
    pub(crate) destination: Destination,
    /// Innermost first. The copy starts at the last.
    pub(crate) frames: Vec<Frame>,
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
            Unwinding::Asleep(image, state, stack) => {
                let mut frames = Vec::new();
                let completeness = walk_sleeper(&image, &state, &mut frames);
                Destination::Wait(stack).deliver(sink, frames.into_iter(), completeness);
            }
            Unwinding::Copied(mut stack) => {
                if code_pages.len() == MAX_REMEMBERED {
                    code_pages.clear();
                }
                let pages = stack.copy.code_pages;
                let changed = code_pages.insert(stack.image.process, pages) != Some(pages);
                // The mappings come first: compiling rules takes longer than some processes live.
                let space = if stack.frames.last() == Some(&UNIDENTIFIED) {
                    identify_code(&mut stack, modules)
                } else {
                    mappings_for(&stack, changed, modules)
                };
                let missing = stack.frames.last().and_then(|&(module, _)| load_rules(module));
                let completeness = match space {
                    Some(space) => walk_copy(&mut stack, &space),
                    None if missing.is_some_and(|module| module.binary.is_none()) => {
                        Completeness::NoRule
                    }
                    None => Completeness::MappingsGone,
                };
                waiting_bytes.fetch_sub(stack.copy.bytes.len(), Ordering::Relaxed);
                stack.destination.deliver(sink, stack.frames.into_iter(), completeness);
            }
        }
    }
}

/// Finds out whose code the copy starts in, for this stack and for the kernel's later ones.
fn identify_code(stack: &mut CopiedStack, modules: &Modules<'_>) -> Option<Arc<AddressSpace>> {
    let (image, ip) = (&stack.image, stack.copy.registers.ip);
    let fresh = AddressSpace::read(image.pid, modules).map(Arc::new);
    // After its exit, the mappings from before the move say the same.
    let space = fresh.or_else(|| image.space.lock().clone())?;
    *image.space.lock() = Some(space.clone());
    modules.tell_origin((image.pid, stack.copy.initial_sp), space.mapping_at(ip)?);
    *stack.frames.last_mut()? = space.place(ip).map(|(module, offset)| (module.id, offset))?;
    Some(space)
}

/// Mappings that agree with the kernel about the frame where the copy starts.
fn mappings_for(
    stack: &CopiedStack,
    changed: bool,
    modules: &Modules<'_>,
) -> Option<Arc<AddressSpace>> {
    let agrees = |space: &Arc<AddressSpace>| {
        let place =
            space.place(stack.copy.registers.ip).map(|(module, offset)| (module.id, offset));
        place.is_some() && place.as_ref() == stack.frames.last()
    };
    let known = stack.image.space.lock().clone().filter(agrees);
    if known.is_some() && !changed {
        return known;
    }
    let fresh = AddressSpace::read(stack.image.pid, modules).map(Arc::new).filter(agrees);
    fresh.inspect(|space| *stack.image.space.lock() = Some(space.clone())).or(known)
}

fn walk_copy(stack: &mut CopiedStack, space: &AddressSpace) -> Completeness {
    let CopiedStack { copy, frames, .. } = stack;
    let word = |address: u64| {
        let position = usize::try_from(address.checked_sub(copy.base)?).ok()?;
        copy.bytes.get(position..)?.first_chunk().copied()
    };
    frames.pop();
    match walk(Stack { space, word, initial_sp: copy.initial_sp }, &copy.registers, frames) {
        Completeness::Unreadable => Completeness::CopyTooShort,
        other => other,
    }
}

fn walk_sleeper(
    image: &Image,
    state: &types::thread_state,
    frames: &mut Vec<Frame>,
) -> Completeness {
    let Some(space) = image.space.lock().clone() else { return Completeness::MappingsGone };
    let word = |address| {
        let mut word = [0; 8];
        proc::read_memory(state.tid, address, &mut word).map(|()| word)
    };
    let registers = Registers { ip: state.ip, general: state.registers };
    let completeness =
        walk(Stack { space: &space, word, initial_sp: state.initial_sp }, &registers, frames);
    let has_slept_on = proc::status(state.tid).is_some_and(|status| {
        let switches = status
            .voluntary_ctxt_switches
            .zip(status.nonvoluntary_ctxt_switches)
            .map(|(a, b)| a + b);
        !status.state.starts_with('R') && switches == Some(state.switches)
    });
    if has_slept_on {
        return completeness;
    }
    // Only the first frame, which came from the registers, is sure to be right.
    frames.truncate(1);
    Completeness::Woke
}

fn walk(
    mut stack: Stack<'_, impl Fn(u64) -> Option<[u8; 8]>>,
    registers: &Registers,
    frames: &mut Vec<Frame>,
) -> Completeness {
    let walked = frames.iter().filter(|(module, _)| *module != ModuleId::KERNEL).count();
    match unwind::walk(
        &mut stack,
        registers,
        types::limits::MAX_USER_FRAMES.0 as usize - walked,
        frames,
    ) {
        Outcome::Complete => Completeness::Complete,
        Outcome::TooDeep => Completeness::TooDeep,
        Outcome::NoRule => Completeness::NoRule,
        Outcome::UnsupportedRule => Completeness::UnsupportedRule,
        Outcome::Unreadable => Completeness::Unreadable,
        Outcome::BadAddress => Completeness::BadAddress,
    }
}

struct Stack<'a, W> {
    space: &'a AddressSpace,
    word: W,
    initial_sp: u64,
}

impl<W: Fn(u64) -> Option<[u8; 8]>> Target for Stack<'_, W> {
    type Frame = Frame;

    fn code(&mut self, address: u64) -> Option<Code<Frame>> {
        self.space.code(address)
    }

    fn word(&self, address: u64) -> Option<u64> {
        (self.word)(address).map(u64::from_le_bytes)
    }

    fn initial_sp(&self) -> u64 {
        self.initial_sp
    }
}
