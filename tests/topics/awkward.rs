//! Awkward but correct programs do the same alone, launched and attached to, with default settings.
//!
//! `tests/workloads/awkward` has the steps. A seed chooses them, their order and their sizes. A failure
//! prints the command line, which runs by hand as `true | COMMAND`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use bprof_harness::awkward::Runtime;
use bprof_harness::{Finished, Mpi, NO_FILES, Profile, Running, command, number, text, wait_until};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::Config;

use crate::{assert_contains, profile, seeded};

const KINDS: &[&str] = &[
    "backtraces",
    "calls_suspended_in_coroutines",
    "cancellations",
    "coroutines_that_change_threads",
    "coroutines_within_calls",
    "daemons",
    "exceptions",
    "exec_chains",
    "forks",
    "handlers_on_another_stack",
    "longjmps",
    "ptraces",
    "runtimes_loaded_and_unloaded",
    "seccomp",
    "short_threads",
    "spawns",
    "thread_exits",
    "vforks",
    "waits",
];

const RUNTIMES: &[Runtime] = &[
    Runtime::None,
    Runtime::Libgomp,
    Runtime::Libomp,
    Runtime::Mpi(Mpi::Open),
    Runtime::Mpi(Mpi::Mpich),
];

/// A step, and the status that a shell would give the program if it is the last.
#[derive(Clone, Debug)]
struct Ending {
    step: Option<String>,
    status: i32,
}

/// What the program's parent has changed for it.
#[derive(Clone, Debug, Default)]
struct Inheritance {
    ignored: Vec<Signal>,
    blocked: Vec<Signal>,
    soft_limits: Vec<(Resource, u64)>,
    descriptors: Vec<i32>,
    umask: u32,
    nice: i32,
}

#[derive(Debug)]
struct Case {
    runtime: Runtime,
    steps: Vec<String>,
    ending: Ending,
    inheritance: Inheritance,
}

impl Ending {
    const RETURN: Self = Self { step: None, status: 0 };

    fn by(step: &str, size: i32, status: i32) -> Self {
        Self { step: Some(format!("{step}:{size}")), status }
    }

    fn crash() -> Self {
        Self::by("crash", 0, 128 + libc::SIGSEGV)
    }
}

impl Inheritance {
    /// Runs between fork and exec, so it allocates nothing.
    fn take_on(&self) -> nix::Result<()> {
        for &ignored in &self.ignored {
            // SAFETY: no handler is installed.
            unsafe { signal(ignored, SigHandler::SigIgn) }?;
        }
        self.blocked.iter().copied().collect::<SigSet>().thread_block()?;
        for &(resource, soft) in [(Resource::RLIMIT_CORE, 0)].iter().chain(&self.soft_limits) {
            let (_, hard) = getrlimit(resource)?;
            setrlimit(resource, soft.min(hard), hard)?;
        }
        // SAFETY: none of these takes a pointer.
        unsafe {
            for &descriptor in &self.descriptors {
                libc::dup2(libc::STDOUT_FILENO, descriptor);
            }
            libc::umask(self.umask);
            libc::nice(self.nice);
        }
        Ok(())
    }
}

impl Case {
    fn new(runtime: Runtime, steps: Vec<String>, ending: Ending) -> Self {
        Self { runtime, steps, ending, inheritance: Inheritance::default() }
    }

    /// Starts the program or its launcher, with nothing of the test's own environment but what the profiler needs.
    fn start(&self, mut command: Command, folder: &Path) -> Running {
        let is_kept =
            |name: &OsStr| name == "PATH" || name.as_bytes().starts_with(b"BPFTRACE_PROF_");
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_kept(name)));
        command.env("HOME", folder).env("TMPDIR", folder).current_dir(folder);
        command.env("EMPTY", "").env("NOT_TEXT", OsStr::from_bytes(b"a=\xff\n"));
        command.envs(self.runtime.environment().iter().copied());
        let inheritance = self.inheritance.clone();
        // SAFETY: take_on makes only system calls, which are safe after a fork.
        unsafe { command.pre_exec(move || Ok(inheritance.take_on()?)) };
        Running::start(&mut command)
    }

    /// A launch pauses a program only briefly, if at all, so on a busy machine its probes may come late.
    /// The steps wait for them, since a step that is not traced proves nothing.
    fn once_traced(&self, mut launcher: Running, profile: &Profile) -> Running {
        let name = self.runtime.short_call();
        wait_until(&format!("the recording has a call of {name}"), || {
            assert!(!launcher.has_exited(), "{}\n{}", launcher.stdout(), launcher.stderr());
            launcher.send(".");
            std::thread::sleep(Duration::from_millis(400));
            profile.report("--view tree --format json").stdout.contains(name)
        });
        launcher
    }

    /// Runs it in the three ways, and gives what it printed.
    fn check(&self) -> String {
        let mut words = vec![self.runtime.program()];
        words.extend(self.steps.iter().chain(&self.ending.step).cloned());
        let (folder, what) = (tempfile::tempdir().unwrap(), words.join(" "));

        let alone = ready(self.start(command(&words), folder.path())).finish();
        let ended = alone.stdout.lines().filter(|line| line.starts_with("end ")).count();
        assert_eq!(
            (shell_status(&alone), ended),
            (self.ending.status, self.steps.len()),
            "the workload itself is at fault: {what}\n{}\n{}",
            alone.stdout,
            alone.stderr
        );

        let (launch, attach) = (profile(), profile());
        let launcher = self.start(launch.launcher(NO_FILES, &words), folder.path());
        let launched = ready(self.once_traced(launcher, &launch)).finish();
        let mut target = ready(self.start(command(&words), folder.path()));
        let mut profiler = attach.attach(NO_FILES, target.pid());
        let attached = target.finish();
        profiler.finish().succeeded();

        // The profiler exits with the status that a shell would give. It does not die of the job's signal.
        let launched_status = (launched.status.code() != Some(self.ending.status))
            .then(|| format!("it ended with {}, not {}", launched.status, self.ending.status));
        let attached_status = (attached.status != alone.status)
            .then(|| format!("it ended with {}, not {}", attached.status, alone.status));
        let mut faults = Vec::new();
        for (how, finished, status, profile) in [
            ("Launched", &launched, launched_status, &launch),
            ("Attached", &attached, attached_status, &attach),
        ] {
            let difference = first_difference(&alone.stdout, &finished.stdout);
            let mut found: Vec<_> = status.into_iter().chain(difference).collect();
            if found.is_empty() {
                found.extend(self.untraced(profile));
            }
            if !found.is_empty() {
                faults.push(format!("{how}, {}\n{}", found.join(", and "), finished.stderr));
            }
        }
        assert!(faults.is_empty(), "{what}\n{}", faults.join("\n"));
        alone.stdout
    }

    /// A profiler that traces nothing harms nothing, so each step must have been traced to its end.
    fn untraced(&self, profile: &Profile) -> Option<String> {
        let (name, made) = (self.runtime.end_of_step(), 1.0 + self.steps.len() as f64);
        let tree = profile.view("tree");
        let counted = tree.sum("count", |row| text(row, "name").split(' ').next() == Some(name));
        (counted != made).then(|| {
            let calls = number(&profile.summary(), "calls");
            format!(
                "{counted} of {made} calls of {name} are among the {calls} traced\n{}",
                tree.notes
            )
        })
    }
}

/// Lets the program go on into the traced call where it waits for the end of its input.
fn ready(mut program: Running) -> Running {
    program.send("\n");
    program.wait_for("ready\n");
    program
}

fn shell_status(finished: &Finished) -> i32 {
    finished.status.code().unwrap_or_else(|| 128 + finished.status.signal().unwrap())
}

fn first_difference(alone: &str, profiled: &str) -> Option<String> {
    let same =
        alone.lines().zip(profiled.lines()).take_while(|(left, right)| left == right).count();
    let step = alone.lines().take(same).filter_map(|line| line.strip_prefix("begin ")).last();
    let [expected, printed] =
        [alone, profiled].map(|output| output.lines().nth(same).unwrap_or("(nothing more)"));
    (alone != profiled).then(|| {
        let step = step.unwrap_or("the wait for its input");
        format!("in {step} it printed\n  {printed}\nand alone\n  {expected}")
    })
}

/// A failure names its step already, and each smaller case would take seconds.
fn unshrunk(cases: u32) -> Config {
    Config { max_shrink_iters: 0, ..seeded(cases) }
}

/// `count` of the kinds, in any order, each with a size up to `largest`.
fn steps(count: usize, largest: u32) -> impl Strategy<Value = Vec<String>> {
    let sizes = prop::collection::vec(1..=largest, count);
    (subsequence(KINDS, count).prop_shuffle(), sizes).prop_map(|(kinds, sizes)| {
        kinds.iter().zip(sizes).map(|(kind, size)| format!("{kind}:{size}")).collect()
    })
}

fn endings() -> impl Strategy<Value = Ending> {
    let signals = vec![
        libc::SIGKILL,
        libc::SIGABRT,
        libc::SIGTRAP,
        libc::SIGTERM,
        libc::SIGINT,
        libc::SIGPIPE,
    ];
    prop_oneof![
        select(vec![1, 2, 126, 127, 137, 255]).prop_map(|code| Ending::by("exit", code, code)),
        select(signals).prop_map(|signal| Ending::by("die", signal, 128 + signal)),
        (0..3).prop_map(|length| Ending::by("exec", length, 40)),
        Just(Ending::crash()),
    ]
}

fn every_kind_on(runtime: Runtime, ending: Ending) {
    proptest!(unshrunk(1), |(steps in steps(KINDS.len(), 2))| {
        let printed = Case::new(runtime, steps, ending.clone()).check();
        // The stacks that were compared are whole ones.
        assert_contains(&printed, &["backtrace: awkward+0x", "libc.so.6+0x"]);
    });
}

#[test]
fn every_kind_with_no_runtime() {
    every_kind_on(Runtime::None, Ending::RETURN);
}

#[test]
fn every_kind_on_libgomp() {
    every_kind_on(Runtime::Libgomp, Ending::crash());
}

#[test]
fn every_kind_on_libomp() {
    every_kind_on(Runtime::Libomp, Ending::RETURN);
}

#[test]
fn every_kind_on_open_mpi() {
    every_kind_on(Runtime::Mpi(Mpi::Open), Ending::crash());
}

#[test]
fn every_kind_on_mpich() {
    every_kind_on(Runtime::Mpi(Mpi::Mpich), Ending::RETURN);
}

#[test]
fn a_few_kinds_on_any_runtime_with_any_ending() {
    // A guest has no compiler, so it needs them all whatever the seed of the host's run.
    RUNTIMES.iter().for_each(|runtime| drop(runtime.program()));
    let cases = if crate::is_guest() { 2 } else { 6 };
    proptest!(unshrunk(cases), |(runtime in select(RUNTIMES), steps in steps(3, 5), ending in endings())| {
        Case::new(runtime, steps, ending).check();
    });
}

#[test]
fn gdb_debugs_a_child_that_loads_a_runtime() {
    let printed = Case::new(Runtime::None, vec!["gdb:0".into()], Ending::RETURN).check();
    // The child exits with the last two digits of the sum of the squares up to 10.
    assert_contains(&printed, &["gdb: #0 square", "GOMP_parallel", "gdb: $1 = 85"]);
}

#[test]
fn leak_sanitizer_finds_its_leaks() {
    let steps = ["short_threads:1", "leak:1"].map(String::from).into();
    let printed =
        Case::new(Runtime::LeakSanitizer, steps, Ending { step: None, status: 23 }).check();
    assert_contains(&printed, &["leaks before: 0 leaks after: 1"]);
}

const SIGNALS: &[Signal] = &[
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGPIPE,
    Signal::SIGALRM,
    Signal::SIGTERM,
    Signal::SIGCHLD,
    Signal::SIGXFSZ,
];

const SOFT_LIMITS: &[(Resource, u64)] = &[
    (Resource::RLIMIT_NOFILE, 300),
    (Resource::RLIMIT_MEMLOCK, 64 << 10),
    (Resource::RLIMIT_STACK, 5 << 20),
    (Resource::RLIMIT_FSIZE, 1 << 30),
    (Resource::RLIMIT_CPU, 3000),
    (Resource::RLIMIT_CORE, 12345),
];

fn check_inheritance(inheritance: Inheritance) {
    let expected = format!("Umask: {:04o}", inheritance.umask);
    let case = Case::new(Runtime::None, vec!["inherited:0".into()], Ending::by("exit", 7, 7));
    assert_contains(&Case { inheritance, ..case }.check(), &[&expected, r"NOT_TEXT=a=\xff\x0a"]);
}

/// As systemd ignores SIGPIPE, nohup SIGHUP, a shell SIGINT for a job in the background, and some daemons SIGCHLD.
#[test]
fn inherits_ignored_signals_and_all_else_from_its_parent() {
    check_inheritance(Inheritance {
        ignored: SIGNALS.into(),
        blocked: vec![Signal::SIGUSR1, Signal::SIGWINCH],
        soft_limits: SOFT_LIMITS.into(),
        descriptors: vec![3, 9, 200],
        umask: 0o027,
        nice: 3,
    });
}

#[test]
fn inherits_blocked_signals_and_nothing_of_the_profilers() {
    check_inheritance(Inheritance { blocked: SIGNALS.into(), ..Inheritance::default() });
}

#[test]
fn inherits_any_mixture() {
    let signals = || subsequence(SIGNALS, 0..=SIGNALS.len());
    let (limits, descriptors) =
        (subsequence(SOFT_LIMITS, 0..=4), subsequence(vec![3, 4, 9, 200], 0..=4));
    proptest!(unshrunk(1), |(ignored in signals(), blocked in signals(), soft_limits in limits, descriptors in descriptors, umask in 0..0o100u32, nice in 0..5)| {
        check_inheritance(Inheritance { ignored, blocked, soft_limits, descriptors, umask, nice });
    });
}
