//! The registry of threads, with their ids and stored pointers, and the user's locks. Counting needs none of these.

use crate::call::{lock, require_pointer, run_for_status, write_list};
use crate::library::require_init;
use crate::status::{EINVAL, EMISC, Result, fail};
use std::ffi::{c_int, c_ulong};
use std::sync::{Condvar, Mutex, PoisonError};
use unhalted_sys::owner::Thread;

const TAG_COUNT: usize = 3;
const ALL_THREADS: c_int = 0x10;
const LOCK_COUNT: usize = 2;

type IdFunction = extern "C" fn() -> c_ulong;

struct RegisteredThread {
    thread: Thread,
    id: c_ulong,
    /// The addresses that the program has stored, by tag.
    pointers: [usize; TAG_COUNT],
}

/// `PAPI_all_thr_spec_t`.
#[repr(C)]
struct AllThreads {
    count: c_int,
    ids: *mut c_ulong,
    pointers: *mut usize,
}

static ID_FUNCTION: Mutex<Option<IdFunction>> = Mutex::new(None);
static THREADS: Mutex<Vec<RegisteredThread>> = Mutex::new(Vec::new());
/// Whether each of the user's locks is held. A guard could not outlive `PAPI_lock`.
static USER_LOCKS: [(Mutex<bool>, Condvar); LOCK_COUNT] = [const { (Mutex::new(false), Condvar::new()) }; LOCK_COUNT];

pub fn has_id_function() -> bool {
    lock(&ID_FUNCTION).is_some()
}

/// Calls the program's function, with no lock held.
fn call_id_function() -> Option<c_ulong> {
    let get_id = *lock(&ID_FUNCTION);
    get_id.map(|get_id| get_id())
}

fn with_own_entry<T>(action: impl FnOnce(&mut RegisteredThread) -> T) -> T {
    let id = call_id_function().unwrap_or_else(|| rustix::thread::gettid().as_raw_pid() as c_ulong);
    let mut threads = lock(&THREADS);
    let index = threads.iter().rposition(|entry| entry.thread.is_current()).unwrap_or_else(|| {
        threads.push(RegisteredThread { thread: Thread::current(), id, pointers: [0; TAG_COUNT] });
        threads.len() - 1
    });
    threads[index].id = id;
    action(&mut threads[index])
}

pub fn register_thread() {
    with_own_entry(|_| ());
}

pub fn clear_registry() {
    *lock(&ID_FUNCTION) = None;
    lock(&THREADS).clear();
}

/// Identifies threads by their tids, unless the program has chosen otherwise.
pub fn set_default_id_function() {
    extern "C" fn get_tid() -> c_ulong {
        rustix::thread::gettid().as_raw_pid() as c_ulong
    }
    lock(&ID_FUNCTION).get_or_insert(get_tid);
}

fn to_index(value: c_int, length: usize, name: &str) -> Result<usize> {
    match usize::try_from(value) {
        Ok(index) if index < length => Ok(index),
        _ => fail!(EINVAL, "{name} is {value}, but must be from 0 to {}", length - 1),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_thread_init(get_id: Option<IdFunction>) -> c_int {
    run_for_status(|| {
        require_init()?;
        *lock(&ID_FUNCTION) = get_id;
        register_thread();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_thread_id() -> c_ulong {
    call_id_function().unwrap_or(EMISC as c_ulong)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_register_thread() -> c_int {
    run_for_status(|| require_init().map(|()| register_thread()))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_unregister_thread() -> c_int {
    run_for_status(|| {
        if lock(&THREADS).extract_if(.., |entry| entry.thread.is_current()).count() == 0 {
            fail!(EMISC, "this thread is not registered");
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_list_threads(ids: *mut c_ulong, count: Option<&mut c_int>) -> c_int {
    run_for_status(|| {
        let listed: Vec<_> = lock(&THREADS).iter().map(|entry| entry.id).collect();
        // SAFETY: `ids` is null or valid for `*count` elements.
        unsafe { write_list(&listed, ids, require_pointer(count, "count")?) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_thr_specific(tag: c_int, pointer: usize) -> c_int {
    run_for_status(|| {
        require_init()?;
        let index = to_index(tag, TAG_COUNT, "tag")?;
        with_own_entry(|entry| entry.pointers[index] = pointer);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_get_thr_specific(tag: c_int, pointer: *mut usize) -> c_int {
    run_for_status(|| {
        require_init()?;
        let index = to_index(tag & !ALL_THREADS, TAG_COUNT, "tag")?;
        if tag & ALL_THREADS == 0 {
            // SAFETY: `pointer` is null or valid for one address.
            *require_pointer(unsafe { pointer.as_mut() }, "pointer")? = with_own_entry(|entry| entry.pointers[index]);
            return Ok(());
        }
        // SAFETY: with this tag, `pointer` is null or points to this struct.
        let output = require_pointer(unsafe { pointer.cast::<AllThreads>().as_mut() }, "pointer")?;
        let (ids, pointers): (Vec<_>, Vec<_>) =
            lock(&THREADS).iter().map(|entry| (entry.id, entry.pointers[index])).unzip();
        let mut counts = [output.count; 2];
        // SAFETY: each array is null or valid for `output.count` elements.
        unsafe {
            write_list(&ids, output.ids, &mut counts[0])?;
            write_list(&pointers, output.pointers, &mut counts[1])?;
        }
        output.count = counts[0].min(counts[1]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_lock(index: c_int) -> c_int {
    run_for_status(|| {
        let (is_held, released) = &USER_LOCKS[to_index(index, LOCK_COUNT, "lock")?];
        *released.wait_while(lock(is_held), |is_held| *is_held).unwrap_or_else(PoisonError::into_inner) = true;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_unlock(index: c_int) -> c_int {
    run_for_status(|| {
        let (is_held, released) = &USER_LOCKS[to_index(index, LOCK_COUNT, "lock")?];
        *lock(is_held) = false;
        released.notify_one();
        Ok(())
    })
}
