//! This process's PID and time namespaces, in which pids and clocks differ from those in the kernel's records.

use crate::Root;
pub use unhalted_sys::namespace::{get_own_inode, is_in_initial};

/// Returns whether the procfs under `root` belongs to this process's PID namespace.
pub fn shares_our_pids(root: &Root) -> bool {
    root.join("proc/self").read_link().is_ok_and(|link| link.as_os_str() == std::process::id().to_string().as_str())
}

/// Returns the time namespace's offset of `CLOCK_MONOTONIC`, in nanoseconds.
pub fn read_monotonic_offset() -> i64 {
    read_clock_offset("monotonic").unwrap_or(0)
}

/// Returns the time namespace's offset of `CLOCK_BOOTTIME`, in nanoseconds.
pub fn get_boottime_offset() -> i64 {
    read_clock_offset("boottime").unwrap_or(0)
}

fn read_clock_offset(clock: &str) -> Option<i64> {
    let text = Root::default().read_text("proc/self/timens_offsets")?;
    let mut values = text.lines().find_map(|line| line.strip_prefix(clock))?.split_whitespace();
    let seconds: i64 = values.next()?.parse().ok()?;
    let nanoseconds: i64 = values.next()?.parse().ok()?;
    Some(seconds * 1_000_000_000 + nanoseconds)
}
