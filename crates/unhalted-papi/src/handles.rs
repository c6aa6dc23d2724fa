//! The table from integer handles to event sets.
//!
//! A slot never moves and has its own lock, so threads that use their own sets share no cache line. As in PAPI, a new
//! set gets the lowest free handle.

use crate::call::lock;
use crate::set::Set;
use crate::status::{EMISC, ENOEVST, ENOMEM, Result, fail};
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, OnceLock, TryLockError};

const CHUNK_LENGTH: usize = 64;
const CHUNK_COUNT: usize = 1_024;

#[derive(Default)]
#[repr(align(128))]
struct Slot(Mutex<Option<Box<Set>>>);

static CHUNKS: [OnceLock<Box<[Slot]>>; CHUNK_COUNT] = [const { OnceLock::new() }; CHUNK_COUNT];

thread_local! {
    /// Whether this thread may hold a slot's lock, in which case its signal handlers must not wait for one.
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Restores [`IS_IN_CALL`], also after a panic.
struct CallGuard<'a>(&'a Cell<bool>, bool);

impl Drop for CallGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

impl Slot {
    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, Option<Box<Set>>>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(error)) => Some(error.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

#[inline]
fn with_slot<T>(handle: c_int, action: impl FnOnce(&mut Option<Box<Set>>) -> Result<T>) -> Result<T> {
    let index = handle as usize;
    let Some(chunk) = CHUNKS.get(index / CHUNK_LENGTH).and_then(OnceLock::get) else { return action(&mut None) };
    let slot = &chunk[index % CHUNK_LENGTH];
    IS_IN_CALL.with(|is_in_call| {
        let call = CallGuard(is_in_call, is_in_call.replace(true));
        let mut set = match slot.try_lock() {
            Some(set) => set,
            None if call.1 => fail!(EMISC, "a signal handler has interrupted a call on event set {handle}"),
            None => lock(&slot.0),
        };
        action(&mut set)
    })
}

#[inline]
fn require_set(slot: &mut Option<Box<Set>>, handle: c_int) -> Result<&mut Set> {
    match slot {
        Some(set) => Ok(set),
        None => fail!(ENOEVST, "there is no event set {handle}"),
    }
}

#[inline]
pub fn with_set<T>(handle: c_int, action: impl FnOnce(&mut Set) -> Result<T>) -> Result<T> {
    with_slot(handle, |slot| action(require_set(slot, handle)?))
}

/// Adds an empty set, and returns its handle.
pub fn insert_set() -> Result<c_int> {
    let create_chunk = || (0..CHUNK_LENGTH).map(|_| Slot::default()).collect();
    for (handle, slot) in (0..).zip(CHUNKS.iter().flat_map(|chunk| chunk.get_or_init(create_chunk))) {
        if let Some(mut set) = slot.try_lock().filter(|set| set.is_none()) {
            *set = Some(Box::default());
            return Ok(handle);
        }
    }
    fail!(ENOMEM, "there are {} event sets already", CHUNK_COUNT * CHUNK_LENGTH)
}

/// Removes the set `handle` if `check` accepts it.
pub fn remove_set(handle: c_int, check: impl FnOnce(&Set) -> Result<()>) -> Result<()> {
    with_slot(handle, |slot| {
        check(require_set(slot, handle)?)?;
        *slot = None;
        Ok(())
    })
}

/// Skips a set that is in use, since after a fork the thread that uses it does not exist.
pub fn remove_all_sets() {
    for mut set in CHUNKS.iter().filter_map(OnceLock::get).flatten().filter_map(Slot::try_lock) {
        *set = None;
    }
}
