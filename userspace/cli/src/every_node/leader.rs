//! A node's side of `--every-node`. It asks the leading host for the time, and ends when its input does.

use std::io::{self, Write};
use std::thread::{self, JoinHandle};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use bprof_capture::Options;
use bprof_recording::Clock;

/// The lines that a node writes.
pub(super) const ASKS_TIME: &str = "time?";
pub(super) const HAS_STARTED: &str = "recording";
const ROUNDS: usize = 16;

pub struct Leader {
    reading: JoinHandle<()>,
}

impl Leader {
    /// Puts what it learns in `options`. The answer came between the two readings of our clock, so the quickest round says most.
    pub fn join(host: &str, options: &mut Options) -> Result<Self> {
        let round = |_| {
            let (asked, mut answer) = (unix_ns(), String::new());
            writeln!(io::stdout(), "{ASKS_TIME}")?;
            io::stdin().read_line(&mut answer)?;
            let half = (unix_ns() - asked).abs() / 2;
            let theirs: i64 = answer.trim().parse().context("the leading host has gone")?;
            Ok(Clock {
                reference: host.into(),
                ahead_ns: (asked + half).saturating_sub(theirs),
                error_ns: half as u64,
            })
        };
        options.clock = (0..ROUNDS)
            .map(round)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .min_by_key(|clock| clock.error_ns);
        options.node = std::env::var("SLURMD_NODENAME").unwrap_or_default();
        Ok(Self { reading: thread::spawn(|| drop(io::copy(&mut io::stdin(), &mut io::sink()))) })
    }

    pub fn report_start(&self) {
        writeln!(io::stdout(), "{HAS_STARTED}").ok();
    }

    pub fn has_ended(&self) -> bool {
        self.reading.is_finished()
    }
}

pub(super) fn unix_ns() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}
