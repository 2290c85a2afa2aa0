//! What reading large recordings costs. They are synthetic.

use std::path::Path;

use anyhow::Result;
use bprof_harness::{Profile, Synthetic, browse, number};

use super::usage::cost;
use super::{line, report};

const VIEWS: &str = "summary functions stacks tree categories libraries mpi mpi-matrix io waits where openmp gpu counters";

pub fn ten_million_events(profiler: &Path) -> Result<()> {
    let mut exports = Vec::new();
    for events in [10_000_000, 1_000_000] {
        let profile = Profile::new(profiler);
        let steps = events / Synthetic::EVENTS_PER_STEP / 8;
        Synthetic { nodes: 1, ranks_per_node: 8, steps, step_ns: 400_000 }.write(&profile.folder());
        exports.push(cost(
            profile.command().args(["export", "out", "--format", "perfetto", "-o", "trace"]),
        )?);
        if exports.len() > 1 {
            break;
        }
        let (seconds, megabytes) = exports[0];
        report(
            "Perfetto export of 10 million events",
            &format!("{seconds:.1} s, {megabytes:.0} MB"),
            (seconds <= 15.0 && megabytes <= 500.0, "15 s, 500 MB"),
            "",
        );
        let views = VIEWS.split(' ').map(|view| {
            Ok((cost(profile.command().args(["report", "out", "--view", view]))?, view))
        });
        let views = views.collect::<Result<Vec<_>>>()?;
        let (seconds, slowest) = views
            .iter()
            .map(|&((seconds, _), view)| (seconds, view))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap_or_default();
        let megabytes = views.iter().map(|((_, megabytes), _)| *megabytes).fold(0.0, f64::max);
        report(
            "The slowest and the largest view of them",
            &format!("{seconds:.1} s, {megabytes:.0} MB"),
            (seconds <= 5.0 && megabytes <= 500.0, "5 s, 500 MB"),
            slowest,
        );
    }
    line(
        "The export of a tenth of them",
        &format!("{:.2} s", exports[1].0),
        "",
        &format!("{:.2}× the time", exports[1].0 / exports[0].0),
    );
    Ok(())
}

/// A minute of 1,024 ranks: 12 million samples, and 25 million entries and exits.
pub fn many_nodes(profiler: &Path) -> Result<()> {
    let profile = Profile::new(profiler);
    Synthetic { nodes: 64, ranks_per_node: 16, steps: 3000, step_ns: 20_000_000 }
        .write(&profile.folder());
    for (figure, command) in [
        ("The summary of 1,024 ranks on 64 nodes", "report out"),
        ("Their report.html", "export out --format html -o page.html"),
    ] {
        let (seconds, megabytes) = cost(profile.command().args(command.split(' ')))?;
        let is_met = seconds <= 30.0 && megabytes <= 2000.0;
        report(figure, &format!("{seconds:.1} s, {megabytes:.0} MB"), (is_met, "30 s, 2 GB"), "");
    }
    let page = profile.scratch().join("page.html");
    let (megabytes, seen) = (page.metadata()?.len() as f64 / 1e6, browse(&page, &["timing"]));
    let (first, slowest) = (number(&seen, "first"), number(&seen, "slowest"));
    report(
        "Its size, and the time to its first screen",
        &format!("{megabytes:.1} MB, {first:.1} s"),
        (megabytes < 20.0 && first.max(slowest) <= 3.0, "20 MB, 3 s"),
        &format!("the slowest section: {slowest:.1} s"),
    );
    Ok(())
}
