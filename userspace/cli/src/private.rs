//! Creates files that their owner alone can read, and that appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::anyhow;
use tempfile::NamedTempFile;

const MODE: u32 = 0o600;

/// A new, empty file.
pub fn create_new(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(MODE).open(path).inspect(set_mode)
}

/// A filled file beside `path`, for the caller to rename. It is removed on any failure, and when it is dropped.
pub fn draft<T, E: From<io::Error>>(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> Result<(NamedTempFile, T), E> {
    // The library's own error would name the draft, which means nothing to the user.
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))
        .map_err(|error| io::Error::from(error.kind()))?;
    set_mode(draft.as_file());
    let made = fill(draft.as_file_mut())?;
    // A network file system may report a full disk or quota only when a descriptor is closed.
    nix::unistd::close(draft.as_file().try_clone()?).map_err(io::Error::from)?;
    Ok((draft, made))
}

/// Gives back what the umask took from the owner. A file system that has no modes refuses, which is no reason to stop.
fn set_mode(file: &File) {
    file.set_permissions(Permissions::from_mode(MODE)).ok();
}

/// The error for a failed write to `target`, with its remedy. A closed pipe stays as it is, since `main` takes it for success.
pub fn write_failure(target: impl std::fmt::Display, cause: io::Error) -> anyhow::Error {
    let remedy = match cause.kind() {
        ErrorKind::BrokenPipe => return cause.into(),
        ErrorKind::FileTooLarge => "raise the limit of `ulimit -f`, or export a smaller part",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "free some space, or export to another place"
        }
        ErrorKind::AlreadyExists => "give the name of a new file",
        _ => "choose a place that you can write to",
    };
    anyhow!("cannot write {target}: {cause}; {remedy}")
}
