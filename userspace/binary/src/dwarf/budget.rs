//! Bounds the memory and the time that one file's debug information can take.
//!
//! Any number of entries may refer to one long list, so the size alone bounds neither.

use std::cell::Cell;

use super::DebugProblem;

/// For a file and all that it links to, after inflating.
const MAX_BYTES: u64 = 512 << 20;
/// A step is one attribute that is read or skipped.
const STEPS_PER_BYTE: u64 = 16;
const FREE_STEPS: u64 = 16 << 20;
const MAX_STEPS: u64 = 1 << 30;
/// The cost of a range, a row or a name that stays in memory.
const STEPS_PER_KEPT_ITEM: u64 = 16;

/// What has been spent so far.
#[derive(Default)]
pub(super) struct Budget {
    bytes: Cell<u64>,
    steps: Cell<u64>,
}

impl Budget {
    pub(super) fn load(&self, bytes: u64) -> Result<(), DebugProblem> {
        let total = self.bytes.get().checked_add(bytes).filter(|&total| total <= MAX_BYTES);
        total.map(|total| self.bytes.set(total)).ok_or(DebugProblem::TooLarge)
    }

    pub(super) fn step(&self, count: usize) -> Result<(), DebugProblem> {
        self.steps.set(self.steps.get().saturating_add(count as u64));
        let allowed = MAX_STEPS.min(FREE_STEPS + STEPS_PER_BYTE * self.bytes.get());
        if self.steps.get() <= allowed { Ok(()) } else { Err(DebugProblem::TooComplex) }
    }

    pub(super) fn keep(&self, items: usize) -> Result<(), DebugProblem> {
        self.step(items.saturating_mul(STEPS_PER_KEPT_ITEM as usize))
    }
}
