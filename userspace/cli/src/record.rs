//! Profiling on this node: `bpftrace-prof -p PID`, `bpftrace-prof -- COMMAND`, and the other selections.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitCode};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bprof_analysis::{Filter, Run, views};
use bprof_capture::{Invoker, Launch, ProbeSet, Profiler, Selection, Status, Unwind};
use bprof_output::Format;

use crate::args::{self, Record};
use crate::every_node::Leader;
use crate::files::{Files, quoted};
use crate::folder::Folder;
use crate::naming::Naming;
use crate::progress::Progress;
use crate::settings::{Key, Settings};
use crate::signals::{Signals, Stop};
use crate::terminal::{self, StatusLine, say};
use crate::{options, parse};

/// How long a command gets to end before we say that we are waiting for it.
const GRACE: Duration = Duration::from_secs(1);

pub fn run(args: Record) -> Result<ExitCode> {
    let mut invoker = Invoker::detect();
    let settings = settings(&args, &invoker)?;
    let mut options = options::options(&args.capture, &settings, &invoker)?;
    if matches!(args.unwind, args::Unwind::Copy) {
        options.unwind = Unwind::Copy;
    }
    if args.gpu_timing {
        let (set, variable) = ProbeSet::gpu_timing()?;
        options.probes.push(set);
        invoker.set_variable(variable, "1");
    }
    let (pids, attached) =
        (args::Pids::all(&args.target.pids), options::namesake(&args.target, options.redact)?);
    let leader = args.led_by.as_deref().map(|host| Leader::join(host, &mut options)).transpose()?;
    let launch = args
        .launch
        .split_first()
        .map(|(program, arguments)| Launch::prepare(program, arguments, &invoker));
    let mut launch = launch.transpose()?;
    let first = attached
        .or_else(|| Some(launch.as_ref()?.describe(&invoker, options.redact)))
        .unwrap_or_default();
    let mut signals = Signals::watch()?;
    let is_attach = launch.is_none();
    let selection = match args.target.scope()? {
        Some(scope) => Selection::Scope { scope, is_endless: leader.is_some() },
        None => launch.as_mut().map_or(Selection::Running(&pids), Selection::Launched),
    };
    let profiler = Profiler::load(options, selection)?;
    let naming = Naming {
        settings: &settings,
        process: &first,
        environment: &[],
        launched: &jiff::Zoned::now(),
    };
    let (mut folder, file) = Folder::create(args.output.as_deref(), &naming, &invoker)?;
    let duration = parse::time(settings.text(Key::SAMPLING_DURATION))
        .ok()
        .filter(|duration| !duration.is_zero());

    let (mut has_begun, mut is_tracing, mut stop) = (false, false, None);
    // Standard error may be a full pipe or a stopped terminal, which must not hold up the recording.
    let (to_show, statuses) = mpsc::sync_channel(1);
    let greeting = is_attach.then(|| {
        let (name, path) = (&first.name, folder.path.display());
        format!("bpftrace-prof: recording {name} into {path}; Ctrl-C finishes")
    });
    let reporter = std::thread::spawn(move || show_statuses(statuses, greeting));
    let recorded = profiler.record(file, |status| {
        has_begun = true;
        if status.is_tracing && !std::mem::replace(&mut is_tracing, true) && is_attach {
            leader.iter().for_each(Leader::report_start);
        }
        if is_tracing {
            to_show.try_send(status).ok();
        }
        stop = signals.received();
        let is_over = stop.is_some()
            || leader.as_ref().is_some_and(Leader::has_ended)
            || duration.is_some_and(|duration| status.elapsed >= duration);
        if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    drop(to_show);
    reporter.join().ok();

    let finished = match recorded {
        Ok(()) if leader.is_some() => Ok(()),
        Ok(()) => invoker.access(|| Ok(finish(&mut folder, &settings, &invoker)))?,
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

/// Only an attach has a greeting. A launch shares standard error with its command.
fn show_statuses(statuses: mpsc::Receiver<Status>, mut greeting: Option<String>) {
    let mut line = StatusLine::new(greeting.is_none());
    for status in statuses {
        greeting.take().inspect(|greeting| say(greeting));
        line.show(status);
    }
}

pub fn settings(args: &Record, invoker: &Invoker) -> Result<Settings> {
    let mut settings = options::settings(&args.capture, args.output.as_deref(), invoker)?;
    settings.set_flag(Key::SAMPLING_DURATION, args.duration.as_ref());
    settings.set_flag(Key::EVENTS, Some(args.events.join(",")).filter(|events| !events.is_empty()));
    settings.set_flag(Key::WAITS, args.no_waits.then_some("off"));
    settings.set_flag(Key::LABEL, args.label.as_ref());
    Ok(settings)
}

/// Prints the summary, and then writes the derived files, which takes longer.
pub fn finish(folder: &mut Folder, settings: &Settings, invoker: &Invoker) -> Result<()> {
    let progress = &Progress::new(Some(Signals::watch()?));
    let open = |folder: &Folder| {
        Run::open_watched(&folder.sources(), Filter::default(), progress.watcher())
    };
    let mut derive = || {
        if !settings.text(Key::OUTPUT_PREFIX).is_empty() {
            folder.settle_name(&Files::new(&open(folder)?, settings, progress).naming());
        }
        let (run, mut text) = (open(folder)?, vec![b'\n']);
        bprof_output::write(
            &mut text,
            views::summary::compute(&run)?,
            Format::Text(terminal::width(io::stderr())),
            None,
        )?;
        progress.clear();
        io::stderr().write_all(&text).ok();
        let mut files = Files::new(&run, settings, progress);
        files.write_all(&folder.path, &folder.recording, invoker).map(|()| files.written)
    };
    let derived = derive();
    progress.clear();
    let argument = quoted(folder.argument());
    if progress.is_interrupted() {
        say(&format!(
            "bpftrace-prof: interrupted; the recording is intact, and `bpftrace-prof export {argument}` makes the other files"
        ));
        return Ok(());
    }
    let page = derived?.into_iter().find(|file| file.format == "html");
    let page =
        page.map(|page| format!("open {}, or ", quoted(Path::new(&page.path)))).unwrap_or_default();
    say(&format!("More: {page}bpftrace-prof report {argument} --view functions"));
    Ok(())
}

/// The command's exit status, as a shell gives it. A second Ctrl-C leaves the command running.
fn wait_for(mut command: Child, stop: Option<Stop>, signals: &mut Signals) -> Result<ExitCode> {
    let mut interrupts = u32::from(stop == Some(Stop::Terminal));
    let (mut waiting_since, mut has_explained) = (Instant::now(), false);
    loop {
        if let Some(status) = command.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(ExitCode::from(code.unwrap_or(1) as u8));
        }
        if signals.received() == Some(Stop::Terminal) {
            (interrupts, waiting_since) = (interrupts + 1, Instant::now());
        }
        if waiting_since.elapsed() > GRACE {
            if interrupts > 1 {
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
