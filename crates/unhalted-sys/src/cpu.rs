//! Operations that need specific instructions: a loop of known length, and the reference clock frequency.

use std::arch::asm;

/// Executes exactly `2 * iteration_count` instructions, plus a few for the call. `iteration_count` must not be zero.
pub fn counted_loop(iteration_count: u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the loop touches only its own register and the flags.
    unsafe {
        asm!("2:", "dec {n}", "jnz 2b", n = inout(reg) iteration_count => _, options(nomem, nostack));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the loop touches only its own register and the flags.
    unsafe {
        asm!("2:", "subs {n}, {n}, #1", "b.ne 2b", n = inout(reg) iteration_count => _, options(nomem, nostack));
    }
}

/// Measures the frequency of the time stamp counter over 5 ms.
#[cfg(target_arch = "x86_64")]
pub fn reference_hz() -> u64 {
    /// Returns a TSC value and the monotonic time of the same moment.
    fn read_clock_pair() -> (u64, u64) {
        // The shortest of several attempts, so that preemption between the two clocks has no effect.
        let attempts = (0..8).map(|_| (read_reference_counter(), crate::monotonic_ns(), read_reference_counter()));
        let (before, time_ns, after) =
            attempts.min_by_key(|(before, _, after)| after.wrapping_sub(*before)).unwrap_or_default();
        (before.midpoint(after), time_ns)
    }

    let (start_tsc, start_ns) = read_clock_pair();
    std::thread::sleep(std::time::Duration::from_millis(5));
    let (end_tsc, end_ns) = read_clock_pair();
    (u128::from(end_tsc.wrapping_sub(start_tsc)) * 1_000_000_000 / u128::from(end_ns - start_ns)) as u64
}

/// Reads the frequency of the architectural timer.
#[cfg(target_arch = "aarch64")]
pub fn reference_hz() -> u64 {
    let hertz;
    // SAFETY: Linux lets any process read this register.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack)) };
    hertz
}

/// Reads the counter whose frequency is [`reference_hz`].
#[inline]
pub fn read_reference_counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
    unsafe {
        std::arch::x86_64::_rdtsc()
    }
    #[cfg(target_arch = "aarch64")]
    {
        let count;
        // SAFETY: Linux lets any process read this register.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nomem, nostack)) };
        count
    }
}
