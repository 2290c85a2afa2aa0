//! Pieces of a process's memory as they were earlier, which take the place of what is there now.

use std::collections::BTreeSet;

pub(super) struct Snapshot<'a> {
    pieces: &'a [(u64, Vec<u8>)],
    reach: u64,
    /// The words that have been read from the pieces.
    pointers: BTreeSet<u64>,
}

impl<'a> Snapshot<'a> {
    pub(super) fn new(pieces: &'a [(u64, Vec<u8>)], reach: u64) -> Self {
        Self { pieces, reach, pointers: BTreeSet::new() }
    }

    /// Writes the pieces into the page at `start`. Returns whether any is there.
    pub(super) fn apply(&self, start: u64, page: &mut [u8]) -> bool {
        let mut is_touched = false;
        for (address, bytes) in self.pieces {
            let from = bytes.get(start.saturating_sub(*address) as usize..).unwrap_or_default();
            let to = page.get_mut(address.saturating_sub(start) as usize..).unwrap_or_default();
            let len = from.len().min(to.len());
            to[..len].copy_from_slice(&from[..len]);
            is_touched |= len > 0;
        }
        is_touched
    }

    /// Notes a read of `value`. Returns false if it is from an object that is missing from the pieces.
    pub(super) fn allows(&mut self, address: u64, bytes: usize, value: u128) -> bool {
        let holds = |(start, piece): &(u64, Vec<u8>)| {
            address.checked_sub(*start).is_some_and(|at| at + bytes as u64 <= piece.len() as u64)
        };
        if self.pieces.iter().any(holds) {
            self.pointers.extend([value as u64, (value >> 64) as u64]);
            return true;
        }
        self.pointers.range(address.saturating_sub(self.reach)..=address).next().is_none()
    }
}
