//! The list of MPI worlds, and the column that names the world in other tables.

use bprof_analysis::World;
use bprof_analysis::views::worlds::Row;

use super::Text;
use super::grid::{self, Kind};
use super::numbers::{UNKNOWN, time};

impl Text for Row {
    fn render(rows: &[Self], width: usize) -> String {
        let columns = [
            ("World", Kind::Number),
            ("Program", Kind::Word),
            ("Ranks", Kind::Number),
            ("Nodes", Kind::Number),
            ("Start", Kind::Number),
            ("Length", Kind::Number),
            ("CPU time", Kind::Detail),
            (if rows.iter().any(|row| row.job.is_some()) { "Job step" } else { "" }, Kind::Detail),
        ];
        let cells = |row: &Self| {
            let of = row.size.filter(|&size| size as usize != row.ranks);
            let step: Vec<_> = row.job.iter().chain(&row.step).map(String::as_str).collect();
            vec![
                row.world.to_string(),
                row.program.clone().unwrap_or(UNKNOWN.into()),
                row.ranks.to_string() + &of.map(|size| format!(" of {size}")).unwrap_or_default(),
                row.nodes.to_string(),
                time(row.start_s),
                time(row.end_s - row.start_s),
                time(row.cpu_s),
                step.join("."),
            ]
        };
        grid::render(&columns, rows.iter().map(cells), width)
    }
}

/// A grid that begins with a column for the world, if the run has several.
pub(super) fn grid_by_world(
    columns: &[(&str, Kind)],
    rows: impl Iterator<Item = (World, Vec<String>)>,
    width: usize,
) -> String {
    let mut rows = rows.peekable();
    if rows.peek().is_none_or(|(world, _)| world.is_only()) {
        return grid::render(columns, rows.map(|(_, cells)| cells), width);
    }
    let lines = rows.map(|(world, cells)| {
        [vec![world.number().map_or(UNKNOWN.into(), |number| number.to_string())], cells].concat()
    });
    grid::render(&[&[("World", Kind::Number)], columns].concat(), lines, width)
}
