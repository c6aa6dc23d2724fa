//! Divides counts into parts that get their own lines: CPUs, threads, or groups of CPUs such as sockets.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use unhalted_collect::{Counts, Root, TopologyLevel, read_cpu_locations};
use unhalted_model::{CpuSet, Result};

/// A CPU's number, a thread's id, or the index of a location. `None` stands for counts that cannot be divided.
pub type PartId = Option<u32>;

pub enum Breakdown {
    Total,
    Cpus(CpuSet),
    Threads {
        names: BTreeMap<u32, String>,
        /// Whether lines with a count of zero are left out, as perf does for all threads of the machine.
        hides_zeros: bool,
    },
    Locations {
        level: TopologyLevel,
        /// Sorted by their ids.
        labels: Vec<String>,
        index_by_cpu: BTreeMap<u32, u32>,
        cpus: CpuSet,
    },
}

impl Breakdown {
    /// Groups the counted `cpus` by their location at `level`.
    pub fn from_topology(root: &Root, level: TopologyLevel, cpus: CpuSet) -> Result<Self> {
        let location_by_cpu = read_cpu_locations(root, level)?;
        let index_by_location: BTreeMap<_, _> =
            location_by_cpu.values().collect::<BTreeSet<_>>().into_iter().zip(0..).collect();
        let mut labels = Vec::new();
        for location in index_by_location.keys() {
            labels.push(location.iter().map(|(prefix, id)| format!("{prefix}{id}")).collect::<Vec<_>>().join("-"));
        }
        let index_by_cpu = location_by_cpu.iter().map(|(cpu, location)| (*cpu, index_by_location[location])).collect();
        Ok(Self::Locations { level, labels, index_by_cpu, cpus })
    }

    /// Returns the counts of each part.
    pub fn split<'a>(&self, counts: &'a Counts) -> Vec<(PartId, Cow<'a, Counts>)> {
        let parts = match self {
            Self::Total => return vec![(None, Cow::Borrowed(counts))],
            Self::Cpus(_) => counts.split_by(|cpu, _| cpu),
            Self::Threads { .. } => counts.split_by(|_, tid| tid),
            // A CPU that was offline at the start has no location.
            Self::Locations { index_by_cpu, .. } => {
                counts.split_by(|cpu, _| Some(*index_by_cpu.get(&cpu?).unwrap_or(&u32::MAX)))
            }
        };
        parts.into_iter().map(|(id, part)| (id, Cow::Owned(part))).collect()
    }

    /// Returns the parts that get a line for an unsupported event.
    pub fn list_parts(&self) -> BTreeSet<PartId> {
        match self {
            Self::Total | Self::Threads { hides_zeros: true, .. } => [None].into(),
            Self::Cpus(cpus) => cpus.iter().map(Some).collect(),
            Self::Threads { names, .. } => names.keys().copied().map(Some).collect(),
            Self::Locations { index_by_cpu, cpus, .. } => {
                cpus.iter().map(|cpu| index_by_cpu.get(&cpu).copied()).collect()
            }
        }
    }

    /// Returns perf's name for the column of labels; `None` if there is no such column.
    pub fn get_heading(&self) -> Option<&'static str> {
        Some(match self {
            Self::Total => return None,
            Self::Cpus(_) => "cpu",
            Self::Threads { .. } => "thread",
            Self::Locations { level, .. } => match level {
                TopologyLevel::Node => "node",
                TopologyLevel::Socket => "socket",
                TopologyLevel::Die => "die",
                TopologyLevel::Cluster => "cluster",
                TopologyLevel::Core => "core",
                TopologyLevel::Cache(_) => "cache",
            },
        })
    }

    /// Returns whether parts are groups of CPUs. Their lines have a number of CPUs, and are sorted by part first.
    pub fn has_locations(&self) -> bool {
        matches!(self, Self::Locations { .. })
    }

    /// Returns the label of `part`, in which a thread's name is not escaped.
    pub fn format_label(&self, part: PartId) -> String {
        match (self, part) {
            (Self::Total, _) | (_, None) => "all".into(),
            (Self::Cpus(_), Some(cpu)) => format!("CPU{cpu}"),
            (Self::Threads { .. }, Some(tid)) => format!("{}-{tid}", self.get_thread_name(part).unwrap_or_default()),
            (Self::Locations { labels, .. }, Some(index)) => {
                labels.get(index as usize).map_or("unknown", String::as_str).into()
            }
        }
    }

    pub fn get_thread_name(&self, part: PartId) -> Option<&str> {
        let Self::Threads { names, .. } = self else { return None };
        names.get(&part?).map(String::as_str)
    }
}
