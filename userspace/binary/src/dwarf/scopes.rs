//! The functions of one unit: where their code is, what was inlined into them, and what declares them.

use std::ops::Range;

use gimli::{Abbreviation, DwAt, UnitOffset};

use super::DebugProblem;
use super::units::Unit;

/// Four times the depth that templates reach.
const MAX_INLINED_DEPTH: usize = 1024;

/// Entries are known by their offsets.
#[derive(Default)]
pub(super) struct Scopes {
    /// In order of caller, and then of address.
    spans: Vec<Span>,
    /// Each function that has code, and where it is entered.
    pub(super) entry_points: Vec<(UnitOffset, u64)>,
    /// Functions and scopes in order, each with the namespace, module, class or function around it.
    parents: Vec<(UnitOffset, UnitOffset)>,
}

/// Some code of a function, or of an inlined call.
struct Span {
    /// What it was inlined into.
    caller: Option<UnitOffset>,
    addresses: Range<u64>,
    entry: UnitOffset,
}

impl Scopes {
    /// Keeps what it could read before any damage.
    pub(super) fn read(unit: Unit<'_>) -> Self {
        let mut scopes = Self::default();
        unit.context().check(scopes.add_all(unit));
        scopes.spans.sort_unstable_by_key(|span| (span.caller, span.addresses.start));
        scopes
    }

    /// The function at `address`, and then each call that was inlined there.
    pub(super) fn at(&self, address: u64) -> Vec<UnitOffset> {
        let within = |caller: Option<UnitOffset>| {
            let is_before = |span: &Span| (span.caller, span.addresses.start) <= (caller, address);
            let span = self.spans[..self.spans.partition_point(is_before)].last()?;
            (span.caller == caller && span.addresses.contains(&address)).then_some(span.entry)
        };
        let calls = std::iter::successors(within(None), |&caller| within(Some(caller)));
        calls.take(MAX_INLINED_DEPTH).collect()
    }

    /// The calls that were inlined straight into `function`.
    pub(super) fn inlined_into(&self, function: UnitOffset) -> impl Iterator<Item = UnitOffset> {
        let first = self.spans.partition_point(|span| span.caller < Some(function));
        let spans = self.spans[first..].iter();
        spans.take_while(move |span| span.caller == Some(function)).map(|span| span.entry)
    }

    pub(super) fn parent(&self, entry: UnitOffset) -> Option<UnitOffset> {
        let index = self.parents.binary_search_by_key(&entry, |&(child, _)| child).ok()?;
        Some(self.parents[index].1)
    }

    fn add_all(&mut self, unit: Unit<'_>) -> Result<(), DebugProblem> {
        let (parsed, budget) = (unit.parsed(), &unit.context().budget);
        let mut entries = parsed.entries_raw(None)?;
        // The scopes around the next entry, each with its depth.
        let mut open = Vec::<(isize, UnitOffset)>::new();
        while !entries.is_empty() {
            let (depth, offset) = (entries.next_depth(), entries.next_offset());
            let Some(form) = entries.read_abbreviation()? else { continue };
            budget.step(1 + form.attributes().len())?;
            entries.skip_attributes(form.attributes())?;
            while open.pop_if(|&mut (outer, _)| outer >= depth).is_some() {}
            let is_inlined = form.tag() == gimli::DW_TAG_inlined_subroutine;
            if !is_inlined && !is_scope(form) {
                continue;
            }
            budget.keep(1)?;
            let parent = open.last().map(|&(_, parent)| parent);
            open.push((depth, offset));
            // Most entries of a C++ unit declare methods, whose linker names say it all.
            let is_method =
                has(form, gimli::DW_AT_declaration) && has(form, gimli::DW_AT_linkage_name);
            self.parents
                .extend(parent.filter(|_| !is_inlined && !is_method).map(|it| (offset, it)));
            if has(form, gimli::DW_AT_low_pc) || has(form, gimli::DW_AT_ranges) {
                let (first, caller) = (self.spans.len(), parent.filter(|_| is_inlined));
                unit.for_each_range(parsed.die_ranges(&parsed.entry(offset)?), |addresses| {
                    self.spans.push(Span { caller, addresses, entry: offset });
                })?;
                let start = self.spans.get(first).filter(|_| !is_inlined);
                self.entry_points.extend(start.map(|span| (offset, span.addresses.start)));
            }
        }
        Ok(())
    }
}

fn is_scope(form: &Abbreviation) -> bool {
    matches!(
        form.tag(),
        gimli::DW_TAG_subprogram
            | gimli::DW_TAG_namespace
            | gimli::DW_TAG_module
            | gimli::DW_TAG_class_type
            | gimli::DW_TAG_structure_type
            | gimli::DW_TAG_union_type
    )
}

fn has(form: &Abbreviation, name: DwAt) -> bool {
    form.attributes().iter().any(|attribute| attribute.name() == name)
}
