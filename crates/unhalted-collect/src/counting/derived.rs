//! The derived metric of each event, as in the comment column of `perf stat`.

use super::counts::{Count, Counts};
use crate::{Encoding, Event};
use unhalted_model::{MAX_PLAUSIBLE_MHZ, compute_ipc, compute_mhz};

/// Each event that is shown as a percentage of another, that other event, and the unit.
const PERCENTAGES: [(&str, &str, &str); 10] = [
    ("branch-misses", "branches", "% of all branches"),
    ("cache-misses", "cache-references", "% of all cache refs"),
    ("stalled-cycles-frontend", "cycles", "% frontend cycles idle"),
    ("stalled-cycles-backend", "cycles", "% backend cycles idle"),
    ("L1-dcache-load-misses", "L1-dcache-loads", "% of all L1-dcache accesses"),
    ("L1-dcache-prefetch-misses", "L1-dcache-prefetches", "% of all L1-dcache prefetches"),
    ("L1-icache-load-misses", "L1-icache-loads", "% of all L1-icache accesses"),
    ("LLC-load-misses", "LLC-loads", "% of all LL-cache accesses"),
    ("dTLB-load-misses", "dTLB-loads", "% of all dTLB cache accesses"),
    ("iTLB-load-misses", "iTLB-loads", "% of all iTLB cache accesses"),
];

/// Returns the canonical name of `event`, or else its name without modifiers.
fn get_base_name(event: &Event) -> &str {
    event.usual_name().or_else(|| event.name().split([':', ' ']).next()).unwrap_or_default()
}

/// Returns whether both events count in the same modes and on the same PMUs, so that their ratio is meaningful.
fn is_comparable(first: &Event, second: &Event) -> bool {
    first.shares_modes_with(second)
        && first.encodings().iter().map(Encoding::pmu).eq(second.encodings().iter().map(Encoding::pmu))
}

impl Counts {
    /// Returns a metric derived from the count of `event`, with its unit, such as `(1.9, "insn per cycle")`. It is for
    /// `cpu`, or for the total if that is `None`.
    pub fn derived(&self, event: usize, cpu: Option<u32>) -> Option<(f64, &'static str)> {
        let definition = &self.events()[event];
        let get_count = |index| -> Count { cpu.map_or_else(|| self.total(index), |cpu| self.on_cpu(index, cpu)) };
        let find_count = |name: &str, must_be_comparable: bool| {
            let index = self.events().iter().position(|other| {
                get_base_name(other).eq_ignore_ascii_case(name)
                    && (!must_be_comparable || is_comparable(other, definition))
            })?;
            Some(get_count(index).steps? as f64)
        };
        let find_run_time_ns = || find_count("task-clock", false).or_else(|| find_count("cpu-clock", false));
        let count = get_count(event).steps? as f64;
        let elapsed_ns = self.elapsed().0 as f64;
        let base_name = get_base_name(definition);
        if let Some((_, total_name, unit)) = PERCENTAGES.iter().find(|(name, ..)| name.eq_ignore_ascii_case(base_name))
        {
            let percent = 100.0 * count / find_count(total_name, true)?;
            return percent.is_finite().then_some((percent, unit));
        }
        let (value, unit) = match definition.usual_name() {
            Some("task-clock" | "cpu-clock" | "busy") => (count / elapsed_ns, "CPUs utilized"),
            Some("idle") => (count / elapsed_ns, "CPUs idle"),
            Some("steal") => (count / elapsed_ns, "CPUs stolen"),
            Some("cpu-wait") => (count / elapsed_ns, "tasks waiting"),
            Some("throttled") => (count / elapsed_ns, "CPUs throttled"),
            Some("cycles") => {
                // Below 5% load, idle transitions and polling take more cycles than the work.
                let min_busy_ns = get_count(event).running.0 as f64 / 20.0;
                let busy_ns =
                    find_count("busy", false).filter(|busy_ns| self.is_per_cpu(event) && *busy_ns >= min_busy_ns);
                let mhz =
                    compute_mhz(count, busy_ns.or_else(find_run_time_ns)?).filter(|mhz| *mhz < MAX_PLAUSIBLE_MHZ)?;
                (mhz / 1e3, "GHz")
            }
            Some("instructions") => (compute_ipc(count, find_count("cycles", true)?)?, "insn per cycle"),
            _ if definition.unit() == "Joules" => (count * definition.scale() * 1e9 / elapsed_ns, "W"),
            _ if !definition.unit().is_empty() => return None,
            _ => (count * 1e9 / find_run_time_ns().unwrap_or(elapsed_ns), "/sec"),
        };
        value.is_finite().then_some((value, unit))
    }
}
