//! OpenMP's regions, and its statistics in the layout of libomp's KMP_STATS.

use std::collections::BTreeMap;

use bprof_analysis::views::{openmp, openmp_stats};

use super::Text;
use super::grid::{self, Kind};
use super::names::source_line;
use super::numbers::{UNKNOWN, count, time};

impl Text for openmp::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let columns = [
            ("Region", Kind::Function),
            ("Place", Kind::Path),
            ("Time", Kind::Number),
            ("Balance", Kind::Number),
            ("Effic.", Kind::Number),
            ("Work", Kind::Detail),
            ("Wait", Kind::Detail),
            ("Count", Kind::Detail),
            ("Threads", Kind::Detail),
        ];
        let cells = |row: &Self| {
            let ratio =
                |value: Option<f64>| value.map_or(UNKNOWN.into(), |value| format!("{value:.2}"));
            let time =
                |seconds| format!("{}{}", if row.estimated { "~" } else { "" }, time(seconds));
            let Some(thread) = row.thread else {
                let place = source_line(row.file.as_deref(), row.line);
                let figures = [
                    time(row.time_s),
                    ratio(row.load_balance),
                    ratio(row.efficiency),
                    time(row.work_s),
                    time(row.wait_s),
                ];
                return [
                    &[format!("{}{}", row.region, row.world.suffix()), place.unwrap_or_default()][..],
                    &figures,
                    &[row.count.map_or(UNKNOWN.into(), count), row.threads.to_string()],
                ]
                .concat();
            };
            let name = format!(
                "  {}thread {thread}",
                row.rank
                    .map(|rank| format!("rank {rank}{}, ", row.world.suffix()))
                    .unwrap_or_default()
            );
            vec![
                name,
                String::new(),
                time(row.time_s),
                String::new(),
                ratio(row.efficiency),
                time(row.work_s),
                time(row.wait_s),
                String::new(),
                String::new(),
            ]
        };
        grid::render(&columns, rows.iter().map(cells), width)
            + if rows.iter().any(|row| row.estimated) {
                "~ estimated in part from samples\n"
            } else {
                ""
            }
    }
}

/// Scripts parse this layout, so it keeps its width whatever the terminal's.
impl Text for openmp_stats::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let mut text = "# One tick (T) is a nanosecond.\nStatistics on exit\n".to_owned();
        for block in rows.chunk_by(|a, b| {
            (a.world, a.rank, a.thread) == (b.world, b.rank, b.thread)
                && (a.kind, b.kind) != ("counter", "timer")
        }) {
            let (thread, rank) = (
                block[0].thread,
                block[0]
                    .rank
                    .map(|rank| format!(" of rank {rank}{}", block[0].world.suffix()))
                    .unwrap_or_default(),
            );
            text += &thread.map_or("Aggregate for all threads\n".into(), |thread| {
                format!("Thread {thread}{rank}\n")
            });
            text += &format!("Timer,{:22}SampleCount,{FIGURES}\n", "");
            block
                .iter()
                .filter(|row| row.kind == "timer")
                .for_each(|row| text += &format!("{:<28}, {}\n", row.name, figures(row)));
            text += &if thread.is_some() {
                format!("Counter,{:21}Count\n", "")
            } else {
                format!("\nCounter,{:17}ThreadCount,{FIGURES}\n", "")
            };
            for row in block.iter().filter(|row| row.kind == "counter") {
                text += &format!(
                    "{:<25}, {}\n",
                    row.name,
                    if thread.is_some() { scaled(row.total, ' ') } else { figures(row) }
                );
            }
            text += if thread.is_some() { "\n" } else { "" };
        }
        let mut unknown = BTreeMap::<_, Vec<_>>::new();
        for row in rows.iter().filter(|row| row.thread.is_none() && !row.name.starts_with("Total_"))
        {
            row.reason
                .into_iter()
                .for_each(|reason| unknown.entry(reason).or_default().push(row.name.as_str()));
        }
        for (reason, names) in unknown {
            let options =
                textwrap::Options::new(width).initial_indent("# ").subsequent_indent("#   ");
            text += &(textwrap::fill(&format!("n/a, as {reason}: {}", names.join(", ")), options)
                + "\n");
        }
        text
    }
}

const FIGURES: &str = "    Min,      Mean,       Max,     Total,        SD";

fn figures(row: &openmp_stats::Row) -> String {
    let (factor, unit) = if row.unit == "s" { (1e9, 'T') } else { (1.0, ' ') };
    let values = [row.min, row.mean, row.max, row.total, row.sd]
        .map(|value| scaled(value.map(|value| value * factor), unit));
    format!("{}, {}", scaled(row.count.map(|count| count as f64), ' '), values.join(", "))
}

/// Nine characters: a number from 1 to 1000, its SI prefix, and the unit.
fn scaled(value: Option<f64>, unit: char) -> String {
    const PREFIXES: [char; 14] =
        ['f', 'p', 'n', 'u', 'm', ' ', 'k', 'M', 'G', 'T', 'P', 'E', 'Z', 'Y'];
    let Some(value) = value else { return format!("{UNKNOWN:>6}   ") };
    let power = if value > 0.0 {
        ((value / 0.999_995).log10() / 3.0).floor().clamp(-5.0, 8.0) as i32
    } else {
        0
    };
    format!("{:6.2} {}{unit}", value / 1000f64.powi(power), PREFIXES[(power + 5) as usize])
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_written_as_libomp_writes_them() {
        let values = [(1234.0, 'T'), (0.0, 'T'), (0.5, ' '), (999.999, ' ')]
            .map(|(value, unit)| super::scaled(Some(value), unit));
        assert_eq!(values, ["  1.23 kT", "  0.00  T", "500.00 m ", "  1.00 k "]);
    }
}
