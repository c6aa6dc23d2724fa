//! The threads that ran on one CPU in one interval. A thread has an entry for each identity, so the time before an
//! exec or a rename stays under the old name.

use super::info::TaskInfo;
use rustc_hash::FxHashMap;
use unhalted_model::{Nanos, Tid};

/// Must equal `SENT_TASK_COUNT` in the probe, which omits the identity of a thread that is still in its own cache.
const CACHE_SLOTS: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadEntry {
    pub tid: Tid,
    /// `None` if the probe has not described the thread since it got the CPU.
    pub info: Option<TaskInfo>,
    pub run_time: Nanos,
    pub segment_count: u64,
}

#[derive(Default)]
struct CacheSlot {
    tid: Tid,
    info: Option<TaskInfo>,
    /// The entry, if there is one in this interval.
    index: Option<u32>,
}

#[derive(Default)]
pub struct ThreadTable {
    entries: Vec<ThreadEntry>,
    indices: FxHashMap<(Tid, TaskInfo), u32>,
    /// Indexed by tid modulo [`CACHE_SLOTS`]. It outlives the interval.
    cache: [CacheSlot; CACHE_SLOTS],
}

impl ThreadTable {
    /// Stores `info` as the identity of `tid` from now on.
    #[inline(always)]
    pub fn set_info(&mut self, tid: Tid, info: Option<&TaskInfo>) {
        let slot = &mut self.cache[tid.0 as usize % CACHE_SLOTS];
        if slot.tid != tid {
            *slot = CacheSlot { tid, info: info.copied(), index: None };
        } else if info.is_some() && info != slot.info.as_ref() {
            // The first description of a thread also applies to the part of its segment that was added without one.
            if let (None, Some(index)) = (slot.info, slot.index.take()) {
                self.entries[index as usize].info = info.copied();
            }
            slot.info = info.copied();
        }
    }

    /// Adds a segment with `run_time` to the thread of the last [`Self::set_info`], and returns the index of its entry.
    #[inline(always)]
    pub fn add_segment(&mut self, tid: Tid, run_time: Nanos) -> u32 {
        let index = self.cache[tid.0 as usize % CACHE_SLOTS].index.unwrap_or_else(|| self.intern_entry(tid));
        let entry = &mut self.entries[index as usize];
        entry.run_time += run_time;
        entry.segment_count += 1;
        index
    }

    #[inline(never)]
    fn intern_entry(&mut self, tid: Tid) -> u32 {
        let slot = &mut self.cache[tid.0 as usize % CACHE_SLOTS];
        let next_index = self.entries.len() as u32;
        let index = slot.info.map_or(next_index, |info| *self.indices.entry((tid, info)).or_insert(next_index));
        if index == next_index {
            self.entries.push(ThreadEntry { tid, info: slot.info, ..ThreadEntry::default() });
        }
        *slot.index.insert(index)
    }

    pub fn get_entries(&self) -> &[ThreadEntry] {
        &self.entries
    }

    /// Ends the interval.
    pub fn drain(&mut self) -> impl Iterator<Item = ThreadEntry> {
        self.indices.clear();
        for slot in &mut self.cache {
            slot.index = None;
        }
        self.entries.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::info::parse_comm;

    #[test]
    fn time_is_summed_by_identity() {
        let [alpha, beta] = [b"alpha", b"beta_"].map(|name| TaskInfo { name: parse_comm(name), ..TaskInfo::default() });
        let mut table = ThreadTable::default();
        let mut run_interval = |segments: &[(Option<&TaskInfo>, u64)]| {
            for (info, length) in segments {
                table.set_info(Tid(7), *info);
                table.add_segment(Tid(7), Nanos(*length));
            }
            let entries: Vec<_> = table.drain().collect();
            let sum =
                |info| entries.iter().filter(|entry| entry.info == info).map(|entry| entry.run_time.0).sum::<u64>();
            [Some(alpha), Some(beta), None].map(sum)
        };
        assert_eq!(run_interval(&[(None, 1), (Some(&alpha), 2), (None, 4), (Some(&beta), 8)]), [7, 8, 0]);
        assert_eq!(run_interval(&[(None, 16)]), [0, 16, 0]);
    }
}
