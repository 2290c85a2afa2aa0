//! Finds the files whose code a process may copy onto huge pages, and which must get no probes.
//!
//! A copy would have our breakpoints. The kernel knows a probe by its file, so it would take one in the
//! copy for the program's own, and kill the process with SIGTRAP.

use std::sync::Arc;

use bprof_recording::ModuleId;
use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use super::clients::Clients;
use crate::files::{AddressSpace, Module};
use crate::proc;

/// A library whose purpose is to copy code is small. Large ones make such calls for code that they generate.
const MAX_HELPER_BYTES: u64 = 1 << 20;

/// Remembers which files have the calls that it takes.
#[derive(Default)]
pub(super) struct Remappers(FxHashMap<ModuleId, bool>);

impl Remappers {
    /// Whether process `pid` has copied the code of `module`, or may do so. `is_runtime` says that the
    /// file has functions of a built-in set. No program is known to copy such a library by itself.
    pub(super) fn may_copy(
        &mut self,
        (module, is_runtime): (&Module, bool),
        (pid, space): (u32, &AddressSpace),
        catalog: &mut Catalog<'_>,
        clients: &mut Clients,
    ) -> bool {
        let (files, is_program) = (space.files(), Some(module.id) == space.executable);
        let has_library = |start: &str| files.iter().any(|file| file.name().starts_with(start));
        let is_moved = space.mappings.iter().any(|it| it.is_moved && it.module.id == module.id);
        let mut may_copy_it = |file: &&Arc<Module>| {
            let is_able = file.id == module.id
                || may_copy_others(file, Some(file.id) == space.executable, clients);
            is_able && self.has_the_calls(file, catalog, clients)
        };
        is_moved
            // That of Intel's iodlr, which is preloaded and can copy any file.
            || has_library("liblppreload.")
            || (is_program && has_library("libhugetlbfs.") && wants_huge_pages(module, pid))
            || ((is_program || !is_runtime) && files.iter().any(&mut may_copy_it))
    }

    fn has_the_calls(
        &mut self,
        file: &Module,
        catalog: &mut Catalog<'_>,
        clients: &mut Clients,
    ) -> bool {
        *self.0.entry(file.id).or_insert_with(|| {
            // Most files import none of them, and need no search. A static program imports nothing.
            let imports = clients.imports(file);
            let may_call = imports.is_empty()
                || ["mmap", "mmap64", "mremap"].iter().any(|&name| imports.contains(name));
            may_call && catalog.text(file).is_some_and(|text| text.may_remap_code())
        })
    }
}

/// Whether `file` is the program or a small library, and can find out where the code of other files is.
fn may_copy_others(file: &Module, is_program: bool, clients: &mut Clients) -> bool {
    const WAYS: [&str; 4] = ["dl_iterate_phdr", "getauxval", "__executable_start", "etext"];
    let metadata = || file.binary.as_ref()?.file().metadata().ok();
    // UCX's libucm has those calls because it stands in for them, to watch a program's memory.
    WAYS.iter().any(|&name| clients.imports(file).contains(name))
        && !file.name().starts_with("libucm")
        && (is_program || metadata().is_some_and(|it| it.len() <= MAX_HELPER_BYTES))
}

/// Whether libhugetlbfs is asked to copy the code of `program`, and not only its data.
fn wants_huge_pages(program: &Module, pid: u32) -> bool {
    let mut segments = program.binary.iter().flat_map(|binary| binary.loaded_segments());
    segments.any(|segment| segment.is_code && segment.wants_huge_pages)
        || proc::value_in(&proc::strings(pid, "environ"), "HUGETLB_ELFMAP")
            .is_some_and(|kinds| kinds.contains(['R', 'r']))
}
