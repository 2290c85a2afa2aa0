//! The loaded BPF object, and typed access to its maps.

mod events;
mod features;
mod idle;
mod pauses;
mod recovery;
mod rules;

#[allow(warnings, clippy::all, clippy::restriction, reason = "generated")]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/profiler.skel.rs"));
}

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use bprof_binary::whole_function;
use bprof_recording::ModuleId;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, PrintLevel, ProgramAttachType, ProgramInput};
use parking_lot::Mutex;

pub(crate) use events::{
    CallEvent, Event, NewFile, RankArray, Stack, StackCopy, decode, from_bytes,
};
pub(crate) use features::{has_safe_return_probes, has_uprobe_multi};
use pauses::PauseTracepoint;
pub(crate) use skeleton::types;
use skeleton::{ProfilerMaps, ProfilerProgs, ProfilerSkel, ProfilerSkelBuilder};

use crate::Error;
use crate::error::While;

/// The end of the verifier's log, which holds its reason for refusing a program.
static VERDICT: Mutex<String> = Mutex::new(String::new());

/// What is fixed when the programs are loaded.
#[derive(Default)]
pub(crate) struct Settings {
    /// Whether the selected processes are ours to pause.
    pub(crate) may_pause: bool,
    /// How the names of the libraries to pause for begin, or `None` for all.
    pub(crate) name_interests: Option<Vec<(u64, types::interest)>>,
    pub(crate) waits: bool,
    pub(crate) traces: bool,
    pub(crate) counts: bool,
    /// Whether to report the processes that change their cgroup.
    pub(crate) moves: bool,
}

/// The BPF programs and maps. Dropping it, or our death, removes them all.
pub(crate) struct Bpf {
    skeleton: ProfilerSkel<'static>,
    globals: Globals,
    /// Whether `on_call` attaches to many places at once.
    pub(crate) uprobe_multi: bool,
    /// Whether threads are paused for their probes.
    pub(crate) pauses: bool,
    /// Present if they are paused from the tracepoint at the end of a system call.
    pub(crate) pause_tracepoint: Option<PauseTracepoint>,
    /// How many links wait to be closed.
    pub(crate) closing: Arc<AtomicUsize>,
    tracepoints: Vec<Link>,
    idle: Option<idle::IdleProcess>,
}

/// The programs' variables, mapped into our memory.
struct Globals(NonNull<types::bss>);

// SAFETY: the mapping is shared with the kernel anyway, and is only reached through atomics.
unsafe impl Send for Globals {}
// SAFETY: as above.
unsafe impl Sync for Globals {}

impl Bpf {
    pub(crate) fn load(settings: &Settings) -> Result<Self, Error> {
        libbpf_rs::set_print(Some((PrintLevel::Warn, keep_verdict)));
        let refused = |error: libbpf_rs::Error| Error::Load(format!("{error:#}{}", VERDICT.lock()));
        // The skeleton borrows this word for as long as it lives.
        let storage = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = ProfilerSkelBuilder::default().open(storage).map_err(refused)?;

        let ring_bytes = ring_bytes();
        open.maps.events.set_max_entries(ring_bytes).map_err(refused)?;
        let (uprobe_multi, may_sleep) = (has_uprobe_multi(), features::has_sleepable_uprobes());
        if let Some(constants) = &mut open.maps.rodata_data {
            constants.ring_bytes = ring_bytes.into();
            constants.may_sleep = may_sleep;
            constants.wants_every_file = settings.name_interests.is_none();
        }
        pauses::choose_programs(&mut open, settings.may_pause && settings.traces);
        open.progs.on_count.set_autoload(settings.counts);
        open.progs.on_move.set_autoload(settings.moves);
        open.progs.on_switch.set_autoload(settings.waits);
        open.progs.list_threads.set_autoload(settings.waits);
        open.progs.list_threads_after_loss.set_autoload(settings.waits || settings.traces);
        open.progs.on_call.set_autoload(settings.traces);
        open.progs.keep_breakpoint.set_autoload(settings.traces && uprobe_multi);
        if !may_sleep {
            open.progs.on_call.set_flags(0);
        }
        if uprobe_multi {
            open.progs.on_call.set_attach_type(ProgramAttachType::TraceUprobeMulti);
        }
        let mut skeleton = open.load().map_err(refused)?;

        let globals = skeleton.maps.bss_data.take().map(|bss| Globals(bss.into()));
        let globals =
            globals.ok_or_else(|| Error::Load("its variables cannot be mapped".into()))?;
        let mut bpf = Self {
            skeleton,
            globals,
            uprobe_multi,
            pauses: false,
            pause_tracepoint: None,
            closing: Arc::default(),
            tracepoints: Vec::new(),
            idle: None,
        };
        let own_program = File::open("/proc/self/exe").while_trying_to("open /proc/self/exe")?;
        bpf.identify(&own_program).ok_or(Error::UnknownMappings)?;
        let programs = bpf.programs();
        let tracepoints =
            [&programs.on_fork, &programs.on_exec, &programs.on_rename, &programs.on_exit];
        bpf.tracepoints = tracepoints
            .into_iter()
            .chain(settings.waits.then_some(&programs.on_switch))
            .chain(settings.moves.then_some(&programs.on_move))
            .map(|program| program.attach())
            .collect::<Result<_, _>>()
            .map_err(refused)?;
        bpf.attach_pause_hook(settings.name_interests.as_deref().unwrap_or_default())
            .map_err(refused)?;
        Ok(bpf)
    }

    pub(crate) fn programs(&self) -> &ProfilerProgs<'static> {
        &self.skeleton.progs
    }

    pub(crate) fn maps(&self) -> &ProfilerMaps<'static> {
        &self.skeleton.maps
    }

    pub(crate) fn sampler(&self) -> BorrowedFd<'_> {
        self.programs().on_sample.as_fd()
    }

    /// The program for perf events, if it was loaded. Without it there are none to run a program.
    pub(crate) fn counter(&self) -> BorrowedFd<'_> {
        if self.programs().on_count.autoload() {
            self.programs().on_count.as_fd()
        } else {
            self.sampler()
        }
    }

    /// The id that stacks use for `file`.
    pub(crate) fn identify(&self, file: &File) -> Option<ModuleId> {
        // SAFETY: the mapping is never read, so it cannot matter what happens to the file.
        let mapping =
            unsafe { memmap2::MmapOptions::new().len(1).map_copy_read_only(file) }.ok()?;
        let mut arguments = (mapping.as_ptr() as u64).to_ne_bytes();
        let input = ProgramInput { context_in: Some(&mut arguments), ..Default::default() };
        let id = self.programs().identify_file.test_run(input).ok()?.return_value;
        Some(ModuleId(id)).filter(|&id| id != ModuleId::UNKNOWN)
    }

    /// The kernel's function at `address`. Only one thread may call this.
    pub(crate) fn kernel_function(&self, address: u64) -> Option<String> {
        let mut arguments = address.to_ne_bytes();
        let input = ProgramInput { context_in: Some(&mut arguments), ..Default::default() };
        let ran = self.programs().name_kernel_address.test_run(input).ok()?;
        // SAFETY: the mapping lives as long as `self`, and the program that writes this has ended.
        let text = unsafe { (&raw const (*self.globals.0.as_ptr()).kernel_name).read_volatile() };
        let text = String::from_utf8_lossy(bytes_of(&text));
        let name = whole_function(text.split(['\0', ' ']).next()?);
        // A recording must not give an address away.
        (ran.return_value == 0 && !name.starts_with("0x")).then(|| name.into())
    }

    /// Adds a process to the selection. Returns whether it was not yet in it. One that `is_ours` has
    /// no waits recorded until its exec.
    pub(crate) fn select(&self, pid: u32, is_ours: bool) -> bool {
        let entry = types::process { is_ours: is_ours.into(), ..Default::default() };
        self.maps()
            .processes
            .update(&pid.to_ne_bytes(), bytes_of(&entry), MapFlags::NO_EXIST)
            .is_ok()
    }

    pub(crate) fn deselect(&self, pid: u32) {
        // The kernel may have been first.
        self.maps().processes.delete(&pid.to_ne_bytes()).ok();
    }

    pub(crate) fn is_selected(&self, pid: u32) -> bool {
        matches!(self.maps().processes.lookup(&pid.to_ne_bytes(), MapFlags::ANY), Ok(Some(_)))
    }

    pub(crate) fn has_selection(&self) -> bool {
        self.maps().processes.keys().next().is_some()
    }

    pub(crate) fn losses(&self, kind: types::loss) -> u64 {
        // SAFETY: the mapping lives as long as `self`, and the index is checked.
        let count = unsafe {
            AtomicU64::from_ptr(&raw mut (*self.globals.0.as_ptr()).losses[kind.0 as usize])
        };
        count.load(Ordering::Relaxed)
    }

    /// The time that the sampling program has run for.
    pub(crate) fn sampling_ns(&self) -> u64 {
        // SAFETY: the mapping lives as long as `self`.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.globals.0.as_ptr()).sampling_ns) }
            .load(Ordering::Relaxed)
    }

    /// Makes the links with `tag` the ones that count for `pid` in `slot`.
    pub(crate) fn set_link_slot(&self, slot: u16, tag: u32, pid: u32) {
        // SAFETY: the mapping lives as long as `self`, and the index is checked.
        let entry = unsafe {
            AtomicU64::from_ptr(&raw mut (*self.globals.0.as_ptr()).link_slots[usize::from(slot)])
        };
        entry.store(u64::from(tag) << 32 | u64::from(pid), Ordering::SeqCst);
    }

    /// Starts or stops all samples, calls and waits at once. Detaching takes much longer.
    pub(crate) fn set_recording(&self, is_recording: bool) {
        // SAFETY: the mapping lives as long as `self`.
        let flag = unsafe { AtomicU32::from_ptr(&raw mut (*self.globals.0.as_ptr()).is_recording) };
        flag.store(is_recording.into(), Ordering::SeqCst);
    }

    /// Lets the programs wake the reader again when the ring fills.
    pub(crate) fn rearm_wakeup(&self) {
        // SAFETY: the mapping lives as long as `self`.
        let woken =
            unsafe { AtomicU32::from_ptr(&raw mut (*self.globals.0.as_ptr()).reader_woken) };
        woken.store(0, Ordering::Relaxed);
    }
}

fn keep_verdict(_: PrintLevel, warning: String) {
    if let Some((log, _)) = warning.split_once("\nprocessed ") {
        let last_lines: Vec<_> = log.lines().rev().take(3).collect();
        *VERDICT.lock() = last_lines.iter().rev().map(|line| format!(" | {line}")).collect();
    }
}

/// A megabyte is about 20 ms of the fastest possible tracing on one CPU.
fn ring_bytes() -> u32 {
    let cpus = libbpf_rs::num_possible_cpus().unwrap_or(1) as u32;
    (cpus.saturating_mul(1 << 20)).clamp(8 << 20, 64 << 20).next_power_of_two()
}

/// The bytes of one of the skeleton's types.
pub(crate) fn bytes_of<T: Copy>(value: &T) -> &[u8] {
    // SAFETY: the shared types are integers with no padding between them.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}
