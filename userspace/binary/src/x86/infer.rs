//! Works out unwind rules for code that has none, by following what it does to the stack.
//!
//! This covers hand-written assembly, the C runtime's start-up code and programs built without
//! unwind tables. A wrong guess ends a walk with a reason: it cannot make up a first frame.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::{added_constant, decoder, direct_target, dwarf_number, written};
use crate::unwind::register::{BP, BX, SP};
use crate::unwind::{Recovery, Rule, RuleKind, SavedAt};

/// Whether `code` only fills the space between functions.
pub(crate) fn is_padding(code: &[u8]) -> bool {
    padding_len(code) == code.len()
}

fn padding_len(code: &[u8]) -> usize {
    let zeros = code.iter().take_while(|&&byte| byte == 0).count();

    let fillers = decoder(&code[zeros..], 0).into_iter().take_while(super::is_filler);
    zeros + fillers.map(|instruction| instruction.len()).sum::<usize>()
}

/// Calls `visit` with each function in `code` and its rules. `starts` are the sorted addresses at
/// which functions are known to start; code that none of them reaches is taken as another.
pub(crate) fn infer_rules(
    code: &[u8],
    address: u64,
    starts: &[u64],
    mut visit: impl FnMut(Range<u64>, &[(u64, Rule)]),
) {
    let mut position = padding_len(code);
    while position < code.len() {
        let start = address + position as u64;
        let next_start = starts.get(starts.partition_point(|&known| known <= start));
        let end = next_start.map_or(code.len(), |next| code.len().min((next - address) as usize));
        let mut function = Analysis::new(&code[position..end], start);
        function.run();
        visit(start..function.end, &function.rules);
        position = (function.end - address) as usize;
        position += padding_len(&code[position..]);
    }
}

/// What is known before an instruction runs.
#[derive(Clone, Copy)]
struct State {
    /// For each register by DWARF number, how far below the CFA it points.
    depth: [Option<i32>; 16],
    bp: Recovery,
    bx: Recovery,
}

impl State {
    fn on_entry() -> Self {
        let mut depth = [None; 16];
        depth[usize::from(SP)] = Some(8);
        Self { depth, bp: Recovery::default(), bx: Recovery::default() }
    }

    fn depth_of(&self, register: Register) -> Option<i32> {
        register.is_gpr64().then(|| self.depth[usize::from(dwarf_number(register))])?
    }

    fn rule(&self) -> Rule {
        let based_on =
            |register: u8| Some(Rule::offset_from(register, self.depth[register as usize]?));
        match [SP, BP, BX].into_iter().chain(0..16).find_map(based_on) {
            Some(rule) => Rule { bp: self.bp, bx: self.bx, ..rule },
            None => Rule::of(RuleKind::Unsupported),
        }
    }

    fn recovery(&mut self, register: Register) -> Option<&mut Recovery> {
        match register {
            Register::RBP => Some(&mut self.bp),
            Register::RBX => Some(&mut self.bx),
            _ => None,
        }
    }

    fn after(self, instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        let mut next = self;
        if instruction.is_call_near() || instruction.is_call_near_indirect() {
            for scratch in [0, 1, 2, 4, 5, 8, 9, 10, 11] {
                next.depth[scratch] = None;
            }
            return next;
        }
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        let minus = |depth: Option<i32>, bytes: i64| depth?.checked_sub(bytes.try_into().ok()?);
        let memory = minus(
            self.depth_of(instruction.memory_base())
                .filter(|_| instruction.memory_index() == Register::None),
            instruction.memory_displacement64() as i64,
        );
        let sp = self.depth_of(Register::RSP);
        let moved_sp = minus(sp, instruction.stack_pointer_increment().into());

        // The stack slot that the instruction stores a register to, or loads one from.
        let (stored, loaded) = match instruction.mnemonic() {
            Mnemonic::Push => (moved_sp.zip(Some(first)), None),
            Mnemonic::Pop => (None, sp),
            Mnemonic::Leave => (None, self.depth_of(Register::RBP)),
            Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => {
                (memory.zip(Some(second)), None)
            }
            Mnemonic::Mov => (None, memory),
            _ => (None, None),
        };
        let slot = |depth: i32| Recovery::at(SavedAt::Cfa, -i64::from(depth));
        if let Some((depth, register)) = stored
            && let Some(recovery) = next.recovery(register).filter(|r| r.base == SavedAt::Unchanged)
        {
            *recovery = slot(depth);
        }

        for register in written(factory, instruction) {
            next.depth[usize::from(dwarf_number(register))] = match instruction.mnemonic() {
                Mnemonic::Leave if register == Register::RSP => minus(loaded, 8),
                _ if register == Register::RSP && instruction.stack_pointer_increment() != 0 => {
                    moved_sp
                }
                Mnemonic::Mov if first == register => self.depth_of(second),
                Mnemonic::Lea if first == register => memory,
                _ => added_constant(instruction, register)
                    .and_then(|bytes| minus(self.depth_of(register), bytes)),
            };
            if let Some(recovery) = next.recovery(register) {
                if recovery.base == SavedAt::Unchanged {
                    *recovery = Recovery::LOST;
                } else if loaded.is_some_and(|depth| slot(depth) == *recovery) {
                    *recovery = Recovery::default();
                }
            }
        }
        next
    }
}

/// One function's code, and the rules found so far.
struct Analysis<'a> {
    code: &'a [u8],
    start: u64,
    /// The end of the last instruction reached.
    end: u64,
    rules: Vec<(u64, Rule)>,
    /// Addresses that are reached but not yet followed.
    pending: BTreeMap<u64, State>,
}

impl<'a> Analysis<'a> {
    fn new(code: &'a [u8], start: u64) -> Self {
        let pending = BTreeMap::from([(start, State::on_entry())]);
        Self { code, start, end: start, rules: Vec::new(), pending }
    }

    /// Sweeps forward, until the code can no longer go on or has no forward jump left to honour.
    fn run(&mut self) {
        let mut factory = InstructionInfoFactory::new();
        // The state at a jump through a table, which is how blocks that nothing names are reached.
        let mut at_table_jump = None;
        let mut falling = None;
        let mut last_framed = None;
        for instruction in decoder(self.code, self.start) {
            let address = instruction.ip();
            let jumped_to = self.pending.remove(&address);
            while self.pending.first_key_value().is_some_and(|(&target, _)| target < address) {
                self.pending.pop_first();
            }
            // A jump's state is the surer one: the call before its target may never return.
            let state = match jumped_to.or(falling) {
                Some(state) => state,
                None if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) => {
                    continue;
                }
                None if looks_like_entry(&instruction) && self.pending.is_empty() => return,
                // Unreached code inside a frame is the body of a loop that is entered at its test.
                None => match at_table_jump.or(last_framed.filter(|_| !self.pending.is_empty())) {
                    Some(state) => state,
                    None if self.pending.is_empty() => return,
                    None => State::on_entry(),
                },
            };
            let rule = state.rule();
            if self.rules.last().is_none_or(|(_, last)| *last != rule) {
                self.rules.push((address, rule));
            }
            self.end = instruction.next_ip();
            falling = Some(state.after(&instruction, &mut factory));
            match instruction.flow_control() {
                FlowControl::ConditionalBranch => self.jump(&instruction, state),
                FlowControl::UnconditionalBranch => {
                    // Without a frame it may be a tail call, and both readings give one rule.
                    if !rule.is_frameless() {
                        self.jump(&instruction, state);
                        last_framed = Some(state);
                    }
                    falling = None;
                }
                FlowControl::IndirectBranch => {
                    at_table_jump = at_table_jump.or((!rule.is_frameless()).then_some(state));
                    falling = None;
                }
                FlowControl::Return | FlowControl::Exception => falling = None,
                _ if instruction.mnemonic() == Mnemonic::Hlt => falling = None,
                _ => {}
            }
        }
    }

    fn jump(&mut self, instruction: &Instruction, state: State) {
        let limit = self.start + self.code.len() as u64;
        if let Some(target) = direct_target(instruction).filter(|&target| target < limit) {
            self.pending.entry(target).or_insert(state);
        }
    }
}

fn looks_like_entry(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Endbr64)
        || added_constant(instruction, Register::RSP).is_some_and(|bytes| bytes < 0)
}
