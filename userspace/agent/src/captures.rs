//! Runs one capture after another, with as little time between them as can be.
//!
//! Loading the programs and detaching them each take tenths of a second or more. So the next capture
//! is loaded while the present one runs, and it begins while that one is being torn down.

use std::io;
use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use bprof_capture::{Error, Profiler, Selection, Status};
use bprof_recording::Chunk;
use parking_lot::Mutex;

use crate::Config;
use crate::collector::{Collector, Shared};

/// Full tables do not end a capture before it has run for this long.
const SHORTEST_CAPTURE: Duration = Duration::from_secs(60);

pub(crate) fn load(config: &Config) -> Result<Profiler<'static>, Error> {
    let selection = Selection::Scope { scope: config.scope.clone(), is_endless: true };
    Profiler::load(config.options.clone(), selection)
}

/// Begins with `profiler`, and ends when `should_stop`, when the scope is gone, or when a capture fails.
pub(crate) fn run(
    config: &Config,
    shared: &Shared,
    mut profiler: Profiler<'static>,
    collector: Collector<'_>,
    should_stop: impl FnMut() -> bool + Send,
) -> Result<(), Error> {
    let should_stop = &Mutex::new(should_stop);
    let is_due = |status: Status| {
        status.elapsed > config.renew_every
            || (status.elapsed > SHORTEST_CAPTURE && shared.is_crowded.load(Ordering::Relaxed))
    };
    thread::scope(|scope| {
        let (to_collector, captures) = mpsc::channel();
        scope.spawn(|| collect(captures, collector));
        loop {
            // A chunk is handed over only when the collector is ready, so the capture notices a slow disk.
            let ((output, chunks), (to_renew, renewal)) = (mpsc::sync_channel(0), mpsc::channel());
            to_collector.send(chunks).ok();
            let mut loading = None;
            let supervise = move |status| {
                if should_stop.lock()() {
                    return ControlFlow::Break(());
                }
                if is_due(status) {
                    loading.get_or_insert_with(|| scope.spawn(|| load(config)));
                }
                let Some(loaded) = loading.take_if(|loading| loading.is_finished()) else {
                    return ControlFlow::Continue(());
                };
                to_renew.send(join(loaded)).ok();
                ControlFlow::Break(())
            };
            let output = move |chunk| output.send(chunk).map_err(io::Error::other);
            let capture = scope.spawn(move || profiler.stream(output, supervise));
            let Ok(next) = renewal.recv() else { return join(capture) };
            if config.options.probes.is_empty() {
                let log = |error: Error| (config.log)(&error.to_string());
                scope.spawn(move || join(capture).unwrap_or_else(log));
            } else {
                // A job must not pay for the probes of two captures at once.
                join(capture)?;
            }
            profiler = next?;
        }
    })
}

/// Takes in all chunks of each capture before any of the next.
fn collect(captures: Receiver<Receiver<Chunk>>, mut collector: Collector<'_>) {
    for chunks in captures {
        chunks.into_iter().for_each(|chunk| collector.add(&chunk));
        collector.end_capture();
        // SAFETY: malloc_trim has no preconditions.
        unsafe { libc::malloc_trim(0) };
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
