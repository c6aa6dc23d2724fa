//! Fast decimal formatting, for outputs that contain millions of numbers.

use lexical_write_integer::{FormattedSize, ToLexical};

/// Appends `number` to `out`. Formats in place, because copying freshly written digits stalls store forwarding.
#[inline(always)]
pub fn push_integer(out: &mut Vec<u8>, number: u64) {
    let start = out.len();
    out.extend_from_slice(&[0; u64::FORMATTED_SIZE_DECIMAL]);
    let digit_count = number.to_lexical(&mut out[start..]).len();
    out.truncate(start + digit_count);
}

/// Appends the fixed-point number `scaled_value / SCALE` to `out`, with at least one decimal and no other trailing
/// zeros. `SCALE` must be a power of ten.
#[inline]
pub fn push_fraction<const SCALE: u64>(out: &mut Vec<u8>, scaled_value: u64) {
    push_integer(out, scaled_value / SCALE);
    // Adding `SCALE` preserves the fraction's leading zeros. The extra digit 1 is then overwritten by the point.
    let point_index = out.len();
    push_integer(out, SCALE + scaled_value % SCALE);
    out[point_index] = b'.';
    let last_nonzero = out[point_index..].iter().rposition(|digit| *digit != b'0').unwrap_or_default();
    out.truncate(point_index + last_nonzero.max(1) + 1);
}

#[cfg(test)]
mod tests {
    #[test]
    fn fraction_trims_trailing_zeros() {
        let cases =
            [(0, "0.0"), (500_000, "50.0"), (1, "0.0001"), (12_500, "1.25"), (u64::MAX, "1844674407370955.1615")];
        for (scaled_value, expected) in cases {
            let mut out = Vec::new();
            super::push_fraction::<10_000>(&mut out, scaled_value);
            assert_eq!(out, expected.as_bytes());
        }
    }
}
