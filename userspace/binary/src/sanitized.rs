//! A form of a file that is safe to give to blazesym.
//!
//! blazesym maps its file, so that an owner who truncates it would end us with SIGBUS. It also opens
//! whatever a debug link names, as root, and inflates sections of any size. So it gets a private copy
//! that has only symbols and debug information.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use nix::sys::memfd::{MFdFlags, memfd_create};
use object::elf::{self, CompressionHeader64, FileHeader64};
use object::pod::{bytes_of, bytes_of_slice, from_bytes, from_bytes_mut};
use object::{LittleEndian, U16, U32, U64};

use crate::Binary;
use crate::elf::{LE, Section};

/// For the symbols, and again for the debug information once it is inflated.
const MAX_BYTES: u64 = 512 << 20;
const BLOCK_BYTES: u64 = 1 << 20;
const SYMBOLS: [&str; 4] = [".symtab", ".strtab", ".dynsym", ".dynstr"];
const DEBUG: [&str; 10] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];

pub(crate) struct Sanitized {
    file: File,
    pub(crate) has_lines: bool,
}

impl Sanitized {
    /// It has lines if they are wanted, are there, and fit.
    pub(crate) fn of(binary: &Binary, wants_lines: bool) -> io::Result<Self> {
        let has_lines = wants_lines && binary.has_section(".debug_info");
        if is_the_systems(binary) {
            return Ok(Self { file: binary.file().try_clone()?, has_lines });
        }
        let with_lines = has_lines.then(|| copy(binary, &[&SYMBOLS, &DEBUG]).ok()).flatten();
        with_lines.map_or_else(
            || Ok(Self { file: copy(binary, &[&SYMBOLS])?, has_lines: false }),
            |file| Ok(Self { file, has_lines }),
        )
    }

    pub(crate) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }
}

/// Root's files under the host's `/usr` need no copy, and may link to the debug information that they share.
fn is_the_systems(binary: &Binary) -> bool {
    let check = || {
        let (path, own) =
            (std::fs::read_link(binary.proc_path()).ok()?, binary.file().metadata().ok()?);
        let hosts = path.starts_with("/usr").then(|| path.metadata().ok())??;
        Some(
            (hosts.dev(), hosts.ino()) == (own.dev(), own.ino())
                && own.uid() == 0
                && own.mode() & 0o022 == 0,
        )
    };
    check().unwrap_or(false)
}

/// Every section keeps its number. Only those in `groups` keep their name and contents.
fn copy(binary: &Binary, groups: &[&[&str]]) -> io::Result<File> {
    let too_large = || io::Error::from(io::ErrorKind::FileTooLarge);
    let mut file = File::from(memfd_create("symbols", MFdFlags::MFD_CLOEXEC)?);
    let mut start = [0; size_of::<FileHeader64<LittleEndian>>()];
    binary.file().read_exact_at(&mut start, 0)?;
    file.write_all(&start)?;
    let blank = |section: &Section| Section {
        sh_name: U32::new(LE, 0),
        sh_type: U32::new(LE, elf::SHT_NOBITS),
        sh_offset: U64::new(LE, 0),
        ..*section
    };
    let (mut sections, mut names): (Vec<_>, _) =
        (binary.sections().iter().map(blank).collect(), vec![0]);
    for group in groups {
        let mut room = MAX_BYTES;
        for (name, source) in group.iter().filter_map(|name| Some((name, binary.section(name)?))) {
            let (offset, size) = (align(&mut file)?, source.sh_size.get(LE));
            room = room.checked_sub(size).ok_or_else(too_large)?;
            for done in (0..size).step_by(BLOCK_BYTES as usize) {
                let mut block = vec![0; (size - done).min(BLOCK_BYTES) as usize];
                binary
                    .file()
                    .read_exact_at(&mut block, source.sh_offset.get(LE).saturating_add(done))?;
                if done == 0 && source.sh_flags.get(LE) & u64::from(elf::SHF_COMPRESSED) != 0 {
                    let inflated = from_bytes::<CompressionHeader64<LittleEndian>>(&block)
                        .map(|(header, _)| header.ch_size.get(LE));
                    room = inflated
                        .ok()
                        .and_then(|size| room.checked_sub(size))
                        .ok_or_else(too_large)?;
                }
                file.write_all(&block)?;
            }
            let index = binary.sections().element_offset(source).ok_or_else(too_large)?;
            sections[index] = Section {
                sh_name: U32::new(LE, names.len() as u32),
                sh_offset: U64::new(LE, offset),
                ..*source
            };
            names.extend(name.bytes().chain([0]));
        }
    }
    let (sh_offset, sh_size) = (U64::new(LE, align(&mut file)?), U64::new(LE, names.len() as u64));
    let first = sections.first().ok_or(io::ErrorKind::InvalidData)?;
    sections.push(Section {
        sh_type: U32::new(LE, elf::SHT_STRTAB),
        sh_flags: U64::new(LE, 0),
        sh_offset,
        sh_size,
        ..blank(first)
    });
    file.write_all(&names)?;
    let count = u16::try_from(sections.len())
        .ok()
        .filter(|&count| count < elf::SHN_LORESERVE)
        .ok_or_else(too_large)?;
    let (header, _) =
        from_bytes_mut::<FileHeader64<LittleEndian>>(&mut start).map_err(|()| too_large())?;
    (header.e_phnum, header.e_shnum, header.e_shstrndx) =
        (U16::new(LE, 0), U16::new(LE, count), U16::new(LE, count - 1));
    header.e_shoff = U64::new(LE, align(&mut file)?);
    // The file may have changed since it was opened, and another class would be read with another layout.
    header.e_ident.class = elf::ELFCLASS64;
    file.write_all(bytes_of_slice(&sections))?;
    file.write_all_at(bytes_of(header), 0).map(|()| file)
}

fn align(file: &mut File) -> io::Result<u64> {
    let next = file.stream_position()?.next_multiple_of(8);
    file.seek(io::SeekFrom::Start(next))
}
