//! Caches open procfs files of frequently polled threads, because opening one costs more than reading it.

use super::procfs::get_thread_path;
use crate::Root;
use crate::root::CachedFile;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

const MAX_FILES: usize = 256;
/// Opening a file costs as much as this many reads.
pub const READS_PER_OPEN: usize = 4;
/// A file that has not been read for so many polls is closed.
const MAX_UNUSED_POLLS: u8 = 8;

pub struct OpenFiles {
    root: Root,
    capacity: usize,
    /// The first poll reads every thread, and precedes the opening of counters, so its files are not kept.
    is_first_poll: bool,
    /// The cost of the current poll so far, in reads of an open file.
    pub read_count: usize,
    /// By thread and name, with the polls since each was read.
    files: FxHashMap<(u32, &'static str), (CachedFile, u8)>,
}

impl OpenFiles {
    pub fn new(root: &Root) -> Self {
        // The cache must not exhaust the file descriptors that counters need.
        let capacity = getrlimit(Resource::Nofile).current.map_or(MAX_FILES, |limit| MAX_FILES.min(limit as usize / 4));
        Self { root: root.clone(), capacity, is_first_poll: true, read_count: 0, files: FxHashMap::default() }
    }

    /// Reads a thread's file `name`. The result is empty if the thread has exited.
    pub fn read(&mut self, pid: u32, tid: u32, name: &'static str) -> Vec<u8> {
        let read = |mut file: CachedFile| Some((file.read().ok()?.to_vec(), file));
        // An open file refers to its original thread, so the read fails if the tid has been reused.
        let cached = self.files.remove(&(tid, name)).and_then(|(file, _)| read(file));
        self.read_count += if cached.is_some() { 1 } else { 1 + READS_PER_OPEN };
        let opened = cached.or_else(|| read(self.root.open_cached(&get_thread_path(pid, tid, name)).ok()?));
        let Some((bytes, file)) = opened else { return Vec::new() };
        if self.files.len() < self.capacity && !self.is_first_poll {
            self.files.insert((tid, name), (file, 0));
        }
        bytes
    }

    pub fn end_poll(&mut self) {
        self.is_first_poll = false;
        self.read_count = 0;
        self.files.retain(|_, (_, unused_polls)| {
            *unused_polls += 1;
            *unused_polls <= MAX_UNUSED_POLLS
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_is_current_and_bounded() {
        let mut files = OpenFiles::new(&Root::default());
        files.end_poll();
        let mut children: Vec<_> =
            (0..MAX_FILES + 2).map(|_| std::process::Command::new("sleep").arg("60").spawn().unwrap()).collect();
        let mut count_readable =
            |pids: &[u32]| pids.iter().filter(|pid| !files.read(**pid, **pid, "stat").is_empty()).count();
        let pids: Vec<_> = children.iter().map(|child| child.id()).collect();
        assert_eq!(count_readable(&pids), pids.len());
        for child in &mut children[..2] {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
        assert_eq!(count_readable(&pids), pids.len() - 2);
        for child in &mut children[2..] {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
        assert_eq!(files.files.len(), files.capacity);
    }

    #[test]
    fn unused_files_are_closed() {
        let mut files = OpenFiles::new(&Root::default());
        files.end_poll();
        files.read(std::process::id(), std::process::id(), "stat");
        assert_eq!(files.files.len(), 1);
        for _ in 0..=MAX_UNUSED_POLLS {
            files.end_poll();
        }
        assert!(files.files.is_empty());
    }
}
