//! Finds a communicator's context id, which its messages carry and its duplicates do not share.
//!
//! No MPI function returns it. Every implementation keeps it just before the rank, though, and
//! `MPI_Comm_rank` shows where that is.

use std::hash::BuildHasher;

use bprof_binary::x86::Machine;
use bprof_recording::ModuleId;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::accessors::Library;

/// Where a communicator has its ids.
#[derive(Clone, Copy)]
struct Layout {
    /// How many bytes before the rank the id for sending and the id for receiving begin.
    before_rank: [u64; 2],
    bytes: usize,
}

const OPEN_MPI: &[Layout] = &[
    // From version 5 on, the number before the rank may differ from process to process.
    Layout { before_rank: [52, 52], bytes: 16 },
    Layout { before_rank: [4, 4], bytes: 4 },
];
const MPICH: &[Layout] = &[
    // Up to version 4, with ids of 16 bits and of 32, the remote group's size lies between.
    Layout { before_rank: [8, 6], bytes: 2 },
    Layout { before_rank: [12, 8], bytes: 4 },
    Layout { before_rank: [8, 4], bytes: 4 },
];

impl Layout {
    fn read(self, machine: &mut Machine<'_>, rank_address: u64) -> Option<[u64; 2]> {
        let mut id = |before: u64| {
            let address = rank_address.checked_sub(before)?;
            let low = machine.load(address, self.bytes.min(8))?;
            let high =
                if self.bytes > 8 { machine.load(address + 8, 8)? } else { return Some(low) };
            Some(if low == 0 { high } else { FxBuildHasher.hash_one((low, high)) })
        };
        Some([id(self.before_rank[0])?, id(self.before_rank[1])?])
    }

    /// The one that gives the known ids: 0 for MPI_COMM_WORLD, and a power of two for MPI_COMM_SELF.
    fn of(library: &Library<'_>) -> Option<Self> {
        let rank_address = |handle| library.field("PMPI_Comm_rank", handle, 4)?.1;
        let [world, alone] = library.predefined_communicators()?.map(rank_address);
        let (world, alone, machine) = (world?, alone?, &mut library.machine());
        let candidates = if library.is_open_mpi() { OPEN_MPI } else { MPICH };
        candidates.iter().copied().find(|layout| {
            let is_selfs = |[send, receive]: [u64; 2]| send == receive && send.is_power_of_two();
            layout.read(machine, world) == Some([0, 0])
                && layout.read(machine, alone).is_some_and(is_selfs)
        })
    }
}

/// The layout of each library for which one was found.
#[derive(Default)]
pub(super) struct Layouts(FxHashMap<ModuleId, Layout>);

impl Layouts {
    /// The ids for sending and for receiving of the communicator that has its rank at `rank_address`.
    pub(super) fn contexts(
        &mut self,
        library: &Library<'_>,
        machine: &mut Machine<'_>,
        rank_address: u64,
    ) -> Option<[u64; 2]> {
        let layout = self
            .0
            .get(&library.module.id)
            .copied()
            .or_else(|| Layout::of(&library.with_snapshot(&[])))?;
        self.0.insert(library.module.id, layout);
        layout.read(machine, rank_address)
    }
}
