//! Detects from `/proc/loadavg` whether a thread has started or exited, which avoids most listings of `/proc`.

use crate::Root;
use crate::root::CachedFile;

pub struct TaskChangeDetector {
    /// Ends with the number of threads and the newest pid.
    loadavg: Option<CachedFile>,
    previous_suffix: Vec<u8>,
}

impl TaskChangeDetector {
    pub fn new(root: &Root) -> Self {
        Self { loadavg: root.open_cached("proc/loadavg").ok(), previous_suffix: Vec::new() }
    }

    /// Returns whether a thread may have started or exited since the last call.
    pub fn has_changed(&mut self) -> bool {
        let loadavg = self.loadavg.as_mut().and_then(|file| file.read().ok()).unwrap_or_default();
        let suffix = loadavg.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let has_changed = suffix.is_empty() || suffix != self.previous_suffix;
        suffix.clone_into(&mut self.previous_suffix);
        has_changed
    }

    /// Returns the number of threads and the newest pid, as of the last [`Self::has_changed`].
    pub fn get_thread_count_and_last_pid(&self) -> Option<(usize, u32)> {
        let (thread_count, last_pid) = str::from_utf8(&self.previous_suffix).ok()?.trim_end().split_once(' ')?;
        thread_count.parse().ok().zip(last_pid.parse().ok())
    }
}
