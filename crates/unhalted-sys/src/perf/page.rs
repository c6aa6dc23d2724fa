//! The mapped page of an event of the calling thread, which allows reads without a system call.

use super::Selector;
use crate::mapping::Mapping;
use crate::owner::{Process, Thread};
use perf_event_open_sys::bindings::{self as sys, perf_event_mmap_page as Layout};
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

const CAN_READ_COUNTER: u64 = 1 << 2;
/// The length of the page's header, up to and including `pmc_width`.
const WORD_COUNT: usize = offset_of!(Layout, pmc_width) / 8 + 1;

pub struct Page {
    mapping: Mapping,
    process: Process,
    thread: Thread,
}

/// The value of a hardware counter, read in user space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageReading {
    pub count: u64,
    /// The time for which the event has been enabled but not scheduled on the PMU.
    pub missed_ns: u64,
}

impl Page {
    /// Maps the page of `event`, which must count the calling thread.
    pub(super) fn map_event(event: BorrowedFd) -> io::Result<Self> {
        let mapping = Mapping::read_only(event, 0, rustix::param::page_size())?;
        Ok(Self { mapping, process: Process::current(), thread: Thread::current() })
    }

    /// Maps a page whose [`Self::read_generation`] changes whenever the calling thread is switched in. The mapping
    /// keeps its event open.
    pub fn map_switch_event() -> io::Result<Self> {
        let clock = [sys::PERF_COUNT_SW_TASK_CLOCK.into(), 0, 0, 0, 0];
        let mut attr = super::counter::build_attributes(&Selector {
            pmu_type: sys::PERF_TYPE_SOFTWARE,
            config: clock,
            ..Selector::default()
        });
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        Self::map_event(super::open(&mut attr, 0, -1, -1)?.as_fd())
    }

    /// Returns the header; `None` in a forked child, which lacks the mapping, and on another thread, which has other
    /// counters.
    #[inline]
    fn get_words(&self) -> Option<&[AtomicU64; WORD_COUNT]> {
        self.mapping.first_chunk().filter(|_| self.process.matches_page_id() && self.thread.is_current())
    }

    /// Reads the sequence number, which changes each time that the kernel updates the page.
    #[inline]
    pub fn read_generation(&self) -> Option<u32> {
        compiler_fence(SeqCst);
        Some(self.get_words()?[offset_of!(Layout, lock) / 8].load(Relaxed) as u32)
    }

    /// Reads the counter. Returns `None` if the event is not scheduled on the PMU, or user-space reads are disabled.
    #[inline]
    pub fn read(&self) -> Option<PageReading> {
        let words = self.get_words()?;
        let load_word = |offset: usize| words[offset / 8].load(Relaxed);
        // The kernel updates the page on the reading CPU, so a compiler fence is sufficient.
        loop {
            let lock_and_index = load_word(offset_of!(Layout, lock));
            compiler_fence(SeqCst);
            let counter_index = ((lock_and_index >> 32) as u32).checked_sub(1)?;
            if load_word(offset_of!(Layout, __bindgen_anon_1)) & CAN_READ_COUNTER == 0 {
                return None;
            }
            let missed_ns =
                load_word(offset_of!(Layout, time_enabled)).wrapping_sub(load_word(offset_of!(Layout, time_running)));
            let unused_bits = 64u32.wrapping_sub(load_word(offset_of!(Layout, pmc_width)) as u32 & 0xffff);
            let raw = (read_counter(counter_index)?.wrapping_shl(unused_bits) as i64).wrapping_shr(unused_bits);
            let count = load_word(offset_of!(Layout, offset)).wrapping_add_signed(raw);
            compiler_fence(SeqCst);
            if load_word(offset_of!(Layout, lock)) == lock_and_index {
                return Some(PageReading { count, missed_ns });
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn read_counter(counter: u32) -> Option<u64> {
    // Intel's top-down metrics are fractions, which only the kernel can turn into counts.
    const METRICS: u32 = 1 << 29;
    if counter & METRICS != 0 {
        return None;
    }
    let (low, high): (u32, u32);
    // SAFETY: the page states that this process may read this counter, and the instruction touches no memory.
    unsafe {
        std::arch::asm!("rdpmc", in("ecx") counter, out("eax") low, out("edx") high, options(nostack, preserves_flags))
    };
    Some(u64::from(high) << 32 | u64::from(low))
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn read_counter(counter: u32) -> Option<u64> {
    // The register is part of the instruction, so each has one of its own.
    macro_rules! read {
        ($register:expr) => {{
            let value: u64;
            // SAFETY: the page states that this thread may read this counter, and the instruction touches no memory.
            unsafe { std::arch::asm!(concat!("mrs {}, ", $register), out(reg) value, options(nostack, preserves_flags)) };
            Some(value)
        }};
    }
    macro_rules! by_number {
        ($($number:literal)*) => {
            match counter {
                $($number => read!(concat!("pmevcntr", $number, "_el0")),)*
                31 => read!("pmccntr_el0"),
                _ => None,
            }
        };
    }
    by_number!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30)
}
