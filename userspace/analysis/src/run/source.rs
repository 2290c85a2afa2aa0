//! One recording as a stream of chunks on the run's clock.

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bprof_recording::{self as recording, Chunk, Ending, Header, Reader};

use super::Error;

/// Is told what share of a pass over the recordings is done, and can interrupt it.
#[derive(Clone)]
pub struct Watcher(pub Arc<dyn Fn(f64) -> ControlFlow<()> + Send + Sync>);

impl Default for Watcher {
    fn default() -> Self {
        Self(Arc::new(|_| ControlFlow::Continue(())))
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Watcher")
    }
}

#[derive(Clone, Debug)]
pub(super) struct Source {
    pub(super) path: PathBuf,
    /// How long after the run's first recording it began.
    delay_ns: u64,
    /// Its position among the run's recordings, and their number.
    place: (usize, usize),
    watcher: Watcher,
}

/// Puts recordings on one clock, by the wall-clock times of their starts.
pub(super) fn align(paths: Vec<PathBuf>, watcher: &Watcher) -> Result<Vec<Source>, Error> {
    let starts = paths.iter().map(|path| Ok(header(path)?.map(|header| header.started_unix_ns)));
    let starts = starts.collect::<Result<Vec<_>, Error>>()?;
    let first = starts.iter().flatten().min().copied().unwrap_or_default();
    let sources = paths.into_iter().zip(&starts).enumerate().map(|(index, (path, start))| Source {
        path,
        delay_ns: start.map_or(0, |start| start - first),
        place: (index, starts.len()),
        watcher: watcher.clone(),
    });
    Ok(sources.collect())
}

/// That of the recording at `path`, unless it ends before it.
pub(super) fn header(path: &Path) -> Result<Option<Header>, Error> {
    let read = || Ok(Reader::new(open(path)?)?.next_chunk()?.and_then(|chunk| chunk.header));
    read().map_err(|cause| Error::Unreadable { path: path.into(), cause })
}

fn open(path: &Path) -> Result<File, recording::Error> {
    if path.is_file() { Ok(File::open(path)?) } else { Err(recording::Error::NotARecording) }
}

impl Source {
    /// Reads at most `chunks` chunks.
    pub(super) fn read(
        &self,
        chunks: usize,
        mut visit: impl FnMut(Chunk),
    ) -> Result<Ending, Error> {
        let mut read = || {
            let file = open(&self.path)?;
            let (len, mut reader) = (file.metadata()?.len(), Reader::new(BufReader::new(&file))?);
            for _ in 0..chunks {
                let Some(mut chunk) = reader.next_chunk()? else { break };
                chunk.shift(self.delay_ns);
                visit(chunk);
                let done = ((&file).stream_position()? as f64 / len as f64).min(1.0);
                if (self.watcher.0)((self.place.0 as f64 + done) / self.place.1 as f64).is_break() {
                    return Ok(None);
                }
            }
            Ok(Some(reader.ending()))
        };
        read()
            .map_err(|cause| Error::Unreadable { path: self.path.clone(), cause })?
            .ok_or(Error::Interrupted)
    }
}
