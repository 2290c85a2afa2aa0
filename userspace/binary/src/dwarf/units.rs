//! The compilation units of one file.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{
    Abbreviations, AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugInfoOffset, DwAt, Dwarf,
    Reader as _, Section, UnitHeader, UnitRef, UnitType,
};
use rustc_hash::FxHashMap;

use super::entries::Entry;
use super::scopes::Scopes;
use super::{Context, DebugProblem, Reader};

/// The units of a program, of dwz's shared file, or of a `.dwo` file.
pub(super) struct Units {
    dwarf: Arc<Dwarf<Reader>>,
    /// In order of offset.
    pub(super) parsed: Vec<(gimli::Unit<Reader>, OnceCell<Scopes>)>,
    supplement: Option<Box<Units>>,
    context: Rc<Context>,
}

/// One of them.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a> {
    file: &'a Units,
    index: usize,
}

impl Units {
    /// A unit that is damaged is left out.
    pub(super) fn parse(
        dwarf: Arc<Dwarf<Reader>>,
        supplement: Option<Self>,
        context: &Rc<Context>,
    ) -> Self {
        let mut units = Self {
            dwarf,
            parsed: Vec::new(),
            supplement: supplement.map(Box::new),
            context: context.clone(),
        };
        context.check(units.parse_all());
        units
    }

    pub(super) fn get(&self, index: usize) -> Unit<'_> {
        Unit { file: self, index }
    }

    fn parse_all(&mut self) -> Result<(), DebugProblem> {
        let (mut headers, mut all) = (Vec::new(), self.dwarf.units());
        while let Some(header) = self.context.check(all.next()).flatten() {
            self.context.budget.keep(size_of::<gimli::Unit<Reader>>() / 32)?;
            if !matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. }) {
                headers.push(header);
            }
        }
        let tables = self.abbreviations(&headers);
        for header in headers {
            let Some(table) = tables.get(&header.debug_abbrev_offset().0) else { continue };
            let unit = gimli::Unit::new_with_abbreviations(&self.dwarf, header, table.clone());
            let Some(unit) = self.context.check(unit) else { continue };
            let lines = unit.line_program.as_ref().map(|program| program.header());
            self.context.budget.keep(lines.map_or(0, |header| {
                header.file_names().len() + header.include_directories().len()
            }))?;
            self.parsed.push((unit, OnceCell::new()));
        }
        Ok(())
    }

    /// The tables by their offset. Each ends where the next begins, so that no byte is read twice.
    fn abbreviations(
        &self,
        headers: &[UnitHeader<Reader>],
    ) -> FxHashMap<usize, Arc<Abbreviations>> {
        let section = self.dwarf.debug_abbrev.reader();
        let starts = headers.iter().map(|header| header.debug_abbrev_offset().0.min(section.len()));
        let mut bounds: Vec<_> = starts.chain([section.len()]).collect();
        bounds.sort_unstable();
        bounds.dedup();
        let tables = bounds.windows(2).filter_map(|bounds| {
            let table = DebugAbbrev::from(section.range(bounds[0]..bounds[1]));
            let parsed = self.context.check(table.abbreviations(DebugAbbrevOffset(0)))?;
            Some((bounds[0], Arc::new(parsed)))
        });
        tables.collect()
    }

    fn entry_at(&self, offset: DebugInfoOffset) -> Option<Entry<'_>> {
        let after = self.parsed.partition_point(|(unit, _)| unit.offset().0 <= offset.0);
        let unit = self.get(after.checked_sub(1)?);
        Entry::read(unit, offset.to_unit_offset(&unit.parsed().header)?)
    }
}

impl<'a> Unit<'a> {
    pub(super) fn parsed(self) -> UnitRef<'a, Reader> {
        self.file.parsed[self.index].0.unit_ref(&self.file.dwarf)
    }

    pub(super) fn context(self) -> &'a Context {
        &self.file.context
    }

    /// Its functions, which are read on first use.
    pub(super) fn scopes(self) -> &'a Scopes {
        self.file.parsed[self.index].1.get_or_init(|| Scopes::read(self))
    }

    /// An attribute of the unit itself.
    pub(super) fn attribute(self, name: DwAt) -> Option<AttributeValue<Reader>> {
        Entry::read(self, self.parsed().root_offset())?.attribute(name)
    }

    /// The entry that an attribute refers to, in this unit, in another, or in dwz's shared file.
    pub(super) fn follow(self, reference: AttributeValue<Reader>) -> Option<Entry<'a>> {
        match reference {
            AttributeValue::UnitRef(offset) => Entry::read(self, offset),
            AttributeValue::DebugInfoRef(offset) => self.file.entry_at(offset),
            AttributeValue::DebugInfoRefSup(offset) => {
                self.file.supplement.as_ref()?.entry_at(offset)
            }
            _ => None,
        }
    }

    /// Gives `add` each of `ranges` that the linker has kept.
    pub(super) fn for_each_range(
        self,
        ranges: gimli::Result<gimli::RangeIter<Reader>>,
        mut add: impl FnMut(Range<u64>),
    ) -> Result<(), DebugProblem> {
        let Some(mut ranges) = self.context().check(ranges) else { return Ok(()) };
        while let Some(range) = self.context().check(ranges.next()).flatten() {
            self.context().budget.keep(1)?;
            if range.begin < range.end && self.context().is_code(range.begin) {
                add(range.begin..range.end);
            }
        }
        Ok(())
    }
}
