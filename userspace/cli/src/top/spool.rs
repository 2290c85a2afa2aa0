//! Keeps the recording in a nameless file, so that it can be saved from its start at any time.

use std::fs::File;
use std::io::{self, Seek, Write};

use anyhow::{Result, anyhow};
use bprof_recording::Writer;
use parking_lot::Mutex;

/// About a week of a job on a few cores. The view goes on after it, and the recording does not.
const MAX_UNSAVED_BYTES: u64 = 1 << 30;

struct State {
    file: File,
    is_saved: bool,
    /// Why the file has ended.
    failure: Option<String>,
}

pub(super) struct Spool(Mutex<State>);

impl Spool {
    pub(super) fn new() -> Result<Self> {
        let file = tempfile::tempfile().map_err(|cause| {
            anyhow!("cannot make a temporary file: {cause}; set TMPDIR to another folder")
        })?;
        Ok(Self(Mutex::new(State { file, is_saved: false, failure: None })))
    }

    pub(super) fn writer(&self) -> Option<Writer<&Self>> {
        Writer::new(self).ok()
    }

    /// Copies what there is, and goes on in `file`.
    pub(super) fn move_to(&self, mut file: File) -> Result<()> {
        let state = &mut *self.0.lock();
        let copied = state.file.rewind().and_then(|()| io::copy(&mut state.file, &mut file));
        (state.file, state.is_saved) = (file, true);
        state.failure = state.failure.take().or(copied.err().map(|cause| cause.to_string()));
        state.check()
    }

    /// Fails if a saved recording lacks its end.
    pub(super) fn check(&self) -> Result<()> {
        self.0.lock().check()
    }
}

impl State {
    fn check(&self) -> Result<()> {
        let failure = self.failure.as_ref().filter(|_| self.is_saved);
        failure.map_or(Ok(()), |cause| {
            Err(anyhow!("the recording is cut short: {cause}; `report` opens what there is"))
        })
    }
}

/// A failure ends the file, and not the view.
impl Write for &Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let state = &mut *self.0.lock();
        if state.failure.is_none() {
            let is_full = !state.is_saved && state.file.stream_position()? > MAX_UNSAVED_BYTES;
            let written = if is_full {
                Err(io::Error::other("it passed 1 GiB before it was saved"))
            } else {
                state.file.write_all(bytes)
            };
            state.failure = written.err().map(|cause| cause.to_string());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
