//! Named regions.

use crate::call::{Failure, Status, read_c_string, require_pointer, run_guarded, write_values};
use std::ffi::c_char;

/// Counts events in named, nestable regions of code. Any number of threads may use it at once.
pub struct Regions(library::Regions);

/// Creates regions that count `events`, a list as for unhalted_set_create(). After a failure, *regions is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unhalted_regions_create(events: *const c_char, regions: *mut *mut Regions) -> Status {
    run_guarded(|| {
        require_pointer((!regions.is_null()).then_some(()), "regions")?;
        // SAFETY: `regions` is valid for writing a pointer.
        unsafe { regions.write(std::ptr::null_mut()) };
        // SAFETY: `events` is null or a C string.
        let inner = library::Regions::new(unsafe { read_c_string(events, "events") }?)?;
        // SAFETY: `regions` is valid for writing a pointer.
        unsafe { regions.write(Box::into_raw(Regions(inner).into())) };
        Ok(())
    })
}

/// Begins the region `name`, nested in this thread's innermost open region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unhalted_region_begin(regions: Option<&Regions>, name: *const c_char) -> Status {
    // SAFETY: `name` is null or a C string.
    run_guarded(|| Ok(require_pointer(regions, "regions")?.0.begin(unsafe { read_c_string(name, "name") }?)?))
}

/// Ends this thread's innermost open region, which must be called `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unhalted_region_end(regions: Option<&Regions>, name: *const c_char) -> Status {
    // SAFETY: `name` is null or a C string.
    run_guarded(|| Ok(require_pointer(regions, "regions")?.0.end(unsafe { read_c_string(name, "name") }?)?))
}

/// Writes the totals of the region at `path`, such as "solve/step", to `values`, whose length is `room`. `thread` is a
/// thread id as gettid() returns it, or 0 for the sum over all threads. `calls` receives the number of completed calls,
/// and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unhalted_region_total(
    regions: Option<&Regions>,
    path: *const c_char,
    thread: u32,
    values: *mut i64,
    room: usize,
    calls: Option<&mut u64>,
) -> Status {
    run_guarded(|| {
        let summary = require_pointer(regions, "regions")?.0.summary()?;
        // SAFETY: `path` is null or a C string.
        let path = unsafe { read_c_string(path, "path") }?;
        let total = match thread {
            0 => summary.total(path),
            _ => summary.by_thread.iter().rfind(|total| total.thread == Some(thread) && total.path.join("/") == path),
        };
        let total = total.ok_or_else(|| Failure::bad_argument(format!("no region {path:?} has begun")))?;
        if let Some(calls) = calls {
            *calls = total.calls;
        }
        // SAFETY: `values` is null or valid for writing `room` values.
        unsafe { write_values(&total.values, values, room) }
    })
}

/// Writes a table of all regions to the file descriptor `fd`, such as 2 for standard error.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_regions_print(regions: Option<&Regions>, fd: std::ffi::c_int) -> Status {
    use std::{io::Write, mem::ManuallyDrop, os::fd::FromRawFd};
    run_guarded(|| {
        let table = require_pointer(regions, "regions")?.0.summary()?.to_string();
        if fd < 0 {
            return Err(Failure::bad_argument(format!("{fd} is not a file descriptor")));
        }
        // SAFETY: `fd` is only borrowed for the write, which fails if it is not open.
        let mut file = ManuallyDrop::new(unsafe { std::fs::File::from_raw_fd(fd) });
        Ok(file
            .write_all(table.as_bytes())
            .map_err(|error| library::Error::System { call: "writing the summary", error })?)
    })
}

/// Frees *regions, which no thread may be using, and sets it to null. If it is already null, nothing happens.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_regions_destroy(regions: Option<&mut Option<Box<Regions>>>) -> Status {
    run_guarded(|| require_pointer(regions, "regions").map(|regions| *regions = None))
}
