//! Self-tests of the core PMUs. Some hypervisors expose counters that open and run, but count almost nothing.
//!
//! Most tests count a loop of 200,000 instructions. A PMU is rejected if it reports fewer than 90% of them, or fewer
//! cycles than one for every 16 instructions.

use super::counts::CounterReading;
use super::perf_api::{CounterGroup, counted_loop, run_on_cpus};
use crate::events::builtin::{CYCLES, HARDWARE, INSTRUCTIONS};
use crate::events::pmu::Pmu;
use crate::machine::read_isolated_cpus;
use crate::sources::{denial, perf as switches};
use crate::{Catalog, Root};
use std::io;
use std::time::Duration;
use unhalted_model::{CpuSet, Nanos, Unavailable};
use unhalted_sys::monotonic_ns;
use unhalted_sys::perf::{Flags, PerfRecord, Scope, Selector, SwitchEventReader, count_overflows};

/// Two instructions each; about 50 µs in total.
const LOOP_ITERATIONS: u64 = 100_000;
/// A group that fits is scheduled within a few ticks, even if it is multiplexed with others.
const SCHEDULING_TIMEOUT: Nanos = Nanos::from_millis(25);
/// Ends a trial whose enabled time does not advance.
const MAX_ATTEMPTS: usize = 2_000;
const IDLE_SLEEP_TIME: Duration = Duration::from_millis(4);

/// Reads the first event of `group`; `None` if the group is in the error state.
fn read_leader(group: &mut CounterGroup) -> io::Result<Option<CounterReading>> {
    Ok(group.read()?.map(|reading| CounterReading {
        raw_count: reading.values[0],
        enabled_ns: reading.enabled_ns,
        running_ns: reading.running_ns,
        ..CounterReading::default()
    }))
}

/// Runs `trial` on a few of `cpus`, excluding isolated ones, until it returns a value.
fn try_on_cpus<T: Send>(root: &Root, cpus: Option<&CpuSet>, trial: impl Fn(u32) -> Option<T> + Sync) -> Option<T> {
    let isolated = read_isolated_cpus(root);
    run_on_cpus(|cpu| !isolated.contains(cpu) && cpus.is_none_or(|cpus| cpus.contains(cpu)), trial)
}

fn restrict_to_user_mode(selector: Selector) -> Selector {
    Selector {
        flags: Flags { exclude_kernel: true, exclude_hypervisor: true, exclude_guest: true, ..Flags::default() },
        ..selector
    }
}

fn create_generic_selector(catalog: &Catalog, pmu: &Pmu, config: u64) -> Selector {
    catalog.encode_generic(pmu, HARDWARE, config).selector
}

/// Returns the count of the first of `selectors` over one run of the loop; `None` if the group is never scheduled for
/// a whole run.
fn count_loop(scope: Scope, selectors: &[Selector]) -> io::Result<Option<u64>> {
    let mut group = CounterGroup::new(scope);
    for selector in selectors {
        group.add(&restrict_to_user_mode(*selector))?;
    }
    group.set_enabled(true)?;
    for _ in 0..MAX_ATTEMPTS {
        let before = read_leader(&mut group)?.unwrap_or_default();
        counted_loop(LOOP_ITERATIONS);
        let after = read_leader(&mut group)?.unwrap_or_default();
        let running_ns = after.running_ns.saturating_sub(before.running_ns);
        if running_ns > 0 && running_ns >= after.enabled_ns - before.enabled_ns {
            return Ok(Some(after.raw_count - before.raw_count));
        }
        if after.enabled_ns >= SCHEDULING_TIMEOUT.0 {
            break;
        }
    }
    Ok(None)
}

/// Returns whether `selectors` can be scheduled on the PMU together. The kernel validates a group only against an
/// empty PMU, so if the NMI watchdog occupies a counter, a group can open and never run.
///
/// CPU-wide groups are multiplexed with each other, and a task's groups get only the counters that those leave. So the
/// trial is CPU-wide if the group `is_cpu_wide`.
pub fn can_schedule_group(root: &Root, cpus: Option<&CpuSet>, is_cpu_wide: bool, selectors: &[Selector]) -> bool {
    let get_scope = |cpu| if is_cpu_wide { Scope::Cpu(cpu) } else { Scope::OwnThread };
    try_on_cpus(root, cpus, |cpu| Some(matches!(count_loop(get_scope(cpu), selectors), Ok(Some(_))))).unwrap_or(true)
}

fn check_count(event_name: &str, count: u64, min_count: u64) -> Result<(), Unavailable> {
    if count >= min_count {
        return Ok(());
    }
    let instruction_count = 2 * LOOP_ITERATIONS;
    let reason = format!(
        "the PMU self-test failed: a loop of {instruction_count} instructions counted {count} {event_name}, \
         expected at least {min_count}"
    );
    Err(Unavailable::from_reason(reason).with_cure("give the virtual machine a real PMU, or use bare metal"))
}

/// Checks that `pmu` counts a loop of known length plausibly.
pub fn check_known_loop(catalog: &Catalog, pmu: &Pmu) -> Result<(), Unavailable> {
    let instruction_count = 2 * LOOP_ITERATIONS;
    // No core retires sixteen instructions a cycle.
    let checks =
        [("instructions", INSTRUCTIONS, instruction_count * 9 / 10), ("cycles", CYCLES, instruction_count / 16)];
    let run_checks = || {
        for (name, config, min_count) in checks {
            match count_loop(Scope::OwnThread, &[create_generic_selector(catalog, pmu, config)]) {
                Ok(Some(count)) => check_count(name, count, min_count)?,
                Err(error) if denial::is_refusal(&error) => {
                    return Err(denial::explain_perf_error(error, denial::PerfScope::OwnTasks));
                }
                // An event that is missing or cannot be scheduled is reported when it is used.
                Ok(None) | Err(_) => {}
            }
        }
        Ok(())
    };
    try_on_cpus(catalog.get_root(), pmu.cpus.as_ref(), |_| Some(run_checks())).unwrap_or(Ok(()))
}

/// Returns whether `pmu` can count `event_count` events at once.
pub fn has_counters(catalog: &Catalog, pmu: &Pmu, is_cpu_wide: bool, event_count: usize) -> bool {
    can_schedule_group(
        catalog.get_root(),
        pmu.cpus.as_ref(),
        is_cpu_wide,
        &vec![create_generic_selector(catalog, pmu, CYCLES); event_count],
    )
}

/// Returns the number of events that `pmu` can count at once for a task.
pub fn count_usable_counters(catalog: &Catalog, pmu: &Pmu) -> usize {
    (1..=32).take_while(|count| has_counters(catalog, pmu, false, *count)).count()
}

/// Tests whether overflow interrupts arrive. Some hypervisors count correctly and deliver none.
pub fn test_overflow_delivery(catalog: &Catalog, pmu: &Pmu) -> Option<bool> {
    let selector = restrict_to_user_mode(create_generic_selector(catalog, pmu, CYCLES));
    try_on_cpus(catalog.get_root(), pmu.cpus.as_ref(), |_| {
        Some(count_overflows(&selector, 10 * LOOP_ITERATIONS, || counted_loop(100 * LOOP_ITERATIONS)).ok()? > 0)
    })
}

/// Tests whether `cycles` stops on an idle CPU; `None` if no CPU was idle enough to tell.
pub fn test_cycles_stop_in_idle(catalog: &Catalog, pmu: &Pmu) -> Option<bool> {
    let trial = |cpu| {
        let mut cycles = CounterGroup::new(Scope::Cpu(cpu));
        cycles.add(&create_generic_selector(catalog, pmu, CYCLES)).and_then(|()| cycles.set_enabled(true)).ok()?;
        let mut switch_reader = switches::check_namespace()
            .ok()
            .and_then(|()| SwitchEventReader::open(cpu, switches::create_settings(true)).ok());
        let mut measure_rate = |workload: &dyn Fn()| {
            let before = read_leader(&mut cycles).ok()??;
            workload();
            let after = read_leader(&mut cycles).ok()??;
            let running_ns = after.running_ns.saturating_sub(before.running_ns);
            (running_ns > 0).then(|| (after.raw_count - before.raw_count) as f64 / running_ns as f64)
        };
        let busy_rate = measure_rate(&|| counted_loop(LOOP_ITERATIONS))?;
        let start_ns = monotonic_ns();
        if measure_rate(&|| std::thread::sleep(IDLE_SLEEP_TIME))? < busy_rate / 2.0 {
            return Some(true);
        }
        // It kept counting, which is conclusive only if the CPU was idle for at least 75% of the sleep.
        let elapsed_ns = monotonic_ns() - start_ns;
        let mut idle_ns = 0;
        let mut idle_start_ns = None;
        switch_reader.as_mut()?.drain(u64::MAX, |time_ns, record| {
            if let PerfRecord::Switch { to, .. } = record {
                idle_ns += idle_start_ns.map_or(0, |start_ns| time_ns - start_ns);
                idle_start_ns = (to.tid == 0).then_some(time_ns);
            }
        });
        (4 * idle_ns >= 3 * elapsed_ns).then_some(false)
    };
    try_on_cpus(catalog.get_root(), pmu.cpus.as_ref(), trial)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn implausibly_low_count_is_rejected() {
        for count in [0, 400] {
            let error = check_count("instructions", count, LOOP_ITERATIONS).unwrap_err();
            assert!(error.reason.contains(&format!("counted {count} instructions")));
        }
        assert_eq!(check_count("instructions", 2 * LOOP_ITERATIONS + 40, LOOP_ITERATIONS), Ok(()));
    }
}
