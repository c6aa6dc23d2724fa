//! Checks the metrics against kernels whose floating-point operations and memory traffic are known.

use crate::events::explain_missing_pmu;
use crate::events::pmu::Pmu;
use crate::{Catalog, EventSet, Root, Target, get_allowed_cpus, set_affinity};
use std::hint::black_box;
use std::num::NonZeroU64;
use unhalted_model::{CpuSet, Unavailable};
use unhalted_sys::flop_kernels::FlopKernel;

/// About 50 ms, which is enough for multiplexed groups to take turns.
const FLOP_ITERATIONS: NonZeroU64 = NonZeroU64::new(50_000_000).unwrap();
const FLOP_TOLERANCE: f64 = 0.05;
/// Caches keep a part of the buffer, and the memory controllers also count other tasks.
const BYTE_TOLERANCE: f64 = 0.25;
const PASS_COUNT: usize = 4;
const MIN_BUFFER_BYTES: usize = 256 << 20;
const MAX_BUFFER_BYTES: usize = 2 << 30;

/// One metric on one kernel. The amounts are totals over the run, in operations or bytes.
#[derive(Clone, Debug)]
pub struct MetricCheck {
    pub pmu: String,
    pub kernel: &'static str,
    pub metric: &'static str,
    pub expected: f64,
    pub measured: Result<f64, Unavailable>,
    /// The largest relative error that passes.
    pub tolerance: f64,
}

impl MetricCheck {
    /// Returns `None` if the metric was not measured.
    pub fn has_passed(&self) -> Option<bool> {
        self.measured.as_ref().ok().map(|measured| (measured / self.expected - 1.0).abs() <= self.tolerance)
    }
}

/// Runs the kernels on one CPU of each core type.
pub fn check_metrics() -> Result<Vec<MetricCheck>, Unavailable> {
    let catalog = Catalog::new(&Root::default());
    if !catalog.has_core_pmu() {
        return Err(explain_missing_pmu());
    }
    let allowed_cpus = get_allowed_cpus().map_err(Unavailable::from_reason)?;
    let mut checks = Vec::new();
    for pmu in catalog.get_core_pmus() {
        let Some(cpu) = allowed_cpus.iter().find(|cpu| pmu.cpus.as_ref().is_none_or(|cpus| cpus.contains(*cpu))) else {
            continue;
        };
        let run_pinned = || {
            set_affinity(&CpuSet::from_iter([cpu])).map_err(Unavailable::from_reason)?;
            Ok(run_kernels(&catalog, pmu, get_buffer_size(catalog.get_root(), cpu)))
        };
        // A thread of its own leaves the caller's affinity alone.
        let result = std::thread::scope(|scope| scope.spawn(run_pinned).join());
        checks.extend(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
    }
    Ok(checks)
}

/// Returns eight times the size of the largest cache of `cpu`, within limits.
fn get_buffer_size(root: &Root, cpu: u32) -> usize {
    let read_kib = |index| {
        let text = root.read_text(&format!("sys/devices/system/cpu/cpu{cpu}/cache/index{index}/size"))?;
        text.strip_suffix('K')?.parse::<usize>().ok()
    };
    ((0..5).filter_map(read_kib).max().unwrap_or(0) * 1_024 * 8).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES)
}

fn run_kernels(catalog: &Catalog, pmu: &Pmu, buffer_bytes: usize) -> Vec<MetricCheck> {
    let mut checks = Vec::new();
    let mut check = |kernel, metric, expected, tolerance, work: &mut dyn FnMut()| {
        // The metrics are in billions a second.
        let measured = measure_total(catalog, metric, &pmu.name, work).map(|total| total * 1e9);
        checks.push(MetricCheck { pmu: pmu.name.clone(), kernel, metric, expected, measured, tolerance });
    };
    for kernel in FlopKernel::list_supported() {
        let expected = (kernel.flops_per_iteration * FLOP_ITERATIONS.get()) as f64;
        for metric in ["gflops", if kernel.is_double { "dp_gflops" } else { "sp_gflops" }] {
            check(kernel.name, metric, expected, FLOP_TOLERANCE, &mut || _ = kernel.run(FLOP_ITERATIONS));
        }
    }
    // Not zeros, which would all be one shared page.
    let mut buffer = vec![1u64; buffer_bytes / 8];
    let expected = (PASS_COUNT * buffer_bytes) as f64;
    for metric in ["l1d_fill_bandwidth", "memory_read_bandwidth", "memory_bandwidth"] {
        check("sequential read", metric, expected, BYTE_TOLERANCE, &mut || {
            for _ in 0..PASS_COUNT {
                black_box(black_box(&buffer).iter().sum::<u64>());
            }
        });
    }
    check("sequential update", "memory_write_bandwidth", expected, BYTE_TOLERANCE, &mut || {
        for _ in 0..PASS_COUNT {
            for word in black_box(&mut buffer) {
                *word += 1;
            }
        }
    });
    checks
}

/// Measures the rate `metric_name` while this thread does `work`, and multiplies it by the elapsed seconds.
fn measure_total(
    catalog: &Catalog,
    metric_name: &str,
    pmu_name: &str,
    work: &mut dyn FnMut(),
) -> Result<f64, Unavailable> {
    let metrics = catalog.resolve_metrics(metric_name).map_err(Unavailable::from_reason)?;
    let metric = metrics.metrics().iter().find(|metric| metric.core_pmu().is_none_or(|name| name == pmu_name));
    let metric = metric.ok_or_else(explain_missing_pmu)?;
    if let Some(reason) = metric.why_unsupported() {
        return Err(reason.clone());
    }
    let mut set = EventSet::new(Target::Thread);
    set.add(metrics.events()).and_then(|()| set.start()).map_err(Unavailable::from_reason)?;
    if let Some(reason) = metric.event_indices().into_iter().find_map(|event| set.why_unsupported(event)) {
        return Err(reason.clone());
    }
    work();
    let counts = set.stop().map_err(Unavailable::from_reason)?;
    let rate = metric.compute(counts, 0).ok_or_else(|| Unavailable::from_reason("its events were never scheduled"))?;
    Ok(rate.value * counts.elapsed().0 as f64 / 1e9)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn rate_becomes_a_total() {
        let mut sleep_repeatedly = || (0..20).for_each(|_| std::thread::sleep(Duration::from_millis(1)));
        let total =
            measure_total(&Catalog::new(&Root::default()), "cs_per_second", "cpu", &mut sleep_repeatedly).unwrap();
        assert!((10.0..200.0).contains(&total) && (total - total.round()).abs() < 1e-6, "{total}");
    }

    #[test]
    fn verdict_follows_the_tolerance() {
        let judge = |measured| {
            MetricCheck { pmu: "cpu".into(), kernel: "", metric: "", expected: 100.0, measured, tolerance: 0.05 }
                .has_passed()
        };
        assert_eq!([96.0, 104.0, 50.0, 200.0].map(|measured| judge(Ok(measured)).unwrap()), [true, true, false, false]);
        assert_eq!(judge(Err(explain_missing_pmu())), None);
    }
}
