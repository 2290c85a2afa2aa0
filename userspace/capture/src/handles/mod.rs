//! The thread that answers the kernel's questions. It works out opaque handles, by running their
//! library's accessors on a copy, and it tells which new libraries are runtimes.

mod accessors;
mod arrays;
mod communicators;
mod contexts;
mod live;

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use bprof_binary::Binary;
use bprof_recording::{ModuleId, Ticket};
use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::FxHashSet;

use crate::ProbeSet;
use crate::bpf::types::{self, handle_state, value_type};
use crate::bpf::{Bpf, RankArray, bytes_of, from_bytes};
use crate::files::open_descriptor;
use crate::sink::Sink;
use crate::target::Image;
use crate::texts::text_ticket;
use accessors::Library;
use arrays::Communicators;
use contexts::Layouts;
use live::{Linkage, Live};

/// A size this near its handle is a field of the object that the handle points at.
const MAX_FIELD_OFFSET: u64 = 4096;

/// Work for the thread.
pub(crate) enum Resolving {
    /// A process has got probes on this MPI library.
    Library(Arc<Image>, ModuleId),
    /// A thread has used a handle for the first time, or is mapping a file that is new.
    Handle(Arc<Image>, types::handle_event),
    /// A thread has used a communicator again, or for the first time, before it was read.
    Array(Box<RankArray>),
}

struct Resolver<'a> {
    bpf: &'a Bpf,
    sink: &'a Sink,
    sets: &'a [ProbeSet],
    /// The libraries for which the kernel knows where a datatype has its size.
    prepared: FxHashSet<ModuleId>,
    communicators: Communicators,
    layouts: Layouts,
}

/// Works until the channel closes.
pub(crate) fn run_resolver(work: Receiver<Resolving>, bpf: &Bpf, sink: &Sink, sets: &[ProbeSet]) {
    let linkage = Linkage::default();
    let (prepared, communicators, layouts) = Default::default();
    let mut resolver = Resolver { bpf, sink, sets, prepared, communicators, layouts };
    for item in work {
        let (image, module, question) = match item {
            Resolving::Library(image, module) => (image, module, None),
            Resolving::Handle(_, event) if event.key.r#type == value_type::VALUE_LIBRARY.0 => {
                resolver.judge_library(event.header.tid, event.key.handle);
                continue;
            }
            Resolving::Handle(image, event) => (image, ModuleId(event.file), Some(event)),
            Resolving::Array(array) => {
                sink.lock().records().tickets.extend(resolver.communicators.evaluate(&array));
                continue;
            }
        };
        let space = image.space.lock().clone();
        let process =
            space.as_deref().map(|space| Live { pid: image.pid, space, linkage: &linkage });
        let library = process.as_ref().and_then(|process| Library::new(process, module));
        library.iter().for_each(|library| _ = resolver.prepare(library));
        question.inspect(|event| resolver.answer(library.as_ref(), event));
    }
}

impl Resolver<'_> {
    /// Tells the kernel whether to pause for the file that thread `tid` is mapping, and lets it go on.
    fn judge_library(&self, tid: u32, descriptor: u64) {
        if let Some(binary) = open_descriptor(tid, descriptor).and_then(|it| Binary::open(it).ok())
        {
            self.bpf.set_interest(binary.file(), ProbeSet::interest_by_exports(self.sets, &binary));
        }
        self.bpf.release(tid, false);
    }

    /// With the offset of a datatype's size known early, no call has to ask.
    fn prepare(&mut self, library: &Library<'_>) -> Option<()> {
        let module = Some(library.module.id).filter(|module| !self.prepared.contains(module))?;
        let (handle, address) = library.predefined_size_address()?;
        let offset = address.checked_sub(handle).filter(|&offset| offset < MAX_FIELD_OFFSET)?;
        self.prepared.insert(module);
        let offsets = &self.bpf.maps().size_offsets;
        offsets.update(&module.0.to_ne_bytes(), &offset.to_ne_bytes(), MapFlags::ANY).ok()
    }

    /// Records what a handle is, and tells the kernel. A thread may be waiting, so a failure is told too.
    fn answer(&mut self, library: Option<&Library<'_>>, event: &types::handle_event) {
        let (maps, id) = (self.bpf.maps(), event.ticket);
        // A question is asked again if its answer is slow to come.
        if matches!(maps.answers.lookup(&id.to_ne_bytes(), MapFlags::ANY), Ok(Some(_))) {
            return;
        }
        let is_alive = || {
            let question = maps.handles.lookup(bytes_of(&event.key), MapFlags::ANY).ok().flatten();
            let question = question.and_then(|bytes| from_bytes::<types::question>(&bytes));
            question.is_some_and(|question| question.ticket == id)
        };
        let library = library.filter(|_| is_alive());
        // If the handle was freed meanwhile, what we read may be another object's.
        let read = library.and_then(|it| self.read(it, &event.key)).filter(|_| is_alive());
        let known = read.as_ref().map(|&(_, known)| known).unwrap_or_default();
        maps.answers.update(&id.to_ne_bytes(), bytes_of(&known), MapFlags::ANY).ok();
        if let Some((ticket, _)) = read {
            if ticket.local_size.is_some() {
                self.communicators.remember(id, known);
            }
            self.sink.lock().records().tickets.push(Ticket { id, ..ticket });
        }
    }

    fn read(
        &mut self,
        library: &Library<'_>,
        key: &types::handle_key,
    ) -> Option<(Ticket, types::handle)> {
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
                    size: size.try_into().unwrap_or(0),
                    ..resolved
                };
                Some((Ticket { size: Some(size), ..Ticket::default() }, known))
            }
            _ => library.communicator(key.handle, &mut self.layouts),
        }
    }
}
