//! Safe wrappers around the kernel interfaces that need unsafe code.
//!
//! This crate holds no policy and has no stable interface. Use the `unhalted` crate.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("unhalted runs on Linux, on x86-64 and arm64");

pub mod affinity;
pub mod bpf;
pub mod cpu;
pub mod flop_kernels;
mod mapping;
pub mod namespace;
pub mod owner;
pub mod perf;
pub mod process;
pub mod signals;

use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;

/// Returns `CLOCK_MONOTONIC` in nanoseconds: the clock of every record.
#[inline]
pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Returns `CLOCK_BOOTTIME` in nanoseconds: the clock of a task's start time.
pub fn get_boottime_ns() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Reads the CPU time of all threads of process `pid`, including exited ones. This needs no privileges.
pub fn read_process_cpu_time(pid: u32) -> Option<Duration> {
    // What clock_getcpuclockid(3) returns, without its extra system call.
    const SCHEDULER_CLOCK: libc::clockid_t = 2;
    // Anything else would wrap around to another process, and 0 means the caller.
    const VALID_PIDS: std::ops::Range<u32> = 1..1 << 22;
    if !VALID_PIDS.contains(&pid) {
        return None;
    }
    let clock = (!(pid as libc::clockid_t) << 3) | SCHEDULER_CLOCK;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing the result.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
