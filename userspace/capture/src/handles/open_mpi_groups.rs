//! Translates the ranks of an Open MPI group by its table of members.
//!
//! `MPI_Group_translate_ranks` searches the world for each rank. Interpreted, that takes seconds for the
//! communicators of a full node.

use bprof_binary::x86::Machine;
use rustc_hash::FxHashMap;

/// Where an `ompi_group_t` has `grp_proc_count` and `grp_proc_pointers`, unless it is of a debug build.
const COUNT_OFFSET: u64 = 16;
const TABLE_OFFSET: u64 = 32;

/// The rank in the world of each word that stands for a process.
pub(super) struct WorldMembers(FxHashMap<u64, i32>);

impl WorldMembers {
    pub(super) fn read(machine: &mut Machine<'_>, group: u64, size: u32) -> Option<Self> {
        Some(Self(members(machine, group, size)?.into_iter().zip(0..).collect()))
    }

    /// It fails if a process is there by its name in one group, and by a pointer in the other.
    pub(super) fn ranks_of(
        &self,
        machine: &mut Machine<'_>,
        group: u64,
        size: u32,
    ) -> Option<Vec<i32>> {
        members(machine, group, size)?.iter().map(|member| self.0.get(member).copied()).collect()
    }
}

fn members(machine: &mut Machine<'_>, group: u64, size: u32) -> Option<Vec<u64>> {
    (machine.load(group.checked_add(COUNT_OFFSET)?, 4)? == size.into()).then_some(())?;
    let table = machine.load(group.checked_add(TABLE_OFFSET)?, 8)?;
    (0..size.into()).map(|rank: u64| machine.load(table.checked_add(8 * rank)?, 8)).collect()
}
