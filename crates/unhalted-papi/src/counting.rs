//! The calls that start, read and stop an event set.

use crate::call::{borrow_array, require_pointer, run_for_status};
use crate::handles::with_set;
use crate::set::Set;
use crate::status::{ECLOST, Result, fail};
use crate::timers::read_real_cycles;
use std::ffi::{c_int, c_longlong};

/// What is stored for an unknown count, beside the status [`ECLOST`].
const UNKNOWN: c_longlong = -1;

/// `values` must be null, or valid for one element for each event of `set`.
#[inline]
unsafe fn borrow_values<'a>(set: &Set, values: *mut c_longlong) -> Result<&'a mut [c_longlong]> {
    set.require_component()?;
    // SAFETY: the caller guarantees the length.
    unsafe { borrow_array(values, set.get_codes().len(), "values") }
}

#[inline]
fn check_known(counts: &[Option<u64>]) -> Result<()> {
    if let Some(index) = counts.iter().position(Option::is_none) {
        fail!(ECLOST, "the event at index {index} was off the PMU, or only the thread that it counts can read it");
    }
    Ok(())
}

#[inline]
pub fn write_counts(counts: &[Option<u64>], values: &mut [c_longlong]) -> Result<()> {
    for (value, count) in values.iter_mut().zip(counts) {
        *value = count.map_or(UNKNOWN, |count| count as c_longlong);
    }
    check_known(counts)
}

/// `values` must be null, or valid for one element for each event.
#[inline]
unsafe fn read_set(handle: c_int, values: *mut c_longlong) -> Result<()> {
    with_set(handle, |set| {
        // SAFETY: the caller guarantees the length.
        let values = unsafe { borrow_values(set, values) }?;
        write_counts(set.read()?, values)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_start(handle: c_int) -> c_int {
    run_for_status(|| with_set(handle, Set::start))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_read(handle: c_int, values: *mut c_longlong) -> c_int {
    // SAFETY: `values` is null or has one element for each event.
    run_for_status(|| unsafe { read_set(handle, values) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_read_ts(
    handle: c_int,
    values: *mut c_longlong,
    cycles: Option<&mut c_longlong>,
) -> c_int {
    run_for_status(|| {
        let cycles = require_pointer(cycles, "cycles")?;
        // SAFETY: `values` is null or has one element for each event.
        let result = unsafe { read_set(handle, values) };
        *cycles = read_real_cycles();
        result
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_accum(handle: c_int, values: *mut c_longlong) -> c_int {
    run_for_status(|| {
        with_set(handle, |set| {
            // SAFETY: `values` is null or has one element for each event.
            let values = unsafe { borrow_values(set, values) }?;
            set.read_and_reset(|counts| {
                for (value, count) in values.iter_mut().zip(counts) {
                    *value = count.map_or(*value, |count| value.wrapping_add_unsigned(count));
                }
                check_known(counts)
            })
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_reset(handle: c_int) -> c_int {
    run_for_status(|| {
        with_set(handle, |set| {
            set.require_component()?;
            set.read_and_reset(|_| Ok(()))
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_stop(handle: c_int, values: *mut c_longlong) -> c_int {
    run_for_status(|| {
        with_set(handle, |set| {
            if values.is_null() {
                return set.stop().map(drop);
            }
            // SAFETY: `values` has one element for each event.
            let values = unsafe { borrow_values(set, values) }?;
            write_counts(set.stop()?, values)
        })
    })
}
