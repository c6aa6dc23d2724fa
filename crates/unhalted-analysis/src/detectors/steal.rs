//! Finds time that the hypervisor took, in episodes or evenly.

use crate::bins::{ClosedBins, TimeBin};
use crate::detectors::context::format_with_tasks;
use crate::detectors::{Detector, FindingContext, PassContext};
use crate::episodes::{Episode, EpisodeLimits, Episodes, estimate_period, merge_episodes, sum_costs};
use crate::finding::{Finding, Kind};
use crate::summary::RecordingSummary;
use unhalted_model::{Nanos, Result};

pub const EPISODE_LIMITS: EpisodeLimits =
    EpisodeLimits { max_pause: Nanos::from_millis(10), min_cost: Nanos::from_millis(2) };
/// A CPU is reported if it lost this much in one episode...
const MIN_STEAL: Nanos = Nanos::from_millis(20);
/// ...or that much in all, and this share of its time.
const MIN_STEADY_PERCENT: f64 = 2.0;

/// Returns the steal in `bin`, if it is at least a tenth.
#[inline]
pub fn get_bin_cost(bin: &TimeBin, _length: Nanos) -> Option<Nanos> {
    (bin.steal > 0 && bin.steal >= bin.known / 10).then_some(Nanos(bin.steal.into()))
}

pub(crate) struct StealDetector(Episodes);

impl Default for StealDetector {
    fn default() -> Self {
        Self(Episodes::new(EPISODE_LIMITS))
    }
}

impl Detector for StealDetector {
    fn get_kind() -> Kind {
        Kind { name: "steal", delays_workload: true }
    }

    fn needs_cpu_usage() -> bool {
        true
    }

    fn handle_bins(&mut self, _: &PassContext, bins: &ClosedBins) {
        self.0.add_bins(bins, get_bin_cost);
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        if summary.iter_cpu_rows().all(|cpu_row| !cpu_row.has_steal) {
            let is_missing = summary.get_damaged_time() >= summary.time.get_length();
            context.skip_check(if is_missing { "all of this time is missing" } else { "no hypervisor reported steal" });
        }
        let all_episodes = self.0.finish();
        let mut episodes = Vec::new();
        let mut cost = Nanos::ZERO;
        let mut known_time = Nanos::ZERO;
        for cpu_row in summary.iter_cpu_rows().filter(|cpu_row| context.is_cpu_selected(cpu_row.cpu)) {
            let sum = cpu_row.row.sum();
            let steal = Nanos(sum.steal as u64);
            let cpu_episodes: Vec<_> =
                all_episodes.iter().filter(|episode| episode.cpu == cpu_row.cpu).copied().collect();
            let is_steady = sum.get_percent(sum.steal) >= Some(MIN_STEADY_PERCENT) && steal >= MIN_STEAL;
            if !is_steady && cpu_episodes.iter().all(|episode| episode.cost < MIN_STEAL) {
                continue;
            }
            cost += steal;
            known_time += Nanos(sum.known as u64);
            // Steal that is spread evenly has hardly any episodes, so all of the time counts as one.
            if is_steady && sum_costs(&cpu_episodes).multiply(4) < steal {
                episodes.push(Episode { cpu: cpu_row.cpu, time: summary.time, cost: steal });
            } else {
                episodes.extend(cpu_episodes);
            }
        }
        episodes.sort_by_key(|episode| episode.time.start);
        let Some((finding, worst)) = context.create_episode_finding(summary, &episodes) else { return Ok(()) };
        let ranges = merge_episodes(&episodes);
        let period = estimate_period(&ranges, Nanos::from_millis(5));
        let processes = context.find_episode_processes(summary, &episodes)?;
        let tasks = context.select_top_consumers(&processes, |entry| entry.run);
        let message = format!(
            "The hypervisor took {cost} from {} ({:.1}%){}. At worst, CPU {} lost {} of {} from {}.{}",
            context.format_cpu_list(summary, &finding.cpus),
            cost.percent_of(known_time),
            match (ranges.len(), period) {
                (1, _) => String::new(),
                (count, None) => format!(" in {count} episodes"),
                (count, Some(period)) => format!(" in {count} episodes, every {period}"),
            },
            worst.cpu,
            worst.cost,
            worst.time.get_length(),
            worst.time.start,
            format_with_tasks("It held up {}.", &tasks),
        );
        let advice = "The host is oversubscribed, or this instance is capped. Check its CPU credits, move it, or use dedicated cores.".into();
        context.findings.push(Finding { message, advice, cost, victims: tasks.clone(), tasks, period, ..finding });
        Ok(())
    }
}
