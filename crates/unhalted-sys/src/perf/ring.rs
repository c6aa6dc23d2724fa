//! An event's ring buffer, as a queue of records made of 64-bit words.

use crate::mapping::Mapping;
use perf_event_open_sys::bindings::perf_event_mmap_page as Page;
use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The longest record that a `SwitchEventReader` requests: a comm record with its ids and time.
const MAX_RECORD_WORDS: usize = 8;

pub struct RawRecord<'a> {
    pub kind: u32,
    pub misc: u32,
    /// What follows the header.
    pub body: &'a [u64],
}

pub struct Ring {
    mapping: Mapping,
    first_word: usize,
    word_count: u64,
    /// A record may wrap around the end, so it is copied here.
    body: Vec<u64>,
}

impl Ring {
    /// Maps a ring buffer of `byte_count` bytes, a power of two. Halves the size until it fits the locked-memory limit.
    pub fn new(event: BorrowedFd, byte_count: usize) -> io::Result<Self> {
        let page_size = rustix::param::page_size();
        let byte_count = byte_count.max(page_size);
        match Mapping::new(event, page_size + byte_count) {
            Ok(mapping) => {
                Ok(Self { mapping, first_word: page_size / 8, word_count: byte_count as u64 / 8, body: Vec::new() })
            }
            Err(error)
                if byte_count > page_size && matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) =>
            {
                Self::new(event, byte_count / 2)
            }
            // EPERM from perf_event_open has other causes, so this one gets a kind of its own.
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                "cannot map a perf ring buffer: this user's locked memory is used up",
            )),
            Err(error) => Err(error),
        }
    }

    /// Returns the indices of the oldest unread word and of the next word to be written.
    fn get_unread_range(&self) -> (u64, u64) {
        let load_index = |offset: usize| self.mapping[offset / 8].load(Acquire) / 8;
        (load_index(offset_of!(Page, data_tail)), load_index(offset_of!(Page, data_head)))
    }

    /// Returns whether the kernel may be dropping records. It reports a loss only once there is free space again.
    pub fn is_full(&self) -> bool {
        let (tail, head) = self.get_unread_range();
        self.word_count - (head - tail) <= 2 * MAX_RECORD_WORDS as u64
    }

    /// Passes each record to `consume` until that returns false, which leaves the record unread. Returns whether all
    /// records were consumed.
    pub fn drain(&mut self, mut consume: impl FnMut(RawRecord) -> bool) -> bool {
        let (mut tail, head) = self.get_unread_range();
        let data = &self.mapping[self.first_word..];
        let load_word = |word_index: u64| data[(word_index & (self.word_count - 1)) as usize].load(Relaxed);
        while tail < head {
            let header = load_word(tail);
            let record_words = (header >> 48) / 8;
            self.body.clear();
            self.body.extend((tail + 1..tail + record_words).map(load_word));
            let body = &self.body;
            if !consume(RawRecord { kind: header as u32, misc: u32::from((header >> 32) as u16), body }) {
                break;
            }
            tail += record_words;
        }
        self.mapping[offset_of!(Page, data_tail) / 8].store(tail * 8, Release);
        tail == head
    }
}
