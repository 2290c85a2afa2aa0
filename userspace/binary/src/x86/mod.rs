//! Everything that decodes x86-64 instructions.

mod arithmetic;
mod callers;
mod entry;
mod epilogue;
mod exits;
mod flow;
mod function;
mod ifunc;
mod infer;
mod loops;
mod machine;
mod plt;
mod remapping;
mod unwinding;

pub use callers::Call;
pub use entry::EntrySite;
pub use exits::{ExitCondition, ExitSite, Exits, Needs, Outcome, Place};
pub use function::{Function, Text};
pub use ifunc::implementations;
pub(crate) use infer::{infer_rules, is_padding};
pub use loops::{Loop, Nests};
pub use machine::{Machine, Process};
pub(crate) use plt::plt_slot;

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, OpAccess, OpKind, Register,
};

fn decoder(code: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
}

/// Where a relative jump or call goes.
fn direct_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

/// The general registers that `instruction` may change, as their 64-bit wholes.
fn written<'a>(
    factory: &'a mut InstructionInfoFactory,
    instruction: &Instruction,
) -> impl Iterator<Item = Register> + 'a {
    let used = factory.info(instruction).used_registers().iter();
    used.filter(|used| {
        used.register().is_gpr()
            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::None)
    })
    .map(|used| used.register().full_register())
}

/// The DWARF number of a general register.
fn dwarf_number(register: Register) -> u8 {
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    BY_ENCODING[register.full_register().number() & 15]
}

/// By how much `instruction` adds a constant to `register`, as `add`, `sub` or `lea`.
fn added_constant(instruction: &Instruction, register: Register) -> Option<i64> {
    use iced_x86::Mnemonic::{Add, Lea, Sub};
    if instruction.op0_kind() != OpKind::Register || instruction.op0_register() != register {
        return None;
    }
    let immediate = || instruction.try_immediate(1).ok().map(|value| value as i64);
    match instruction.mnemonic() {
        Add => immediate(),
        Sub => immediate().map(i64::wrapping_neg),
        Lea if instruction.memory_base() == register
            && instruction.memory_index() == Register::None =>
        {
            Some(instruction.memory_displacement64() as i64)
        }
        _ => None,
    }
}

fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), iced_x86::Mnemonic::Nop | iced_x86::Mnemonic::Int3)
}
