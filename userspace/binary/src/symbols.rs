//! Symbol tables and relocations: what a file defines and what it imports.

use object::LittleEndian;
use object::elf::{self, Rela64, Sym64};
use rustc_hash::FxHashMap;

use crate::elf::{LE, string_at};
use crate::{Address, Binary, Error};

/// Names may share their bytes, so a small hostile table could otherwise expand without bound.
const MAX_NAME_BYTES: usize = 1 << 30;

/// What a symbol stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    /// Code.
    Function,
    /// A GNU indirect function: the address is that of its resolver.
    Resolver,
    /// A variable.
    Data,
    /// Defined in another file.
    Import,
    /// A label, a section or a thread-local variable.
    Other,
}

/// An entry of a symbol table.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// The name as the linker saw it, without a version.
    pub name: String,
    /// Where it is.
    pub address: Address,
    /// Its size in bytes, or 0 if the assembler was not told.
    pub size: u64,
    /// What it stands for.
    pub kind: SymbolKind,
}

impl Binary {
    /// The exports and imports.
    pub fn dynamic_symbols(&self) -> Result<Vec<Symbol>, Error> {
        self.symbol_table(elf::SHT_DYNSYM)
    }

    /// The exports and imports, then the full table unless it was stripped.
    pub fn symbols(&self) -> Result<Vec<Symbol>, Error> {
        let mut symbols = self.dynamic_symbols()?;
        symbols.extend(self.symbol_table(elf::SHT_SYMTAB)?);
        Ok(symbols)
    }

    /// For the address of each slot of the global offset table, the name that the loader binds it to.
    pub fn bound_slots(&self) -> Result<FxHashMap<u64, String>, Error> {
        let symbols = self.dynamic_symbols()?;
        let mut slots = FxHashMap::default();
        for section in [".rela.plt", ".rela.dyn"].iter().filter_map(|name| self.section(name)) {
            for relocation in self.section_table::<Rela64<LittleEndian>>(section)? {
                let kind = relocation.r_type(LE, false);
                if matches!(kind, elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT)
                    && let Some(symbol) = symbols.get(relocation.r_sym(LE, false) as usize)
                {
                    slots.insert(relocation.r_offset.get(LE), symbol.name.clone());
                }
            }
        }
        Ok(slots)
    }

    fn symbol_table(&self, kind: u32) -> Result<Vec<Symbol>, Error> {
        let sections = self.sections();
        let Some(table) = sections.iter().find(|section| section.sh_type.get(LE) == kind) else {
            return Ok(Vec::new());
        };
        let names = sections.get(table.sh_link.get(LE) as usize);
        let names = self.section_data(names.ok_or(Error::Damaged("symbols have no names"))?)?;
        let mut name_bytes = 0;
        let convert = |entry: Sym64<LittleEndian>| {
            let name = string_at(&names, entry.st_name.get(LE)).unwrap_or_default();
            name_bytes += name.len();
            if name_bytes > MAX_NAME_BYTES {
                return Err(Error::TooLarge(name_bytes as u64));
            }
            let unversioned = name.split(|&byte| byte == b'@').next().unwrap_or(name);
            Ok(Symbol {
                name: String::from_utf8_lossy(unversioned).into_owned(),
                address: Address(entry.st_value.get(LE)),
                size: entry.st_size.get(LE),
                kind: match entry.st_type() {
                    _ if entry.st_shndx.get(LE) == elf::SHN_UNDEF => SymbolKind::Import,
                    elf::STT_FUNC => SymbolKind::Function,
                    elf::STT_GNU_IFUNC => SymbolKind::Resolver,
                    elf::STT_OBJECT => SymbolKind::Data,
                    _ => SymbolKind::Other,
                },
            })
        };
        self.section_table(table)?.into_iter().map(convert).collect()
    }
}
