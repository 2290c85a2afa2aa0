//! Functions and loops side by side. They are matched by name and by line, so a program may be recompiled.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Scaling, Side, Study};
use crate::Run;
use crate::views::{Table, functions};

/// With fewer samples in a loop's own body, the ratio of two times is noise.
const LEAST_SAMPLES: u64 = 5;
/// What compilers add to the name of a copy of a function.
const COPIES: [&str; 5] = [".constprop", ".isra", ".part", ".llvm", ".lto_priv"];

/// A function or a loop, as the first run that has it names it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// `function` or `loop`.
    pub kind: &'static str,
    /// Its name.
    pub name: Arc<str>,
    /// The file name of its module.
    pub module: Arc<str>,
    /// The function itself, or the one that the loop is in.
    pub function: Arc<str>,
    /// 1 for an outermost loop.
    pub loop_depth: Option<u32>,
    /// A loop's source file.
    pub file: Option<Arc<str>>,
    /// Its first line.
    pub first_line: Option<u32>,
    /// Its last line.
    pub last_line: Option<u32>,
    /// Its figures in each run.
    pub runs: Vec<Side<functions::Row>>,
}

/// A function or a loop in each run that has it.
type Matched = Vec<Option<functions::Row>>;
type Likeness<'a> = &'a dyn Fn(&functions::Row, &functions::Row) -> bool;

/// The functions that any run was sampled in, by their largest coverage, each followed by its loops.
pub fn compute(study: &Study<'_>) -> Table<Row> {
    let (mut groups, mut by_key) =
        (Vec::<Vec<Matched>>::new(), FxHashMap::<_, Vec<usize>>::default());
    for (index, entry) in study.runs.iter().enumerate() {
        let rows = functions::of_teams(entry.run, &entry.teams).rows;
        for own in rows.chunk_by(|_, next| next.kind == "loop").filter(|own| own[0].time_s > 0.0) {
            let known = by_key.entry(key(entry.run, &own[0])).or_default();
            let group = known
                .iter()
                .copied()
                .find(|&group| groups[group][0][index].is_none())
                .unwrap_or_else(|| {
                    known.push(groups.len());
                    groups.push(vec![vec![None; study.runs.len()]]);
                    groups.len() - 1
                });
            groups[group][0][index] = Some(own[0].clone());
            merge_loops(&mut groups[group], &own[1..], index);
        }
    }
    let largest = |group: &[Matched]| {
        group[0].iter().flatten().map(|row| row.coverage_pct).fold(0.0, f64::max)
    };
    groups.sort_by(|a, b| largest(b).total_cmp(&largest(a)));
    study.table(
        "functions",
        groups.into_iter().flatten().filter_map(|matched| row(study, matched)).collect(),
    )
}

/// What stays the same when a function is recompiled, renamed as a copy, or in another version of its library.
fn key(run: &Run, row: &functions::Row) -> (String, String) {
    let (module, mut name) = (&run.modules[row.module_index], row.name.to_string());
    if name.starts_with(&format!("{}+0x", module.name)) {
        return (hex::encode(&module.build_id), name);
    }
    if let Some(end) = COPIES.iter().filter_map(|mark| name.find(mark)).min() {
        name = name[..end].trim_end_matches(" [clone ").into();
    }
    (
        if module.is_executable { "" } else { module.name.split(".so").next().unwrap_or_default() }
            .into(),
        name,
    )
}

/// Gives each loop of run `index` the likest that is still free, or else a row of its own under its parent's.
fn merge_loops(group: &mut Vec<Matched>, loops: &[functions::Row], index: usize) {
    let span = |row: &functions::Row| Some(row.last_line?.checked_sub(row.first_line?));
    let file = |row: &functions::Row| Some(row.file.as_ref()?.rsplit('/').next()?.to_owned());
    let has_same_count = group.len() == loops.len() + 1;
    let tests: [Likeness<'_>; 5] = [
        &|a, b| a.name == b.name && (a.samples > 0) == (b.samples > 0),
        &|a, b| {
            a.first_line.is_some()
                && (a.first_line, a.last_line, a.loop_depth, file(a))
                    == (b.first_line, b.last_line, b.loop_depth, file(b))
        },
        &|a, b| a.first_line.is_some() && (a.first_line, file(a)) == (b.first_line, file(b)),
        &|a, b| {
            span(a).is_some()
                && (span(a), a.loop_depth, file(a)) == (span(b), b.loop_depth, file(b))
        },
        &|a, b| has_same_count && a.loop_depth == b.loop_depth,
    ];
    let mut places = vec![None; loops.len()];
    for is_alike in tests {
        for (each, place) in loops.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
            let is_free = |matched: &Matched| {
                matched[index].is_none()
                    && matched.iter().flatten().next().is_some_and(|other| is_alike(each, other))
            };
            *place = group.iter().position(is_free);
            place.iter().for_each(|&place| group[place][index] = Some(each.clone()));
        }
    }
    let depth = |matched: &Matched| matched.iter().flatten().next().and_then(|row| row.loop_depth);
    for (position, each) in
        loops.iter().enumerate().filter(|(position, _)| places[*position].is_none())
    {
        let parent = loops[..position].iter().rfind(|outer| outer.loop_depth < each.loop_depth);
        let is_parent = |matched: &Matched| {
            matched[index].as_ref().zip(parent).is_some_and(|(row, parent)| row.name == parent.name)
        };
        let parent = group.iter().position(is_parent).unwrap_or(0);
        let nest = group[parent + 1..]
            .iter()
            .take_while(|inner| depth(inner) > depth(&group[parent]))
            .count();
        let mut matched = vec![None; group[0].len()];
        matched[index] = Some(each.clone());
        group.insert(parent + 1 + nest, matched);
    }
}

/// The coverage and the CPU time per thread that a row is compared by: a loop's are of its own body.
pub fn compared(row: &functions::Row) -> (f64, f64) {
    if row.kind == "loop" {
        (row.coverage_excluding_loops_pct, row.exclusive_wall_s)
    } else {
        (row.coverage_pct, row.inclusive_wall_s)
    }
}

fn row(study: &Study<'_>, matched: Matched) -> Option<Row> {
    let first = matched.iter().flatten().next()?.clone();
    let time = |row: &functions::Row| compared(row).1;
    let is_tiny = |row: &functions::Row| row.kind == "loop" && row.own_samples < LEAST_SAMPLES;
    let reference = matched[0].clone();
    let runs = matched.into_iter().enumerate().map(|(index, figures)| {
        let measured = figures
            .as_ref()
            .filter(|row| !is_tiny(row) && !reference.as_ref().is_some_and(is_tiny));
        let scaling = measured.map_or(Scaling::default(), |row| {
            study.scaling(
                index,
                [reference.as_ref().map_or(0.0, time), time(row)],
                row.coverage_excluding_loops_pct,
            )
        });
        Side { label: study.runs[index].label.clone(), figures, scaling }
    });
    let functions::Row {
        kind,
        name,
        module,
        function,
        loop_depth,
        file,
        first_line,
        last_line,
        ..
    } = first;
    Some(Row {
        kind,
        name,
        module,
        function,
        loop_depth,
        file,
        first_line,
        last_line,
        runs: runs.collect(),
    })
}
