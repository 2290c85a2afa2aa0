//! Each distinct mapped file, opened once and kept open, so that exits and deletions do not matter.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};

use bprof_binary::unwind::UnwindTable;
use bprof_binary::{Binary, DebugFiles};
use bprof_recording::{self as recording, ModuleId, NoticeKind};
use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;
use procfs::process::{MMapPath, MemoryMaps};
use rustc_hash::FxHashMap;

use super::address_space::Mapping;
use super::debug_file::DebugSearch;
use super::owner::Owner;
use crate::bpf::{Bpf, NewFile};
use crate::sink::Sink;
use crate::{Credentials, ProbeSet, Unwind, proc};

/// A mapped file.
pub(crate) struct Module {
    pub(crate) id: ModuleId,
    pub(crate) path: PathBuf,
    /// `None` if it could not be opened or is not ELF.
    pub(crate) binary: Option<Arc<Binary>>,
    pub(super) owner: Option<Arc<Owner>>,
    table: OnceLock<Arc<UnwindTable>>,
    loaded: Once,
}

impl Module {
    /// The last component of its path.
    pub(crate) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The other files that its debug information is in.
    pub(crate) fn debug_files(&self) -> Option<Box<dyn DebugFiles>> {
        Some(Box::new(DebugSearch::new(self)?))
    }

    /// Its unwind rules, compiled on first use.
    pub(crate) fn table(&self) -> &Arc<UnwindTable> {
        self.table.get_or_init(|| {
            let compiled =
                self.binary.as_ref().and_then(|binary| UnwindTable::compile(binary).ok());
            Arc::new(compiled.unwrap_or_default())
        })
    }
}

/// What `stat` says of a file: device, inode, size and time of change.
type Identity = (u64, u64, u64, i64, i64);

/// All modules seen so far.
pub(crate) struct Modules<'a> {
    /// `None` if the files are only being looked at.
    recording: Option<(&'a Bpf, &'a Sink, Unwind)>,
    by_id: Mutex<FxHashMap<ModuleId, Arc<Module>>>,
    by_identity: Mutex<FxHashMap<Identity, Arc<Module>>>,
    has_overflowed: Once,
}

impl<'a> Modules<'a> {
    pub(crate) fn new(bpf: &'a Bpf, sink: &'a Sink, unwind: Unwind) -> Self {
        Self::with(Some((bpf, sink, unwind)))
    }

    /// For looking at files with nothing loaded or recorded.
    pub(crate) fn unrecorded() -> Self {
        Self::with(None)
    }

    fn with(recording: Option<(&'a Bpf, &'a Sink, Unwind)>) -> Self {
        let modules = Self {
            recording,
            by_id: Mutex::default(),
            by_identity: Mutex::default(),
            has_overflowed: Once::new(),
        };
        modules.add(ModuleId::KERNEL, "[kernel]".into(), None, None);
        modules.add(ModuleId::ANONYMOUS, "[anonymous]".into(), None, None);
        modules.load_rules(&modules.add(ModuleId::UNKNOWN, "[unknown]".into(), None, None));
        modules.load_rules(&modules.add(ModuleId::VDSO, "[vdso]".into(), own_vdso(), None));
        modules
    }

    /// Those that are files.
    pub(crate) fn all(&self) -> Vec<Arc<Module>> {
        self.by_id.lock().values().filter(|module| module.owner.is_some()).cloned().collect()
    }

    pub(crate) fn get(&self, id: ModuleId) -> Option<Arc<Module>> {
        self.by_id.lock().get(&id).cloned()
    }

    /// Lets the kernel walk through `module`, unless all walking is to be done here.
    pub(crate) fn load_rules(&self, module: &Module) {
        module.loaded.call_once(|| {
            if let Some((bpf, sink, Unwind::Kernel)) = self.recording
                && let Err(error) = bpf.load_rules(module.id, module.table().rows())
            {
                let text = format!("The unwind rules of {} did not fit in the kernel ({error}), so its stacks were copied.", module.name());
                sink.notice(NoticeKind::Sampling, None, text);
            }
        });
    }

    /// Tells the kernel whose code `mapping` holds, in the process with this pid and first stack pointer.
    pub(super) fn tell_origin(&self, process: (u32, u64), mapping: &Mapping) {
        if let Some((bpf, ..)) = self.recording {
            // If this fails, the kernel sends the next stack too.
            bpf.set_code_origin(process, &mapping.addresses, (mapping.module.id, mapping.offset))
                .ok();
        }
    }

    /// The file that thread `tid` maps at `addresses`.
    pub(super) fn mapped(
        &self,
        tid: u32,
        addresses: &Range<u64>,
        owner: &Arc<Owner>,
    ) -> Option<Arc<Module>> {
        let link = proc::path(tid, &format!("map_files/{:x}-{:x}", addresses.start, addresses.end));
        self.behind(&link, owner)
    }

    /// The file that a link under `/proc` leads to.
    pub(super) fn behind(&self, link: &Path, owner: &Arc<Owner>) -> Option<Arc<Module>> {
        if let Some(known) = self.linked(link) {
            return Some(known);
        }
        let file = owner.open_link(link).ok()?;
        let path = fs::read_link(link).ok()?;
        let deleted =
            path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from);
        self.opened(file, deleted.unwrap_or(path), owner)
    }

    /// The module that a link under `/proc` leads to, if it is one that we have opened.
    pub(super) fn linked(&self, link: &Path) -> Option<Arc<Module>> {
        let identity = identity(&fs::metadata(link).ok()?);
        self.by_identity.lock().get(&identity).cloned()
    }

    /// Opens a file that the kernel met in a stack of thread `tid`, which may have gone since.
    pub(super) fn announced(&self, tid: u32, file: NewFile) -> Arc<Module> {
        let credentials = proc::status(tid)
            .map_or(Credentials { uid: file.uid, gid: file.gid, groups: Vec::new() }, |status| {
                Credentials::of(&status)
            });
        if let Ok(owner) = Owner::new(tid, credentials).map(Arc::new) {
            self.mapped(tid, &file.addresses, &owner);
            if self.get(file.id).is_none()
                && let Ok(by_path) = owner.open(&file.path)
                && self.identify(&by_path) == Some(file.id)
            {
                self.opened(by_path, file.path.clone(), &owner);
            }
        }
        self.get(file.id).unwrap_or_else(|| self.add(file.id, file.path, None, None))
    }

    /// Opens a program of ours as the user who is about to run it.
    pub(crate) fn program(&self, path: &Path, user: Option<Credentials>) -> Option<Arc<Module>> {
        let us = std::process::id();
        let user = user.or_else(|| Some(Credentials::of(&proc::status(us)?)))?;
        let owner = Arc::new(Owner::new(us, user).ok()?);
        self.opened(owner.open_on_host(path).ok()?, path.into(), &owner)
    }

    fn identify(&self, file: &File) -> Option<ModuleId> {
        self.recording.map_or_else(
            || Some(ModuleId(self.by_id.lock().len() as u32)),
            |(bpf, ..)| bpf.identify(file),
        )
    }

    pub(super) fn opened(
        &self,
        file: File,
        path: PathBuf,
        owner: &Arc<Owner>,
    ) -> Option<Arc<Module>> {
        let (identity, id) = (identity(&file.metadata().ok()?), self.identify(&file));
        if let (None, Some((_, sink, _))) = (id, self.recording) {
            let text = "Some files could not be told apart, as past the limit of 8,192, so their code is [unknown].";
            self.has_overflowed.call_once(|| sink.notice(NoticeKind::Sampling, None, text.into()));
        }
        let id = id?;
        // Held throughout, so that two threads do not both add one file.
        let mut by_identity = self.by_identity.lock();
        let known = self.get(id).filter(|module| module.owner.is_some());
        let module = known.unwrap_or_else(|| self.add(id, path, Some(file), Some(owner.clone())));
        by_identity.insert(identity, module.clone());
        Some(module)
    }

    fn add(
        &self,
        id: ModuleId,
        path: PathBuf,
        file: Option<File>,
        owner: Option<Arc<Owner>>,
    ) -> Arc<Module> {
        let binary = file.and_then(|file| Binary::open(file).ok()).map(Arc::new);
        let build_id = binary.as_ref().and_then(|binary| binary.build_id()).unwrap_or_default();
        if let Some((_, sink, _)) = self.recording {
            let runtime =
                binary.as_deref().and_then(ProbeSet::runtime_of).unwrap_or_default().into();
            let path = path.to_string_lossy().into_owned();
            let record = recording::Module { id: id.0, path, build_id, runtime };
            sink.lock().records().modules.push(record);
        }
        let module = Arc::new(Module {
            id,
            path,
            binary,
            owner,
            table: OnceLock::new(),
            loaded: Once::new(),
        });
        self.by_id.lock().insert(id, module.clone());
        module
    }
}

fn identity(file: &fs::Metadata) -> Identity {
    (file.dev(), file.ino(), file.size(), file.mtime(), file.mtime_nsec())
}

/// The vDSO is the same in every 64-bit process, so a copy of ours serves for all.
fn own_vdso() -> Option<File> {
    let maps: MemoryMaps = proc::read(std::process::id(), "maps")?;
    let (start, end) = maps.iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
    // SAFETY: the kernel keeps the vDSO mapped, readable and unchanged for the life of the process.
    let image = unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(image).ok()?;
    Some(file)
}
