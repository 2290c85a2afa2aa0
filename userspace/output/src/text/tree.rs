//! The tree of traced calls.

use bprof_analysis::views::tree::Row;

use super::Text;
use super::calls::{legend, marked_count};
use super::grid::{self, Kind};
use super::numbers::{percent, time};

impl Text for Row {
    fn render(rows: &[Self], width: usize) -> String {
        let columns = [
            ("Call", Kind::Function),
            ("Count", Kind::Number),
            ("Sum", Kind::Number),
            ("Self %", Kind::Number),
            ("Mean", Kind::Detail),
            ("Min", Kind::Detail),
            ("Max", Kind::Detail),
            ("Stddev", Kind::Detail),
        ];
        let cells = |row: &Self, root: u32| {
            let whose =
                if row.thread == root { String::new() } else { format!(" #{}", row.thread) };
            let name = format!(
                "{:indent$}{}{whose}",
                "",
                row.name,
                indent = 2 * row.depth.min(64) as usize
            );
            let calls = marked_count(row.count, row.partial, row.shed_at_s);
            let times = [row.mean_s, row.min_s, row.max_s, row.stddev_s].map(time);
            [&[name, calls, time(row.sum_s), percent(row.self_pct)][..], &times].concat()
        };
        let threads = rows.chunk_by(|_, next| next.depth > 0).map(|rows| {
            let Row { world, rank, pid, thread, tid, .. } = rows[0];
            let process = rank
                .map_or(format!("Process {pid}"), |rank| format!("Rank {rank}{}", world.suffix()));
            format!(
                "{process}, thread {thread} (tid {tid})\n{}",
                grid::render(&columns, rows.iter().map(|row| cells(row, thread)), width)
            )
        });
        threads.collect::<Vec<_>>().join("\n")
            + &legend(rows.iter().map(|row| (row.partial, row.shed_at_s)))
    }
}
