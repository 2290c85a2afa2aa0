//! From flags and settings to what the capture takes.

use std::path::Path;

use anyhow::Result;
use bprof_capture::{Invoker, KnownSecrets, Options, PerfEvent, Scope, Unwind};
use bprof_recording::Process;

use crate::args::{Capture, Pids, Target};
use crate::parse;
use crate::settings::{Key, Settings};

pub fn settings(args: &Capture, output: Option<&Path>, invoker: &Invoker) -> Result<Settings> {
    let mut settings = Settings::load(&args.configuration, invoker)?;
    settings.set_flag(Key::OUTPUT_PATH, output.map(Path::display));
    settings.set_flag(Key::TIME_OUTPUT, output.map(|_| "off"));
    settings.set_flag(Key::SAMPLING_FREQ, args.frequency);
    settings
        .set_flag(Key::PROBES, Some(args.probes.sets.join(",")).filter(|sets| !sets.is_empty()));
    settings.set_flag(Key::OVERHEAD, args.overhead.as_ref());
    Ok(settings)
}

pub fn options(args: &Capture, settings: &Settings, invoker: &Invoker) -> Result<Options> {
    Ok(Options {
        frequency: settings.number(Key::SAMPLING_FREQ),
        unwind: Unwind::Kernel,
        probes: crate::probes::sets(&args.probes, settings, invoker)?,
        overhead: parse::overhead(settings.text(Key::OVERHEAD)).unwrap_or_default(),
        waits: settings.is_on(Key::WAITS),
        events: PerfEvent::list(settings.text(Key::EVENTS)).map_err(crate::WrongUsage)?,
        loops: settings.is_on(Key::LOOPS),
        label: settings.text(Key::LABEL).into(),
        redact: settings.is_on(Key::REDACT),
        secrets: KnownSecrets::of_variables(invoker.variables()),
        settings: settings.to_record(),
        is_frugal: false,
        clock: None,
        node: String::new(),
    })
}

/// What the output is named after: the first of the pids, all of which must exist, or else the scope.
pub fn namesake(target: &Target, redact: bool) -> Result<Option<Process>> {
    let attached =
        Pids::all(&target.pids).into_iter().map(|pid| bprof_capture::describe_process(pid, redact));
    let of_scope = target.scope()?.map(|scope| match scope {
        Scope::All => "all".into(),
        Scope::Cgroup(folder) => {
            format!("cgroup-{}", folder.file_name().unwrap_or_default().display())
        }
        Scope::Job(id) => format!("job-{id}"),
    });
    let environment = target.job.iter().map(|id| format!("SLURM_JOB_ID={id}")).collect();
    Ok(attached
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .next()
        .or(of_scope.map(|name| Process { name, environment, ..Process::default() })))
}
