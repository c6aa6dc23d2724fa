//! Puts several recordings on one time axis, and relates those of one host, so that each CPU counts once however many
//! files cover it. Where files overlap, the one that started first is used.

use crate::reader::Recording;
use rustc_hash::FxHashMap;
use unhalted_model::{TimeRange, Timestamp};

/// A recording's relation to those that were opened with it.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostLink {
    host_index: usize,
    has_peers: bool,
    /// For each of its CPUs, the time until which earlier recordings cover it; 0 if they end before this one starts.
    covered_until: Vec<Timestamp>,
}

/// Places `files` on the time axis that starts at `origin_unix_ns`, and links those of each host.
pub fn align_recordings(files: &mut [Recording], origin_unix_ns: u64) {
    let mut host_indices = FxHashMap::default();
    let mut file_counts = vec![0; files.len()];
    for file in files.iter_mut() {
        let next_index = host_indices.len();
        let host_index = *host_indices.entry(file.description().machine.hostname.clone()).or_insert(next_index);
        file_counts[host_index] += 1;
        file.host_link.host_index = host_index;
        file.axis_start = Timestamp(file.description().start_unix_ns - origin_unix_ns);
    }
    let mut by_start: Vec<_> = files.iter_mut().collect();
    by_start.sort_by_key(|file| file.axis_start);
    let mut ends = FxHashMap::<(usize, u32), Timestamp>::default();
    for file in by_start {
        let host_index = file.host_link.host_index;
        let time = file.get_time();
        let mut covered_until = Vec::new();
        for cpu in file.description().cpus.iter() {
            let end = ends.entry((host_index, cpu)).or_default();
            covered_until.push(if *end > time.start { *end } else { Timestamp(0) });
            *end = time.end.max(*end);
        }
        file.host_link = HostLink { host_index, has_peers: file_counts[host_index] > 1, covered_until };
    }
}

#[doc(hidden)]
impl Recording {
    /// Returns a number from 0 that is equal for the recordings of one host.
    pub fn get_host_index(&self) -> usize {
        self.host_link.host_index
    }

    /// Whether another recording has the same host.
    pub fn has_host_peers(&self) -> bool {
        self.host_link.has_peers
    }

    /// Whether an earlier recording covers the start of any of its CPUs.
    pub fn has_overlap(&self) -> bool {
        self.host_link.covered_until.iter().any(|time| *time > Timestamp(0))
    }

    /// Returns the time until which an earlier recording covers `cpu`; 0 if none does.
    pub fn get_covered_until(&self, cpu: Option<u32>) -> Timestamp {
        let index = cpu.and_then(|cpu| self.description().cpus.get_index(cpu));
        index.and_then(|index| self.host_link.covered_until.get(index)).copied().unwrap_or_default()
    }

    /// Returns the part of `range` that no earlier recording of the host covers. A command's file is never redundant.
    pub fn get_unique_time(&self, range: TimeRange) -> TimeRange {
        if self.get_capabilities().has_command || self.description().rank.is_some() {
            return range;
        }
        let covered_until = self.host_link.covered_until.iter().min().copied().unwrap_or_default();
        TimeRange::new(range.start.max(covered_until).min(range.end), range.end)
    }
}
