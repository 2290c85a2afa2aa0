//! Where a function ends, for tracing it without touching its return address.

use std::ops::Range;

use iced_x86::{ConditionCode, FlowControl, Instruction, OpKind, Register};

use super::entry::{is_emulated, is_probeable};
use super::epilogue::Epilogues;
use super::{Function, Text, direct_target, dwarf_number};
use crate::Address;
use crate::unwind::register;

/// The most functions that one function's tail calls are followed into.
const MAX_FOLLOWED: usize = 12;

/// What a runtime calls last to tidy up. These return at once, and change no result.
const CLEANUP_IMPORTS: [&str; 4] = ["free", "pthread_mutex_unlock", "_ZdlPv", "_ZdlPvm"];

/// What the probes of a function's exits have to see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Whether its result, and whatever it returns in memory, must be in place.
    pub values: bool,
    /// Whether it is a runtime's entry point. Its helpers then run about as seldom as it does, and a
    /// last call that frees memory or a lock is no part of its time.
    pub is_runtime: bool,
}

/// What decides between a site's two outcomes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExitCondition {
    /// It always holds.
    Always,
    /// It holds for the calls that return to this address.
    ReturnsTo(Address),
    /// The flags meet this x86 condition code, so that the branch is taken.
    Flags(u8),
    /// A register points outside the function: a tail call, where a jump table would stay inside.
    Outside {
        /// The register, by DWARF number.
        register: u8,
        /// The function's addresses.
        function: Range<Address>,
    },
}

/// Where a function's result is at an exit site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In this register, by DWARF number.
    Register(u8),
    /// On the stack, this far from the caller's stack pointer.
    Frame(i32),
    /// It is this number.
    Constant(i32),
}

/// What a function does after an exit site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It goes on.
    Stays,
    /// It jumps to code that has no sites, so that its end can only be seen in its caller.
    JumpsAway,
    /// It returns, and has yet to compute or store something.
    Returns,
    /// It returns, and all that it returns in memory is in place.
    ReturnsValue {
        /// Where the result is.
        place: Place,
        /// Whether only the low half of that counts.
        is_32_bits: bool,
    },
}

impl Outcome {
    /// What holds at a `ret`.
    pub const RAX: Self = Self::ReturnsValue { place: Place::Register(0), is_32_bits: false };
}

/// A `ret`, a tail call, or an instruction shortly before a `ret`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExitSite {
    /// Where it is.
    pub address: Address,
    /// The register, by DWARF number, and the offset that add up to the caller's stack pointer.
    pub frame: (u8, i32),
    /// What decides between the outcomes.
    pub condition: ExitCondition,
    /// If the condition fails, and if it holds.
    pub outcomes: [Outcome; 2],
    /// Whether the kernel emulates the instruction.
    pub emulated: bool,
}

impl ExitSite {
    /// A site at `instruction`. For a conditional branch, `is_taken` says which way has the outcome.
    pub(super) fn at(
        instruction: &Instruction,
        frame: (u8, i32),
        is_taken: bool,
        outcome: Outcome,
    ) -> Self {
        let is_conditional = instruction.is_jcc_short_or_near();
        let code = (instruction.condition_code() as u8).wrapping_sub(ConditionCode::o as u8);
        let mut outcomes = [Outcome::Stays; 2];
        outcomes[usize::from(is_taken || !is_conditional)] = outcome;
        Self {
            address: Address(instruction.ip()),
            frame,
            condition: if is_conditional {
                ExitCondition::Flags(code)
            } else {
                ExitCondition::Always
            },
            outcomes,
            emulated: is_emulated(instruction),
        }
    }

    /// Whether the function may go on in code that has no sites.
    pub fn jumps_away(&self) -> bool {
        self.outcomes.contains(&Outcome::JumpsAway)
    }
}

/// Every way out of a function but unwinding. Each call passes exactly one site that ends it.
#[derive(Debug, Default)]
pub struct Exits {
    /// The sites in its own code.
    pub own: Vec<ExitSite>,
    /// Those in the functions that it ends by jumping to. Other calls pass these too.
    pub followed: Vec<ExitSite>,
}

impl Text {
    /// The exits of `function`, or `None` if one of them cannot be probed.
    pub fn exits(&self, function: &Function, needs: Needs) -> Option<Exits> {
        let mut followed = Vec::new();
        let own = self.sites(function, needs, &mut vec![function.start()], &mut followed)?;
        Some(Exits { own, followed })
    }

    /// The sites in `function` itself. `seen` has the functions whose sites are taken care of.
    fn sites(
        &self,
        function: &Function,
        needs: Needs,
        seen: &mut Vec<Address>,
        followed: &mut Vec<ExitSite>,
    ) -> Option<Vec<ExitSite>> {
        let epilogues = Epilogues::new(self, function, needs);
        let mut sites = Vec::<ExitSite>::new();
        for (index, instruction) in function.instructions.iter().enumerate() {
            let is_return = instruction.flow_control() == FlowControl::Return;
            if !is_return && !self.may_be_tail_call(function, instruction) {
                continue;
            }
            let outcome = if is_return {
                Outcome::RAX
            } else if direct_target(instruction) == Some(function.start().0) {
                // A jump to the entry point is seen there as a new call, so it must end this one.
                Outcome::Returns
            } else if needs.is_runtime && !needs.values && self.is_cleanup(instruction) {
                Outcome::Returns
            } else if self.follow(instruction, needs, seen, followed) {
                continue;
            } else {
                Outcome::JumpsAway
            };
            if let Some(earlier) = is_return.then(|| epilogues.cover(index)).flatten() {
                sites.extend(earlier);
                continue;
            }
            is_probeable(instruction).then_some(())?;
            let mut site = ExitSite::at(instruction, (register::SP, 8), true, outcome);
            if !is_return && instruction.op0_kind() == OpKind::Register {
                site.condition = ExitCondition::Outside {
                    register: dwarf_number(instruction.op0_register()),
                    function: function.start()..Address(function.parts[0].end),
                };
            }
            sites.push(site);
        }
        // Both ways from one branch may lead out.
        sites.sort_by_key(|site| site.address);
        sites.dedup_by(|second, first| {
            let is_same = second.address == first.address;
            for (kept, other) in first.outcomes.iter_mut().zip(second.outcomes) {
                if is_same && *kept == Outcome::Stays {
                    *kept = other;
                }
            }
            is_same
        });
        Some(sites)
    }

    /// Adds the sites of the function that `jump` leads to, if that is in this file. Returns whether it is.
    fn follow(
        &self,
        jump: &Instruction,
        needs: Needs,
        seen: &mut Vec<Address>,
        followed: &mut Vec<ExitSite>,
    ) -> bool {
        let target = match self.import_reached_by(jump) {
            Some(name) => self.definitions().get(name).copied().filter(|_| needs.is_runtime),
            // A function that the program also calls may run far more often than the traced one.
            None => direct_target(jump).filter(|&to| needs.is_runtime || !self.is_called(to)),
        };
        let Some(target) = target.map(Address) else { return false };
        if seen.contains(&target) {
            return true;
        }
        let is_function = self.table.function_at(target).is_some_and(|own| own.start == target);
        if !is_function || seen.len() > MAX_FOLLOWED {
            return false;
        }
        let before = (seen.len(), followed.len());
        seen.push(target);
        match self.function(target).and_then(|callee| self.sites(&callee, needs, seen, followed)) {
            Some(sites) => followed.extend(sites),
            None => {
                seen.truncate(before.0);
                followed.truncate(before.1);
            }
        }
        seen.contains(&target)
    }

    pub(super) fn is_cleanup(&self, branch: &Instruction) -> bool {
        self.import_reached_by(branch).is_some_and(|name| CLEANUP_IMPORTS.contains(&name))
    }

    fn may_be_tail_call(&self, function: &Function, instruction: &Instruction) -> bool {
        let leaves = direct_target(instruction)
            .is_some_and(|target| !function.contains(target) || target == function.start().0);
        let is_candidate = match instruction.flow_control() {
            FlowControl::UnconditionalBranch => leaves,
            FlowControl::ConditionalBranch => leaves && instruction.is_jcc_short_or_near(),
            FlowControl::IndirectBranch => !is_table_jump(instruction),
            _ => false,
        };
        is_candidate && self.rule_at(instruction.ip()).is_frameless()
    }
}

/// `notrack jmp`, or `jmp *table(,%reg,8)` in code that is not position-independent.
pub(super) fn is_table_jump(jump: &Instruction) -> bool {
    jump.segment_prefix() == Register::DS
        || (jump.memory_index() != Register::None && jump.memory_base() == Register::None)
}
