//! Walks a stack in user space. `bpf/unwind.h` does the same in the kernel, step for step.

use super::register::{BP, BX, SP};
use super::{Recovery, Rule, RuleKind, SavedAt};

/// Where `mcontext_t` starts in a signal frame, once the return address has been popped.
const SIGNAL_CONTEXT: u64 = 40;
/// For each DWARF register number, its slot in `mcontext_t`.
const SIGNAL_SLOTS: [u64; 16] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
const SIGNAL_IP_SLOT: u64 = 16;

/// A thread's user registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    /// The instruction pointer.
    pub ip: u64,
    /// The general registers, by DWARF number.
    pub general: [u64; 16],
}

/// What is at an address that is mapped executable.
pub struct Code<F> {
    /// The caller's name for this place.
    pub frame: F,
    /// Its rule, or `None` where no file backs the code.
    pub rule: Option<Rule>,
}

/// The process whose stack is walked.
pub trait Target {
    /// The caller's name for a place in the code.
    type Frame;

    /// What is at `address`, or `None` if it is not mapped executable.
    fn code(&mut self, address: u64) -> Option<Code<Self::Frame>>;

    /// The word at `address` of the stack.
    fn word(&self, address: u64) -> Option<u64>;

    /// The stack pointer that the kernel started the program with.
    fn initial_sp(&self) -> u64;
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It reached the first frame of the thread.
    Complete,
    /// It reached the limit on frames.
    TooDeep,
    /// It met code about which nothing is known.
    NoRule,
    /// It met a rule that it cannot apply.
    UnsupportedRule,
    /// A word of the stack could not be read.
    Unreadable,
    /// A return address points at no code.
    BadAddress,
}

/// A register that is read from the stack only when a rule needs it.
#[derive(Clone, Copy)]
enum Value {
    Known(u64),
    At(u64),
    Lost,
}

struct Frame {
    /// An address within the instruction being run: in a caller, its return address less one.
    ip: u64,
    registers: [Value; 16],
}

/// Appends the frames of the stack to `frames`, innermost first.
pub fn walk<T: Target>(
    target: &mut T,
    registers: &Registers,
    limit: usize,
    frames: &mut Vec<T::Frame>,
) -> Outcome {
    let mut frame = Frame { ip: registers.ip, registers: registers.general.map(Value::Known) };
    for _ in 0..limit {
        let Some(code) = target.code(frame.ip) else { return Outcome::BadAddress };
        frames.push(code.frame);
        match frame.caller(target, code.rule.unwrap_or_else(Rule::frame_pointer)) {
            Ok(caller) => frame = caller,
            Err(Outcome::Unreadable | Outcome::BadAddress) if code.rule.is_none() => {
                return Outcome::NoRule;
            }
            Err(outcome) => return outcome,
        }
    }
    Outcome::TooDeep
}

impl Frame {
    fn get(&self, target: &impl Target, register: u8) -> Result<u64, Outcome> {
        match self.registers[usize::from(register & 15)] {
            Value::Known(value) => Ok(value),
            Value::At(address) => target.word(address).ok_or(Outcome::Unreadable),
            Value::Lost => Err(Outcome::UnsupportedRule),
        }
    }

    fn caller(&self, target: &impl Target, rule: Rule) -> Result<Self, Outcome> {
        let word = |address: u64| target.word(address).ok_or(Outcome::Unreadable);
        let sp = self.get(target, SP)?;
        // The dynamic loader's entry code has no rule that ends the stack.
        if sp.wrapping_sub(target.initial_sp()).wrapping_add(16) <= 32 {
            return Err(Outcome::Complete);
        }
        match rule.kind {
            RuleKind::Outermost => return Err(Outcome::Complete),
            RuleKind::Missing => return Err(Outcome::NoRule),
            RuleKind::Unsupported => return Err(Outcome::UnsupportedRule),
            RuleKind::Signal => {
                let slot = |index: u64| sp.wrapping_add(SIGNAL_CONTEXT + 8 * index);
                let registers = SIGNAL_SLOTS.map(|index| Value::At(slot(index)));
                return Ok(Self { ip: word(slot(SIGNAL_IP_SLOT))?, registers });
            }
            RuleKind::Offset | RuleKind::Indirect | RuleKind::ReturnInRegister => {}
        }

        let mut cfa = self.get(target, rule.register)?.wrapping_add_signed(rule.offset.into());
        if rule.kind == RuleKind::Indirect {
            cfa = word(cfa)?.wrapping_add(8 * u64::from(rule.extra));
        }
        if cfa < sp {
            return Err(Outcome::BadAddress);
        }
        let return_address = match rule.kind {
            RuleKind::ReturnInRegister => self.get(target, rule.extra)?,
            _ => word(cfa.wrapping_sub(8))?,
        };
        let recover = |register: u8, recovery: Recovery| {
            let at = |base: u64| Value::At(base.wrapping_add_signed(8 * i64::from(recovery.words)));
            match recovery.base {
                SavedAt::Unchanged => self.registers[usize::from(register)],
                SavedAt::Cfa => at(cfa),
                SavedAt::Bp => self.get(target, BP).map_or(Value::Lost, at),
                SavedAt::Lost => Value::Lost,
            }
        };
        let mut registers = [Value::Lost; 16];
        registers[usize::from(SP)] = Value::Known(cfa);
        registers[usize::from(BP)] = recover(BP, rule.bp);
        registers[usize::from(BX)] = recover(BX, rule.bx);
        Ok(Self { ip: return_address.wrapping_sub(1), registers })
    }
}
