//! Takes each chunk of the capture to the recordings and the accounts, and publishes the result.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use bprof_analysis::{Filter, Live, Run};
use bprof_recording::{Chunk, Header, Nanos, Process};
use parking_lot::Mutex;

use crate::accounts::Accounts;
use crate::recent::Recent;
use crate::store::{self, Key, Store};
use crate::{Config, Error};

const ACCOUNT_EVERY: Nanos = Nanos(4_500_000_000);
const _: () = assert!(ACCOUNT_EVERY.0 < Live::KEEP_UNSAMPLED.0);
/// Past either of these the capture is renewed early.
const MAX_ENTRIES: usize = 400_000;
const MAX_MODULES: usize = 4000;

/// What the server reads. Each lock is held only to copy from it.
#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) recent: Mutex<Recent>,
    pub(crate) accounts: Mutex<Arc<Accounts>>,
    pub(crate) last_chunk: Mutex<Option<Instant>>,
    pub(crate) refused_requests: AtomicU64,
    pub(crate) is_crowded: AtomicBool,
}

pub(crate) struct Collector<'a> {
    config: &'a Config,
    shared: &'a Shared,
    store: Store<'a>,
    accounts: Accounts,
    /// How far the accounts have got, in the capture's time and in that of its BPF program.
    accounted: Nanos,
    sampling_ns: u64,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(config: &'a Config, shared: &'a Shared) -> Result<Self, Error> {
        let store =
            Store::open(config).map_err(|cause| Error::Folder(config.folder.clone(), cause))?;
        Ok(Self {
            config,
            shared,
            store,
            accounts: Accounts::default(),
            accounted: Nanos(0),
            sampling_ns: 0,
        })
    }

    pub(crate) fn add(&mut self, chunk: &Chunk) {
        if let Some(header) = &chunk.header {
            let running = beginnings(header, &chunk.processes);
            self.store.begin_capture(header, &running);
            self.accounts.turn_page(&running);
        }
        let mut recent = self.shared.recent.lock();
        let before = recent.present().tables().progress();
        recent.add(chunk);
        let live = recent.present();
        let (tables, now) = (live.tables(), live.now());
        let pieces = self.store.split(tables, chunk, before);
        let is_crowded =
            tables.lasting_entries() > MAX_ENTRIES || tables.module_count() > MAX_MODULES;
        self.shared.is_crowded.store(is_crowded, Ordering::Relaxed);
        let progress = tables.progress();
        let due = (progress.finished || now.since(self.accounted) >= ACCOUNT_EVERY)
            .then(|| live.excerpt(self.accounted, |_| true));
        drop(recent);
        *self.shared.last_chunk.lock() = Some(Instant::now());
        self.store.write(pieces);
        // These may name any user's files, so they go in no user's recording.
        chunk
            .notices
            .iter()
            .filter(|notice| notice.process.is_none())
            .for_each(|notice| (self.config.log)(&notice.text));
        let Some(excerpt) = due else { return };
        self.accounted = now;
        self.accounts.bpf_s += Nanos(progress.sampling_ns)
            .since(Nanos(std::mem::replace(&mut self.sampling_ns, progress.sampling_ns)))
            .seconds();
        let lost = excerpt.progress.map_or(0, |progress| progress.lost());
        let added = Run::of_chunk(excerpt, Filter::default())
            .and_then(|run| self.accounts.add(&run, lost, self.config.linger));
        added.unwrap_or_else(|error| (self.config.log)(&error.to_string()));
        self.store.write_page(&self.accounts.page(), progress.finished);
        (self.accounts.recorded_bytes, self.accounts.write_errors) =
            (self.store.bytes(), self.store.errors);
        *self.shared.accounts.lock() = Arc::new(self.accounts.clone());
    }

    /// Makes ready for a capture with other ids and another clock.
    pub(crate) fn end_capture(&mut self) {
        self.store.end_capture();
        self.shared.recent.lock().end_capture();
        self.shared.is_crowded.store(false, Ordering::Relaxed);
        (self.accounted, self.sampling_ns) = (Nanos(0), 0);
    }
}

/// When the oldest of each job's and user's `processes` began, in nanoseconds since 1970.
fn beginnings(header: &Header, processes: &[Process]) -> BTreeMap<Key, u64> {
    let mut beginnings = BTreeMap::new();
    for process in processes {
        let Some((job, uid)) = store::key_of(process) else { continue };
        let stat = procfs::process::Process::new(process.pid as i32).and_then(|it| it.stat());
        let tick_ns = 1_000_000_000 / procfs::ticks_per_second();
        let age_ns =
            stat.map_or(0, |stat| header.started_boot_ns.saturating_sub(stat.starttime * tick_ns));
        let earliest = beginnings.entry((job.into(), uid)).or_insert(u64::MAX);
        *earliest = header.started_unix_ns.saturating_sub(age_ns).min(*earliest);
    }
    beginnings
}
