//! Memory shared with the kernel, exposed as atomic words because the kernel can write it at any time.

use crate::owner::Process;
use memmap2::{MmapOptions, MmapRaw};
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Mapping {
    raw: ManuallyDrop<MmapRaw>,
    owner: Process,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A fork does not copy perf's mappings, so in a child something else may be at the address by now.
        if self.owner.is_current() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.raw) };
        }
    }
}

impl Mapping {
    fn from_raw(raw: MmapRaw) -> Self {
        Self { raw: ManuallyDrop::new(raw), owner: Process::current() }
    }

    pub fn new(fd: BorrowedFd, byte_count: usize) -> io::Result<Self> {
        MmapOptions::new().len(byte_count).map_raw(fd.as_raw_fd()).map(Self::from_raw)
    }

    /// Maps `byte_count` bytes of `fd` from `offset`, read-only. Only relaxed loads are valid on the result.
    pub fn read_only(fd: BorrowedFd, offset: usize, byte_count: usize) -> io::Result<Self> {
        MmapOptions::new().offset(offset as u64).len(byte_count).map_raw_read_only(fd.as_raw_fd()).map(Self::from_raw)
    }

    /// Copies `N` words, starting at `first_index`.
    pub fn copy_words<const N: usize>(&self, first_index: usize) -> [u64; N] {
        let words = &self[first_index..first_index + N];
        std::array::from_fn(|i| words[i].load(Relaxed))
    }
}

impl Deref for Mapping {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only accessed atomically.
        unsafe { std::slice::from_raw_parts(self.raw.as_ptr().cast(), self.raw.len() / 8) }
    }
}
