//! Runs side by side.

use bprof_analysis::compare::{Side, bins, functions, libraries, regions, scaling};

use super::functions::{NOTABLE_LOOP_PCT, title};
use super::grid::{self, Kind};
use super::numbers::{percent, ratio, time};
use super::{Text, names};

/// Each run's coverage and wall time, and for all but the first its efficiency and potential speed-up.
fn side_by_side<'a, F: 'a>(
    what: &str,
    rows: impl Iterator<Item = (String, &'a [Side<F>])> + Clone,
    figures: impl Fn(&F) -> (f64, f64),
    width: usize,
) -> String {
    let Some((_, runs)) = rows.clone().next() else { return String::new() };
    let (mut columns, mut units) = (Vec::new(), Vec::new());
    for (index, side) in runs.iter().enumerate() {
        let own = [
            (side.label.as_str(), "%", Kind::Number),
            ("", "Time", Kind::Detail),
            ("", "Eff.", Kind::Number),
            ("", "Gain %", Kind::Number),
        ];
        for (label, unit, kind) in own.into_iter().take(if index == 0 { 2 } else { 4 }) {
            columns.push((label, kind));
            units.push(unit.to_owned());
        }
    }
    columns.push(("", Kind::Function));
    units.push(what.into());
    let lines = rows.map(|(name, runs)| {
        let cells = runs.iter().enumerate().flat_map(|(index, side)| {
            let (figures, scaling) = (side.figures.as_ref().map(&figures), side.scaling);
            let efficiency = if scaling.is_new { "new".into() } else { ratio(scaling.efficiency) };
            let cells = figures.map_or(["-"; 4].map(String::from), |(share, seconds)| {
                [percent(share), time(seconds), efficiency, percent(scaling.potential_speedup_pct)]
            });
            cells.into_iter().take(if index == 0 { 2 } else { 4 })
        });
        cells.chain([name]).collect()
    });
    grid::render(&columns, std::iter::once(units).chain(lines), width)
}

impl Text for functions::Row {
    const WORTH_READING: Option<usize> = Some(30);

    fn is_worth_reading(&self) -> bool {
        self.kind == "function"
            || self
                .runs
                .iter()
                .flat_map(|side| &side.figures)
                .any(|row| row.coverage_pct >= NOTABLE_LOOP_PCT)
    }

    fn render(rows: &[Self], width: usize) -> String {
        let rows =
            rows.iter().map(|row| (title(&row.name, &row.module, row.loop_depth), &row.runs[..]));
        side_by_side(
            "Function or loop",
            rows,
            |row| (row.coverage_pct, row.inclusive_wall_s),
            width,
        )
    }
}

impl Text for regions::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let rows = rows.iter().map(|row| {
            let line =
                names::source_line(row.file.as_deref(), row.line).map(|line| format!(" {line}"));
            let mark = if row
                .runs
                .iter()
                .flat_map(|side| &side.figures)
                .any(|figures| figures.estimated)
            {
                " ~estimated"
            } else {
                ""
            };
            (format!("{}{}{mark}", row.region, line.unwrap_or_default()), &row.runs[..])
        });
        side_by_side("Region", rows, |figures| (figures.coverage_pct, figures.wall_s), width)
    }
}

impl Text for libraries::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let labels = rows
            .iter()
            .take(1)
            .flat_map(|row| &row.runs)
            .map(|run| (run.label.as_str(), Kind::Number));
        let cells = |row: &Self| {
            let first = row.runs.iter().find(|run| run.loaded).map(|run| &run.build_id);
            let marks = row.runs.iter().map(|run| match run.loaded {
                false => "-",
                true if Some(&run.build_id) == first => "yes",
                true => "other build",
            });
            marks.chain([&*row.path]).map(String::from).collect()
        };
        grid::render(
            &labels.chain([("Library", Kind::Path)]).collect::<Vec<_>>(),
            rows.iter().map(cells),
            width,
        )
    }
}

impl Text for bins::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let tables = rows.chunk_by(|a, b| (a.of, a.by) == (b.of, b.by)).map(|rows| {
            let heading = format!(
                "Coverage % of {} by {}",
                rows[0].of.replace("openmp", "regions"),
                rows[0].by
            );
            let columns = [(heading.as_str(), Kind::Word)]
                .into_iter()
                .chain(rows[0].runs.iter().map(|run| (run.label.as_str(), Kind::Number)));
            let cells = |row: &Self| {
                [row.bin.clone()]
                    .into_iter()
                    .chain(row.runs.iter().map(|run| percent(run.coverage_pct)))
                    .collect()
            };
            grid::render(&columns.collect::<Vec<_>>(), rows.iter().map(cells), width)
        });
        tables.collect::<Vec<_>>().join("\n")
    }
}

impl Text for scaling::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let main = ["Threads", "Time", "Speed-up", "Ideal", "Efficiency"]
            .map(|title| (title, Kind::Number));
        let pop = ["Global", "Computation", "Parallel", "Balance", "Communication"]
            .map(|title| (title, Kind::Detail));
        let cells = |row: &Self| {
            let ratios = [
                row.speedup,
                Some(row.ideal_speedup),
                row.efficiency,
                row.global_efficiency,
                row.computation_scaling,
                row.parallel_efficiency,
                row.load_balance,
                row.communication_efficiency,
            ];
            [row.label.clone(), row.threads.to_string(), time(row.time_s)]
                .into_iter()
                .chain(ratios.map(ratio))
                .collect()
        };
        grid::render(
            &[&[("Run", Kind::Word)][..], &main, &pop].concat(),
            rows.iter().map(cells),
            width,
        )
    }
}
