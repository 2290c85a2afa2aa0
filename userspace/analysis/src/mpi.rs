//! What MPI calls mean: how much data each moved, and between which ranks.
//!
//! The names of the values are those of `probes/mpi.toml`.

mod bytes;
mod coverage;
mod operation;
mod requests;
mod role;
mod totals;
mod transfer;

use rustc_hash::FxHashSet;

use crate::calls::{self, Completed, Values};
use crate::{Error, Run};
pub(crate) use coverage::{Coverage, Missing};
use operation::Operation;
use requests::{Call, Requests};
use role::Role;
pub(crate) use totals::Totals;
pub(crate) use transfer::{Address, Communicator, Direction, Moment, Rank, Transfer};

/// A message of this size costs little more than an empty one.
pub(crate) const TINY_BYTES: u64 = 1024;

/// A rank, and the name of an MPI function.
type Key<'a> = (Rank, &'a str);

/// A run's MPI calls. It follows all of them, since a request can be older than the selected time.
pub(crate) struct Ledger<'a> {
    run: &'a Run,
    totals: Totals<'a>,
    /// For each thread, the selected time that it spent in traced MPI calls, if it made any.
    pub(crate) traced_s: Vec<Option<f64>>,
    /// For each function.
    roles: Vec<Option<Role>>,
    /// For each process.
    requests: Vec<Requests<'a>>,
    /// The rows that have calls which move data, and were seen only in part.
    partial_rows: FxHashSet<Key<'a>>,
    /// The position in the replay of the next call.
    position: u32,
}

impl<'a> std::ops::Deref for Ledger<'a> {
    type Target = Totals<'a>;

    fn deref(&self) -> &Totals<'a> {
        &self.totals
    }
}

impl<'a> Ledger<'a> {
    pub(crate) fn of(run: &'a Run) -> Result<Self, Error> {
        let mut ledger = Self::new(run)?;
        calls::replay_unfiltered(run, |call, _| ledger.add(call))?;
        ledger.close();
        Ok(ledger)
    }

    pub(crate) fn new(run: &'a Run) -> Result<Self, Error> {
        let roles: Vec<_> = run.functions.iter().map(Role::of).collect();
        Ok(Self {
            run,
            totals: Totals::new(run),
            traced_s: vec![None; run.threads.len()],
            requests: Coverage::of_each(run, &roles)?.into_iter().map(Requests::new).collect(),
            roles,
            partial_rows: FxHashSet::default(),
            position: 0,
        })
    }

    pub(crate) fn with_transfers(mut self) -> Self {
        self.totals.transfers = Some(Vec::new());
        self
    }

    /// The sends and receives that have ended since the last call of this.
    pub(crate) fn take_transfers(&mut self) -> impl Iterator<Item = Transfer> {
        self.totals.transfers.iter_mut().flat_map(|transfers| transfers.drain(..))
    }

    pub(crate) fn coverage(&self, process: usize) -> &Coverage {
        &self.requests[process].coverage
    }

    /// Takes in the next call of [`calls::replay_unfiltered`], whatever its function.
    pub(crate) fn add(&mut self, call: &Completed<'_>) {
        let (run, position) = (self.run, self.position);
        self.position = position.wrapping_add(1);
        let Some(role) = self.roles[call.function] else { return };
        let (function, process) = (&run.functions[call.function], run.process_of(call.thread));
        let key = ((process.world, process.record.rank), function.name.as_str());
        let selected = call.selected(run);
        if let Some(selected) = &selected {
            self.totals.calls.entry(key).or_default().0.add(selected);
            *self.traced_s[call.thread].get_or_insert_default() += selected.seconds();
        }
        let requests = &mut self.requests[run.threads[call.thread].process];
        requests.coverage.has_calls = true;
        let (entry, exit) = call.values(run);
        let moment =
            Moment { start: call.start, end: call.end, thread: call.thread as u32, call: position };
        // Across lost events, the values at an exit may be those of a later call.
        let is_whole = !call.is_partial || (!entry.is_missing() && exit.names().next().is_none());
        match role {
            Role::Init => requests.coverage.initialized = Some(call.end),
            Role::Finalize => requests.coverage.finalized = Some(call.start),
            Role::Operation | Role::MatchedProbe => {
                let moves_data = role::moves_data(function);
                let operation = Operation::of(&entry, call.ticket(run, "communicator"), moves_data);
                if is_whole {
                    requests.make(&Call { key, moment, entry, exit }, operation, &mut self.totals);
                } else {
                    self.totals.add_unfinished(key.0, &operation, moment);
                    self.partial_rows.extend((moves_data && selected.is_some()).then_some(key));
                }
            }
            _ if is_whole => {
                requests.follow(role, &Call { key, moment, entry, exit }, &mut self.totals)
            }
            // Open MPI's MPI_Start ends in a jump through a pointer, so its first exits are not seen.
            Role::Start | Role::Cancel | Role::Free if !entry.is_missing() => {
                let exit = Values::new(None, &[], &run.node_of(call.thread).tickets);
                requests.follow(role, &Call { key, moment, entry, exit }, &mut self.totals)
            }
            Role::Start => self.totals.add_unknown_starts(key, moment, 1),
            _ => {}
        }
    }

    /// Ends the operations that are still under way.
    pub(crate) fn close(&mut self) {
        self.requests.iter_mut().for_each(|requests| requests.close(&mut self.totals));
        for key in self.partial_rows.drain() {
            let (calls, bytes) = self.totals.calls.entry(key).or_default();
            if calls.partial == calls.count {
                bytes.add(None);
            }
        }
    }
}
