//! A running process, as the machine that interprets its code needs to see it.

use std::cell::RefCell;
use std::collections::hash_map::Entry;

use bprof_binary::x86::Process;
use bprof_binary::{Address, FileOffset, SymbolKind};
use bprof_recording::ModuleId;
use rustc_hash::FxHashMap;

use crate::files::{AddressSpace, Module};
use crate::proc;

const PAGE_BYTES: usize = 4096;
const MAX_KEPT_PAGES: usize = 256;
/// Of a library's variables, so many pages are kept beyond those that were read.
const KEPT_VARIABLE_PAGES: u64 = 128;
const MAX_INSTRUCTION_BYTES: u64 = 15;

/// What each file defines and imports, read once.
#[derive(Default)]
pub(super) struct Linkage {
    /// An import has no address.
    symbols: RefCell<FxHashMap<ModuleId, FxHashMap<String, Option<Address>>>>,
    /// The instructions that have been run, by their offsets.
    code: RefCell<FxHashMap<(ModuleId, u64), Vec<u8>>>,
    slots: RefCell<FxHashMap<ModuleId, FxHashMap<u64, String>>>,
}

/// Pages of a process by their addresses, each as [`without_final_zeros`] gives it.
pub(super) type Pages = RefCell<FxHashMap<u64, Vec<u8>>>;

/// A page without the zeros at its end, which are most of a library's variables.
pub(super) fn without_final_zeros(page: &[u8]) -> Vec<u8> {
    page[..page.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)].to_vec()
}

#[derive(Clone, Copy)]
pub(super) struct Live<'a> {
    pub(super) pid: u32,
    pub(super) space: &'a AddressSpace,
    pub(super) linkage: &'a Linkage,
    /// If given, a page is read from the process only once, and from here after that.
    pub(super) kept: Option<&'a Pages>,
}

impl Live<'_> {
    /// Where `module` has the symbol `name` in this process.
    pub(super) fn symbol(&self, module: &Module, name: &str) -> Option<u64> {
        Some(self.look_up(module, name)??.0.wrapping_add(self.space.bias(module)?))
    }

    pub(super) fn symbol_anywhere(&self, name: &str) -> Option<u64> {
        self.space.files().into_iter().find_map(|module| self.symbol(module, name))
    }

    /// Where a library's variables start, and how many pages of them are worth keeping.
    pub(super) fn variables(&self, library: &Module) -> Option<(u64, u32)> {
        let writable = library.binary.as_ref()?.loaded_segments().filter(|it| it.is_writable);
        let (start, end) = (writable.map(|it| (it.addresses.start, it.end_in_memory)))
            .reduce(|first, last| (first.0, last.1))?;
        let start = start - start % PAGE_BYTES as u64;
        let pages = end.checked_sub(start)?.div_ceil(PAGE_BYTES as u64).min(KEPT_VARIABLE_PAGES);
        Some((start.wrapping_add(self.space.bias(library)?), pages as u32))
    }

    /// Reads those pages, so that they are kept.
    pub(super) fn read_variables(&self, library: &Module) {
        let (start, pages) = self.variables(library).unwrap_or_default();
        for index in 0..u64::from(pages) {
            self.read(start.wrapping_add(index * PAGE_BYTES as u64), &mut [0; PAGE_BYTES]);
        }
    }

    /// Reads constants from their file, for when the process has gone.
    fn read_constants(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let module = self.holder(address)?;
        let (binary, address) =
            (module.binary.as_ref()?, address.wrapping_sub(self.space.bias(module)?));
        binary.loaded_segments().find(|it| !it.is_writable && it.addresses.contains(&address))?;
        let bytes = binary.read(Address(address), buffer.len() as u64).ok()?;
        buffer.get_mut(..bytes.len())?.copy_from_slice(&bytes);
        Some(())
    }

    /// Whether `module` defines or imports the symbol `name`.
    pub(super) fn has(&self, module: &Module, name: &str) -> bool {
        self.look_up(module, name).is_some()
    }

    fn look_up(&self, module: &Module, name: &str) -> Option<Option<Address>> {
        let read = || {
            let symbols =
                module.binary.as_ref().and_then(|binary| binary.symbols().ok()).unwrap_or_default();
            let linked = symbols.into_iter().filter_map(|symbol| match symbol.kind {
                SymbolKind::Function | SymbolKind::Data => {
                    Some((symbol.name, Some(symbol.address)))
                }
                SymbolKind::Import => Some((symbol.name, None)),
                _ => None,
            });
            linked.collect()
        };
        self.linkage.symbols.borrow_mut().entry(module.id).or_insert_with(read).get(name).copied()
    }

    /// The file whose global offset table holds `slot`. A file's data follows its code.
    fn holder(&self, slot: u64) -> Option<&Module> {
        self.space
            .mappings
            .iter()
            .rfind(|mapping| mapping.addresses.start <= slot)
            .map(|mapping| &*mapping.module)
    }
}

impl Process for Live<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let Some(kept) = self.kept.filter(|_| buffer.len() == PAGE_BYTES) else {
            return proc::read_memory(self.pid, address, buffer);
        };
        let mut kept = kept.borrow_mut();
        match kept.get(&address) {
            Some(page) => {
                buffer.fill(0);
                buffer.get_mut(..page.len())?.copy_from_slice(page);
            }
            None => proc::read_memory(self.pid, address, buffer)
                .or_else(|| self.read_constants(address, buffer))?,
        }
        if kept.len() < MAX_KEPT_PAGES {
            kept.entry(address).or_insert_with(|| without_final_zeros(buffer));
        }
        Some(())
    }

    fn code(&self, address: u64) -> Option<Vec<u8>> {
        let (module, offset) = self.space.place(address)?;
        let binary = module.binary.as_ref()?;
        let mut code = self.linkage.code.borrow_mut();
        if let Entry::Vacant(entry) = code.entry((module.id, offset)) {
            let address = binary.address_of(FileOffset(offset))?;
            entry.insert(binary.read(address, MAX_INSTRUCTION_BYTES).ok()?);
        }
        code.get(&(module.id, offset)).cloned()
    }

    fn import(&self, slot: u64) -> Option<String> {
        let module = self.holder(slot)?;
        let read = || {
            module.binary.as_ref().and_then(|binary| binary.bound_slots().ok()).unwrap_or_default()
        };
        self.linkage
            .slots
            .borrow_mut()
            .entry(module.id)
            .or_insert_with(read)
            .get(&slot.wrapping_sub(self.space.bias(module)?))
            .cloned()
    }

    fn function(&self, name: &str, slot: u64) -> Option<u64> {
        let bound = || {
            let mut word = [0; 8];
            self.read(slot, &mut word)?;
            // A slot that is not bound yet leads back into its own file.
            Some(u64::from_ne_bytes(word)).filter(|&address| {
                self.space.place(address).map(|(module, _)| module.id)
                    != self.holder(slot).map(|module| module.id)
            })
        };
        self.symbol(self.holder(slot)?, name).or_else(bound).or_else(|| self.symbol_anywhere(name))
    }
}
