//! The resource limits of this process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft `RLIMIT_NOFILE` to the hard limit, because each CPU needs several descriptors.
/// Returns the original limit.
pub fn raise_open_files() -> Rlimit {
    let original = getrlimit(Resource::Nofile);
    // A failure is reported later, by the call that runs out of descriptors.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
    original
}
