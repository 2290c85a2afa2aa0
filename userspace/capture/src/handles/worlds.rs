//! Keeps each process's MPI_COMM_WORLD, so that snapshots can be read after MPI_Finalize.

use std::sync::Arc;

use libbpf_rs::{MapCore, MapFlags};

use super::Resolver;
use super::accessors::Library;
use super::live::{Live, Pages};
use crate::bpf::types::{self, value_type};
use crate::bpf::{bytes_of, from_bytes};
use crate::target::Image;

impl Resolver<'_> {
    /// Tells the kernel what it is to copy, and keeps the world once there is one.
    pub(super) fn prepare_process(
        &mut self,
        image: &Arc<Image>,
        process: Live<'_>,
        library: &Library<'_>,
        address_space: u64,
    ) {
        if self.worlds.contains_key(&address_space) {
            // The kernel may have begun a copy just before it was told that none is needed.
            self.queue.take_variables(address_space, 0);
            return;
        }
        self.ask_for_copies(process, library, address_space);
        let (wanted, key) = (&self.bpf.maps().wanted_variables, address_space.to_ne_bytes());
        let mut world = self.read_world(process, library, Pages::default());
        // If the kernel has sent a copy by now, MPI_Finalize may have changed what we have just read.
        let request = wanted.lookup(&key, MapFlags::ANY).ok().flatten();
        let request = request.and_then(|bytes| from_bytes::<types::wanted_variables>(&bytes));
        if let Some(sent) = request.map(|it| it.sent).filter(|&sent| sent > 0) {
            wanted.delete(&key).ok();
            let copy = self.queue.take_variables(address_space, sent as usize);
            world = self.read_world(process, library, copy).or(world);
        }
        if let Some(pages) = world {
            wanted.delete(&key).ok();
            self.worlds.retain(|_, (image, _)| image.strong_count() > 0);
            self.worlds.insert(address_space, (Arc::downgrade(image), pages));
        }
    }

    /// Tells the kernel where MPICH has its objects and its variables.
    fn ask_for_copies(&self, process: Live<'_>, library: &Library<'_>, address_space: u64) {
        let maps = self.bpf.maps();
        for kind in [value_type::VALUE_COMMUNICATOR, value_type::VALUE_DATATYPE] {
            let key = types::handle_key { address_space, r#type: kind.0, ..Default::default() };
            if !matches!(maps.pools.lookup(bytes_of(&key), MapFlags::ANY), Ok(None)) {
                continue;
            }
            let Some(pool) = library.pool(kind) else { continue };
            maps.pools.update(bytes_of(&key), bytes_of(&pool), MapFlags::ANY).ok();
            if kind == value_type::VALUE_COMMUNICATOR
                && let Some((start, pages)) = process.variables(library.module)
            {
                let request = types::wanted_variables { start, pages, sent: 0 };
                let key = address_space.to_ne_bytes();
                maps.wanted_variables.update(&key, bytes_of(&request), MapFlags::ANY).ok();
                // BPF can copy only pages that have been touched.
                process.read_variables(library.module);
            }
        }
    }

    /// Adds to `pages` those that the world is read from, and the library's variables.
    fn read_world(
        &mut self,
        process: Live<'_>,
        library: &Library<'_>,
        pages: Pages,
    ) -> Option<Pages> {
        let keeping = Live { kept: Some(&pages), ..process };
        Library::new(&keeping, library.module.id)?.read_world(&mut self.layouts)?;
        keeping.read_variables(library.module);
        Some(pages)
    }
}
