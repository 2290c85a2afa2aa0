//! `report.html`: the rows of the views, and the page that shows them.

mod page;

use std::collections::BTreeMap;
use std::io::Write;

use bprof_analysis::Run;
use bprof_analysis::compare::{self, Study};
use bprof_analysis::views::{self, Table, Traced, flame::Flame, gpu_work};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::Error;

/// The most rows of a view, which keep the page quick to open.
const MAX_ROWS: usize = 100_000;
const MAX_FUNCTIONS: usize = 10_000;
const MAX_STACKS: usize = 500;

#[derive(Default, Serialize)]
struct Views(BTreeMap<&'static str, Box<RawValue>>);

#[derive(Serialize)]
struct Report<'a> {
    command: &'a [String],
    flame: Flame,
    tracks: Table<Track<'a>>,
    views: Views,
}

/// One stream of a GPU.
#[derive(Serialize)]
struct Track<'a> {
    title: String,
    work: Vec<Work<'a>>,
}

#[derive(Serialize)]
struct Work<'a> {
    name: &'a str,
    kind: views::gpu::Kind,
    start_s: f64,
    end_s: f64,
    estimated: bool,
}

impl Views {
    fn add<R: Serialize>(
        &mut self,
        name: &'static str,
        table: Table<R>,
        most: usize,
    ) -> Result<(), Error> {
        self.0.insert(name, to_raw_value(&limited(table, most)).map_err(std::io::Error::from)?);
        Ok(())
    }
}

fn limited<R>(mut table: Table<R>, most: usize) -> Table<R> {
    let (all, view) = (table.rows.len(), table.view);
    table.rows.truncate(most);
    table.notes.extend((all > most).then(|| {
        format!("This page has the first {most} of {all} rows; `--view {view}` gives them all.")
    }));
    table
}

/// Writes the page of one run.
pub fn write(run: &Run, output: &mut dyn Write) -> Result<(), Error> {
    let traced = Traced::of(run)?;
    let (mut all, summary) = (Views::default(), views::summary::of(&traced)?);
    let findings = summary.rows.iter().flat_map(|row| row.highlights.findings.clone()).collect();
    all.add("findings", Table { view: "findings", notes: Vec::new(), rows: findings }, MAX_ROWS)?;
    all.add("summary", summary, 1)?;
    all.add("efficiency", views::efficiency::compute(run), MAX_ROWS)?;
    all.add("categories", views::categories::compute(run), MAX_ROWS)?;
    all.add("over_time", views::over_time::compute(run)?, MAX_ROWS)?;
    all.add("functions", views::functions::compute(run), MAX_FUNCTIONS)?;
    all.add("stacks", views::stacks::compute(run), MAX_STACKS)?;
    all.add("waits", views::waits::compute(run), MAX_STACKS)?;
    all.add("libraries", views::libraries::compute(run), MAX_ROWS)?;
    all.add("tree", views::tree::of(&traced), MAX_ROWS)?;
    if run.traces("mpi") {
        let (calls, matrix) = views::mpi::of(&traced);
        all.add("mpi", calls, MAX_ROWS)?;
        all.add("mpi_matrix", matrix, 3 * MAX_ROWS)?;
    }
    if run.traces("openmp") {
        all.add("openmp", views::openmp::of(&traced), MAX_ROWS)?;
    }
    if run.traces("io") {
        all.add("io", views::io::of(&traced), MAX_FUNCTIONS)?;
    }
    let mut work = Table { view: "gpu-work", notes: Vec::new(), rows: Vec::new() };
    if run.traces("gpu") {
        all.add("gpu", views::gpu::compute(run)?, MAX_FUNCTIONS)?;
        work = limited(Table { notes: Vec::new(), ..gpu_work::compute(run)? }, MAX_ROWS);
    }
    let launched = Some(&run.header(0).command).filter(|command| !command.is_empty());
    let command = launched
        .or(run.principal().map(|(process, _)| &process.arguments))
        .map_or(&[][..], Vec::as_slice);
    let tracks = Table { view: work.view, notes: work.notes.clone(), rows: tracks(&work.rows) };
    Ok(page::write(
        &Report { command, flame: views::flame::compute(run), tracks, views: all },
        output,
    )?)
}

fn tracks(rows: &[gpu_work::Row]) -> Vec<Track<'_>> {
    let streams = rows.chunk_by(|a, b| {
        (a.rank, a.pid, a.device, &a.stream) == (b.rank, b.pid, b.device, &b.stream)
    });
    let each = streams.map(|rows| {
        let gpu_work::Row { rank, pid, device, stream, .. } = &rows[0];
        let process = rank.map_or(format!("Process {pid}"), |rank| format!("Rank {rank}"));
        let device = device.map(|device| format!(", device {device}")).unwrap_or_default();
        let work = rows.iter().map(|row| Work {
            name: &row.name,
            kind: row.kind,
            start_s: row.start_s,
            end_s: row.end_s,
            estimated: row.timing != "measured",
        });
        Track { title: format!("{process}{device}, {stream}"), work: work.collect() }
    });
    each.collect()
}

/// Writes the page of a comparison.
pub fn write_study(study: &Study<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let mut all = Views::default();
    all.add("scaling", compare::scaling::compute(study), MAX_ROWS)?;
    all.add("functions", compare::functions::compute(study), MAX_FUNCTIONS)?;
    all.add("openmp", compare::regions::compute(study)?, MAX_FUNCTIONS)?;
    all.add("bins", compare::bins::compute(study)?, MAX_ROWS)?;
    all.add("libraries", compare::libraries::compute(study), MAX_FUNCTIONS)?;
    Ok(page::write(&BTreeMap::from([("study", all)]), output)?)
}
