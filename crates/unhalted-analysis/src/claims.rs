//! Decides which of a host's recordings accounts for a process. The file that was recorded around a command is the
//! authority on that command's processes, although the file that watches the host has them too.

use crate::recordings::Recordings;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::Recording;
use unhalted_model::{Nanos, Result, Task, TimeRange};

#[derive(Debug)]
struct Claim {
    file_index: usize,
    file_time: TimeRange,
    process_start: Option<Nanos>,
    process_name: Option<String>,
}

impl Claim {
    /// A rank's file starts at the command's exec, so it lacks the time under the process's earlier name.
    fn matches(&self, task: &Task) -> bool {
        let is_same_name = self.process_name == task.process_name || self.process_start.is_none();
        is_same_name && Task::is_same_start(self.process_start, task.process_start)
    }
}

/// The claims by host index and pid.
#[derive(Debug, Default)]
pub struct Claims(FxHashMap<(usize, u32), Vec<Claim>>);

impl Claims {
    /// Reads the claims of all recordings within `range`.
    pub fn read(recordings: &Recordings, range: TimeRange) -> Result<Self> {
        let mut claims = Self::default();
        for (index, file) in recordings.files().iter().enumerate() {
            if file.has_host_peers() && file.get_capabilities().has_command {
                for chunk in file.iter_chunks(range) {
                    claims.add_tasks(index, file, chunk?.get_tasks());
                }
            }
        }
        Ok(claims)
    }

    /// Claims for `file` those of `tasks` that belong to its command.
    pub fn add_tasks(&mut self, file_index: usize, file: &Recording, tasks: &[Arc<Task>]) {
        if !file.has_host_peers() {
            return;
        }
        for task in tasks.iter().filter(|task| task.in_command) {
            let Some(pid) = task.pid else { continue };
            let claims = self.0.entry((file.get_host_index(), pid)).or_default();
            if !claims.iter().any(|claim| claim.matches(task)) {
                let process_name = task.process_name.clone();
                claims.push(Claim {
                    file_index,
                    file_time: file.get_time(),
                    process_start: task.process_start,
                    process_name,
                });
            }
        }
    }

    /// Whether a recording other than `file` accounts for what `task` did during `time`.
    #[inline]
    pub fn is_claimed_by_other(&self, file_index: usize, file: &Recording, task: &Task, time: TimeRange) -> bool {
        // Ranks in PID namespaces of their own can have equal pids.
        if self.0.is_empty() || (task.in_command && file.description().rank.is_some()) {
            return false;
        }
        let claims = task.pid.and_then(|pid| self.0.get(&(file.get_host_index(), pid)));
        let claim = claims.and_then(|claims| claims.iter().find(|claim| claim.matches(task)));
        claim.is_some_and(|claim| claim.file_index != file_index && claim.file_time.overlaps(time))
    }
}
