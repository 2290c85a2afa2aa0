//! Follows each operation from the call that makes it to the one that completes it.

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use super::coverage::Coverage;
use super::operation::{Operation, Status};
use super::role::Role;
use super::transfer::{Address, Direction, Moment};
use super::{Key, Totals};
use crate::calls::Values;

/// In MPICH an error code has its class in these bits. Other libraries return the class itself.
const ERROR_CLASS: i64 = 0x7f;

/// What a later call knows an operation by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Handle {
    Request(i64),
    Message(i64),
    /// The file of a split collective access.
    File(i64),
}

/// An operation, and how far it has got.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request<'a> {
    /// Its bytes count under this call.
    pub(super) key: Key<'a>,
    pub(super) operation: Operation<'a>,
    pub(super) partitioned: Option<u32>,
    /// The call that began it and its serial number, while it is under way.
    pub(super) began: Option<(Moment, u64)>,
    /// Whether `MPI_Cancel` was called on it, which may or may not succeed.
    pub(super) is_cancelling: bool,
    made: Nanos,
    is_persistent: bool,
}

/// A call that was seen whole.
pub(super) struct Call<'a, 'v> {
    pub(super) key: Key<'a>,
    pub(super) moment: Moment,
    pub(super) entry: Values<'v>,
    pub(super) exit: Values<'v>,
}

/// The operations of one process that are under way, or can be started.
#[derive(Default)]
pub(super) struct Requests<'a> {
    pub(super) coverage: Coverage,
    by_handle: FxHashMap<Handle, Request<'a>>,
    /// How many partitioned requests have been set up with each address.
    partitioned: FxHashMap<(Direction, Address), u32>,
    begun: u64,
}

impl<'a> Requests<'a> {
    pub(super) fn new(coverage: Coverage) -> Self {
        Self { coverage, ..Self::default() }
    }

    /// Takes in a call that has an operation of its own.
    pub(super) fn make(
        &mut self,
        call: &Call<'a, '_>,
        operation: Operation<'a>,
        totals: &mut Totals<'a>,
    ) {
        let Call { entry, exit, moment, .. } = call;
        let error = exit.number("error").unwrap_or(0);
        // A message that is too long for its receive has been sent and received all the same.
        let is_truncated = error != 0 && Some(error & ERROR_CLASS) == exit.number("truncated");
        if (error != 0 && !is_truncated) || exit.number("flag") == Some(0) {
            return;
        }
        let mut request = Request {
            key: call.key,
            operation,
            partitioned: entry
                .has("partitions")
                .then(|| self.count_partitioned(call.key, &operation)),
            began: None,
            is_cancelling: false,
            made: moment.end,
            is_persistent: exit.has("persistent"),
        };
        let mut status = Status::of(exit);
        if is_truncated {
            status.bytes = None;
        }
        if let Some(probed) =
            entry.number("message").and_then(|it| self.take(Handle::Message(it), moment, totals))
        {
            request = Request { key: call.key, made: moment.end, ..probed };
            // Every probe of MPI_PROC_NULL gives the same handle.
            if !probed.operation.receives() {
                self.by_handle
                    .extend(entry.number("message").map(|it| (Handle::Message(it), probed)));
            }
        } else if !request.is_persistent {
            self.begin(&mut request, *moment);
        }
        let handle = if exit.has("message") {
            request.operation.learn(&status);
            exit.number("message").map(Handle::Message)
        } else if entry.has("begins_split") {
            entry.number("begins_split").map(Handle::File)
        } else if request.is_persistent || exit.has("request") {
            exit.number("persistent").or(exit.number("request")).map(Handle::Request)
        } else {
            return totals.settle(&request, Some(*moment), &status);
        };
        // If the handle was in use, the completion of its earlier request was not seen.
        let unfollowed =
            handle.map_or(Some(request), |handle| self.by_handle.insert(handle, request));
        unfollowed.iter().for_each(|request| totals.settle(request, None, &Status::default()));
    }

    /// Takes in a call that acts on earlier operations.
    pub(super) fn follow(&mut self, role: Role, call: &Call<'a, '_>, totals: &mut Totals<'a>) {
        let Call { entry, exit, moment, .. } = call;
        if exit.number("error").is_some_and(|error| error != 0) {
            self.coverage.completes_unseen |= role == Role::Complete;
            return;
        }
        let request = |name| entry.number(name).map(Handle::Request);
        match role {
            Role::Start => self.start(call, totals),
            Role::Complete if exit.number("flag") != Some(0) => self.complete_each(call, totals),
            Role::EndSplit => {
                let file = entry.number("ends_split").map(Handle::File);
                file.into_iter()
                    .for_each(|file| self.complete(file, moment, Status::of(exit), totals));
            }
            Role::Cancel => {
                let request = request("cancels").and_then(|handle| self.by_handle.get_mut(&handle));
                request.into_iter().for_each(|request| request.is_cancelling = true);
            }
            Role::Free => {
                let freed = request("frees").and_then(|handle| self.by_handle.remove(&handle));
                freed.iter().for_each(|request| totals.settle(request, None, &Status::default()));
            }
            _ => {}
        }
    }

    /// Ends those that are still under way.
    pub(super) fn close(&mut self, totals: &mut Totals<'a>) {
        self.by_handle
            .drain()
            .for_each(|(_, request)| totals.settle(&request, None, &Status::default()));
    }

    fn begin(&mut self, request: &mut Request<'a>, moment: Moment) {
        self.begun += 1;
        (request.began, request.is_cancelling) = (Some((moment, self.begun)), false);
    }

    fn start(&mut self, call: &Call<'a, '_>, totals: &mut Totals<'a>) {
        // A very long array is read only in part.
        let mut unknown = call
            .entry
            .size("requests")
            .unwrap_or(0)
            .saturating_sub(call.entry.items().count() as u64);
        for values in each_with(&call.entry, "started") {
            let handle = values.number("started").map(Handle::Request);
            let request = handle.and_then(|handle| self.take(handle, &call.moment, totals));
            request.iter().for_each(|request| totals.settle(request, None, &Status::default()));
            match handle.zip(request).filter(|(_, request)| request.is_persistent) {
                Some((handle, mut request)) => {
                    self.begin(&mut request, call.moment);
                    self.by_handle.insert(handle, request);
                }
                None => unknown += 1,
            }
        }
        if unknown > 0 {
            totals.add_unknown_starts(call.key, call.moment, unknown);
        }
    }

    /// Gives each status of a wait or a test to its request.
    fn complete_each(&mut self, call: &Call<'a, '_>, totals: &mut Totals<'a>) {
        let handles: Vec<_> =
            each_with(&call.entry, "request").map(|values| values.number("request")).collect();
        let mut statuses: Vec<_> = each_with(&call.exit, "received").collect();
        // MPI_Waitall completes every request, whether or not it has statuses to fill in.
        if statuses.is_empty() && call.exit.has("completes_all") {
            statuses.resize(handles.len(), call.exit);
        }
        self.coverage.completes_unseen |= handles.is_empty() && !call.exit.has("completes_all");
        for (position, status) in statuses.iter().enumerate() {
            let index = if status.has("index") {
                status.size("index").map(|index| index as usize)
            } else {
                Some(position)
            };
            if let Some(handle) = index.and_then(|index| *handles.get(index)?) {
                self.complete(Handle::Request(handle), &call.moment, Status::of(status), totals);
            }
        }
    }

    fn complete(
        &mut self,
        handle: Handle,
        moment: &Moment,
        mut status: Status,
        totals: &mut Totals<'a>,
    ) {
        let Some(request) = self.take(handle, moment, totals) else { return };
        // MPICH 4.0 does not fill in the status of MPI_Isendrecv.
        if request.operation.sends() && request.operation.receives() {
            status = Status::default();
        }
        if request.operation.contradicts(&status) {
            totals.settle(&request, None, &Status::default());
        } else {
            totals.settle(&request, Some(*moment), &status);
        }
        if request.is_persistent {
            self.by_handle.insert(handle, Request { began: None, ..request });
        }
    }

    /// Removes the request that has a handle. It is given up if the handle may be another's by now.
    fn take(
        &mut self,
        handle: Handle,
        now: &Moment,
        totals: &mut Totals<'a>,
    ) -> Option<Request<'a>> {
        let request = self.by_handle.remove(&handle)?;
        if self.coverage.may_hide_reuse(request.made..now.start, request.is_persistent) {
            totals.settle(&request, None, &Status::default());
            return None;
        }
        Some(request)
    }

    fn count_partitioned(&mut self, (rank, _): Key<'_>, operation: &Operation<'_>) -> u32 {
        let direction = if operation.sends() { Direction::Send } else { Direction::Receive };
        let Some(address) = operation.address(rank, direction) else { return 0 };
        let count = self.partitioned.entry((direction, address)).or_default();
        std::mem::replace(count, count.wrapping_add(1))
    }
}

/// An entry or an exit itself, or else its items, whichever has the value `name`.
fn each_with<'v>(
    values: &Values<'v>,
    name: &'static str,
) -> impl Iterator<Item = Values<'v>> + use<'v> {
    [*values].into_iter().chain(values.items()).filter(move |values| values.has(name))
}
