//! `report.html`: the rows of the views, and the page that shows them.

mod cut;
mod page;

use std::collections::BTreeMap;
use std::io::{self, Write};

use bprof_analysis::Run;
use bprof_analysis::compare::{self, Study};
use bprof_analysis::views::{self, Table, Traced, flame::Flame, gpu_work};
use serde::Serialize;

use crate::Error;
use cut::{Rows, Views};

/// No table is cut to less than this, so that the overview still has its figures.
const LEAST_TABLE_BYTES: usize = 16 << 10;
/// The most rows of a view, which keep the page quick to open.
const MAX_ROWS: usize = 100_000;
const MAX_FUNCTIONS: usize = 10_000;
const MAX_STACKS: usize = 500;

/// All that the page of a run can show.
pub struct Page<'a> {
    command: &'a [String],
    flame: Flame,
    work: Table<gpu_work::Row>,
    views: Views,
}

#[derive(Serialize)]
struct Report<'a> {
    command: &'a [String],
    flame: Flame,
    tracks: Table<Track<'a>>,
    views: BTreeMap<&'static str, Rows<'a>>,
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

/// Writes the page of one run.
pub fn write(run: &Run, output: &mut dyn Write) -> Result<(), Error> {
    Ok(Page::of(run)?.write(usize::MAX, output)?)
}

impl<'a> Page<'a> {
    /// Computes the views.
    pub fn of(run: &'a Run) -> Result<Self, Error> {
        let traced = Traced::of(run)?;
        let (mut all, summary) = (Views::default(), views::summary::of(&traced)?);
        let findings =
            summary.rows.iter().flat_map(|row| row.highlights.findings.clone()).collect();
        all.add(
            "findings",
            Table { view: "findings", notes: Vec::new(), rows: findings },
            MAX_ROWS,
        )?;
        all.add("summary", summary, 1)?;
        all.add("worlds", views::worlds::compute(run), MAX_ROWS)?;
        all.add("efficiency", views::efficiency::compute(run), MAX_ROWS)?;
        all.add("categories", views::categories::compute(run), MAX_ROWS)?;
        all.add("over_time", views::over_time::compute(run)?, MAX_ROWS)?;
        all.add("functions", views::functions::compute(run), MAX_FUNCTIONS)?;
        all.add("stacks", views::stacks::compute(run), MAX_STACKS)?;
        all.add("waits", views::waits::compute(run), MAX_STACKS)?;
        all.add("libraries", views::libraries::compute(run), MAX_ROWS)?;
        all.add("tree", views::tree::of(&traced), MAX_ROWS)?;
        if run.traces("mpi") || !run.worlds().is_empty() {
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
            work = cut::limited(Table { notes: Vec::new(), ..gpu_work::compute(run)? }, MAX_ROWS);
        }
        let launched = Some(&run.header(0).command).filter(|command| !command.is_empty());
        let command = launched
            .or(run.principal().map(|(process, _)| &process.arguments))
            .map_or(&[][..], Vec::as_slice);
        Ok(Self { command, flame: views::flame::compute(run), work, views: all })
    }

    /// The bytes of data in its largest table or graph, before compression.
    pub fn largest(&self) -> usize {
        let (flame, work) = (cut::node_sizes(&self.flame), self.work_sizes());
        self.views.largest().max(flame.iter().sum()).max(work.sum())
    }

    /// Writes it with about `most` bytes of data, at most, in each table and graph.
    pub fn write(&self, most: usize, output: &mut dyn Write) -> io::Result<()> {
        let most = most.max(LEAST_TABLE_BYTES);
        let mut views = self.views.within(most);
        if let Some(summary) = views.get_mut("summary").filter(|_| most < self.largest()) {
            summary.notes.push("This page is a part: its largest tables and graphs are cut. `bpftrace-prof export DIR --format html -o FILE` writes all of it.".into());
        }
        let Table { view, notes, rows } = &self.work;
        let shown = cut::count_within(self.work_sizes(), most);
        let notes = notes.iter().cloned().chain(cut::note(view, shown, rows.len())).collect();
        let tracks = Table { view, notes, rows: tracks(&rows[..shown]) };
        let flame = cut::flame_within(&self.flame, most);
        page::write(&Report { command: self.command, flame, tracks, views }, output)
    }

    fn work_sizes(&self) -> impl Iterator<Item = usize> {
        /// The keys and numbers of one [`Work`].
        const FIXED_BYTES: usize = 90;
        self.work.rows.iter().map(|row| FIXED_BYTES + row.name.len())
    }
}

fn tracks(rows: &[gpu_work::Row]) -> Vec<Track<'_>> {
    let streams = rows.chunk_by(|a, b| {
        (a.rank, a.pid, a.device, &a.stream) == (b.rank, b.pid, b.device, &b.stream)
    });
    let each = streams.map(|rows| {
        let gpu_work::Row { world, rank, pid, device, stream, .. } = &rows[0];
        let process =
            rank.map_or(format!("Process {pid}"), |rank| format!("Rank {rank}{}", world.suffix()));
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
    Ok(page::write(&BTreeMap::from([("study", all.within(usize::MAX))]), output)?)
}
