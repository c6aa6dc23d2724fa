//! Sets of CPUs, in the kernel's list and mask notations.

use crate::{Error, Result};
use std::fmt;
use std::str::FromStr;

/// A set of CPU numbers. It parses from, and displays as, a list such as `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CpuSet(Vec<u32>);

impl CpuSet {
    /// One more than the highest CPU number accepted: eight times what Linux can be built for.
    pub const LIMIT: u32 = 65_536;

    /// Iterates over the CPUs in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().copied()
    }

    /// Returns the number of CPUs.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns whether the set is empty.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether `cpu` is in the set.
    pub fn contains(&self, cpu: u32) -> bool {
        self.0.binary_search(&cpu).is_ok()
    }

    /// Returns the index of `cpu` in ascending order.
    #[doc(hidden)]
    pub fn get_index(&self, cpu: u32) -> Option<usize> {
        self.0.binary_search(&cpu).ok()
    }

    /// Returns the CPUs that are not in `other`.
    pub fn without(&self, other: &Self) -> Self {
        Self(self.iter().filter(|cpu| !other.contains(*cpu)).collect())
    }

    /// Returns an error that lists the CPUs that are not in `online`, if there are any.
    #[doc(hidden)]
    pub fn check_online(&self, online: &Self) -> Result<()> {
        let missing = self.without(online);
        if missing.is_empty() { Ok(()) } else { Err(Error::NoSuchCpu { missing, online: online.clone() }) }
    }

    /// Parses a sysfs mask such as `00000001,0000000f`.
    #[doc(hidden)]
    pub fn from_mask(text: &str) -> Option<Self> {
        let mut cpus = Vec::new();
        for (word, first_cpu) in text.trim().rsplit(',').zip((0..Self::LIMIT).step_by(32)) {
            let bits = u32::from_str_radix(word, 16).ok()?;
            cpus.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| first_cpu + bit));
        }
        Some(Self(cpus))
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut cpus = Vec::from_iter(cpus);
        cpus.sort_unstable();
        cpus.dedup();
        Self(cpus)
    }
}

impl FromStr for CpuSet {
    type Err = Error;

    /// Parses a list. Also accepts the kernel's groups: `0-7:2/4` is the first two of every four.
    fn from_str(text: &str) -> Result<Self> {
        let mut cpus = Vec::new();
        for part in text.split([',', '\n']).map(str::trim).filter(|part| !part.is_empty()) {
            cpus.extend(parse_range(part)?);
            // Overlapping ranges must not multiply the memory.
            if cpus.len() > 2 * Self::LIMIT as usize {
                return Err(Error::bad_value(part, "makes the list too long"));
            }
        }
        if cpus.is_empty() {
            return Err(Error::bad_value(text, "names no CPU; write a list such as 0-3,8"));
        }
        Ok(cpus.into_iter().collect())
    }
}

impl serde::Serialize for CpuSet {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'a> serde::Deserialize<'a> for CpuSet {
    fn deserialize<D: serde::Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        let list = String::deserialize(deserializer)?;
        if list.is_empty() { Ok(Self::default()) } else { list.parse().map_err(serde::de::Error::custom) }
    }
}

/// Parses `part`, which is `CPU`, `FIRST-LAST` or `FIRST-LAST:USED/GROUP`.
fn parse_range(part: &str) -> Result<impl Iterator<Item = u32>> {
    let syntax_error = || Error::bad_value(part, "is not a CPU or a range of CPUs; write a list such as 0-3,8");
    let parse_number = |text: &str| {
        let digits = text.trim();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(syntax_error());
        }
        match digits.parse::<u32>() {
            Ok(number) if number < CpuSet::LIMIT => Ok(number),
            _ => Err(Error::bad_value(part, format!("exceeds the highest CPU number, {}", CpuSet::LIMIT - 1))),
        }
    };
    let (range, groups) = part.split_once(':').unwrap_or((part, "1/1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (used_size, group_size) = groups.split_once('/').ok_or_else(syntax_error)?;
    let first = parse_number(first)?;
    let last = parse_number(last)?;
    let used_size = parse_number(used_size)?;
    let group_size = parse_number(group_size)?;
    if first > last {
        return Err(Error::bad_value(part, format!("runs backwards: {first} is greater than {last}")));
    }
    if used_size == 0 || used_size > group_size {
        return Err(syntax_error());
    }
    Ok((first..=last).filter(move |cpu| (cpu - first) % group_size < used_size))
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index > 0 { "," } else { "" }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn parse_normalizes_lists() {
        let cases = [("8,0-3", "0-3,8"), (" 0 - 1 , 1,\r\n", "0-1"), ("0-7:2/4", "0-1,4-5"), ("1279", "1279")];
        for (text, expected) in cases {
            assert_eq!(text.parse::<CpuSet>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn error_names_invalid_part() {
        for part in ["3-1", "x", "-1", "1-", "1-2-3", "1 2", "0-99999999999", "0-7:3/2", "0-7:1/0"] {
            let message = format!("0,{part},5").parse::<CpuSet>().unwrap_err().to_string();
            assert!(message.starts_with(&format!("{part:?}")), "{message}");
        }
    }

    #[test]
    fn rejects_empty_and_oversized_lists() {
        assert!(" , ".parse::<CpuSet>().is_err());
        assert!("0-65535,".repeat(1000).parse::<CpuSet>().is_err());
    }

    #[test]
    fn mask_starts_at_last_word() {
        assert_eq!(CpuSet::from_mask("1,00000105\n").unwrap().to_string(), "0,2,8,32");
    }

    proptest! {
        #![proptest_config(unhalted_testkit::create_seeded_config())]
        #[test]
        fn display_round_trips(cpus in prop::collection::vec(0..200u32, 1..100)) {
            let set: CpuSet = cpus.into_iter().collect();
            prop_assert_eq!(set.to_string().parse::<CpuSet>().unwrap(), set);
        }
    }
}
