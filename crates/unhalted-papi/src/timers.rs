//! Wall time and the calling thread's CPU time.

use crate::hardware::get_max_mhz;
use rustix::time::{ClockId, clock_gettime};
use std::ffi::c_longlong;

#[inline]
pub fn read_clock_ns(clock: ClockId) -> c_longlong {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[inline]
pub fn read_real_cycles() -> c_longlong {
    unhalted_sys::cpu::read_reference_counter() as c_longlong
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_real_cyc() -> c_longlong {
    read_real_cycles()
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_real_nsec() -> c_longlong {
    read_clock_ns(ClockId::Realtime)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_real_usec() -> c_longlong {
    read_clock_ns(ClockId::Realtime) / 1_000
}

/// As in PAPI, this is the CPU time at the maximum frequency, and not a count.
#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_virt_cyc() -> c_longlong {
    (i128::from(get_max_mhz()) * i128::from(read_clock_ns(ClockId::ThreadCPUTime)) / 1_000) as c_longlong
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_virt_nsec() -> c_longlong {
    read_clock_ns(ClockId::ThreadCPUTime)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_virt_usec() -> c_longlong {
    read_clock_ns(ClockId::ThreadCPUTime) / 1_000
}
