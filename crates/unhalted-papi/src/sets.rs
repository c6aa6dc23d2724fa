//! The calls that create event sets and change their events.

use crate::call::{borrow_array, read_c_string, require_pointer, run_for_status, run_for_value, write_list};
use crate::codes::Code;
use crate::components::Component;
use crate::handles::{insert_set, remove_set, with_set};
use crate::library::require_init;
use crate::set::Set;
use crate::status::{EINVAL, OK, Result, fail};
use crate::threads::register_thread;
use std::ffi::{c_char, c_int};

/// `PAPI_NULL`.
const NULL_HANDLE: c_int = -1;
const STOPPED: c_int = 0x1;
const RUNNING: c_int = 0x2;
const MULTIPLEXING: c_int = 0x40;
const ATTACHED: c_int = 0x80;
const CPU_ATTACHED: c_int = 0x100;

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_create_eventset(handle: Option<&mut c_int>) -> c_int {
    run_for_status(|| {
        require_init()?;
        let handle = require_pointer(handle, "set")?;
        if *handle != NULL_HANDLE {
            fail!(EINVAL, "*set is {handle}, but must be PAPI_NULL");
        }
        register_thread();
        *handle = insert_set()?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_cleanup_eventset(handle: c_int) -> c_int {
    run_for_status(|| with_set(handle, |set| set.require_stopped().map(|()| *set = Set::default())))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_destroy_eventset(handle: Option<&mut c_int>) -> c_int {
    run_for_status(|| {
        let handle = require_pointer(handle, "set")?;
        remove_set(*handle, |set| {
            set.require_stopped()?;
            if !set.get_codes().is_empty() {
                fail!(EINVAL, "the event set has events; call PAPI_cleanup_eventset first");
            }
            Ok(())
        })?;
        *handle = NULL_HANDLE;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_assign_eventset_component(handle: c_int, component: c_int) -> c_int {
    run_for_status(|| with_set(handle, |set| set.assign_component(Component::from_index(component)?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_eventset_component(handle: c_int) -> c_int {
    run_for_value(|| with_set(handle, |set| Ok(set.require_component()? as c_int)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_state(handle: c_int, state: Option<&mut c_int>) -> c_int {
    run_for_status(|| {
        let state = require_pointer(state, "state")?;
        with_set(handle, |set| {
            let options = set.get_options();
            let bits = [
                (STOPPED, !set.is_running()),
                (RUNNING, set.is_running()),
                (MULTIPLEXING, options.is_multiplexed),
                (ATTACHED, options.tid.is_some()),
                (CPU_ATTACHED, options.attached_cpu.is_some()),
            ];
            *state = bits.into_iter().filter_map(|(bit, is_set)| is_set.then_some(bit)).sum();
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_events(handle: c_int) -> c_int {
    run_for_value(|| with_set(handle, |set| Ok(set.get_codes().len() as c_int)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_list_events(handle: c_int, codes: *mut c_int, count: Option<&mut c_int>) -> c_int {
    run_for_status(|| {
        let count = require_pointer(count, "count")?;
        let listed: Vec<_> = with_set(handle, |set| Ok(set.get_codes().iter().map(|code| code.to_int()).collect()))?;
        // SAFETY: `codes` is null or valid for `*count` elements.
        unsafe { write_list(&listed, codes, count) }
    })
}

/// [`Set::add_event`] or [`Set::remove_event`].
type Change = fn(&mut Set, Code) -> Result<()>;

fn change_by_code(handle: c_int, code: c_int, change: Change) -> Result<()> {
    with_set(handle, |set| {
        set.require_stopped()?;
        change(set, Code::from_int(code)?)
    })
}

/// `name` must be null or a C string.
unsafe fn change_by_name(handle: c_int, name: *const c_char, change: Change) -> c_int {
    run_for_status(|| {
        // SAFETY: the caller guarantees that.
        let code = Code::from_name(unsafe { read_c_string(name, "name") }?)?;
        with_set(handle, |set| change(set, code))
    })
}

/// `codes` must be null or valid for `count` elements.
unsafe fn change_by_codes(handle: c_int, codes: *mut c_int, count: c_int, change: Change) -> c_int {
    run_for_value(|| {
        if count <= 0 {
            fail!(EINVAL, "count is {count}");
        }
        // SAFETY: the caller guarantees the length.
        for (index, code) in (0..).zip(unsafe { borrow_array(codes, count as usize, "codes") }?) {
            if let Err(failure) = change_by_code(handle, *code, change) {
                return if index == 0 { Err(failure) } else { Ok(index) };
            }
        }
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_add_event(handle: c_int, code: c_int) -> c_int {
    run_for_status(|| change_by_code(handle, code, Set::add_event))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_remove_event(handle: c_int, code: c_int) -> c_int {
    run_for_status(|| change_by_code(handle, code, Set::remove_event))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_add_named_event(handle: c_int, name: *const c_char) -> c_int {
    // SAFETY: `name` is null or a C string.
    unsafe { change_by_name(handle, name, Set::add_event) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_remove_named_event(handle: c_int, name: *const c_char) -> c_int {
    // SAFETY: `name` is null or a C string.
    unsafe { change_by_name(handle, name, Set::remove_event) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_add_events(handle: c_int, codes: *mut c_int, count: c_int) -> c_int {
    // SAFETY: `codes` is null or valid for `count` elements.
    unsafe { change_by_codes(handle, codes, count, Set::add_event) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_remove_events(handle: c_int, codes: *mut c_int, count: c_int) -> c_int {
    // SAFETY: `codes` is null or valid for `count` elements.
    unsafe { change_by_codes(handle, codes, count, Set::remove_event) }
}
