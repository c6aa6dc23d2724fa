//! Reads the ids with which perf names the socket, die, core or cache of a CPU.
//!
//! These are the kernel's own ids, which are unique only together with those of the enclosing levels.

use super::topology::CPU_DIRECTORY;
use crate::Root;
use std::collections::BTreeMap;
use unhalted_model::{Error, Result};

/// A level at which CPUs are grouped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopologyLevel {
    Node,
    Socket,
    Die,
    Cluster,
    Core,
    /// The data or unified cache of this level; `None` for the last level.
    Cache(Option<u32>),
}

/// The ids of the enclosing levels, outermost first, each with its prefix: `[("S", 0), ("D", 0), ("C", 3)]`.
type Location = Vec<(&'static str, i64)>;

/// Returns the location at `level` of each online CPU. As in perf, an unknown id is -1, and an unknown die is 0.
pub fn read_cpu_locations(root: &Root, level: TopologyLevel) -> Result<BTreeMap<u32, Location>> {
    let mut locations = BTreeMap::new();
    for (cpu, place) in root.read_machine()?.topology.places {
        let read_id = |name| root.read_parsed(&format!("{CPU_DIRECTORY}/cpu{cpu}/topology/{name}")).unwrap_or(-1_i64);
        let socket = ("S", place.socket.map_or(-1, i64::from));
        let die = ("D", read_id("die_id").max(0));
        let location = match level {
            // A kernel without NUMA support has one node.
            TopologyLevel::Node => vec![("N", place.node.unwrap_or(0).into())],
            TopologyLevel::Socket => vec![socket],
            TopologyLevel::Die => vec![socket, die],
            TopologyLevel::Cluster => vec![socket, die, ("CLS", read_id("cluster_id"))],
            TopologyLevel::Core => vec![socket, die, ("C", read_id("core_id"))],
            TopologyLevel::Cache(cache_level) => {
                let (cache_level, id) = read_cache_id(root, cpu, cache_level)?;
                vec![socket, die, ("L", cache_level.into()), ("ID", id.into())]
            }
        };
        locations.insert(cpu, location);
    }
    Ok(locations)
}

/// Returns the level of a cache of `cpu`, and its id, which is the first CPU that shares it.
fn read_cache_id(root: &Root, cpu: u32, requested_level: Option<u32>) -> Result<(u32, u32)> {
    let directory = format!("{CPU_DIRECTORY}/cpu{cpu}/cache");
    let read_cache = |index| {
        let cache = format!("{directory}/index{index}");
        let cpus = root.read_cpus(&format!("{cache}/shared_cpu_list"), &format!("{cache}/shared_cpu_map"))?;
        let is_for_data = root.read_text(&format!("{cache}/type")).is_none_or(|kind| kind != "Instruction");
        let level: u32 = root.read_parsed(&format!("{cache}/level")).filter(|_| is_for_data)?;
        Some((level, cpus.iter().next()?))
    };
    let caches = root.list_numbered(&directory, "index").into_iter().filter_map(read_cache);
    caches.filter(|(level, _)| requested_level.is_none_or(|requested| requested == *level)).max().ok_or_else(|| {
        let name = requested_level.map_or("the last level".into(), |level| format!("L{level}"));
        Error::bad_value(&name, format!("is not a cache that sysfs lists for CPU {cpu}"))
    })
}
