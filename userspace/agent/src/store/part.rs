//! One file of a job's rolling recording.

use std::fs::File;
use std::io;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::PathBuf;
use std::time::Instant;

use bprof_recording::{Chunk, Excerpt, FILE_NAME, Progress, Writer};

pub(super) struct Part {
    pub(super) excerpt: Excerpt,
    pub(super) began: Instant,
    /// When its job last had a process, and how far it had then got.
    pub(super) active: Instant,
    reached: Progress,
    was_live: bool,
    started_unix_ns: u64,
    /// Whether a chunk could not be written. The file then stays cut short, so that a report says so.
    has_failed: bool,
    file: Option<(PathBuf, Writer<File>)>,
}

impl Part {
    pub(super) fn new(since: Progress) -> Self {
        Self {
            excerpt: Excerpt::new(since),
            began: Instant::now(),
            active: Instant::now(),
            reached: Progress::default(),
            was_live: true,
            started_unix_ns: 0,
            has_failed: false,
            file: None,
        }
    }

    /// The first chunk makes the file, which only `uid` may read.
    pub(super) fn write(
        &mut self,
        chunk: Chunk,
        is_live: bool,
        uid: u32,
        folder: impl FnOnce() -> PathBuf,
    ) -> io::Result<()> {
        chunk.header.iter().for_each(|header| self.started_unix_ns = header.started_unix_ns);
        if std::mem::replace(&mut self.was_live, is_live) || is_live || !chunk.threads.is_empty() {
            (self.active, self.reached) = (
                Instant::now(),
                Progress { finished: false, ..chunk.progress.unwrap_or_default() },
            );
        }
        let (_, writer) = match &mut self.file {
            Some(file) => file,
            absent => {
                let folder = folder();
                super::make_folder(&folder)?;
                let path = folder.join(format!("{}-{FILE_NAME}", super::stamp()));
                let file = File::options().write(true).create_new(true).mode(0o400).open(&path)?;
                let writer = fchown(&file, Some(uid), None)
                    .and_then(|()| Writer::new(file))
                    .inspect_err(|_| drop(std::fs::remove_file(&path)))?;
                absent.insert((path, writer))
            }
        };
        let written = writer.write(&Chunk { progress: Some(self.reached), ..chunk });
        written.inspect_err(|_| self.has_failed = true)
    }

    /// How far it has got, in nanoseconds since 1970.
    pub(super) fn end_unix_ns(&self) -> u64 {
        self.started_unix_ns + self.reached.time_ns
    }

    pub(super) fn bytes(&self) -> u64 {
        self.file.as_ref().map_or(0, |(_, writer)| writer.written())
    }

    /// Gives its path, unless it never had a file.
    pub(super) fn finish(self) -> Option<(PathBuf, io::Result<()>)> {
        let last = Chunk {
            progress: Some(Progress { finished: true, ..self.reached }),
            ..Chunk::default()
        };
        self.file.map(|(path, mut writer)| {
            (path, if self.has_failed { Ok(()) } else { writer.write(&last) })
        })
    }
}
