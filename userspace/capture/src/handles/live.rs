//! A running process, as the machine that interprets its code needs to see it.

use std::cell::RefCell;
use std::rc::Rc;

use bprof_binary::x86::Process;
use bprof_binary::{Address, FileOffset, SymbolKind};
use bprof_recording::ModuleId;
use rustc_hash::FxHashMap;

use crate::files::{AddressSpace, Module};
use crate::proc;

const MAX_INSTRUCTION_BYTES: u64 = 15;

/// What each file defines and imports, read once.
#[derive(Default)]
pub(super) struct Linkage {
    definitions: RefCell<FxHashMap<ModuleId, Rc<FxHashMap<String, Address>>>>,
    slots: RefCell<FxHashMap<ModuleId, FxHashMap<u64, String>>>,
}

pub(super) struct Live<'a> {
    pub(super) pid: u32,
    pub(super) space: &'a AddressSpace,
    pub(super) linkage: &'a Linkage,
}

impl Live<'_> {
    /// Where `module` has the symbol `name` in this process.
    pub(super) fn symbol(&self, module: &Module, name: &str) -> Option<u64> {
        let read = || {
            let symbols =
                module.binary.as_ref().and_then(|binary| binary.symbols().ok()).unwrap_or_default();
            let defined = symbols
                .into_iter()
                .filter(|symbol| matches!(symbol.kind, SymbolKind::Function | SymbolKind::Data));
            Rc::new(defined.map(|symbol| (symbol.name, symbol.address)).collect())
        };
        let definitions =
            self.linkage.definitions.borrow_mut().entry(module.id).or_insert_with(read).clone();
        Some(definitions.get(name)?.0.wrapping_add(self.space.bias(module)?))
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
        proc::read_memory(self.pid, address, buffer)
    }

    fn code(&self, address: u64) -> Option<Vec<u8>> {
        let (module, offset) = self.space.place(address)?;
        let binary = module.binary.as_ref()?;
        binary.read(binary.address_of(FileOffset(offset))?, MAX_INSTRUCTION_BYTES).ok()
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
        let anywhere =
            || self.space.files().into_iter().find_map(|module| self.symbol(module, name));
        self.symbol(self.holder(slot)?, name).or_else(bound).or_else(anywhere)
    }
}
