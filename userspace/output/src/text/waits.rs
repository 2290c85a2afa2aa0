//! Where threads wait, and where they are.

use bprof_analysis::views::waits::{self, State};
use bprof_analysis::views::whereabouts;

use super::numbers::{counted, ranges, time};
use super::samples::frames;
use super::{Text, names, printable};

fn describe(state: State) -> &'static str {
    match state {
        State::Running => "running",
        State::Runnable => "waiting for a CPU",
        State::Sleeping => "sleeping",
    }
}

impl Text for waits::Row {
    const WORTH_READING: Option<usize> = Some(10);

    fn render(rows: &[Self], width: usize) -> String {
        let blocks = rows.iter().map(|row| {
            let (waits, threads) = (
                counted(row.count as usize, "wait", "waits"),
                counted(row.threads, "thread", "threads"),
            );
            let heading =
                format!("{} {}, in {waits} of {threads}", time(row.time_s), describe(row.state));
            let cut = row.incomplete_reason.map(|reason| format!("  [incomplete: {reason}]\n"));
            format!(
                "{}\n{}{}",
                names::middle(&heading, width),
                cut.unwrap_or_default(),
                frames(&row.frames, width)
            )
        });
        blocks.collect::<Vec<_>>().join("\n")
    }
}

impl Text for whereabouts::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let blocks = rows.iter().map(|row| {
            let who = match row.ranks.as_slice() {
                [] => format!("tid {}", ranges(&row.tids)),
                [rank] => format!("rank {rank}"),
                ranks => format!("ranks {}", ranges(ranks)),
            };
            let threads = if row.is_helper {
                counted(row.threads, "helper thread", "helper threads")
            } else {
                counted(row.threads, "thread", "threads")
            };
            let doing = match (&row.call, row.state) {
                (Some(call), State::Running) => format!("running or spinning in {call}"),
                (Some(call), state) => format!("{} in {call}", describe(state)),
                (None, state) => describe(state).into(),
            };
            format!(
                "{}\n{}",
                textwrap::fill(&printable(&format!("{threads} ({who}): {doing}")), width),
                frames(&row.frames, width)
            )
        });
        blocks.collect::<Vec<_>>().join("\n")
    }
}
