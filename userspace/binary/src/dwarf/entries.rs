//! One entry of a unit, and the names of the function that it describes.

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, UnitOffset};

use super::units::Unit;
use super::{Reader, text_of};

/// An inlined call refers to a function, and that to its declaration. A longer chain is a cycle.
const MAX_REFERENCES: usize = 8;
const MAX_SCOPES: usize = 32;

#[derive(Clone)]
pub(super) struct Entry<'a> {
    unit: Unit<'a>,
    parsed: DebuggingInformationEntry<Reader>,
}

impl<'a> Entry<'a> {
    pub(super) fn read(unit: Unit<'a>, offset: UnitOffset) -> Option<Self> {
        Some(Self { unit, parsed: unit.context().check(unit.parsed().entry(offset))? })
    }

    pub(super) fn attribute(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.parsed.attr_value(name)
    }

    /// Its symbol. Compilers leave that out where it is the same as its name, and GCC for all that is
    /// private to a file.
    pub(super) fn linker_name(&self) -> Option<String> {
        self.origins().find_map(|entry| {
            entry
                .text(gimli::DW_AT_linkage_name)
                .or_else(|| entry.text(gimli::DW_AT_MIPS_linkage_name))
        })
    }

    /// Its name in the source, after those of the namespaces, classes and modules around it.
    /// `with_hosts` adds the procedures that contain it, and the scopes around those.
    pub(super) fn source_name(&self, with_hosts: bool) -> Option<String> {
        let scopes = std::iter::successors(self.parent(), Self::parent)
            .take(MAX_SCOPES)
            .take_while(|scope| with_hosts || scope.parsed.tag() != gimli::DW_TAG_subprogram);
        let scopes = scopes.map_while(|scope| {
            let is_namespace = scope.parsed.tag() == gimli::DW_TAG_namespace;
            scope.name().or_else(|| is_namespace.then(|| "(anonymous namespace)".into()))
        });
        let mut names: Vec<_> = std::iter::once(self.name()?).chain(scopes).collect();
        names.reverse();
        Some(names.join("::"))
    }

    pub(super) fn is_fortran(&self) -> bool {
        let language = self.declaration().unit.attribute(gimli::DW_AT_language);
        let Some(AttributeValue::Language(language)) = language else { return false };
        language.static_string().is_some_and(|name| name.contains("Fortran"))
    }

    pub(super) fn is_main_program(&self) -> bool {
        self.origins().any(|entry| entry.parsed.has_attr(gimli::DW_AT_main_subprogram))
    }

    fn name(&self) -> Option<String> {
        self.origins().find_map(|entry| entry.text(gimli::DW_AT_name))
    }

    fn text(&self, name: DwAt) -> Option<String> {
        let text = text_of(&self.unit.parsed().attr_string(self.attribute(name)?).ok()?);
        Some(text).filter(|text| !text.is_empty())
    }

    /// Itself, and then the entries that it takes its other attributes from.
    fn origins(&self) -> impl Iterator<Item = Self> {
        let origins = std::iter::successors(Some(self.clone()), |entry| {
            let origin = entry.attribute(gimli::DW_AT_abstract_origin);
            entry.unit.follow(origin.or_else(|| entry.attribute(gimli::DW_AT_specification))?)
        });
        origins.take(MAX_REFERENCES)
    }

    fn declaration(&self) -> Self {
        self.origins().last().unwrap_or_else(|| self.clone())
    }

    fn parent(&self) -> Option<Self> {
        let Self { unit, parsed } = self.declaration();
        Self::read(unit, unit.scopes().parent(parsed.offset())?)
    }
}
