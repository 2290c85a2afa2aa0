//! What MPI calls mean: how much data each moved, and between which ranks.
//!
//! The names of the values are those of `probes/mpi.toml`.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use bprof_recording::Ticket;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::calls::{self, Completed, Values};
use crate::statistics::{Bytes, CallTotals};
use crate::{Error, Run};

/// MPI_IN_PLACE in Open MPI and in MPICH.
const IN_PLACE: [i64; 2] = [1, -1];

/// A message of this size costs little more than an empty one.
pub(crate) const TINY_BYTES: u64 = 1024;

/// A rank, and the name of an MPI function.
type Key<'a> = (Option<u32>, &'a str);

/// The messages that arrive in the order sent: sender, receiver, tag, and a hash of the communicator's ranks.
pub(crate) type Channel = (u32, u32, i64, u64);

/// One end of a message. A receive has a serial number.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transfer {
    Sent(Channel),
    /// A receive with no wildcard has begun.
    Posted(u64, Channel),
    Received(u64, Option<Channel>),
    /// Its end was not seen.
    Forgotten(u64),
}

/// The totals of a run's MPI calls.
#[derive(Default)]
pub(crate) struct Ledger<'a> {
    pub(crate) calls: BTreeMap<Key<'a>, (CallTotals, Bytes)>,
    /// The messages and their bytes, by sender and receiver.
    pub(crate) pairs: BTreeMap<(u32, u32), (u64, Bytes)>,
    /// Messages whose other rank could not be told.
    pub(crate) unplaced: u64,
    /// Of those in `pairs`.
    pub(crate) tiny_messages: u64,
    pub(crate) first_message: Option<bprof_recording::Nanos>,
    /// Ranks whose sends were recorded. A message from any other is known only from its receive.
    senders: FxHashSet<u32>,
    has_all_senders: bool,
    /// By process and handle.
    requests: FxHashMap<(usize, i64), Request<'a>>,
    /// Those since they were last taken, if they are wanted.
    transfers: Option<Vec<Transfer>>,
    receives: u64,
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
    tag: Option<i64>,
    from_tag: Option<i64>,
    /// The serial number of a receive that has begun, and for which no status has been seen.
    receiving: Option<u64>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn of(run: &'a Run) -> Result<Self, Error> {
        let mut ledger = Self::new(run);
        calls::replay(run, |call| ledger.add(run, call))?;
        ledger.close();
        Ok(ledger)
    }

    pub(crate) fn new(run: &'a Run) -> Self {
        let processes = run.selected_processes();
        let senders: FxHashSet<_> =
            processes.iter().filter_map(|process| process.record.rank).collect();
        let has_all_senders =
            processes.iter().any(|process| process.record.world_size == Some(senders.len() as u32));
        Self { senders, has_all_senders, ..Self::default() }
    }

    pub(crate) fn with_transfers(self) -> Self {
        Self { transfers: Some(Vec::new()), ..self }
    }

    pub(crate) fn take_transfers(&mut self) -> impl Iterator<Item = Transfer> {
        self.transfers.iter_mut().flat_map(|transfers| transfers.drain(..))
    }

    /// Ends the receives that are still under way.
    pub(crate) fn close(&mut self) {
        std::mem::take(&mut self.requests)
            .into_values()
            .for_each(|mut request| self.finish(&mut request, None));
    }

    /// Takes in any call.
    pub(crate) fn add(&mut self, run: &'a Run, call: &Completed<'_>) {
        if run.functions[call.function].set != "mpi" {
            return;
        }
        let (process, (entry, exit)) = (run.threads[call.thread].process, call.values(run));
        let key = (run.processes[process].record.rank, run.functions[call.function].name.as_str());
        self.calls.entry(key).or_default().0.add(call);
        // A call that was seen only in part may have failed, or may never finish.
        if exit.number("error").is_some_and(|error| error != 0)
            || (call.is_partial && (entry.is_missing() || exit.is_missing()))
        {
            return;
        }
        if entry.has("to") {
            self.first_message.get_or_insert(call.start);
        }
        let peer = |name| entry.has(name).then(|| entry.number(name));
        let mut request = Request {
            key,
            communicator: call.ticket(run, "communicator"),
            sends: (entry.has("count") || entry.has("size")).then(|| sent_bytes(&entry)),
            to: peer("to"),
            from: peer("from"),
            tag: entry.number("tag"),
            from_tag: entry.number("from_tag"),
            receiving: None,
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
        let mut statuses: Vec<_> = statuses.collect();
        // MPI_Waitall completes every request, whether or not it has statuses to fill in.
        if statuses.is_empty() && exit.has("completes_all") {
            statuses.resize(handles.len(), *exit);
        }
        for (position, status) in statuses.into_iter().enumerate() {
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
        self.receives += 1;
        request.receiving = request.from.map(|_| self.receives);
        let posted = request.receiving.zip(request.channel_from(None, None));
        self.note(|| posted.map(|(serial, channel)| Transfer::Posted(serial, channel)));
        // A send to MPI_PROC_NULL does nothing.
        let Some(bytes) = request.sends.filter(|_| request.to.flatten().is_none_or(|to| to >= 0))
        else {
            return;
        };
        self.calls.entry(request.key).or_default().1.add(bytes);
        if let Some(to) = request.to {
            let (sender, receiver) = (request.key.0, world_rank(request.communicator, to));
            self.message(sender, receiver, bytes);
            self.note(|| request.channel(sender, receiver, request.tag).map(Transfer::Sent));
        }
    }

    /// Ends a receive, if one is under way.
    fn finish(&mut self, request: &mut Request<'a>, status: Option<&Values<'_>>) {
        let Some(serial) = request.receiving.take() else { return };
        let (source, cancelled) = status
            .map_or((None, None), |status| (status.number("source"), status.size("cancelled")));
        if source.is_some_and(|source| source < 0) || cancelled.is_some_and(|word| word & 1 == 1) {
            return;
        }
        self.note(|| {
            let received = |status: &Values<'_>| {
                Transfer::Received(
                    serial,
                    request.channel_from(source, status.number("source_tag")),
                )
            };
            Some(status.map_or(Transfer::Forgotten(serial), received))
        });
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

    fn note(&mut self, transfer: impl FnOnce() -> Option<Transfer>) {
        if let Some(transfers) = &mut self.transfers {
            transfers.extend(transfer());
        }
    }

    fn message(&mut self, from: Option<u32>, to: Option<u32>, bytes: Option<u64>) {
        let Some(pair) = from.zip(to) else { return self.unplaced += 1 };
        let (messages, total) = self.pairs.entry(pair).or_default();
        *messages += 1;
        self.tiny_messages += u64::from(bytes.is_some_and(|bytes| bytes <= TINY_BYTES));
        total.add(bytes);
    }
}

impl Request<'_> {
    /// That of its receive, given what a status says.
    fn channel_from(&self, source: Option<i64>, tag: Option<i64>) -> Option<Channel> {
        self.channel(
            world_rank(self.communicator, source.or(self.from.flatten())),
            self.key.0,
            tag.or(self.from_tag),
        )
    }

    fn channel(&self, from: Option<u32>, to: Option<u32>, tag: Option<i64>) -> Option<Channel> {
        // A hash of all ranks would take too long, and a few tell most communicators apart.
        let ranks = &self.communicator?.world_ranks;
        let group =
            FxBuildHasher.hash_one((ranks.len(), ranks.first(), ranks.get(1), ranks.last()));
        Some((from?, to?, tag.filter(|&tag| tag >= 0)?, group))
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
