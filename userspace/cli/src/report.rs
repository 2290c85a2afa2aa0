//! `bpftrace-prof report`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use bprof_analysis::Run;
use bprof_analysis::views::{self, Table};
use bprof_output::{Format, Text};

use crate::args::{self, Report, View};
use crate::progress::Progress;
use crate::terminal;

pub fn run(args: &Report) -> Result<()> {
    let progress = Progress::new(None);
    let shown = args
        .selection
        .open(&progress)
        .map_err(Into::into)
        .and_then(|run| show(&run, args, &progress));
    progress.clear();
    shown
}

fn show(run: &Run, args: &Report, progress: &Progress) -> Result<()> {
    let (per_thread, view, args) = (
        args.per_thread,
        args.view,
        &Printer { format: args.format, shape: &args.shape, progress },
    );
    match view {
        View::Findings => print(views::findings::compute(run)?, args),
        View::Efficiency => print(views::efficiency::compute(run), args),
        View::Summary => print(views::summary::compute(run)?, args),
        View::Functions => print(views::functions::compute(run), args),
        View::Stacks => print(views::stacks::compute(run), args),
        View::Tree => print(views::tree::compute(run)?, args),
        View::Categories => print(views::categories::compute(run), args),
        View::Libraries => print(views::libraries::compute(run), args),
        View::Mpi => print(views::mpi::compute(run)?, args),
        View::MpiMatrix => print(views::mpi::compute_matrix(run)?, args),
        View::Openmp => print(views::openmp::compute(run, per_thread)?, args),
        View::OpenmpStats => print(views::openmp_stats::compute(run, per_thread)?, args),
        View::Gpu => print(views::gpu::compute(run)?, args),
        View::GpuWork => print(views::gpu_work::compute(run)?, args),
        View::Counters => print(views::counters::compute(run)?, args),
        View::Io => print(views::io::compute(run)?, args),
        View::Locks => print(views::sites::compute(run, "locks")?, args),
        View::Memory => print(views::sites::compute(run, "memory")?, args),
        View::Waits => print(views::waits::compute(run), args),
        View::Where => print(views::whereabouts::compute(run)?, args),
    }
}

/// Where and how a table goes.
pub struct Printer<'a> {
    pub format: args::Format,
    pub shape: &'a args::Shape,
    pub progress: &'a Progress,
}

pub fn print<R: Text + serde::Serialize + Default>(
    table: Table<R>,
    args: &Printer<'_>,
) -> Result<()> {
    match &args.shape.columns[..] {
        [] => write(table, args),
        columns => {
            write(bprof_output::with_columns(table, columns).map_err(crate::WrongUsage)?, args)
        }
    }
}

fn write<R: Text + serde::Serialize + Default>(table: Table<R>, args: &Printer<'_>) -> Result<()> {
    args.progress.clear();
    let format = match args.format {
        args::Format::Text => Format::Text(terminal::width(io::stdout())),
        args::Format::Json => Format::Json,
        args::Format::Csv => Format::Csv,
    };
    if format == Format::Csv {
        table.notes.iter().for_each(|note| terminal::note(note));
    }
    let mut output = BufWriter::new(io::stdout().lock());
    bprof_output::write(&mut output, table, format, args.shape.top)?;
    Ok(output.flush()?)
}
