//! Finds cheaper places than a `ret` at which to see a function return.
//!
//! The kernel single-steps a `ret`. So each path into it is followed backwards to its last emulated
//! instruction, and the result is followed along with it.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::entry::{is_emulated, is_probeable};
use super::exits::{ExitSite, Needs, Outcome, Place};
use super::{Function, Text, direct_target, dwarf_number, flow, is_filler, written};
use crate::Address;
use crate::unwind::RuleKind;

/// The most instructions that may be left out of a call's time at its end.
const MAX_EPILOGUE: usize = 20;
/// A call may pass several sites that do not end it. With more than this, stepping is no dearer.
const MAX_SITES: usize = 24;
/// Bounds the searches for loops. A function with more instructions or returns has them stepped.
const MAX_INSTRUCTIONS: usize = 50_000;
const MAX_RETURNS: usize = 64;
/// By DWARF number.
const CALLEE_SAVED: [u8; 6] = [3, 6, 12, 13, 14, 15];

/// One function's control flow, in both directions.
pub(super) struct Epilogues<'a> {
    text: &'a Text,
    instructions: &'a [Instruction],
    needs: Needs,
    successors: Vec<Vec<u32>>,
    predecessors: Vec<Vec<usize>>,
}

impl<'a> Epilogues<'a> {
    pub(super) fn new(text: &'a Text, function: &'a Function, needs: Needs) -> Self {
        let instructions = function.instructions.as_slice();
        let returns = instructions.iter().filter(|it| it.flow_control() == FlowControl::Return);
        let is_small = instructions.len() <= MAX_INSTRUCTIONS && returns.count() <= MAX_RETURNS;
        let successors = if is_small { flow::successors(text, function) } else { Vec::new() };
        let mut predecessors = vec![Vec::new(); instructions.len()];
        let mut is_target = vec![false; instructions.len()];
        for (from, targets) in successors.iter().enumerate() {
            let jumps = targets.iter().filter(|&&to| to as usize != from + 1);
            jumps.for_each(|&to| is_target[to as usize] = true);
        }
        for (from, targets) in successors.iter().enumerate() {
            let is_padding = from > 0
                && is_filler(&instructions[from])
                && !is_target[from]
                && predecessors[from].is_empty();
            for &to in targets.iter().filter(|_| !is_padding) {
                predecessors[to as usize].push(from);
            }
        }
        Self { text, instructions, needs, successors, predecessors }
    }

    /// Sites of which every run that ends at the `ret` with this index passes one, if that is cheaper.
    pub(super) fn cover(&self, ret: usize) -> Option<Vec<ExitSite>> {
        let entry = Address(self.instructions[0].ip());
        // A site at the entry costs nothing, since the entry has a probe there anyway.
        let is_cheap = |site: &ExitSite| site.emulated || site.address == entry;
        self.paths_into(ret, Outcome::RAX, MAX_EPILOGUE).filter(|sites| sites.iter().any(is_cheap))
    }

    /// A site on each path into instruction `index`, at which the outcome is `outcome`.
    fn paths_into(&self, index: usize, outcome: Outcome, room: usize) -> Option<Vec<ExitSite>> {
        if index == 0 || room == 0 {
            return None;
        }
        let mut sites = Vec::new();
        for &before in &self.predecessors[index] {
            if !self.never_returns(&self.instructions[before]) {
                sites.extend(self.path_through(before, index, outcome, room)?);
            }
            (sites.len() <= MAX_SITES).then_some(())?;
        }
        (!sites.is_empty()).then_some(sites)
    }

    fn path_through(
        &self,
        index: usize,
        next: usize,
        after: Outcome,
        room: usize,
    ) -> Option<Vec<ExitSite>> {
        let instruction = &self.instructions[index];
        if instruction.is_jcc_short_or_near() {
            let is_taken = instruction.next_ip() != self.instructions[next].ip();
            let has_two_ways = direct_target(instruction) != Some(instruction.next_ip());
            return (has_two_ways && !self.may_repeat(index))
                .then(|| self.site(instruction, is_taken, after))?;
        }
        let outcome = self.outcome_before(instruction, after)?;
        (outcome != Outcome::Returns || !self.needs.values).then_some(())?;
        let earlier =
            (!is_emulated(instruction)).then(|| self.paths_into(index, outcome, room - 1));
        earlier.flatten().or_else(|| self.site(instruction, true, outcome))
    }

    fn site(&self, at: &Instruction, is_taken: bool, outcome: Outcome) -> Option<Vec<ExitSite>> {
        let rule = self.text.rule_at(at.ip());
        (rule.kind == RuleKind::Offset && is_probeable(at))
            .then(|| vec![ExitSite::at(at, (rule.register, rule.offset), is_taken, outcome)])
    }

    /// The outcome before `instruction` has run, or `None` if it may take long or branch.
    fn outcome_before(&self, instruction: &Instruction, after: Outcome) -> Option<Outcome> {
        match instruction.flow_control() {
            FlowControl::UnconditionalBranch => return Some(after),
            FlowControl::Call if self.needs.is_runtime && self.text.is_cleanup(instruction) => {
                let is_lost = matches!(after, Outcome::ReturnsValue { place: Place::Register(held), .. }
                    if !CALLEE_SAVED.contains(&held));
                return Some(if is_lost { Outcome::Returns } else { after });
            }
            FlowControl::Next if !instruction.is_string_instruction() => {}
            _ => return None,
        }
        let Outcome::ReturnsValue { place, is_32_bits } = after else { return Some(after) };
        let mut factory = InstructionInfoFactory::new();
        let stores_value = factory.info(instruction).used_memory().iter().any(|memory| {
            // A store through fs sets errno, and one through rsp is to the function's own frame.
            let is_private = memory.segment() == Register::FS
                || (memory.base() == Register::RSP && !matches!(place, Place::Frame(_)));
            !is_private
                && !matches!(
                    memory.access(),
                    OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
                )
        });
        let changes_result = written(&mut factory, instruction)
            .any(|register| place == Place::Register(dwarf_number(register)));
        Some(match self.source(instruction) {
            _ if stores_value => Outcome::Returns,
            _ if !changes_result => after,
            Some(place) => Outcome::ReturnsValue {
                place,
                is_32_bits: is_32_bits || instruction.op0_register().is_gpr32(),
            },
            None => Outcome::Returns,
        })
    }

    /// Where the value comes from that `instruction` puts in a register, if it is only a copy.
    fn source(&self, instruction: &Instruction) -> Option<Place> {
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        (to.is_gpr32() || to.is_gpr64()).then_some(())?;
        let constant = instruction.try_immediate(1).ok().and_then(|value| {
            if to.is_gpr32() { Some(value as i32) } else { i32::try_from(value as i64).ok() }
        });
        match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Xor, OpKind::Register) if to == from => Some(Place::Constant(0)),
            (Mnemonic::Or, _) if constant == Some(-1) => Some(Place::Constant(-1)),
            (Mnemonic::Mov, OpKind::Register) => {
                from.is_gpr().then(|| Place::Register(dwarf_number(from)))
            }
            (Mnemonic::Mov, OpKind::Memory) => {
                let (rule, base) = (self.text.rule_at(instruction.ip()), instruction.memory_base());
                let is_in_frame = rule.kind == RuleKind::Offset
                    && base.is_gpr64()
                    && dwarf_number(base) == rule.register
                    && instruction.memory_index() == Register::None
                    && instruction.segment_prefix() == Register::None;
                let distance =
                    (instruction.memory_displacement64() as i32).checked_sub(rule.offset);
                distance.filter(|_| is_in_frame).map(Place::Frame)
            }
            (Mnemonic::Mov, _) => constant.map(Place::Constant),
            _ => None,
        }
    }

    /// Whether `call` is of a function in this file that has no way back, such as libc's own `abort`.
    fn never_returns(&self, call: &Instruction) -> bool {
        let target = direct_target(call).filter(|_| call.is_call_near());
        target.and_then(|target| self.text.function(Address(target))).is_some_and(|callee| {
            callee.instructions.iter().all(|instruction| match instruction.flow_control() {
                FlowControl::Return | FlowControl::IndirectBranch => false,
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                    direct_target(instruction).is_some_and(|to| callee.contains(to))
                }
                _ => true,
            })
        })
    }

    /// Whether a probe at `index` could fire many times in one call.
    ///
    /// That is so in any loop but one: a wait that first spins in an inner loop and then sleeps in the
    /// kernel goes round once for each time that it is woken.
    fn may_repeat(&self, index: usize) -> bool {
        let reached = self.reached_from(index, None);
        if !reached[index] {
            return false;
        }
        let in_loop = |mnemonic: Mnemonic| {
            let all = (0..reached.len())
                .filter(|&other| reached[other] && self.instructions[other].mnemonic() == mnemonic);
            let all = all.take(MAX_SITES).filter(|&other| self.reached_from(other, None)[index]);
            all.collect::<Vec<_>>()
        };
        let spins = in_loop(Mnemonic::Pause);
        spins.is_empty()
            || in_loop(Mnemonic::Syscall).is_empty()
            || spins.iter().any(|&spin| !self.reached_from(spin, Some(index))[spin])
    }

    /// For each instruction, whether it can run after `start` with no pass through `avoided`.
    fn reached_from(&self, start: usize, avoided: Option<usize>) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; self.instructions.len()], vec![start]);
        while let Some(index) = pending.pop() {
            for next in self.successors[index].iter().map(|&next| next as usize) {
                if Some(next) != avoided && !std::mem::replace(&mut reached[next], true) {
                    pending.push(next);
                }
            }
        }
        reached
    }
}
