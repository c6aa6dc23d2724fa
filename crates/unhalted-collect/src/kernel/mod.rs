//! Parsers for procfs and sysfs files. They take bytes and do no I/O.

pub mod cgroup;
pub mod cpuinfo;
pub mod schedstat;
pub mod stat;
pub mod task;

use unhalted_model::CpuSet;

fn split_words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn parse_number(word: &[u8]) -> Option<u64> {
    word.iter().try_fold(0u64, |sum, byte| sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into()))
}

/// Parses each word of `text` as a decimal number.
pub fn parse_numbers(text: &[u8]) -> impl Iterator<Item = Option<u64>> {
    split_words(text).map(parse_number)
}

/// Splits a line such as `cpu3 1 2` into the CPU and its values. Returns `None` for the `cpu` line of totals.
fn parse_cpu_line(line: &[u8]) -> Option<(u32, &[u8])> {
    let rest = line.trim_ascii_start().strip_prefix(b"cpu")?;
    let (digits, values) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace).filter(|end| *end > 0)?);
    Some((parse_number(digits).filter(|cpu| *cpu < CpuSet::LIMIT.into())? as u32, values))
}

/// Parses the major and minor version from a `release` such as `6.1.0-13-amd64`.
pub fn parse_version(release: &str) -> Option<(u32, u32)> {
    let mut parts = release.split(|c: char| !c.is_ascii_digit());
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

pub fn parse_decimal_or_hex(text: &str) -> Option<u64> {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    hex.map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}
