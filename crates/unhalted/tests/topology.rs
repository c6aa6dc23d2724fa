//! The layouts of sysfs and `/proc/cpuinfo` on real machines, each reduced to a few CPUs.

use unhalted::{Machine, Monitor, Options, Root};
use unhalted_model::Level;
use unhalted_testkit::FakeRoot;

fn create_root(cpus: impl IntoIterator<Item = u32>) -> FakeRoot {
    FakeRoot::with_stat(&cpus.into_iter().map(|cpu| format!("cpu{cpu} 1 0 1 1 0 0 0 0\n")).collect::<String>())
}

fn read_machine(root: &FakeRoot) -> Machine {
    Root::new(root.path()).unwrap().read_machine().unwrap()
}

fn format_groups(machine: &Machine, level: Level) -> String {
    let groups = level.group_cpus(machine.topology.online.iter(), Some(&machine.topology));
    groups.iter().map(|group| format!("{}={:?}", group.label, group.cpus)).collect::<Vec<_>>().join(" ")
}

#[test]
fn two_socket_server() {
    let machine = read_machine(&FakeRoot::server(8));
    assert_eq!(format_groups(&machine, Level::Core), "0=[0, 4] 1=[1, 5] 2=[2, 6] 3=[3, 7]");
    assert_eq!(format_groups(&machine, Level::Socket), "0=[0, 1, 4, 5] 1=[2, 3, 6, 7]");
    assert_eq!(format_groups(&machine, Level::Node), format_groups(&machine, Level::Socket));
    let identity = machine.identity;
    assert_eq!(identity.brand.unwrap(), "Test CPU");
    assert_eq!(identity.microarchitecture.unwrap(), "Sapphire Rapids");
    assert_eq!(identity.is_guest, Some(false));
    assert!(identity.reports_steal);
}

#[test]
fn old_kernel_with_masks_only() {
    let root = create_root(0..4);
    for (cpu, threads, package) in [(0, "01", "03"), (1, "02", "03"), (3, "08", "00000000,0000000c")] {
        root.write_cpu(&format!("cpu{cpu}/topology/thread_siblings"), threads);
        root.write_cpu(&format!("cpu{cpu}/topology/core_siblings"), package);
        root.write_cpu(&format!("cpu{cpu}/topology/physical_package_id"), "-1");
    }
    root.write_cpu("cpu2/online", "0");
    root.write("sys/devices/system/node/node12/cpumap", "00000000,0000000e");
    let machine = read_machine(&root);
    assert_eq!(machine.topology.possible.to_string(), "0-3");
    assert_eq!(machine.topology.online.to_string(), "0-1,3");
    assert_eq!(format_groups(&machine, Level::Socket), "0=[0, 1] 1=[3]");
    assert_eq!(format_groups(&machine, Level::Node), "12=[1, 3] ?=[0]");
}

#[test]
fn isolated_cpus_include_nohz_full() {
    let root = FakeRoot::server(8);
    root.write_cpu("isolated", "2-3");
    for (nohz_full, isolated) in [("  (null)", "2-3"), ("\0", "2-3"), ("3,5", "2-3,5")] {
        root.write_cpu("nohz_full", nohz_full);
        assert_eq!(read_machine(&root).topology.isolated.to_string(), isolated);
    }
}

#[test]
fn intel_hybrid_core_types() {
    let root = create_root(0..3);
    root.write("proc/cpuinfo", "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 151\nstepping : 2\nmicrocode : 0x2c");
    for (cpu, frequency_khz) in ["3000000", "3000000", "2000000"].iter().enumerate() {
        root.write_cpu(&format!("cpu{cpu}/cpufreq/base_frequency"), frequency_khz);
    }
    let machine = read_machine(&root);
    assert_eq!(format_groups(&machine, Level::CoreType), "efficiency=[2] performance=[0, 1]");
    assert_eq!([machine.identity.stepping.unwrap(), machine.identity.microcode.unwrap()], ["2", "0x2c"]);
    root.write("sys/devices/cpu_core/cpus", "0");
    root.write("sys/devices/cpu_atom/cpus", "1-2");
    assert_eq!(format_groups(&read_machine(&root), Level::CoreType), "efficiency=[1, 2] performance=[0]");
}

#[test]
fn arm_core_types() {
    let root = create_root(0..3);
    let format_entry = |(cpu, part)| {
        format!("processor : {cpu}\nCPU implementer : 0x41\nCPU variant : 0x2\nCPU part : {part}\nCPU revision : 1\n\n")
    };
    root.write("proc/cpuinfo", &[(0, "0xd05"), (1, "0xd0b"), (2, "0xd05")].map(format_entry).concat());
    root.write("sys/class/dmi/id/sys_vendor", "Amazon EC2");
    let machine = read_machine(&root);
    assert_eq!(format_groups(&machine, Level::CoreType), "Cortex-A55=[0, 2] Cortex-A76=[1]");
    let identity = machine.identity;
    assert_eq!([identity.stepping.unwrap(), identity.hypervisor.unwrap()], ["r2p1", "Amazon Nitro"]);
    assert!(!identity.reports_steal);
}

#[test]
fn renumbered_cpus_have_no_topology() {
    let root = FakeRoot::server(8);
    root.set_ticks(2, std::time::Duration::ZERO);
    let monitor = Monitor::open(Options { root: Root::new(root.path()).unwrap(), ..Options::default() }).unwrap();
    assert_eq!(monitor.cpus().to_string(), "0-1");
    assert!(monitor.topology().is_none());
}
