//! Identifies the processor and the hypervisor.

use super::microarchitecture;
use crate::Root;
use crate::kernel::cpuinfo::CpuInfo;
use unhalted_model::Identity;

/// Words in the firmware's vendor and product names that identify a hypervisor.
const FIRMWARE_HINTS: [(&str, &str); 8] = [
    ("KVM", "KVM"),
    ("QEMU", "QEMU"),
    ("dummy-virt", "QEMU"),
    ("Amazon EC2", "Amazon Nitro"),
    ("Google Compute Engine", "Google Compute Engine"),
    ("VMware", "VMware"),
    ("VirtualBox", "VirtualBox"),
    ("Virtual Machine", "Hyper-V"),
];

pub(super) fn read_identity(root: &Root, cpuinfo: &CpuInfo) -> Identity {
    let mut arm_parts: Vec<_> = cpuinfo.list_arm_parts().into_iter().map(|(_, part)| part).collect();
    arm_parts.sort_unstable();
    arm_parts.dedup();
    let arm_names: Vec<_> = arm_parts.iter().map(|part| microarchitecture::get_arm_core_name(*part)).collect();
    let brand = ["model name", "cpu", "vendor_id"].iter().find_map(|key| cpuinfo.get(key));
    let brand = brand.or_else(|| microarchitecture::get_arm_vendor(arm_parts.first()?.0));

    let has_hypervisor_flag = cpuinfo.get("flags").map(|flags| flags.split(' ').any(|flag| flag == "hypervisor"));
    let cpuid_hypervisor = root.is_live().then(read_cpuid_hypervisor).flatten();
    let is_steal_disabled = root.read_text("proc/cmdline").is_some_and(|line| line.contains("no-steal-acc"));
    let has_steal_clock = cpuid_hypervisor.as_ref().is_some_and(|(_, has_steal)| *has_steal && !is_steal_disabled);
    let hypervisor = cpuid_hypervisor.map(|(name, _)| name).or_else(|| read_hypervisor_hint(root));
    let hypervisor = hypervisor.filter(|_| has_hypervisor_flag != Some(false));
    Identity {
        brand: brand.map(|brand| brand.split_whitespace().collect::<Vec<_>>().join(" ")),
        microarchitecture: match microarchitecture::identify_x86(cpuinfo) {
            Some(model) => Some(model.name.to_owned()),
            None if arm_parts.is_empty() => {
                cpuinfo.get("cpu").and_then(|cpu| cpu.split([' ', ',']).next()).map(Into::into)
            }
            None => Some(arm_names.join(" + ")),
        },
        stepping: cpuinfo
            .get("stepping")
            .or(cpuinfo.get("revision"))
            .map(Into::into)
            .or_else(|| microarchitecture::get_arm_revision(cpuinfo)),
        microcode: cpuinfo.get("microcode").map(Into::into),
        is_guest: has_hypervisor_flag.or(hypervisor.is_some().then_some(true)),
        hypervisor,
        reports_steal: has_hypervisor_flag == Some(false) || has_steal_clock,
    }
}

fn read_hypervisor_hint(root: &Root) -> Option<String> {
    let files = ["sys/class/dmi/id/sys_vendor", "sys/class/dmi/id/product_name", "proc/device-tree/compatible"];
    let firmware: String = files.iter().filter_map(|file| root.read_text(file)).collect();
    let hint = FIRMWARE_HINTS.iter().find(|(word, _)| firmware.contains(word) && !firmware.contains(".metal"));
    root.read_text("sys/hypervisor/type").or(hint.map(|(_, name)| (*name).to_owned()))
}

/// Reads the hypervisor's name from CPUID, and whether it offers a steal clock.
#[cfg(target_arch = "x86_64")]
fn read_cpuid_hypervisor() -> Option<(String, bool)> {
    use raw_cpuid::Hypervisor;
    const KVM_FEATURES: u32 = 0x4000_0001;
    const KVM_STEAL_TIME: u32 = 1 << 5;
    Some(match raw_cpuid::CpuId::new().get_hypervisor_info()?.identify() {
        Hypervisor::KVM => ("KVM".into(), raw_cpuid::cpuid!(KVM_FEATURES).eax & KVM_STEAL_TIME != 0),
        Hypervisor::HyperV => ("Hyper-V".into(), false),
        Hypervisor::Unknown(..) => return None,
        known => (format!("{known:?}"), false),
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn read_cpuid_hypervisor() -> Option<(String, bool)> {
    None
}
