//! The thread that works out opaque handles, by running their library's accessors on a copy.

mod accessors;
mod arrays;
mod live;

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use bprof_recording::{ModuleId, Ticket};
use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::FxHashSet;

use crate::ProbeSet;
use crate::bpf::types::{self, handle_state, value_type};
use crate::bpf::{Bpf, RankArray, bytes_of, from_bytes};
use crate::sink::Sink;
use crate::target::Image;
use crate::texts::text_ticket;
use accessors::Library;
use arrays::Communicators;
use live::{Linkage, Live};

/// A size this near its handle is a field of the object that the handle points at.
const MAX_FIELD_OFFSET: u64 = 4096;

/// Work for the thread.
pub(crate) enum Resolving {
    /// A process has got probes on this MPI library.
    Library(Arc<Image>, ModuleId),
    /// A thread has used a handle for the first time.
    Handle(Arc<Image>, types::handle_event),
    /// A thread has used a communicator again, or for the first time, before it was read.
    Array(Box<RankArray>),
}

/// Works until the channel closes.
pub(crate) fn run_resolver(work: Receiver<Resolving>, bpf: &Bpf, sink: &Sink, sets: &[ProbeSet]) {
    let linkage = Linkage::default();
    let mut prepared = FxHashSet::default();
    let mut communicators = Communicators::default();
    for item in work {
        let (image, module) = match &item {
            Resolving::Library(image, module) => (image, *module),
            Resolving::Handle(image, event) => (image, ModuleId(event.file)),
            Resolving::Array(array) => {
                sink.lock().records().tickets.extend(communicators.evaluate(array));
                continue;
            }
        };
        let space = image.space.lock().clone();
        let process =
            space.as_deref().map(|space| Live { pid: image.pid, space, linkage: &linkage });
        let library = process.as_ref().and_then(|process| Library::new(process, module));
        // With the offset known early, no call has to ask.
        if !prepared.contains(&module)
            && let Some((handle, address)) =
                library.as_ref().and_then(Library::predefined_size_address)
            && let Some(offset) =
                address.checked_sub(handle).filter(|&offset| offset < MAX_FIELD_OFFSET)
        {
            bpf.maps()
                .size_offsets
                .update(&module.0.to_ne_bytes(), &offset.to_ne_bytes(), MapFlags::ANY)
                .ok();
            prepared.insert(module);
        }
        if let Resolving::Handle(_, event) = item {
            let known = library.and_then(|library| resolve(&library, &event, bpf, sink, sets));
            if let Some(known) =
                known.filter(|known| known.state == handle_state::HANDLE_RESOLVED.0)
            {
                communicators.remember(known.ticket, (known.size as u32, known.rank as u32));
            }
        }
    }
}

/// Records what a handle is, and tells the kernel. Gives what it told.
fn resolve(
    library: &Library<'_>,
    event: &types::handle_event,
    bpf: &Bpf,
    sink: &Sink,
    sets: &[ProbeSet],
) -> Option<types::handle> {
    let mut known = types::handle {
        ticket: event.ticket,
        state: handle_state::HANDLE_UNREADABLE.0,
        ..Default::default()
    };
    let mut ticket = Ticket { id: event.ticket, ..Ticket::default() };
    if event.key.r#type == value_type::VALUE_NAMED.0 {
        let mut accessors = sets.iter().filter_map(|set| set.name_accessor.as_deref());
        let name = accessors.find_map(|accessor| library.name(accessor, event.key.handle))?;
        ticket = text_ticket(event.ticket, &name);
    } else if event.key.r#type == value_type::VALUE_DATATYPE.0 {
        let (size, address) = library.datatype(event.key.handle)?;
        (ticket.size, known.size_address) = (Some(size), address.unwrap_or(0));
    } else {
        ticket.is_world = library.world() == event.key.handle;
        if let Some((size, rank)) = library.size_and_rank(event.key.handle) {
            (ticket.size, known.size, known.rank, known.state) =
                (Some(size.into()), size as i32, rank as i32, handle_state::HANDLE_RESOLVED.0);
            ticket.world_ranks = (!ticket.is_world)
                .then(|| library.world_ranks(event.key.handle, size))
                .flatten()
                .unwrap_or_default();
        }
    }
    // If the handle was freed while we read it, what we read may be another object's.
    let (map, key) = (&bpf.maps().handles, bytes_of(&event.key));
    let current = map
        .lookup(key, MapFlags::ANY)
        .ok()
        .flatten()
        .and_then(|bytes| from_bytes::<types::handle>(&bytes));
    current.filter(|current| current.ticket == event.ticket)?;
    map.update(key, bytes_of(&known), MapFlags::EXIST).ok()?;
    sink.lock().records().tickets.push(ticket);
    Some(known)
}
