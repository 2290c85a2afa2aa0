//! Profiling: `bpftrace-prof -p PID` and `bpftrace-prof -- COMMAND`.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};

use anyhow::Result;
use bprof_analysis::{Filter, Run, views};
use bprof_capture::{Invoker, Launch, Options, ProbeSet, Profiler, Selection, Unwind};
use bprof_output::Format;

use crate::args::{self, Record};
use crate::folder::Folder;
use crate::signals::{Signals, Stop};
use crate::terminal::{self, StatusLine, say};

/// How long a command gets to end by itself after we were killed, in case it was too.
const GRACE: Duration = Duration::from_secs(1);

pub fn run(args: Record) -> Result<ExitCode> {
    let mut invoker = Invoker::detect();
    let mut options = options(&args, &invoker)?;
    if args.gpu_timing {
        let (set, variable) = ProbeSet::gpu_timing()?;
        options.probes.push(set);
        invoker.set_variable(variable, "1");
    }
    let pids = args::Pids::all(&args.pids);
    let names =
        pids.iter().map(|&pid| bprof_capture::process_name(pid)).collect::<Result<Vec<_>, _>>()?;
    let launched = args
        .launch
        .first()
        .and_then(|path| Path::new(path).file_name())
        .map(|name| name.to_string_lossy());
    let program = launched.as_deref().or(names.first().map(String::as_str)).unwrap_or_default();

    let launch = args
        .launch
        .split_first()
        .map(|(program, arguments)| Launch::prepare(program, arguments, &invoker));
    let mut launch = launch.transpose()?;
    let mut signals = Signals::watch()?;
    let selection = launch.as_mut().map_or(Selection::Running(&pids), Selection::Launched);
    let profiler = Profiler::load(options, selection)?;
    let (folder, file) = Folder::create(args.output.as_deref(), program, &invoker)?;

    let (mut has_begun, mut is_tracing, mut stop) = (false, false, None);
    let mut status_line = StatusLine::new(pids.is_empty());
    let recorded = profiler.record(file, |status| {
        has_begun = true;
        if status.is_tracing && !std::mem::replace(&mut is_tracing, true) && !pids.is_empty() {
            say(&format!(
                "bpftrace-prof: recording {program} into {}; Ctrl-C finishes",
                folder.path.display()
            ));
        }
        if is_tracing {
            status_line.show(status);
        }
        stop = signals.received();
        let is_over =
            stop.is_some() || args.duration.is_some_and(|duration| status.elapsed >= duration);
        if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    drop(status_line);

    let finished = match recorded {
        Ok(()) => summarize(&folder.path, &invoker),
        Err(error) => {
            if !has_begun {
                folder.discard(&invoker);
            }
            Err(error.into())
        }
    };
    let Some(command) = launch.and_then(Launch::into_child) else {
        return finished.map(|()| ExitCode::SUCCESS);
    };
    // The job may take hours yet, and our failure is no reason to abandon it.
    let failed = finished.inspect_err(|error| say(&format!("bpftrace-prof: {error}"))).is_err();
    let status = wait_for(command, stop, &mut signals)?;
    Ok(if failed { ExitCode::FAILURE } else { status })
}

fn options(args: &Record, invoker: &Invoker) -> Result<Options> {
    Ok(Options {
        frequency: args.frequency,
        unwind: match args.unwind {
            args::Unwind::Kernel => Unwind::Kernel,
            args::Unwind::Copy => Unwind::Copy,
        },
        probes: crate::probes::sets(&args.probes, invoker)?,
        overhead: args.overhead.0,
        waits: !args.no_waits,
        label: args.label.clone().unwrap_or_default(),
        redact: true,
    })
}

fn summarize(folder: &Path, invoker: &Invoker) -> Result<()> {
    let read = || {
        Run::open(&[folder.into()], Filter::default()).and_then(|run| views::summary::compute(&run))
    };
    let summary = invoker.access(|| Ok(read()))??;
    let mut text = vec![b'\n'];
    bprof_output::write(&mut text, summary, Format::Text(terminal::width(io::stderr())), None)?;
    io::stderr().write_all(&text).ok();
    say(&format!("More: bpftrace-prof report {} --view functions", folder.display()));
    Ok(())
}

/// The command's exit status, as a shell gives it. We never signal the command: if we alone are
/// told to stop, it is left running.
fn wait_for(mut command: Child, mut stop: Option<Stop>, signals: &mut Signals) -> Result<ExitCode> {
    let mut waiting_since = Instant::now();
    let mut has_explained = false;
    loop {
        if let Some(status) = command.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(ExitCode::from(code.unwrap_or(1) as u8));
        }
        if let Some(again) = signals.received() {
            (stop, waiting_since) =
                (Some(if stop.is_some() { Stop::Killed } else { again }), Instant::now());
        }
        if waiting_since.elapsed() > GRACE {
            if stop == Some(Stop::Killed) {
                say(&format!(
                    "bpftrace-prof: the command goes on running, as process {}",
                    command.id()
                ));
                return Ok(ExitCode::SUCCESS);
            }
            if !std::mem::replace(&mut has_explained, true) {
                say("bpftrace-prof: the recording is finished; waiting for the command to exit");
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
