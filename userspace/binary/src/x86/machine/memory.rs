//! The machine's memory: pages copied from the process, and a region of its own.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Process;
use super::snapshot::Snapshot;

const PAGE: u64 = 4096;
const MAX_PAGES: usize = 1 << 14;
const MAX_READS_LISTED: usize = 256;

/// No process has an address this high.
pub(super) const PRIVATE: u64 = 1 << 62;
pub(super) const STACK_TOP: u64 = PRIVATE + (1 << 30);
/// Thread-local variables all read as zero.
pub(super) const THREAD_POINTER: u64 = PRIVATE + (2 << 30);
const HEAP: u64 = PRIVATE + (3 << 30);
const PRIVATE_END: u64 = PRIVATE + (4 << 30);

pub(super) struct Memory<'a> {
    process: &'a dyn Process,
    pages: FxHashMap<u64, Vec<u8>>,
    heap_end: u64,
    snapshot: Option<Snapshot<'a>>,
    /// The addresses in the process that were written, or read before there was a snapshot.
    trusted: FxHashSet<u64>,
    /// Their addresses and sizes.
    pub(super) integers_read: Vec<(u64, usize)>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(process: &'a dyn Process) -> Self {
        let mut memory = Self {
            process,
            pages: FxHashMap::default(),
            heap_end: HEAP,
            snapshot: None,
            trusted: FxHashSet::default(),
            integers_read: Vec::new(),
        };
        // The ABI has a thread's control block begin with its own address.
        memory.store(THREAD_POINTER, 8, THREAD_POINTER.into());
        memory
    }

    pub(super) fn restore(&mut self, pieces: &'a [(u64, Vec<u8>)], reach: u64) {
        let snapshot = self.snapshot.insert(Snapshot::new(pieces, reach));
        self.pages.iter_mut().for_each(|(&start, page)| _ = snapshot.apply(start, page));
    }

    pub(super) fn allocate(&mut self, bytes: u64) -> Option<u64> {
        let end = self.heap_end.checked_add(bytes.max(1).checked_next_multiple_of(64)?);
        Some(std::mem::replace(&mut self.heap_end, end.filter(|&end| end < PRIVATE_END)?))
    }

    pub(super) fn load(&mut self, address: u64, bytes: usize) -> Option<u128> {
        if matches!(bytes, 4 | 8)
            && address < PRIVATE
            && self.integers_read.len() < MAX_READS_LISTED
        {
            self.integers_read.push((address, bytes));
        }
        let mut value = [0; 16];
        self.each_part(address, value.get_mut(..bytes)?, |memory, part| {
            part.copy_from_slice(memory)
        })?;
        let value = u128::from_le_bytes(value);
        if address < PRIVATE {
            match &mut self.snapshot {
                Some(snapshot) => (snapshot.allows(address, bytes, value)
                    || self.trusted.contains(&address))
                .then_some(())?,
                None => drop(self.trusted.insert(address)),
            }
        }
        Some(value)
    }

    pub(super) fn store(&mut self, address: u64, bytes: usize, value: u128) -> Option<()> {
        self.trusted.extend((address < PRIVATE).then_some(address));
        self.each_part(address, value.to_le_bytes().get_mut(..bytes)?, |memory, part| {
            memory.copy_from_slice(part)
        })
    }

    /// Pairs `buffer` with the memory at `address`, page by page.
    fn each_part(
        &mut self,
        mut address: u64,
        mut buffer: &mut [u8],
        copy: impl Fn(&mut [u8], &mut [u8]),
    ) -> Option<()> {
        while !buffer.is_empty() {
            let start = (address % PAGE) as usize;
            let len = buffer.len().min(PAGE as usize - start);
            copy(
                &mut self.page(address - start as u64)?[start..start + len],
                buffer.split_off_mut(..len)?,
            );
            address = address.checked_add(len as u64)?;
        }
        Some(())
    }

    fn page(&mut self, start: u64) -> Option<&mut Vec<u8>> {
        if !self.pages.contains_key(&start) {
            let mut page = (self.pages.len() < MAX_PAGES).then(|| vec![0; PAGE as usize])?;
            if !(PRIVATE..PRIVATE_END).contains(&start) {
                let is_read = self.process.read(start, &mut page).is_some();
                let is_restored =
                    self.snapshot.as_ref().is_some_and(|it| it.apply(start, &mut page));
                (is_read || is_restored).then_some(())?;
            }
            self.pages.insert(start, page);
        }
        self.pages.get_mut(&start)
    }
}
