//! The copies that the kernel makes of a handle's object, and where it finds MPICH's objects for them.

use super::accessors::{Abi, Library};
use crate::bpf::types::{self, limits, value_type};

/// An address, and the bytes that were there.
pub(super) type Piece = (u64, Vec<u8>);

/// The sizes of the start of a `struct snapshot`, and of a `struct piece`.
const HEADER_BYTES: usize = 16;
const PIECE_BYTES: usize = 16;
/// MPICH's state between MPI_Init and MPI_Finalize.
const INITIALIZED: u64 = 2;

/// Takes a `struct snapshot` apart.
pub(super) fn pieces(snapshot: &[u8]) -> Option<Vec<Piece>> {
    let table_end = HEADER_BYTES + PIECE_BYTES * limits::SNAPSHOT_PIECES.0 as usize;
    let (count, (table, bytes)) =
        (u32::from_ne_bytes(*snapshot.first_chunk()?), snapshot.split_at_checked(table_end)?);
    let piece = |entry: &[u8; PIECE_BYTES]| {
        let entry = u128::from_le_bytes(*entry);
        let (address, start, len) = (entry as u64, (entry >> 64) as u32, (entry >> 96) as u32);
        Some((address, bytes.get(start as usize..)?.get(..len as usize)?.to_vec()))
    };
    table[HEADER_BYTES..].as_chunks().0.iter().take(count as usize).map(piece).collect()
}

impl Library<'_> {
    /// The pool that holds the objects behind MPICH's handles of one type. It can be found before MPI_Init.
    pub(super) fn pool(&self, of: value_type) -> Option<types::pool> {
        (!self.is_open_mpi()).then_some(())?;
        let has_pointers = matches!(self.abi(), Abi::Standard);
        let (accessor, kind) = match of {
            value_type::VALUE_DATATYPE => ("PMPI_Type_size", 3),
            _ => ("PMPI_Comm_rank", 1),
        };
        // An accessor that gets a handle in the last possible block compares its kind with the pool's, and then
        // its block with the number of those. The size and the first array follow the kind.
        let run = |state: Option<u64>| {
            let mut machine = self.machine();
            state.and_then(|address| machine.store(address, 4, INITIALIZED));
            let handle = 0xc3ff_f000 | kind << 26;
            let object = machine.allocate(8).filter(|_| has_pointers);
            object.and_then(|object| machine.store(object, 4, handle));
            self.ask(&mut machine, accessor, &[object.unwrap_or(handle)]);
            let reads = machine.integers_read(4);
            let pool = reads.windows(2).find_map(|pair| {
                let (kind_at, block_count_at) = (pair[0], pair[1]);
                (kind_at.checked_sub(block_count_at)? <= 16 && machine.load(kind_at, 4)? == kind)
                    .then_some(())?;
                Some(types::pool {
                    object_size: machine.load(kind_at + 4, 4)?,
                    direct: machine.load((kind_at + 8).next_multiple_of(8), 8)?,
                    blocks_at: block_count_at - 8,
                    has_pointers: has_pointers.into(),
                })
            });
            (pool, reads)
        };
        // Before MPI_Init, one of the first variables that it reads makes it give up.
        let (pool, reads) = run(None);
        pool.or_else(|| reads.into_iter().take(4).find_map(|state| run(Some(state)).0))
    }
}
