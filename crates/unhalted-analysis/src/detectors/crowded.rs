//! Finds tasks that waited for one CPU while others were idle.
//!
//! In each bin, the waits on saturated CPUs are compared with the idle time of the CPUs that were at least half idle.
//! A wait is avoidable as far as that idle time could have absorbed it. For example, 2 ms of waits and 1 ms of idle time
//! make half of each wait avoidable. A wait on a CPU that is not saturated is wakeup latency.

use crate::bins::{ClosedBins, TimeBin};
use crate::consumers::ConsumerTime;
use crate::detectors::context::format_with_tasks;
use crate::detectors::{Detector, FindingContext, PassContext};
use crate::episodes::{EpisodeLimits, Episodes, sum_costs};
use crate::finding::{Finding, Kind};
use crate::summary::RecordingSummary;
use std::collections::BTreeMap;
use unhalted_model::{Nanos, Result};

const EPISODE_LIMITS: EpisodeLimits =
    EpisodeLimits { max_pause: Nanos::from_millis(5), min_cost: Nanos::from_millis(2) };
/// A CPU is reported if its avoidable waits come to this much in one episode, or in all to this and 5% of the time.
const MIN_WAIT: Nanos = Nanos::from_millis(100);

pub(crate) struct CrowdedDetector(Episodes);

impl Default for CrowdedDetector {
    fn default() -> Self {
        Self(Episodes::new(EPISODE_LIMITS))
    }
}

#[inline]
fn get_queue_time(bin: &TimeBin) -> Nanos {
    Nanos(if bin.is_saturated() { bin.get_runnable().into() } else { 0 })
}

impl Detector for CrowdedDetector {
    fn get_kind() -> Kind {
        Kind { name: "crowded", delays_workload: true }
    }

    fn needs_cpu_usage() -> bool {
        true
    }

    fn handle_bins(&mut self, context: &PassContext, bins: &ClosedBins) {
        let isolated_cpus = &context.file.description().machine.topology.isolated;
        let bin_count = bins.cpus.first().map_or(0, |(_, cpu_bins)| cpu_bins.len());
        let mut queue_times = vec![Nanos::ZERO; bin_count];
        let mut idle_times = vec![Nanos::ZERO; bin_count];
        for &(cpu, cpu_bins) in &bins.cpus {
            let is_usable = !isolated_cpus.contains(cpu);
            for (index, bin) in cpu_bins.iter().enumerate() {
                queue_times[index] += get_queue_time(bin);
                if is_usable && bin.get_idle() >= bin.known / 2 {
                    idle_times[index] += Nanos(bin.get_idle().into());
                }
            }
        }
        let min_wait = Nanos(bins.grid.step.0.div_ceil(4));
        for &(cpu, cpu_bins) in &bins.cpus {
            for (index, bin) in cpu_bins.iter().enumerate().filter(|(_, bin)| get_queue_time(bin) >= min_wait) {
                let avoidable =
                    get_queue_time(bin).scale_by_ratio(idle_times[index].min(queue_times[index]), queue_times[index]);
                if avoidable >= min_wait {
                    self.0.add_range(cpu, bins.grid.get_range(index), avoidable);
                }
            }
        }
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        if !summary.capabilities.has_waits {
            context.skip_check("the recording has no waiting times");
            return Ok(());
        }
        if summary.cpus.len() < 2 {
            context.skip_check("only one CPU was watched");
            return Ok(());
        }
        let mut episodes_by_cpu = BTreeMap::<_, Vec<_>>::new();
        for episode in context.finish_episodes(&mut self.0) {
            episodes_by_cpu.entry(episode.cpu).or_default().push(episode);
        }
        let min_total = MIN_WAIT.max(Nanos(summary.time.get_length().0 / 20));
        episodes_by_cpu.retain(|_, episodes| {
            sum_costs(episodes) >= min_total || episodes.iter().any(|episode| episode.cost >= MIN_WAIT)
        });
        let mut episodes: Vec<_> = episodes_by_cpu.into_values().flatten().collect();
        episodes.sort_by_key(|episode| episode.time.start);
        let Some((mut finding, worst)) = context.create_episode_finding(summary, &episodes) else { return Ok(()) };
        let mut processes = context.find_episode_processes(summary, &episodes)?;
        let mut running_tasks = context.select_top_consumers(&processes, |entry| entry.run);
        // Unless throttling was timed, the waits of a throttled cgroup can all be due to its quota.
        let total_time: Nanos = processes.iter().map(ConsumerTime::get_runnable).sum();
        processes.retain(|entry| {
            let may_be_throttled = !summary.capabilities.has_timed_throttling()
                && summary.is_in_throttled_cgroup(context.process_table.get(entry).cgroup.as_deref());
            !may_be_throttled && !summary.account.programs.is_background(entry.consumer)
        });
        if total_time > Nanos::ZERO {
            finding.cost =
                finding.cost.scale_by_ratio(processes.iter().map(ConsumerTime::get_runnable).sum(), total_time);
        }
        if finding.cost < MIN_WAIT {
            return Ok(());
        }
        let waiting_tasks = context.select_top_consumers(&processes, ConsumerTime::get_runnable);
        running_tasks.retain(|task| !waiting_tasks.contains(task));
        let qualifier = match (summary.capabilities.has_polled_waits(), summary.has_long_waits) {
            (true, _) => "about ",
            (false, true) => "at least ",
            (false, false) => "",
        };
        let message = format!(
            "Tasks waited {qualifier}{} for {} while other CPUs were idle, most from {} to {}.{}{}",
            finding.cost,
            context.format_cpu_list(summary, &finding.cpus),
            worst.time.start,
            worst.time.end.min(summary.time.end),
            format_with_tasks("{} waited most.", &waiting_tasks),
            format_with_tasks("{} had the CPU.", &running_tasks),
        );
        let advice =
            "Look at what binds them there: taskset -p PID, the cgroup's cpuset, or the launcher's binding.".into();
        let tasks = [waiting_tasks.clone(), running_tasks].concat();
        context.findings.push(Finding { message, advice, tasks, victims: waiting_tasks, ..finding });
        Ok(())
    }
}
