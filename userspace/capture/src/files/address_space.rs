//! The code that a process maps at one moment.

use std::ops::Range;
use std::sync::Arc;

use bprof_binary::FileOffset;
use bprof_binary::unwind::Code;
use bprof_recording::ModuleId;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps, Status};

use super::owner::Owner;
use super::{Module, Modules};
use crate::{Credentials, proc};

/// An executable mapping.
pub(crate) struct Mapping {
    pub(crate) addresses: Range<u64>,
    pub(crate) offset: u64,
    pub(crate) module: Arc<Module>,
}

/// The executable mappings of a process.
pub(crate) struct AddressSpace {
    /// In order of address.
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) executable: Option<ModuleId>,
    pub(crate) status: Status,
}

impl AddressSpace {
    /// Reads the mappings of process `pid`, unless it has gone.
    pub(crate) fn read(pid: u32, modules: &Modules<'_>) -> Option<Self> {
        // The process's own folder is empty once its main thread has exited.
        Self::read_through(pid, modules)
            .or_else(|| Self::read_through(*proc::live_threads(pid).first()?, modules))
    }

    fn read_through(tid: u32, modules: &Modules<'_>) -> Option<Self> {
        let status = proc::status(tid)?;
        let owner = Arc::new(Owner::new(tid, Credentials::of(&status)).ok()?);
        let maps: MemoryMaps = proc::read(tid, "maps")?;
        let mut mappings = Vec::new();
        for map in maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)) {
            let addresses = map.address.0..map.address.1;
            let module = match map.pathname {
                MMapPath::Vdso => modules.get(ModuleId::VDSO),
                _ if map.inode == 0 => modules.get(ModuleId::ANONYMOUS),
                _ => modules
                    .mapped(tid, &addresses, &owner)
                    .or_else(|| modules.get(ModuleId::UNKNOWN)),
            };
            mappings.push(Mapping { addresses, offset: map.offset, module: module? });
        }
        // This fails if the process exited meanwhile, and left us with half of its mappings.
        let link = proc::path(tid, "exe");
        std::fs::read_link(&link).ok()?;
        Some(Self { mappings, executable: modules.linked(&link).map(|module| module.id), status })
    }

    /// The ELF files, each once.
    pub(crate) fn files(&self) -> Vec<&Arc<Module>> {
        let modules = self.mappings.iter().map(|mapping| &mapping.module);
        let mut files: Vec<_> = modules
            .filter(|module| module.binary.is_some() && module.id != ModuleId::VDSO)
            .collect();
        files.sort_by_key(|module| module.id);
        files.dedup_by_key(|module| module.id);
        files
    }

    /// The files that are at the bottom of nearly every stack.
    pub(crate) fn foundations(&self) -> impl Iterator<Item = &Arc<Module>> {
        self.files().into_iter().filter(|module| {
            Some(module.id) == self.executable
                || ["libc.so", "libc-", "ld-", "libpthread"]
                    .iter()
                    .any(|start| module.name().starts_with(start))
        })
    }

    /// The module and file offset at `address`.
    pub(crate) fn place(&self, address: u64) -> Option<(&Arc<Module>, u64)> {
        let after = self.mappings.partition_point(|mapping| mapping.addresses.start <= address);
        let mapping =
            self.mappings[..after].last().filter(|mapping| mapping.addresses.contains(&address))?;
        let is_anonymous = mapping.module.id == ModuleId::ANONYMOUS;
        let offset =
            if is_anonymous { 0 } else { address - mapping.addresses.start + mapping.offset };
        Some((&mapping.module, offset))
    }

    /// What the stack walker needs to know about `address`.
    pub(crate) fn code(&self, address: u64) -> Option<Code<(ModuleId, u64)>> {
        let (module, offset) = self.place(address)?;
        let rule =
            (module.id != ModuleId::ANONYMOUS).then(|| module.table().rule_at(FileOffset(offset)));
        Some(Code { frame: (module.id, offset), rule })
    }
}
