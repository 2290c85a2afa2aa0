//! The line table of one unit.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::units::Unit;
use super::{DebugProblem, text_of};

#[derive(Default)]
pub(super) struct LineTable {
    /// In order of address.
    rows: Vec<Row>,
    /// The paths that have been asked for, by their index.
    files: RefCell<FxHashMap<u64, Option<Arc<str>>>>,
}

/// It holds up to the next row.
struct Row {
    address: u64,
    /// A file's index and a line, or `None` where a sequence of code ends.
    place: Option<(u32, u32)>,
}

impl LineTable {
    /// Keeps what it could read before any damage.
    pub(super) fn read(unit: Unit<'_>) -> Self {
        let mut table = Self::default();
        unit.context().check(table.add_all(unit));
        // One sequence may start where another ends. Of several rows for one address the last holds.
        table.rows.sort_by_key(|row| (row.address, row.place.is_some()));
        table.rows.shrink_to_fit();
        table
    }

    /// The index of the file, and the line.
    pub(super) fn at(&self, address: u64) -> Option<(u32, u32)> {
        self.rows[..self.rows.partition_point(|row| row.address <= address)].last()?.place
    }

    pub(super) fn file(&self, unit: Unit<'_>, index: u64) -> Option<Arc<str>> {
        self.files.borrow_mut().entry(index).or_insert_with(|| path(unit, index)).clone()
    }

    fn add_all(&mut self, unit: Unit<'_>) -> Result<(), DebugProblem> {
        let Some(program) = unit.parsed().line_program.clone() else { return Ok(()) };
        unit.context().budget.step(program.header().unit_length())?;
        let (mut rows, mut sequence) = (program.rows(), Vec::<Row>::new());
        while let Some((_, row)) = rows.next_row()? {
            let (address, line) = (row.address(), row.line().map_or(0, |line| line.get() as u32));
            let place = (!row.end_sequence()).then_some((row.file_index() as u32, line));
            if sequence.pop_if(|last| last.address == address).is_none() {
                unit.context().budget.keep(1)?;
            }
            sequence.push(Row { address, place });
            if row.end_sequence() {
                let is_kept = unit.context().is_code(sequence[0].address);
                self.rows.extend(sequence.drain(..).filter(|_| is_kept));
            }
        }
        Ok(())
    }
}

fn path(unit: Unit<'_>, index: u64) -> Option<Arc<str>> {
    let unit = unit.parsed();
    let header = unit.line_program.as_ref()?.header();
    // Before DWARF 5, the index 0 stands for no file.
    let file = header.file(index).filter(|_| index > 0 || header.version() >= 5)?;
    let mut path = PathBuf::from(unit.comp_dir.as_ref().map(text_of).unwrap_or_default());
    // The first folder is the one that the compiler ran in.
    let folder = file.directory(header).filter(|_| file.directory_index() > 0);
    for part in folder.into_iter().chain([file.path_name()]) {
        path.push(text_of(&unit.attr_string(part).ok()?));
    }
    Some(path.to_string_lossy().into())
}
