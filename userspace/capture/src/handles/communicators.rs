//! Reads an MPI communicator: its groups, its topology, and this process's place in it.

use std::ops::Range;

use bprof_binary::x86::Machine;
use bprof_recording::Ticket;

use super::accessors::{Abi, Library};
use super::contexts::Layouts;
use super::open_mpi_groups::WorldMembers;
use crate::bpf::types::{self, handle_state};

/// More than a process frees while one of its snapshots waits to be read.
const RECENTLY_FREED_GROUPS: u32 = 20;
const MAX_RANKS: u64 = 1 << 20;
/// Each has two neighbours, and each neighbour a bit.
const MAX_DIMENSIONS: u64 = 32;

/// The ranks that a process sends to in a neighbourhood collective.
struct Neighbours {
    count: u32,
    /// A bit for each that is MPI_PROC_NULL.
    null: u64,
}

impl Library<'_> {
    /// MPI_COMM_WORLD and MPI_COMM_SELF.
    pub(super) fn predefined_communicators(&self) -> Option<[u64; 2]> {
        Some(match self.abi() {
            Abi::OpenMpi => [
                self.open_mpi_variable("ompi_mpi_comm_world")?,
                self.open_mpi_variable("ompi_mpi_comm_self")?,
            ],
            Abi::Mpich => [0x4400_0000, 0x4400_0001],
            Abi::Standard => [0x101, 0x102],
        })
    }

    /// What the recording and the kernel are to know of a communicator.
    pub(super) fn communicator(
        &self,
        handle: u64,
        layouts: &mut Layouts,
    ) -> Option<(Ticket, types::handle)> {
        let [world, _] = self.predefined_communicators()?;
        let is_world = handle == world;
        let read = self.read_communicator(handle, (!is_world).then_some(world), layouts);
        // The world's ranks need no reading, so its messages are placed even after its process has gone.
        let (ticket, known) = read.or_else(|| is_world.then(Default::default))?;
        Some((Ticket { is_world, ..ticket }, known))
    }

    /// Reads all that the reading of another communicator needs of the world.
    pub(super) fn read_world(&self, layouts: &mut Layouts) -> Option<()> {
        let [world, alone] = self.predefined_communicators()?;
        let (ticket, _) = self.read_communicator(alone, Some(world), layouts)?;
        (!ticket.world_ranks.is_empty()).then_some(())
    }

    /// Its peers are given as ranks of `world`, if there is one.
    fn read_communicator(
        &self,
        handle: u64,
        world: Option<u64>,
        layouts: &mut Layouts,
    ) -> Option<(Ticket, types::handle)> {
        let machine = &mut self.machine();
        let is_inter = self.ask(machine, "PMPI_Comm_test_inter", &[handle])? != 0;
        let local_size = self.count(machine, "PMPI_Comm_size", &[handle])?;
        let (size, group) = if is_inter {
            (self.count(machine, "PMPI_Comm_remote_size", &[handle])?, "PMPI_Comm_remote_group")
        } else {
            (local_size, "PMPI_Comm_group")
        };
        let (rank, rank_address) = self.field("PMPI_Comm_rank", handle, 4)?;
        let contexts = rank_address.and_then(|address| layouts.contexts(self, machine, address));
        let world_ranks = world.and_then(|world| self.world_ranks(group, handle, size, world));
        // MPI_Finalize takes the world apart, and what is read meanwhile must not pass.
        let world_ranks = world_ranks.filter(|ranks| {
            let live = self.with_snapshot(&[]);
            let own =
                world.and_then(|world| live.ask(&mut live.machine(), "PMPI_Comm_rank", &[world]));
            own.is_some_and(|own| is_inter || ranks.get(rank as usize) == Some(&(own as i32)))
        });
        let neighbours =
            world.filter(|_| !is_inter).and_then(|_| self.neighbours(machine, handle, rank));
        let ticket = Ticket {
            size: Some(size.into()),
            world_ranks: world_ranks.unwrap_or_default(),
            context: contexts.map(|[send, _]| send),
            receive_context: contexts.map(|[_, receive]| receive),
            local_size: Some(local_size),
            is_inter,
            neighbours: neighbours.as_ref().map(|it| it.count - it.null.count_ones()),
            ..Ticket::default()
        };
        let known = types::handle {
            state: handle_state::HANDLE_RESOLVED.0,
            size: size as i32,
            rank: rank as i32,
            local_size: local_size as i32,
            is_inter: is_inter.into(),
            out_degree: neighbours.as_ref().map_or(-1, |it| it.count as i32),
            null_neighbours: neighbours.map_or(0, |it| it.null),
            ..Default::default()
        };
        Some((ticket, known))
    }

    /// The rank in `world` of each of the `size` members of the group that `accessor` gives.
    fn world_ranks(&self, accessor: &str, handle: u64, size: u32, world: u64) -> Option<Vec<i32>> {
        let machine = &mut self.machine_before_snapshot();
        let mut world_group = self.ask(machine, "PMPI_Comm_group", &[world])?;
        let world_size = self.count(machine, "PMPI_Comm_size", &[world])?;
        let members =
            self.is_open_mpi().then(|| WorldMembers::read(machine, world_group, world_size));
        if !self.snapshot.is_empty() {
            // MPICH may hand out the snapshot's own group, which has been freed since. So those are used up first.
            for _ in 0..if self.is_open_mpi() { 0 } else { RECENTLY_FREED_GROUPS } {
                world_group = self.ask(machine, "PMPI_Comm_group", &[world])?;
            }
            // This shows the machine which memory belongs to the world, and so has outlived the snapshot.
            let last = world_size.checked_sub(1)?;
            self.translate(machine, world_group, last..last + 1, world_group)?;
            self.restore_snapshot(machine);
        }
        let group = self.ask(machine, accessor, &[handle])?;
        // MPICH 5 shares the world's group with its duplicates, and never frees that.
        let may_be_reused = !self.snapshot.is_empty() && !self.is_open_mpi() && group >> 30 > 1;
        (group != world_group || !may_be_reused).then_some(())?;
        // The table's layout is private, so the library must agree on one rank.
        let by_table = members.flatten().and_then(|it| it.ranks_of(machine, group, size));
        let by_table = by_table.filter(|ranks| {
            let nearest = (0..size).min_by_key(|&rank| ranks[rank as usize]).unwrap_or(0);
            let translated = self.translate(machine, group, nearest..nearest + 1, world_group);
            translated.is_some_and(|it| it.first() == ranks.get(nearest as usize))
        });
        by_table.or_else(|| self.translate(machine, group, 0..size, world_group))
    }

    fn translate(
        &self,
        machine: &mut Machine<'_>,
        group: u64,
        ranks: Range<u32>,
        into: u64,
    ) -> Option<Vec<i32>> {
        let count = ranks.len() as u64;
        let (asked, translated) = (machine.allocate(4 * count)?, machine.allocate(4 * count)?);
        (0..)
            .zip(ranks)
            .try_for_each(|(index, rank)| machine.store(asked + 4 * index, 4, rank.into()))?;
        self.call(machine, "PMPI_Group_translate_ranks", &[group, count, asked, into, translated])?;
        (0..count).map(|index| Some(machine.load(translated + 4 * index, 4)? as i32)).collect()
    }

    /// `None` if it has no topology.
    fn neighbours(&self, machine: &mut Machine<'_>, handle: u64, rank: u64) -> Option<Neighbours> {
        let [cartesian, graph, distributed] = match self.abi() {
            Abi::OpenMpi => [1, 2, 3],
            Abi::Mpich => [2, 1, 3],
            Abi::Standard => [211, 212, 213],
        };
        let kind = self.ask(machine, "PMPI_Topo_test", &[handle])?;
        let (first, second) = (machine.allocate(4)?, machine.allocate(4)?);
        let mut null = 0;
        let count = if kind == cartesian {
            let dimensions = self.ask(machine, "PMPI_Cartdim_get", &[handle])?;
            for dimension in 0..Some(dimensions).filter(|&count| count <= MAX_DIMENSIONS)? {
                self.call(machine, "PMPI_Cart_shift", &[handle, dimension, 1, first, second])?;
                for (side, answer) in (0..).zip([first, second]) {
                    // MPI_PROC_NULL is negative in every ABI.
                    null |= machine.load(answer, 4)? >> 31 << (2 * dimension + side);
                }
            }
            2 * dimensions as u32
        } else if kind == graph {
            self.count(machine, "PMPI_Graph_neighbors_count", &[handle, rank])?
        } else if kind == distributed {
            self.ask(machine, "PMPI_Dist_graph_neighbors_count", &[handle, first, second])?;
            machine.load(second, 4).filter(|&count| count <= MAX_RANKS)? as u32
        } else {
            return None;
        };
        Some(Neighbours { count, null })
    }

    /// Asks for a number of ranks.
    fn count(&self, machine: &mut Machine<'_>, name: &str, arguments: &[u64]) -> Option<u32> {
        Some(self.ask(machine, name, arguments).filter(|&count| count <= MAX_RANKS)? as u32)
    }
}
