//! Finds the file whose code a process has copied to other memory at the same address.
//!
//! Programs and loaders do that to get their code onto huge pages. The memory is then anonymous, or
//! that of a file with no name, and only its place and its bytes say where it came from.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bprof_binary::{Binary, Segment};
use procfs::process::{MemoryMap, Stat};

use super::owner::Owner;
use super::{Module, Modules};
use crate::proc;

const COMPARED_BYTES: u64 = 4096;
/// Breakpoints and other patches may have been copied with the code.
const MOST_DIFFERENT_SHARE: f64 = 0.1;
const MAX_SEGMENTS: usize = 16;

/// The file that the code at `addresses` of thread `tid` is a copy of, and the offset of its start.
/// `next` is the mapping that follows. `bpf/moved_code.h` asks about the same two cases.
pub(super) fn origin(
    tid: u32,
    addresses: &Range<u64>,
    next: Option<&MemoryMap>,
    program_code: &Range<u64>,
    modules: &Modules<'_>,
    owner: &Arc<Owner>,
) -> Option<(Arc<Module>, u64)> {
    let is_program = addresses.start < program_code.end && program_code.start < addresses.end;
    let (module, biases): (_, Vec<_>) = if is_program {
        let module = modules.behind(&proc::path(tid, "exe"), owner)?;
        let code = segments(module.binary.as_ref()?).find(|segment| segment.is_code)?;
        (module, vec![program_code.start.wrapping_sub(code.addresses.start)])
    } else {
        // The loader leaves no hole in a library, so more of the file follows its code.
        let next =
            next.filter(|it| it.address.0 == addresses.end && it.inode != 0 && it.offset > 0)?;
        let module = modules.mapped(tid, &(next.address.0..next.address.1), owner)?;
        let file_start = next.address.0.wrapping_sub(next.offset);
        let biases =
            segments(module.binary.as_ref()?).map(|it| file_start.wrapping_sub(shift(&it)));
        (module.clone(), biases.collect())
    };
    let binary = module.binary.as_ref()?;
    let offset = biases.into_iter().find_map(|bias| {
        let linked = addresses.start.checked_sub(bias)?..addresses.end - bias;
        segments(binary).filter(|segment| segment.is_code).find_map(|code| {
            let shared = linked.start.max(code.addresses.start)..linked.end.min(code.addresses.end);
            let len = shared.end.checked_sub(shared.start).filter(|&len| len > 0)?;
            let offset = shared.start.wrapping_sub(shift(&code));
            is_copy(tid, shared.start + bias, binary.file(), offset, len.min(COMPARED_BYTES))?;
            offset.checked_sub(shared.start - linked.start)
        })
    })?;
    Some((module, offset))
}

/// Where the kernel put the code of the program that thread `tid` runs.
pub(super) fn program_code(tid: u32) -> Range<u64> {
    proc::read::<Stat>(tid, "stat").map_or(0..0, |stat| stat.startcode..stat.endcode)
}

fn segments(binary: &Binary) -> impl Iterator<Item = Segment> {
    binary.loaded_segments().take(MAX_SEGMENTS)
}

/// How far a segment's addresses are above its offsets.
fn shift(segment: &Segment) -> u64 {
    segment.addresses.start.wrapping_sub(segment.offset.0)
}

fn is_copy(tid: u32, address: u64, file: &File, offset: u64, len: u64) -> Option<()> {
    let (mut in_memory, mut in_file) = (vec![0; len as usize], vec![0; len as usize]);
    proc::read_memory(tid, address, &mut in_memory)?;
    file.read_exact_at(&mut in_file, offset).ok()?;
    let different = in_memory.iter().zip(&in_file).filter(|(a, b)| a != b).count();
    (different as f64 <= MOST_DIFFERENT_SHARE * len as f64).then_some(())
}
