//! Functions with their loops.

use bprof_analysis::views::functions::Row;

use super::Text;
use super::grid::{self, Kind};
use super::numbers::{percent, ratio, scaled, time};

/// A loop with less of the time than this is left out, unless the user asks.
pub(super) const NOTABLE_LOOP_PCT: f64 = 0.5;

impl Text for Row {
    const WORTH_READING: Option<usize> = Some(40);

    fn is_worth_reading(&self) -> bool {
        self.kind == "function" || self.with_callees_pct >= NOTABLE_LOOP_PCT
    }

    fn render(rows: &[Self], width: usize) -> String {
        type Cell<'a> = Box<dyn Fn(&Row) -> String + 'a>;
        let mut columns: Vec<(&str, Kind, Cell<'_>)> = vec![
            ("Own %", Kind::Number, Box::new(|row| percent(row.coverage_pct))),
            ("+Callees %", Kind::Number, Box::new(|row| percent(row.with_callees_pct))),
        ];
        if rows.iter().any(|row| row.ipc.is_some()) {
            columns.push(("IPC", Kind::Detail, Box::new(|row| ratio(row.ipc))));
        }
        if rows.iter().any(|row| row.gflops.is_some()) {
            columns.push(("GFLOPS", Kind::Detail, Box::new(|row| ratio(row.gflops))));
        }
        for key in rows.iter().take(1).flat_map(|row| row.events.keys()) {
            columns.push((
                key.trim_start_matches("event:"),
                Kind::Detail,
                Box::new(move |row| scaled(row.events[key])),
            ));
        }
        if rows.iter().any(|row| row.scalar_pct.is_some()) {
            columns.push(("Arithmetic", Kind::Detail, Box::new(widths)));
        }
        columns.extend::<[(_, _, Cell<'_>); 4]>([
            ("CPU time", Kind::Detail, Box::new(|row| time(row.time_s))),
            ("Threads", Kind::Detail, Box::new(|row| row.threads.to_string())),
            (
                "Function or loop",
                Kind::Function,
                Box::new(|row| title(&row.name, &row.module, row.loop_depth)),
            ),
            (
                "Module",
                Kind::Word,
                Box::new(|row| {
                    if row.loop_depth.is_some() { String::new() } else { row.module.to_string() }
                }),
            ),
        ]);
        let headings: Vec<_> = columns.iter().map(|&(title, kind, _)| (title, kind)).collect();
        grid::render(
            &headings,
            rows.iter().map(|row| columns.iter().map(|(.., cell)| cell(row)).collect()),
            width,
        )
    }
}

/// A loop is indented under its function, whose module it need not repeat.
pub(super) fn title(name: &str, module: &str, loop_depth: Option<u32>) -> String {
    let Some(depth) = loop_depth else { return name.into() };
    format!(
        "{}{}",
        "  ".repeat(depth as usize),
        name.strip_suffix(&format!(" - {module}")).unwrap_or(name)
    )
}

/// The commonest width of an innermost loop's arithmetic.
fn widths(row: &Row) -> String {
    let shares = [row.scalar_pct, row.vector_128_pct, row.vector_256_pct, row.vector_512_pct]
        .into_iter()
        .flatten();
    let most =
        shares.zip(["scalar", "128-bit", "256-bit", "512-bit"]).max_by(|a, b| a.0.total_cmp(&b.0));
    most.map(|(share, name)| format!("{share:.0}% {name}")).unwrap_or_default()
}
