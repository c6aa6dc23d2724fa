//! Names for microarchitectures. The numbers are those that Linux uses in `intel-family.h`, `cpu/amd.c` and
//! arm64's `cputype.h`.

use crate::kernel::cpuinfo::CpuInfo;

pub struct X86Model {
    pub name: &'static str,
    /// Whether processors of this model may mix performance and efficiency cores.
    pub is_hybrid: bool,
}

pub fn identify_x86(cpuinfo: &CpuInfo) -> Option<X86Model> {
    let family = cpuinfo.get_number("cpu family")?;
    let model = cpuinfo.get_number("model")?;
    let create_non_hybrid = |name| X86Model { name, is_hybrid: false };
    match (cpuinfo.get("vendor_id")?, family) {
        ("GenuineIntel", 6) => (get_intel_hybrid_name(model).map(|name| X86Model { name, is_hybrid: true }))
            .or_else(|| get_intel_name(model, cpuinfo.get_number("stepping").unwrap_or(0)).map(create_non_hybrid)),
        ("GenuineIntel", 15) => Some(create_non_hybrid("NetBurst")),
        ("GenuineIntel", 19) if model == 1 => Some(create_non_hybrid("Diamond Rapids")),
        ("AuthenticAMD", _) => get_amd_name(family, model).map(create_non_hybrid),
        ("HygonGenuine", 0x18) => Some(create_non_hybrid("Dhyana")),
        _ => None,
    }
}

fn get_intel_hybrid_name(model: u32) -> Option<&'static str> {
    Some(match model {
        0x8a => "Lakefield",
        0x97 | 0x9a => "Alder Lake",
        0xb7 | 0xba | 0xbf => "Raptor Lake",
        0xaa | 0xac => "Meteor Lake",
        0xb5 | 0xc5 | 0xc6 => "Arrow Lake",
        0xbd => "Lunar Lake",
        0xcc => "Panther Lake",
        _ => return None,
    })
}

fn get_intel_name(model: u32, stepping: u32) -> Option<&'static str> {
    Some(match model {
        0x0f | 0x16 => "Merom",
        0x17 | 0x1d => "Penryn",
        0x1a | 0x1e | 0x1f | 0x2e => "Nehalem",
        0x25 | 0x2c | 0x2f => "Westmere",
        0x2a | 0x2d => "Sandy Bridge",
        0x3a | 0x3e => "Ivy Bridge",
        0x3c | 0x3f | 0x45 | 0x46 => "Haswell",
        0x3d | 0x47 | 0x4f | 0x56 => "Broadwell",
        0x55 if stepping >= 10 => "Cooper Lake",
        0x55 if stepping >= 5 => "Cascade Lake",
        0x4e | 0x55 | 0x5e => "Skylake",
        0x8e | 0x9e => "Kaby Lake family",
        0xa5 | 0xa6 => "Comet Lake",
        0x66 => "Cannon Lake",
        0x6a | 0x6c | 0x7d | 0x7e => "Ice Lake",
        0xa7 => "Rocket Lake",
        0x8c | 0x8d => "Tiger Lake",
        0x8f => "Sapphire Rapids",
        0xcf => "Emerald Rapids",
        0xad | 0xae => "Granite Rapids",
        0xd7 => "Bartlett Lake",
        0x37 | 0x4a | 0x4d => "Silvermont",
        0x4c => "Airmont",
        0x5c | 0x5f => "Goldmont",
        0x7a => "Goldmont Plus",
        0x86 | 0x96 | 0x9c => "Tremont",
        0xbe => "Gracemont",
        0xaf | 0xb6 => "Crestmont",
        0xdd => "Darkmont",
        0x57 => "Knights Landing",
        0x85 => "Knights Mill",
        _ => return None,
    })
}

fn get_amd_name(family: u32, model: u32) -> Option<&'static str> {
    Some(match (family, model) {
        (0x10, _) => "K10",
        (0x15, _) => "Bulldozer family",
        (0x16, _) => "Jaguar family",
        (0x17, 0x00..=0x2f | 0x50..=0x5f) => "Zen",
        (0x17, 0x30..=0x4f | 0x60..=0x7f | 0x90..=0x91 | 0xa0..=0xaf) => "Zen 2",
        (0x19, 0x00..=0x0f | 0x20..=0x5f) => "Zen 3",
        (0x19, 0x10..=0x1f | 0x60..=0xaf) => "Zen 4",
        (0x1a, 0x00..=0x2f | 0x40..=0x4f | 0x60..=0x7f | 0xd0..=0xd7) => "Zen 5",
        (0x1a, 0x50..=0x5f | 0x80..=0xaf | 0xc0..=0xcf | 0xd8..=0xef) => "Zen 6",
        _ => return None,
    })
}

/// Returns the first CPU's revision in Arm's notation, such as `r0p3`.
pub fn get_arm_revision(cpuinfo: &CpuInfo) -> Option<String> {
    Some(format!("r{}p{}", cpuinfo.get_number("CPU variant")?, cpuinfo.get_number("CPU revision")?))
}

pub fn get_arm_vendor(implementer: u32) -> Option<&'static str> {
    Some(match implementer {
        0x41 => "Arm",
        0x42 => "Broadcom",
        0x43 => "Cavium",
        0x46 => "Fujitsu",
        0x48 => "HiSilicon",
        0x4e => "NVIDIA",
        0x51 => "Qualcomm",
        0x61 => "Apple",
        0x6d => "Microsoft",
        0xc0 => "Ampere",
        _ => return None,
    })
}

/// Returns a core's name, or its part number if the name is unknown.
pub fn get_arm_core_name((implementer, part): (u32, u32)) -> String {
    let name = match (implementer, part) {
        (0x41, 0xd03) => "Cortex-A53",
        (0x41, 0xd04) => "Cortex-A35",
        (0x41, 0xd05) => "Cortex-A55",
        (0x41, 0xd07) => "Cortex-A57",
        (0x41, 0xd08) => "Cortex-A72",
        (0x41, 0xd09) => "Cortex-A73",
        (0x41, 0xd0a) => "Cortex-A75",
        (0x41, 0xd0b) => "Cortex-A76",
        (0x41, 0xd0c) => "Neoverse N1",
        (0x41, 0xd0d) => "Cortex-A77",
        (0x41, 0xd40) => "Neoverse V1",
        (0x41, 0xd41 | 0xd42 | 0xd4b) => "Cortex-A78",
        (0x41, 0xd44 | 0xd4c) => "Cortex-X1",
        (0x41, 0xd46) => "Cortex-A510",
        (0x41, 0xd47) => "Cortex-A710",
        (0x41, 0xd48) => "Cortex-X2",
        (0x41 | 0x6d, 0xd49) => "Neoverse N2",
        (0x41, 0xd4d) => "Cortex-A715",
        (0x41, 0xd4e) => "Cortex-X3",
        (0x41, 0xd4f) => "Neoverse V2",
        (0x41, 0xd80) => "Cortex-A520",
        (0x41, 0xd81 | 0xd89) => "Cortex-A720",
        (0x41, 0xd82) => "Cortex-X4",
        (0x41, 0xd83 | 0xd84) => "Neoverse V3",
        (0x41, 0xd85) => "Cortex-X925",
        (0x41, 0xd87) => "Cortex-A725",
        (0x41, 0xd8e) => "Neoverse N3",
        (0x43, 0x0af) => "ThunderX2",
        (0x46, 0x001) => "A64FX",
        (0x48, 0xd01) => "TSV110",
        (0x4e, 0x004) => "Carmel",
        (0x4e, 0x010) => "Olympus",
        (0x61, 0x022 | 0x024 | 0x028) => "Icestorm",
        (0x61, 0x023 | 0x025 | 0x029) => "Firestorm",
        (0x61, 0x032 | 0x034 | 0x038) => "Blizzard",
        (0x61, 0x033 | 0x035 | 0x039) => "Avalanche",
        (0xc0, 0xac3 | 0xac4) => "AmpereOne",
        _ => return format!("part {part:#x}"),
    };
    name.to_owned()
}
