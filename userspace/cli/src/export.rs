//! `bpftrace-prof export`.

use std::io;

use anyhow::Result;
use bprof_capture::Invoker;
use bprof_output::{folded, pprof};

use crate::args::{Export, ExportFormat};
use crate::files::Files;
use crate::progress::Progress;
use crate::settings::Settings;
use crate::signals::Signals;

pub fn run(args: &Export) -> Result<()> {
    let invoker = Invoker::detect();
    let (settings, progress) =
        (Settings::load(&args.configuration, &invoker)?, Progress::new(Some(Signals::watch()?)));
    let exported = invoker.access(|| Ok(export(args, &settings, &progress)))?;
    progress.clear();
    exported
}

fn export(args: &Export, settings: &Settings, progress: &Progress) -> Result<()> {
    let (run, path) = (&args.selection.open(progress)?, &args.output);
    let mut files = Files::new(run, settings, progress);
    match args.format {
        ExportFormat::Perfetto => return files.perfetto(path, &args.selection.folders),
        ExportFormat::Timemory => return files.timemory(path, &mut io::stdout()),
        ExportFormat::Html => return files.html(path),
        ExportFormat::Metadata => return files.metadata(path),
        ExportFormat::Pprof => {
            files.write(path, ("protobuf", "pprof"), |file| Ok(pprof::write(run, file)?))?
        }
        ExportFormat::Folded => {
            files.write(path, ("text", "folded"), |file| Ok(folded::write(run, file)?))?
        }
    }
    progress.clear();
    run.sampling_notes().iter().for_each(|note| crate::terminal::note(note));
    Ok(())
}
