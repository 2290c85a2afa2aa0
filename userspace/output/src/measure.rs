//! Finds the size of a file before anything is written to a disk.

use std::io::{self, Write};

/// A file up to this size is kept in memory, so that it need not be made twice.
const MAX_KEPT_BYTES: u64 = 64 << 20;

/// Counts what is written to it.
pub struct Measure {
    bytes: u64,
    most: u64,
    kept: Option<Vec<u8>>,
}

impl Default for Measure {
    fn default() -> Self {
        Self::up_to(u64::MAX)
    }
}

impl Measure {
    /// One whose writes fail past `most` bytes, which ends the work on a file that is too large.
    pub fn up_to(most: u64) -> Self {
        Self { bytes: 0, most, kept: Some(Vec::new()) }
    }

    /// The size so far.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// All that was written, unless that was too much to keep.
    pub fn content(&self) -> Option<&[u8]> {
        self.kept.as_deref()
    }
}

impl Write for Measure {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len() as u64;
        match &mut self.kept {
            Some(kept) if self.bytes <= MAX_KEPT_BYTES => kept.extend_from_slice(bytes),
            _ => self.kept = None,
        }
        if self.bytes > self.most {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(bytes.len())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_file_is_kept_and_a_large_one_is_only_counted() {
        let mut measure = Measure::up_to(70 << 20);
        measure.write_all(b"abc").unwrap();
        assert_eq!(measure.content(), Some(&b"abc"[..]));
        measure.write_all(&vec![0; 64 << 20]).unwrap();
        assert_eq!((measure.bytes(), measure.content()), ((64 << 20) + 3, None));
        assert!(measure.write_all(&vec![0; 6 << 20]).is_err());
    }
}
