//! Reads the sections of DWARF into memory, and inflates those that are compressed.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use gimli::{Dwarf, DwarfPackage, LittleEndian, SectionId};
use object::elf::{self, CompressionHeader64};

use super::budget::Budget;
use super::{DebugProblem, Reader};
use crate::Binary;
use crate::elf::{LE, Section};

/// The others describe variables and macros, or are indexes.
const NEEDED: [SectionId; 9] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// Those of a program, a library, a debug file or dwz's shared file.
pub(super) fn ordinary(file: &Binary, budget: &Budget) -> Result<Dwarf<Reader>, DebugProblem> {
    Dwarf::load(|id| read(file, NEEDED.contains(&id).then(|| id.name()), budget))
}

/// Those of a `.dwo` file.
pub(super) fn split(file: &Binary, budget: &Budget) -> Result<Dwarf<Reader>, DebugProblem> {
    Dwarf::load(|id| read(file, id.dwo_name().filter(|_| NEEDED.contains(&id)), budget))
}

/// Those of a `.dwp` file. Its index is checked against them all.
pub(super) fn package(
    file: &Binary,
    budget: &Budget,
) -> Result<DwarfPackage<Reader>, DebugProblem> {
    DwarfPackage::load(|id| read(file, id.dwo_name(), budget), read(file, None, budget)?)
}

/// A `.dwo` file is not linked, and has a section of one name for each of its units.
fn read(file: &Binary, name: Option<&str>, budget: &Budget) -> Result<Reader, DebugProblem> {
    let mut bytes = Vec::new();
    if let Some(name) = name {
        let gnu_name = name.replacen(".debug", ".zdebug", 1);
        for section in file.sections() {
            let is_gnu = file.is_named(section, &gnu_name);
            if is_gnu || file.is_named(section, name) {
                append(&mut bytes, file, section, is_gnu, budget)?;
            }
        }
    }
    Ok(Reader::new(bytes.into(), LittleEndian))
}

/// `is_gnu` stands for the older way to compress, which gives the section another name.
fn append(
    bytes: &mut Vec<u8>,
    file: &Binary,
    section: &Section,
    is_gnu: bool,
    budget: &Budget,
) -> Result<(), DebugProblem> {
    budget.load(section.sh_size.get(LE))?;
    let stored = file.section_data(section).map_err(|_| DebugProblem::Damaged)?;
    let (format, size, compressed) = if is_gnu {
        let sized = stored.strip_prefix(b"ZLIB").and_then(|rest| rest.split_first_chunk());
        let (size, compressed) = sized.ok_or(DebugProblem::Damaged)?;
        (elf::ELFCOMPRESS_ZLIB, u64::from_be_bytes(*size), compressed)
    } else if section.sh_flags.get(LE) & u64::from(elf::SHF_COMPRESSED) != 0 {
        let (header, compressed) = object::from_bytes::<CompressionHeader64<_>>(&stored)
            .map_err(|()| DebugProblem::Damaged)?;
        (header.ch_type.get(LE), header.ch_size.get(LE), compressed)
    } else {
        bytes.extend(stored);
        return Ok(());
    };
    budget.load(size.saturating_sub(stored.len() as u64))?;
    let inflated = match format {
        elf::ELFCOMPRESS_ZLIB => ZlibDecoder::new(compressed).take(size).read_to_end(bytes),
        elf::ELFCOMPRESS_ZSTD => zstd::Decoder::with_buffer(compressed)
            .and_then(|decoder| decoder.take(size).read_to_end(bytes)),
        _ => return Err(DebugProblem::Damaged),
    };
    inflated.ok().filter(|&len| len as u64 == size).map(drop).ok_or(DebugProblem::Damaged)
}
