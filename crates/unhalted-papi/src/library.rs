//! Initialization and shutdown.

use crate::call::{run_for_status, run_for_value};
use crate::status::{EINVAL, ENOINIT, Result, fail};
use crate::{components, handles, options, threads};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// `PAPI_VER_CURRENT`.
pub const VERSION: c_int = 7 << 24;
const LOW_LEVEL_INITED: c_int = 1;
const THREAD_LEVEL_INITED: c_int = 4;

static IS_INITIALIZED: AtomicBool = AtomicBool::new(false);

pub fn is_initialized() -> bool {
    IS_INITIALIZED.load(SeqCst)
}

pub fn require_init() -> Result<()> {
    if !is_initialized() {
        fail!(ENOINIT, "call PAPI_library_init first");
    }
    Ok(())
}

pub fn init_library() {
    if !IS_INITIALIZED.swap(true, SeqCst) {
        threads::register_thread();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_library_init(version: c_int) -> c_int {
    run_for_value(|| {
        if version != VERSION {
            fail!(EINVAL, "version is {version:#x}, but this library implements {VERSION:#x}");
        }
        init_library();
        Ok(VERSION)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_is_initialized() -> c_int {
    match is_initialized() {
        false => 0,
        true if threads::has_id_function() => LOW_LEVEL_INITED | THREAD_LEVEL_INITED,
        true => LOW_LEVEL_INITED,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_shutdown() {
    run_for_status(|| {
        IS_INITIALIZED.store(false, SeqCst);
        handles::remove_all_sets();
        threads::clear_registry();
        options::reset_defaults();
        components::enable_all();
        Ok(())
    });
}
