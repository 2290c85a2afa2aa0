//! Where a function ends, for tracing it without touching its return address.

use std::ops::Range;

use iced_x86::{ConditionCode, FlowControl, Instruction, OpKind, Register};

use super::entry::{is_emulated, is_probeable};
use super::{Function, Text, direct_target, dwarf_number};
use crate::Address;

/// When reaching a site means leaving the function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExitCondition {
    /// Always.
    Always,
    /// If the flags meet this x86 condition code: a conditional tail call.
    Flags(u8),
    /// If a register points outside the function: a tail call, where a jump table would stay inside.
    Outside {
        /// The register, by DWARF number.
        register: u8,
        /// The function's addresses.
        function: Range<Address>,
    },
}

/// A `ret` or a tail call. At either, rsp points at the return address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExitSite {
    /// Where it is.
    pub address: Address,
    /// When it leaves the function.
    pub condition: ExitCondition,
    /// Whether another function finishes the work, so that rax is not yet the result.
    pub is_tail_call: bool,
    /// Whether the kernel emulates the instruction.
    pub emulated: bool,
}

impl Text<'_> {
    /// Every way out of `function` but unwinding, or `None` if one of them cannot be probed.
    pub fn exit_sites(&self, function: &Function) -> Option<Vec<ExitSite>> {
        let mut sites = Vec::new();
        for instruction in &function.instructions {
            let Some(condition) = self.exit_condition(function, instruction) else { continue };
            if !is_probeable(instruction) {
                return None;
            }
            sites.push(ExitSite {
                address: Address(instruction.ip()),
                condition,
                is_tail_call: instruction.flow_control() != FlowControl::Return,
                emulated: is_emulated(instruction),
            });
        }
        Some(sites)
    }

    fn exit_condition(
        &self,
        function: &Function,
        instruction: &Instruction,
    ) -> Option<ExitCondition> {
        // A jump to the entry point is seen there as a new call, so it must end this one.
        let leaves = direct_target(instruction)
            .is_some_and(|target| !function.contains(target) || target == function.start().0);
        match instruction.flow_control() {
            FlowControl::Return => Some(ExitCondition::Always),
            _ if !self.rule_at(instruction.ip()).is_frameless() => None,
            FlowControl::UnconditionalBranch if leaves => Some(ExitCondition::Always),
            FlowControl::ConditionalBranch if leaves && instruction.is_jcc_short_or_near() => {
                let code = instruction.condition_code() as u8 - ConditionCode::o as u8;
                Some(ExitCondition::Flags(code))
            }
            FlowControl::IndirectBranch if is_table_jump(instruction) => None,
            FlowControl::IndirectBranch if instruction.op0_kind() == OpKind::Register => {
                Some(ExitCondition::Outside {
                    register: dwarf_number(instruction.op0_register()),
                    function: function.start()..Address(function.parts[0].end),
                })
            }
            FlowControl::IndirectBranch => Some(ExitCondition::Always),
            _ => None,
        }
    }
}

/// `notrack jmp`, or `jmp *table(,%reg,8)` in code that is not position-independent.
pub(super) fn is_table_jump(jump: &Instruction) -> bool {
    jump.segment_prefix() == Register::DS
        || (jump.memory_index() != Register::None && jump.memory_base() == Register::None)
}
