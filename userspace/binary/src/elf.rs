//! The headers of an ELF file, and reads by address.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::NoteIterator;
use object::{LittleEndian, Pod};

use crate::{Address, Error, FileOffset};

pub(crate) const LE: LittleEndian = LittleEndian;
const PF_LINUX_HUGETLB: u32 = 0x10_0000;
const MAX_TABLE_BYTES: u64 = 1 << 30;
const MAX_NOTE_BYTES: u64 = 1 << 16;
const MAX_PATH_BYTES: u64 = 4096;

pub(crate) type Section = SectionHeader64<LittleEndian>;

/// An open 64-bit x86 ELF file.
#[derive(Debug)]
pub struct Binary {
    file: File,
    len: u64,
    entry: Address,
    segments: Vec<ProgramHeader64<LittleEndian>>,
    sections: Vec<Section>,
    section_names: Vec<u8>,
}

/// The contents of `.gnu_debuglink`.
#[derive(Debug, PartialEq, Eq)]
pub struct DebugLink {
    /// The debug file's name, with no folder in it.
    pub name: PathBuf,
    /// The CRC-32 of the debug file.
    pub crc: u32,
}

/// A part of the file that the loader maps.
#[derive(Clone, Debug)]
pub struct Segment {
    /// As the linker assigned them.
    pub addresses: Range<u64>,
    /// Where it ends in memory, after the zeros that the loader adds.
    pub end_in_memory: u64,
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// Whether it is mapped as executable.
    pub is_code: bool,
    /// Whether it has variables.
    pub is_writable: bool,
    /// Whether it is marked for libhugetlbfs to copy.
    pub wants_huge_pages: bool,
}

impl Binary {
    /// Reads the headers of `file`.
    pub fn open(file: File) -> Result<Self, Error> {
        let len = file.metadata()?.len();
        let (segments, sections, section_names) = Default::default();
        let mut binary = Self { file, len, entry: Address(0), segments, sections, section_names };
        let headers = binary.table::<FileHeader64<LittleEndian>>(0, 1).unwrap_or_default();
        let header = headers.first().ok_or(Error::NotElf)?;
        if header.e_ident.magic != elf::ELFMAG
            || header.e_ident.class != elf::ELFCLASS64
            || header.e_machine.get(LE) != elf::EM_X86_64
        {
            return Err(Error::NotElf);
        }
        binary.entry = Address(header.e_entry.get(LE));
        binary.segments = binary.table(header.e_phoff.get(LE), header.e_phnum.get(LE).into())?;
        // The loader never looks at sections, so a file that runs may have damaged ones or none.
        binary.sections =
            binary.table(header.e_shoff.get(LE), header.e_shnum.get(LE).into()).unwrap_or_default();
        if let Some(names) = binary.sections.get(usize::from(header.e_shstrndx.get(LE))) {
            binary.section_names = binary.section_data(names).unwrap_or_default();
        }
        Ok(binary)
    }

    /// The open file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// A path to this very file, even if it was deleted or lives in another mount namespace.
    pub fn proc_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// The GNU build id, if the linker wrote one.
    pub fn build_id(&self) -> Option<Vec<u8>> {
        let segments =
            self.segments_of(elf::PT_NOTE).map(|it| [it.p_offset, it.p_filesz, it.p_align]);
        // The file that dwz writes has no segments.
        let sections = self.sections.iter().filter(|it| it.sh_type.get(LE) == elf::SHT_NOTE);
        let sections = sections.map(|it| [it.sh_offset, it.sh_size, it.sh_addralign]);
        segments.chain(sections).find_map(|[offset, size, alignment]| {
            let data = self.read_at(offset.get(LE), size.get(LE).min(MAX_NOTE_BYTES)).ok()?;
            NoteIterator::<FileHeader64<LittleEndian>>::new(LE, alignment.get(LE), &data)
                .ok()?
                .map_while(Result::ok)
                .find(|note| {
                    note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
                })
                .map(|note| note.desc().to_vec())
        })
    }

    /// The name and checksum of the separate debug file. A name with a folder in it is ignored.
    pub fn debug_link(&self) -> Option<DebugLink> {
        let data = self.link_section(".gnu_debuglink")?;
        let name = string_at(&data, 0).filter(|name| !name.contains(&b'/'))?;
        let crc = u32::from_le_bytes(*data.last_chunk()?);
        Some(DebugLink { name: OsStr::from_bytes(name).into(), crc })
    }

    /// Whether the file has a section of this name.
    pub fn has_section(&self, name: &str) -> bool {
        self.section(name).is_some()
    }

    /// The contents of `.rodata`, where a program's string constants are.
    pub fn constants(&self) -> Option<Vec<u8>> {
        self.section_data(self.section(".rodata")?).ok()
    }

    /// Whether the file has DWARF in it.
    pub fn has_debug_info(&self) -> bool {
        self.has_section(".debug_info") || self.has_section(".zdebug_info")
    }

    /// Whether it is a Go program, in whose symbols a dot is part of the name.
    pub fn is_go(&self) -> bool {
        self.has_section(".go.buildinfo") || self.has_section(".gopclntab")
    }

    /// The parts of the file that the loader maps.
    pub fn loaded_segments(&self) -> impl Iterator<Item = Segment> {
        self.segments_of(elf::PT_LOAD).map(|segment| Segment {
            addresses: addresses(segment),
            end_in_memory: segment.p_vaddr.get(LE).saturating_add(segment.p_memsz.get(LE)),
            offset: FileOffset(segment.p_offset.get(LE)),
            is_code: segment.p_flags.get(LE) & elf::PF_X != 0,
            is_writable: segment.p_flags.get(LE) & elf::PF_W != 0,
            wants_huge_pages: segment.p_flags.get(LE) & PF_LINUX_HUGETLB != 0,
        })
    }

    /// Where `address` is in the file.
    pub fn offset_of(&self, address: Address) -> Option<FileOffset> {
        self.segments_of(elf::PT_LOAD).find_map(|segment| {
            let within = address.0.checked_sub(segment.p_vaddr.get(LE))?;
            let offset = segment.p_offset.get(LE).checked_add(within)?;
            (within < segment.p_filesz.get(LE)).then_some(FileOffset(offset))
        })
    }

    /// The address that `offset` is loaded at.
    pub fn address_of(&self, offset: FileOffset) -> Option<Address> {
        self.segments_of(elf::PT_LOAD).find_map(|segment| {
            let within = offset.0.checked_sub(segment.p_offset.get(LE))?;
            let address = segment.p_vaddr.get(LE).checked_add(within)?;
            (within < segment.p_filesz.get(LE)).then_some(Address(address))
        })
    }

    /// The bytes at `address`: `len` of them, or as many as its segment still holds.
    pub fn read(&self, address: Address, len: u64) -> Result<Vec<u8>, Error> {
        let outside = || Error::Damaged("an address is outside every segment");
        let segment = self
            .segments_of(elf::PT_LOAD)
            .map(addresses)
            .find(|range| range.contains(&address.0))
            .ok_or_else(outside)?;
        let offset = self.offset_of(address).ok_or_else(outside)?;
        self.read_at(offset.0, len.min(segment.end - address.0))
    }

    /// Whether the kernel starts this program through a dynamic loader.
    pub fn has_interpreter(&self) -> bool {
        self.segments_of(elf::PT_INTERP).next().is_some()
    }

    /// The start of the data that is made read-only once the file has been relocated.
    pub fn relro_offset(&self) -> Option<FileOffset> {
        self.segments_of(elf::PT_GNU_RELRO)
            .next()
            .map(|segment| FileOffset(segment.p_offset.get(LE)))
    }

    pub(crate) fn entry(&self) -> Address {
        self.entry
    }

    /// Whether the kernel starts programs at this file's entry point.
    pub fn is_program(&self) -> bool {
        self.has_interpreter() || self.segments_of(elf::PT_DYNAMIC).next().is_none()
    }

    /// The addresses that hold instructions.
    pub(crate) fn code_ranges(&self) -> Vec<Range<u64>> {
        let mut ranges: Vec<_> = if self.sections.is_empty() {
            self.loaded_segments().filter(|it| it.is_code).map(|it| it.addresses).collect()
        } else {
            let executable =
                |section: &&Section| section.sh_flags.get(LE) & u64::from(elf::SHF_EXECINSTR) != 0;
            self.sections.iter().filter(executable).map(section_addresses).collect()
        };
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    pub(crate) fn segment_addresses(&self, kind: u32) -> Option<Range<u64>> {
        self.segments_of(kind).next().map(addresses)
    }

    pub(crate) fn sections(&self) -> &[Section] {
        &self.sections
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| self.is_named(section, name))
    }

    /// Whether `section` has this name, and has contents.
    pub(crate) fn is_named(&self, section: &Section, name: &str) -> bool {
        section.sh_type.get(LE) != elf::SHT_NOBITS
            && string_at(&self.section_names, section.sh_name.get(LE)) == Some(name.as_bytes())
    }

    /// The contents of a section that names another file.
    pub(crate) fn link_section(&self, name: &str) -> Option<Vec<u8>> {
        let section = self.section(name)?;
        self.read_at(section.sh_offset.get(LE), section.sh_size.get(LE).min(MAX_PATH_BYTES)).ok()
    }

    pub(crate) fn section_data(&self, section: &Section) -> Result<Vec<u8>, Error> {
        self.read_at(section.sh_offset.get(LE), section.sh_size.get(LE))
    }

    pub(crate) fn section_table<T: Pod>(&self, section: &Section) -> Result<Vec<T>, Error> {
        self.table(section.sh_offset.get(LE), section.sh_size.get(LE) / size_of::<T>() as u64)
    }

    fn segments_of(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader64<LittleEndian>> {
        self.segments.iter().filter(move |segment| segment.p_type.get(LE) == kind)
    }

    fn table<T: Pod>(&self, offset: u64, count: u64) -> Result<Vec<T>, Error> {
        let data = self.read_at(offset, count * size_of::<T>() as u64)?;
        let entries = object::pod::slice_from_all_bytes(&data);
        Ok(entries.map_err(|()| Error::Damaged("a table has a partial entry"))?.to_vec())
    }

    pub(crate) fn read_at(&self, offset: u64, len: u64) -> Result<Vec<u8>, Error> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(Error::Damaged("a table reaches past the end of the file"));
        }
        if len > MAX_TABLE_BYTES {
            return Err(Error::TooLarge(len));
        }
        let mut data = vec![0; len as usize];
        self.file.read_exact_at(&mut data, offset)?;
        Ok(data)
    }
}

fn addresses(segment: &ProgramHeader64<LittleEndian>) -> Range<u64> {
    let start = segment.p_vaddr.get(LE);
    start..start.saturating_add(segment.p_filesz.get(LE))
}

pub(crate) fn section_addresses(section: &Section) -> Range<u64> {
    let start = section.sh_addr.get(LE);
    start..start.saturating_add(section.sh_size.get(LE))
}

/// The NUL-terminated string at `offset` of a string table.
pub(crate) fn string_at(table: &[u8], offset: u32) -> Option<&[u8]> {
    CStr::from_bytes_until_nul(table.get(offset as usize..)?).ok().map(CStr::to_bytes)
}
