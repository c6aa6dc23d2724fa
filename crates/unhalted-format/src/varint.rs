//! LEB128 integers, in which the columns of tracks and series are stored.

#[inline(always)]
pub fn write_varint(column: &mut Vec<u8>, value: u64) {
    match value {
        ..0x80 => column.push(value as u8),
        0x80..0x4000 => column.extend_from_slice(&[value as u8 | 0x80, (value >> 7) as u8]),
        _ => write_long_varint(column, value),
    }
}

#[inline(never)]
fn write_long_varint(column: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        column.push(value as u8 | 0x80);
        value >>= 7;
    }
    column.push(value as u8);
}

/// Reads the integer at `offset`, and advances `offset`. Returns `None` at the end of `column`.
#[inline(always)]
pub fn read_varint(column: &[u8], offset: &mut usize) -> Option<u64> {
    let first = *column.get(*offset)?;
    if first < 0x80 {
        *offset += 1;
        return Some(first.into());
    }
    if let Some(&second @ ..0x80) = column.get(*offset + 1) {
        *offset += 2;
        return Some(u64::from(first & 0x7f) | u64::from(second) << 7);
    }
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *column.get(*offset)?;
        *offset += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_every_size() {
        let expected: Vec<_> = (0..64).flat_map(|bit| [1u64 << bit, (1 << bit) - 1, u64::MAX >> bit]).collect();
        let mut column = Vec::new();
        for value in &expected {
            write_varint(&mut column, *value);
        }
        let mut offset = 0;
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| read_varint(&column, &mut offset))), expected);
    }
}
