//! The flat views of traced calls.

use bprof_analysis::views::{io, mpi, sites};

use super::Text;
use super::grid::{self, Kind};
use super::names::source_line;
use super::numbers::{UNKNOWN, bytes, count, time};
use super::worlds::grid_by_world;

/// A count of calls, with a mark if some are partial or later ones were shed.
pub(super) fn marked_count(calls: u64, partial: u64, shed_at_s: Option<f64>) -> String {
    count(calls)
        + if shed_at_s.is_some() {
            "+"
        } else if partial > 0 {
            "*"
        } else {
            " "
        }
}

/// What the marks in these rows mean.
pub(super) fn legend(mut rows: impl Iterator<Item = (u64, Option<f64>)> + Clone) -> String {
    let partial = rows
        .clone()
        .any(|(partial, shed)| partial > 0 && shed.is_none())
        .then_some("* includes partial calls\n");
    let shed =
        rows.any(|(_, shed)| shed.is_some()).then_some("+ up to when its probes were shed\n");
    partial.into_iter().chain(shed).collect()
}

impl Text for mpi::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let columns = [
            ("Rank", Kind::Number),
            ("Call", Kind::Word),
            ("Count", Kind::Number),
            ("Time", Kind::Number),
            ("Bytes", Kind::Number),
            ("Mean", Kind::Detail),
        ];
        let cells = |row: &Self| {
            let rank = row.rank.map_or(UNKNOWN.into(), |rank| rank.to_string());
            let size = if row.bytes.is_none() && row.known_bytes > 0 {
                format!("≥ {}", bytes(Some(row.known_bytes)))
            } else {
                bytes(row.bytes)
            };
            vec![
                rank,
                row.call.clone(),
                marked_count(row.count, row.partial, row.shed_at_s),
                time(row.time_s),
                size,
                time(row.time_s / row.count.max(1) as f64),
            ]
        };
        grid_by_world(&columns, rows.iter().map(|row| (row.world, cells(row))), width)
            + &legend(rows.iter().map(|row| (row.partial, row.shed_at_s)))
    }
}

impl Text for mpi::Pair {
    fn render(rows: &[Self], width: usize) -> String {
        let columns =
            ["From", "To", "Messages", "Bytes", "Mean"].map(|title| (title, Kind::Number));
        let cells = |row: &Self| {
            let mean = row.bytes.and_then(|bytes| bytes.checked_div(row.messages));
            vec![
                row.from.to_string(),
                row.to.to_string(),
                count(row.messages),
                bytes(row.bytes),
                bytes(mean),
            ]
        };
        grid_by_world(&columns, rows.iter().map(|row| (row.world, cells(row))), width)
    }
}

impl Text for io::Row {
    const WORTH_READING: Option<usize> = Some(30);

    fn render(rows: &[Self], width: usize) -> String {
        let columns = [
            ("Time", Kind::Number),
            ("Count", Kind::Number),
            ("Bytes", Kind::Number),
            ("Call", Kind::Word),
            ("Direction", Kind::Detail),
            ("Path", Kind::Path),
        ];
        let cells = |row: &Self| {
            let path = row.path.clone().unwrap_or(UNKNOWN.into());
            vec![
                time(row.time_s),
                marked_count(row.count, row.partial, None),
                bytes(row.bytes),
                row.call.clone(),
                match row.direction {
                    Some(io::Direction::Read) => "read".into(),
                    Some(io::Direction::Write) => "write".into(),
                    None => String::new(),
                },
                path,
            ]
        };
        grid::render(&columns, rows.iter().map(cells), width)
            + &legend(rows.iter().map(|row| (row.partial, None)))
    }
}

impl Text for sites::Row {
    const WORTH_READING: Option<usize> = Some(30);

    fn render(rows: &[Self], width: usize) -> String {
        let has_bytes = rows.iter().any(|row| row.bytes.is_some());
        let mut columns = vec![
            ("Time", Kind::Number),
            ("Count", Kind::Number),
            ("Call", Kind::Function),
            ("Caller", Kind::Function),
            ("Place", Kind::Path),
        ];
        columns.extend(has_bytes.then_some(("Bytes", Kind::Number)));
        let cells = |row: &Self| {
            let source = source_line(row.file.as_deref(), row.line);
            let place = source.or(row.module.as_deref().map(String::from)).unwrap_or_default();
            let caller = row.function.as_deref().unwrap_or(UNKNOWN).into();
            vec![
                time(row.time_s),
                count(row.count),
                row.call.clone(),
                caller,
                place,
                row.bytes.map(|size| bytes(Some(size))).unwrap_or_default(),
            ]
        };
        grid::render(&columns, rows.iter().map(cells), width)
    }
}
