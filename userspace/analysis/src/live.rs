//! The last seconds of a recording that is being made.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bprof_recording::{Chunk, Excerpt, Nanos, Process, Progress, Tables};
use rustc_hash::FxHashSet;

/// Takes in chunks as they come, and gives the latest for [`crate::Run::of_chunk`]. That costs no more as time goes on.
pub struct Live {
    tables: Tables,
    /// The events of each, with the progress before it.
    recent: VecDeque<(Progress, Chunk)>,
    keep: Nanos,
}

impl Live {
    /// How long an ended thread with no events is known. A busy script leaves hundreds of them a second.
    pub const KEEP_UNSAMPLED: Nanos = Nanos(5_000_000_000);

    /// One that can look back for `keep`.
    pub fn new(keep: Duration) -> Self {
        Self { tables: Tables::default(), recent: VecDeque::new(), keep: keep.into() }
    }

    /// Takes in the next chunk. Calls are not kept.
    pub fn add(&mut self, chunk: &Chunk) {
        let (samples, waits, readings) =
            (chunk.samples.clone(), chunk.waits.clone(), chunk.readings.clone());
        self.recent.push_back((
            self.tables.progress(),
            Chunk { samples, waits, readings, ..Chunk::default() },
        ));
        // Only now, so that whoever takes excerpts has seen each thread end.
        let oldest = self.now().since(self.keep);
        let chunks = self.recent.iter().map(|(_, chunk)| chunk);
        let with_events: FxHashSet<u32> = chunks
            .flat_map(|chunk| {
                let sampled = chunk.samples.iter().map(|samples| samples.thread);
                sampled.chain(chunk.waits.iter().map(|waits| waits.thread()))
            })
            .collect();
        let lately = self.now().since(self.keep.min(Self::KEEP_UNSAMPLED));
        self.tables.forget_before(|id| if with_events.contains(&id) { oldest } else { lately });
        while self.recent.pop_front_if(|(before, _)| before.time_ns < oldest.0).is_some() {}
        self.tables.add(chunk);
    }

    /// What the recording has defined.
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// The time that it has reached.
    pub fn now(&self) -> Nanos {
        Nanos(self.tables.progress().time_ns)
    }

    /// A recording of the processes that it `wants`, from the chunks that began at `since` or later.
    pub fn excerpt(&self, since: Nanos, wants: impl Fn(&Process) -> bool) -> Arc<Chunk> {
        let recent = self.recent.iter().skip_while(|(before, _)| before.time_ns < since.0);
        let start = recent.clone().next().map_or(self.tables.progress(), |(before, _)| *before);
        Excerpt::new(start).take(&self.tables, recent.map(|(_, chunk)| chunk), wants).into()
    }
}

#[cfg(test)]
mod tests {
    use bprof_recording::{Builder, Completeness, Sample, StackId, Thread, ThreadId};

    use super::*;

    #[test]
    fn an_ended_process_stays_only_as_long_as_its_samples() {
        let (mut live, mut builder) = (Live::new(Duration::from_secs(60)), Builder::default());
        for id in 0..2 {
            builder.records().processes.push(Process { id, ..Process::default() });
            let thread = Thread { id, process: id, end_ns: Some(9), ..Thread::default() };
            builder.records().threads.push(thread);
        }
        let (time, stack, completeness) = (Nanos(5), StackId(0), Completeness::Complete);
        builder.sample(ThreadId(1), Sample { time, stack, completeness });
        let known = (1..=70).map(|second| {
            let progress = Progress { time_ns: second * 1_000_000_000, ..Progress::default() };
            live.add(&Chunk { progress: Some(progress), ..builder.take() });
            [0, 1].map(|thread| live.tables().process_of(thread).is_some())
        });
        let known: Vec<_> = known.collect();
        assert_eq!(
            [known[4], known[10], known[58], known[69]],
            [[true, true], [false, true], [false, true], [false, false]]
        );
    }
}
