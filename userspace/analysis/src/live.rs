//! The last seconds of a recording that is being made.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bprof_recording::{Chunk, Excerpt, Nanos, Process, Progress, Tables};

/// Takes in chunks as they come, and gives the latest for [`crate::Run::of_chunk`]. That costs no more as time goes on.
pub struct Live {
    tables: Tables,
    /// The events of each, with the progress before it.
    recent: VecDeque<(Progress, Chunk)>,
    keep: Nanos,
}

impl Live {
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
        self.tables.forget_before(oldest);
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
