//! What to record, and the loaded programs that are ready to.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use bprof_recording::{Chunk, Clock, Writer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::bpf::{Bpf, Settings};
use crate::error::While;
use crate::secrets::{KnownSecrets, Redactor};
use crate::{Error, Launch, PerfEvent, ProbeSet, Scope, check, priority, probes, session};

/// Where stacks are walked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unwind {
    /// In the kernel, once a file's rules are loaded.
    Kernel,
    /// Always in user space, from a copy.
    Copy,
}

/// What to record.
#[derive(Clone, Debug)]
pub struct Options {
    /// Samples per second of each thread's CPU time.
    pub frequency: u32,
    /// Where stacks are walked.
    pub unwind: Unwind,
    /// The functions to trace.
    pub probes: Vec<ProbeSet>,
    /// The fraction of a thread's time that probes may cost, if it is limited.
    pub overhead: Option<f64>,
    /// Whether to record the time that threads spend off their CPU.
    pub waits: bool,
    /// The perf events to count besides.
    pub events: Vec<PerfEvent>,
    /// Whether to find the loops of the functions on stacks.
    pub loops: bool,
    /// The user's name for the run.
    pub label: String,
    /// Whether to hide what looks like a secret in command lines and environments.
    pub redact: bool,
    /// The secrets in the environment of the user who typed the command.
    pub secrets: KnownSecrets,
    /// The settings to note in the recording.
    pub settings: Vec<bprof_recording::Setting>,
    /// Whether to do only what is cheap enough to be always on: no source lines, and rare readings of counters.
    pub is_frugal: bool,
    /// How the wall clock compares with that of the host which started us on several nodes.
    pub clock: Option<Clock>,
    /// Slurm's name for this node, likewise.
    pub node: String,
}

impl Options {
    pub(crate) fn period_ns(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency.max(1))
    }
}

/// Whom to record.
pub enum Selection<'a> {
    /// These processes and their descendants, until all have exited.
    Running(&'a [u32]),
    /// This command and its descendants, until the command exits.
    Launched(&'a mut Launch),
    /// Whatever is in a scope, now or later.
    Scope {
        /// The scope.
        scope: Scope,
        /// Whether to go on while a job has no process.
        is_endless: bool,
    },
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
pub struct Profiler<'a> {
    bpf: Bpf,
    options: Options,
    selection: Selection<'a>,
}

impl<'a> Profiler<'a> {
    /// Checks the machine and the probe sets, and loads the programs.
    pub fn load(options: Options, selection: Selection<'a>) -> Result<Self, Error> {
        check::requirements()?;
        // Each thread, file and set of probes takes a descriptor.
        let (_, most) =
            getrlimit(Resource::RLIMIT_NOFILE).while_trying_to("read the limit on open files")?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most).ok();
        priority::run_before_the_job();
        // A launched command may load its match later, so that is only known at the end.
        if let Selection::Running(pids) = selection {
            probes::check_matches(&options.probes, pids)?;
        }
        let settings = Settings {
            may_pause: matches!(selection, Selection::Launched(_)),
            name_interests: probes::name_interests(&options.probes),
            waits: options.waits,
            counts: !options.events.is_empty(),
            traces: !options.probes.is_empty(),
            moves: matches!(selection, Selection::Scope { .. }),
        };
        let bpf = Bpf::load(&settings)?;
        bpf.pause_for_exports(&ProbeSet::wanted_exports(&options.probes).unwrap_or_default());
        Ok(Self { bpf, options, selection })
    }

    /// Records until the selection has exited or `supervise`, which is called often, says to stop.
    pub fn record(
        self,
        output: File,
        supervise: impl FnMut(Status) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut writer = Writer::new(output).map_err(Error::Write)?;
        self.stream(|chunk| writer.write(&chunk), supervise)
    }

    /// The same, with each chunk given to `output` on a thread of its own. Its failure ends the recording.
    pub fn stream(
        self,
        mut output: impl FnMut(Chunk) -> io::Result<()> + Send,
        supervise: impl FnMut(Status) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let redactor = Redactor::new(&self.options, &self.selection);
        let output = move |chunk| output(redactor.redact(chunk));
        session::record(&self.bpf, &self.options, self.selection, output, supervise)
    }
}
