//! Integer operations, and the flags that they set.

use iced_x86::{ConditionCode, Mnemonic};

use super::mask;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flags {
    pub(super) carry: bool,
    zero: bool,
    sign: bool,
    overflow: bool,
}

impl Flags {
    /// `None` for parity, which only floating-point code tests.
    pub(super) fn meet(self, condition: ConditionCode) -> Option<bool> {
        use ConditionCode as C;
        let (below_or_equal, less) = (self.carry || self.zero, self.sign != self.overflow);
        let met = match condition {
            C::o | C::no => self.overflow,
            C::b | C::ae => self.carry,
            C::e | C::ne => self.zero,
            C::be | C::a => below_or_equal,
            C::s | C::ns => self.sign,
            C::l | C::ge => less,
            C::le | C::g => less || self.zero,
            _ => return None,
        };
        Some(met != matches!(condition, C::no | C::ae | C::ne | C::a | C::ns | C::ge | C::g))
    }

    /// Counts or finds bits. Gives `None` where the instruction leaves its destination as it is.
    pub(super) fn count_bits(
        &mut self,
        operation: Mnemonic,
        source: u64,
        bytes: usize,
    ) -> Option<u128> {
        let bits = 8 * bytes as u32;
        let result = match operation {
            Mnemonic::Tzcnt => Some(source.trailing_zeros().min(bits)),
            Mnemonic::Lzcnt => Some(source.leading_zeros() + bits - 64),
            Mnemonic::Popcnt => Some(source.count_ones()),
            Mnemonic::Bsf => (source != 0).then(|| source.trailing_zeros()),
            _ => source.checked_ilog2(),
        };
        let counts_zeros = matches!(operation, Mnemonic::Tzcnt | Mnemonic::Lzcnt);
        (self.carry, self.zero) =
            if counts_zeros { (source == 0, result == Some(0)) } else { (false, source == 0) };
        result.map(u128::from)
    }

    /// Applies an operation to operands of `bytes` bytes, and sets the flags as it does.
    pub(super) fn apply(
        &mut self,
        operation: Mnemonic,
        a: u128,
        b: u128,
        bytes: usize,
    ) -> Option<u128> {
        use Mnemonic as M;
        let (a, b, bits) =
            (a & mask(bytes), b & mask(bytes), 8 * Some(bytes).filter(|&bytes| bytes <= 8)? as u32);
        let (signed_a, signed_b) = (signed(a, bytes), signed(b, bytes));
        let carry_in = u8::from(self.carry && matches!(operation, M::Adc | M::Sbb));
        let count = (b as u32) & if bytes == 8 { 63 } else { 31 };
        // Each result is exact, so that cutting it to size shows the carry and the overflow.
        let (exact, exact_signed) = match operation {
            M::Add | M::Adc | M::Inc => {
                (a + b + u128::from(carry_in), Some(signed_a + signed_b + i128::from(carry_in)))
            }
            M::Sub | M::Sbb | M::Cmp | M::Dec | M::Neg => (
                a.wrapping_sub(b + u128::from(carry_in)),
                Some(signed_a - signed_b - i128::from(carry_in)),
            ),
            M::Imul => ((signed_a * signed_b) as u128, Some(signed_a * signed_b)),
            M::And | M::Test => (a & b, None),
            M::Or => (a | b, None),
            M::Xor => (a ^ b, None),
            M::Shl | M::Shr | M::Sar if count == 0 => return Some(a),
            M::Shl => (a << count, None),
            M::Shr => (a >> count, None),
            M::Sar => ((signed_a >> count) as u128, None),
            _ => return None,
        };
        let result = exact & mask(bytes);
        self.overflow = exact_signed.is_some_and(|exact| exact != signed(result, bytes));
        self.carry = match operation {
            M::Inc | M::Dec => self.carry,
            M::Imul => self.overflow,
            M::Shr | M::Sar => signed_a >> (count - 1) & 1 == 1,
            _ => exact >> bits & 1 == 1,
        };
        (self.zero, self.sign) = (result == 0, signed(result, bytes) < 0);
        Some(result)
    }
}

/// The low `bytes` bytes as a signed number.
pub(super) fn signed(value: u128, bytes: usize) -> i128 {
    let unused = 128 - 8 * bytes.clamp(1, 16);
    (value << unused) as i128 >> unused
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rust's own comparisons are the witness.
    #[test]
    fn a_comparison_sets_the_flags_for_every_condition() {
        let numbers = [0, 1, 5, -1, -5, i32::MAX, i32::MIN];
        for (a, b) in numbers.into_iter().flat_map(|a| numbers.map(|b| (a, b))) {
            let mut flags = Flags::default();
            flags.apply(Mnemonic::Cmp, a as u128, b as u128, 4).unwrap();
            let (unsigned_a, unsigned_b) = (a as u32, b as u32);
            use ConditionCode as C;
            let expected = [
                (C::e, a == b),
                (C::ne, a != b),
                (C::l, a < b),
                (C::ge, a >= b),
                (C::le, a <= b),
                (C::g, a > b),
                (C::b, unsigned_a < unsigned_b),
                (C::ae, unsigned_a >= unsigned_b),
                (C::be, unsigned_a <= unsigned_b),
                (C::a, unsigned_a > unsigned_b),
                (C::o, a.checked_sub(b).is_none()),
                (C::s, a.wrapping_sub(b) < 0),
            ];
            for (condition, met) in expected {
                assert_eq!(flags.meet(condition), Some(met), "{a} {condition:?} {b}");
            }
        }
    }
}
