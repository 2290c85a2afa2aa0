//! One recording from start to finish, and the threads that make it.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant, SystemTime};

use bprof_recording::{Chunk, Header, Nanos, NoticeKind, Progress, Writer};
use libbpf_rs::RingBufferBuilder;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use signal_hook::iterator::Signals;

use crate::bpf::{Bpf, types::loss};
use crate::drain::Drain;
use crate::error::While;
use crate::files::{AddressSpace, Modules, name_locations, run_unwinder};
use crate::launch::{Following, run_follower};
use crate::probes::{Cause, Tracer, Tracing};
use crate::sink::Sink;
use crate::target::perf::Timers;
use crate::target::{Tasks, process_of, select_trees};
use crate::{Error, Launch, ProbeSet, check};

const TICK: Duration = Duration::from_millis(100);
const FLUSH_EVERY: Duration = Duration::from_secs(1);
const MAX_CHUNK_EVENTS: usize = 1 << 18;
/// How many events are drained before the clock is looked at again.
const BATCH: usize = 1 << 14;
/// Chunks that may wait for a slow disk. After that the ring fills, and events are counted as lost.
const MAX_WAITING_CHUNKS: usize = 4;

/// Where stacks are walked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unwind {
    /// In the kernel, once a file's rules are loaded.
    Kernel,
    /// Always in user space, from a copy.
    Copy,
}

/// What to record.
#[derive(Debug)]
pub struct Options {
    /// Samples per second of each thread's CPU time.
    pub frequency: u32,
    /// Where stacks are walked.
    pub unwind: Unwind,
    /// The functions to trace.
    pub probes: Vec<ProbeSet>,
    /// The user's name for the run.
    pub label: String,
}

/// Whom to record.
pub enum Selection<'a> {
    /// These processes and their descendants, until all have exited.
    Running(&'a [u32]),
    /// This command and its descendants, until the command exits.
    Launched(&'a mut Launch),
}

/// How a recording is going.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// The time since it began.
    pub elapsed: Duration,
    /// Whether the processes that were there at the start have their probes.
    pub is_tracing: bool,
    /// Samples so far.
    pub samples: u64,
    /// Traced calls so far.
    pub calls: u64,
    /// Events lost so far.
    pub lost: u64,
}

/// The loaded BPF programs, ready to record.
pub struct Profiler {
    bpf: Bpf,
    options: Options,
}

impl Profiler {
    /// Checks the machine and loads the programs.
    pub fn load(options: Options) -> Result<Self, Error> {
        check::requirements()?;
        // Each thread, file and set of probes takes a descriptor.
        let (_, most) =
            getrlimit(Resource::RLIMIT_NOFILE).while_trying_to("read the limit on open files")?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most).ok();
        Ok(Self { bpf: Bpf::load()?, options })
    }

    /// Records until the selection has exited or `supervise`, which is called often, says to stop.
    pub fn record(
        self,
        selection: Selection<'_>,
        output: File,
        supervise: impl FnMut(Status) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let (to_name, locations) = mpsc::channel();
        let (to_write, chunks) = mpsc::sync_channel(MAX_WAITING_CHUNKS);
        let sink = Sink::new(to_name);
        sink.lock().records().header = Some(self.header(&selection));
        let modules = Modules::new(&self.bpf, &sink, self.options.unwind);
        let session = Session {
            bpf: &self.bpf,
            options: &self.options,
            sink: &sink,
            modules: &modules,
            waiting_bytes: AtomicUsize::new(0),
            to_write,
        };
        thread::scope(|scope| {
            let writer = scope.spawn(|| write_chunks(output, chunks));
            let namer = scope.spawn(|| name_locations(locations, &modules, &sink));
            let ended = thread::scope(|scope| session.run(scope, selection, supervise));
            sink.close_locations();
            namer.join().map_err(|_| "its thread panicked").while_trying_to("name the samples")?;
            session.flush(*ended.as_ref().unwrap_or(&sink.now()), ended.is_ok());
            drop(session);
            let written = writer
                .join()
                .map_err(|_| "its thread panicked")
                .while_trying_to("write the recording")?;
            ended.and(written.map_err(Error::Write))
        })
    }

    fn header(&self, selection: &Selection<'_>) -> Header {
        let system = nix::sys::utsname::uname().ok();
        let text = |field: Option<&std::ffi::OsStr>| {
            field.unwrap_or_default().to_string_lossy().into_owned()
        };
        Header {
            profiler_version: env!("CARGO_PKG_VERSION").into(),
            host: text(system.as_ref().map(|system| system.nodename())),
            kernel: text(system.as_ref().map(|system| system.release())),
            started_unix_ns: Nanos::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).0,
            sample_period_ns: self.options.period_ns(),
            command: match selection {
                Selection::Running(_) => Vec::new(),
                Selection::Launched(launch) => launch.command.clone(),
            },
            label: self.options.label.clone(),
        }
    }
}

impl Options {
    fn period_ns(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency.max(1))
    }
}

fn write_chunks(output: File, chunks: Receiver<Chunk>) -> io::Result<()> {
    let mut writer = Writer::new(output)?;
    chunks.iter().try_for_each(|chunk| writer.write(&chunk))
}

/// What the threads of a recording share.
struct Session<'a> {
    bpf: &'a Bpf,
    options: &'a Options,
    sink: &'a Sink,
    modules: &'a Modules<'a>,
    waiting_bytes: AtomicUsize,
    to_write: SyncSender<Chunk>,
}

/// Ends the threads that would otherwise wait for each other's channels to close.
struct Finisher {
    tracer: Sender<Tracing>,
    follower: Sender<Following>,
    child_signals: Option<signal_hook::iterator::Handle>,
}

impl Drop for Finisher {
    fn drop(&mut self) {
        self.follower.send(Following::Finish).ok();
        self.tracer.send(Tracing::Finish).ok();
        self.child_signals.iter().for_each(signal_hook::iterator::Handle::close);
    }
}

impl Session<'_> {
    /// Returns the time at which recording stopped.
    fn run<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        selection: Selection<'_>,
        supervise: impl FnMut(Status) -> ControlFlow<()>,
    ) -> Result<Nanos, Error> {
        let (unwinder, unwinding) = mpsc::channel();
        let (tracer, tracing) = mpsc::channel();
        let (follower, following) = mpsc::channel();
        let mut finisher =
            Finisher { tracer: tracer.clone(), follower: follower.clone(), child_signals: None };
        scope.spawn(|| run_unwinder(unwinding, self.modules, self.sink, &self.waiting_bytes));
        let follows =
            matches!(selection, Selection::Launched(_)) && !self.options.probes.is_empty();
        let probes = Tracer::new(
            self.bpf,
            self.sink,
            self.modules,
            &self.options.probes,
            unwinder.clone(),
            follows.then(|| follower.clone()),
        )?;
        scope.spawn(|| probes.run(tracing));
        let mut drain = Drain {
            sink: self.sink,
            tasks: Tasks::new(self.sink),
            timers: Timers::new(self.bpf.sampler(), self.options.period_ns()),
            unwinder,
            waiting_bytes: &self.waiting_bytes,
            tracer,
            follower,
            copies: Default::default(),
            samples: 0,
            calls: 0,
        };
        match selection {
            Selection::Running(pids) => {
                self.attach(pids, &mut drain)?;
                self.drain(drain, || self.bpf.has_selection(), supervise)
            }
            Selection::Launched(launch) => {
                let root = launch.pid;
                if follows {
                    self.follow(scope, root, following, &mut finisher)?;
                }
                self.launch(launch, &mut drain)?;
                self.drain(drain, || self.bpf.is_selected(root), supervise)
            }
        }
    }

    fn attach(&self, pids: &[u32], drain: &mut Drain<'_>) -> Result<(), Error> {
        let roots = pids.iter().map(|&pid| process_of(pid)).collect::<Result<Vec<_>, _>>()?;
        let selected = select_trees(self.bpf, &roots);
        for (pid, threads) in &selected {
            *drain.tasks.image(*pid).space.lock() = self.load_foundations(*pid);
            for &tid in threads {
                drain.tasks.thread(*pid, tid);
            }
        }
        for (pid, threads) in &selected {
            threads
                .iter()
                .try_for_each(|&tid| drain.timers.give(tid, false, || self.sink.now()))?;
            drain.scan(*pid, Cause::Attached);
        }
        Ok(())
    }

    fn launch(&self, launch: &mut Launch, drain: &mut Drain<'_>) -> Result<(), Error> {
        // The command most likely has the C library and loader that we have.
        if let Some(space) = AddressSpace::read(launch.pid, self.modules) {
            let libraries =
                space.foundations().filter(|module| Some(module.id) != space.executable);
            libraries.for_each(|module| self.modules.load_rules(module));
        }
        self.bpf.select(launch.pid);
        drain.tasks.thread(launch.pid, launch.pid);
        drain.timers.give(launch.pid, true, || self.sink.now())?;
        launch.start()
    }

    fn load_foundations(&self, pid: u32) -> Option<Arc<AddressSpace>> {
        let space = AddressSpace::read(pid, self.modules)?;
        space.foundations().for_each(|module| self.modules.load_rules(module));
        Some(Arc::new(space))
    }

    fn follow<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        root: u32,
        messages: Receiver<Following>,
        finisher: &mut Finisher,
    ) -> Result<(), Error> {
        let mut signals = Signals::new([libc::SIGCHLD]).while_trying_to("watch for SIGCHLD")?;
        finisher.child_signals = Some(signals.handle());
        let (follower, tracer) = (finisher.follower.clone(), finisher.tracer.clone());
        scope.spawn(move || {
            signals.forever().try_for_each(|_| follower.send(Following::Changed).ok())
        });
        let (ready, is_ready) = mpsc::channel();
        scope.spawn(move || run_follower(root, self.bpf, ready, messages, tracer));
        if let Ok(Err(error)) = is_ready.recv() {
            let text = format!(
                "The command could not be followed with ptrace ({error}), so its first calls may be missing."
            );
            self.sink.notice(NoticeKind::Tracing, None, text);
        }
        Ok(())
    }

    fn drain(
        &self,
        drain: Drain<'_>,
        is_running: impl Fn() -> bool,
        mut supervise: impl FnMut(Status) -> ControlFlow<()>,
    ) -> Result<Nanos, Error> {
        let first_scans = Arc::new(());
        drain.tracer.send(Tracing::Marker(first_scans.clone())).ok();
        let drain = RefCell::new(drain);
        let mut ring = RingBufferBuilder::new();
        let handle = |data: &[u8]| {
            drain.borrow_mut().handle(data);
            0
        };
        ring.add(&self.bpf.maps().events, handle).while_trying_to("read the ring buffer")?;
        let ring = ring.build().while_trying_to("read the ring buffer")?;
        let (began, mut flushed) = (Instant::now(), None::<Instant>);
        loop {
            self.bpf.rearm_wakeup();
            let is_behind = ring.consume_raw_n(BATCH) == BATCH as i32;
            let now = self.sink.now();
            if flushed.is_none_or(|at| at.elapsed() + TICK > FLUSH_EVERY)
                || self.sink.lock().events() > MAX_CHUNK_EVENTS
            {
                flushed = Some(Instant::now());
                drain.borrow_mut().tasks.forget_exited_threads(now);
                if !self.flush(now, false) {
                    break;
                }
            }
            let Progress { lost_samples, lost_calls, lost_tasks, .. } = self.progress(now, false);
            let status = {
                let Drain { samples, calls, .. } = &*drain.borrow();
                let lost = lost_samples + lost_calls + lost_tasks;
                Status {
                    elapsed: began.elapsed(),
                    is_tracing: Arc::strong_count(&first_scans) == 1,
                    samples: *samples,
                    calls: *calls,
                    lost,
                }
            };
            if supervise(status).is_break() || !is_running() {
                break;
            }
            if !is_behind {
                wait_until_woken(ring.epoll_fd());
            }
        }
        drain.borrow_mut().timers.close();
        self.bpf.silence_probes();
        let ended = self.sink.now();
        ring.consume_raw();
        Ok(ended)
    }

    /// Ends the chunk. Returns whether the recording can still be written.
    fn flush(&self, now: Nanos, finished: bool) -> bool {
        let chunk =
            Chunk { progress: Some(self.progress(now, finished)), ..self.sink.lock().take() };
        self.to_write.send(chunk).is_ok()
    }

    fn progress(&self, now: Nanos, finished: bool) -> Progress {
        Progress {
            time_ns: now.0,
            lost_samples: self.bpf.losses(loss::LOST_SAMPLES),
            lost_calls: self.bpf.losses(loss::LOST_CALLS),
            lost_tasks: self.bpf.losses(loss::LOST_TASKS),
            sampling_ns: self.bpf.sampling_ns(),
            finished,
        }
    }
}

/// libbpf's own poll would go on draining for as long as events keep coming.
fn wait_until_woken(epoll: i32) {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    // SAFETY: there is room for the one event that is asked for. An interruption only ends the wait.
    unsafe { libc::epoll_wait(epoll, &mut event, 1, TICK.as_millis() as i32) };
}
