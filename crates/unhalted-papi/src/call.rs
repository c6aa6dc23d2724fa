//! The FFI boundary of every call: checks pointers, catches panics, and reports failures.

use crate::status::{Cause, EBUG, EINVAL, Failure, OK, Result, fail, get_message};
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const QUIET: c_int = 0;
const PRINT_AND_EXIT: c_int = 2;

/// `PAPI_debug_option_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DebugOption {
    pub level: c_int,
    /// If set, it is called instead of printing or exiting, and its result becomes the status.
    pub handler: Option<extern "C" fn(c_int) -> c_int>,
}

static DEBUG_OPTION: Mutex<DebugOption> = Mutex::new(DebugOption { level: QUIET, handler: None });

thread_local! {
    static LAST_FAILURE: RefCell<Option<Box<Cause>>> = const { RefCell::new(None) };
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the result of `body`, or the status of its failure.
#[inline]
pub fn run_for_value(body: impl FnOnce() -> Result<c_int>) -> c_int {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => value,
        Ok(Err(failure)) => report_failure(failure),
        Err(_) => report_failure(Failure::new(EBUG, "the panic message is on standard error")),
    }
}

#[inline]
pub fn run_for_status(body: impl FnOnce() -> Result<()>) -> c_int {
    run_for_value(|| body().map(|()| OK))
}

/// Returns the result of `body`, or null after a failure.
pub fn run_for_pointer<T: 'static>(body: impl FnOnce() -> Result<&'static T>) -> Option<&'static T> {
    let mut pointer = None;
    run_for_status(|| body().map(|value| pointer = Some(value)));
    pointer
}

#[cold]
fn report_failure(Failure(cause): Failure) -> c_int {
    let Cause { status, os_error, .. } = *cause;
    // This fails only in an exiting thread, or in a signal handler that has interrupted a report.
    let _ = LAST_FAILURE.try_with(|last| last.try_borrow_mut().map(|mut last| *last = Some(cause)).is_ok());
    // A signal handler must not wait for the lock.
    let option = DEBUG_OPTION.try_lock().map(|option| *option);
    match option {
        Err(_) | Ok(DebugOption { level: QUIET, .. }) => {}
        Ok(DebugOption { handler: Some(handler), .. }) => return handler(status),
        Ok(DebugOption { level, .. }) => {
            print_last_failure("PAPI");
            if level == PRINT_AND_EXIT {
                std::process::exit(-status);
            }
        }
    }
    if let Some(os_error) = os_error {
        // SAFETY: this is the address of the calling thread's `errno`.
        unsafe { *libc::__errno_location() = os_error };
    }
    status
}

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn print_message(message: &str) {
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

fn print_last_failure(prefix: &str) {
    let format_cause =
        |last: &RefCell<Option<Box<Cause>>>| last.try_borrow().ok()?.as_ref().map(|c| (c.status, c.message.clone()));
    let (status, detail) = LAST_FAILURE.try_with(format_cause).ok().flatten().unwrap_or_default();
    let summary = get_message(status).unwrap_or_default().to_string_lossy();
    let parts: Vec<_> = [prefix, &summary, &detail].into_iter().filter(|part| !part.is_empty()).collect();
    print_message(&parts.join(": "));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_perror(prefix: *const c_char) {
    // SAFETY: `prefix` is null or a C string.
    print_last_failure(unsafe { read_c_string(prefix, "prefix") }.unwrap_or_default());
}

pub fn get_debug_option() -> DebugOption {
    *lock(&DEBUG_OPTION)
}

pub fn set_debug_option(option: DebugOption) -> Result<()> {
    if !(QUIET..=PRINT_AND_EXIT).contains(&option.level) {
        fail!(EINVAL, "{} is not a debug level", option.level);
    }
    *lock(&DEBUG_OPTION) = option;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_debug(level: c_int) -> c_int {
    run_for_status(|| set_debug_option(DebugOption { level, ..get_debug_option() }))
}

#[inline]
pub fn require_pointer<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Failure::new(EINVAL, format_args!("{name} is null")))
}

/// Borrows the parameter `name` as a string. `pointer` must be null, or a C string that outlives the result.
pub unsafe fn read_c_string<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller guarantees that `pointer` is a C string.
    let text = require_pointer((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }), name)?;
    text.to_str().map_err(|_| Failure::new(EINVAL, format_args!("{name} is not UTF-8")))
}

/// Borrows the parameter `name` as an array. `pointer` must be null, or valid for `length` elements.
#[inline]
pub unsafe fn borrow_array<'a, T>(pointer: *mut T, length: usize, name: &str) -> Result<&'a mut [T]> {
    // SAFETY: the caller guarantees the length.
    require_pointer((!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts_mut(pointer, length) }), name)
}

/// Copies as many of `items` as fit into `output`, which must be null or valid for `*count` elements, and stores their
/// number in `count`. If `output` is null or `*count` is 0, stores the number of all items.
pub unsafe fn write_list<T: Copy>(items: &[T], output: *mut T, count: &mut c_int) -> Result<()> {
    let Ok(capacity) = usize::try_from(*count) else { fail!(EINVAL, "count is {count}") };
    let mut length = items.len();
    if !output.is_null() && capacity > 0 {
        length = length.min(capacity);
        // SAFETY: `output` is valid for `capacity` elements.
        unsafe { output.copy_from(items.as_ptr(), length) };
    }
    *count = length as c_int;
    Ok(())
}

/// Returns `text` as a C string of `N` bytes, truncated if necessary.
pub fn to_c_array<const N: usize>(text: &str) -> [u8; N] {
    let mut array = [0; N];
    let length = text.floor_char_boundary(N - 1);
    array[..length].copy_from_slice(&text.as_bytes()[..length]);
    array
}
