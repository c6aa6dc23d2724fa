//! Finds time in which all CPUs were saturated, and about as many tasks again were waiting for one.

use crate::detectors::context::format_with_tasks;
use crate::detectors::{Detector, FindingContext};
use crate::episodes::{Episode, EpisodeLimits, Episodes, sum_costs};
use crate::finding::{Finding, Kind};
use crate::rows::Column;
use crate::summary::RecordingSummary;
use unhalted_model::{CpuSet, Nanos, Result, TimeRange};

const BLOCK_LENGTH: Nanos = Nanos::from_millis(100);
const MIN_BUSY_PERCENT: f64 = 90.0;
/// The mean number of tasks that wait for each CPU, in percent.
const MIN_QUEUE_PERCENT: f64 = 75.0;
/// The overloaded blocks must come to this long, and a twentieth of the range, or to `MIN_LONG_LENGTH`.
const MIN_LENGTH: Nanos = Nanos::from_millis(300);
const MIN_LONG_LENGTH: Nanos = Nanos::from_millis(1_000);

#[derive(Default)]
pub(crate) struct OverloadDetector;

impl Detector for OverloadDetector {
    fn get_kind() -> Kind {
        Kind { name: "overload", delays_workload: true }
    }

    fn needs_cpu_usage() -> bool {
        true
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        if !summary.capabilities.has_waits {
            context.skip_check("the recording has no waiting times");
            return Ok(());
        }
        let isolated_cpus = &summary.description.machine.topology.isolated;
        let rows: Vec<_> = summary
            .iter_cpu_rows()
            .filter(|row| context.is_cpu_selected(row.cpu) && !isolated_cpus.contains(row.cpu))
            .collect();
        let mut blocks = Vec::<(TimeRange, Column)>::new();
        for cpu_row in &rows {
            let cpu_blocks = context.merge_columns(&cpu_row.row, BLOCK_LENGTH);
            blocks.resize(cpu_blocks.len(), Default::default());
            for (block, (time, column)) in blocks.iter_mut().zip(cpu_blocks) {
                *block = (time, block.1.merge(&column));
            }
        }
        let foreground_share = context.get_foreground_share(summary, &summary.list_top_consumers());
        let mut episodes = Episodes::new(EpisodeLimits::default());
        for (time, block) in blocks {
            let queue_time = block.get_runnable() * foreground_share;
            if block.get_percent(block.busy + block.steal) >= Some(MIN_BUSY_PERCENT)
                && block.get_percent(queue_time) >= Some(MIN_QUEUE_PERCENT)
            {
                episodes.add_range(0, time, Nanos(queue_time as u64));
            }
        }
        let episodes = episodes.finish();
        let length: Nanos = episodes.iter().map(|episode| episode.time.get_length()).sum();
        let min_length = MIN_LENGTH.max(Nanos(summary.time.get_length().0 / 20)).min(MIN_LONG_LENGTH);
        let Some((finding, worst)) =
            context.create_episode_finding(summary, &episodes).filter(|_| length >= min_length)
        else {
            return Ok(());
        };
        let cpus: CpuSet = rows.iter().map(|row| row.cpu).collect();
        let cpu_episodes: Vec<_> =
            episodes.iter().flat_map(|episode| cpus.iter().map(|cpu| Episode { cpu, ..*episode })).collect();
        let mut processes = context.find_episode_processes(summary, &cpu_episodes)?;
        let mut running_tasks = context.select_top_consumers(&processes, |entry| entry.run);
        processes.retain(|entry| !summary.account.programs.is_background(entry.consumer));
        let victims = context.select_top_consumers(&processes, |entry| entry.get_runnable());
        running_tasks.retain(|task| !victims.contains(task));
        let message = format!(
            "About {:.0} tasks were runnable on {} for {length}, and waited {}{} in all. The worst time was from {} to {}.{}{}",
            cpus.len() as f64 + sum_costs(&episodes).0 as f64 / length.0 as f64,
            context.format_cpu_list(summary, &cpus),
            if summary.capabilities.has_polled_waits() { "about " } else { "" },
            finding.cost,
            worst.time.start,
            worst.time.end,
            format_with_tasks("{} waited most.", &victims),
            format_with_tasks("{} ran meanwhile.", &running_tasks),
        );
        let advice =
            "There is more work than these CPUs can do. Run fewer threads or jobs at once, or add CPUs.".into();
        let tasks = [victims.clone(), running_tasks].concat();
        context.findings.push(Finding { message, advice, cpus, tasks, victims, ..finding });
        Ok(())
    }
}
