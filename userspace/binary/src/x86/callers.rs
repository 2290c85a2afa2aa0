//! The places in a file that call certain functions: what they pass, and where the calls return to.

use std::rc::Rc;

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::entry::{ARGUMENT_REGISTERS, is_emulated, is_probeable};
use super::exits::{ExitCondition, ExitSite, Outcome};
use super::plt::{plt_slot, plt_stubs};
use super::{Function, Text, direct_target, dwarf_number, written};
use crate::Address;
use crate::unwind::register;

const BLOCK_BYTES: u64 = 4 << 20;
/// The most calls that are found in one file. A large OpenMP code has a few thousand regions.
const MAX_CALLS: usize = 1 << 14;
/// How far before a call the loading of an argument is looked for.
const MAX_SETUP: usize = 2000;
/// How far after a call an emulated instruction is looked for.
const MAX_AFTER_RETURN: usize = 10;

/// A call, or a tail call, of a function with a known name.
pub struct Call<'a> {
    /// The name of the function that it calls.
    pub callee: &'a str,
    caller: Rc<Function>,
    index: usize,
}

/// Bytes that would be a branch if an instruction began there.
struct Candidate {
    address: u64,
    /// A function, or a slot of the global offset table.
    target: u64,
    is_call: bool,
}

impl Text {
    /// The calls of the functions whose names are `wanted`, whether imported or linked in.
    pub fn calls(&self, wanted: impl Fn(&str) -> bool) -> Vec<Call<'_>> {
        let slots = self.bound_slots().iter().map(|(slot, name)| (*slot, name.as_str()));
        let own = self.definitions().iter().map(|(name, address)| (*address, name.as_str()));
        let mut names: FxHashMap<u64, &str> =
            slots.chain(own).filter(|(_, name)| wanted(name)).collect();
        if names.is_empty() {
            return Vec::new();
        }
        for (stub, slot) in plt_stubs(&self.binary) {
            names.get(&slot).copied().map(|name| names.insert(stub, name));
        }
        let mut found = Vec::new();
        self.each_candidate(|candidate| {
            if found.len() < MAX_CALLS
                && let Some(&callee) = names.get(&candidate.target)
                && plt_slot(&self.binary, Address(candidate.address)).is_none()
            {
                found.push((candidate.address, callee));
            }
        });
        let mut last = None::<(Address, Option<Rc<Function>>)>;
        let decoded = found.into_iter().filter_map(|(address, callee)| {
            let start = self.table.function_at(Address(address))?.start;
            last.take_if(|(decoded, _)| *decoded != start);
            let (_, caller) =
                last.get_or_insert_with(|| (start, self.function(start).map(Rc::new)));
            let caller = caller.clone()?;
            let index = caller.instructions.iter().position(|call| call.ip() == address)?;
            Some(Call { callee, caller, index })
        });
        decoded.collect()
    }

    /// The function of this file whose address `call` passes as argument number `argument`.
    pub fn function_passed(&self, call: &Call<'_>, argument: usize) -> Option<Address> {
        let address = call.constant_passed(argument)?;
        let start = self.table.function_at(Address(address))?.start;
        (start.0 == address && self.is_entry(start)).then_some(start)
    }

    /// The site that sees a call return to `address`, if a call does come before it.
    pub fn return_site_at(&self, address: Address, needs_values: bool) -> Option<ExitSite> {
        let caller = self.function(self.table.function_at(address)?.start)?;
        let index = caller.instructions.iter().position(|call| call.next_ip() == address.0)?;
        Call { callee: "", caller: Rc::new(caller), index }.return_site(needs_values)
    }

    /// The sites that see the calls return which the function at `start` makes through a pointer.
    /// There must be such a call, and each must have a site.
    pub fn return_sites_of_callbacks(&self, start: Address) -> Option<Vec<ExitSite>> {
        let caller = Rc::new(self.function(start)?);
        let calls = caller.instructions.iter().enumerate().filter(|(_, call)| {
            call.is_call_near_indirect() && self.import_reached_by(call).is_none()
        });
        let site =
            |(index, _)| Call { callee: "", caller: caller.clone(), index }.return_site(false);
        calls.map(site).collect::<Option<Vec<_>>>().filter(|sites| !sites.is_empty())
    }

    /// Whether any instruction of the file calls `function` directly.
    pub(super) fn is_called(&self, function: u64) -> bool {
        let callees = self.callees.get_or_init(|| {
            let mut callees = rustc_hash::FxHashSet::default();
            self.each_candidate(|candidate| {
                if candidate.is_call && self.binary.offset_of(Address(candidate.target)).is_some() {
                    callees.insert(candidate.target);
                }
            });
            callees
        });
        callees.contains(&function)
    }

    /// Searching the bytes is many times faster than decoding them all.
    fn each_candidate(&self, mut visit: impl FnMut(Candidate)) {
        let mut searched = 0;
        for range in self.binary.code_ranges() {
            for start in (range.start.max(searched)..range.end).step_by(BLOCK_BYTES as usize) {
                let len = (range.end - start).min(BLOCK_BYTES);
                let Ok(code) = self.binary.read(Address(start), len + 5) else { break };
                for (offset, &opcode) in code.iter().enumerate().take(len as usize) {
                    let (skipped, is_call) = match opcode {
                        0xe8 | 0xe9 => (1, opcode == 0xe8),
                        0xff if code.get(offset + 1) == Some(&0x15) => (2, true),
                        0xff if code.get(offset + 1) == Some(&0x25) => (2, false),
                        _ => continue,
                    };
                    let Some(distance) = code[offset + skipped..].first_chunk() else { continue };
                    let address = start + offset as u64;
                    let next = address.wrapping_add(skipped as u64 + 4);
                    let target = next.wrapping_add_signed(i32::from_le_bytes(*distance).into());
                    visit(Candidate { address, target, is_call });
                }
            }
            searched = searched.max(range.end);
        }
    }
}

impl Call<'_> {
    /// The start of the function that makes it.
    pub(super) fn caller(&self) -> Address {
        self.caller.start()
    }

    /// The constant or the address that it passes as argument number `argument`, if its code shows one.
    pub fn constant_passed(&self, argument: usize) -> Option<u64> {
        let (mut holder, mut factory) =
            (*ARGUMENT_REGISTERS.get(argument)?, InstructionInfoFactory::new());
        for before in self.caller.instructions[..self.index].iter().rev().take(MAX_SETUP) {
            let is_straight =
                matches!(before.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
            if !is_straight && (holder == 0 || ARGUMENT_REGISTERS.contains(&holder)) {
                return None;
            }
            if written(&mut factory, before).all(|register| dwarf_number(register) != holder) {
                continue;
            }
            let constant = match before.mnemonic() {
                Mnemonic::Mov if before.op1_kind() == OpKind::Register => {
                    holder = dwarf_number(before.op1_register());
                    continue;
                }
                Mnemonic::Mov => before.try_immediate(1).ok()?,
                Mnemonic::Lea if before.is_ip_rel_memory_operand() => {
                    before.ip_rel_memory_address()
                }
                Mnemonic::Xor
                    if before.op0_register() == before.op1_register()
                        && before.op0_kind() == OpKind::Register =>
                {
                    0
                }
                _ => return None,
            };
            return Some(constant);
        }
        None
    }

    /// The site that sees this call return: the first emulated instruction that follows it and nothing
    /// else, or else the very next one. A tail call has none.
    pub fn return_site(&self, needs_values: bool) -> Option<ExitSite> {
        let (call, after) = self.caller.instructions[self.index..].split_first()?;
        let first = after.first().filter(|first| first.ip() == call.next_ip())?;
        (call.is_call_near() || call.is_call_near_indirect()).then_some(())?;
        let is_target =
            |ip| self.caller.instructions.iter().any(|it| direct_target(it) == Some(ip));
        let (mut factory, mut outcome) = (InstructionInfoFactory::new(), Outcome::RAX);
        let mut chosen = (first, outcome);
        for next in after.iter().take(MAX_AFTER_RETURN) {
            if is_target(next.ip()) || (needs_values && outcome != Outcome::RAX) {
                break;
            }
            if is_emulated(next) {
                chosen = (next, outcome);
                break;
            }
            let changed: Vec<_> = written(&mut factory, next).collect();
            if next.flow_control() != FlowControl::Next
                || next.is_string_instruction()
                || changed.contains(&Register::RSP)
            {
                break;
            }
            if changed.contains(&Register::RAX) || next.op0_kind() == OpKind::Memory {
                outcome = Outcome::Returns;
            }
        }
        let (instruction, outcome) = chosen;
        let site = ExitSite::at(instruction, (register::SP, 0), true, outcome);
        let condition = ExitCondition::ReturnsTo(Address(first.ip()));
        is_probeable(instruction).then_some(ExitSite {
            condition,
            outcomes: [Outcome::Stays, outcome],
            ..site
        })
    }
}
