//! Reads which CPUs exist, and which share a core, a socket, a NUMA node or a core type.

use super::microarchitecture;
use crate::Root;
use crate::kernel::cpuinfo::CpuInfo;
use std::collections::BTreeMap;
use unhalted_model::{CpuSet, Place, Topology};

pub(crate) const CPU_DIRECTORY: &str = "sys/devices/system/cpu";
const NODE_DIRECTORY: &str = "sys/devices/system/node";

fn read_cpu_list(root: &Root, name: &str) -> Option<CpuSet> {
    root.read_parsed(&format!("{CPU_DIRECTORY}/{name}"))
}

/// Reads the present CPUs. Old kernels have only a directory for each CPU, and some sandboxes have no sysfs.
pub fn read_present_cpus(root: &Root) -> Option<CpuSet> {
    read_cpu_list(root, "present").or_else(|| {
        let directories = root.list_numbered(CPU_DIRECTORY, "cpu").into_iter().filter(|cpu| *cpu < CpuSet::LIMIT);
        Some(directories.collect::<CpuSet>()).filter(|cpus| !cpus.is_empty())
    })
}

pub fn read_online_cpus(root: &Root) -> Option<CpuSet> {
    let is_online = |cpu: &u32| root.read_parsed(&format!("{CPU_DIRECTORY}/cpu{cpu}/online")) != Some(0);
    read_cpu_list(root, "online").or_else(|| Some(read_present_cpus(root)?.iter().filter(is_online).collect()))
}

/// Reads the CPUs that `isolcpus` or `nohz_full` isolates.
pub fn read_isolated_cpus(root: &Root) -> CpuSet {
    let isolated = read_cpu_list(root, "isolated").unwrap_or_default();
    let nohz_full = read_cpu_list(root, "nohz_full").unwrap_or_default();
    isolated.iter().chain(nohz_full.iter()).collect()
}

pub(super) fn read_topology(root: &Root, cpuinfo: &CpuInfo, stat_cpus: &CpuSet) -> Topology {
    let online = read_online_cpus(root).unwrap_or_else(|| stat_cpus.clone());
    let present: CpuSet = read_present_cpus(root).unwrap_or_default().iter().chain(online.iter()).collect();
    let nohz_full = read_cpu_list(root, "nohz_full").unwrap_or_default();
    let mut topology = Topology {
        possible: read_cpu_list(root, "possible").unwrap_or_else(|| present.clone()),
        isolated: read_isolated_cpus(root),
        places: online.iter().map(|cpu| (cpu, Place::default())).collect(),
        present,
        online,
        nohz_full,
    };
    find_cores_and_sockets(&mut topology, root);
    for node in root.list_numbered(NODE_DIRECTORY, "node") {
        let cpus = root
            .read_cpus(&format!("{NODE_DIRECTORY}/node{node}/cpulist"), &format!("{NODE_DIRECTORY}/node{node}/cpumap"));
        update_locations(&mut topology, &cpus.unwrap_or_default(), |location| location.node = Some(node));
    }
    let core_types = read_core_types(root, cpuinfo, &topology.online);
    for (name, cpus) in core_types.iter().filter(|_| core_types.len() > 1) {
        update_locations(&mut topology, cpus, |location| location.core_type = Some(name.clone()));
    }
    topology
}

fn update_locations(topology: &mut Topology, cpus: &CpuSet, update: impl Fn(&mut Place)) {
    for cpu in cpus.iter() {
        if let Some(location) = topology.places.get_mut(&cpu) {
            update(location);
        }
    }
}

/// Assigns cores and sockets from the sibling lists, because `core_id` repeats between sockets and dies.
fn find_cores_and_sockets(topology: &mut Topology, root: &Root) {
    let mut core_ids = 0..;
    let mut socket_ids = 0..;
    for cpu in topology.online.clone().iter() {
        let directory = format!("{CPU_DIRECTORY}/cpu{cpu}/topology");
        let read_siblings = |name| root.read_cpus(&format!("{directory}/{name}_list"), &format!("{directory}/{name}"));
        if topology.places[&cpu].core.is_none()
            && let Some(threads) = read_siblings("thread_siblings")
        {
            let core = core_ids.next();
            update_locations(topology, &threads, |location| location.core = core);
        }
        if topology.places[&cpu].socket.is_none() {
            let package = read_siblings("core_siblings");
            let package_id = root.read_parsed(&format!("{directory}/physical_package_id"));
            let socket = package_id.or_else(|| package.as_ref().and_then(|_| socket_ids.next()));
            update_locations(topology, &package.unwrap_or_else(|| [cpu].into_iter().collect()), |location| {
                location.socket = socket
            });
        }
    }
}

fn read_core_types(root: &Root, cpuinfo: &CpuInfo, online: &CpuSet) -> Vec<(String, CpuSet)> {
    let intel_pmus = [("performance", "cpu_core"), ("efficiency", "cpu_atom"), ("low-power", "cpu_lowpower")];
    let read_pmu_cpus = |pmu| {
        ["sys/devices", "sys/bus/event_source/devices"]
            .iter()
            .find_map(|directory| root.read_parsed(&format!("{directory}/{pmu}/cpus")))
    };
    let by_pmu: Vec<_> =
        intel_pmus.iter().filter_map(|(name, pmu)| Some((name.to_string(), read_pmu_cpus(pmu)?))).collect();
    if !by_pmu.is_empty() {
        return by_pmu;
    }
    let mut by_name = BTreeMap::<String, Vec<u32>>::new();
    for (cpu, part) in cpuinfo.list_arm_parts() {
        by_name.entry(microarchitecture::get_arm_core_name(part)).or_default().push(cpu);
    }
    // Without a PMU driver, the base frequency tells core types apart. The maximum also varies within one type.
    if microarchitecture::identify_x86(cpuinfo).is_some_and(|model| model.is_hybrid) {
        let read_khz = |cpu| root.read_parsed::<u64>(&format!("{CPU_DIRECTORY}/cpu{cpu}/cpufreq/base_frequency"));
        let khz_by_cpu: Vec<_> = online.iter().filter_map(|cpu| Some((cpu, read_khz(cpu)?))).collect();
        let max_khz = khz_by_cpu.iter().map(|(_, khz)| *khz).max();
        for (cpu, khz) in khz_by_cpu {
            let name = if Some(khz) == max_khz { "performance" } else { "efficiency" };
            by_name.entry(name.into()).or_default().push(cpu);
        }
    }
    by_name.into_iter().map(|(name, cpus)| (name, cpus.into_iter().collect())).collect()
}
