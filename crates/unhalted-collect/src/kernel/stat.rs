//! The CPU lines of `/proc/stat`.

use super::{parse_cpu_line, parse_numbers};
use unhalted_model::Nanos;

/// The unit of every column: `USER_HZ` is 100 on all supported architectures.
pub const STEP: Nanos = Nanos::from_millis(10);

/// One CPU's columns, or their change. Old kernels lack the optional ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticks {
    /// Includes nice. The kernel has already added guest time.
    pub user: Nanos,
    pub system: Nanos,
    /// Includes iowait: the kernel moves time between the two, and only their sum is monotonic.
    pub idle: Nanos,
    /// Includes softirq.
    pub irq: Option<Nanos>,
    pub steal: Option<Nanos>,
}

impl Ticks {
    pub fn get_busy(&self) -> Nanos {
        self.user + self.system + self.irq.unwrap_or_default()
    }

    pub fn has_steal(&self) -> bool {
        self.steal > Some(Nanos::ZERO)
    }

    pub fn get_total(&self) -> Nanos {
        self.get_busy() + self.idle + self.steal.unwrap_or_default()
    }
}

/// Parses each CPU's line. The value is `None` if the line is malformed.
pub fn parse(text: &[u8]) -> impl Iterator<Item = (u32, Option<Ticks>)> {
    // The line of interrupt counts, which follows the CPUs', can be longer than all of theirs.
    let lines = text[..memchr::memmem::find(text, b"\nintr ").unwrap_or(text.len())].split(|byte| *byte == b'\n');
    lines.filter_map(parse_cpu_line).map(|(cpu, values)| (cpu, parse_columns(values)))
}

fn parse_columns(values: &[u8]) -> Option<Ticks> {
    let mut columns = [None; 8];
    for (column, tick_count) in columns.iter_mut().zip(parse_numbers(values)) {
        *column = Some(STEP.multiply(tick_count?));
    }
    let [user, nice, system, idle, iowait, irq, softirq, steal] = columns;
    let ticks = Ticks {
        user: user? + nice?,
        system: system?,
        idle: idle? + iowait.unwrap_or_default(),
        irq: irq.map(|irq| irq + softirq.unwrap_or_default()),
        steal,
    };
    // The kernel counts in 64-bit nanoseconds, so a column that saturates is garbage, and its change would read as 0.
    let is_valid = |time: Nanos| time < Nanos(u64::MAX);
    let ticks = Ticks { steal: ticks.steal.filter(|steal| is_valid(*steal)), ..ticks };
    (is_valid(ticks.get_busy()) && is_valid(ticks.idle)).then_some(ticks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_any_column_count() {
        let text =
            b"cpu  9 9 9 9\ncpu0 1 2 3 4\r\n\ncpu4 1 2 3 4 5 6 7\ncpu8 1 2 3 4 5 6 7 8 1 2 99\ncpu9 1 x 3 4\nintr 5";
        let user = STEP.multiply(3);
        let system = STEP.multiply(3);
        let seven_columns = Ticks { user, system, idle: STEP.multiply(9), irq: Some(STEP.multiply(13)), steal: None };
        let expected = [
            (0, Some(Ticks { user, system, idle: STEP.multiply(4), irq: None, steal: None })),
            (4, Some(seven_columns)),
            (8, Some(Ticks { steal: Some(STEP.multiply(8)), ..seven_columns })),
            (9, None),
        ];
        assert_eq!(parse(text).collect::<Vec<_>>(), expected);
    }
}
