//! The agent's folder: `jobs/JOB-USER/HOST/TIME-recording.bprof`, and `usage/HOST/TIME.json`.

mod history;
mod part;
mod shelf;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bprof_analysis::views::jobs::ledger::{self, Page};
use bprof_recording::{Chunk, Header, Process, Progress, Tables};

use crate::Config;
use history::Histories;
use part::Part;
use shelf::Shelf;

const JOBS: &str = "jobs";
const MAX_OPEN_PARTS: usize = 1024;
/// A part ends when it has this share of the size or the age that is allowed, so that old data goes in small steps.
const PARTS_IN_LIMIT: u32 = 8;
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// A page with no jobs only shows that the agent was running, so it is written less often.
const EMPTY_PAGE_EVERY: Duration = Duration::from_secs(60);

/// A job's id, or nothing, and a uid. A recording has the processes of one user only.
pub(crate) type Key = (String, u32);

/// What goes into each recording next, and whether its job still has a process.
pub(crate) type Pieces = Vec<(Key, Chunk, bool)>;

/// Where the recordings of a job's user are, within the agent's folder.
pub(crate) fn job_folder(job: &str, uid: u32) -> PathBuf {
    Path::new(JOBS).join(format!(
        "{}-{}",
        if job.is_empty() { "none" } else { job },
        bprof_capture::user_name(uid)
    ))
}

pub(crate) fn key_of(process: &Process) -> Option<(&str, u32)> {
    Some((process.job.as_ref().map_or("", |job| &job.id), process.uid?))
}

pub(crate) struct Store<'a> {
    config: &'a Config,
    root: PathBuf,
    host: String,
    open: BTreeMap<Key, Part>,
    shelf: Shelf,
    histories: Histories,
    /// The present page, and when it was last written.
    page: Option<(PathBuf, Instant)>,
    pub(crate) errors: u64,
    failed: Option<Instant>,
    _lock: File,
}

impl<'a> Store<'a> {
    pub(crate) fn open(config: &'a Config) -> io::Result<Self> {
        let host = nix::unistd::gethostname()?.to_string_lossy().replace('/', "_");
        let existing = std::path::absolute(&config.folder)?
            .ancestors()
            .find_map(|folder| folder.canonicalize().ok());
        let is_new = !config.folder.exists();
        // Whoever can rename a folder on the way could make us write, or delete, anywhere.
        for (depth, folder) in existing.iter().flat_map(|folder| folder.ancestors()).enumerate() {
            let about = folder.metadata()?;
            let is_sticky = about.mode() & 0o1000 != 0 && (depth > 0 || is_new);
            if about.uid() != 0 || (about.mode() & 0o022 != 0 && !is_sticky) {
                return Err(io::Error::other(format!(
                    "users other than root can change {}",
                    folder.display()
                )));
            }
        }
        make_folder(&config.folder)?;
        let root = config.folder.canonicalize()?;
        // The figures name every user's jobs, so they are root's alone until root opens this folder.
        DirBuilder::new().recursive(true).mode(0o700).create(root.join(ledger::FOLDER))?;
        let pages = root.join(ledger::FOLDER).join(&host);
        make_folder(&pages)?;
        let lock =
            File::options().create(true).append(true).mode(0o600).open(pages.join("lock"))?;
        lock.try_lock().map_err(|_| io::Error::other("another agent of this host writes there"))?;
        let shelf = Shelf::find(&root.join(JOBS), &host, &pages);
        Ok(Self {
            config,
            root,
            host,
            open: BTreeMap::new(),
            shelf,
            histories: Histories::default(),
            page: None,
            errors: 0,
            failed: None,
            _lock: lock,
        })
    }

    /// Takes in the header of a new capture, and when the jobs that are then `running` began.
    pub(crate) fn begin_capture(&mut self, header: &Header, running: &BTreeMap<Key, u64>) {
        self.histories.begin_capture(header.started_unix_ns, running);
    }

    /// Splits a chunk by job and user. A recording begins at its first sample. `before` is the progress of the chunk before.
    pub(crate) fn split(&mut self, tables: &Tables, chunk: &Chunk, before: Progress) -> Pieces {
        let may_begin = self.failed.is_none_or(|at| at.elapsed() > RETRY_AFTER);
        let owned = |(job, uid): (&str, u32)| (job.to_owned(), uid);
        let sampled = chunk.samples.iter().filter_map(|samples| tables.process_of(samples.thread));
        let sampled: BTreeSet<_> =
            sampled.filter(|process| !process.is_launcher).filter_map(key_of).collect();
        let live: BTreeSet<_> = tables.live_processes().filter_map(key_of).collect();
        self.histories.advance(
            tables.header().started_unix_ns + tables.progress().time_ns,
            live.union(&sampled).copied().map(owned).chain(self.open.keys().cloned()),
        );
        for key in sampled.into_iter().map(owned) {
            if self.open.contains_key(&key) {
                continue;
            }
            if may_begin && self.open.len() < MAX_OPEN_PARTS {
                self.open.insert(key, Part::new(before));
            } else {
                self.histories.missed(&key);
            }
        }
        let pieces = self.open.iter_mut().map(|(key, part)| {
            let own = (key.0.as_str(), key.1);
            (
                key.clone(),
                part.excerpt.take(tables, [chunk], |process| key_of(process) == Some(own)),
                live.contains(&own),
            )
        });
        pieces.collect()
    }

    pub(crate) fn write(&mut self, pieces: Pieces) {
        let Config { max_bytes, max_age, linger, .. } = *self.config;
        for (key, mut chunk, is_live) in pieces {
            let Some(part) = self.open.get_mut(&key) else { continue };
            let folder = || self.root.join(job_folder(&key.0, key.1)).join(&self.host);
            if let Some(header) = &mut chunk.header {
                self.histories.describe(&key, &folder(), header);
            }
            let written = part.write(chunk, is_live, key.1, folder);
            let is_over = part.bytes() > max_bytes / u64::from(PARTS_IN_LIMIT)
                || part.began.elapsed() > max_age / PARTS_IN_LIMIT
                || part.active.elapsed() > linger;
            if !self.succeeded(written) || is_over {
                self.close(&key);
            }
        }
        self.shelf.delete_older_than(max_age);
        while self.bytes() > max_bytes {
            let largest =
                self.open.iter().max_by_key(|(_, part)| part.bytes()).map(|(key, _)| key.clone());
            match (self.shelf.delete_one(), largest) {
                (true, _) => {}
                (false, Some(key)) => self.close(&key),
                (false, None) => break,
            }
        }
    }

    /// Replaces the present page of figures. Whoever may read the folder of all pages may read it.
    pub(crate) fn write_page(&mut self, page: &Page, is_last: bool) {
        let is_fresh = self.page.as_ref().is_some_and(|(_, at)| at.elapsed() < EMPTY_PAGE_EVERY);
        if page.rows.is_empty() && is_fresh && !is_last {
            return;
        }
        let folder = self.root.join(ledger::FOLDER).join(&self.host);
        let new = || folder.join(format!("{}.json", stamp()));
        let path = self.page.take().map_or_else(new, |(path, _)| path);
        let (path, draft) = (&self.page.insert((path, Instant::now())).0, folder.join("draft"));
        let write = || {
            fs::write(&draft, serde_json::to_vec(page)?)?;
            let readers = self.root.join(ledger::FOLDER).metadata()?;
            if readers.mode() & 0o040 != 0 && readers.gid() != draft.metadata()?.gid() {
                chown(&draft, None, Some(readers.gid()))?;
            }
            fs::set_permissions(&draft, fs::Permissions::from_mode(readers.mode() & 0o644))?;
            fs::rename(&draft, path)
        };
        let written = write().inspect_err(|_| drop(fs::remove_file(&draft)));
        self.succeeded(written);
    }

    pub(crate) fn end_capture(&mut self) {
        self.open.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.close(key));
        self.page.take().into_iter().for_each(|(page, _)| self.shelf.add_page(page));
    }

    /// That of this node's recordings.
    pub(crate) fn bytes(&self) -> u64 {
        self.shelf.bytes + self.open.values().map(Part::bytes).sum::<u64>()
    }

    fn close(&mut self, key: &Key) {
        let Some(part) = self.open.remove(key) else { return };
        let (end, file) = (part.end_unix_ns(), part.finish());
        self.histories.part_ended(key, end, file.as_ref().map(|(path, _)| path.as_path()));
        let Some((path, finished)) = file else { return };
        self.succeeded(finished);
        self.shelf.add_recording(path);
    }

    fn succeeded(&mut self, result: io::Result<()>) -> bool {
        let Err(cause) = result else { return true };
        self.errors += 1;
        if self.failed.is_none_or(|at| at.elapsed() > RETRY_AFTER) {
            self.failed = Some(Instant::now());
            (self.config.log)(&format!(
                "cannot write to {}: {cause}; the metrics go on, and recording resumes when it can",
                self.root.display()
            ));
        }
        false
    }
}

/// A file's name that sorts by time.
fn stamp() -> String {
    jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string()
}

/// Every user must be able to reach their own files, whatever our umask.
fn make_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder
        .ancestors()
        .take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists())
        .collect();
    fs::create_dir_all(folder)?;
    missing
        .into_iter()
        .try_for_each(|folder| fs::set_permissions(folder, fs::Permissions::from_mode(0o755)))
}
