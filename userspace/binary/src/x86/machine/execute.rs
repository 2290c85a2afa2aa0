//! What each instruction does.

use iced_x86::{EncodingKind, Instruction, Mnemonic as M, OpKind, Register};

use super::arithmetic::signed;
use super::{Machine, mask, size, vector};

impl Machine<'_> {
    pub(super) fn execute(&mut self, instruction: &Instruction) -> Option<()> {
        if instruction.is_invalid() || instruction.encoding() != EncodingKind::Legacy {
            return None;
        }
        let is_met = self.flags.meet(instruction.condition_code());
        match instruction.mnemonic() {
            M::Nop | M::Endbr64 | M::Pause | M::Lfence | M::Sfence | M::Mfence => Some(()),
            M::Prefetcht0 | M::Prefetcht1 | M::Prefetchnta | M::Prefetchw => Some(()),
            M::Push => self.get(instruction, 0).and_then(|value| self.push(value as u64)),
            M::Pop => self.pop().and_then(|value| self.set(instruction, 0, value.into())),
            M::Leave => {
                self.set_register(Register::RSP, self.register(Register::RBP)?);
                self.pop().and_then(|value| self.set_register(Register::RBP, value.into()))
            }
            M::Ret => self.pop().map(|address| self.ip = address),
            M::Call => self.push(self.ip).and_then(|()| self.jump(instruction)),
            M::Jmp => self.jump(instruction),
            _ if instruction.is_jcc_short_or_near() => {
                if is_met? {
                    self.jump(instruction)
                } else {
                    Some(())
                }
            }
            // What is left with a condition is setcc and cmovcc.
            _ if is_met.is_some() && instruction.op_count() == 1 => {
                self.set(instruction, 0, is_met?.into())
            }
            _ if is_met.is_some() => self
                .get(instruction, u32::from(is_met?))
                .and_then(|value| self.set(instruction, 0, value)),
            M::Stosb | M::Stosd | M::Stosq => self.fill(instruction),
            M::Cdqe => self.set_register(Register::RAX, signed(self.general[0].into(), 4) as u128),
            M::Cdq => {
                self.set_register(Register::EDX, signed(self.general[0].into(), 4) as u128 >> 32)
            }
            M::Cqo => {
                self.set_register(Register::RDX, signed(self.general[0].into(), 8) as u128 >> 64)
            }
            M::Div | M::Idiv => self.divide(instruction),
            M::Xchg | M::Xadd | M::Cmpxchg => self.exchange(instruction),
            _ => match self.compute(instruction)? {
                Some(value) => self.set(instruction, 0, value),
                None => Some(()),
            },
        }
    }

    /// The new value of the first operand, for an instruction that changes nothing else but flags.
    fn compute(&mut self, instruction: &Instruction) -> Option<Option<u128>> {
        let (mnemonic, bytes) = (instruction.mnemonic(), size(instruction, 0));
        let value = match mnemonic {
            M::Lea => self.address(instruction, 1)?.into(),
            M::Mov | M::Movzx | M::Movups | M::Movaps | M::Movdqu | M::Movdqa => {
                self.get(instruction, 1)?
            }
            M::Movsx | M::Movsxd => signed(self.get(instruction, 1)?, size(instruction, 1)) as u128,
            M::Movd => self.get(instruction, 1)? & mask(4),
            M::Movq => self.get(instruction, 1)? & mask(8),
            M::Movhps if instruction.op0_kind() == OpKind::Memory => {
                self.get(instruction, 1)? >> 64
            }
            _ if instruction.op0_register().is_xmm() => {
                let immediate = instruction.try_immediate(2).unwrap_or(0).into();
                vector::apply(
                    mnemonic,
                    self.get(instruction, 0)?,
                    self.get(instruction, 1)?,
                    immediate,
                )?
            }
            M::Tzcnt | M::Lzcnt | M::Popcnt | M::Bsf | M::Bsr => {
                let source = self.get(instruction, 1)?;
                self.flags.count_bits(mnemonic, source as u64, bytes).or(self.get(instruction, 0))?
            }
            M::Not => !self.get(instruction, 0)?,
            M::Bt | M::Bts | M::Btr if instruction.op0_kind() == OpKind::Register => {
                let (value, bit) = (
                    self.get(instruction, 0)?,
                    1 << (self.get(instruction, 1)? % (8 * bytes as u128)),
                );
                self.flags.carry = value & bit != 0;
                if mnemonic == M::Bts { value | bit } else { value & !bit }
            }
            _ => {
                let (a, b) = match (mnemonic, instruction.op_count()) {
                    (M::Inc | M::Dec, _) => (self.get(instruction, 0)?, 1),
                    (M::Neg, _) => (0, self.get(instruction, 0)?),
                    (_, count) => (
                        self.get(instruction, count.checked_sub(2)?)?,
                        self.get(instruction, count - 1)?,
                    ),
                };
                self.flags.apply(mnemonic, a, b, bytes)?
            }
        };
        Some((!matches!(mnemonic, M::Cmp | M::Test | M::Bt)).then_some(value))
    }

    /// A slot of the global offset table may not be bound yet, so it is followed by name.
    fn jump(&mut self, instruction: &Instruction) -> Option<()> {
        let slot =
            instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
        self.ip = match slot.and_then(|slot| self.process.import(slot).zip(Some(slot))) {
            None => self.get(instruction, 0)? as u64,
            Some((name, slot)) => match self.call_library(&name) {
                Some(result) => {
                    self.general[0] = result?;
                    self.pop()?
                }
                None => self.process.function(&name, slot)?,
            },
        };
        Some(())
    }

    fn fill(&mut self, instruction: &Instruction) -> Option<()> {
        let (bytes, [count, to]) = (
            instruction.memory_size().size(),
            [Register::RCX, Register::RDI].map(Register::number),
        );
        let count =
            if instruction.has_rep_prefix() { std::mem::take(&mut self.general[count]) } else { 1 };
        for _ in 0..count {
            self.memory.store(self.general[to], bytes, self.general[0].into())?;
            self.general[to] += bytes as u64;
        }
        Some(())
    }

    fn divide(&mut self, instruction: &Instruction) -> Option<()> {
        let bytes = Some(size(instruction, 0)).filter(|&bytes| bytes >= 4)?;
        let (low, high) = if bytes == 8 {
            (Register::RAX, Register::RDX)
        } else {
            (Register::EAX, Register::EDX)
        };
        let (dividend, divisor) =
            (self.register(high)? << (8 * bytes) | self.register(low)?, self.get(instruction, 0)?);
        let (quotient, remainder) = if instruction.mnemonic() == M::Div {
            (dividend.checked_div(divisor)?, dividend % divisor)
        } else {
            let (dividend, divisor) = (signed(dividend, 2 * bytes), signed(divisor, bytes));
            (dividend.checked_div(divisor)? as u128, (dividend % divisor) as u128)
        };
        self.set_register(low, quotient).and(self.set_register(high, remainder))
    }

    fn exchange(&mut self, instruction: &Instruction) -> Option<()> {
        let (old, other, bytes) =
            (self.get(instruction, 0)?, self.get(instruction, 1)?, size(instruction, 0));
        if instruction.mnemonic() == M::Cmpxchg {
            let accumulator = match bytes {
                4 => Register::EAX,
                8 => Register::RAX,
                _ => return None,
            };
            let is_equal = self.flags.apply(M::Cmp, self.register(accumulator)?, old, bytes)? == 0;
            return if is_equal {
                self.set(instruction, 0, other)
            } else {
                self.set_register(accumulator, old)
            };
        }
        let new = if instruction.mnemonic() == M::Xadd {
            self.flags.apply(M::Add, old, other, bytes)?
        } else {
            other
        };
        self.set(instruction, 0, new).and_then(|()| self.set(instruction, 1, old))
    }
}
