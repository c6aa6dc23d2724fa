//! Short descriptions of the machine and the source, for headers and `doctor`.

use crate::text::format_count;
use unhalted_model::{CpuSet, Identity, Level, Source, Topology};

pub fn format_processor(identity: &Identity) -> Option<String> {
    match (&identity.brand, &identity.microarchitecture) {
        (Some(brand), Some(microarchitecture)) if !brand.contains(microarchitecture) => {
            Some(format!("{brand} ({microarchitecture})"))
        }
        (brand, microarchitecture) => brand.clone().or(microarchitecture.clone()),
    }
}

pub fn format_platform(identity: &Identity) -> Option<String> {
    Some(match (identity.is_guest?, &identity.hypervisor) {
        (true, Some(name)) => format!("{name} guest"),
        (true, None) => "guest".into(),
        (false, _) => "bare metal".into(),
    })
}

/// Formats `topology` as, for example, `8 cores, 1 socket, 1 node`.
pub fn format_topology(topology: &Topology) -> Option<String> {
    let counts = [
        (topology.count(|location| location.core), "core"),
        (topology.count(|location| location.socket), "socket"),
        (topology.count(|location| location.node), "node"),
    ];
    let parts: Vec<_> = counts.into_iter().filter_map(|(count, noun)| Some(format_count(count?, noun))).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Returns each core type with its CPUs, or nothing if the machine has only one type.
pub fn list_core_types(topology: &Topology) -> Vec<(String, CpuSet)> {
    let groups = Level::CoreType.group_cpus(topology.online.iter(), Some(topology));
    if groups.len() <= 1 {
        return Vec::new();
    }
    groups.into_iter().map(|group| (group.label, group.cpus.into_iter().collect())).collect()
}

/// Formats the name of `source`, with a suffix if its values are estimates.
pub fn format_source(source: Source) -> String {
    format!("{source}{}", if source.is_estimate() { ", an estimate" } else { "" })
}
