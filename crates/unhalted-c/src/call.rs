//! The FFI boundary of every call: checks pointers, catches panics, and stores the error message.

use crate::UNHALTED_UNKNOWN;
use library::Error;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The result of a call.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Status {
    UNHALTED_OK = 0,
    /// A null pointer, an unknown name, a CPU or process that does not exist, or an array that is too small.
    UNHALTED_BAD_ARGUMENT = -1,
    /// The call is invalid in the current state, such as a second start.
    UNHALTED_BAD_STATE = -2,
    /// The set belongs to another thread.
    UNHALTED_WRONG_THREAD = -3,
    /// The object was created before a fork. The child must create its own.
    UNHALTED_AFTER_FORK = -4,
    /// A system call failed or was denied.
    UNHALTED_SYSTEM_ERROR = -5,
    /// A bug in unhalted.
    UNHALTED_INTERNAL_ERROR = -6,
    /// An event has no value. Only unhalted_set_require_all() and the later reads of its set return this.
    UNHALTED_NOT_COUNTED = -7,
}

use Status::*;

/// A status and its message. It is boxed, so that a successful result is one word.
pub struct Failure(Box<(Status, String)>);

impl Failure {
    #[cold]
    pub fn bad_argument(message: impl Into<String>) -> Self {
        Self(Box::new((UNHALTED_BAD_ARGUMENT, message.into())))
    }

    #[cold]
    pub fn not_counted(event: &CStr, reason: &CStr) -> Self {
        let message = format!("{} was not counted: {}", event.to_string_lossy(), reason.to_string_lossy());
        Self(Box::new((UNHALTED_NOT_COUNTED, message)))
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Misuse(_) => UNHALTED_BAD_STATE,
            Error::WrongThread => UNHALTED_WRONG_THREAD,
            Error::AfterFork => UNHALTED_AFTER_FORK,
            _ if error.is_bad_input() => UNHALTED_BAD_ARGUMENT,
            _ => UNHALTED_SYSTEM_ERROR,
        };
        Self(Box::new((status, error.to_string())))
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub fn to_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

#[inline]
pub fn run_guarded(body: impl FnOnce() -> Result<(), Failure>) -> Status {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return UNHALTED_OK,
        Ok(Err(failure)) => *failure.0,
        Err(_) => {
            (UNHALTED_INTERNAL_ERROR, "internal error in unhalted; the panic message is on standard error".into())
        }
    };
    // This fails only in an exiting thread, whose thread-local storage is gone.
    let _ = LAST_ERROR.try_with(|last| last.replace(to_c_string(&message)));
    status
}

#[inline]
pub fn require_pointer<T>(pointer: Option<T>, name: &str) -> Result<T, Failure> {
    pointer.ok_or_else(|| Failure::bad_argument(format!("{name} is null")))
}

/// Borrows the parameter `name` as a string. `pointer` must be null, or a C string that outlives the result.
pub unsafe fn read_c_string<'a>(pointer: *const c_char, name: &str) -> Result<&'a str, Failure> {
    // SAFETY: the caller guarantees that `pointer` is a C string.
    let text = require_pointer((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }), name)?;
    text.to_str().map_err(|_| Failure::bad_argument(format!("{name} is not UTF-8")))
}

#[inline]
pub fn check_capacity(output: *mut i64, capacity: usize, event_count: usize) -> Result<(), Failure> {
    require_pointer((!output.is_null()).then_some(()), "values")?;
    if capacity < event_count {
        return Err(Failure::bad_argument(format!("room is {capacity}, but values must hold {event_count} events")));
    }
    Ok(())
}

/// Copies `values` to `output`, which must be null or valid for writing `capacity` values.
#[inline]
pub unsafe fn write_values(values: &[Option<u64>], output: *mut i64, capacity: usize) -> Result<(), Failure> {
    check_capacity(output, capacity, values.len())?;
    for (index, value) in values.iter().enumerate() {
        // SAFETY: the index is below `capacity`.
        unsafe { output.add(index).write(value.map_or(UNHALTED_UNKNOWN, |value| value.min(i64::MAX as u64) as i64)) };
    }
    Ok(())
}

/// Returns a generic description of `status`. The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_status_message(status: c_int) -> *const c_char {
    let messages = [
        c"success",
        c"bad argument",
        c"invalid call for the current state",
        c"used from the wrong thread",
        c"used after a fork",
        c"system error",
        c"internal error in unhalted",
        c"an event was not counted",
    ];
    let message = status.checked_neg().and_then(|index| messages.get(usize::try_from(index).ok()?));
    message.unwrap_or(&c"unknown status").as_ptr()
}

/// Returns the message of this thread's last failed call. The string is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns the library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
