//! Moves a chunk's times, so that the nodes of a run share one clock.

use crate::Chunk;

impl Chunk {
    /// Makes its times count from `ns` before the recording's start.
    pub fn shift(&mut self, ns: u64) {
        let later = |time: &mut u64| *time = time.saturating_add(ns);
        self.samples.iter_mut().for_each(|samples| samples.shift(ns));
        self.waits.iter_mut().for_each(|waits| waits.starts.shift(ns));
        self.calls.iter_mut().for_each(|calls| calls.shift(ns));
        self.progress.iter_mut().for_each(|progress| later(&mut progress.time_ns));
        self.notices.iter_mut().for_each(|notice| later(&mut notice.time_ns));
        self.readings.iter_mut().for_each(|reading| later(&mut reading.time_ns));
        self.counts.iter_mut().for_each(|count| later(&mut count.time_ns));
        self.pauses.iter_mut().for_each(|pause| later(&mut pause.start_ns));
        for thread in &mut self.threads {
            later(&mut thread.start_ns);
            thread.end_ns.iter_mut().for_each(later);
        }
        if let Some(header) = &mut self.header {
            header.started_boot_ns = header.started_boot_ns.saturating_sub(ns);
        }
    }
}
