//! Checks, without a system call, whether the caller is the thread or the process that created an object.
//!
//! Each thread and process takes a unique id from a counter. A thread's id is thread-local. A process's id is in a
//! `MADV_WIPEONFORK` page, so a forked child reads zero there and no longer matches the id that an object stored.

use memmap2::{MmapOptions, MmapRaw};
use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The next thread or process id. A forked child continues from its parent's value.
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// A page that every kind of fork zeroes in the child; `None` if the kernel does not support that.
static WIPE_ON_FORK_PAGE: LazyLock<Option<MmapRaw>> = LazyLock::new(|| {
    let page = MmapRaw::from(MmapOptions::new().len(8).map_anon().ok()?);
    // SAFETY: the page is ours, and zero is a valid value for it at any time.
    (unsafe { libc::madvise(page.as_mut_ptr().cast(), page.len(), libc::MADV_WIPEONFORK) } == 0).then_some(page)
});

/// Always zero, so it matches no id.
static FALLBACK_ID: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static THREAD_ID: Cell<u64> = const { Cell::new(0) };
}

/// The identity of a process.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    /// Points into the wipe-on-fork page. Without that page it is [`FALLBACK_ID`], and `id` is the pid.
    current_id: &'static AtomicU64,
    id: u64,
}

impl Process {
    pub fn current() -> Self {
        let Some(page) = WIPE_ON_FORK_PAGE.as_ref() else {
            return Self { current_id: &FALLBACK_ID, id: std::process::id().into() };
        };
        // SAFETY: the page is aligned, is never unmapped, and is only accessed atomically.
        let current_id = unsafe { AtomicU64::from_ptr(page.as_mut_ptr().cast()) };
        let new_id = NEXT_ID.fetch_add(1, Relaxed);
        let existing_id = current_id.compare_exchange(0, new_id, Relaxed, Relaxed).err();
        Self { current_id, id: existing_id.unwrap_or(new_id) }
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        self.matches_page_id() || self.matches_pid()
    }

    /// As [`Self::is_current`], but without the fallback system call, so it is always false before Linux 4.14.
    #[inline]
    pub fn matches_page_id(&self) -> bool {
        self.id == self.current_id.load(Relaxed)
    }

    #[cold]
    fn matches_pid(&self) -> bool {
        std::ptr::eq(self.current_id, &FALLBACK_ID) && self.id == u64::from(std::process::id())
    }
}

/// The identity of a thread. The thread that calls fork keeps its identity in the child.
#[derive(Clone, Copy, Debug)]
pub struct Thread(u64);

impl Thread {
    pub fn current() -> Self {
        if THREAD_ID.get() == 0 {
            THREAD_ID.set(NEXT_ID.fetch_add(1, Relaxed));
        }
        Self(THREAD_ID.get())
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        self.0 == THREAD_ID.get()
    }
}
