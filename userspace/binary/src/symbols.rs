//! Symbol tables and relocations: what a file defines and what it imports.

mod aliases;
mod by_address;

use std::fs::File;
use std::io::{self, Read};

use lzma_rust2::XzReader;
use nix::sys::memfd::{MFdFlags, memfd_create};
use object::LittleEndian;
use object::elf::{self, Rela64, Sym64};
use rustc_hash::FxHashMap;

pub use self::aliases::obscurity;
pub(crate) use self::by_address::SymbolsByAddress;
use crate::elf::{LE, Section, string_at};
use crate::{Address, Binary, Error};

/// Names may share their bytes, so a small hostile table could otherwise expand without bound.
const MAX_NAME_BYTES: usize = 1 << 30;
const MAX_INFLATED_BYTES: u64 = 512 << 20;
/// `xz -9` needs 65 MiB.
const MAX_XZ_MEMORY_KIB: u32 = 128 << 10;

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
    /// Whether only its own file can refer to it.
    pub is_local: bool,
}

impl Symbol {
    fn new(entry: &Sym64<LittleEndian>, name: &[u8]) -> Self {
        let unversioned = name.split(|&byte| byte == b'@').next().unwrap_or(name);
        Self {
            name: String::from_utf8_lossy(unversioned).into_owned(),
            address: Address(entry.st_value.get(LE)),
            size: entry.st_size.get(LE),
            kind: SymbolKind::of(entry),
            is_local: entry.st_bind() == elf::STB_LOCAL,
        }
    }
}

impl SymbolKind {
    fn of(entry: &Sym64<LittleEndian>) -> Self {
        match entry.st_type() {
            _ if entry.st_shndx.get(LE) == elf::SHN_UNDEF => Self::Import,
            elf::STT_FUNC => Self::Function,
            elf::STT_GNU_IFUNC => Self::Resolver,
            elf::STT_OBJECT => Self::Data,
            _ => Self::Other,
        }
    }

    /// Whether there are instructions at its address.
    pub fn is_code(self) -> bool {
        matches!(self, Self::Function | Self::Resolver)
    }
}

impl Binary {
    /// The exports and imports.
    pub fn dynamic_symbols(&self) -> Result<Vec<Symbol>, Error> {
        self.symbol_table(elf::SHT_DYNSYM)
    }

    /// The exports and imports, then the full table, or what MiniDebugInfo keeps of it.
    pub fn symbols(&self) -> Result<Vec<Symbol>, Error> {
        let mut symbols = self.dynamic_symbols()?;
        let embedded = self.mini_debug_info();
        // The program runs whatever state this table is in.
        let full = embedded.as_ref().unwrap_or(self).symbol_table(elf::SHT_SYMTAB);
        symbols.extend(full.unwrap_or_default());
        Ok(symbols)
    }

    /// The ELF file with symbols that Fedora and RHEL compress into a stripped file.
    fn mini_debug_info(&self) -> Option<Self> {
        let section = self.section(".gnu_debugdata").filter(|_| !self.has_section(".symtab"))?;
        let compressed = self.section_data(section).ok()?;
        let inflated = XzReader::new_mem_limit(compressed.as_slice(), false, MAX_XZ_MEMORY_KIB);
        let mut file = File::from(memfd_create("symbols", MFdFlags::MFD_CLOEXEC).ok()?);
        io::copy(&mut inflated.take(MAX_INFLATED_BYTES), &mut file).ok()?;
        Self::open(file).ok()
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

    /// The symbol table of this kind, and the section with its names.
    fn symbol_sections(&self, kind: u32) -> Option<(&Section, &Section)> {
        let table = self.sections().iter().find(|section| section.sh_type.get(LE) == kind)?;
        Some((table, self.sections().get(table.sh_link.get(LE) as usize)?))
    }

    fn symbol_table(&self, kind: u32) -> Result<Vec<Symbol>, Error> {
        let Some((table, names)) = self.symbol_sections(kind) else { return Ok(Vec::new()) };
        let names = self.section_data(names)?;
        let mut name_bytes = 0;
        let convert = |entry: Sym64<LittleEndian>| {
            let name = string_at(&names, entry.st_name.get(LE)).unwrap_or_default();
            name_bytes += name.len();
            if name_bytes > MAX_NAME_BYTES {
                return Err(Error::TooLarge(name_bytes as u64));
            }
            Ok(Symbol::new(&entry, name))
        };
        self.section_table(table)?.into_iter().map(convert).collect()
    }
}
