//! `bpftrace-prof report`.

use std::io::{self, BufWriter, Write};
use std::time::UNIX_EPOCH;

use anyhow::{Result, anyhow};
use bprof_analysis::views::jobs::{By, ledger};
use bprof_analysis::views::{self, Table};
use bprof_output::{Format, Text};

use crate::args::{self, Report, View};
use crate::progress::Progress;
use crate::{WrongUsage, private, terminal};

pub fn run(args: &Report) -> Result<()> {
    let progress = Progress::new(None);
    let shown =
        show(args, &Printer { format: args.format, shape: &args.shape, progress: &progress });
    progress.clear();
    shown
}

fn show(report: &Report, args: &Printer<'_>) -> Result<()> {
    let Report { view, per_thread, since, by, ref selection, .. } = *report;
    if !matches!(view, View::Jobs) && (since.is_some() || by.is_some()) {
        return Err(WrongUsage(
            "--since and --by are for --view jobs; --from and --to cut the other views".into(),
        )
        .into());
    }
    let by = by.map_or(By::Job, |by| [By::Job, By::User, By::Account][by as usize]);
    let since_unix_s = since.map_or(0.0, |since| {
        UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(since).as_secs_f64()
    });
    if selection.folders.iter().any(|folder| ledger::is_in(folder)) {
        return match view {
            View::Jobs => print(ledger::compute(&selection.folders, since_unix_s, by)?, args),
            _ => Err(anyhow!(
                "that is an agent's folder; give it with --view jobs, or give a job's folder under its jobs/"
            )),
        };
    }
    let run = &selection.open(args.progress)?;
    match view {
        View::Jobs => print(views::jobs::compute(run, since_unix_s, by), args),
        View::Findings => print(views::findings::compute(run)?, args),
        View::Efficiency => print(views::efficiency::compute(run), args),
        View::Worlds => print(views::worlds::compute(run), args),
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
        columns => write(bprof_output::with_columns(table, columns).map_err(WrongUsage)?, args),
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
    bprof_output::write(&mut output, table, format, args.shape.top)
        .and_then(|()| output.flush())
        .map_err(|cause| private::write_failure("the report", cause))
}
