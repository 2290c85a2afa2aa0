//! Shows how long work is going, and lets a signal interrupt it.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bprof_analysis::Watcher;
use parking_lot::Mutex;

use crate::signals::Signals;
use crate::terminal::StatusLine;

/// Quicker work shows nothing.
const QUIET: Duration = Duration::from_secs(1);

struct State {
    task: String,
    began: Instant,
    /// The passes over the recording that the task has begun, and how far the last has got.
    passes: u32,
    done: f64,
    line: StatusLine,
    signals: Option<Signals>,
    is_interrupted: bool,
}

#[derive(Clone)]
pub struct Progress(Arc<Mutex<State>>);

impl Progress {
    /// With no `signals`, one simply ends the program.
    pub fn new(signals: Option<Signals>) -> Self {
        let (task, line) = ("reading".into(), StatusLine::new(false));
        Self(Arc::new(Mutex::new(State {
            task,
            began: Instant::now(),
            passes: 1,
            done: 0.0,
            line,
            signals,
            is_interrupted: false,
        })))
    }

    pub fn begin(&self, task: String) {
        let mut state = self.0.lock();
        (state.task, state.passes, state.done) = (task, 1, 0.0);
    }

    /// Takes the line off the terminal, so that something else can be said.
    pub fn clear(&self) {
        self.0.lock().line.clear();
    }

    pub fn is_interrupted(&self) -> bool {
        let state = &mut *self.0.lock();
        state.is_interrupted |=
            state.signals.as_mut().is_some_and(|signals| signals.received().is_some());
        state.is_interrupted
    }

    pub fn watcher(&self) -> Watcher {
        let progress = self.clone();
        Watcher(Arc::new(move |done| {
            progress.show(done);
            if progress.is_interrupted() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        }))
    }

    fn show(&self, done: f64) {
        let state = &mut *self.0.lock();
        state.passes += u32::from(done < std::mem::replace(&mut state.done, done));
        if let Some(elapsed) = state.began.elapsed().checked_sub(QUIET) {
            let line = format!(
                "bpftrace-prof: {}, pass {}: {:.0}%",
                state.task,
                state.passes,
                100.0 * done
            );
            state.line.show_text(QUIET + elapsed, &line);
        }
    }
}
