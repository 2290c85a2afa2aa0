//! Runs side by side.

use bprof_analysis::compare::{Side, bins, functions, libraries, regions, scaling};

use super::functions::{NOTABLE_LOOP_PCT, title};
use super::grid::{self, Kind};
use super::numbers::{UNKNOWN, percent, ratio, time};
use super::{Text, names, printable};

/// The two lines of the headings of a view's times and shares.
struct Headings {
    time: [&'static str; 2],
    share: [&'static str; 2],
    name: &'static str,
}

/// Each run's time and coverage, and for all but the first its efficiency and potential speed-up.
///
/// The times are never left out, since the efficiencies follow from them and the ideal speed-ups.
fn side_by_side<'a, F: 'a>(
    headings: &Headings,
    rows: impl Iterator<Item = (String, &'a [Side<F>])> + Clone,
    figures: impl Fn(&F) -> (f64, f64),
    width: usize,
) -> String {
    let Some((_, runs)) = rows.clone().next() else { return String::new() };
    let (mut columns, mut titles) = (Vec::new(), Vec::new());
    for (index, side) in runs.iter().enumerate() {
        let own = [
            (side.label.as_str(), headings.time, Kind::Number),
            ("", headings.share, Kind::Detail),
            ("", ["", "Eff."], Kind::Number),
            ("", ["Gain", "%"], Kind::Number),
        ];
        for (label, title, kind) in own.into_iter().take(if index == 0 { 2 } else { 4 }) {
            columns.push((label, kind));
            titles.push(title);
        }
    }
    columns.push(("", Kind::Function));
    titles.push(["", headings.name]);
    let titles = [0, 1].map(|line| titles.iter().map(|title| title[line].to_owned()).collect());
    let ideals = runs.iter().enumerate().skip(1).map(|(index, side)| {
        let ideal = rows.clone().find_map(|(_, runs)| runs[index].scaling.ideal_speedup);
        format!("{} in {}", ratio(ideal), side.label)
    });
    let ideals = format!("Ideal speed-up: {}", Vec::from_iter(ideals).join(", "));
    let lines = rows.map(|(name, runs)| {
        let cells = runs.iter().enumerate().flat_map(|(index, side)| {
            let (figures, scaling) = (side.figures.as_ref().map(&figures), side.scaling);
            let efficiency = if scaling.is_new { "new".into() } else { ratio(scaling.efficiency) };
            let cells = figures.map_or(["-"; 4].map(String::from), |(share, seconds)| {
                [time(seconds), percent(share), efficiency, percent(scaling.potential_speedup_pct)]
            });
            cells.into_iter().take(if index == 0 { 2 } else { 4 })
        });
        cells.chain([name]).collect()
    });
    let table = grid::render(&columns, titles.into_iter().chain(lines), width);
    format!("{}\n\n{table}", textwrap::fill(&printable(&ideals), width))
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
        let headings =
            Headings { time: ["CPU per", "thread"], share: ["CPU", "%"], name: "Function or loop" };
        side_by_side(&headings, rows, functions::compared, width)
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
            (
                format!("{}{}{}{mark}", row.region, line.unwrap_or_default(), row.world.suffix()),
                &row.runs[..],
            )
        });
        let headings =
            Headings { time: ["Elapsed", "per rank"], share: ["Run", "%"], name: "Region" };
        side_by_side(&headings, rows, |figures| (figures.coverage_pct, figures.wall_s), width)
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
        let table = |titles: &[&str], kind, cells: &dyn Fn(&Self) -> Vec<String>| {
            let columns =
                [("Run", Kind::Word)].into_iter().chain(titles.iter().map(|&it| (it, kind)));
            let lines = rows.iter().map(|row| [vec![row.label.clone()], cells(row)].concat());
            grid::render(&columns.collect::<Vec<_>>(), lines, width)
        };
        let whole = table(
            &["Threads", "Elapsed", "Speed-up", "Ideal", "Efficiency"],
            Kind::Number,
            &|row| {
                let ratios = [row.speedup, Some(row.ideal_speedup), row.efficiency].map(ratio);
                [row.threads.to_string(), time(row.time_s)].into_iter().chain(ratios).collect()
            },
        );
        // A narrow terminal loses the last columns, so each follows from those before it.
        let titles = [
            "Mean useful",
            "Computation",
            "Parallel",
            "Global",
            "Most useful",
            "Balance",
            "Communication",
        ];
        let factors = table(&titles, Kind::Detail, &|row| {
            vec![
                time(row.useful_s),
                ratio(row.computation_scaling),
                ratio(row.parallel_efficiency),
                ratio(row.global_efficiency),
                row.most_useful_s.map_or(UNKNOWN.into(), time),
                ratio(row.load_balance),
                ratio(row.communication_efficiency),
            ]
        });
        format!("{whole}\n{factors}")
    }
}
