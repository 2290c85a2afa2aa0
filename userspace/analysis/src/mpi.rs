//! What MPI calls mean: how much data each moved, and between which ranks.
//!
//! The names of the values are those of `probes/mpi.toml`.

use std::collections::BTreeMap;

use bprof_recording::Ticket;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::calls::{self, Completed, Values};
use crate::statistics::{Bytes, CallTotals};
use crate::{Error, Run};

/// MPI_IN_PLACE in Open MPI and in MPICH.
const IN_PLACE: [i64; 2] = [1, -1];

/// A rank, and the name of an MPI function.
type Key<'a> = (Option<u32>, &'a str);

/// The totals of a run's MPI calls.
#[derive(Default)]
pub(crate) struct Ledger<'a> {
    pub(crate) calls: BTreeMap<Key<'a>, (CallTotals, Bytes)>,
    /// The messages and their bytes, by sender and receiver.
    pub(crate) pairs: BTreeMap<(u32, u32), (u64, Bytes)>,
    /// Messages whose other rank could not be told.
    pub(crate) unplaced: u64,
    /// Ranks whose sends were recorded. A message from any other is known only from its receive.
    senders: FxHashSet<u32>,
    has_all_senders: bool,
    /// By process and handle.
    requests: FxHashMap<(usize, i64), Request<'a>>,
}

/// What a call sends and receives, now or each time that its request is started.
#[derive(Clone, Copy)]
struct Request<'a> {
    /// Its bytes count under this call.
    key: Key<'a>,
    communicator: Option<&'a Ticket>,
    /// The size, if it sends.
    sends: Option<Option<u64>>,
    /// The peer, if it sends a message, and if it receives one. A negative one is none, or any.
    to: Option<Option<i64>>,
    from: Option<Option<i64>>,
    /// Whether a receive has begun, and no status has been seen for it.
    is_receiving: bool,
}

impl<'a> Ledger<'a> {
    pub(crate) fn of(run: &'a Run) -> Result<Self, Error> {
        let processes = run.selected_processes();
        let senders: FxHashSet<_> =
            processes.iter().filter_map(|process| process.record.rank).collect();
        let has_all_senders =
            processes.iter().any(|process| process.record.world_size == Some(senders.len() as u32));
        let mut ledger = Self { senders, has_all_senders, ..Self::default() };
        calls::replay(run, |call| {
            if run.functions[call.function].set == "mpi" {
                ledger.add(run, call);
            }
        })?;
        std::mem::take(&mut ledger.requests)
            .into_values()
            .for_each(|mut request| ledger.finish(&mut request, None));
        Ok(ledger)
    }

    fn add(&mut self, run: &'a Run, call: &Completed<'_>) {
        let (process, (entry, exit)) = (run.threads[call.thread].process, call.values(run));
        let key = (run.processes[process].record.rank, run.functions[call.function].name.as_str());
        self.calls.entry(key).or_default().0.add(call);
        // A call that was seen only in part may have failed, or may never finish.
        if exit.number("error").is_some_and(|error| error != 0)
            || (call.is_partial && (entry.is_missing() || exit.is_missing()))
        {
            return;
        }
        let peer = |name| entry.has(name).then(|| entry.number(name));
        let mut request = Request {
            key,
            communicator: call.ticket(run, "communicator"),
            sends: (entry.has("count") || entry.has("size")).then(|| sent_bytes(&entry)),
            to: peer("to"),
            from: peer("from"),
            is_receiving: false,
        };
        if !exit.has("persistent") {
            self.start(&mut request);
        }
        if let Some(handle) = exit.number("persistent").or(exit.number("request")) {
            self.requests
                .insert((process, handle), request)
                .iter_mut()
                .for_each(|earlier| self.finish(earlier, None));
        } else {
            self.finish(&mut request, Some(&exit));
        }

        for started in
            [entry].into_iter().chain(entry.items()).filter(|values| values.has("started"))
        {
            if !self.with_request(process, started.number("started"), Self::start) {
                // It was made before the attach, so what it sends is not known.
                self.calls.entry(key).or_default().1.add(None);
                self.unplaced += 1;
            }
        }
        if exit.has("error") && exit.number("flag") != Some(0) {
            self.complete(process, &entry, &exit);
        }
    }

    /// Gives each status of a wait or a test to its request.
    fn complete(&mut self, process: usize, entry: &Values<'_>, exit: &Values<'_>) {
        let handles: Vec<_> = [*entry]
            .into_iter()
            .chain(entry.items())
            .filter(|values| values.has("request"))
            .map(|values| values.number("request"))
            .collect();
        let statuses =
            [*exit].into_iter().chain(exit.items()).filter(|status| status.has("received"));
        for (position, status) in statuses.enumerate() {
            let index = if status.has("index") {
                status.size("index").map(|index| index as usize)
            } else {
                Some(position)
            };
            let handle = index.and_then(|index| *handles.get(index)?);
            self.with_request(process, handle, |ledger, request| {
                ledger.finish(request, Some(&status))
            });
        }
    }

    /// Returns whether the request is known.
    fn with_request(
        &mut self,
        process: usize,
        handle: Option<i64>,
        change: impl FnOnce(&mut Self, &mut Request<'a>),
    ) -> bool {
        let Some((key, mut request)) =
            handle.and_then(|handle| self.requests.remove_entry(&(process, handle)))
        else {
            return false;
        };
        change(self, &mut request);
        self.requests.insert(key, request);
        true
    }

    fn start(&mut self, request: &mut Request<'a>) {
        self.finish(request, None);
        request.is_receiving = request.from.is_some();
        // A send to MPI_PROC_NULL does nothing.
        let Some(bytes) = request.sends.filter(|_| request.to.flatten().is_none_or(|to| to >= 0))
        else {
            return;
        };
        self.calls.entry(request.key).or_default().1.add(bytes);
        if let Some(to) = request.to {
            self.message(request.key.0, world_rank(request.communicator, to), bytes);
        }
    }

    /// Ends a receive, if one is under way.
    fn finish(&mut self, request: &mut Request<'a>, status: Option<&Values<'_>>) {
        if !std::mem::take(&mut request.is_receiving) {
            return;
        }
        let (source, cancelled) = status
            .map_or((None, None), |status| (status.number("source"), status.size("cancelled")));
        if source.is_some_and(|source| source < 0) || cancelled.is_some_and(|word| word & 1 == 1) {
            return;
        }
        let bytes =
            status.and_then(|status| status.size("received")?.checked_add(cancelled? >> 1 << 32));
        if request.sends.is_none() {
            self.calls.entry(request.key).or_default().1.add(bytes);
        }
        let sender = world_rank(request.communicator, source.or(request.from.flatten()));
        if !self.has_all_senders && sender.is_none_or(|sender| !self.senders.contains(&sender)) {
            self.message(sender, request.key.0, bytes);
        }
    }

    fn message(&mut self, from: Option<u32>, to: Option<u32>, bytes: Option<u64>) {
        let Some(pair) = from.zip(to) else { return self.unplaced += 1 };
        let (messages, total) = self.pairs.entry(pair).or_default();
        *messages += 1;
        total.add(bytes);
    }
}

fn sent_bytes(entry: &Values<'_>) -> Option<u64> {
    let is_in_place = entry.number("buffer").is_some_and(|buffer| IN_PLACE.contains(&buffer));
    let (count, size) = if is_in_place { ("other_count", "other_size") } else { ("count", "size") };
    let count = entry.factor(count)?;
    // With no items the datatype need not be valid.
    let size = if count == 0 { 0 } else { entry.size(size)? };
    [size, entry.factor("partitions")?, entry.factor("to_each_of")?]
        .into_iter()
        .try_fold(count, u64::checked_mul)
}

fn world_rank(communicator: Option<&Ticket>, rank: Option<i64>) -> Option<u32> {
    let (communicator, rank) = (communicator?, u32::try_from(rank?).ok()?);
    if communicator.is_world {
        Some(rank)
    } else {
        (*communicator.world_ranks.get(rank as usize)?).try_into().ok()
    }
}
