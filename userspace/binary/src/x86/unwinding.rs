//! Proves that nothing can unwind or switch stacks across a function's frame.
//!
//! A return probe swaps the return address for the kernel's trampoline. An exception or a thread
//! cancellation that meets it ends the program, and so may a switch to another stack.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::exits::is_table_jump;
use super::{Function, Text, direct_target, dwarf_number, plt_slot};
use crate::Address;
use crate::unwind::RuleKind;

/// The kernel nests 64 return probes in a thread, and drops further ones silently.
const MAX_CALL_DEPTH: usize = 24;
const MAX_CALLEES: usize = 256;

/// C library functions that call nothing of the program's and are no cancellation points.
const INERT_IMPORTS: &[&str] = &[
    "__errno_location",
    "__stack_chk_fail",
    "acos",
    "asin",
    "atan",
    "atan2",
    "bcmp",
    "cbrt",
    "ceil",
    "clock_gettime",
    "cos",
    "cosf",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expf",
    "floor",
    "fmod",
    "gettimeofday",
    "hypot",
    "log",
    "log10",
    "log2",
    "logf",
    "memchr",
    "memcmp",
    "memcpy",
    "memmove",
    "memset",
    "pow",
    "powf",
    "round",
    "sin",
    "sincos",
    "sinf",
    "sinh",
    "sqrt",
    "sqrtf",
    "strchr",
    "strcmp",
    "strcpy",
    "strlen",
    "strncmp",
    "tan",
    "tanh",
];

impl Text {
    /// Whether every call of `function` provably ends by returning, and does not recurse.
    pub fn always_returns(&self, function: &Function) -> bool {
        // Go moves stacks, and reads their return addresses from a signal handler.
        !self.binary.has_section(".gopclntab")
            && self.is_inert(function, 0, &mut FxHashMap::default())
    }

    fn is_inert(&self, function: &Function, depth: usize, seen: &mut FxHashMap<u64, bool>) -> bool {
        if depth == MAX_CALL_DEPTH || seen.len() == MAX_CALLEES {
            return false;
        }
        // Meeting this entry again before it is settled means recursion.
        seen.insert(function.start().0, false);
        let inert = function.instructions.iter().all(|instruction| {
            match (instruction.flow_control(), direct_target(instruction)) {
                (FlowControl::Next, _) => {
                    !switches_stack(instruction) && !self.touches_return_address(instruction)
                }
                (FlowControl::Return | FlowControl::Exception, _) => true,
                (_, Some(target)) if target == function.start().0 => false,
                (_, Some(target)) if function.contains(target) => !instruction.is_call_near(),
                (_, Some(target)) => self.is_inert_callee(target, depth, seen),
                _ if instruction.is_ip_rel_memory_operand() => {
                    self.is_inert_import(instruction.ip_rel_memory_address())
                }
                // With a frame in place, an indirect jump cannot be a tail call.
                (FlowControl::IndirectBranch, _) => {
                    is_table_jump(instruction) || !self.rule_at(instruction.ip()).is_frameless()
                }
                _ => false,
            }
        });
        seen.insert(function.start().0, inert);
        inert
    }

    fn is_inert_callee(&self, target: u64, depth: usize, seen: &mut FxHashMap<u64, bool>) -> bool {
        if let Some(&inert) = seen.get(&target) {
            return inert;
        }
        match plt_slot(&self.binary, Address(target)) {
            Some(slot) => self.is_inert_import(slot),
            None => self
                .function(Address(target))
                .is_some_and(|callee| self.is_inert(&callee, depth + 1, seen)),
        }
    }

    /// `setjmp` would save the trampoline's address, and `longjmp` would later die there.
    fn touches_return_address(&self, instruction: &Instruction) -> bool {
        let (base, displacement) = match instruction.mnemonic() {
            Mnemonic::Pop => (Register::RSP, 0),
            _ => (instruction.memory_base(), instruction.memory_displacement64() as i64),
        };
        if !matches!(base, Register::RSP | Register::RBP) {
            return false;
        }
        let rule = self.rule_at(instruction.ip());
        rule.kind != RuleKind::Offset
            || (rule.register == dwarf_number(base) && displacement == i64::from(rule.offset) - 8)
    }

    fn is_inert_import(&self, slot: u64) -> bool {
        self.bound_name(slot).is_some_and(|name| INERT_IMPORTS.contains(&name))
    }
}

/// Loads rsp from anywhere but the frame pointer.
fn switches_stack(instruction: &Instruction) -> bool {
    let into_sp =
        instruction.op0_kind() == OpKind::Register && instruction.op0_register() == Register::RSP;
    match instruction.mnemonic() {
        Mnemonic::Mov => into_sp && instruction.op1_register() != Register::RBP,
        Mnemonic::Xchg => into_sp || instruction.op1_register() == Register::RSP,
        _ => into_sp && matches!(instruction.code(), Code::Pop_r64 | Code::Pop_rm64),
    }
}
