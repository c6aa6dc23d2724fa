//! Event sets.

use crate::call::{
    Failure, Status, check_capacity, read_c_string, require_pointer, run_guarded, to_c_string, write_values,
};
use crate::events::{EventInfo, EventStrings, write_event_info};
use library::{Error, EventSet};
use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use unhalted_sys::owner::Thread;

/// The tasks or CPUs whose events a set counts.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Target {
    /// The calling thread.
    UNHALTED_THREAD = 0,
    /// The process whose id is given, with its threads and descendants.
    UNHALTED_PROCESS = 1,
    /// Everything that runs on the CPU whose number is given.
    UNHALTED_CPU = 2,
    /// Everything that runs on any CPU.
    UNHALTED_ALL_CPUS = 3,
}

/// Events that are started, read and stopped together. A set belongs to the thread that created it.
pub struct Set {
    owner: Thread,
    events: Vec<EventStrings>,
    /// Only the owner thread borrows this, so only its signal handlers can find it borrowed.
    inner: RefCell<EventSet>,
    requires_all: AtomicBool,
}

/// Reads `inner`, which belongs to `set`, into `output`. That must be null or valid for writing `capacity` values.
#[inline]
unsafe fn read_values(set: &Set, inner: &mut EventSet, output: *mut i64, capacity: usize) -> Result<(), Failure> {
    let values = inner.values()?;
    // SAFETY: the caller guarantees the capacity.
    unsafe { write_values(values, output, capacity) }?;
    if set.requires_all.load(Relaxed)
        && let Some(index) = values.iter().position(Option::is_none)
    {
        return Err(Failure::not_counted(&set.events[index][0], c"it was never scheduled, or its counts were lost"));
    }
    Ok(())
}

#[inline]
fn with_set(set: Option<&Set>, action: impl FnOnce(&Set, &mut EventSet) -> Result<(), Failure>) -> Status {
    run_guarded(|| {
        let set = require_pointer(set, "set")?;
        if !set.owner.is_current() {
            return Err(Error::WrongThread.into());
        }
        let Ok(mut inner) = set.inner.try_borrow_mut() else {
            return Err(Error::Misuse("a signal handler has interrupted a call on this set").into());
        };
        action(set, &mut inner)
    })
}

/// Creates a set that counts `events` for the calling thread. `events` is a list such
/// as "task-clock,page-faults,instructions".
///
/// An event that this machine or user cannot count is not an error: its value is UNHALTED_UNKNOWN, and
/// unhalted_set_event_at() gives the reason. After a failure, *set is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unhalted_set_create(events: *const c_char, set: *mut *mut Set) -> Status {
    // SAFETY: the callee has the same requirements as this function.
    unsafe { unhalted_set_create_for(events, Target::UNHALTED_THREAD as c_int, 0, set) }
}

/// As unhalted_set_create(), for `target`, which is an unhalted_target. `id` is the pid or the CPU number, and is
/// ignored for other targets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unhalted_set_create_for(
    events: *const c_char,
    target: c_int,
    id: c_int,
    set: *mut *mut Set,
) -> Status {
    run_guarded(|| {
        require_pointer((!set.is_null()).then_some(()), "set")?;
        // SAFETY: `set` is valid for writing a pointer.
        unsafe { set.write(std::ptr::null_mut()) };
        let get_id =
            || u32::try_from(id).map_err(|_| Failure::bad_argument(format!("id {id} is not a process or CPU")));
        let targets =
            [Target::UNHALTED_THREAD, Target::UNHALTED_PROCESS, Target::UNHALTED_CPU, Target::UNHALTED_ALL_CPUS];
        let mut inner = EventSet::new(match targets.into_iter().find(|candidate| *candidate as c_int == target) {
            Some(Target::UNHALTED_THREAD) => library::Target::Thread,
            Some(Target::UNHALTED_PROCESS) => library::Target::Processes(vec![get_id()?]),
            Some(Target::UNHALTED_CPU) => library::Target::Cpus([get_id()?].into_iter().collect()),
            Some(Target::UNHALTED_ALL_CPUS) => library::Target::AllCpus,
            None => return Err(Failure::bad_argument(format!("{target} is not an unhalted_target"))),
        });
        // SAFETY: `events` is null or a C string.
        inner.add(unsafe { read_c_string(events, "events") }?)?;
        inner.open()?;
        let mut strings = Vec::new();
        for (index, event) in inner.events().iter().enumerate() {
            let reason = inner.why_unsupported(index).map(ToString::to_string).unwrap_or_default();
            strings.push([event.name(), &event.integer_unit(), &reason].map(to_c_string));
        }
        let created =
            Set { owner: Thread::current(), events: strings, inner: inner.into(), requires_all: false.into() };
        // SAFETY: `set` is valid for writing a pointer.
        unsafe { set.write(Box::into_raw(created.into())) };
        Ok(())
    })
}

/// Writes the number of events in `set` to `size`.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_set_size(set: Option<&Set>, size: Option<&mut usize>) -> Status {
    run_guarded(|| {
        let set = require_pointer(set, "set")?;
        *require_pointer(size, "size")? = set.events.len();
        Ok(())
    })
}

/// Writes the description of the event at `index` to `info`. The strings are valid as long as the set.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_set_event_at(set: Option<&Set>, index: usize, info: Option<&mut EventInfo>) -> Status {
    run_guarded(|| write_event_info(&require_pointer(set, "set")?.events, index, info))
}

/// Fails with UNHALTED_NOT_COUNTED if an event of `set` cannot be counted. From then on, a read or a stop that writes
/// UNHALTED_UNKNOWN also returns that status.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_set_require_all(set: Option<&Set>) -> Status {
    run_guarded(|| {
        let set = require_pointer(set, "set")?;
        set.requires_all.store(true, Relaxed);
        match set.events.iter().find(|[_, _, reason]| !reason.is_empty()) {
            Some([name, _, reason]) => Err(Failure::not_counted(name, reason)),
            None => Ok(()),
        }
    })
}

/// Starts counting from zero.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_start(set: Option<&Set>) -> Status {
    with_set(set, |_, inner| Ok(inner.start()?))
}

/// Writes each event's count since the start or the last reset to `values`, whose length is `room`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unhalted_read(set: Option<&Set>, values: *mut i64, room: usize) -> Status {
    // SAFETY: `values` is null or valid for writing `room` values.
    with_set(set, |set, inner| unsafe { read_values(set, inner, values, room) })
}

/// Resets the counts to zero, and continues counting.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_reset(set: Option<&Set>) -> Status {
    with_set(set, |_, inner| Ok(inner.reset()?))
}

/// Stops counting, and writes the counts as unhalted_read() does. If `room` is 0, `values` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unhalted_stop(set: Option<&Set>, values: *mut i64, room: usize) -> Status {
    with_set(set, |set, inner| {
        if room == 0 {
            return Ok(inner.stop().map(drop)?);
        }
        check_capacity(values, room, set.events.len())?;
        inner.stop()?;
        // SAFETY: `values` is valid for writing `room` values.
        unsafe { read_values(set, inner, values, room) }
    })
}

/// Frees *set, running or not, and sets it to null. Any thread may call this once the owner no longer uses the set, and
/// so may a forked child. If *set is already null, nothing happens.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_set_destroy(set: Option<&mut Option<Box<Set>>>) -> Status {
    run_guarded(|| require_pointer(set, "set").map(|set| *set = None))
}
