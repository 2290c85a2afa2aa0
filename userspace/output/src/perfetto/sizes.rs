//! How the bytes of a trace are spread over its time, which tells where to cut it.

use bprof_analysis::Run;
use bprof_recording::Nanos;

const PERIODS: u64 = 4096;
/// A slice that is cut grows by an argument, so a part aims at this share of its limit.
const AIM: f64 = 0.95;

/// The bytes of a trace, by the period in which their events begin.
pub struct Sizes {
    start: Nanos,
    length_ns: u64,
    period_ns: u64,
    bytes: Vec<u64>,
}

impl Sizes {
    pub(super) fn new(run: &Run) -> Self {
        let length_ns = run.duration().0;
        // A round number gives a short `--from` in the command for the rest.
        let period_ns = 10u64.pow((length_ns / PERIODS).max(1).ilog10());
        let bytes = vec![0; (length_ns / period_ns) as usize + 1];
        Self { start: run.start(), length_ns, period_ns, bytes }
    }

    pub(super) fn add(&mut self, time: Nanos, bytes: usize) {
        let period = time.since(self.start).0.min(self.length_ns) / self.period_ns;
        self.bytes[period as usize] += bytes as u64;
    }

    /// The size of the trace.
    pub fn total(&self) -> u64 {
        self.bytes.iter().sum()
    }

    /// An earlier end, up to which the trace should take at most `limit` bytes. If the first period
    /// alone takes more, it is that period's end, so that a second measurement can divide it.
    pub fn end_within(&self, limit: u64) -> Option<Nanos> {
        let mut sum = 0;
        let fitting = self.bytes.iter().take_while(|&&bytes| {
            sum += bytes;
            sum as f64 <= AIM * limit as f64
        });
        let last = self.length_ns.checked_sub(1)? / self.period_ns;
        let periods = (fitting.count() as u64).max(1).min(last);
        (periods > 0).then(|| Nanos(self.start.0 + periods * self.period_ns))
    }
}
