//! The description of the machine.

use crate::call::{run_for_pointer, to_c_array};
use crate::library::require_init;
use bytemuck::Zeroable;
use std::ffi::c_int;
use std::sync::LazyLock;
use unhalted::{Place, Root};
use unhalted_collect::kernel::cpuinfo::CpuInfo;

const UNKNOWN: c_int = -1;
const CPU_DIRECTORY: &str = "/sys/devices/system/cpu/cpu0";

/// `PAPI_mh_cache_info_t`.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
struct Cache {
    kind: c_int,
    size: c_int,
    line_size: c_int,
    line_count: c_int,
    associativity: c_int,
}

/// `PAPI_mh_level_t`.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
struct MemoryLevel {
    tlbs: [[c_int; 4]; 6],
    caches: [Cache; 6],
}

/// `PAPI_mh_info_t`.
#[repr(C)]
#[derive(Zeroable)]
struct MemoryHierarchy {
    level_count: c_int,
    levels: [MemoryLevel; 4],
}

/// `PAPI_hw_info_t`.
#[repr(C)]
pub struct HardwareInfo {
    cpus_per_node: c_int,
    threads_per_core: c_int,
    cores_per_socket: c_int,
    socket_count: c_int,
    node_count: c_int,
    pub cpu_count: c_int,
    vendor: c_int,
    vendor_name: [u8; 128],
    model: c_int,
    pub model_name: [u8; 128],
    revision: f32,
    cpuid_family: c_int,
    cpuid_model: c_int,
    cpuid_stepping: c_int,
    pub max_mhz: c_int,
    pub min_mhz: c_int,
    memory: MemoryHierarchy,
    is_guest: c_int,
    hypervisor_name: [u8; 128],
    hypervisor_version: [u8; 128],
    mhz: f32,
    clock_mhz: c_int,
    reserved: [c_int; 8],
}

pub static HARDWARE_INFO: LazyLock<HardwareInfo> = LazyLock::new(read_hardware_info);

/// Returns the processor's maximum frequency, or if the kernel gives none, that of the reference counter.
pub fn get_max_mhz() -> c_int {
    if HARDWARE_INFO.max_mhz > 0 { HARDWARE_INFO.max_mhz } else { (unhalted_sys::cpu::reference_hz() / 1_000_000) as _ }
}

fn read_cpu_file(name: &str) -> Option<String> {
    Some(std::fs::read_to_string(format!("{CPU_DIRECTORY}/{name}")).ok()?.trim().into())
}

fn read_cpu_number(name: &str) -> Option<c_int> {
    read_cpu_file(name)?.trim_end_matches('K').parse().ok()
}

fn read_memory_hierarchy() -> MemoryHierarchy {
    let mut hierarchy = MemoryHierarchy::zeroed();
    for index in 0.. {
        let read_number = |name| read_cpu_number(&format!("cache/index{index}/{name}"));
        let Some(level) = read_number("level") else { break };
        let kind = match read_cpu_file(&format!("cache/index{index}/type")).as_deref() {
            Some("Instruction") => 1,
            Some("Data") => 2,
            _ => 3,
        };
        let size = read_number("size").and_then(|kib| kib.checked_mul(1_024));
        let line_size = read_number("coherency_line_size");
        let caches = hierarchy.levels.get_mut((level - 1) as usize).map(|level| &mut level.caches);
        if let Some(cache) = caches.into_iter().flatten().find(|cache| cache.kind == 0) {
            *cache = Cache {
                kind,
                size: size.unwrap_or(UNKNOWN),
                line_size: line_size.unwrap_or(UNKNOWN),
                line_count: size.and_then(|size| size.checked_div(line_size?)).unwrap_or(UNKNOWN),
                associativity: read_number("ways_of_associativity").unwrap_or(UNKNOWN),
            };
            hierarchy.level_count = hierarchy.level_count.max(level);
        }
    }
    hierarchy
}

fn read_hardware_info() -> HardwareInfo {
    let machine = Root::default().read_machine().unwrap_or_default();
    let text = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let cpuinfo = CpuInfo(&text);
    let get_number = |x86_key, arm_key| {
        cpuinfo.get_number(x86_key).or_else(|| cpuinfo.get_number(arm_key)).map_or(UNKNOWN, |number| number as c_int)
    };
    let brand = machine.identity.brand.as_deref().unwrap_or_default();
    let vendor_name = cpuinfo.get("vendor_id").unwrap_or(brand);
    let model_name = cpuinfo.get("model name").or(machine.identity.microarchitecture.as_deref()).unwrap_or(brand);
    let model = get_number("model", "CPU part");
    let stepping = get_number("stepping", "CPU variant");

    let cpu_count = Some(machine.topology.places.len()).filter(|count| *count > 0);
    let count_distinct = |get_key: fn(&Place) -> Option<u32>| machine.topology.count(get_key);
    let core_count = count_distinct(|place| place.core);
    let socket_count = count_distinct(|place| place.socket);
    let node_count = count_distinct(|place| place.node).or(Some(1));
    let to_int = |count: Option<usize>| count.map_or(UNKNOWN, |count| count as c_int);
    let divide = |total: Option<usize>, parts: Option<usize>| to_int(total.zip(parts).map(|(a, b)| a.div_ceil(b)));

    let current_mhz = cpuinfo.get("cpu MHz").and_then(|mhz| mhz.parse::<f32>().ok()).map(|mhz| mhz as c_int);
    let read_mhz = |name| read_cpu_number(name).map(|khz| khz / 1_000).or(current_mhz).unwrap_or(UNKNOWN);
    let max_mhz = read_mhz("cpufreq/cpuinfo_max_freq");
    HardwareInfo {
        cpus_per_node: divide(cpu_count, node_count),
        threads_per_core: divide(cpu_count, core_count),
        cores_per_socket: divide(core_count, socket_count),
        socket_count: to_int(socket_count),
        node_count: to_int(node_count),
        cpu_count: to_int(cpu_count),
        vendor: match vendor_name {
            "GenuineIntel" => 1,
            "AuthenticAMD" => 2,
            _ => cpuinfo.get_number("CPU implementer").unwrap_or(0) as c_int,
        },
        vendor_name: to_c_array(vendor_name),
        model,
        model_name: to_c_array(model_name),
        revision: get_number("stepping", "CPU revision") as f32,
        cpuid_family: get_number("cpu family", "CPU architecture"),
        cpuid_model: model,
        cpuid_stepping: stepping,
        max_mhz,
        min_mhz: read_mhz("cpufreq/cpuinfo_min_freq"),
        memory: read_memory_hierarchy(),
        is_guest: (machine.identity.is_guest == Some(true)).into(),
        hypervisor_name: to_c_array(machine.identity.hypervisor.as_deref().unwrap_or_default()),
        hypervisor_version: [0; 128],
        mhz: max_mhz as f32,
        clock_mhz: max_mhz,
        reserved: [0; 8],
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_hardware_info() -> Option<&'static HardwareInfo> {
    run_for_pointer(|| require_init().map(|()| &*HARDWARE_INFO))
}
