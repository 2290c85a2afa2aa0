//! Finds the symbol of the function or variable at an address.
//!
//! Names stay in the file until they are asked for: they are most of a table, and few are ever needed.

use std::sync::Arc;

use object::LittleEndian;
use object::elf::{self, Sym64};

use super::{Symbol, SymbolKind, obscurity};
use crate::elf::{LE, Section, string_at};
use crate::{Address, Binary};

/// How many symbols before an address are considered. Some are aliases, or labels within a function.
const MAX_NEIGHBOURS: usize = 256;
/// A name is read with the first of these lengths that holds it.
const NAME_BYTES: [u64; 2] = [512, 64 << 10];

/// The functions and variables of a file, from all the symbol tables that describe it.
#[derive(Default)]
pub(crate) struct SymbolsByAddress {
    /// For each table, its file and the section with its names.
    names: Vec<(Arc<Binary>, Section)>,
    /// In order of address, each with an index of `names`.
    entries: Vec<(Sym64<LittleEndian>, u8)>,
}

impl SymbolsByAddress {
    /// A table that cannot be read costs only its own names.
    pub(crate) fn read(binary: &Arc<Binary>, debug_file: Option<&Arc<Binary>>) -> Self {
        let mut symbols = Self::default();
        symbols.add(binary, elf::SHT_DYNSYM);
        symbols.add(binary, elf::SHT_SYMTAB);
        if debug_file.and_then(|file| symbols.add(file, elf::SHT_SYMTAB)).is_none()
            && let Some(embedded) = binary.mini_debug_info()
        {
            symbols.add(&Arc::new(embedded), elf::SHT_SYMTAB);
        }
        symbols.entries.sort_unstable_by_key(|(entry, _)| entry.st_value.get(LE));
        symbols.entries.shrink_to_fit();
        symbols
    }

    /// The symbol whose code holds `address`. One with no size would claim all the nameless code that
    /// follows it, so it counts only from `function_start` on.
    pub(crate) fn at(&self, address: Address, function_start: Address) -> Option<Symbol> {
        let start = |entry: &Sym64<LittleEndian>| entry.st_value.get(LE);
        let after = self.entries.partition_point(|(entry, _)| start(entry) <= address.0);
        let before = self.entries[..after].iter().rev().take(MAX_NEIGHBOURS);
        let (holder, _) = before
            .clone()
            .find(|(entry, _)| address.0 - start(entry) < entry.st_size.get(LE))
            .or_else(|| before.clone().next().filter(|it| start(&it.0) >= function_start.0))?;
        before
            .filter(|(entry, _)| start(entry) == start(holder))
            .filter_map(|(entry, table)| self.named(entry, *table))
            .min_by_key(obscurity)
    }

    fn add(&mut self, file: &Arc<Binary>, kind: u32) -> Option<()> {
        let (table, names) = file.symbol_sections(kind)?;
        let entries = file.section_table::<Sym64<LittleEndian>>(table).ok()?;
        // HIP names a kernel by the address of a variable that has the kernel's name.
        let is_wanted = |entry: &Sym64<LittleEndian>| match SymbolKind::of(entry) {
            SymbolKind::Data => entry.st_size.get(LE) > 0,
            kind => kind.is_code(),
        };
        self.entries.extend(
            entries.into_iter().filter(is_wanted).map(|entry| (entry, self.names.len() as u8)),
        );
        self.names.push((file.clone(), *names));
        Some(())
    }

    fn named(&self, entry: &Sym64<LittleEndian>, table: u8) -> Option<Symbol> {
        let ((file, names), within) = (&self.names[usize::from(table)], entry.st_name.get(LE));
        let offset = names.sh_offset.get(LE).checked_add(within.into())?;
        let left = names.sh_size.get(LE).checked_sub(within.into())?;
        let symbol = NAME_BYTES.iter().find_map(|&len| {
            Some(Symbol::new(entry, string_at(&file.read_at(offset, len.min(left)).ok()?, 0)?))
        });
        symbol.filter(|symbol| !symbol.name.is_empty())
    }
}
