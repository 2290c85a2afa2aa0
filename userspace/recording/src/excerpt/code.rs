//! Copies stacks, functions and tickets into an excerpt when an event first needs them.

use rustc_hash::FxHashMap;

use crate::{
    Builder, Call, Function, FunctionId, LocationId, Module, ModuleId, StackId, Symbol,
    SymbolFrame, Tables, Ticket,
};

/// The excerpt's id for each of the source's, and what the source has yet to define.
#[derive(Default)]
struct Ids {
    modules: FxHashMap<u32, ModuleId>,
    locations: FxHashMap<u32, LocationId>,
    stacks: FxHashMap<u32, StackId>,
    functions: FxHashMap<u32, FunctionId>,
    tickets: FxHashMap<u32, u32>,
    awaited_modules: Vec<u32>,
    awaited_names: Vec<u32>,
    /// Each with whether it stands for a stack.
    awaited_tickets: Vec<(u32, bool)>,
}

#[derive(Default)]
pub(super) struct Code {
    pub(super) builder: Builder,
    ids: Ids,
    functions: Vec<Function>,
    /// Makes ids that no earlier source has had.
    serial: u32,
}

impl Code {
    /// For a source with other ids.
    pub(super) fn forget_ids(&mut self) {
        self.ids = Ids::default();
    }

    pub(super) fn module(&mut self, id: u32) -> ModuleId {
        *self.ids.modules.entry(id).or_insert_with(|| {
            self.ids.awaited_modules.push(id);
            self.serial += 1;
            let is_fixed = id <= ModuleId::VDSO.0 || id == ModuleId::KERNEL.0;
            ModuleId(if is_fixed { id } else { ModuleId::VDSO.0 + self.serial })
        })
    }

    /// One that the source does not define is the empty stack.
    pub(super) fn stack(&mut self, tables: &Tables, StackId(mut id): StackId) -> StackId {
        let mut missing = Vec::new();
        while !self.ids.stacks.contains_key(&id)
            && let Some(&(distance, location)) = tables.stacks.get((id as usize).wrapping_sub(1))
        {
            missing.push((id, location));
            id = id.saturating_sub(distance.max(1));
        }
        let mut stack = self.ids.stacks.get(&id).copied().unwrap_or_default();
        for (id, location) in missing.into_iter().rev() {
            let location = self.location(tables, location);
            stack = self.builder.stack(stack, location);
            self.ids.stacks.insert(id, stack);
        }
        stack
    }

    fn location(&mut self, tables: &Tables, id: u32) -> LocationId {
        if let Some(&known) = self.ids.locations.get(&id) {
            return known;
        }
        let (module, offset) = tables.locations.get(id as usize).copied().unwrap_or_default();
        let module = self.module(module);
        // The kernel's addresses are not stored, and its locations must still differ.
        self.serial += u32::from(module == ModuleId::KERNEL);
        let (location, _) = self
            .builder
            .location(module, if module == ModuleId::KERNEL { self.serial.into() } else { offset });
        self.ids.awaited_names.push(id);
        *self.ids.locations.entry(id).or_insert(location)
    }

    /// Equal functions of two sources are one, so that a call can begin in one and end in the next.
    pub(super) fn function(
        &mut self,
        tables: &Tables,
        FunctionId(id): FunctionId,
    ) -> Option<FunctionId> {
        if let Some(&known) = self.ids.functions.get(&id) {
            return Some(known);
        }
        let source = tables.functions.get(id as usize)?;
        let function =
            Function { site: self.stack(tables, StackId(source.site)).0, ..source.clone() };
        let own = self
            .functions
            .iter()
            .position(|known| *known == function)
            .map(|index| FunctionId(index as u32));
        let own = own.unwrap_or_else(|| {
            self.functions.push(function.clone());
            self.builder.function(function)
        });
        Some(*self.ids.functions.entry(id).or_insert(own))
    }

    pub(super) fn value(&mut self, tables: &Tables, value: i64, is_stack: bool) -> i64 {
        match Call::ticket(value) {
            Some(0) => value,
            Some(id) => {
                Call::UNKNOWN
                    + i64::from(*self.ids.tickets.entry(id).or_insert_with(|| {
                        self.ids.awaited_tickets.push((id, is_stack));
                        self.serial += 1;
                        self.serial
                    }))
            }
            None if is_stack => self.stack(tables, StackId(value as u32)).0.into(),
            None => value,
        }
    }

    /// Copies whatever was awaited and has come.
    pub(super) fn catch_up(&mut self, tables: &Tables) {
        for (id, is_stack) in std::mem::take(&mut self.ids.awaited_tickets) {
            let Some(ticket) = tables.tickets.get(&id) else {
                self.ids.awaited_tickets.push((id, is_stack));
                continue;
            };
            let size = ticket.size.map(|size| {
                if is_stack { self.stack(tables, StackId(size as u32)).0.into() } else { size }
            });
            self.builder.records().tickets.push(Ticket {
                id: self.ids.tickets[&id],
                size,
                ..ticket.clone()
            });
        }
        let Self { builder, ids, .. } = self;
        ids.awaited_modules.retain(|id| {
            let module = tables
                .modules
                .get(id)
                .map(|module| Module { id: ids.modules[id].0, ..module.clone() });
            module.map(|module| builder.records().modules.push(module)).is_none()
        });
        ids.awaited_names.retain(|id| {
            let Some(frames) = tables.symbols.get(id) else { return true };
            let mut string = |id: u32| {
                tables
                    .strings
                    .get((id as usize).wrapping_sub(1))
                    .map_or(0, |text| builder.string(text))
            };
            let frames = frames
                .iter()
                .map(|frame| SymbolFrame {
                    function: string(frame.function),
                    file: string(frame.file),
                    line: frame.line,
                    linker_name: string(frame.linker_name),
                })
                .collect();
            builder.records().symbols.push(Symbol {
                location: ids.locations[id].0,
                frames,
                ..Symbol::default()
            });
            false
        });
    }
}
