//! Reads the description of the machine: its CPUs, their topology, and its hypervisor.

pub(crate) mod hotplug;
mod identity;
mod locations;
pub(crate) mod microarchitecture;
mod topology;

pub use locations::{TopologyLevel, read_cpu_locations};
pub(crate) use topology::{read_isolated_cpus, read_online_cpus, read_present_cpus};

use crate::kernel::cpuinfo::CpuInfo;
use crate::{Root, kernel};
use rustix::system::Uname;
use std::ffi::CStr;
use unhalted_model::{CpuSet, Error, Machine, Result};

impl Root {
    /// Reads the description of the machine.
    pub fn read_machine(&self) -> Result<Machine> {
        let root = self;
        let read_stat = || Result::Ok(kernel::stat::parse(root.open_cached("proc/stat")?.read()?).collect::<Vec<_>>());
        // A sandbox can hide or empty the file, and the CPUs then come from sysfs.
        let is_optional = root.is_live() && read_online_cpus(root).is_some();
        let stat = read_stat().or_else(|error| if is_optional { Ok(Vec::new()) } else { Err(error) })?;
        let stat_cpus: CpuSet = stat.iter().map(|(cpu, _)| *cpu).collect();
        if stat_cpus.is_empty() && !is_optional {
            return Err(Error::BadRoot { root: root.path().into(), problem: "proc/stat lists no CPU".into() });
        }
        let cpuinfo = root.read_text("proc/cpuinfo").unwrap_or_default();
        let mut identity = identity::read_identity(root, &CpuInfo(&cpuinfo));
        identity.reports_steal |= stat.iter().any(|(_, ticks)| ticks.is_some_and(|ticks| ticks.has_steal()));
        let topology = topology::read_topology(root, &CpuInfo(&cpuinfo), &stat_cpus);
        let read_banner_release = || Some(root.read_text("proc/version")?.split(' ').nth(2)?.to_owned());
        let read_uname = |get_field: fn(&Uname) -> &CStr| {
            root.is_live().then(|| get_field(&rustix::system::uname()).to_string_lossy().into_owned())
        };
        Ok(Machine {
            hostname: root.read_text("proc/sys/kernel/hostname").or_else(|| read_uname(Uname::nodename)),
            kernel: root
                .read_text("proc/sys/kernel/osrelease")
                .or_else(read_banner_release)
                .or_else(|| read_uname(Uname::release)),
            stat_matches_sysfs: topology.online.without(&stat_cpus).is_empty(),
            identity,
            topology,
            stat_cpus,
        })
    }
}

/// Returns the CPUs that the calling thread may run on.
pub fn get_allowed_cpus() -> Result<CpuSet> {
    let cpus = unhalted_sys::affinity::get_allowed_cpus()
        .map_err(|error| Error::System { call: "reading the CPU affinity", error })?;
    Ok(cpus.into_iter().collect())
}

/// Restricts the calling thread, and the tasks that it starts later, to `cpus`.
pub fn set_affinity(cpus: &CpuSet) -> Result<()> {
    if let Some(online) = read_online_cpus(&Root::default()) {
        cpus.check_online(&online)?;
    }
    unhalted_sys::affinity::set_affinity(cpus.iter())
        .map_err(|error| Error::System { call: "setting the CPU affinity", error })
}

/// Moves the calling thread off the isolated CPUs, unless it may run nowhere else.
pub fn avoid_isolated_cpus(root: &Root) -> Result<()> {
    let isolated = read_isolated_cpus(root);
    if isolated.is_empty() || !root.is_live() {
        return Ok(());
    }
    match get_allowed_cpus()?.without(&isolated) {
        remaining if remaining.is_empty() => Ok(()),
        remaining => set_affinity(&remaining),
    }
}
