//! One function's instructions, with the parts that the compiler moved elsewhere.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use iced_x86::Instruction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{decoder, direct_target, plt_slot};
use crate::unwind::{Rule, UnwindTable};
use crate::{Address, Binary, FileOffset, SymbolKind};

/// Generated code has functions of a megabyte or so. A larger one is not probed.
const MAX_FUNCTION_BYTES: u64 = 16 << 20;
const MAX_PARTS: usize = 16;
const MAX_SHORT_INSTRUCTIONS: usize = 64;

/// The code of one file.
pub struct Text {
    pub(super) binary: Arc<Binary>,
    pub(super) table: Arc<UnwindTable>,
    bound_slots: OnceCell<FxHashMap<u64, String>>,
    symbols: OnceCell<Symbols>,
    pub(super) callees: OnceCell<FxHashSet<u64>>,
}

#[derive(Default)]
struct Symbols {
    sizes: FxHashMap<u64, u64>,
    cold_parts: FxHashSet<u64>,
    addresses: FxHashMap<String, u64>,
}

/// A decoded function.
pub struct Function {
    /// Its addresses: the part with the entry point first, then any `.cold` ones.
    pub(super) parts: Vec<Range<u64>>,
    /// The instructions of each part in turn.
    pub(super) instructions: Vec<Instruction>,
}

impl Text {
    /// The code of `binary`, whose rules are `table`.
    pub fn new(binary: Arc<Binary>, table: Arc<UnwindTable>) -> Self {
        let (bound_slots, symbols, callees) = Default::default();
        Self { binary, table, bound_slots, symbols, callees }
    }

    /// Where `address` is in the file.
    pub fn offset_of(&self, address: Address) -> Option<FileOffset> {
        self.binary.offset_of(address)
    }

    /// Decodes the function that starts at `start`.
    ///
    /// Gives `None` unless every byte decodes and every jump lands on an instruction. A breakpoint
    /// in data, or in the middle of an instruction, would corrupt the program.
    pub fn function(&self, start: Address) -> Option<Function> {
        let size = self.symbols().sizes.get(&start.0);
        let end = match size {
            Some(size) => start.0.checked_add(*size)?,
            None => self.table.function_at(start)?.end.0,
        };
        let mut function = Function { parts: Vec::new(), instructions: Vec::new() };
        function.add(start.0..end, self.decode(&(start.0..end))?);
        let mut next = 0;
        while let Some(&instruction) = function.instructions.get(next) {
            next += 1;
            if let Some((part, instructions)) = self.part_entered_by(&instruction, &function) {
                if function.parts.len() == MAX_PARTS {
                    return None;
                }
                function.add(part, instructions);
            }
        }
        let starts: FxHashSet<u64> = function.instructions.iter().map(Instruction::ip).collect();
        let aligned = |target: u64| !function.contains(target) || starts.contains(&target);
        let sound = function.instructions.iter().filter_map(direct_target).all(aligned);
        (sound && !starts.is_empty()).then_some(function)
    }

    /// The part of `function` that `jump` leads to, unless it stays inside or is a tail call.
    fn part_entered_by(
        &self,
        jump: &Instruction,
        function: &Function,
    ) -> Option<(Range<u64>, Vec<Instruction>)> {
        let target =
            direct_target(jump).filter(|&to| !jump.is_call_near() && !function.contains(to))?;
        let part = self.table.function_at(Address(target))?;
        let part = part.start.0..part.end.0;
        if function.contains(part.start) || plt_slot(&self.binary, Address(target)).is_some() {
            return None;
        }
        let instructions = self.decode(&part)?;
        let jumps_back = || {
            let mut targets = instructions.iter().filter_map(direct_target);
            targets.any(|to| function.contains(to) && to != function.start().0)
        };
        let belongs = !self.rule_at(jump.ip()).is_frameless()
            || self.symbols().cold_parts.contains(&part.start)
            || jumps_back();
        belongs.then_some((part, instructions))
    }

    fn decode(&self, addresses: &Range<u64>) -> Option<Vec<Instruction>> {
        let len = Some(addresses.end - addresses.start).filter(|&len| len <= MAX_FUNCTION_BYTES)?;
        let code = self.binary.read(Address(addresses.start), len).ok()?;
        let valid = |instruction: Instruction| (!instruction.is_invalid()).then_some(instruction);
        decoder(&code, addresses.start).into_iter().map(valid).collect()
    }

    /// Whether the code at `start` is entered by a call, unlike a `.cold` part.
    pub(super) fn is_entry(&self, start: Address) -> bool {
        self.rule_at(start.0).is_frameless() && !self.symbols().cold_parts.contains(&start.0)
    }

    pub(super) fn rule_at(&self, address: u64) -> Rule {
        let offset = self.binary.offset_of(Address(address));
        offset.map(|offset| self.table.rule_at(offset)).unwrap_or_default()
    }

    /// The name that the loader binds a slot of the global offset table to.
    pub(super) fn bound_name(&self, slot: u64) -> Option<&str> {
        self.bound_slots().get(&slot).map(String::as_str)
    }

    pub(super) fn bound_slots(&self) -> &FxHashMap<u64, String> {
        self.bound_slots.get_or_init(|| self.binary.bound_slots().unwrap_or_default())
    }

    /// The name of the function that a jump or a call reaches through the loader's tables.
    pub(super) fn import_reached_by(&self, branch: &Instruction) -> Option<&str> {
        let slot = match direct_target(branch) {
            Some(target) => plt_slot(&self.binary, Address(target))?,
            None => branch.is_ip_rel_memory_operand().then(|| branch.ip_rel_memory_address())?,
        };
        self.bound_name(slot)
    }

    /// The addresses of the file's own functions, by name.
    pub(super) fn definitions(&self) -> &FxHashMap<String, u64> {
        &self.symbols().addresses
    }

    fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            let mut found = Symbols::default();
            for symbol in self.binary.symbols().unwrap_or_default() {
                if symbol.kind == SymbolKind::Function && symbol.size > 0 {
                    found.sizes.insert(symbol.address.0, symbol.size);
                    if symbol.name.contains(".cold") {
                        found.cold_parts.insert(symbol.address.0);
                    }
                    found.addresses.entry(symbol.name).or_insert(symbol.address.0);
                }
            }
            found
        })
    }
}

impl Function {
    /// The entry point.
    pub fn start(&self) -> Address {
        Address(self.parts[0].start)
    }

    /// Whether it has a few instructions and no loop, as a wrapper does.
    pub fn is_short(&self) -> bool {
        let jumps_back = |jump: &Instruction| {
            direct_target(jump).is_some_and(|to| to <= jump.ip() && self.contains(to))
        };
        self.instructions.len() <= MAX_SHORT_INSTRUCTIONS
            && !self.instructions.iter().any(jumps_back)
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.contains(&address))
    }

    fn add(&mut self, part: Range<u64>, instructions: Vec<Instruction>) {
        self.parts.push(part);
        self.instructions.extend(instructions);
    }
}
