//! The compiler and options that built each part of a file, from its debug information.

use std::ops::Range;

use gimli::{Dwarf, DwarfSections, EndianSlice, LittleEndian, SectionId};
use object::elf::{self, CompressionHeader64};
use object::read::{CompressedData, CompressionFormat};

use crate::elf::LE;
use crate::{Address, Binary};

/// A section is read whole. Beyond this size, the options are not known.
const MAX_SECTION_BYTES: u64 = 256 << 20;
const MAX_RANGES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 4096;

/// The `DW_AT_producer` of each compilation unit.
#[derive(Default)]
pub(crate) struct Producers {
    ranges: Vec<(Range<u64>, usize)>,
    texts: Vec<String>,
}

impl Producers {
    /// Keeps what it could read before any damage.
    pub(crate) fn read(binary: &Binary) -> Self {
        use SectionId::{
            DebugAbbrev, DebugAddr, DebugInfo, DebugLine, DebugLineStr, DebugRanges, DebugRngLists,
            DebugStr, DebugStrOffsets,
        };
        let needed = [
            DebugAbbrev,
            DebugAddr,
            DebugInfo,
            DebugLine,
            DebugLineStr,
            DebugRanges,
            DebugRngLists,
            DebugStr,
            DebugStrOffsets,
        ];
        let load = |id: SectionId| {
            Ok::<_, ()>(
                needed
                    .contains(&id)
                    .then(|| contents(binary, id.name()))
                    .flatten()
                    .unwrap_or_default(),
            )
        };
        let mut producers = Self::default();
        if let Ok(sections) = DwarfSections::load(load) {
            producers.add(&sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian))).ok();
        }
        producers.ranges.sort_by_key(|(range, _)| range.start);
        producers
    }

    pub(crate) fn at(&self, address: Address) -> Option<&str> {
        let (range, text) = self.ranges
            [..self.ranges.partition_point(|(range, _)| range.start <= address.0)]
            .last()?;
        range.contains(&address.0).then(|| self.texts[*text].as_str())
    }

    fn add(&mut self, dwarf: &Dwarf<EndianSlice<'_, LittleEndian>>) -> gimli::Result<()> {
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            let mut entries = unit.entries();
            let Some(producer) =
                entries.next_dfs()?.and_then(|root| root.attr_value(gimli::DW_AT_producer))
            else {
                continue;
            };
            let text = dwarf.attr_string(&unit, producer)?.slice();
            let text =
                String::from_utf8_lossy(&text[..text.len().min(MAX_TEXT_BYTES)]).into_owned();
            self.texts.extend((self.texts.last() != Some(&text)).then_some(text));
            let mut ranges = dwarf.unit_ranges(&unit)?;
            while let Some(range) = ranges.next()? {
                if self.ranges.len() + self.texts.len() > MAX_RANGES {
                    return Ok(());
                }
                self.ranges.push((range.begin..range.end, self.texts.len() - 1));
            }
        }
        Ok(())
    }
}

fn contents(binary: &Binary, name: &str) -> Option<Vec<u8>> {
    let section =
        binary.section(name).filter(|section| section.sh_size.get(LE) <= MAX_SECTION_BYTES)?;
    let bytes = binary.section_data(section).ok()?;
    if section.sh_flags.get(LE) & u64::from(elf::SHF_COMPRESSED) == 0 {
        return Some(bytes);
    }
    let (header, data) =
        object::pod::from_bytes::<CompressionHeader64<object::LittleEndian>>(&bytes).ok()?;
    let format = if header.ch_type.get(LE) == elf::ELFCOMPRESS_ZSTD {
        CompressionFormat::Zstandard
    } else {
        CompressionFormat::Zlib
    };
    let uncompressed_size =
        Some(header.ch_size.get(LE)).filter(|&size| size <= MAX_SECTION_BYTES)?;
    Some(CompressedData { format, data, uncompressed_size }.decompress().ok()?.into_owned())
}
