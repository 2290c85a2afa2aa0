//! The probe on the dynamic loader that holds a launched process when it loads a library.

use std::sync::Arc;

use bprof_binary::Binary;
use libbpf_rs::{MapCore, MapFlags};

use super::ProbeSet;
use super::links::Probe;
use crate::bpf::{Bpf, types};
use crate::files::{AddressSpace, Module};

/// LeakSanitizer stops the process's threads with ptrace, which it cannot do while we trace them.
const SANITIZERS: [&str; 4] = ["libasan.so", "liblsan.so", "libclang_rt.asan", "libclang_rt.lsan"];

/// How the names of the libraries to hold for begin, or `None` if any library may matter.
/// Holding for all slows an MPI start threefold.
pub(crate) fn wanted_libraries(sets: &[ProbeSet]) -> Option<Vec<u64>> {
    const LEN: usize = types::limits::LIBRARY_PREFIX_BYTES.0 as usize;
    let patterns = sets
        .iter()
        .flat_map(|set| set.libraries.texts().chain(set.libraries.is_empty().then(String::new)));
    let prefix = |pattern: String| {
        let start = pattern.as_bytes().get(..LEN).filter(|start| {
            !pattern.contains('/') && !start.iter().any(|byte| b"*?".contains(byte))
        })?;
        Some(start.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    };
    patterns.chain(SANITIZERS.map(String::from)).map(prefix).collect()
}

/// Makes process `pid` wait after loading any library at all, or no longer.
pub(super) fn guard(bpf: &Bpf, pid: u32, is_guarded: bool) {
    let (map, key) = (&bpf.maps().guarded, pid.to_ne_bytes());
    // A process that does not fit is still looked at again after its next sample.
    if is_guarded {
        map.update(&key, &[1], MapFlags::ANY).ok()
    } else {
        map.delete(&key).ok()
    };
}

/// The process's dynamic loader, if it has one.
pub(super) fn find(space: &AddressSpace) -> Option<&Arc<Module>> {
    space.files().into_iter().find(|module| module.name().starts_with("ld-"))
}

/// The function that a loader calls for debuggers whenever its list of libraries changes.
pub(super) fn probe(loader: &Binary) -> Option<Probe> {
    let symbols = loader.dynamic_symbols().ok()?;
    let address =
        |name| symbols.iter().find(|symbol| symbol.name == name).map(|symbol| symbol.address);
    let (function, state) = (address("_dl_debug_state")?, address("_r_debug")?);
    Some(Probe {
        offset: loader.offset_of(function)?,
        is_return: false,
        cookie: state.0.wrapping_sub(function.0),
    })
}

/// Whether the process has a leak checker, as a library or linked in.
pub(super) fn has_sanitizer(space: &AddressSpace) -> bool {
    space.files().iter().any(|module| {
        let executable = module.binary.as_ref().filter(|_| Some(module.id) == space.executable);
        SANITIZERS.iter().any(|name| module.name().starts_with(name))
            || executable.is_some_and(|binary| {
                binary.has_section(".preinit_array") && {
                    let symbols = binary.symbols().unwrap_or_default();
                    symbols.iter().any(|symbol| {
                        ["__asan_init", "__lsan_init"].contains(&symbol.name.as_str())
                    })
                }
            })
    })
}
