//! Parses a thread's `stat`, `schedstat` and `status` files.

use super::stat::STEP;
use super::{parse_number, parse_numbers, split_words};
use unhalted_model::{Nanos, Priority};

#[derive(Debug, PartialEq, Eq)]
pub struct TaskStat<'a> {
    pub name: &'a [u8],
    /// Running, or waiting for a CPU.
    pub is_runnable: bool,
    /// Whether it has begun to exit, or is a zombie.
    pub is_exiting: bool,
    /// The start time, since boot.
    pub start: Nanos,
    /// The CPU that it last ran on.
    pub cpu: u32,
    pub priority: Priority,
}

/// A process's totals. Faults include those of the children that it has waited for.
pub struct ProcessStat {
    pub parent_pid: u32,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub children_minor_faults: u64,
    pub children_major_faults: u64,
    pub user: Nanos,
    pub system: Nanos,
    pub children_user: Nanos,
    pub children_system: Nanos,
    pub thread_count: u64,
    /// The start time, since boot.
    pub start: Nanos,
    /// If so, the kernel reaps its children and discards their resource usage.
    pub ignores_sigchld: bool,
}

/// A thread's cumulative scheduler statistics.
#[derive(Clone, Copy, Default)]
pub struct ThreadSchedstat {
    pub run_ns: u64,
    /// The time spent runnable on a run queue.
    pub wait_ns: u64,
    pub switch_count: u64,
}

pub fn parse_schedstat(text: &[u8]) -> Option<ThreadSchedstat> {
    let mut values = parse_numbers(text);
    Some(ThreadSchedstat { run_ns: values.next()??, wait_ns: values.next()??, switch_count: values.next()?? })
}

/// Parses the migration count from a thread's `sched` file.
pub fn parse_migration_count(text: &[u8]) -> Option<u64> {
    parse_status_number(text, "se.nr_migrations")
}

/// Returns the name, and the fields from the third on. The name can contain parentheses, but no later field can.
fn split_name(text: &[u8]) -> Option<(&[u8], impl Iterator<Item = &[u8]>)> {
    let open = text.iter().position(|byte| *byte == b'(')?;
    let close = text.iter().rposition(|byte| *byte == b')')?;
    Some((text.get(open + 1..close)?, split_words(&text[close + 1..])))
}

pub fn parse_stat(text: &[u8]) -> Option<TaskStat<'_>> {
    const PF_EXITING: u64 = 4;
    const PF_KTHREAD: u64 = 0x20_0000;
    let (name, mut fields) = split_name(text)?;
    // Fields 3, 9, 19, 22, 39 and 41 of proc_pid_stat(5).
    let is_runnable = fields.next()? == b"R";
    let flags = parse_number(fields.nth(5)?)?;
    let nice = str::from_utf8(fields.nth(9)?).ok()?.parse().unwrap_or(0);
    let start = STEP.multiply(parse_number(fields.nth(2)?)?);
    let cpu = parse_number(fields.nth(16)?)? as u32;
    // The policies are SCHED_FIFO, SCHED_RR and SCHED_DEADLINE, and SCHED_IDLE.
    let nice = match fields.nth(1).and_then(parse_number) {
        Some(1 | 2 | 6) => Priority::REAL_TIME_NICE,
        Some(5) => Priority::IDLE_NICE,
        _ => nice,
    };
    let priority = Priority { nice, is_kernel_thread: flags & PF_KTHREAD != 0 };
    Some(TaskStat { name, is_runnable, is_exiting: flags & PF_EXITING != 0, start, cpu, priority })
}

pub fn parse_process(text: &[u8]) -> Option<ProcessStat> {
    let fields: Vec<_> = split_name(text)?.1.take(31).collect();
    // By their numbers in proc_pid_stat(5).
    let parse_field = |field_number: usize| parse_number(fields.get(field_number - 3)?);
    let parse_time = |field_number| parse_field(field_number).map(|ticks| STEP.multiply(ticks));
    Some(ProcessStat {
        parent_pid: parse_field(4)? as u32,
        minor_faults: parse_field(10)? + parse_field(11)?,
        major_faults: parse_field(12)? + parse_field(13)?,
        children_minor_faults: parse_field(11)?,
        children_major_faults: parse_field(13)?,
        user: parse_time(14)?,
        system: parse_time(15)?,
        children_user: parse_time(16)?,
        children_system: parse_time(17)?,
        thread_count: parse_field(20)?,
        start: parse_time(22)?,
        ignores_sigchld: parse_field(33)? >> (rustix::process::Signal::CHILD.as_raw() - 1) & 1 == 1,
    })
}

/// Parses the number on the line that starts with `key`, in `status` and similar files. The kernel escapes newlines in
/// the name there, so a name cannot forge a line.
pub fn parse_status_number(text: &[u8], key: &str) -> Option<u64> {
    let value = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(key.as_bytes()))?;
    parse_number(split_words(value).find(|word| *word != b":")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_names_with_delimiters() {
        for name in ["a b", "x) R 1 (y", "two\nlines", ""] {
            let fields: Vec<_> = (4..=52).map(|field_number| field_number.to_string()).collect();
            let text = format!("12 ({name}) S {}\n", fields.join(" "));
            let expected = TaskStat {
                name: name.as_bytes(),
                is_runnable: false,
                is_exiting: false,
                start: STEP.multiply(22),
                cpu: 39,
                priority: Priority { nice: 19, is_kernel_thread: false },
            };
            assert_eq!(parse_stat(text.as_bytes()), Some(expected));
        }
    }
}
