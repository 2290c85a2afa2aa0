//! Where to probe the start of a function.
//!
//! The kernel emulates a few instructions in one trap and single-steps the rest in two, which in a
//! virtual machine costs ten times as much.

use iced_x86::{
    Code, EncodingKind, FlowControl, Instruction, InstructionInfoFactory, OpKind, Register,
};

use super::{Function, added_constant, direct_target, dwarf_number, written};
use crate::Address;

/// The registers of the first six integer arguments, by DWARF number.
pub(super) const ARGUMENT_REGISTERS: [u8; 6] = [5, 4, 1, 2, 8, 9];

/// An instruction that runs exactly once in each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntrySite {
    /// Where it is.
    pub address: Address,
    /// How far rsp has moved down since the entry.
    pub stack_growth: u32,
    /// For each register argument, the DWARF number of a register that holds it here.
    pub arguments: [Option<u8>; 6],
    /// Whether the kernel emulates the instruction.
    pub emulated: bool,
}

impl Function {
    /// The cheapest site at which the register arguments numbered in `wanted` can still be read.
    pub fn entry_site(&self, wanted: &[usize]) -> Option<EntrySite> {
        self.cheapest_site(wanted, |_| true)
    }

    fn cheapest_site(
        &self,
        wanted: &[usize],
        allowed: impl Fn(&EntrySite) -> bool,
    ) -> Option<EntrySite> {
        let has_arguments =
            |site: &EntrySite| wanted.iter().all(|&index| site.arguments.get(index) != Some(&None));
        let usable: Vec<_> =
            self.once_per_call().into_iter().filter(allowed).filter(has_arguments).collect();
        usable.iter().find(|site| site.emulated).or(usable.first()).copied()
    }

    /// The entry site for a return probe. That replaces the word that rsp points at, so it must go where
    /// the word is the return address: anywhere else it would corrupt the frame.
    pub fn return_probe_site(&self, wanted: &[usize]) -> Option<EntrySite> {
        self.cheapest_site(wanted, |site| site.stack_growth == 0)
    }

    /// The sites up to the first branch, or the first instruction that a branch leads to.
    fn once_per_call(&self) -> Vec<EntrySite> {
        let start = self.start().0;
        let first_target = (self.instructions.iter().filter(|jump| !jump.is_call_near()))
            .filter_map(direct_target)
            .filter(|&target| target > start)
            .min()
            .unwrap_or(u64::MAX);
        // For each register by DWARF number, the argument that it holds.
        let mut holds = [None; 16];
        for (argument, register) in ARGUMENT_REGISTERS.into_iter().enumerate() {
            holds[usize::from(register)] = Some(argument);
        }
        let mut factory = InstructionInfoFactory::new();
        let mut stack_growth = 0;
        let mut sites = Vec::new();
        for instruction in self.instructions.iter().take_while(|next| next.ip() < first_target) {
            if is_probeable(instruction) {
                let holder = |argument| holds.iter().position(|&held| held == Some(argument));
                sites.push(EntrySite {
                    address: Address(instruction.ip()),
                    stack_growth,
                    arguments: std::array::from_fn(|argument| holder(argument).map(|n| n as u8)),
                    emulated: is_emulated(instruction),
                });
            }
            if instruction.flow_control() != FlowControl::Next {
                break;
            }
            let copied = (matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64)
                && instruction.op1_kind() == OpKind::Register)
                .then(|| holds[usize::from(dwarf_number(instruction.op1_register()))])
                .flatten();
            let mut moves_sp = false;
            for register in written(&mut factory, instruction) {
                holds[usize::from(dwarf_number(register))] = copied;
                moves_sp |= register == Register::RSP;
            }
            if moves_sp {
                let pushed =
                    Some(instruction.stack_pointer_increment().into()).filter(|&by| by != 0);
                let moved = pushed.or_else(|| added_constant(instruction, Register::RSP));
                match moved.and_then(|by| u32::try_from(i64::from(stack_growth) - by).ok()) {
                    Some(growth) => stack_growth = growth,
                    None => break,
                }
            }
        }
        sites
    }
}

/// The kernel refuses locked and segment-prefixed instructions, and some versions take the opcode
/// of a vector instruction for that of a jump and "emulate" it.
pub(super) fn is_probeable(instruction: &Instruction) -> bool {
    instruction.encoding() == EncodingKind::Legacy
        && !instruction.has_lock_prefix()
        && matches!(instruction.segment_prefix(), Register::None | Register::FS | Register::GS)
        && !matches!(instruction.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
        && instruction.code() != Code::Syscall
        && !instruction.is_privileged()
}

pub(super) fn is_emulated(instruction: &Instruction) -> bool {
    match instruction.code() {
        Code::Push_r64 | Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Call_rel32_64 => true,
        Code::Nopd => instruction.len() == 1,
        _ => instruction.is_jcc_short_or_near(),
    }
}
