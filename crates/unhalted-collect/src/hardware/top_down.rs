//! The live view's level-1 top-down analysis, which splits each CPU's issue slots by the metrics of `TopdownL1`.

use crate::{Catalog, Metric, MetricSet};
use unhalted_model::Nanos;

/// Returns the metrics of each core type, in the order of [`Hardware::top_down`](unhalted_model::Hardware::top_down).
pub fn resolve_metrics(catalog: &Catalog) -> MetricSet {
    let names = "retiring,bad_speculation,frontend_bound,backend_bound,smt_contention";
    if catalog.has_core_pmu() { catalog.resolve_metrics(names).unwrap_or_default() } else { MetricSet::default() }
}

/// Computes the shares, which add up to 1, for the first core type whose events all have a value. `get_value` takes an
/// index into the events of `metrics`.
pub fn compute_shares(metrics: &MetricSet, get_value: impl Fn(usize) -> Option<f64>) -> Option<[f64; 5]> {
    let compute_for_core_type = |first: &Metric| {
        let mut shares = [0.0; 5];
        let same_type = metrics.metrics().iter().filter(|metric| metric.core_pmu() == first.core_pmu());
        for (index, metric) in same_type.enumerate() {
            // Only AMD has the last category.
            if index < 4 || metric.why_unsupported().is_none() {
                shares[index] = metric.evaluate(&get_value, Nanos::ZERO)?;
            }
        }
        // Multiplexing and the vendors' corrections make the sum deviate from 100.
        let sum: f64 = shares.iter().sum();
        (sum > 0.0).then(|| shares.map(|share| share / sum))
    };
    metrics.metrics().iter().take(metrics.metrics().len() / 5).find_map(compute_for_core_type)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Root;
    use unhalted_testkit::FakeRoot;

    /// Returns the percentages if the named events have `values`, and the others are unknown.
    fn evaluate(fake_root: &FakeRoot, values: &[(&str, f64)]) -> Option<[u64; 5]> {
        let catalog = Catalog::new(&Root::new(fake_root.path()).unwrap());
        let metrics = resolve_metrics(&catalog);
        let events = catalog.parse(metrics.events()).unwrap_or_default();
        let get_value = |event: usize| Some(values.iter().find(|(name, _)| *name == events[event].name())?.1);
        compute_shares(&metrics, get_value).map(|shares| shares.map(|share| (share * 100.0).round() as u64))
    }

    #[test]
    fn hybrid_intel_selects_formulas_by_core() {
        let on_atom = [
            ("cpu_atom/cycles/", 20.0),
            ("cpu_atom/topdown_retiring.all/", 20.0),
            ("cpu_atom/topdown_bad_speculation.all/", 5.0),
            ("cpu_atom/topdown_fe_bound.all/", 35.0),
            ("cpu_atom/topdown_be_bound.all/", 40.0),
        ];
        assert_eq!(evaluate(&FakeRoot::hybrid_intel(), &on_atom), Some([20, 5, 35, 40, 0]));
        let on_core = [
            ("cpu_core/topdown-retiring/", 400.0),
            ("cpu_core/topdown-bad-spec/", 100.0),
            ("cpu_core/topdown-fe-bound/", 200.0),
            ("cpu_core/topdown-be-bound/", 300.0),
            ("cpu_core/int_misc.uop_dropping/", 20.0),
        ];
        assert_eq!(evaluate(&FakeRoot::hybrid_intel(), &on_core), Some([40, 12, 18, 30, 0]));
    }

    #[test]
    fn skylake_slots_depend_on_smt() {
        let values = [
            ("cycles", 100.0),
            ("uops_retired.retire_slots", 120.0),
            ("uops_issued.any", 140.0),
            ("idq_uops_not_delivered.core", 80.0),
            ("int_misc.recovery_cycles", 5.0),
            ("int_misc.recovery_cycles_any", 5.0),
            ("cpu_clk_unhalted.one_thread_active", 1.0),
            ("cpu_clk_unhalted.ref_xclk", 2.0),
        ];
        let root = FakeRoot::skylake();
        assert_eq!(evaluate(&root, &values), Some([30, 10, 20, 40, 0]));
        root.write_cpu("smt/active", "1");
        assert_eq!(evaluate(&root, &values), Some([40, 10, 27, 23, 0]));
    }

    #[test]
    fn intel_without_table_uses_aliases_unless_smt_is_on() {
        let values = [
            ("topdown-total-slots", 400.0),
            ("topdown-slots-retired", 120.0),
            ("topdown-slots-issued", 140.0),
            ("topdown-recovery-bubbles", 20.0),
            ("topdown-fetch-bubbles", 80.0),
        ];
        let broadwell = FakeRoot::skylake();
        broadwell.set_intel_model(0x4f);
        assert_eq!(evaluate(&broadwell, &values), Some([30, 10, 20, 40, 0]));
        broadwell.write_cpu("smt/active", "1");
        assert_eq!(evaluate(&broadwell, &values), None);
    }

    #[test]
    fn zen_width_depends_on_generation() {
        let create_values = |width: f64| {
            [
                ("cycles", 100.0),
                ("ex_ret_ops", 25.0 * width),
                ("de_src_op_disp.all", 30.0 * width),
                ("de_no_dispatch_per_slot.no_ops_from_frontend", 20.0 * width),
                ("de_no_dispatch_per_slot.backend_stalls", 40.0 * width),
                ("de_no_dispatch_per_slot.smt_contention", 10.0 * width),
            ]
        };
        assert_eq!(evaluate(&FakeRoot::zen(0x19, 0x11), &create_values(6.0)), Some([25, 5, 20, 40, 10]));
        assert_eq!(evaluate(&FakeRoot::zen(0x1a, 2), &create_values(8.0)), Some([25, 5, 20, 40, 10]));
        assert_eq!(evaluate(&FakeRoot::zen(0x19, 1), &create_values(6.0)), None);
        assert_eq!(evaluate(&FakeRoot::zen(0x19, 0x11), &create_values(0.0)), None);
    }

    #[test]
    fn neoverse_corrections_depend_on_core() {
        // Half of the slots stall, 20% at the front and 30% at the back; 1 cycle in 100 mispredicts; 80% of ops retire.
        let evaluate_core = |part, revision, width: u32, excess: f64| {
            let values = [
                ("cycles", 100.0),
                ("stall_slot_frontend", 20.0 * f64::from(width) + excess),
                ("stall_slot_backend", 30.0 * f64::from(width)),
                ("stall_slot", 50.0 * f64::from(width) + excess),
                ("br_mis_pred", 1.0),
                ("op_retired", 80.0),
                ("op_spec", 100.0),
            ];
            evaluate(&FakeRoot::neoverse(part, revision, width), &values)
        };
        assert_eq!(evaluate_core(0xd40, 1, 8, 0.0), Some([40, 14, 16, 30, 0]));
        assert_eq!(evaluate_core(0xd4f, 1, 8, 0.0), Some([40, 14, 19, 27, 0]));
        assert_eq!(evaluate_core(0xd49, 3, 5, 0.0), Some([40, 14, 19, 27, 0]));
        assert_eq!(evaluate_core(0xd49, 0, 5, 100.0), Some([40, 14, 19, 27, 0]));
        assert_eq!(evaluate_core(0xd0c, 1, 0, 0.0), None);
    }
}
