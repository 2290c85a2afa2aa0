//! How debug information refers to other files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, Reader};

use crate::Binary;

/// Finds the files that a program's debug information is spread over. The caller does this, since only
/// it knows whose permissions and which mount namespace apply.
pub trait DebugFiles {
    /// The separate debug file.
    fn separate(&self) -> Option<&Arc<Binary>>;

    /// The file that `link` [leads to](SupplementLink::leads_to).
    fn supplement(&self, link: &SupplementLink) -> Option<Binary>;

    /// The `.dwp` file.
    fn package(&self) -> Option<Binary>;

    /// The files that may be the `.dwo` file `name`, which a compiler wrote from within `folder`.
    fn split_files(&self, folder: &Path, name: &Path) -> Vec<Binary>;
}

/// Names the file into which dwz has moved what several programs share.
#[derive(Debug, PartialEq, Eq)]
pub struct SupplementLink {
    /// Absolute, or relative to the folder of the file that has the link.
    pub path: PathBuf,
    /// Its build id, or the checksum that DWARF 5 has in place of one.
    pub id: Vec<u8>,
}

impl SupplementLink {
    pub(super) fn of(file: &Binary) -> Option<Self> {
        Self::gnu(file).or_else(|| Self::standard(file))
    }

    /// Whether `file` is the one, and not that of another build.
    pub fn leads_to(&self, file: &Binary) -> bool {
        let id = Self::standard(file).map(|own| own.id).or_else(|| file.build_id());
        id.as_ref() == Some(&self.id)
    }

    fn gnu(file: &Binary) -> Option<Self> {
        let data = file.link_section(".gnu_debugaltlink")?;
        let mut rest = EndianSlice::new(&data, LittleEndian);
        let path = path_of(&rest.read_null_terminated_slice().ok()?);
        Some(Self { path, id: rest.to_vec() })
    }

    /// Both files have this section. It starts with a version, and a byte that says which of them this is.
    fn standard(file: &Binary) -> Option<Self> {
        let data = file.link_section(".debug_sup")?;
        let mut rest = EndianSlice::new(data.get(3..)?, LittleEndian);
        let path = path_of(&rest.read_null_terminated_slice().ok()?);
        let len = rest.read_uleb128().ok()?;
        Some(Self { path, id: rest.get(..len as usize)?.to_vec() })
    }
}

pub(super) fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
