//! The latest samples, from the present capture and from those just before it.

use std::sync::Arc;
use std::time::Duration;

use bprof_analysis::Live;
use bprof_recording::{Chunk, Excerpt, Nanos, Notice, Process};

/// The longest profile that a request can ask for.
pub(crate) const MAX_PROFILE: Duration = Duration::from_secs(60);
const KEEP: Duration = MAX_PROFILE.saturating_add(Duration::from_secs(2));

pub(crate) struct Recent {
    /// The captures that have ended, in order, for as long as a profile can reach back to them.
    earlier: Vec<Live>,
    present: Live,
}

impl Default for Recent {
    fn default() -> Self {
        Self { earlier: Vec::new(), present: Live::new(KEEP) }
    }
}

/// On the boot clock, which captures share and nobody sets.
fn start_of(capture: &Live) -> Nanos {
    Nanos(capture.tables().header().started_boot_ns)
}

fn end_of(capture: &Live) -> Nanos {
    Nanos(start_of(capture).0 + capture.now().0)
}

impl Recent {
    pub(crate) fn present(&self) -> &Live {
        &self.present
    }

    pub(crate) fn add(&mut self, chunk: &Chunk) {
        self.present.add(chunk);
        let oldest = end_of(&self.present).since(KEEP.into());
        self.earlier.retain(|capture| end_of(capture) > oldest);
    }

    pub(crate) fn end_capture(&mut self) {
        self.earlier.push(std::mem::replace(&mut self.present, Live::new(KEEP)));
    }

    /// A recording of the processes that it `wants`, from the chunks that began in the last `length`.
    pub(crate) fn last(&self, length: Duration, wants: impl Fn(&Process) -> bool) -> Arc<Chunk> {
        let captures = || self.earlier.iter().chain([&self.present]);
        let since = captures().map(end_of).max().unwrap_or_default().since(length.into());
        let captures: Vec<_> = captures().filter(|capture| end_of(capture) > since).collect();
        let excerpt = |capture: &&Live| capture.excerpt(since.since(start_of(capture)), &wants);
        if captures.len() < 2 {
            return excerpt(captures.first().unwrap_or(&&self.present));
        }
        let excerpts: Vec<_> = captures.iter().map(excerpt).collect();
        let mut joined = Excerpt::join(excerpts.iter().map(Arc::as_ref));
        let gaps = captures.windows(2).map(|pair| start_of(pair[1]).since(end_of(pair[0])));
        let seconds: f64 = gaps.map(Nanos::seconds).sum();
        let text = format!("This leaves out {seconds:.3} s: the agent was restarting its capture.");
        joined.notices.push(Notice { text, ..Notice::default() });
        joined.into()
    }
}
