//! Remembers who had each CPU recently, so that a wait can be divided among those who had the CPU meanwhile.

use super::programs::Participant;
use std::collections::VecDeque;
use unhalted_model::{Nanos, Segment, TimeRange, Timestamp};

/// The CPUs share this many entries. The part of a wait before them belongs to nobody known.
const MAX_TOTAL_ENTRY_COUNT: usize = 1 << 18;
const MIN_ENTRY_COUNT: usize = 2_048;
/// Unless it must be exact, a wait over more entries than this is sampled at as many points.
const MAX_VISITED_COUNT: usize = 256;
const FULL_SHARE: Nanos = Nanos(u16::MAX as u64);

/// It starts at the end of the previous one.
#[derive(Clone, Copy)]
struct Entry {
    end: Timestamp,
    holder: Participant,
    irq_share: u16,
    steal_share: u16,
}

#[derive(Default)]
pub struct CpuHistory {
    start: Timestamp,
    entries: VecDeque<Entry>,
}

impl CpuHistory {
    pub fn get_last_holder(&self) -> Participant {
        self.entries.back().map_or(Participant::UNKNOWN, |last| last.holder)
    }

    /// Prepares for segments from `start` on.
    pub fn skip_to(&mut self, start: Timestamp) {
        if self.entries.back().is_none_or(|last| last.end < start) {
            self.entries.push_back(Entry { end: start, holder: Participant::UNKNOWN, irq_share: 0, steal_share: 0 });
        }
    }

    #[inline]
    pub fn push(&mut self, segment: &Segment, holder: Participant) {
        let get_share = |time: Nanos| {
            if time == Nanos::ZERO { 0 } else { FULL_SHARE.scale_by_ratio(time, segment.time.get_length()).0 as u16 }
        };
        self.entries.push_back(Entry {
            end: segment.time.end,
            holder,
            irq_share: get_share(segment.irq),
            steal_share: get_share(segment.steal),
        });
    }

    pub fn truncate(&mut self, cpu_count: usize) {
        let excess = self.entries.len().saturating_sub(MIN_ENTRY_COUNT.max(MAX_TOTAL_ENTRY_COUNT / cpu_count));
        if excess > 0 {
            self.start = self.entries[excess - 1].end;
            self.entries.drain(..excess);
        }
    }

    /// Divides `time` among its holders in `shares`.
    pub fn divide(&self, time: TimeRange, is_exact: bool, shares: &mut Shares) {
        let known = time.intersect(TimeRange::new(self.start, self.entries.back().map_or(self.start, |last| last.end)));
        shares.add(Participant::UNKNOWN, time.get_length() - known.get_length(), time);
        if known.is_empty() {
            return;
        }
        let find_index = |time: Timestamp| self.entries.partition_point(|entry| entry.end <= time);
        let indices = find_index(known.start)..find_index(known.end - Nanos(1)) + 1;
        let mut start = known.start;
        if is_exact || indices.len() <= MAX_VISITED_COUNT {
            for entry in self.entries.range(indices) {
                shares.add_entry(entry, TimeRange::new(start, entry.end.min(known.end)));
                start = entry.end;
            }
            return;
        }
        for number in 1..=MAX_VISITED_COUNT as u64 {
            let end = known.start + known.get_length().scale_by_ratio(Nanos(number), Nanos(MAX_VISITED_COUNT as u64));
            shares.add_entry(&self.entries[find_index(start.min(known.end - Nanos(1)))], TimeRange::new(start, end));
            start = end;
        }
    }
}

/// What one holder had of a wait.
#[derive(Clone, Copy)]
pub struct Share {
    pub holder: Participant,
    pub length: Nanos,
    /// From its first part to its last.
    pub time: TimeRange,
}

/// The shares of one wait.
#[derive(Default)]
pub struct Shares {
    pub list: Vec<Share>,
    /// By holder, its index in `list` if it is there.
    indices: Vec<u32>,
}

impl Shares {
    #[inline]
    pub fn add(&mut self, holder: Participant, length: Nanos, time: TimeRange) {
        if length == Nanos::ZERO {
            return;
        }
        if self.indices.len() <= holder.to_usize() {
            self.indices.resize(holder.to_usize() + 1, 0);
        }
        let index = &mut self.indices[holder.to_usize()];
        match self.list.get_mut(*index as usize).filter(|share| share.holder == holder) {
            Some(share) => {
                share.length += length;
                share.time.end = share.time.end.max(time.end);
            }
            None => {
                *index = self.list.len() as u32;
                self.list.push(Share { holder, length, time });
            }
        }
    }

    #[inline]
    fn add_entry(&mut self, entry: &Entry, time: TimeRange) {
        let [irq, steal] = [entry.irq_share, entry.steal_share]
            .map(|share| time.get_length().scale_by_ratio(Nanos(share.into()), FULL_SHARE));
        self.add(entry.holder, time.get_length() - irq - steal, time);
        self.add(Participant::INTERRUPTS, irq, time);
        self.add(Participant::HYPERVISOR, steal, time);
    }
}
