//! The description of a machine: its processor, its hypervisor and the arrangement of its CPUs.

use crate::CpuSet;
use std::collections::{BTreeMap, BTreeSet};

/// A machine's description. A value that procfs and sysfs do not provide is `None`.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Machine {
    /// The host name.
    pub hostname: Option<String>,
    /// The kernel's release, as `uname -r` gives it.
    pub kernel: Option<String>,
    /// Its processor and hypervisor.
    pub identity: Identity,
    /// Its CPUs.
    pub topology: Topology,
    /// Whether `/proc/stat` uses the same CPU numbers as sysfs. In containers, lxcfs renumbers them from 0.
    pub stat_matches_sysfs: bool,
    #[serde(skip)]
    #[doc(hidden)]
    pub stat_cpus: CpuSet,
}

/// The processor and the hypervisor.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Identity {
    /// The vendor's name for the processor.
    pub brand: Option<String>,
    /// The microarchitecture of its cores; several are joined with `+`.
    pub microarchitecture: Option<String>,
    /// The processor's revision, in the vendor's notation.
    pub stepping: Option<String>,
    /// The loaded microcode's revision.
    pub microcode: Option<String>,
    /// Whether this is a virtual machine. `Some(false)` occurs only on x86.
    pub is_guest: Option<bool>,
    /// The hypervisor's name.
    pub hypervisor: Option<String>,
    /// Whether steal time is reported, so that a constant steal counter means that none was stolen.
    pub reports_steal: bool,
}

/// The location of one CPU in the topology.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Place {
    /// Its core, counted over the whole machine in the order of the cores' first CPUs.
    pub core: Option<u32>,
    /// Its socket: the kernel's number, or counted like cores where the kernel has none.
    pub socket: Option<u32>,
    /// Its NUMA node, by the kernel's number.
    pub node: Option<u32>,
    /// Its core type, on a hybrid machine.
    pub core_type: Option<String>,
}

/// The machine's CPUs, by the kernel's numbers.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Topology {
    /// The CPUs that the kernel has allocated resources for.
    pub possible: CpuSet,
    /// The CPUs that are physically present.
    pub present: CpuSet,
    /// The CPUs that can run tasks.
    pub online: CpuSet,
    /// The CPUs isolated by `isolcpus` or `nohz_full`.
    pub isolated: CpuSet,
    /// The CPUs that stop their timer tick while they run one task.
    pub nohz_full: CpuSet,
    /// The location of each online CPU.
    pub places: BTreeMap<u32, Place>,
}

impl Topology {
    /// Counts the distinct values of `get_key` over the online CPUs; `None` if it returns no value for any.
    pub fn count<T: Ord>(&self, get_key: impl Fn(&Place) -> Option<T>) -> Option<usize> {
        Some(self.places.values().filter_map(get_key).collect::<BTreeSet<_>>().len()).filter(|count| *count > 0)
    }
}
