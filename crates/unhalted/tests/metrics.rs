//! Metrics: their events and values on synthetic machines, and one of the real kernel.

use unhalted::{Catalog, CpuModel, EventSet, MetricSet, Nanos, Root, Target};
use unhalted_testkit::{FakeRoot, assert_contains, assert_within};

fn open_catalog(root: &FakeRoot) -> Catalog {
    Catalog::new(&Root::new(root.path()).unwrap())
}

fn list_names(metrics: &MetricSet) -> Vec<&str> {
    metrics.metrics().iter().map(|metric| metric.name()).collect()
}

/// Evaluates the metrics in `list` over half a second, in which the events have `values`.
fn evaluate(catalog: &Catalog, list: &str, values: &[(&str, f64)]) -> Vec<Option<f64>> {
    let metrics = catalog.resolve_metrics(list).unwrap();
    let events = catalog.parse(metrics.events()).unwrap();
    let get_value = |event: usize| Some(values.iter().find(|(name, _)| events[event].name().ends_with(name))?.1);
    metrics.metrics().iter().map(|metric| metric.evaluate(get_value, Nanos::from_millis(500))).collect()
}

#[test]
fn ratios_share_groups() {
    let metrics = open_catalog(&FakeRoot::sapphire_rapids()).resolve_metrics("ipc, CPI,branch,l2_miss_rate").unwrap();
    assert_eq!(list_names(&metrics), ["ipc", "cpi", "branch_miss_rate", "branch_mpki", "l2_miss_rate"]);
    assert_eq!(
        metrics.events(),
        "{instructions,cycles,branch-misses,branches},{mem_load_retired.l2_miss,mem_load_retired.l2_hit}"
    );
    assert_eq!(metrics.metrics()[3].event_indices(), [0, 2]);
}

#[test]
fn flops_weigh_vector_widths() {
    let values = [
        (".scalar", 1e9),
        (".128b_packed_double", 1e9),
        (".4_flops", 1e9),
        (".256b_packed_single", 1e9),
        (".512b_packed_double", 1e9),
        (".512b_packed_single", 1e9),
    ];
    assert_eq!(evaluate(&open_catalog(&FakeRoot::skylake()), "GFLOPs,dp_gflops", &values), [Some(78.0), None]);
}

#[test]
fn memory_bandwidth_uses_the_controllers() {
    let values = [("count.rd", 1e9), ("count.wr", 5e8)];
    let expected = [Some(192.0), Some(128.0), Some(64.0), None];
    assert_eq!(evaluate(&open_catalog(&FakeRoot::skylake()), "memory", &values), expected);
    let broadwell = FakeRoot::skylake();
    broadwell.set_intel_model(0x4f);
    let values = [("cas_count_read/", 1e9 / 1_048_576.0)];
    assert_eq!(evaluate(&open_catalog(&broadwell), "memory_read_bandwidth", &values), [Some(2.0)]);
}

#[test]
fn hybrid_has_a_metric_for_each_core_type() {
    let root = FakeRoot::hybrid_intel();
    let catalog = open_catalog(&root);
    let metrics = catalog.resolve_metrics("ipc,cs_per_second").unwrap();
    assert_eq!(list_names(&metrics), ["cpu_atom/ipc/", "cpu_core/ipc/", "cs_per_second"]);
    assert_contains(metrics.events(), "{cpu_core/instructions/,cpu_core/cycles/}");
    assert_eq!(list_names(&catalog.resolve_metrics("cpu_core/tma_retiring/").unwrap()), ["cpu_core/retiring/"]);
}

#[test]
fn unsupported_metric_has_a_reason() {
    let metrics = open_catalog(&FakeRoot::zen(0x19, 1)).resolve_metrics("flops,dp_gflops").unwrap();
    assert_eq!(list_names(&metrics), ["gflops", "dp_gflops"]);
    assert_contains(&metrics.metrics()[1].why_unsupported().unwrap().reason, "no event for double_flop_count");
    let metrics = open_catalog(&FakeRoot::server(4)).resolve_metrics("TopdownL1").unwrap();
    assert_eq!(metrics.events(), "");
    assert_contains(&metrics.metrics()[0].why_unsupported().unwrap().reason, "no hardware counters");
}

#[test]
fn invalid_metric_errors() {
    let root = FakeRoot::skylake();
    let catalog = open_catalog(&root);
    for (list, expected) in [("ipc,gflosp", "near: gflops"), (" , ", "names no metric"), ("gpu/ipc/", "not a core PMU")]
    {
        assert_contains(&catalog.resolve_metrics(list).unwrap_err().to_string(), expected);
    }
}

#[test]
fn every_model_has_the_main_metrics() {
    for model in CpuModel::list_all() {
        let catalog = Catalog::for_cpu_model(model.name()).unwrap();
        let metrics = catalog.list_metrics();
        let mut expected = vec!["l1d_miss_rate", "l2_miss_rate", "l3_miss_rate", "dtlb_mpki", "branch_miss_rate"];
        let is_arm = model.name().starts_with("neoverse");
        expected.push(if is_arm { "memory_read_estimate" } else { "memory_bandwidth" });
        if model.name() != "neoverse-n1" {
            expected.push("gflops");
        }
        if !["zen2", "zen3", "neoverse-n1"].contains(&model.name()) {
            expected.extend(["retiring", "bad_speculation", "frontend_bound", "backend_bound"]);
            if !is_arm {
                expected.extend(["light_operations", "machine_clears", "fetch_bandwidth", "core_bound"]);
            }
        }
        for name in expected {
            let mut matches = metrics.iter().filter(|metric| metric.name().split('/').any(|part| part == name));
            assert!(matches.any(|metric| metric.why_unsupported().is_none()), "{}: {name}", model.name());
        }
    }
}

#[test]
fn page_fault_rate_is_measured() {
    let metrics = Catalog::new(&Root::default()).resolve_metrics("page_faults_per_second").unwrap();
    let mut set = EventSet::new(Target::Thread);
    set.add("page-faults,duration_time").unwrap();
    set.add(metrics.events()).unwrap();
    set.start().unwrap();
    std::hint::black_box(vec![1u8; 1 << 26]);
    let counts = set.stop().unwrap();
    let expected = counts.get("page-faults").unwrap() * 1e9 / counts.get("duration_time").unwrap();
    assert!(expected > 0.0);
    assert_within(1.0, metrics.metrics()[0].compute(counts, 2).unwrap().value, expected);
}
