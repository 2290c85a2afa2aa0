//! Takes each chunk of the capture to the recordings and the accounts, and publishes the result.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bprof_analysis::{Filter, Live, Run};
use bprof_recording::{Chunk, Nanos};
use parking_lot::Mutex;

use crate::accounts::Accounts;
use crate::store::Store;
use crate::{Config, Error};

/// The longest profile that a request can ask for.
pub(crate) const MAX_PROFILE: Duration = Duration::from_secs(60);
const ACCOUNT_EVERY: Nanos = Nanos(4_500_000_000);
const _: () = assert!(ACCOUNT_EVERY.0 < Live::KEEP_UNSAMPLED.0);
/// Past either of these the capture is renewed early, but not before it has run for a while.
const MAX_ENTRIES: usize = 400_000;
const MAX_MODULES: usize = 4000;
const SHORTEST_CAPTURE: Nanos = Nanos(60_000_000_000);

/// What the server reads. Each lock is held only to copy from it.
pub(crate) struct Shared {
    pub(crate) live: Mutex<Live>,
    pub(crate) accounts: Mutex<Arc<Accounts>>,
    pub(crate) last_chunk: Mutex<Option<Instant>>,
    pub(crate) refused_requests: AtomicU64,
    pub(crate) is_crowded: AtomicBool,
}

impl Default for Shared {
    fn default() -> Self {
        let (accounts, last_chunk, refused_requests, is_crowded) = Default::default();
        Self { live: Mutex::new(new_live()), accounts, last_chunk, refused_requests, is_crowded }
    }
}

fn new_live() -> Live {
    Live::new(MAX_PROFILE + Duration::from_secs(2))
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
        let mut live = self.shared.live.lock();
        let before = live.tables().progress();
        live.add(chunk);
        let (tables, now) = (live.tables(), live.now());
        let pieces = self.store.split(tables, chunk, before);
        let is_crowded =
            tables.lasting_entries() > MAX_ENTRIES || tables.module_count() > MAX_MODULES;
        self.shared.is_crowded.store(is_crowded && now > SHORTEST_CAPTURE, Ordering::Relaxed);
        let progress = tables.progress();
        let due = (progress.finished || now.since(self.accounted) >= ACCOUNT_EVERY)
            .then(|| live.excerpt(self.accounted, |_| true));
        drop(live);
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
        self.store.write_page(&self.accounts.page());
        (self.accounts.recorded_bytes, self.accounts.write_errors) =
            (self.store.bytes(), self.store.errors);
        *self.shared.accounts.lock() = Arc::new(self.accounts.clone());
    }

    /// Makes ready for a capture with other ids and another clock.
    pub(crate) fn end_capture(&mut self) {
        self.store.end_capture();
        self.accounts.turn_page();
        *self.shared.live.lock() = new_live();
        self.shared.is_crowded.store(false, Ordering::Relaxed);
        (self.accounted, self.sampling_ns) = (Nanos(0), 0);
    }
}
