//! Durations in nanoseconds, and parsing the durations that users type.

use crate::{Error, Result};
use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

/// A length of time in nanoseconds. Arithmetic saturates, since two kernel counters are never quite in step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Nanos(pub u64);

impl Nanos {
    /// A duration of zero.
    pub const ZERO: Self = Self(0);

    /// Converts `millis` milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    /// Returns this time as a percentage of `whole`, which must not be zero.
    pub fn percent_of(self, whole: Self) -> f64 {
        100.0 * self.0 as f64 / whole.0 as f64
    }

    /// Formats it in seconds with up to six decimals, such as `1.25s`.
    pub fn in_seconds(self) -> String {
        format!("{}s", format!("{:.6}", self.0 as f64 / 1e9).trim_end_matches('0').trim_end_matches('.'))
    }

    /// Multiplies this time by `part / whole`. Returns zero if `whole` is zero.
    #[doc(hidden)]
    #[inline]
    pub fn scale_by_ratio(self, part: Self, whole: Self) -> Self {
        if let Some(product) = self.0.checked_mul(part.0) {
            return Self(product.checked_div(whole.0).unwrap_or(0));
        }
        let scaled = (u128::from(self.0) * u128::from(part.0)).checked_div(whole.0.into());
        Self(scaled.unwrap_or(0).try_into().unwrap_or(u64::MAX))
    }

    #[doc(hidden)]
    #[inline]
    pub fn multiply(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

/// Formats it with three significant digits, in the largest unit that fits.
impl std::fmt::Display for Nanos {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let units = [("h", 3600.0), ("m", 60.0), ("s", 1.0), ("ms", 1e-3), ("us", 1e-6)];
        let seconds = self.0 as f64 / 1e9;
        let (unit, size) = units.into_iter().find(|(_, size)| seconds >= size * 0.9995).unwrap_or(("ns", 1e-9));
        let value = seconds / size;
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        let digits = format!("{value:.decimals$}");
        f.pad(&format!(
            "{}{unit}",
            if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits }
        ))
    }
}

impl Add for Nanos {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Nanos {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Nanos {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for Nanos {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        times.fold(Self::ZERO, Add::add)
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Nanos> for Duration {
    fn from(time: Nanos) -> Self {
        Self::from_nanos(time.0)
    }
}

const MAX_DURATION: Duration = Duration::from_secs(365 * 86_400);

/// Reads a time such as `100us`, `1ms`, `0.5s` or `2m`, above zero and up to a year. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let prefix = if text.starts_with('.') { "0" } else { "" };
    let unit = if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') { "s" } else { "" };
    // humantime reads `2M` as two months, and knows only one of the two code points for micro.
    match humantime::parse_duration(&format!("{prefix}{}{unit}", text.to_lowercase().replace('μ', "u"))) {
        Ok(Duration::ZERO) => Err(Error::bad_value(text, "is not a valid duration; it must be above zero")),
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(Error::bad_value(text, "is over the limit of a year")),
        Err(humantime::DurationError::UnknownUnit { unit, .. }) if !unit.is_empty() => {
            Err(Error::bad_value(&unit, "is not a unit of time; use us, ms, s, m or h"))
        }
        Err(_) => Err(Error::bad_value(text, "is not a time; write it as 100us, 1ms, 0.5s or 2m")),
    }
}

/// Parses an offset from the start of a recording. Unlike [`parse_duration`], it accepts zero.
pub fn parse_offset(text: &str) -> Result<Nanos> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    if number.trim().parse() == Ok(0.0) { Ok(Nanos::ZERO) } else { parse_duration(text).map(Into::into) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_duration_variants() {
        let cases = [
            ("100us", 100),
            ("100µs", 100),
            ("1ms", 1_000),
            (" 1 MS\r\n", 1_000),
            ("0.5s", 500_000),
            (".5", 500_000),
            ("2", 2_000_000),
            ("2M", 120_000_000),
            ("1m 30s", 90_000_000),
        ];
        for (text, micros) in cases {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_micros(micros), "{text}");
        }
    }

    #[test]
    fn error_names_bad_duration() {
        for (text, expected) in [("5parsecs", "parsecs"), ("-1", "-1"), ("0", "zero"), ("1,5s", "1,5s"), ("9y", "year")]
        {
            let message = parse_duration(text).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
        for text in ["", ".", "nan", "inf", "1e400", "99999999999999999999999"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
