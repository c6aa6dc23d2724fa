//! Synthetic machines with PMUs, as their drivers describe them in sysfs.

use crate::FakeRoot;

const INTEL_FORMAT: [(&str, &str); 8] = [
    ("format/event", "config:0-7"),
    ("format/umask", "config:8-15"),
    ("format/edge", "config:18"),
    ("format/any", "config:21"),
    ("format/inv", "config:23"),
    ("format/cmask", "config:24-31"),
    ("format/ldlat", "config1:0-15"),
    ("events/cpu-cycles", "event=0x3c"),
];

impl FakeRoot {
    pub fn add_pmu(&self, name: &str, pmu_type: u32, files: &[(&str, &str)]) {
        for (file, text) in [("type", pmu_type.to_string().as_str())].iter().chain(files) {
            self.write(&format!("sys/bus/event_source/devices/{name}/{file}"), text);
        }
    }

    pub fn set_intel_model(&self, model: u32) {
        self.write("proc/cpuinfo", &format!("vendor_id : GenuineIntel\ncpu family : 6\nmodel : {model}"));
    }

    /// A two-socket server with the older top-down events, energy, C-states and two memory controllers.
    pub fn skylake() -> Self {
        let root = Self::server(8);
        root.set_intel_model(0x55);
        let core = [
            ("caps/pmu_name", "skylake"),
            ("allow_tsx_force_abort", "1"),
            ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("events/topdown-total-slots", "event=0x3c,umask=0x0"),
            ("events/topdown-total-slots.scale", "4"),
            ("events/topdown-slots-issued", "event=0xe,umask=0x1"),
            ("events/topdown-slots-retired", "event=0xc2,umask=0x2"),
            ("events/topdown-fetch-bubbles", "event=0x9c,umask=0x1"),
            ("events/topdown-recovery-bubbles", "event=0xd,umask=0x3,cmask=1"),
        ];
        root.add_pmu("cpu", 4, &[&INTEL_FORMAT[..], &core].concat());
        let energy = [
            ("events/energy-pkg", "event=0x02"),
            ("events/energy-pkg.unit", "Joules"),
            ("events/energy-pkg.scale", "2.3283064365386962890625e-10"),
        ];
        root.add_pmu("power", 11, &[&energy[..], &[("cpumask", "0,2"), ("format/event", "config:0-7")]].concat());
        root.add_pmu(
            "cstate_core",
            12,
            &[("cpumask", "0-3"), ("format/event", "config:0-63"), ("events/c6-residency", "event=0x02")],
        );
        root.add_pmu(
            "cstate_pkg",
            13,
            &[("cpumask", "0,2"), ("format/event", "config:0-63"), ("events/c6-residency", "event=0x02")],
        );
        for (name, pmu_type) in [("uncore_imc_0", 20), ("uncore_imc_1", 21)] {
            let reads = [
                ("events/cas_count_read", "event=0x04,umask=0x03"),
                ("events/cas_count_read.unit", "MiB"),
                ("events/cas_count_read.scale", "6.103515625e-5"),
            ];
            root.add_pmu(
                name,
                pmu_type,
                &[&INTEL_FORMAT[..2], &reads, &[("cpumask", "0,2"), ("events/by_rank", "event=0xb0,umask=?")]].concat(),
            );
        }
        root.write("proc/sys/kernel/nmi_watchdog", "1");
        root
    }

    /// A server with `slots` and the top-down metrics events.
    pub fn sapphire_rapids() -> Self {
        let root = Self::server(4);
        let events = [
            ("events/slots", "event=0x00,umask=0x4"),
            ("events/topdown-retiring", "event=0x00,umask=0x80"),
            ("events/topdown-bad-spec", "event=0x00,umask=0x81"),
            ("events/topdown-fe-bound", "event=0x00,umask=0x82"),
            ("events/topdown-be-bound", "event=0x00,umask=0x83"),
        ];
        root.add_pmu("cpu", 4, &[&INTEL_FORMAT[..], &events].concat());
        root
    }

    /// Four Cortex-A55 and four Cortex-A76 cores.
    pub fn big_little() -> Self {
        let root = Self::server(8);
        root.write("proc/cpuinfo", "processor : 0\nCPU implementer : 0x41\nCPU part : 0xd05");
        let files = [
            ("format/event", "config:0-15"),
            ("events/cpu_cycles", "event=0x0011"),
            ("events/inst_retired", "event=0x0008"),
        ];
        for (name, pmu_type, cpus) in [("armv8_cortex_a55", 7, "0-3"), ("armv8_cortex_a76", 8, "4-7")] {
            root.add_pmu(name, pmu_type, &[&files[..], &[("cpus", cpus)]].concat());
        }
        root
    }

    pub fn hybrid_intel() -> Self {
        let root = Self::server(8);
        root.set_intel_model(0x97);
        let names = [
            "events/topdown-retiring",
            "events/topdown-bad-spec",
            "events/topdown-fe-bound",
            "events/topdown-be-bound",
        ];
        let big = ["event=0x00,umask=0x80", "event=0x00,umask=0x81", "event=0x00,umask=0x82", "event=0x00,umask=0x83"];
        let small = ["event=0xc2,umask=0x0", "event=0x73,umask=0x6", "event=0x71,umask=0x0", "event=0x74,umask=0x0"];
        let list_files =
            |terms: [&'static str; 4]| INTEL_FORMAT.into_iter().chain(names.into_iter().zip(terms)).collect::<Vec<_>>();
        root.add_pmu(
            "cpu_core",
            4,
            &[&list_files(big)[..], &[("cpus", "0-3"), ("events/slots", "event=0x00,umask=0x4")]].concat(),
        );
        root.add_pmu("cpu_atom", 10, &[&list_files(small)[..], &[("cpus", "4-7")]].concat());
        root
    }

    pub fn zen(family: u32, model: u32) -> Self {
        let root = Self::server(4);
        root.write("proc/cpuinfo", &format!("vendor_id : AuthenticAMD\ncpu family : {family}\nmodel : {model}"));
        root.add_pmu(
            "cpu",
            4,
            &[("format/event", "config:0-7,32-35"), ("format/umask", "config:8-15"), ("format/cmask", "config:24-31")],
        );
        root.add_pmu(
            "msr",
            9,
            &[("format/event", "config:0-63"), ("events/tsc", "event=0x00"), ("events/mperf", "event=0x02")],
        );
        root
    }

    pub fn neoverse(part: u32, revision: u32, slots: u32) -> Self {
        let root = Self::server(4);
        let cpuinfo = format!(
            "processor : 0\nCPU implementer : 0x41\nCPU variant : 0x0\nCPU part : {part:#x}\nCPU revision : {revision}"
        );
        root.write("proc/cpuinfo", &cpuinfo);
        let events = [("events/op_retired", "event=0x003a"), ("events/op_spec", "event=0x003b")];
        let slots = format!("{slots:#010x}");
        root.add_pmu(
            "armv8_pmuv3_0",
            8,
            &[&events[..], &[("cpus", "0-3"), ("format/event", "config:0-15"), ("caps/slots", &slots)]].concat(),
        );
        root
    }
}
