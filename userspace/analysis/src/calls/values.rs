//! A call's values, by name.

use std::collections::BTreeMap;

use bprof_recording::{Call, Ticket, ValueNames};
use rustc_hash::FxHashMap;

use crate::run::Node;

/// The values of an entry, an exit, or one item of either.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    names: &'a [String],
    item_names: &'a [String],
    constants: Option<&'a BTreeMap<String, i64>>,
    /// It is empty if the entry or exit was not seen.
    values: &'a [i64],
    tickets: &'a FxHashMap<u32, Ticket>,
}

impl<'a> Values<'a> {
    pub(crate) fn new(
        names: Option<&'a ValueNames>,
        values: &'a [i64],
        tickets: &'a FxHashMap<u32, Ticket>,
    ) -> Self {
        let constants = names.map(|names| &names.constants);
        let (names, item_names) =
            names.map_or((&[][..], &[][..]), |names| (&names.values, &names.items));
        Self { names, item_names, constants, values, tickets }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.names.iter().map(String::as_str)
    }

    /// Whether the probe set reads such a value, whether or not it could.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name) || self.constant(name).is_some()
    }

    /// Whether there are values to read, and their entry or exit was not seen.
    pub(crate) fn is_missing(&self) -> bool {
        self.values.len() < self.names.len()
    }

    pub(crate) fn number(&self, name: &str) -> Option<i64> {
        self.raw(name).filter(|&value| Call::ticket(value).is_none())
    }

    pub(crate) fn ticket(&self, name: &str) -> Option<&'a Ticket> {
        self.tickets.get(&Call::ticket(self.raw(name)?)?)
    }

    pub(crate) fn text(&self, name: &str) -> Option<&'a str> {
        self.ticket(name)?.path.as_deref()
    }

    /// A number that cannot be negative, or the size that a ticket stands for.
    pub(crate) fn size(&self, name: &str) -> Option<u64> {
        self.number(name).map_or_else(|| self.ticket(name)?.size, |number| number.try_into().ok())
    }

    /// The index of the stack that a call site or a whole stack is, in a call on `node`.
    pub(crate) fn stack(&self, node: &Node, name: &str) -> Option<u32> {
        node.stack(self.size(name)?.try_into().ok()?)
    }

    /// A size that is a factor, and so is 1 if the probe set has none.
    pub(crate) fn factor(&self, name: &str) -> Option<u64> {
        if self.has(name) { self.size(name) } else { Some(1) }
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let whole = *self;
        let items = self
            .values
            .get(self.names.len()..)
            .unwrap_or_default()
            .chunks_exact(self.item_names.len().max(1));
        items.map(move |values| Self { names: whole.item_names, item_names: &[], values, ..whole })
    }

    fn raw(&self, name: &str) -> Option<i64> {
        match self.names.iter().position(|known| known == name) {
            Some(position) => self.values.get(position).copied(),
            None => self.constant(name),
        }
    }

    fn constant(&self, name: &str) -> Option<i64> {
        self.constants?.get(name).copied()
    }
}
