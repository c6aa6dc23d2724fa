//! Finds a drop in the frequency, or in the instructions per cycle.
//!
//! A row is divided into blocks of 100 ms, and those that are at least half busy are used. The baseline is the upper
//! quartile of their values. A drop is three or more consecutive blocks that are far enough below it.

use crate::attribution::attribute_episodes;
use crate::consumers::TimeByConsumer;
use crate::detectors::context::format_with_tasks;
use crate::detectors::{Detector, FindingContext};
use crate::episodes::{Episode, Episodes};
use crate::finding::{Finding, Kind};
use crate::rows::{Column, Row};
use crate::summary::RecordingSummary;
use std::cmp::Reverse;
use unhalted_model::{Nanos, Result};

const BLOCK_LENGTH: Nanos = Nanos::from_millis(100);
/// The minimum length of a drop, and of the time at the baseline.
const MIN_BLOCK_COUNT: usize = 3;

struct SpeedMetric {
    name: &'static str,
    get_value: fn(&Column) -> Option<f64>,
    format_value: fn(f64) -> String,
    /// A drop is to below this share of the baseline.
    max_ratio: f64,
    /// Whether a drop counts only if the same task ran at the baseline.
    is_task_specific: bool,
    advice: &'static str,
}

const METRICS: [SpeedMetric; 2] = [
    SpeedMetric {
        name: "frequency",
        get_value: Column::get_mhz,
        format_value: |mhz| format!("{mhz:.0} MHz"),
        max_ratio: 0.85,
        is_task_specific: false,
        advice: "Look at temperature and power limits, the frequency governor, and wide vector code.",
    },
    SpeedMetric {
        name: "IPC",
        get_value: Column::get_ipc,
        format_value: |ipc| format!("{ipc:.2}"),
        max_ratio: 0.6,
        is_task_specific: true,
        advice: "The same task got less from each cycle. Look for a neighbour on the core or its cache, remote memory, or a new phase of the program.",
    },
];

struct SpeedDrop {
    episode: Episode,
    value: f64,
    baseline: f64,
}

#[derive(Default)]
pub(crate) struct SlowdownDetector;

impl Detector for SlowdownDetector {
    fn get_kind() -> Kind {
        Kind { name: "slowdown", delays_workload: true }
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        if has_cycles(summary) {
            for metric in &METRICS {
                report_metric(context, summary, metric)?;
            }
        }
        Ok(())
    }

    fn report_across_files(context: &mut FindingContext) -> Result<()> {
        if !context.summaries.iter().any(has_cycles) {
            context.skip_check("no hardware counters");
        }
        Ok(())
    }
}

fn has_cycles(summary: &RecordingSummary) -> bool {
    summary.sum_command().cycles > 0.0 || summary.iter_cpu_rows().any(|cpu_row| cpu_row.row.sum().cycles > 0.0)
}

fn find_drops(context: &FindingContext, row: &Row, cpu: u32, metric: &SpeedMetric) -> Vec<SpeedDrop> {
    let mut blocks = Vec::new();
    for (time, sum) in context.merge_columns(row, BLOCK_LENGTH) {
        if let Some(value) = (metric.get_value)(&sum).filter(|_| sum.busy * 2.0 >= sum.known) {
            blocks.push((time, sum, value));
        }
    }
    let mut values: Vec<_> = blocks.iter().map(|(.., value)| *value).collect();
    values.sort_by(|a, b| b.total_cmp(a));
    let Some(&baseline) = values.get((values.len() / 4).max(MIN_BLOCK_COUNT - 1)) else { return Vec::new() };
    let mut episodes = Episodes::default();
    for &(time, sum, value) in &blocks {
        if value < baseline * metric.max_ratio {
            episodes.add_range(cpu, time, Nanos((sum.busy * (1.0 - value / baseline)) as u64));
        }
    }
    let mut drops = Vec::new();
    for episode in episodes.finish() {
        let sums = blocks.iter().filter(|(time, ..)| episode.time.contains(time.start)).map(|(_, sum, _)| sum);
        if sums.clone().count() >= MIN_BLOCK_COUNT
            && let Some(value) = (metric.get_value)(&Column::sum(sums))
        {
            drops.push(SpeedDrop { episode, value, baseline });
        }
    }
    drops
}

/// Returns the drops on all CPUs of `summary`, and adds the processes that ran in them to `victims`.
fn find_cpu_drops(
    context: &mut FindingContext,
    summary: &RecordingSummary,
    metric: &SpeedMetric,
    victims: &mut TimeByConsumer,
) -> Result<Vec<SpeedDrop>> {
    let mut candidates: Vec<_> =
        summary.iter_cpu_rows().flat_map(|cpu_row| find_drops(context, &cpu_row.row, cpu_row.cpu, metric)).collect();
    candidates.sort_by_key(|drop| drop.episode.time.start);
    let episodes: Vec<_> = candidates.iter().map(|drop| drop.episode).collect();
    let mut drops = Vec::new();
    for (drop, processes) in candidates.into_iter().zip(attribute_episodes(summary, &episodes, context.process_table)?)
    {
        let overall = summary.list_top_cpu_consumers(drop.episode.cpu);
        let has_run_at_baseline = processes.first().zip(overall.first()).is_some_and(|(during, overall)| {
            during.consumer == overall.consumer
                && overall.run >= during.run + BLOCK_LENGTH.multiply(MIN_BLOCK_COUNT as u64 - 1)
        });
        if has_run_at_baseline || !metric.is_task_specific {
            victims.extend(&processes);
            drops.push(drop);
        }
    }
    Ok(drops)
}

fn report_metric(context: &mut FindingContext, summary: &RecordingSummary, metric: &SpeedMetric) -> Result<()> {
    // The command has cycles only if CPUs could not be counted.
    let command = summary.command.as_ref().filter(|command| command.row.sum().cycles > 0.0);
    let mut victims = TimeByConsumer::default();
    let drops = match command {
        Some(command) => {
            victims.extend(
                summary.list_top_consumers().iter().filter(|entry| context.process_table.get(entry).in_command),
            );
            find_drops(context, &command.row, 0, metric)
        }
        None => find_cpu_drops(context, summary, metric, &mut victims)?,
    };
    let Some(worst) = drops.iter().min_by_key(|drop| Reverse(drop.episode.cost)) else { return Ok(()) };
    let episodes: Vec<_> = drops.iter().map(|drop| drop.episode).collect();
    let Some((mut finding, _)) = context.create_episode_finding(summary, &episodes) else { return Ok(()) };
    if let Some(command) = command {
        finding.cpus = command.get_main_cpus();
        finding.ranks.extend(summary.get_rank());
    }
    let tasks = context.select_top_consumers(&victims.sort_by_run_time(), |entry| entry.run);
    let message = format!(
        "The {} on {} fell from {} to {} between {} and {}, which cost about {}.{}",
        metric.name,
        context.format_cpu_list(summary, &finding.cpus),
        (metric.format_value)(worst.baseline),
        (metric.format_value)(worst.value),
        worst.episode.time.start,
        worst.episode.time.end,
        finding.cost,
        format_with_tasks("It slowed {}.", &tasks),
    );
    context.findings.push(Finding { message, advice: metric.advice.into(), tasks, ..finding });
    Ok(())
}
