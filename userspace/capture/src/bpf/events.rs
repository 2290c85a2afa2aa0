//! Decodes what the BPF programs send.

use std::ffi::OsStr;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bprof_binary::unwind::Registers;
use bprof_recording::{CallKind, Completeness, FunctionId, ModuleId};

use super::types::{self, event_kind, stack_status};

/// One record of the ring buffer.
pub(crate) enum Event<'a> {
    Sample(Stack<'a>),
    /// So many occurrences of the perf event whose index is the header's place.
    Count(u64, Stack<'a>),
    Copy(StackCopy),
    File(NewFile),
    Fork(types::task_event),
    Exec {
        task: types::task_event,
        arguments: &'a [u8],
        environment: &'a [u8],
    },
    Rename(types::task_event),
    Exit {
        task: types::task_event,
        was_last: bool,
    },
    CodeMapped,
    /// The thread waits for its probes.
    Paused,
    /// The header has the pause's start, and its microseconds as the place.
    PauseEnded,
    /// The thread is charged for a batch of system calls that passed the tracepoint which pauses.
    SystemCalls,
    /// What probes have cost since the thread's last event.
    Cost(FunctionId, u64),
    /// The process, selected or not, has changed its cgroup.
    Moved,
    /// slurmstepd has started a program that is not selected.
    Step,
    Call(CallEvent),
    /// The path of an open file, with a ticket for its id.
    Path(NewFile),
    Handle(types::handle_event),
    Array(Box<RankArray>),
    /// With no stack, it is at the same place as an earlier one.
    Wait(Option<Stack<'a>>),
    Resume,
    /// The stack of the call whose entry is next.
    CallStack(Stack<'a>),
    /// A string that the call whose event is next points at.
    Text(&'a [u8]),
}

impl Event<'_> {
    /// The pid and tid of the selected thread that was running as the header's user.
    pub(crate) fn runner(&self, header: &types::header) -> Option<(u32, u32)> {
        match self {
            // The header describes the child, which has its creator's user.
            Self::Fork(task) => Some((task.parent_pid, task.parent_tid)),
            Self::Moved | Self::Step => None,
            _ => Some((header.pid, header.tid)),
        }
    }
}

/// An array with an item for each rank, and whatever follows it in memory.
pub(crate) struct RankArray {
    pub(crate) event: types::array_event,
    pub(crate) bytes: Vec<u8>,
}

/// An entry or an exit, or something that goes with one.
pub(crate) struct CallEvent {
    pub(crate) kind: CallKind,
    pub(crate) function: FunctionId,
    pub(crate) follows_loss: bool,
    pub(crate) cost_ns: u64,
    pub(crate) frame: u64,
    /// A bit for each value that is a module and an offset, as in a stack.
    pub(crate) places: u16,
    pub(crate) count: usize,
    pub(crate) values: [i64; types::limits::MAX_VALUES.0 as usize],
}

/// A stack as far as the kernel walked it.
pub(crate) struct Stack<'a> {
    /// `None` if the copy sent before it has the rest.
    pub(crate) completeness: Option<Completeness>,
    kernel: &'a [[u8; 8]],
    user: &'a [[u8; 8]],
}

impl Stack<'_> {
    /// The frames, innermost first.
    pub(crate) fn frames(&self) -> impl DoubleEndedIterator<Item = (ModuleId, u64)> {
        // All but the first kernel address are return addresses.
        let kernel = (self.kernel.iter().enumerate()).map(|(index, &address)| {
            (ModuleId::KERNEL, u64::from_ne_bytes(address).wrapping_sub(u64::from(index > 0)))
        });
        let user = self.user.iter().map(|&frame| {
            let frame = u64::from_ne_bytes(frame);
            (ModuleId((frame >> 32) as u32), frame & 0xffff_ffff)
        });
        kernel.chain(user)
    }
}

/// The rest of a stack, from the last frame that the kernel walked.
pub(crate) struct StackCopy {
    pub(crate) registers: Registers,
    pub(crate) initial_sp: u64,
    /// Differs between two copies if code was mapped or unmapped in between.
    pub(crate) code_pages: u64,
    /// The address of `bytes`.
    pub(crate) base: u64,
    pub(crate) bytes: Vec<u8>,
}

/// A file that a stack runs through for the first time.
pub(crate) struct NewFile {
    pub(crate) id: ModuleId,
    pub(crate) path: PathBuf,
    pub(crate) addresses: std::ops::Range<u64>,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

pub(crate) fn decode(data: &[u8]) -> Option<(types::header, Event<'_>)> {
    let (header, rest) = split::<types::header>(data)?;
    let task = || from_bytes::<types::task_event>(data);
    let event = match event_kind(header.kind) {
        event_kind::EVENT_ENTER => call(CallKind::Enter, data)?,
        event_kind::EVENT_ENTER_HOOKED => call(CallKind::EnterHooked, data)?,
        event_kind::EVENT_EXIT => call(CallKind::Exit, data)?,
        event_kind::EVENT_ENTRY_ITEM => call(CallKind::EntryItem, data)?,
        event_kind::EVENT_EXIT_ITEM => call(CallKind::ExitItem, data)?,
        event_kind::EVENT_UNWOUND => call(CallKind::Unwound, data)?,
        event_kind::EVENT_PATH => Event::Path(file(data)?),
        event_kind::EVENT_HANDLE => Event::Handle(from_bytes(data)?),
        event_kind::EVENT_ARRAY => {
            let (event, pages) = split::<types::array_event>(data)?;
            let bytes = pages.get(event.start as usize..event.len as usize)?.to_vec();
            Event::Array(Box::new(RankArray { event, bytes }))
        }
        event_kind::EVENT_WAIT => Event::Wait(Some(stack(data)?)),
        event_kind::EVENT_WAIT_AGAIN => Event::Wait(None),
        event_kind::EVENT_CALL_STACK => Event::CallStack(stack(data)?),
        event_kind::EVENT_TEXT => Event::Text(rest.split(|&byte| byte == 0).next()?),
        event_kind::EVENT_RESUME => Event::Resume,
        event_kind::EVENT_SAMPLE => Event::Sample(stack(data)?),
        event_kind::EVENT_COUNT => Event::Count(from_bytes(rest)?, stack(data)?),
        event_kind::EVENT_COPY => Event::Copy(copy(data)?),
        event_kind::EVENT_FILE => Event::File(file(data)?),
        event_kind::EVENT_FORK => Event::Fork(task()?),
        event_kind::EVENT_EXEC => {
            let (exec, rest) = split::<types::exec_event>(data)?;
            let strings = rest.get(..exec.len as usize)?;
            let (arguments, environment) =
                strings.split_at(strings.len().min(exec.arguments_len as usize));
            Event::Exec { task: exec.task, arguments, environment }
        }
        event_kind::EVENT_RENAME => Event::Rename(task()?),
        event_kind::EVENT_THREAD_EXIT => Event::Exit { task: task()?, was_last: false },
        event_kind::EVENT_PROCESS_EXIT => Event::Exit { task: task()?, was_last: true },
        event_kind::EVENT_CODE_MAPPED => Event::CodeMapped,
        event_kind::EVENT_PAUSED => Event::Paused,
        event_kind::EVENT_PAUSE_ENDED => Event::PauseEnded,
        event_kind::EVENT_SYSTEM_CALLS => Event::SystemCalls,
        event_kind::EVENT_COST => match call(CallKind::Gap, data)? {
            Event::Call(event) => Event::Cost(event.function, event.cost_ns),
            _ => return None,
        },
        event_kind::EVENT_MOVED => Event::Moved,
        event_kind::EVENT_STEP => Event::Step,
        _ => return None,
    };
    Some((header, event))
}

fn call(kind: CallKind, data: &[u8]) -> Option<Event<'_>> {
    // Only the values in use were sent.
    let mut whole = [0; size_of::<types::call_event>()];
    whole.get_mut(..data.len())?.copy_from_slice(data);
    let types::call_event { function, lost_before, places, cost_ns, frame, values, .. } =
        from_bytes(&whole)?;
    let count = data.len().checked_sub(offset_of!(types::call_event, values))? / 8;
    Some(Event::Call(CallEvent {
        kind,
        function: FunctionId(function),
        follows_loss: lost_before != 0,
        cost_ns,
        frame,
        places,
        count,
        values,
    }))
}

fn stack(data: &[u8]) -> Option<Stack<'_>> {
    let at = |offset: usize| data.get(offset..);
    let (status, _) = split::<u32>(at(offset_of!(types::stack_event, status))?)?;
    let (kernel_frames, _) = split::<u16>(at(offset_of!(types::stack_event, kernel_frames))?)?;
    let (frames, _) = at(offset_of!(types::stack_event, frames))?.as_chunks();
    let (kernel, user) = frames.split_at_checked(kernel_frames.into())?;
    let completeness = match stack_status(status) {
        stack_status::STACK_COPIED => None,
        stack_status::STACK_COMPLETE => Some(Completeness::Complete),
        stack_status::STACK_TOO_DEEP => Some(Completeness::TooDeep),
        stack_status::STACK_NO_RULE => Some(Completeness::NoRule),
        stack_status::STACK_UNSUPPORTED_RULE => Some(Completeness::UnsupportedRule),
        stack_status::STACK_UNREADABLE => Some(Completeness::Unreadable),
        stack_status::STACK_RULES_NOT_LOADED => Some(Completeness::RulesNotLoaded),
        _ => Some(Completeness::BadAddress),
    };
    Some(Stack { completeness, kernel, user })
}

fn copy(data: &[u8]) -> Option<StackCopy> {
    let (copy, bytes) = split::<types::copy_event>(data)?;
    Some(StackCopy {
        registers: Registers { ip: copy.ip, general: copy.registers },
        initial_sp: copy.initial_sp,
        code_pages: copy.code_pages,
        base: copy.base,
        bytes: bytes.get(..copy.len as usize)?.to_vec(),
    })
}

fn file(data: &[u8]) -> Option<NewFile> {
    let (file, _) = split::<types::file_event>(data)?;
    let components = file.path.get(..file.path_len as usize)?.rsplit(|&byte| byte == 0);
    Some(NewFile {
        id: ModuleId(file.file),
        path: [OsStr::new("/")].into_iter().chain(components.map(OsStr::from_bytes)).collect(),
        addresses: file.start..file.end,
        uid: file.uid,
        gid: file.gid,
    })
}

/// Reads one of the shared types from the front of `data`.
pub(crate) fn from_bytes<T: Copy>(data: &[u8]) -> Option<T> {
    split(data).map(|(value, _)| value)
}

fn split<T: Copy>(data: &[u8]) -> Option<(T, &[u8])> {
    let (front, rest) = data.split_at_checked(size_of::<T>())?;
    // SAFETY: `front` has the size of a `T`, and the shared types are integers, valid for any bytes.
    Some((unsafe { front.as_ptr().cast::<T>().read_unaligned() }, rest))
}
