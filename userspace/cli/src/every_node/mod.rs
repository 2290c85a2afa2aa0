//! `bpftrace-prof --job ID --every-node`: runs the profiler on each node of a job, through srun.

mod leader;

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bprof_capture::Invoker;
use parking_lot::Mutex;

use crate::args::{Record, Unwind};
use crate::folder::Folder;
use crate::naming::Naming;
use crate::signals::Signals;
use crate::terminal::say;
use crate::{options, record};
pub use leader::Leader;

/// Each has an srun of its own, so that a node which is down holds up no other.
const MAX_NODES: usize = 256;
const ASK_SLURM_EVERY: Duration = Duration::from_secs(5);
/// How long a node gets to finish its recording.
const PATIENCE: Duration = Duration::from_secs(30);

/// The profiler on one node.
struct Node {
    name: String,
    srun: Child,
    /// Closing it ends the recording, as our death does.
    input: Arc<Mutex<Option<ChildStdin>>>,
    has_started: Arc<AtomicBool>,
    messages: std::fs::File,
}

pub fn run(args: &Record) -> Result<()> {
    let (invoker, job) = (Invoker::detect(), args.target.job.clone().unwrap_or_default());
    let settings = record::settings(args, &invoker)?;
    options::options(&args.capture, &settings, &invoker)?;
    ensure!(nix::unistd::geteuid().is_root(), "profiling needs root; run it with sudo");
    let list = node_list(&job)?
        .with_context(|| format!("job {job} is not running; `squeue` lists those that are"))?;
    let mut names = bprof_analysis::expand_hosts(&list)
        .with_context(|| format!("squeue gave {list}, which is no list of nodes"))?;
    // Components may share a node.
    names.sort();
    names.dedup();
    ensure!(
        names.len() <= MAX_NODES,
        "job {job} has {} nodes, and the limit is {MAX_NODES}; use the agent's recordings",
        names.len()
    );
    let first = options::namesake(&args.target, true)?.unwrap_or_default();
    let naming = Naming {
        settings: &settings,
        process: &first,
        environment: &[],
        launched: &jiff::Zoned::now(),
    };
    let mut folder = Folder::of_nodes(args.output.as_deref(), &naming, &invoker)?;

    let mut flags: Vec<OsString> =
        vec!["--job".into(), job.clone().into(), "--led-by".into(), nix::unistd::gethostname()?];
    flags.extend(settings.assignments().map(|setting| format!("--set={setting}").into()));
    flags.extend(
        args.capture
            .probes
            .functions
            .iter()
            .map(|function| format!("--function={function}").into()),
    );
    flags.extend(matches!(args.unwind, Unwind::Copy).then(|| "--unwind=copy".into()));
    let (mut signals, whole) = (Signals::watch()?, std::path::absolute(&folder.path)?);
    let mut nodes = names
        .into_iter()
        .map(|name| Node::start(name, &flags, &whole))
        .collect::<Result<Vec<_>>>()?;

    let (mut asked, mut ending, mut has_announced) = (Instant::now(), None::<Instant>, false);
    while nodes.iter_mut().any(Node::is_running)
        && ending.is_none_or(|since| since.elapsed() < PATIENCE)
    {
        std::thread::sleep(Duration::from_millis(50));
        let started = nodes.iter().filter(|node| node.has_started()).count();
        if started > 0
            && nodes.iter_mut().all(|node| node.has_started() || !node.is_running())
            && !std::mem::replace(&mut has_announced, true)
        {
            say(&format!(
                "bpftrace-prof: recording job {job} on {started} of {} nodes into {}; Ctrl-C finishes",
                nodes.len(),
                folder.path.display()
            ));
        }
        let is_due = asked.elapsed() > ASK_SLURM_EVERY;
        asked = if is_due { Instant::now() } else { asked };
        if signals.received().is_some() || (is_due && matches!(node_list(&job), Ok(None))) {
            nodes.iter().for_each(|node| drop(node.input.lock().take()));
            ending.get_or_insert_with(Instant::now);
        }
    }
    let name = naming.unnumbered(bprof_recording::FILE_NAME);
    for node in &mut nodes {
        let is_here = invoker.access(|| folder.adopt(&Path::new(&node.name).join(&name))).is_ok();
        node.finish(is_here);
    }
    ensure!(!folder.sources().is_empty(), "no node left a recording in {}", folder.path.display());
    invoker.access(|| Ok(record::finish(&mut folder, &settings, &invoker)))?
}

/// Gives `None` unless the job is running.
fn node_list(job: &str) -> Result<Option<String>> {
    let asked = slurm("squeue")
        .args(["--noheader", "--states=RUNNING,SUSPENDED", "--format=%A %i %N", "--jobs", job])
        .output();
    let answer = asked.map_err(|cause| {
        anyhow!("cannot run squeue: {cause}; --every-node needs Slurm's commands in root's PATH")
    })?;
    let [output, errors] =
        [&answer.stdout, &answer.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(
        answer.status.success() || errors.contains("Invalid job id"),
        "squeue failed: {}",
        errors.trim()
    );
    // A heterogeneous job has a line for each component, as `42 41+1 n2`. The other tasks of an array are not wanted.
    let lists = output.lines().filter_map(|line| {
        let [id, name, list] = line.split_whitespace().collect::<Vec<_>>().try_into().ok()?;
        (id == job || name.split_once('+').is_some_and(|(leader, _)| leader == job)).then_some(list)
    });
    Ok(Some(lists.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty()))
}

/// Within an allocation, Slurm's commands take their options from its variables.
fn slurm(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let is_option = ["SLURM_", "SRUN_", "SQUEUE_"]
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start));
        if is_option && !name.to_string_lossy().starts_with("SLURM_CONF") {
            command.env_remove(name);
        }
    }
    // Ctrl-C would make srun kill its task.
    command.process_group(0);
    command
}

impl Node {
    fn start(name: String, flags: &[OsString], folder: &Path) -> Result<Self> {
        let (mut command, messages) = (slurm("srun"), tempfile::tempfile()?);
        // Outside the job's allocation, the profiler counts against none of its limits, and outlives it.
        command.args(["--no-allocate", "--ntasks=1", "--mpi=none", "--nodelist", &name]);
        command.arg(std::env::current_exe()?).args(flags).arg("-o").arg(folder.join(&name));
        let started = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(messages.try_clone()?)
            .spawn();
        let mut srun = started.map_err(|cause| {
            anyhow!("cannot run srun: {cause}; --every-node needs Slurm's commands in root's PATH")
        })?;
        let output = srun.stdout.take().context("srun has no output")?;
        let node = Self {
            name,
            input: Arc::new(Mutex::new(srun.stdin.take())),
            srun,
            has_started: Arc::default(),
            messages,
        };
        let (input, has_started) = (node.input.clone(), node.has_started.clone());
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                has_started.fetch_or(line == leader::HAS_STARTED, Ordering::Relaxed);
                if let Some(input) = input.lock().as_mut().filter(|_| line == leader::ASKS_TIME) {
                    input.write_all(format!("{}\n", leader::unix_ns()).as_bytes()).ok();
                }
            }
        });
        Ok(node)
    }

    fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    fn is_running(&mut self) -> bool {
        matches!(self.srun.try_wait(), Ok(None))
    }

    /// Says what went wrong there, if anything did.
    fn finish(&mut self, has_recording: bool) {
        self.srun.kill().ok();
        let mut bytes = Vec::new();
        self.messages.rewind().and_then(|()| self.messages.read_to_end(&mut bytes)).ok();
        let messages = String::from_utf8_lossy(&bytes);
        let problem = if !self.srun.wait().is_ok_and(|status| status.success()) {
            let mut causes = messages
                .lines()
                .filter(|line| !line.contains("Exited with") && !line.contains("do not allocate"));
            causes.next_back().unwrap_or("it did not finish in time")
        } else if !has_recording {
            "its recording is on a file system of its own; copy it here, or choose a shared one with -o"
        } else {
            return;
        };
        say(&format!("bpftrace-prof: warning: on {}: {problem}", self.name));
    }
}
