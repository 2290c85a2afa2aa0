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
        self.segments_of(elf::PT_NOTE).find_map(|segment| {
            let size = segment.p_filesz.get(LE).min(MAX_NOTE_BYTES);
            let data = self.read_at(segment.p_offset.get(LE), size).ok()?;
            NoteIterator::<FileHeader64<LittleEndian>>::new(LE, segment.p_align.get(LE), &data)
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
        let section = self.section(".gnu_debuglink")?;
        let size = section.sh_size.get(LE).min(MAX_PATH_BYTES);
        let data = self.read_at(section.sh_offset.get(LE), size).ok()?;
        let name = string_at(&data, 0).filter(|name| !name.contains(&b'/'))?;
        let crc = u32::from_le_bytes(*data.last_chunk()?);
        Some(DebugLink { name: OsStr::from_bytes(name).into(), crc })
    }

    /// Whether the file has a section of this name.
    pub fn has_section(&self, name: &str) -> bool {
        self.section(name).is_some()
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
            let executable =
                |segment: &&ProgramHeader64<_>| segment.p_flags.get(LE) & elf::PF_X != 0;
            self.segments_of(elf::PT_LOAD).filter(executable).map(addresses).collect()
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
        self.sections.iter().find(|section| {
            section.sh_type.get(LE) != elf::SHT_NOBITS
                && string_at(&self.section_names, section.sh_name.get(LE)) == Some(name.as_bytes())
        })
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

    fn read_at(&self, offset: u64, len: u64) -> Result<Vec<u8>, Error> {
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
