//! `bpftrace-prof compare`.

use anyhow::Result;
use bprof_analysis::Run;
use bprof_analysis::compare::{self, Study};

use crate::args::{Compare, CompareView};
use crate::progress::Progress;
use crate::report::{Printer, print};

pub fn run(args: &Compare) -> Result<()> {
    let progress = Progress::new(None);
    let shown = show(args, &progress);
    progress.clear();
    shown
}

fn show(args: &Compare, progress: &Progress) -> Result<()> {
    let runs = args
        .folders
        .chunks(1)
        .map(|folder| Run::open_watched(folder, args.period.filter(), progress.watcher()));
    let runs = runs.collect::<Result<Vec<_>, _>>()?;
    let (study, printer) = (
        &Study::new(&runs, args.weak),
        &Printer { format: args.format, shape: &args.shape, progress },
    );
    match args.view {
        CompareView::Functions => print(compare::functions::compute(study), printer),
        CompareView::Openmp => print(compare::regions::compute(study)?, printer),
        CompareView::Libraries => print(compare::libraries::compute(study), printer),
        CompareView::Bins => print(compare::bins::compute(study)?, printer),
        CompareView::Scaling => print(compare::scaling::compute(study), printer),
    }
}
