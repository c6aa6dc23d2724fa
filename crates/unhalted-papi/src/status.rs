//! PAPI's statuses, and the status of each of the library's errors.

use std::ffi::{CStr, c_char, c_int};
use unhalted::Error;

pub const OK: c_int = 0;
pub const EINVAL: c_int = -1;
pub const ENOMEM: c_int = -2;
pub const ESYS: c_int = -3;
pub const ECMP: c_int = -4;
pub const ECLOST: c_int = -5;
pub const EBUG: c_int = -6;
pub const ENOEVNT: c_int = -7;
pub const ECNFLCT: c_int = -8;
pub const ENOTRUN: c_int = -9;
pub const EISRUN: c_int = -10;
pub const ENOEVST: c_int = -11;
pub const ENOTPRESET: c_int = -12;
pub const EMISC: c_int = -14;
pub const EPERM: c_int = -15;
pub const ENOINIT: c_int = -16;
pub const ENOCMP: c_int = -17;
pub const ENOSUPP: c_int = -18;
pub const ECOUNT: c_int = -23;
pub const ECMP_DISABLED: c_int = -25;

/// Indexed by the negated status.
const MESSAGES: [&CStr; 28] = [
    c"Success",
    c"An argument is invalid",
    c"Memory or handles are exhausted",
    c"A system call failed",
    c"The component cannot do this",
    c"A count is unknown, because its event was not counted for the whole time",
    c"An internal error occurred in unhalted",
    c"The event is unknown, or this machine cannot count it",
    c"The event cannot be counted together with the others in its set",
    c"The event set is stopped",
    c"An event set is running",
    c"The handle is not an event set",
    c"The code is not a preset",
    c"This machine has no hardware counters",
    c"The call is invalid in the current state",
    c"This user may not count the event",
    c"PAPI_library_init has not been called",
    c"The component does not exist, or the event set has none yet",
    c"unhalted does not support this",
    c"This is not implemented",
    c"A buffer is too small",
    c"The operation is invalid in the event set's domain",
    c"An event's attributes are invalid",
    c"There are too many events",
    c"These features cannot be combined",
    c"The event's component is disabled",
    c"The component has not been initialized yet",
    c"The event needs more than one pass",
];

pub fn get_message(status: c_int) -> Option<&'static CStr> {
    MESSAGES.get(usize::try_from(status.checked_neg()?).ok()?).copied()
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_strerror(status: c_int) -> *const c_char {
    get_message(status).map_or(std::ptr::null(), CStr::as_ptr)
}

pub struct Cause {
    pub status: c_int,
    pub message: String,
    /// The `errno` that accompanies [`ESYS`].
    pub os_error: Option<c_int>,
}

/// It is boxed, so that a successful result stays small.
pub struct Failure(pub Box<Cause>);

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn new(status: c_int, message: impl ToString) -> Self {
        Self(Box::new(Cause { status, message: message.to_string(), os_error: None }))
    }

    #[cold]
    pub fn from_os_error(os_error: c_int, message: impl ToString) -> Self {
        Self(Box::new(Cause { status: ESYS, message: message.to_string(), os_error: Some(os_error) }))
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        match &error {
            Error::Misuse(_) | Error::WrongThread | Error::AfterFork => Self::new(EINVAL, error),
            _ if error.is_bad_input() => Self::new(EINVAL, error),
            Error::OutOfFiles => Self::from_os_error(libc::EMFILE, error),
            Error::System { error: cause, .. } | Error::Read { error: cause, .. } => {
                Self::from_os_error(cause.raw_os_error().unwrap_or(libc::EIO), error)
            }
            _ => Self::from_os_error(libc::EIO, error),
        }
    }
}

/// Returns a failure from the enclosing function, with a formatted message.
macro_rules! fail {
    ($status:expr, $($message:tt)+) => {
        return Err($crate::status::Failure::new($status, format_args!($($message)+)))
    };
}
pub(crate) use fail;
