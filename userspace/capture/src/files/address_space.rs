//! The code that a process maps at one moment.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bprof_binary::FileOffset;
use bprof_binary::unwind::Code;
use bprof_recording::ModuleId;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};

use super::owner::Owner;
use super::{Module, Modules};
use crate::error::While;
use crate::{Credentials, Error, proc};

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
    /// The thread that traces it with ptrace, or 0.
    pub(crate) tracer: u32,
}

impl AddressSpace {
    /// Reads the mappings of process `pid`, unless it has gone.
    pub(crate) fn read(pid: u32, modules: &Modules<'_>) -> Option<Self> {
        // The process's own folder is empty once its main thread has exited.
        Self::read_through(pid, modules)
            .or_else(|| Self::read_through(*proc::live_threads(pid).first()?, modules))
    }

    /// Files as if a process mapped them, with the first as its executable.
    pub(crate) fn of_files(paths: &[PathBuf], modules: &Modules<'_>) -> Result<Self, Error> {
        let us = proc::status(std::process::id())
            .ok_or("it is not mounted")
            .while_trying_to("read /proc")?;
        let owner = Arc::new(
            Owner::new(us.pid as u32, Credentials::of(&us))
                .while_trying_to("open the root folder")?,
        );
        let open = |path: &PathBuf| {
            let unreadable = |cause: String| {
                Error::ProbeSet(format!(
                    "cannot read {}: {cause}; give a program or a shared library",
                    path.display()
                ))
            };
            let (file, path) = owner
                .open_on_host(path)
                .and_then(|file| Ok((file, path.canonicalize()?)))
                .map_err(|error| unreadable(error.to_string()))?;
            let module =
                modules.opened(file, path, &owner).filter(|module| module.binary.is_some());
            Ok(Mapping {
                addresses: 0..0,
                offset: 0,
                module: module.ok_or_else(|| unreadable("it is no 64-bit x86 ELF file".into()))?,
            })
        };
        let mappings = paths.iter().map(open).collect::<Result<Vec<_>, Error>>()?;
        Ok(Self {
            executable: mappings.first().map(|mapping| mapping.module.id),
            mappings,
            tracer: 0,
        })
    }

    fn read_through(tid: u32, modules: &Modules<'_>) -> Option<Self> {
        let status = proc::status(tid)?;
        let owner = Arc::new(Owner::new(tid, Credentials::of(&status)).ok()?);
        let link = proc::path(tid, "exe");
        let program = std::fs::read_link(&link).ok()?;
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
        let executable = modules.linked(&link).map(|module| module.id);
        // After an exit or an exec meanwhile, we have half of its mappings, or another program's.
        (std::fs::read_link(&link).ok()? == program && !mappings.is_empty()).then_some(())?;
        Some(Self { mappings, executable, tracer: status.tracerpid as u32 })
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

    /// What the loader added to the addresses of `module`.
    pub(crate) fn bias(&self, module: &Module) -> Option<u64> {
        let mapping = self.mappings.iter().find(|mapping| mapping.module.id == module.id)?;
        // The mapping begins at a page boundary, which may be in the segment before.
        let within = (mapping.addresses.end - mapping.addresses.start) / 2;
        let binary = module.binary.as_ref()?;
        let bias_at = |within: u64| {
            Some(
                (mapping.addresses.start + within)
                    .wrapping_sub(binary.address_of(FileOffset(mapping.offset + within))?.0),
            )
        };
        bias_at(within).or_else(|| bias_at(0))
    }

    /// What the stack walker needs to know about `address`.
    pub(crate) fn code(&self, address: u64) -> Option<Code<(ModuleId, u64)>> {
        let (module, offset) = self.place(address)?;
        let rule =
            (module.id != ModuleId::ANONYMOUS).then(|| module.table().rule_at(FileOffset(offset)));
        Some(Code { frame: (module.id, offset), rule })
    }
}
