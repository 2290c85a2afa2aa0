//! GPU calls and work, and counters.

use bprof_analysis::World;
use bprof_analysis::views::gpu::{self, Kind as Call};
use bprof_analysis::views::{counters, gpu_work};

use super::Text;
use super::calls::{legend, marked_count};
use super::grid::{self, Kind};
use super::numbers::{UNKNOWN, bytes, count, time};

const BOUND_LEGEND: &str = "≤ estimated: an upper bound, from launch to synchronization\n";

fn device_time(seconds: Option<f64>, timing: Option<&str>) -> String {
    let mark = if timing == Some("estimated") { "≤ " } else { "" };
    seconds.map_or(UNKNOWN.into(), |seconds| format!("{mark}{}", time(seconds)))
}

fn shape(sizes: Option<[u64; 3]>) -> String {
    match sizes {
        None => UNKNOWN.into(),
        Some([x, 1, 1]) => x.to_string(),
        Some([x, y, 1]) => format!("{x}×{y}"),
        Some([x, y, z]) => format!("{x}×{y}×{z}"),
    }
}

impl Text for gpu::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let sections: Vec<_> =
            rows.chunk_by(|a, b| a.kind == b.kind).map(|rows| section(rows, width)).collect();
        let peak = rows.iter().find_map(|row| row.peak_bytes);
        let peak =
            peak.map(|peak| format!("\nAllocation peak: {} in one process\n", bytes(Some(peak))));
        let has_bounds = rows.iter().any(|row| row.timing == Some("estimated"));
        sections.join("\n")
            + &peak.unwrap_or_default()
            + if has_bounds { BOUND_LEGEND } else { "" }
            + &legend(rows.iter().map(|row| (row.partial, None)))
    }
}

fn section(rows: &[gpu::Row], width: usize) -> String {
    type Column = (&'static str, Kind, fn(&gpu::Row) -> String);
    let device: Column = ("Device", Kind::Number, |row| device_time(row.device_s, row.timing));
    let size: Column = ("Bytes", Kind::Number, |row| {
        let has_size = row.kind == Call::Copy || row.requested_bytes.is_some();
        if has_size { bytes(row.bytes) } else { String::new() }
    });
    let (title, own): (_, &[Column]) = match rows[0].kind {
        Call::Kernel => (
            "Kernel",
            &[
                device,
                ("Grid", Kind::Detail, |row| shape(row.grid)),
                ("Block", Kind::Detail, |row| shape(row.block)),
                ("Shared", Kind::Detail, |row| bytes(row.shared_bytes)),
                ("Launched by", Kind::Function, |row| {
                    let mut callers = row.frames.iter().rev().skip(1).map(|frame| &*frame.function);
                    callers
                        .find(|&name| !name.contains("__device_stub__") && name != row.name)
                        .unwrap_or(UNKNOWN)
                        .into()
                }),
            ],
        ),
        Call::Copy => (
            "Copy",
            &[
                device,
                size,
                ("Direction", Kind::Word, |row| row.direction.unwrap_or(UNKNOWN).into()),
            ],
        ),
        Call::Sync => ("Synchronization", &[]),
        Call::Api => ("Other call", &[size]),
    };
    let mut columns: Vec<Column> = vec![
        (title, Kind::Function, |row| row.name.clone()),
        ("Count", Kind::Number, |row| marked_count(row.count, row.partial, None)),
    ];
    if rows.iter().any(|row| row.failed > 0) {
        columns.push(("Failed", Kind::Number, |row| count(row.failed)));
    }
    if rows.iter().any(|row| row.captured > 0) {
        columns.push(("Captured", Kind::Number, |row| count(row.captured)));
    }
    columns.push(("Host", Kind::Number, |row| time(row.host_s)));
    columns.extend(own);
    if rows.iter().any(|row| row.requested_bytes != row.bytes) {
        columns.push(("Requested", Kind::Number, |row| {
            row.requested_bytes.map(|size| bytes(Some(size))).unwrap_or_default()
        }));
    }
    let heading: Vec<_> = columns.iter().map(|&(title, kind, _)| (title, kind)).collect();
    grid::render(
        &heading,
        rows.iter().map(|row| columns.iter().map(|(.., cell)| cell(row)).collect()),
        width,
    )
}

fn process(world: World, rank: Option<u32>, pid: u32) -> String {
    rank.map_or(format!("Process {pid}"), |rank| format!("Rank {rank}{}", world.suffix()))
}

impl Text for gpu_work::Row {
    const WORTH_READING: Option<usize> = Some(50);

    fn render(rows: &[Self], width: usize) -> String {
        let columns = [
            ("From", Kind::Number),
            ("To", Kind::Number),
            ("Device", Kind::Number),
            ("Work", Kind::Function),
        ];
        let cells = |row: &Self| {
            let took = device_time(Some(row.end_s - row.start_s), Some(row.timing));
            vec![
                format!("{:.6}", row.start_s),
                format!("{:.6}", row.end_s),
                took,
                row.name.to_string(),
            ]
        };
        let tracks = rows
            .chunk_by(|a, b| (a.pid, a.device, &a.stream) == (b.pid, b.device, &b.stream))
            .map(|rows| {
                let Self { world, rank, pid, device, stream, .. } = &rows[0];
                let device = device.map_or(UNKNOWN.into(), |device| device.to_string());
                let lines = grid::render(&columns, rows.iter().map(cells), width);
                format!("{}, device {device}, {stream}\n{lines}", process(*world, *rank, *pid))
            });
        tracks.collect::<Vec<_>>().join("\n")
            + if rows.iter().any(|row| row.timing == "estimated") { BOUND_LEGEND } else { "" }
    }
}

impl Text for counters::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let columns = [
            ("Of", Kind::Word),
            ("Counter", Kind::Word),
            ("Min", Kind::Number),
            ("Mean", Kind::Number),
            ("Max", Kind::Number),
            ("Total", Kind::Number),
        ];
        let cells = |row: &Self| {
            let owner = row.pid.map(|pid| process(row.world, row.rank, pid));
            let owner = owner.into_iter().chain(row.device.clone());
            let value = |value: f64| match row.unit.strip_prefix('B') {
                Some(per) => bytes(Some(value as u64)) + per,
                None => format!("{value:.1} {}", row.unit),
            };
            vec![
                owner.collect::<Vec<_>>().join(", "),
                row.name.clone(),
                value(row.min),
                value(row.mean),
                value(row.max),
                row.total.map_or_else(String::new, |total| match row.unit.as_str() {
                    "%" => time(total),
                    "B/s" => bytes(Some(total as u64)),
                    _ => count(total as u64),
                }),
            ]
        };
        grid::render(&columns, rows.iter().map(cells), width)
    }
}
