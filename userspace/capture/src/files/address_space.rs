//! The code that a process maps at one moment.

use std::cell::LazyCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bprof_binary::FileOffset;
use bprof_binary::unwind::Code;
use bprof_recording::ModuleId;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};
use rustc_hash::FxHashMap;

use super::owner::Owner;
use super::{Module, Modules, moved_code};
use crate::error::While;
use crate::{Credentials, Error, proc};

/// An executable mapping.
pub(crate) struct Mapping {
    pub(crate) addresses: Range<u64>,
    pub(crate) offset: u64,
    pub(crate) module: Arc<Module>,
    /// Whether it is a copy of the module's code in other memory, where the kernel places no probes.
    pub(crate) is_moved: bool,
    /// The file offset at which the file's writable mappings begin, if it has any.
    writable_from: Option<u64>,
}

/// The executable mappings of a process.
pub(crate) struct AddressSpace {
    /// In order of address.
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) executable: Option<ModuleId>,
    pub(crate) is_under_ptrace: bool,
}

impl Module {
    pub(crate) fn is_c_library(&self) -> bool {
        let name = self.name();
        ["libc.so", "libc-", "libpthread"].iter().any(|start| name.starts_with(start))
    }

    /// The C library can be run as a program too, but nobody's job is that.
    fn is_program(&self) -> bool {
        !self.is_c_library() && self.binary.as_ref().is_some_and(|binary| binary.is_program())
    }

    fn is_loader(&self) -> bool {
        self.name().starts_with("ld-")
    }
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
                is_moved: false,
                writable_from: None,
                module: module.ok_or_else(|| unreadable("it is no 64-bit x86 ELF file".into()))?,
            })
        };
        let mappings = paths.iter().map(open).collect::<Result<Vec<_>, Error>>()?;
        Ok(Self {
            executable: mappings.first().map(|mapping| mapping.module.id),
            mappings,
            is_under_ptrace: false,
        })
    }

    fn read_through(tid: u32, modules: &Modules<'_>) -> Option<Self> {
        let status = proc::status(tid)?;
        let owner = Arc::new(Owner::new(tid, Credentials::of(&status)).ok()?);
        let link = proc::path(tid, "exe");
        let program = std::fs::read_link(&link).ok()?;
        let maps: MemoryMaps = proc::read(tid, "maps")?;
        let mut writable = FxHashMap::default();
        for map in maps.iter().filter(|map| map.perms.contains(MMPermissions::WRITE)) {
            writable.entry((map.dev, map.inode)).or_insert(map.offset);
        }
        let (mut mappings, program_code) =
            (Vec::new(), LazyCell::new(|| moved_code::program_code(tid)));
        for (index, map) in maps.iter().enumerate() {
            if !map.perms.contains(MMPermissions::EXECUTE) {
                continue;
            }
            let addresses = map.address.0..map.address.1;
            let own = match map.pathname {
                MMapPath::Vdso => modules.get(ModuleId::VDSO),
                _ if map.inode == 0 => modules.get(ModuleId::ANONYMOUS),
                _ => modules
                    .mapped(tid, &addresses, &owner)
                    .or_else(|| modules.get(ModuleId::UNKNOWN)),
            }?;
            // A copy that starts with the file's header looks like an ELF file, but not one with a name.
            let is_named = matches!(&map.pathname, MMapPath::Path(path) if !is_deleted(path));
            let origin = (!is_named && own.id != ModuleId::VDSO).then(|| {
                let next = maps.0.get(index + 1);
                moved_code::origin(tid, &addresses, next, &program_code, modules, &owner)
            });
            let origin = origin.flatten().filter(|(module, _)| module.id != own.id);
            let is_moved = origin.is_some();
            let (module, offset) = origin.unwrap_or((own, map.offset));
            let file = if is_moved {
                maps.iter()
                    .find(|it| matches!(&it.pathname, MMapPath::Path(path) if *path == module.path))
            } else {
                Some(map)
            };
            let writable_from = file.and_then(|it| writable.get(&(it.dev, it.inode)).copied());
            mappings.push(Mapping { addresses, offset, module, is_moved, writable_from });
        }
        let executable = modules.linked(&link).map(|started| {
            // `ld.so ./app` starts the loader, which then maps the program.
            let mut files = mappings.iter().map(|mapping| &mapping.module);
            let loaded = started.is_loader().then(|| files.find(|it| it.is_program())).flatten();
            loaded.unwrap_or(&started).id
        });
        // After an exit or an exec meanwhile, we have half of its mappings, or another program's.
        (std::fs::read_link(&link).ok()? == program && !mappings.is_empty()).then_some(())?;
        Some(Self { mappings, executable, is_under_ptrace: status.tracerpid != 0 })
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
            Some(module.id) == self.executable || module.is_c_library() || module.is_loader()
        })
    }

    /// Whether the loader is known to be done with `module`, so that its code may have run. It then
    /// makes the first part of the file's data read-only.
    pub(crate) fn is_relocated(&self, module: &Module) -> bool {
        let relro = module.binary.as_ref().and_then(|binary| binary.relro_offset());
        let mapping = self.mappings.iter().find(|mapping| mapping.module.id == module.id);
        let offsets = relro.zip(mapping.and_then(|mapping| mapping.writable_from));
        offsets.is_some_and(|(relro, writable_from)| writable_from > relro.0)
    }

    /// Whether the loader has yet to start the program. It relocates itself and the program last.
    pub(crate) fn is_loading(&self) -> bool {
        let is_pending = |module: &&Arc<Module>| {
            module.binary.as_ref().is_some_and(|binary| binary.relro_offset().is_some())
                && !self.is_relocated(module)
        };
        !self.has_foreign_loader()
            && self
                .files()
                .into_iter()
                .filter(|module| module.is_loader())
                .any(|it| is_pending(&it))
    }

    /// Whether the program is static, so that any library in it was loaded by the program itself.
    pub(crate) fn has_foreign_loader(&self) -> bool {
        self.files().into_iter().any(|module| {
            Some(module.id) == self.executable
                && !module.is_loader()
                && module.binary.as_ref().is_some_and(|binary| !binary.has_interpreter())
        })
    }

    /// Whether a static program has loaded another program, as Valgrind and QEMU do to translate it.
    pub(crate) fn runs_foreign_code(&self) -> bool {
        let is_other_program =
            |module: &&Arc<Module>| Some(module.id) != self.executable && module.is_program();
        self.has_foreign_loader() && self.files().iter().any(is_other_program)
    }

    /// The mapping that holds `address`.
    pub(super) fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let after = self.mappings.partition_point(|mapping| mapping.addresses.start <= address);
        self.mappings[..after].last().filter(|mapping| mapping.addresses.contains(&address))
    }

    /// The module and file offset at `address`.
    pub(crate) fn place(&self, address: u64) -> Option<(&Arc<Module>, u64)> {
        let mapping = self.mapping_at(address)?;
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

/// The kernel says this of every file that has no name, such as those behind shared memory and huge pages.
fn is_deleted(path: &Path) -> bool {
    path.to_string_lossy().ends_with(" (deleted)")
}
