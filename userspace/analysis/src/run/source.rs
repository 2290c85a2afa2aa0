//! One node's recording as a stream of chunks on the run's clock.

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bprof_recording::{
    self as recording, Allowance, Chunk, Ending, Excerpt, Header, Nanos, Notice, Reader, Tables,
};

use super::Error;

/// A shorter time between two parts is not worth a note.
const NOTABLE_GAP: Nanos = Nanos(2_000_000_000);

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
pub(super) enum Source {
    /// One file, or the agent's parts in order.
    Files(Vec<Part>),
    Memory(Arc<Chunk>),
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    path: PathBuf,
    /// How long after the run's first recording it began.
    delay_ns: u64,
    /// Its position among the run's files, and their number.
    place: (usize, usize),
    watcher: Watcher,
}

/// Puts recordings on one clock, by the corrected wall-clock times of their starts.
pub(super) fn align(paths: Vec<PathBuf>, watcher: &Watcher) -> Result<Vec<Source>, Error> {
    let files = paths.into_iter().map(|path| Ok((header(&path)?, path)));
    let mut files = files.collect::<Result<Vec<_>, Error>>()?;
    let start = |header: &Header| {
        header
            .started_unix_ns
            .saturating_sub_signed(header.clock.as_ref().map_or(0, |clock| clock.ahead_ns))
    };
    let series = |header: &Option<Header>| {
        header
            .as_ref()
            .filter(|header| header.is_part)
            .map(|header| (header.host.clone(), start(header)))
    };
    // The agent may have only just begun its latest part.
    if files.iter().any(|(header, _)| series(header).is_some()) {
        files.retain(|(header, _)| header.is_some());
    }
    files.sort_by_cached_key(|(header, _)| series(header));
    let (first, all) = (
        files.iter().flat_map(|(header, _)| header).map(start).min().unwrap_or_default(),
        files.len(),
    );
    let mut places = 0..;
    let nodes = files
        .chunk_by(|(a, _), (b, _)| series(a).zip(series(b)).is_some_and(|(a, b)| a.0 == b.0))
        .map(|parts| {
            let parts = parts.iter().zip(&mut places).map(|((header, path), place)| Part {
                path: path.clone(),
                delay_ns: header.as_ref().map_or(0, |header| start(header) - first),
                place: (place, all),
                watcher: watcher.clone(),
            });
            Source::Files(parts.collect())
        });
    Ok(nodes.collect())
}

/// That of the recording at `path`, unless it ends before it. Only what places the recording is
/// kept, since those of all nodes are in memory at once.
pub(super) fn header(path: &Path) -> Result<Option<Header>, Error> {
    let placing = |Header { host, started_unix_ns, clock, is_part, .. }| Header {
        host,
        started_unix_ns,
        clock,
        is_part,
        ..Header::default()
    };
    let read =
        || Ok(Reader::new(open(path)?)?.next_chunk()?.and_then(|chunk| chunk.header.map(placing)));
    read().map_err(|cause| Error::Unreadable { path: path.into(), cause })
}

fn open(path: &Path) -> Result<File, recording::Error> {
    if path.is_file() { Ok(File::open(path)?) } else { Err(recording::Error::NotARecording) }
}

impl Source {
    /// That of its first file.
    pub(super) fn path(&self) -> PathBuf {
        match self {
            Self::Files(parts) => parts[0].path.clone(),
            Self::Memory(_) => "the live recording".into(),
        }
    }

    /// The size of its files. A live recording has none.
    pub(super) fn stored_bytes(&self) -> Option<u64> {
        let Self::Files(parts) = self else { return None };
        Some(parts.iter().filter_map(|part| part.path.metadata().ok()).map(|file| file.len()).sum())
    }

    /// Reads at most `chunks` chunks.
    pub(super) fn read(
        &self,
        mut chunks: usize,
        allowance: &mut Allowance,
        mut visit: impl FnMut(Chunk),
    ) -> Result<Ending, Error> {
        let parts = match self {
            Self::Files(parts) => parts,
            Self::Memory(chunk) => {
                visit(Chunk::clone(chunk));
                return Ok(Ending::Finished);
            }
        };
        let mut shifted = |mut chunk: Chunk| {
            chunk.shift(parts[0].delay_ns);
            visit(chunk);
        };
        if let [only] = &parts[..] {
            return only.read(&mut chunks, allowance, shifted);
        }
        let (mut joined, mut ending, mut reached) =
            (Excerpt::default(), Ending::CutShort, Nanos(0));
        for part in parts {
            let (mut tables, start) = (Tables::default(), Nanos(part.delay_ns - parts[0].delay_ns));
            let text =
                format!("The agent recorded nothing for {:.0} s.", start.since(reached).seconds());
            let mut gap = (start.since(reached) > NOTABLE_GAP).then(|| Notice {
                time_ns: reached.0,
                text,
                ..Notice::default()
            });
            joined.resume(start);
            ending = part.read(&mut chunks, allowance, |chunk| {
                tables.add(&chunk);
                let mut chunk = joined.take(&tables, [&chunk], |_| true);
                chunk.notices.extend(gap.take());
                reached = chunk.progress.map_or(reached, |progress| Nanos(progress.time_ns));
                shifted(chunk);
            })?;
        }
        Ok(ending)
    }
}

impl Part {
    /// Reads at most as many chunks as are `left`.
    fn read(
        &self,
        left: &mut usize,
        allowance: &mut Allowance,
        mut visit: impl FnMut(Chunk),
    ) -> Result<Ending, Error> {
        let mut read = || {
            let file = open(&self.path)?;
            let (len, mut reader) = (file.metadata()?.len(), Reader::new(BufReader::new(&file))?);
            reader.allowance = *allowance;
            while *left > 0
                && let Some(chunk) = reader.next_chunk()?
            {
                *left -= 1;
                visit(chunk);
                let done = ((&file).stream_position()? as f64 / len as f64).min(1.0);
                if (self.watcher.0)((self.place.0 as f64 + done) / self.place.1 as f64).is_break() {
                    return Ok(None);
                }
            }
            *allowance = reader.allowance;
            Ok(Some(reader.ending()))
        };
        read()
            .map_err(|cause| Error::Unreadable { path: self.path.clone(), cause })?
            .ok_or(Error::Interrupted)
    }
}
