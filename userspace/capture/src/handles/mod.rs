//! The thread that works out opaque handles, by running their library's accessors on a copy.

mod accessors;
mod arrays;
mod communicators;
mod contexts;
mod live;
mod open_mpi_groups;
mod queue;
mod snapshots;
mod worlds;

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};

use bprof_recording::{ModuleId, Ticket};
use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ProbeSet;
use crate::bpf::types::{self, handle_state, value_type};
use crate::bpf::{Bpf, RankArray, bytes_of, from_bytes};
use crate::sink::Sink;
use crate::target::Image;
use crate::texts::text_ticket;
use accessors::Library;
use arrays::Answers;
use contexts::Layouts;
use live::{Linkage, Live, Pages};
use queue::Queue;
use snapshots::Piece;

/// A size this near its handle is a field of the object that the handle points at.
const MAX_FIELD_OFFSET: u64 = 4096;
/// So many snapshots, and so many arrays, may wait for a question that follows them unless it is lost.
const MAX_WAITING: usize = 256;
/// A larger communicator may take a second to fail, so it gets no second try.
const MAX_RANKS_RETRIED: u64 = 1024;

/// What the recording and the kernel are to know of a handle.
type Reading = (Ticket, types::handle);

/// Work for the thread.
pub(crate) enum Resolving {
    /// A process has got probes on this MPI library.
    Library(Arc<Image>, ModuleId),
    /// A thread has used a handle for the first time, or is starting or ending MPI.
    Handle(Arc<Image>, types::handle_event),
    /// An array that needs handles which were not read yet, or the snapshot for the next question.
    Array(Box<RankArray>),
}

struct Resolver<'a> {
    bpf: &'a Bpf,
    sink: &'a Sink,
    sets: &'a [ProbeSet],
    queue: Queue,
    /// The libraries for which the kernel knows where a datatype has its size.
    prepared: FxHashSet<ModuleId>,
    answers: Answers,
    layouts: Layouts,
    /// By the ticket of their question.
    snapshots: BTreeMap<u32, Vec<Piece>>,
    /// By the last ticket that they need, and their own.
    arrays: BTreeMap<(u32, u32), Box<RankArray>>,
    /// For each address space, its MPI_COMM_WORLD as it was before MPI_Finalize.
    worlds: FxHashMap<u64, (Weak<Image>, Pages)>,
}

/// Works until the channel closes.
pub(crate) fn run_resolver(work: Receiver<Resolving>, bpf: &Bpf, sink: &Sink, sets: &[ProbeSet]) {
    let linkage = Linkage::default();
    let (prepared, answers, layouts, snapshots, arrays, worlds) = Default::default();
    let queue = Queue::new(work);
    let mut resolver =
        Resolver { bpf, sink, sets, queue, prepared, answers, layouts, snapshots, arrays, worlds };
    while let Some(item) = resolver.queue.next() {
        let (image, module, question) = match item {
            Resolving::Library(image, module) => (image, module, None),
            Resolving::Handle(image, event) => (image, ModuleId(event.file), Some(event)),
            Resolving::Array(array) => {
                resolver.take_array(array);
                continue;
            }
        };
        let space = image.space.lock().clone();
        let Some(space) = space.as_deref() else { continue };
        let process = Live { pid: image.pid, space, linkage: &linkage, kept: None };
        let Some(library) = Library::new(&process, module) else { continue };
        resolver.prepare_library(&library);
        if let Some(event) = question {
            if event.key.r#type != value_type::VALUE_NAMED.0 {
                resolver.prepare_process(&image, process, &library, event.key.address_space);
            }
            if event.key.r#type != value_type::VALUE_STARTUP.0 {
                resolver.answer(process, &library, &event);
            }
        }
    }
}

impl Resolver<'_> {
    fn take_array(&mut self, array: Box<RankArray>) {
        let (ticket, kind) = (array.event.header.place, value_type(array.event.value.r#type));
        if matches!(kind, value_type::VALUE_COMMUNICATOR | value_type::VALUE_DATATYPE) {
            self.snapshots.insert(ticket, snapshots::pieces(&array.bytes).unwrap_or_default());
            self.bpf.count_snapshot_as_read();
        } else if let Some(ticket) = self.answers.evaluate(&array) {
            self.sink.lock().records().tickets.push(ticket);
        } else if let Some(needed) = Answers::last_needed(&array) {
            self.arrays.insert((needed, ticket), array);
        }
        if self.snapshots.len() > MAX_WAITING {
            self.snapshots.pop_first();
        }
        if self.arrays.len() > MAX_WAITING {
            self.arrays.pop_first();
        }
    }

    /// With the offset of a datatype's size known early, no call has to ask.
    fn prepare_library(&mut self, library: &Library<'_>) -> Option<()> {
        let module = Some(library.module.id).filter(|module| !self.prepared.contains(module))?;
        let (handle, address) = library.predefined_size_address()?;
        let offset = address.checked_sub(handle).filter(|&offset| offset < MAX_FIELD_OFFSET)?;
        self.prepared.insert(module);
        let offsets = &self.bpf.maps().size_offsets;
        offsets.update(&module.0.to_ne_bytes(), &offset.to_ne_bytes(), MapFlags::ANY).ok()
    }

    /// Records what a handle is, and tells the kernel.
    fn answer(&mut self, process: Live<'_>, library: &Library<'_>, event: &types::handle_event) {
        let (maps, id) = (self.bpf.maps(), event.ticket);
        let snapshot = self.snapshots.remove(&id).unwrap_or_default();
        // A question is asked again if its answer is slow to come.
        if matches!(maps.answers.lookup(&id.to_ne_bytes(), MapFlags::ANY), Ok(Some(_))) {
            return;
        }
        let is_alive = || {
            let question = maps.handles.lookup(bytes_of(&event.key), MapFlags::ANY).ok().flatten();
            let question = question.and_then(|bytes| from_bytes::<types::question>(&bytes));
            question.is_some_and(|question| question.ticket == id)
        };
        // If the handle was freed meanwhile, what we read may be another object's.
        let mut best =
            is_alive().then(|| self.read(library, &event.key)).flatten().filter(|_| is_alive());
        let is_predefined = || {
            event.key.handle < MAX_FIELD_OFFSET
                || library
                    .predefined_communicators()
                    .is_some_and(|both| both.contains(&event.key.handle))
        };
        if !is_whole(&best) && !snapshot.is_empty() {
            best = better(best, self.read(&library.with_snapshot(&snapshot), &event.key));
        }
        // The process may be in MPI_Finalize by now, or gone.
        if !is_whole(&best)
            && (!snapshot.is_empty() || is_predefined())
            && let Some((_, pages)) = self.worlds.get(&event.key.address_space)
        {
            let pages = pages.clone();
            let earlier = Live { kept: Some(&pages), ..process };
            let library = Library::new(&earlier, library.module.id);
            best = better(
                best,
                library.and_then(|it| self.read(&it.with_snapshot(&snapshot), &event.key)),
            );
        }
        let known = best.as_ref().map(|&(_, known)| known).unwrap_or_default();
        maps.answers.update(&id.to_ne_bytes(), bytes_of(&known), MapFlags::ANY).ok();
        if known.state == handle_state::HANDLE_RESOLVED.0 {
            self.answers.remember(id, known);
        }
        let arrays = self.arrays.extract_if((id, 0)..=(id, u32::MAX), |_, _| true);
        let mut tickets: Vec<_> =
            arrays.filter_map(|(_, array)| self.answers.evaluate(&array)).collect();
        tickets.extend(best.map(|(ticket, _)| Ticket { id, ..ticket }));
        self.sink.lock().records().tickets.extend(tickets);
    }

    fn read(&mut self, library: &Library<'_>, key: &types::handle_key) -> Option<Reading> {
        let resolved =
            types::handle { state: handle_state::HANDLE_RESOLVED.0, ..Default::default() };
        match value_type(key.r#type) {
            value_type::VALUE_NAMED => {
                let mut accessors = self.sets.iter().filter_map(|set| set.name_accessor.as_deref());
                let name = accessors.find_map(|accessor| library.name(accessor, key.handle))?;
                Some((text_ticket(0, &name), resolved))
            }
            value_type::VALUE_DATATYPE => {
                let (size, address) = library.datatype(key.handle)?;
                let known = types::handle {
                    size_address: address.unwrap_or(0),
                    size: size.try_into().unwrap_or(-1),
                    ..resolved
                };
                Some((Ticket { size: Some(size), ..Ticket::default() }, known))
            }
            _ => library.communicator(key.handle, &mut self.layouts),
        }
    }
}

/// Whether another way of reading the handle could tell no more.
fn is_whole(reading: &Option<Reading>) -> bool {
    reading.as_ref().is_some_and(|(ticket, known)| {
        let has_members =
            ticket.local_size.is_none() || ticket.is_world || !ticket.world_ranks.is_empty();
        known.state == handle_state::HANDLE_RESOLVED.0
            && (has_members || ticket.size > Some(MAX_RANKS_RETRIED))
    })
}

fn better(first: Option<Reading>, second: Option<Reading>) -> Option<Reading> {
    if is_whole(&second) { second } else { first.or(second) }
}
