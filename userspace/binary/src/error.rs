//! Why a file could not be read.

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The file is of another kind, or for another machine.
    #[error("not a 64-bit x86 ELF file")]
    NotElf,
    /// A header points outside the file.
    #[error("damaged ELF file: {0}")]
    Damaged(&'static str),
    /// A table is larger than any real program's.
    #[error("a table of {0} bytes is over the limit of 1 GiB")]
    TooLarge(u64),
}
