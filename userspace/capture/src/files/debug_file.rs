//! Finds the files that hold a module's debug information, in the places where gdb looks.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bprof_binary::{Binary, DebugFiles, SupplementLink};

use super::Module;
use super::owner::Owner;

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// A file with no build id is matched by checksum, which reads all of it.
const MAX_CHECKSUMMED_BYTES: u64 = 4 << 30;

/// Opens each with the permissions of the module's user.
pub(super) struct DebugSearch {
    owner: Arc<Owner>,
    module: PathBuf,
    /// The separate debug file, and where it was found.
    separate: Option<(Arc<Binary>, PathBuf)>,
}

impl DebugSearch {
    pub(super) fn new(module: &Module) -> Option<Self> {
        let (binary, owner) = (module.binary.as_ref()?, module.owner.clone()?);
        let mut search = Self { owner, module: module.path.clone(), separate: None };
        if !binary.has_debug_info() {
            search.separate = search.find_separate(binary);
        }
        Some(search)
    }

    fn find_separate(&self, binary: &Binary) -> Option<(Arc<Binary>, PathBuf)> {
        let (build_id, link) = (binary.build_id(), binary.debug_link());
        let is_its = |debug: &Binary| {
            // The link's name may be the module's own.
            (debug.has_debug_info() || debug.has_section(".symtab"))
                && match (&build_id, &link) {
                    (Some(_), _) => debug.build_id() == build_id,
                    (None, Some(link)) => checksum(debug.file()).ok() == Some(link.crc),
                    (None, None) => false,
                }
        };
        let folder = self.module.parent()?;
        // Packages of systems whose /lib is a link to /usr/lib have either path.
        let unmerged = folder.strip_prefix("/usr").unwrap_or(folder);
        let folders = [
            folder.into(),
            folder.join(".debug"),
            under_debug_root(folder),
            under_debug_root(unmerged),
        ];
        let by_link = link.iter().flat_map(|link| folders.iter().map(|it| it.join(&link.name)));
        let paths = build_id.as_deref().and_then(by_build_id).into_iter().chain(by_link);
        let mut found: Vec<_> = self.open(paths).filter(|(debug, _)| is_its(debug)).collect();
        // A copy of the module that has only its symbols is better than nothing.
        found.sort_by_key(|(debug, _)| !debug.has_debug_info());
        found.into_iter().next().map(|(debug, path)| (Arc::new(debug), path))
    }

    /// The ELF files at `paths`. A container seldom has debug files and its host may, so the host's
    /// folder for them is searched too. Nothing else outside the target's root is.
    fn open(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
    ) -> impl Iterator<Item = (Binary, PathBuf)> {
        paths.into_iter().flat_map(|path| {
            let is_shared = path.starts_with(DEBUG_ROOT)
                && path.components().all(|it| it != Component::ParentDir);
            let on_host = is_shared.then(|| self.owner.open_on_host(&path));
            let files = std::iter::once(self.owner.open(&path)).chain(on_host);
            files.filter_map(move |file| Some((Binary::open(file.ok()?).ok()?, path.clone())))
        })
    }

    /// The paths of the file that has the DWARF. The one by build id is often a symbolic link, and
    /// relative paths start from what that leads to.
    fn paths_of_dwarf(&self) -> Vec<PathBuf> {
        let Some((debug, path)) = &self.separate else { return vec![self.module.clone()] };
        fs::read_link(debug.proc_path()).into_iter().chain([path.clone()]).collect()
    }
}

impl DebugFiles for DebugSearch {
    fn separate(&self) -> Option<&Arc<Binary>> {
        self.separate.as_ref().map(|(debug, _)| debug)
    }

    fn supplement(&self, link: &SupplementLink) -> Option<Binary> {
        let named =
            self.paths_of_dwarf().into_iter().map(|path| path.with_file_name("").join(&link.path));
        // Distributions keep these files in one folder, whatever the link says of the way there.
        let in_dwz: PathBuf = link.path.iter().skip_while(|&name| name != ".dwz").collect();
        let paths = named.chain(by_build_id(&link.id)).chain([under_debug_root(&in_dwz)]);
        // A tree may have been moved or installed since dwz ran.
        let beside = self.paths_of_dwarf().into_iter();
        let beside = beside.filter_map(|path| Some(path.with_file_name(link.path.file_name()?)));
        self.open(paths.chain(beside)).map(|(file, _)| file).find(|file| link.leads_to(file))
    }

    fn package(&self) -> Option<Binary> {
        let separate = self.paths_of_dwarf();
        let stems = separate.iter().map(|path| path.with_extension(""));
        let paths = [self.module.clone(), under_debug_root(&self.module)].into_iter();
        let paths = paths.chain(separate.clone()).chain(stems.filter(|_| self.separate.is_some()));
        self.open(paths.map(|path| path.with_added_extension("dwp"))).next().map(|(file, _)| file)
    }

    fn split_files(&self, folder: &Path, name: &Path) -> Vec<Binary> {
        let beside = self.module.with_file_name("");
        let mut paths = vec![beside.join(folder).join(name), beside.join(name)];
        paths.extend(name.file_name().map(|name| beside.join(name)));
        paths.dedup();
        self.open(paths).map(|(file, _)| file).collect()
    }
}

fn under_debug_root(path: &Path) -> PathBuf {
    Path::new(DEBUG_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex::encode(rest)).into())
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
