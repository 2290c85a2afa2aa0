//! The SSE2 integer operations that compilers make of loops over ranks.

use iced_x86::Mnemonic as M;

use super::arithmetic::signed;
use super::mask;

/// The new value of the destination `a`, given the source `b` and any `immediate`.
pub(super) fn apply(operation: M, a: u128, b: u128, immediate: u128) -> Option<u128> {
    let each = |bytes: usize, combine: &dyn Fn(u128, u128) -> u128| {
        build(bytes, |index| combine(lane(a, bytes, index), lane(b, bytes, index)))
    };
    let interleave = |bytes: usize, first: usize| {
        build(bytes, |index| lane([a, b][index % 2], bytes, first + index / 2))
    };
    let chosen = |index: usize| (immediate >> (2 * index) & 3) as usize;
    let count = (b as u64).min(127) as u32;
    Some(match operation {
        M::Pxor | M::Xorps => a ^ b,
        M::Pand => a & b,
        M::Pandn => !a & b,
        M::Por => a | b,
        M::Paddd => each(4, &u128::wrapping_add),
        M::Paddq => each(8, &u128::wrapping_add),
        M::Psubd => each(4, &u128::wrapping_sub),
        M::Psubq => each(8, &u128::wrapping_sub),
        M::Pmuludq => each(8, &|a, b| (a & mask(4)) * (b & mask(4))),
        M::Pcmpeqd => each(4, &|a, b| if a == b { u128::MAX } else { 0 }),
        M::Pcmpgtd => each(4, &|a, b| if signed(a, 4) > signed(b, 4) { u128::MAX } else { 0 }),
        M::Pslld => each(4, &|a, _| a << count),
        M::Psllq => each(8, &|a, _| a << count),
        M::Psrld => each(4, &|a, _| a >> count),
        M::Psrlq => each(8, &|a, _| a >> count),
        M::Psrad => each(4, &|a, _| (signed(a, 4) >> count) as u128),
        M::Psrldq => a.checked_shr(8 * count).unwrap_or(0),
        M::Punpckldq => interleave(4, 0),
        M::Punpckhdq => interleave(4, 2),
        M::Punpcklqdq | M::Movlhps | M::Movhps => interleave(8, 0),
        M::Punpckhqdq => interleave(8, 1),
        M::Movhlps => build(8, |index| lane([b, a][index], 8, 1)),
        M::Pshufd => build(4, |index| lane(b, 4, chosen(index))),
        M::Shufps => build(4, |index| lane([a, b][index / 2], 4, chosen(index))),
        _ => return None,
    })
}

fn lane(vector: u128, bytes: usize, index: usize) -> u128 {
    vector >> (8 * bytes * index) & mask(bytes)
}

fn build(bytes: usize, lane: impl Fn(usize) -> u128) -> u128 {
    (0..16 / bytes).map(|index| (lane(index) & mask(bytes)) << (8 * bytes * index)).sum()
}

#[cfg(test)]
mod tests {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::*;

    /// The processor is the witness.
    #[test]
    fn each_operation_does_what_the_processor_does() {
        let (a, b) =
            (0x8000_0001_ffff_ffff_0000_0007_1234_5678, 0x7fff_0001_0000_0002_0000_0007_f000_0000);
        // SAFETY: SSE2 is part of x86-64, and both types are 16 bytes of any bits.
        let expected = unsafe {
            let (x, y) = (transmute::<u128, __m128i>(a), transmute::<u128, __m128i>(b));
            [
                (M::Paddd, b, _mm_add_epi32(x, y)),
                (M::Psubq, b, _mm_sub_epi64(x, y)),
                (M::Pandn, b, _mm_andnot_si128(x, y)),
                (M::Pmuludq, b, _mm_mul_epu32(x, y)),
                (M::Pcmpeqd, b, _mm_cmpeq_epi32(x, y)),
                (M::Pcmpgtd, b, _mm_cmpgt_epi32(x, y)),
                (M::Punpckldq, b, _mm_unpacklo_epi32(x, y)),
                (M::Punpckhdq, b, _mm_unpackhi_epi32(x, y)),
                (M::Punpckhqdq, b, _mm_unpackhi_epi64(x, y)),
                (M::Pshufd, b, _mm_shuffle_epi32::<0x1e>(y)),
                (
                    M::Shufps,
                    b,
                    _mm_castps_si128(_mm_shuffle_ps::<0x1e>(
                        _mm_castsi128_ps(x),
                        _mm_castsi128_ps(y),
                    )),
                ),
                (M::Pslld, 5, _mm_slli_epi32::<5>(x)),
                (M::Psrad, 31, _mm_srai_epi32::<31>(x)),
                (M::Psrldq, 4, _mm_srli_si128::<4>(x)),
            ]
            .map(|(operation, b, result)| (operation, b, transmute::<__m128i, u128>(result)))
        };
        for (operation, b, result) in expected {
            assert_eq!(apply(operation, a, b, 0x1e), Some(result), "{operation:?}");
        }
    }
}
