//! The waste report.

use bprof_analysis::views::jobs::Row;

use super::Text;
use super::grid::{self, Kind};
use super::numbers::{UNKNOWN, percent};

impl Text for Row {
    const WORTH_READING: Option<usize> = Some(50);

    fn render(rows: &[Self], width: usize) -> String {
        let largest =
            rows.iter().map(|row| row.allocated_s.unwrap_or(row.useful_s)).fold(0.0, f64::max);
        let (scale, unit) =
            if largest >= 3600.0 { (3600.0, "Core-hours") } else { (1.0, "Core-seconds") };
        let amount = |seconds: Option<f64>| {
            seconds.map_or(UNKNOWN.into(), |seconds| format!("{:.1}", seconds / scale))
        };
        let cells = |row: &Self| {
            let job = row.job.clone().unwrap_or(format!("{} jobs", row.jobs));
            let names = [&row.user, &row.account].map(|name| name.clone().unwrap_or("-".into()));
            let times = [
                row.allocated_s,
                Some(row.useful_s),
                Some(row.mpi_s),
                Some(row.omp_wait_s),
                row.idle_s,
            ]
            .map(amount);
            [
                &[job][..],
                &names,
                &times,
                &[percent(row.wasted_pct), row.recording.clone().unwrap_or("-".into())],
            ]
            .concat()
        };
        let names = ["Job", "User", "Account"].map(|title| (title, Kind::Word));
        let figures = ["Allocated", "Useful", "MPI", "OMP wait", "Idle", "Wasted %"]
            .map(|title| (title, Kind::Number));
        // A path that is cut cannot be given to `report`, so this table may be wider than the terminal.
        let room = width
            + rows
                .iter()
                .filter_map(|row| row.recording.as_ref())
                .map(String::len)
                .max()
                .unwrap_or(0);
        format!("{unit}, the most wasted first\n")
            + &grid::render(
                &[&names[..], &figures, &[("Recording", Kind::Path)]].concat(),
                rows.iter().map(cells),
                room,
            )
    }
}
