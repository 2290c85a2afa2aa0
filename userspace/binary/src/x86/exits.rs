//! Where a function ends, for tracing it without touching its return address.

use std::ops::Range;

use iced_x86::{ConditionCode, FlowControl, Instruction, InstructionInfoFactory, OpKind, Register};
use rustc_hash::FxHashSet;

use super::entry::{is_emulated, is_probeable};
use super::{Function, Text, direct_target, dwarf_number, written};
use crate::Address;
use crate::unwind::{RuleKind, register};

/// The most instructions that may be left out of a call's time at its end.
const MAX_EPILOGUE: usize = 12;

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

/// A `ret`, a tail call, or the last branch before a `ret`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExitSite {
    /// Where it is.
    pub address: Address,
    /// How far rsp is below its value on entry.
    pub stack_growth: u32,
    /// When it leaves the function.
    pub condition: ExitCondition,
    /// Whether another function finishes the work, so that rax is not yet the result.
    pub is_tail_call: bool,
    /// Whether the kernel emulates the instruction.
    pub emulated: bool,
}

impl Text {
    /// Every way out of `function` but unwinding, or `None` if one of them cannot be probed.
    /// With `needs_result`, what the function returns is in place at each site that is no tail call.
    pub fn exit_sites(&self, function: &Function, needs_result: bool) -> Option<Vec<ExitSite>> {
        let jumps = function.instructions.iter();
        let has_jump_table =
            jumps.clone().any(|jump| jump.flow_control() == FlowControl::IndirectBranch);
        let targets: FxHashSet<u64> = jumps.filter_map(direct_target).collect();
        let mut sites = Vec::new();
        for (index, instruction) in function.instructions.iter().enumerate() {
            let Some(condition) = self.exit_condition(function, instruction) else { continue };
            if !is_probeable(instruction) {
                return None;
            }
            let is_tail_call = instruction.flow_control() != FlowControl::Return;
            let earlier = (!is_tail_call && !has_jump_table)
                .then(|| self.last_branch(function, index, &targets, needs_result));
            sites.push(earlier.flatten().unwrap_or(ExitSite {
                address: Address(instruction.ip()),
                stack_growth: 0,
                condition,
                is_tail_call,
                emulated: is_emulated(instruction),
            }));
        }
        Some(sites)
    }

    /// A `ret` is single-stepped. If the only way to it is to fall through a branch, such as the
    /// stack protector's check, that branch tells as much and is emulated.
    fn last_branch(
        &self,
        function: &Function,
        ret: usize,
        targets: &FxHashSet<u64>,
        needs_result: bool,
    ) -> Option<ExitSite> {
        let mut factory = InstructionInfoFactory::new();
        for pair in function.instructions[..=ret].windows(2).rev().take(MAX_EPILOGUE) {
            let (before, after) = (&pair[0], &pair[1]);
            if targets.contains(&after.ip()) || before.next_ip() != after.ip() {
                return None;
            }
            if before.is_jcc_short_or_near() {
                let rule = self.rule_at(before.ip());
                let is_usable = (rule.kind, rule.register) == (RuleKind::Offset, register::SP)
                    && is_probeable(before)
                    && self.exit_condition(function, before).is_none();
                return is_usable.then_some(ExitSite {
                    address: Address(before.ip()),
                    stack_growth: u32::try_from(rule.offset).ok()?.checked_sub(8)?,
                    condition: ExitCondition::Flags(condition_code(before) ^ 1),
                    is_tail_call: false,
                    emulated: true,
                });
            }
            let makes_result = written(&mut factory, before)
                .any(|register| register == Register::RAX)
                || before.op0_kind() == OpKind::Memory;
            if before.flow_control() != FlowControl::Next
                || before.has_rep_prefix()
                || (needs_result && makes_result)
            {
                return None;
            }
        }
        None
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
                Some(ExitCondition::Flags(condition_code(instruction)))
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

fn condition_code(branch: &Instruction) -> u8 {
    branch.condition_code() as u8 - ConditionCode::o as u8
}

/// `notrack jmp`, or `jmp *table(,%reg,8)` in code that is not position-independent.
pub(super) fn is_table_jump(jump: &Instruction) -> bool {
    jump.segment_prefix() == Register::DS
        || (jump.memory_index() != Register::None && jump.memory_base() == Register::None)
}
