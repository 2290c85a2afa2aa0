//! Checks the traced calls against the bytes that the kernel has counted for the same processes.

use bprof_recording::Nanos;

use super::{Direction, Totals};
use crate::{Error, Run, counters};

/// The loader reads about a kilobyte of each library, before there are any probes.
const NOTABLE_BYTES: f64 = (64 << 10) as f64;
const NOTABLE_SHARE: f64 = 0.01;

/// The kernel's counters leave out the calls with these in their names, and asynchronous requests.
const UNCOUNTED: [&str; 7] = ["recv", "sendto", "sendmsg", "sendmmsg", "splice", "tee", "mmap"];

/// Says how much the rows lack, if that is notable and the counters cover the same threads and time.
pub(super) fn note(run: &Run, totals: &Totals<'_>) -> Result<Option<String>, Error> {
    let has_all_threads = (run.threads.iter())
        .all(|it| it.is_selected || run.processes[it.process].selected_threads.is_empty());
    let has_all_time = run.filter.window() == (Nanos(0)..Nanos(u64::MAX));
    if !has_all_threads || !has_all_time || !run.has_probe_set("io") {
        return Ok(None);
    }
    let ways = [("read", Direction::Read), ("written", Direction::Write)];
    let mut counted = [0.0; 2];
    for node in &run.nodes {
        counters::each_point(run, node, |point| {
            let way = ways.iter().position(|(name, _)| *name == node.series[point.series].name);
            way.into_iter()
                .for_each(|way| counted[way] += point.value * point.seconds.unwrap_or(0.0));
        })?;
    }
    let missing = ways.into_iter().zip(counted).filter_map(|((word, way), counted)| {
        let traced = totals.sums.iter().filter(|&(&(_, call, direction), _)| {
            let is_uncounted = call == "send" || UNCOUNTED.iter().any(|part| call.contains(part));
            direction == Some(way) && !is_uncounted
        });
        let missing = counted - traced.map(|(_, sums)| sums.bytes.known as f64).sum::<f64>();
        (missing > NOTABLE_BYTES.max(NOTABLE_SHARE * counted))
            .then(|| format!("{missing:.0} bytes {word}"))
    });
    let missing = missing.collect::<Vec<_>>().join(" and ");
    Ok((!missing.is_empty()).then(|| {
        format!(
            "The kernel counted {missing} that are in no row. They were moved while there were no \
             probes, or by system calls that bypass the C library; `--view counters` has the totals."
        )
    }))
}
