//! Which instructions do floating-point arithmetic, and how wide it is.

use std::sync::LazyLock;

use iced_x86::{Instruction, Mnemonic};

/// How the operations' names begin, after any `v`. Moves, shuffles, comparisons and conversions are left out.
const OPERATIONS: &[&str] = &[
    "add", "sub", "mul", "div", "sqrt", "rsqrt", "rcp", "min", "max", "hadd", "hsub", "dpp",
    "fmadd", "fmsub", "fnmadd", "fnmsub", "round", "rndscale", "scalef",
];
const X87: &[&str] = &["fadd", "fsub", "fmul", "fdiv", "fsqrt"];

/// For each mnemonic that is such arithmetic, whether it is packed.
static IS_PACKED: LazyLock<Vec<Option<bool>>> = LazyLock::new(|| {
    let classify = |mnemonic: Mnemonic| {
        let name = format!("{mnemonic:?}").to_lowercase();
        let starts_with = |stems: &[&str]| {
            stems.iter().any(|stem| name.trim_start_matches('v').starts_with(stem))
        };
        match name.get(name.len().saturating_sub(2)..)? {
            "ss" | "sd" | "sh" if starts_with(OPERATIONS) => Some(false),
            "ps" | "pd" | "ph" if starts_with(OPERATIONS) => Some(true),
            _ => starts_with(X87).then_some(false),
        }
    };
    Mnemonic::values().map(classify).collect()
});

/// 0 for scalar arithmetic, and 1, 2 or 3 for that on 128, 256 or 512 bits.
pub(super) fn width_class(instruction: &Instruction) -> Option<usize> {
    let is_packed = IS_PACKED[instruction.mnemonic() as usize]?;
    Some(if is_packed {
        (instruction.op0_register().size() / 8).checked_ilog2()?.min(3) as usize
    } else {
        0
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn arithmetic_has_the_width_of_its_registers_and_moves_have_none() {
        // addsd, fmulp, mulpd xmm, vfmadd231pd ymm, vaddpd zmm, movapd, pminsd, add
        let code = b"\xf2\x0f\x58\xc1\xde\xc9\x66\x0f\x59\xc1\xc4\xe2\xf5\xb8\xc2\x62\xf1\xfd\x48\x58\xc1\x66\x0f\x28\xc1\x66\x0f\x38\x39\xc1\x48\x01\xc8";
        let classes: Vec<_> = crate::x86::decoder(code, 0)
            .into_iter()
            .map(|each| super::width_class(&each))
            .collect();
        assert_eq!(classes, [Some(0), Some(0), Some(1), Some(2), Some(3), None, None, None]);
    }
}
