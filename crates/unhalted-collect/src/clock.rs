//! The clocks of a recording.

use std::time::UNIX_EPOCH;
use unhalted_model::{Nanos, Timestamp};
use unhalted_sys::monotonic_ns;

/// Returns the current time on `CLOCK_MONOTONIC`.
#[inline]
pub fn read_monotonic_clock() -> Timestamp {
    Timestamp(monotonic_ns())
}

/// Returns Unix time less monotonic time, in nanoseconds.
pub fn read_unix_offset() -> i64 {
    // Of three attempts, the quickest is the one that was least likely preempted.
    let read_with_duration = || {
        let before_ns = monotonic_ns();
        let unix_time = Nanos::from(UNIX_EPOCH.elapsed().unwrap_or_default());
        let after_ns = monotonic_ns();
        (after_ns - before_ns, unix_time.0.wrapping_sub(before_ns.midpoint(after_ns)) as i64)
    };
    read_with_duration().min(read_with_duration()).min(read_with_duration()).1
}

/// Returns the CPU time of this process.
pub fn read_own_cpu_time() -> Nanos {
    unhalted_sys::read_process_cpu_time(std::process::id()).unwrap_or_default().into()
}
