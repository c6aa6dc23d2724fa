//! Event name parsing on synthetic sysfs trees. The expected encodings are from the vendors' manuals.

use unhalted::{Catalog, EventSet, Preset, Root, Target};
use unhalted_testkit::{FakeRoot, assert_contains, needs_root, report_skip};

fn open_catalog(root: &FakeRoot) -> Catalog {
    Catalog::new(&Root::new(root.path()).unwrap())
}

/// Formats each encoding of the event `name` as `type:config[:config1][@cpus]`.
fn format_encodings(root: &FakeRoot, name: &str) -> String {
    let events = open_catalog(root).parse(name).unwrap();
    let mut texts = Vec::new();
    for encoding in events[0].encodings() {
        let [config, config1, ..] = encoding.config();
        let mut text = format!("{}:{config:#x}", encoding.pmu_type());
        if config1 != 0 {
            text += &format!(":{config1:#x}");
        }
        if let Some(cpus) = encoding.cpus() {
            text += &format!("@{cpus}");
        }
        texts.push(text);
    }
    texts.join(" ")
}

#[test]
fn intel_encodings() {
    let root = FakeRoot::skylake();
    let cases = [
        ("cycles:u", "0:0x0"),
        (" PAPI_tot_ins ", "0:0x1"),
        ("LLC-load-misses", "3:0x10002"),
        ("PAPI_L3_TCM", "4:0x412e"),
        ("PAPI_TLB_DM", "4:0x108 4:0x149"),
        ("PAPI_TLB_SD", ""),
        ("r01c2", "4:0x1c2"),
        ("0x1c2:k", "4:0x1c2"),
        ("450", "4:0x1c2"),
        ("cpu/r1c2/", "4:0x1c2"),
        ("cpu/event=0x3c,umask=0/", "4:0x3c"),
        ("CPU/ event = 14, umask=1, inv, cmask=16 /u", "4:0x1080010e"),
        ("mem-loads", "4:0x1cd:0x3"),
        ("cpu/ldlat=30,Mem-Loads/", "4:0x1cd:0x1e"),
        ("cpu/instructions/", "0:0x1"),
        ("power/energy-pkg/", "11:0x2@0,2"),
        ("cstate_core/c6-residency/", "12:0x2@0-3"),
        ("uncore_imc/cas_count_read/", "20:0x304@0,2 21:0x304@0,2"),
        ("cas_count_read", "20:0x304@0,2 21:0x304@0,2"),
        ("imc_1/by_rank,umask=5/", "21:0x5b0@0,2"),
    ];
    for (name, expected) in cases {
        assert_eq!(format_encodings(&root, name), expected, "{name}");
    }
    let events = open_catalog(&root).parse("power/energy-pkg/,{cycles,cpu/event=1,name=mine/}:u").unwrap();
    assert_eq!((events[0].unit(), events[0].scale()), ("Joules", 0.5f64.powi(32)));
    assert_eq!([events[1].name(), events[2].name()], ["cycles:u", "mine"]);
}

#[test]
fn hybrid_has_one_encoding_per_core_pmu() {
    let root = FakeRoot::hybrid_intel();
    assert_eq!(format_encodings(&root, "instructions"), "0:0xa00000001@4-7 0:0x400000001@0-3");
    assert_eq!(format_encodings(&root, "r3c"), "10:0x3c@4-7 4:0x3c@0-3");
    assert_eq!(format_encodings(&root, "cpu_atom/cycles/"), "0:0xa00000000@4-7");
    assert_eq!(format_encodings(&root, "slots"), "4:0x400@0-3");
}

#[test]
fn amd_event_number_spans_two_bit_ranges() {
    assert_eq!(format_encodings(&FakeRoot::zen(0x19, 0x11), "cpu/event=0x120,umask=1/"), "4:0x100000120");
}

#[test]
fn ref_cycles_fall_back_to_mperf() {
    let root = FakeRoot::server(4);
    assert_eq!(format_encodings(&root, "ref-cycles"), "");
    root.add_pmu("msr", 9, &[("format/event", "config:0-63"), ("events/mperf", "event=0x02")]);
    assert_eq!(format_encodings(&root, "ref-cycles"), "9:0x2");
}

#[test]
fn invalid_event_errors() {
    let root = FakeRoot::skylake();
    let cases = [
        ("cycles,instrctions", "near: instructions"),
        ("energy-pk", "near: power/energy-pkg/"),
        ("pwer/energy-pkg/", "near: power"),
        ("cpu/evnt=1/", "near: event"),
        ("cpu/event=0x100/", "does not fit into the 8 bits of event"),
        ("cpu/event=x/", "\"x\" is not a number"),
        ("uncore_imc/by_rank/", "needs a value"),
        ("c6-residency", "ambiguous"),
        ("cycles:z", "\"z\""),
        ("steal:cpu99", "no such CPU online: 99"),
        ("stealtime:::CPU0", "the first is cpu1"),
        ("cpu-wait:u", "takes no modifier"),
        ("l1d-load-store", "is not an event"),
        ("l1d.replacment", "near: l1d.replacement"),
        ("perf::NO-SUCH", "is not an event"),
        ("PAPI_FP_OP", "near: PAPI_FP_OPS"),
        ("sched:sched_switch", "tracefs is not mounted"),
    ];
    for (list, expected) in cases {
        let message = open_catalog(&root).parse(list).unwrap_err().to_string();
        assert!(message.contains(expected), "{list}: {message}");
    }
}

#[test]
fn listed_events_parse() {
    for root in [FakeRoot::skylake(), FakeRoot::hybrid_intel(), FakeRoot::neoverse(0xd4f, 0, 8)] {
        let catalog = open_catalog(&root);
        let listings = catalog.list();
        assert!(listings.iter().any(|listing| listing.name == "instructions"));
        // A `?` marks a term whose value the user must supply.
        for listing in listings.iter().filter(|listing| !listing.description.contains('?')) {
            for name in listing.aliases.iter().chain([&listing.name]) {
                assert_eq!(catalog.parse(name).unwrap()[0].unit(), listing.unit, "{name}");
            }
        }
    }
}

#[test]
fn short_cache_names() {
    let root = FakeRoot::skylake();
    let cases = [
        ("L1-dcache-loads", 0),
        ("l1d", 0),
        ("l1d-load-misses", 0x10000),
        ("L1-data-miss", 0x10000),
        ("l1-d-misses-write", 0x10100),
        ("l1i-speculative-read-refs", 0x201),
        ("L2-store-misses:u", 0x10102),
        ("llc-prefetches", 0x202),
        ("Data-TLB-Reference", 3),
        ("i-tlb-miss", 0x10004),
        ("bpu-misses", 0x10005),
        ("branches-loads", 5),
        ("node-ops", 6),
    ];
    for (name, config) in cases {
        assert_eq!(format_encodings(&root, name), format!("3:{config:#x}"), "{name}");
    }
    assert_eq!(format_encodings(&root, "branch-misses"), "0:0x5");
}

#[test]
fn libpfm_spellings() {
    let root = FakeRoot::skylake();
    let cases = [
        ("perf::TASK-CLOCK", "1:0x1"),
        ("perf_event:::perf::CYCLES:u=1:k=0", "0:0x0"),
        ("perf::PERF_COUNT_SW_PAGE_FAULTS_MIN", "1:0x5"),
        ("PERF_COUNT_HW_REF_CPU_CYCLES", "0:0x9"),
        ("perf::PERF_COUNT_HW_CACHE_MISSES", "0:0x3"),
        ("perf::PERF_COUNT_HW_CACHE_LL:WRITE:MISS", "3:0x10102"),
        ("perf::L1-DCACHE-LOAD-MISSES", "3:0x10000"),
        ("L1D:REPLACEMENT", "4:0x151"),
        ("FP_ARITH_INST_RETIRED:SCALAR_DOUBLE:u", "4:0x1c7"),
    ];
    for (name, expected) in cases {
        assert_eq!(format_encodings(&root, name), expected, "{name}");
        assert_eq!(open_catalog(&root).parse(name).unwrap()[0].name(), name);
    }
    let events = open_catalog(&root).parse("perf::CYCLES:u=1:k=0,cycles:u,cycles").unwrap();
    assert!(events[0].shares_modes_with(&events[1]) && !events[0].shares_modes_with(&events[2]));
    assert_eq!(format_encodings(&FakeRoot::zen(0x19, 0x11), "RETIRED_SSE_AVX_FLOPS:ANY"), "4:0x1f03");
}

#[test]
fn vendor_names_follow_the_processor() {
    assert_eq!(format_encodings(&FakeRoot::skylake(), "DTLB_LOAD_MISSES.WALK_COMPLETED:u"), "4:0xe08");
    assert_eq!(format_encodings(&FakeRoot::skylake(), "cpu/l1d.replacement,cmask=2/"), "4:0x2000151");
    assert_eq!(format_encodings(&FakeRoot::skylake(), "unc_m_cas_count.wr"), "20:0xc04@0,2 21:0xc04@0,2");
    assert_eq!(format_encodings(&FakeRoot::sapphire_rapids(), "dtlb_load_misses.walk_completed"), "4:0xe12");
    assert_eq!(format_encodings(&FakeRoot::hybrid_intel(), "br_inst_retired.cond"), "10:0x7ec4@4-7 4:0x11c4@0-3");
    assert_eq!(format_encodings(&FakeRoot::hybrid_intel(), "cpu_core/br_inst_retired.cond/"), "4:0x11c4@0-3");
    assert_eq!(format_encodings(&FakeRoot::zen(0x1a, 2), "fp_ret_sse_avx_ops.all"), "4:0xf03");
    assert_eq!(format_encodings(&FakeRoot::neoverse(0xd4f, 0, 8), "fp_scale_ops_spec"), "8:0x80c0@0-3");
}

#[test]
fn unsupported_events_have_a_reason() {
    let without_l3 = FakeRoot::neoverse(0xd0c, 0, 0);
    without_l3.add_pmu("armv8_pmuv3_0", 8, &[("events/cpu_cycles", "event=0x0011")]);
    let cases = [
        (FakeRoot::zen(0x19, 1), "l1d.replacement", "is an event of Intel"),
        (FakeRoot::zen(0x19, 0x11), "umc_cas_cmd.rd", "no amd_umc PMU"),
        (FakeRoot::zen(0x19, 1), "PAPI_DP_OPS", "has no event for PAPI_DP_OPS"),
        (FakeRoot::server(4), "l1d.replacement", "no hardware counters"),
        (FakeRoot::server(4), "PAPI_FP_OPS", "no hardware counters"),
        (FakeRoot::hybrid_intel(), "PAPI_DP_OPS", "as in cpu_core/PAPI_DP_OPS/"),
        (without_l3, "l3d_cache", "does not implement it"),
    ];
    for (root, name, expected) in cases {
        assert_contains(&open_catalog(&root).parse(name).unwrap()[0].why_unsupported().unwrap().to_string(), expected);
    }
}

#[test]
fn derived_presets_have_weights() {
    let list_terms = |root: &FakeRoot, name| {
        let events = open_catalog(root).parse(name).unwrap();
        events[0].encodings().iter().map(|encoding| (encoding.weight(), encoding.config()[0])).collect::<Vec<_>>()
    };
    assert_eq!(list_terms(&FakeRoot::skylake(), "PAPI_DP_OPS"), [(1, 0x1c7), (2, 0x4c7), (4, 0x10c7), (8, 0x40c7)]);
    assert_eq!(list_terms(&FakeRoot::hybrid_intel(), "cpu_core/PAPI_DP_OPS/"), [(1, 0x1c7), (2, 0x4c7), (4, 0x10c7)]);
    assert_eq!(list_terms(&FakeRoot::zen(0x19, 1), "PAPI_BR_TKN"), [(1, 0xc4), (-1, 0xc2), (1, 0xd1)]);
    assert_eq!(list_terms(&FakeRoot::neoverse(0xd40, 0, 8), "PAPI_FP_OPS"), [(2, 0x80c0), (1, 0x80c1)]);
}

#[test]
fn presets_are_in_papi_code_order() {
    let presets = Preset::list_all();
    assert_eq!(presets.len(), 108);
    assert_eq!(
        [presets[0].name, presets[0x3b].name, presets[0x6b].name],
        ["PAPI_L1_DCM", "PAPI_TOT_CYC", "PAPI_REF_CYC"]
    );
}

#[test]
fn tracepoint_patterns_expand() {
    let root = FakeRoot::server(4);
    for (name, id) in [("sched/sched_switch", "7"), ("sched/sched_waking", "8"), ("syscalls/sys_enter_read", "9")] {
        root.write(&format!("sys/kernel/tracing/events/{name}/id"), id);
    }
    root.write("sys/kernel/tracing/events/sched/enable", "0");
    let catalog = open_catalog(&root);
    let list_names =
        |list| catalog.parse(list).unwrap().iter().map(|event| event.name().to_owned()).collect::<Vec<_>>();
    assert_eq!(list_names("sched:*,cs"), ["sched:sched_switch", "sched:sched_waking", "cs"]);
    assert_eq!(list_names("SYSCALLS : sys_enter_rea?:k"), ["syscalls:sys_enter_read:k"]);
    assert_eq!(list_names("{*:*waking}:u"), ["sched:sched_waking:u"]);
    assert_eq!(format_encodings(&root, "sched:sched_waking"), "2:0x8");
    assert_eq!(catalog.list_tracepoints().len(), 3);
    let get_error = |list: &str| catalog.parse(list).unwrap_err().to_string();
    assert_contains(&get_error("sched:sched_swich"), "matches no tracepoint (near: sched_switch");
    assert_contains(&get_error("shed:*"), "is not an event");
    assert_contains(&get_error(&"*:*,".repeat(400)), "over 1024 events");
}

#[test]
fn tracepoints_count_system_calls() {
    if !needs_root() {
        return;
    }
    if !std::path::Path::new("/sys/kernel/tracing/events/syscalls").exists() {
        return report_skip("a mounted tracefs with system call events");
    }
    let mut set = EventSet::new(Target::Thread);
    set.add("cpu-migrations,syscalls:sys_e*_sched_yiel?").unwrap();
    set.start().unwrap();
    for _ in 0..100 {
        std::thread::yield_now();
    }
    assert_eq!(set.values().unwrap()[1..], [Some(100), Some(100)]);
    assert_eq!(set.stop().unwrap().get("syscalls:sys_exit_sched_yield"), Some(100.0));
}
