//! Where threads wait, and where they are.

use bprof_analysis::views::waits::{self, State};
use bprof_analysis::views::whereabouts;

use super::Text;
use super::numbers::{counted, ranges, time};
use super::samples::stack;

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
            stack(&heading, row.incomplete_reason, &row.frames, width)
        });
        blocks.collect::<Vec<_>>().join("\n")
    }
}

impl Text for whereabouts::Row {
    fn render(rows: &[Self], width: usize) -> String {
        let blocks = rows.iter().map(|row| {
            let who = match row.ranks.as_slice() {
                [] => format!("tid {}", ranges(&row.tids)),
                [rank] => format!("rank {rank}{}", row.world.suffix()),
                ranks => format!("ranks {}{}", ranges(ranks), row.world.suffix()),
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
            stack(&format!("{threads} ({who}): {doing}"), None, &row.frames, width)
        });
        blocks.collect::<Vec<_>>().join("\n")
    }
}
