//! One recording from start to finish, and the threads that make it.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use bprof_recording::{Chunk, Header, Nanos, NoticeKind, Progress};
use libbpf_rs::RingBufferBuilder;
use nix::time::ClockId;

use crate::bpf::Bpf;
use crate::bpf::types::loss;
use crate::drain::{Drain, Recovery, TASK_BATCH, Workers};
use crate::error::While;
use crate::files::{AddressSpace, Modules, name_locations, run_unwinder};
use crate::gauges::{self, Gauges, read_gauges};
use crate::handles::run_resolver;
use crate::priority::urgently;
use crate::probes::{
    Budget, Indispensable, PauseBudget, Surroundings, TracepointBudget, Tracing, run_tracer,
};
use crate::sink::{Sink, clock_ns};
use crate::target::perf::{Timers, open_cpu_clock};
use crate::target::{Counters, Describer, Scout, Tasks, process_of, select_trees};
use crate::waits::Waits;
use crate::{Error, Launch, Options, Scope, Selection, Status, redact_arguments};

const TICK: Duration = Duration::from_millis(100);
const FLUSH_EVERY: Duration = Duration::from_secs(1);
/// Reading a counter interrupts its thread.
const COUNT_EVERY: Duration = Duration::from_secs(10);
const MAX_CHUNK_EVENTS: usize = 1 << 18;
/// How many events are drained before the clock is looked at again.
const BATCH: usize = 1 << 14;
/// With more samples, calls and waits than this waiting for a slow disk, further ones are dropped and counted.
const MAX_WAITING_EVENTS: usize = 4 * MAX_CHUNK_EVENTS;

pub(crate) fn record(
    bpf: &Bpf,
    options: &Options,
    selection: Selection<'_>,
    mut output: impl FnMut(Chunk) -> io::Result<()> + Send,
    supervise: impl FnMut(Status) -> ControlFlow<()>,
) -> Result<(), Error> {
    let (to_name, locations) = mpsc::channel();
    let (to_write, chunks) = mpsc::channel();
    let waiting_events = &AtomicUsize::new(0);
    let sink = &Sink::new(to_name);
    let modules = &Modules::new(bpf, sink, options.unwind);
    let session = Session {
        bpf,
        options,
        sink,
        modules,
        waiting_bytes: AtomicUsize::new(0),
        to_write,
        waiting_events,
    };
    thread::scope(|scope| {
        let writer = scope.spawn(move || {
            chunks.into_iter().try_for_each(|(chunk, events)| {
                waiting_events.fetch_sub(events, Ordering::Relaxed);
                output(chunk)
            })
        });
        let namer = scope.spawn(|| name_locations(locations, bpf, modules, sink, options));
        let ended = thread::scope(|scope| session.run(scope, selection, supervise));
        sink.close_locations();
        join(namer)?;
        let ended = ended.map(|(time, mut waits)| {
            waits.flush(time, sink);
            session.flush(time, true);
        });
        drop(session);
        ended.and(join(writer)?.map_err(Error::Write))
    })
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> Result<T, Error> {
    thread.join().map_err(|_| "a thread of ours panicked").while_trying_to("finish the recording")
}

/// What the threads of a recording share.
struct Session<'a> {
    bpf: &'a Bpf,
    options: &'a Options,
    sink: &'a Sink,
    modules: &'a Modules<'a>,
    waiting_bytes: AtomicUsize,
    /// Each chunk goes with the number of its events.
    to_write: Sender<(Chunk, usize)>,
    waiting_events: &'a AtomicUsize,
}

/// Ends the tracing thread, which would otherwise wait for its channel to close.
struct Finisher(Sender<Tracing>);

impl Drop for Finisher {
    fn drop(&mut self) {
        self.0.send(Tracing::Finish).ok();
    }
}

/// How the selected processes are doing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// A launched command's exec may yet fail.
    Starting,
    Running,
    Ended,
}

impl Stage {
    fn running_if(is_running: bool) -> Result<Self, Error> {
        Ok(if is_running { Self::Running } else { Self::Ended })
    }
}

impl Session<'_> {
    /// Returns the time at which recording stopped, and the waits that were then under way.
    fn run<'scope>(
        &'scope self,
        scope: &'scope thread::Scope<'scope, '_>,
        selection: Selection<'_>,
        supervise: impl FnMut(Status) -> ControlFlow<()>,
    ) -> Result<(Nanos, Waits), Error> {
        let Self { bpf, options, sink, modules, .. } = *self;
        let ((unwinder, unwinding), (tracer, tracing)) = (mpsc::channel(), mpsc::channel());
        let (resolver, resolving) = mpsc::channel();
        let _finisher = Finisher(tracer.clone());
        let indispensable = Indispensable::default();
        let surroundings = Surroundings {
            bpf,
            sink,
            modules,
            sets: &options.probes,
            indispensable: indispensable.clone(),
            unwinder: unwinder.clone(),
            resolver: resolver.clone(),
            overhead: options.overhead,
        };
        scope.spawn(move || run_unwinder(unwinding, modules, sink, &self.waiting_bytes));
        scope.spawn(move || {
            urgently(bpf.pauses, || run_resolver(resolving, bpf, sink, &options.probes))
        });
        let (gauges, rounds) = mpsc::channel();
        scope.spawn(move || read_gauges(rounds, bpf, sink, options.is_frugal));
        scope.spawn(move || urgently(bpf.pauses, || run_tracer(surroundings, tracing)));
        let describer = Describer::new(options.redact);
        let cpus = libbpf_rs::num_possible_cpus().unwrap_or(1);
        let mut drain = Drain {
            sink,
            tasks: Tasks::new(
                sink,
                if options.is_frugal { describer.without_principals() } else { describer },
            ),
            scout: Scout::new(if let Selection::Scope { scope, .. } = &selection {
                Some(scope.clone())
            } else {
                None
            }),
            scans_lazily: options.is_frugal && options.probes.is_empty(),
            timers: Timers::new(
                bpf.sampler(),
                options.period_ns(),
                Counters::new(&options.events, bpf.counter(), options.period_ns()),
            ),
            workers: Workers { unwinder, tracer, resolver },
            gauges: Gauges::new(gauges),
            waiting_bytes: &self.waiting_bytes,
            budget: options.overhead.map(|share| Budget::new(share, cpus, indispensable)),
            pause_budget: options.overhead.map(PauseBudget::new),
            tracepoint_budget: options.overhead.map(|share| TracepointBudget::new(share, cpus)),
            system_calls_ns: bpf.pause_tracepoint.as_ref().map_or(0, |it| it.batch_ns),
            waits: Waits::default(),
            copies: Default::default(),
            call_stacks: Default::default(),
            texts: Default::default(),
            without_main_thread: Default::default(),
            last_task_event: Nanos(0),
            samples: 0,
            calls: 0,
        };
        match selection {
            Selection::Running(pids) => {
                let roots =
                    pids.iter().map(|&pid| process_of(pid)).collect::<Result<Vec<_>, _>>()?;
                self.attach(&roots, true, &mut drain)?;
                drain.scout.suspect_running_steps(&drain.tasks);
                self.drain(drain, || Stage::running_if(bpf.has_selection()), supervise)
            }
            Selection::Scope { scope, is_endless } => {
                // A thread with no timer is only noted, but a machine that allows none is an error.
                open_cpu_clock(std::process::id(), self.options.period_ns(), false)?;
                scope.on_cpus().into_iter().for_each(|cgroup| drain.timers.give_to_cpus(cgroup));
                let roots: Vec<_> =
                    scope.members().into_iter().filter(|&pid| process_of(pid).is_ok()).collect();
                if let Scope::Job(id) = &scope
                    && roots.is_empty()
                    && !is_endless
                {
                    return Err(Error::NoSuchJob(id.clone()));
                }
                self.attach(&roots, matches!(scope, Scope::Job(_)), &mut drain)?;
                let is_running = || match &scope {
                    Scope::All => true,
                    Scope::Cgroup(folder) => folder.exists(),
                    Scope::Job(_) => is_endless || bpf.has_selection(),
                };
                self.drain(drain, || Stage::running_if(is_running()), supervise)
            }
            Selection::Launched(launch) => {
                self.launch(launch, &mut drain)?;
                let stage = || match launch.has_started(!bpf.is_selected(launch.pid))? {
                    true => Stage::running_if(bpf.is_selected(launch.pid)),
                    false => Ok(Stage::Starting),
                };
                urgently(bpf.pauses, || self.drain(drain, stage, supervise))
            }
        }
    }

    fn attach(&self, roots: &[u32], as_trees: bool, drain: &mut Drain<'_>) -> Result<(), Error> {
        let selected = select_trees(self.bpf, roots, as_trees);
        for (pid, threads) in &selected {
            let space = (!drain.scans_lazily)
                .then(|| AddressSpace::read(*pid, self.modules))
                .flatten()
                .map(Arc::new);
            // Most programs of a whole node or cgroup never run while we look.
            space
                .iter()
                .filter(|_| as_trees)
                .flat_map(|space| space.foundations())
                .for_each(|module| self.modules.load_rules(module));
            *drain.tasks.image(*pid).space.lock() = space;
            threads.iter().for_each(|&tid| _ = drain.tasks.thread(*pid, tid));
        }
        self.begin(Vec::new(), drain);
        drain.start_on(&selected);
        if self.options.waits {
            let (threads, now) = (self.bpf.selected_threads()?, self.sink.now());
            threads
                .into_iter()
                .filter(|state| state.is_runnable == 0)
                .for_each(|state| drain.already_asleep(state, now));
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
        // Until its own rules are loaded, a frame larger than the stack copy would cut its stacks.
        let program = launch.program.as_ref();
        program
            .and_then(|path| self.modules.program(path, launch.credentials.clone()))
            .inspect(|module| self.modules.load_rules(module));
        if self.bpf.pauses {
            let (programs, (done, is_done)) = (launch.programs(), mpsc::channel());
            drain
                .workers
                .tracer
                .send(Tracing::Expect(programs, launch.credentials.clone(), done))
                .ok();
            is_done.recv().ok();
            // The probes that measured their own cost may still be closing.
            while !self.bpf.can_attach_during_pause() {
                thread::sleep(TASK_BATCH);
            }
        }
        self.begin(launch.command.clone(), drain);
        self.bpf.select(launch.pid, true);
        drain.tasks.thread(launch.pid, launch.pid);
        drain.timers.give(launch.pid, true, || self.sink.now())?;
        launch.start(|| self.bpf.allow_pauses(true))
    }

    /// Starts the recording's clock, and writes its header.
    fn begin(&self, command: Vec<String>, drain: &Drain<'_>) {
        let system = nix::sys::utsname::uname().ok();
        let text = |field: Option<&OsStr>| field.unwrap_or_default().to_string_lossy().into_owned();
        let mut sets: Vec<_> = self.options.probes.iter().map(|set| set.name()).collect();
        sets.dedup();
        let machine = Some(crate::machine::describe());
        let at_start = |clock| clock_ns(clock).saturating_sub(self.sink.now().0);
        self.sink.start_clock();
        self.bpf.set_recording(true);
        self.sink.lock().records().header = Some(Header {
            profiler_version: env!("CARGO_PKG_VERSION").into(),
            host: text(system.as_ref().map(|system| system.nodename())),
            kernel: text(system.as_ref().map(|system| system.release())),
            started_unix_ns: at_start(ClockId::CLOCK_REALTIME),
            sample_period_ns: self.options.period_ns(),
            started_boot_ns: at_start(ClockId::CLOCK_BOOTTIME),
            command: if self.options.redact { redact_arguments(&command) } else { command },
            label: self.options.label.clone(),
            machine,
            settings: self.options.settings.clone(),
            has_waits: self.options.waits,
            has_loops: self.options.loops,
            clock: self.options.clock.clone().or_else(crate::machine::clock),
            samples_cpus: drain.timers.are_on_cpus,
            node: self.options.node.clone(),
            probe_sets: sets.into_iter().map(String::from).collect(),
            ..Header::default()
        });
    }

    fn drain(
        &self,
        drain: Drain<'_>,
        mut stage: impl FnMut() -> Result<Stage, Error>,
        mut supervise: impl FnMut(Status) -> ControlFlow<()>,
    ) -> Result<(Nanos, Waits), Error> {
        let first_scans = Arc::new(());
        drain.workers.tracer.send(Tracing::Marker(first_scans.clone())).ok();
        let drain = RefCell::new(drain);
        let mut ring = RingBufferBuilder::new();
        let handle = |data: &[u8]| {
            drain.borrow_mut().handle(data);
            0
        };
        ring.add(&self.bpf.maps().events, handle).while_trying_to("read the ring buffer")?;
        let ring = ring.build().while_trying_to("read the ring buffer")?;
        let (mut counted, mut recovery) = (None::<Instant>, Recovery::default());
        let tick = if self.options.is_frugal { 5 * TICK } else { TICK };
        let (mut flushed, mut gauged, mut caught_up) = (None::<Instant>, Instant::now(), Nanos(0));
        loop {
            self.bpf.rearm_wakeup();
            let now = self.sink.now();
            let is_behind = ring.consume_raw_n(BATCH) == BATCH as i32;
            caught_up = if is_behind { caught_up } else { now };
            if !is_behind {
                recovery.advance(&mut drain.borrow_mut(), self.bpf);
            }
            drain.borrow_mut().renew_pauses(self.bpf, now);
            drain.borrow_mut().adopt_newcomers(self.bpf);
            let patience = drain.borrow().next_task_batch(now).unwrap_or(tick);
            let Drain { tasks, timers, waits, samples, calls, gauges, scout, .. } =
                &mut *drain.borrow_mut();
            let stage = stage()?;
            if stage == Stage::Starting {
                wait_until_woken(ring.epoll_fd(), Duration::from_millis(1));
                continue;
            }
            if gauged.elapsed() >= gauges::PERIOD {
                gauged = Instant::now();
                gauges.read(tasks.images(), false);
            }
            if flushed.is_none_or(|at| at.elapsed() + TICK > FLUSH_EVERY)
                || self.sink.lock().events() > MAX_CHUNK_EVENTS
            {
                flushed = Some(Instant::now());
                tasks.forget_exited_threads(caught_up);
                waits.flush(caught_up, self.sink);
                timers
                    .take_failures()
                    .into_iter()
                    .for_each(|text| self.sink.notice(NoticeKind::Sampling, None, text));
                if counted.is_none_or(|at| at.elapsed() > COUNT_EVERY) {
                    counted = Some(Instant::now());
                    let events = timers.counters.read();
                    self.sink.lock().records().perf_events = events;
                }
                if !self.flush(now, false) {
                    break;
                }
            }
            let (is_tracing, lost) =
                (Arc::strong_count(&first_scans) == 1, self.progress(now, false).lost());
            let status = Status {
                elapsed: Duration::from_nanos(now.0),
                is_tracing,
                samples: *samples,
                calls: *calls,
                lost,
            };
            if supervise(status).is_break() || stage == Stage::Ended {
                break;
            }
            if !is_behind {
                wait_until_woken(ring.epoll_fd(), scout.patience(patience));
            }
        }
        self.bpf.set_recording(false);
        self.bpf.keep_pause_tracepoint(false);
        let ended = self.sink.now();
        let events = drain.borrow().timers.counters.read();
        self.sink.lock().records().perf_events = events;
        drain.borrow_mut().timers.close();
        ring.consume_raw();
        let Drain { tasks, gauges, waits, .. } = &mut *drain.borrow_mut();
        gauges.read(tasks.images(), true);
        Ok((ended, std::mem::take(waits)))
    }

    /// Ends the chunk. Returns whether the recording can still be written.
    ///
    /// This never waits: the drain must go on ending pauses and keeping probes within their budget.
    fn flush(&self, now: Nanos, finished: bool) -> bool {
        let progress = Some(self.progress(now, finished));
        let mut builder = self.sink.lock();
        let (events, chunk) = (builder.events(), Chunk { progress, ..builder.take() });
        let is_full = self.waiting_events.fetch_add(events, Ordering::Relaxed) > MAX_WAITING_EVENTS;
        self.bpf.set_drops_calls(is_full);
        if is_full {
            builder.mark_full();
        }
        self.to_write.send((chunk, events)).is_ok()
    }

    fn progress(&self, now: Nanos, finished: bool) -> Progress {
        let dropped = self.sink.lock().dropped();
        Progress {
            time_ns: now.0,
            lost_samples: self.bpf.losses(loss::LOST_SAMPLES) + dropped.samples,
            lost_calls: self.bpf.losses(loss::LOST_CALLS),
            lost_tasks: self.bpf.losses(loss::LOST_TASKS),
            lost_waits: self.bpf.losses(loss::LOST_WAITS) + dropped.waits,
            sampling_ns: self.bpf.sampling_ns(),
            finished,
        }
    }
}

/// libbpf's own poll would go on draining for as long as events keep coming.
fn wait_until_woken(epoll: i32, most: Duration) {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    // SAFETY: there is room for the one event that is asked for. An interruption only ends the wait.
    unsafe { libc::epoll_wait(epoll, &mut event, 1, most.as_micros().div_ceil(1000) as i32) };
}
