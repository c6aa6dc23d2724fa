//! Tracks each thread's name and process from perf's fork and comm records, applied in time order.
//!
//! procfs supplies the threads that existed before the first record. It can be ahead of the records, so main threads
//! are read at the start, and other threads on first use.

use super::info::{Comm, TaskInfo, parse_comm, round_start_time};
use super::procfs::read_thread_file;
use crate::Root;
use crate::kernel::task::parse_stat;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};
use unhalted_model::{Nanos, Task};
use unhalted_sys::perf::{PerfRecord, ThreadIds};
use unhalted_sys::{get_boottime_ns, monotonic_ns};

/// Threads that have exited are removed when the map has doubled, and has at least this many entries.
const MIN_PRUNE_THRESHOLD: usize = 4_096;
/// How often names are read from procfs while records are missing.
const REREAD_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
struct Entry {
    pid: u32,
    name: Comm,
    /// Only set for a main thread.
    start: Option<Nanos>,
    /// Whether it was looked up since the last prune or reread.
    is_used: bool,
}

pub struct ThreadRegistry {
    /// `None` if procfs numbers threads differently from the records.
    root: Option<Root>,
    entries: FxHashMap<u32, Entry>,
    prune_threshold: usize,
    has_missed_records: bool,
    last_reread: Instant,
}

impl ThreadRegistry {
    /// Reads the main threads of `pids` now.
    pub fn new(root: Option<Root>, pids: &[u32]) -> Self {
        let read_leader = |&pid| Some((pid, read_entry(root.as_ref()?, ThreadIds { pid, tid: pid })?));
        let entries = pids.iter().filter_map(read_leader).collect();
        Self {
            root,
            entries,
            prune_threshold: MIN_PRUNE_THRESHOLD,
            has_missed_records: false,
            last_reread: Instant::now(),
        }
    }

    #[inline]
    fn get_entry(&mut self, thread: ThreadIds) -> &mut Entry {
        let entry = self.entries.entry(thread.tid).or_default();
        // A new entry, or a tid that has passed to another process without a record.
        if entry.pid != thread.pid {
            let current = self.root.as_ref().and_then(|root| read_entry(root, thread));
            *entry = current.unwrap_or(Entry { pid: thread.pid, ..Entry::default() });
        }
        entry.is_used = true;
        entry
    }

    #[inline]
    pub fn get_info(&mut self, thread: ThreadIds) -> TaskInfo {
        if thread.pid == u32::MAX {
            return TaskInfo::default();
        }
        let entry = *self.get_entry(thread);
        let leader =
            if thread.tid == thread.pid { entry } else { *self.get_entry(ThreadIds { tid: thread.pid, ..thread }) };
        TaskInfo {
            pid: thread.pid,
            name: entry.name,
            process_name: leader.name,
            process_start: leader.start,
            ..TaskInfo::default()
        }
    }

    /// Applies `record`. `time_ns` is its time on this process's `CLOCK_MONOTONIC`.
    pub fn apply_record(&mut self, time_ns: u64, record: PerfRecord) {
        match record {
            PerfRecord::Fork { thread, parent } => {
                let name = self.get_entry(parent).name;
                let get_start =
                    || round_start_time(get_boottime_ns().saturating_sub(monotonic_ns().saturating_sub(time_ns)));
                let start = (thread.tid == thread.pid).then(get_start);
                self.entries.insert(thread.tid, Entry { pid: thread.pid, name, start, is_used: true });
            }
            PerfRecord::Comm { thread, name, .. } => self.get_entry(thread).name = name,
            PerfRecord::Lost => self.has_missed_records = true,
            _ => {}
        }
    }

    /// Prunes or refreshes the entries; call it after each batch of records. `covers_all_cpus` is whether every fork
    /// and rename is reported.
    pub fn end_batch(&mut self, covers_all_cpus: bool) {
        if (self.has_missed_records || !covers_all_cpus) && self.last_reread.elapsed() >= REREAD_INTERVAL {
            self.has_missed_records = false;
            self.last_reread = Instant::now();
            self.reread_used_entries();
        } else if self.entries.len() >= self.prune_threshold {
            let is_alive = |tid| self.root.as_ref().is_some_and(|root| root.has(&format!("proc/{tid}")));
            self.entries.retain(|tid, entry| std::mem::take(&mut entry.is_used) || is_alive(*tid));
            self.prune_threshold = MIN_PRUNE_THRESHOLD + self.entries.len();
        }
    }

    /// Rereads the entries in use from procfs. The others are dropped, and so are read again on their next use.
    fn reread_used_entries(&mut self) {
        self.entries.retain(|_, entry| std::mem::take(&mut entry.is_used));
        let Some(root) = &self.root else { return };
        for (&tid, entry) in &mut self.entries {
            if let Some(current) = read_entry(root, ThreadIds { pid: entry.pid, tid }) {
                let start = entry.start.filter(|_| Task::is_same_start(entry.start, current.start));
                *entry = Entry { start: start.or(current.start), ..current };
            }
        }
    }
}

fn read_entry(root: &Root, ThreadIds { pid, tid }: ThreadIds) -> Option<Entry> {
    let text = read_thread_file(root, pid, tid, "stat");
    let stat = parse_stat(&text)?;
    Some(Entry { pid, name: parse_comm(stat.name), start: (pid == tid).then_some(stat.start), is_used: false })
}
