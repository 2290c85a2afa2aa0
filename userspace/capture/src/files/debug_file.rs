//! Finds a module's separate debug file, in the places where gdb looks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use bprof_binary::Binary;

use super::Module;

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// A file with no build id is matched by checksum, which reads all of it.
const MAX_CHECKSUMMED_BYTES: u64 = 4 << 30;

pub(super) fn find(module: &Module) -> Option<Binary> {
    let (binary, owner) = (module.binary.as_ref()?, module.owner.as_ref()?);
    if binary.has_section(".debug_info") {
        return None;
    }
    let (build_id, link) = (binary.build_id(), binary.debug_link());
    let matching = |file: io::Result<File>| {
        let debug = Binary::open(file.ok()?).ok()?;
        let matches = match (&build_id, &link) {
            (Some(_), _) => debug.build_id() == build_id,
            (None, link) => {
                link.as_ref().is_some_and(|link| checksum(debug.file()).ok() == Some(link.crc))
            }
        };
        // The link's name may be the module's own.
        (matches && (debug.has_section(".debug_info") || debug.has_section(".symtab")))
            .then_some(debug)
    };

    let by_id = build_id.as_ref().and_then(|id| id.split_first()).map(|(first, rest)| {
        PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex::encode(rest)))
    });
    let folder = module.path.parent()?;
    let under_root = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?);
    let by_link = link.iter().flat_map(|link| {
        [folder, &folder.join(".debug"), &under_root].map(|folder| folder.join(&link.name))
    });
    let mut in_target = by_id.iter().cloned().chain(by_link);
    // A container seldom has debug files, and its host may.
    in_target
        .find_map(|path| matching(owner.open(&path)))
        .or_else(|| matching(owner.open_on_host(by_id.as_ref()?)))
}

fn checksum(file: &File) -> io::Result<u32> {
    let mut reader = BufReader::with_capacity(1 << 20, file.take(MAX_CHECKSUMMED_BYTES));
    let mut hasher = crc32fast::Hasher::new();
    while let block @ [_, ..] = reader.fill_buf()? {
        hasher.update(block);
        let len = block.len();
        reader.consume(len);
    }
    Ok(hasher.finalize())
}
