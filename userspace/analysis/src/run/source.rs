//! One node's recording as a stream of chunks on the run's clock.

mod gaps;

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bprof_recording::{
    self as recording, Allowance, Chunk, Ending, Excerpt, Header, Nanos, Reader, Tables,
};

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
    header: Header,
    /// How far its first reading got.
    extent: Arc<OnceLock<Extent>>,
    /// The run's files that are left out, each with the cause.
    unreadable: Arc<[String]>,
}

#[derive(Debug)]
struct Extent {
    length: Nanos,
    ending: Ending,
}

/// What places a recording among others. No more is kept, since those of all nodes are in memory at once.
pub(super) struct Beginning {
    pub(super) header: Header,
    /// The job and the user of its first process. The agent has a series of parts for each.
    owner: Option<(Option<String>, Option<u32>)>,
}

impl Beginning {
    /// On the corrected wall clock.
    fn start_ns(&self) -> u64 {
        let Header { started_unix_ns, clock, .. } = &self.header;
        started_unix_ns.saturating_sub_signed(clock.as_ref().map_or(0, |clock| clock.ahead_ns))
    }

    /// What the parts that continue each other have in common.
    fn series(&self) -> Option<impl Ord> {
        self.header.is_part.then_some((&self.header.host, &self.owner))
    }
}

/// Puts recordings on one clock, by the corrected wall-clock times of their starts.
pub(super) fn align(paths: Vec<PathBuf>, watcher: &Watcher) -> Result<Vec<Source>, Error> {
    let files: Vec<_> = paths.into_iter().map(|path| (beginning(&path), path)).collect();
    let has_parts = files.iter().any(|(read, _)| matches!(read, Ok(it) if it.header.is_part));
    let (mut readable, mut unreadable) = (Vec::new(), Vec::new());
    for (read, path) in files {
        match read {
            Ok(beginning) => readable.push((beginning, path)),
            // One bad part must not cost a job all the others.
            Err(Error::Unreadable { cause: recording::Error::Io(cause), .. }) if has_parts => {
                unreadable.push(format!("{} ({cause})", path.display()));
            }
            Err(
                Error::Empty(_) | Error::Unreadable { cause: recording::Error::NotARecording, .. },
            ) if has_parts => {
                unreadable.push(format!("{} (it is empty or damaged)", path.display()));
            }
            Err(error) => return Err(error),
        }
    }
    let first = readable.iter().map(|(beginning, _)| beginning.start_ns()).min().unwrap_or(0);
    let (all, unreadable, mut places) = (readable.len(), Arc::<[_]>::from(unreadable), 0..);
    readable.sort_by(|(a, _), (b, _)| {
        let [a, b] = [a, b].map(|it| it.series().map(|series| (series, it.start_ns())));
        a.cmp(&b)
    });
    let nodes = readable.chunk_by(|(a, _), (b, _)| a.header.is_part && a.series() == b.series());
    let nodes = nodes.map(|parts| {
        let parts = parts.iter().zip(&mut places).map(|((beginning, path), place)| Part {
            path: path.clone(),
            delay_ns: beginning.start_ns() - first,
            place: (place, all),
            watcher: watcher.clone(),
            header: beginning.header.clone(),
            extent: Arc::default(),
            unreadable: unreadable.clone(),
        });
        Source::Files(parts.collect())
    });
    Ok(nodes.collect())
}

/// That of the recording at `path`.
pub(super) fn beginning(path: &Path) -> Result<Beginning, Error> {
    let read = || Reader::new(open(path)?)?.next_chunk();
    let chunk = read().map_err(|cause| Error::Unreadable { path: path.into(), cause })?;
    let Chunk { header, processes, .. } = chunk.ok_or_else(|| Error::Empty(path.into()))?;
    let whole = header.ok_or_else(|| Error::Inconsistent(path.into()))?;
    let header = Header {
        host: whole.host,
        previous_part: whole.previous_part,
        clock: whole.clock,
        started_unix_ns: whole.started_unix_ns,
        sample_period_ns: whole.sample_period_ns,
        is_part: whole.is_part,
        job_age_ns: whole.job_age_ns,
        idle_before_ns: whole.idle_before_ns,
        ..Header::default()
    };
    let owner = processes.into_iter().next().map(|first| (first.job.map(|job| job.id), first.uid));
    Ok(Beginning { header, owner })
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
        // The agent may have been restarted with another -F.
        let period_ns = parts.iter().map(|part| part.header.sample_period_ns).max().unwrap_or(0);
        let (mut joined, mut ending) = (Excerpt::with_period(period_ns), Ending::CutShort);
        for part in parts {
            let mut tables = Tables::default();
            joined.resume(Nanos(part.delay_ns - parts[0].delay_ns));
            ending = part.read(&mut chunks, allowance, |chunk| {
                tables.add(&chunk);
                shifted(joined.take(&tables, [&chunk], |_| true));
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
            let mut length = Nanos(0);
            while *left > 0
                && let Some(chunk) = reader.next_chunk()?
            {
                *left -= 1;
                length = chunk.progress.map_or(length, |progress| Nanos(progress.time_ns));
                visit(chunk);
                let done = ((&file).stream_position()? as f64 / len as f64).min(1.0);
                if (self.watcher.0)((self.place.0 as f64 + done) / self.place.1 as f64).is_break() {
                    return Ok(None);
                }
            }
            *allowance = reader.allowance;
            self.extent.get_or_init(|| Extent { length, ending: reader.ending() });
            Ok(Some(reader.ending()))
        };
        read()
            .map_err(|cause| Error::Unreadable { path: self.path.clone(), cause })?
            .ok_or(Error::Interrupted)
    }
}
