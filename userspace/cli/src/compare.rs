//! `bpftrace-prof compare`.

use std::path::Path;

use anyhow::Result;
use bprof_analysis::Run;
use bprof_analysis::compare::{self, Study};
use bprof_capture::Invoker;
use bprof_output::html;

use crate::args::{Compare, CompareFormat, CompareView, Format};
use crate::files::Files;
use crate::progress::Progress;
use crate::report::{Printer, print};
use crate::settings::Settings;
use crate::signals::Signals;

pub fn run(args: &Compare) -> Result<()> {
    if args.folders.len() < 2 {
        return Err(crate::WrongUsage(
            "give two runs or more to compare; `report` shows one".into(),
        )
        .into());
    }
    if args.output.is_some() && !matches!(args.format, CompareFormat::Html) {
        return Err(crate::WrongUsage(
            "-o is for --format html; redirect the other formats with >".into(),
        )
        .into());
    }
    // With a file to write, a signal must let us remove its draft.
    let progress = Progress::new(args.output.is_some().then(Signals::watch).transpose()?);
    let shown = Invoker::detect().access(|| Ok(show(args, &progress)))?;
    progress.clear();
    shown
}

fn show(args: &Compare, progress: &Progress) -> Result<()> {
    let runs = args
        .folders
        .chunks(1)
        .map(|folder| Run::open_watched(folder, args.period.filter(), progress.watcher()));
    let runs = runs.collect::<Result<Vec<_>, _>>()?;
    let study = &Study::new(&runs, args.weak);
    let format = match args.format {
        CompareFormat::Text => Format::Text,
        CompareFormat::Json => Format::Json,
        CompareFormat::Csv => Format::Csv,
        CompareFormat::Html => {
            let (path, settings) =
                (args.output.as_deref().unwrap_or(Path::new("-")), Settings::default());
            return Files::new(&runs[0], &settings, progress).write(
                path,
                ("html", "study"),
                |file| html::write_study(study, file),
            );
        }
    };
    let printer = &Printer { format, shape: &args.shape, progress };
    match args.view {
        CompareView::Functions => print(compare::functions::compute(study), printer),
        CompareView::Openmp => print(compare::regions::compute(study)?, printer),
        CompareView::Libraries => print(compare::libraries::compute(study), printer),
        CompareView::Bins => print(compare::bins::compute(study)?, printer),
        CompareView::Scaling => print(compare::scaling::compute(study), printer),
    }
}
