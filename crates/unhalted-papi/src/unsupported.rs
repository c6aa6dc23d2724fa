//! The calls whose features unhalted lacks. Each returns the status that PAPI has for that.

use crate::call::{run_for_pointer, run_for_status};
use crate::handles::with_set;
use crate::status::{ENOCMP, ENOSUPP, fail};
use std::ffi::{c_int, c_longlong, c_uint, c_void};

type Pointer = *const c_void;

fn refuse_for_set(handle: c_int, feature: &str) -> c_int {
    run_for_status(|| with_set(handle, |_| fail!(ENOSUPP, "{feature} is not available")))
}

fn refuse_device_query() -> c_int {
    run_for_status(|| fail!(ENOCMP, "there is no sysdetect component"))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_write(handle: c_int, _values: Pointer) -> c_int {
    refuse_for_set(handle, "writing counters")
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_overflow(handle: c_int, _: c_int, _: c_int, _: c_int, _handler: Pointer) -> c_int {
    refuse_for_set(handle, "sampling on overflow")
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_overflow_event_index(handle: c_int, _: c_longlong, _: Pointer, _: Pointer) -> c_int {
    refuse_for_set(handle, "sampling on overflow")
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_profil(
    _buffer: Pointer,
    _size: c_uint,
    _offset: Pointer,
    _scale: c_uint,
    handle: c_int,
    _code: c_int,
    _threshold: c_int,
    _flags: c_int,
) -> c_int {
    refuse_for_set(handle, "profiling")
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_sprofil(_: Pointer, _: c_int, handle: c_int, _: c_int, _: c_int, _: c_int) -> c_int {
    refuse_for_set(handle, "profiling")
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_shared_lib_info() -> Option<&'static c_void> {
    run_for_pointer(|| fail!(ENOSUPP, "the list of shared libraries is not available"))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_enum_dev_type(_modifier: c_int, _handle: Pointer) -> c_int {
    refuse_device_query()
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_dev_type_attr(_handle: Pointer, _attribute: c_int, _value: Pointer) -> c_int {
    refuse_device_query()
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_dev_attr(_handle: Pointer, _id: c_int, _attribute: c_int, _value: Pointer) -> c_int {
    refuse_device_query()
}
