//! The CPU lines of `/proc/schedstat`, versions 15 to 17 (`kernel/sched/stats.c`).

use super::{parse_cpu_line, parse_numbers};
use unhalted_model::Nanos;

/// A CPU's cumulative task run time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunTime {
    pub time: Nanos,
    /// The number of time slices that it has run.
    pub slices: u64,
}

pub fn parse(text: &[u8]) -> impl Iterator<Item = (u32, RunTime)> {
    text.split(|byte| *byte == b'\n').filter_map(parse_cpu_line).filter_map(|(cpu, values)| {
        let mut values = parse_numbers(values);
        Some((cpu, RunTime { time: Nanos(values.nth(6)??), slices: values.nth(1)?? }))
    })
}

/// Parses each CPU's cumulative run-queue wait time, in nanoseconds.
pub fn parse_waits(text: &[u8]) -> impl Iterator<Item = (u32, u64)> {
    text.split(|byte| *byte == b'\n')
        .filter_map(parse_cpu_line)
        .filter_map(|(cpu, values)| Some((cpu, parse_numbers(values).nth(7)??)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_run_time_and_slices() {
        let text = b"version 15\ntimestamp 42\ncpu2 0 0 0 0 0 0 700 800 9\ndomain0 3 1 2 3 4 5 6 7 8 9\ncpu3 0 0\n";
        assert_eq!(parse(text).collect::<Vec<_>>(), [(2, RunTime { time: Nanos(700), slices: 9 })]);
    }
}
