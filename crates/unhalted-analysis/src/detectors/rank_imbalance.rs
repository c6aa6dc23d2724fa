//! Finds ranks that lost more time than the others.
//!
//! Busy time cannot show that, since ranks spin while they wait for each other. So each rank's loss is summed from four
//! causes, and compared with the median of the other ranks. Outliers are grouped by host and by their largest cause.

use crate::consumers::TimeByConsumer;
use crate::detectors::context::{format_ranks, format_with_tasks};
use crate::detectors::{Detector, FindingContext};
use crate::finding::{Finding, Kind};
use crate::rows::{Column, CommandRow};
use crate::summary::RecordingSummary;
use std::collections::BTreeMap;
use unhalted_model::cgroup::is_within;
use unhalted_model::{CpuSet, Nanos, Result};

/// A rank is reported if it lost twice the median of the others, and the excess is this much and 5% of its time.
const MIN_EXCESS: Nanos = Nanos::from_millis(50);

/// The name of each cause, and the advice for it.
const CAUSES: [(&str, &str); 4] = [
    ("waiting for a CPU", "Keep other work off its CPUs, or bind it elsewhere."),
    ("steal", "Its host is oversubscribed; move the job to dedicated machines."),
    ("throttling", "Raise the CPU quota of its cgroup."),
    ("a lower frequency", "Look at that host's temperature, power limit and governor."),
];
const WAIT_CAUSE: usize = 0;

struct Outlier<'a> {
    rank: u32,
    summary: &'a RecordingSummary<'a>,
    loss_ns: f64,
    median_loss_ns: f64,
}

#[derive(Default)]
pub(crate) struct RankImbalanceDetector;

impl Detector for RankImbalanceDetector {
    fn get_kind() -> Kind {
        Kind { name: "rank-imbalance", delays_workload: true }
    }

    fn report_across_files(context: &mut FindingContext) -> Result<()> {
        let ranks = context.list_ranks();
        if ranks.len() < 2 {
            context.skip_check("not a job of several ranks");
            return Ok(());
        }
        if ranks.iter().any(|(_, summary)| !summary.capabilities.has_command || !summary.capabilities.has_waits) {
            context.skip_check("of waiting, for ranks with no command or no waiting times");
        }
        let cpu_sums: Vec<_> = ranks.iter().map(|(_, summary)| sum_rank_cpus(context, summary)).collect();
        let frequencies =
            sort_values(ranks.iter().zip(&cpu_sums).filter_map(|((_, summary), sum)| get_mhz(summary, sum)));
        let median_mhz = frequencies.get(frequencies.len() / 2).copied();
        // A rank that lives longer loses more under equal conditions, so each loss is scaled to the usual length.
        let lengths = sort_values(ranks.iter().map(|(_, summary)| summary.get_command_length().0 as f64));
        let mut losses = Vec::new();
        for ((_, summary), sum) in ranks.iter().zip(&cpu_sums) {
            let length = summary.get_command_length().0.max(1) as f64;
            let scale = (get_median_of_others(&lengths, length) / length).min(1.0);
            losses.push(compute_losses(context, summary, sum, median_mhz).map(|loss_ns| loss_ns * scale));
        }
        let sorted_losses = sort_values(losses.iter().map(|by_cause| by_cause.iter().sum()));

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (&(rank, summary), by_cause) in ranks.iter().zip(&losses) {
            let loss_ns: f64 = by_cause.iter().sum();
            let median_loss_ns = get_median_of_others(&sorted_losses, loss_ns);
            let min_excess = MIN_EXCESS.max(Nanos(summary.get_command_length().0 / 20));
            if loss_ns >= 2.0 * median_loss_ns && Nanos((loss_ns - median_loss_ns) as u64) >= min_excess {
                let cause =
                    (0..CAUSES.len()).max_by(|a, b| by_cause[*a].total_cmp(&by_cause[*b])).unwrap_or(WAIT_CAUSE);
                groups.entry((summary.get_hostname(), cause)).or_default().push(Outlier {
                    rank,
                    summary,
                    loss_ns,
                    median_loss_ns,
                });
            }
        }
        for ((host, cause), outliers) in groups {
            let host_rank_count = ranks.iter().filter(|(_, summary)| summary.get_hostname() == host).count();
            report_outliers(context, &outliers, cause, host_rank_count);
        }
        Ok(())
    }
}

/// Returns the CPUs of a rank's command, or without a command, those that it recorded.
fn get_rank_cpus(summary: &RecordingSummary) -> CpuSet {
    summary.command.as_ref().map_or_else(|| summary.description.cpus.clone(), CommandRow::get_main_cpus)
}

/// Returns the sum of a rank's CPUs. Their steal is reduced to the rank's share of their busy time.
fn sum_rank_cpus(context: &FindingContext, summary: &RecordingSummary) -> Column {
    let mut total = Column::default();
    for cpu in get_rank_cpus(summary).iter() {
        let Some(cpu_row) = context.find_host_summary(summary, cpu).and_then(|host| host.get_cpu_row(cpu)) else {
            continue;
        };
        let mut sum = cpu_row.row.sum();
        if let Some(command) = &summary.command {
            sum.steal *= (command.by_cpu[&cpu].0 as f64 / sum.busy.max(1.0)).min(1.0);
        }
        total = total.merge(&sum);
    }
    total
}

fn get_mhz(summary: &RecordingSummary, cpu_sum: &Column) -> Option<f64> {
    cpu_sum.get_mhz().or(summary.sum_command().get_mhz())
}

/// Returns the nanoseconds that a rank lost to each of [`CAUSES`].
fn compute_losses(
    context: &FindingContext,
    summary: &RecordingSummary,
    cpu_sum: &Column,
    median_mhz: Option<f64>,
) -> [f64; 4] {
    let command = summary.sum_command();
    let consumers = context.select_command_consumers([summary]);
    let contains_rank =
        |cgroup: &str| consumers.iter().flat_map(|consumer| &consumer.cgroup).any(|path| is_within(path, cgroup));
    let throttled =
        summary.throttling.iter().filter(|(cgroup, _)| contains_rank(cgroup)).map(|(_, sum)| sum.total).max();
    // Throttled time also counts as waiting, and a cgroup's is summed over all of its tasks.
    let throttled_ns = match summary.capabilities.has_throttled_waits {
        true => command.throttled,
        false => throttled.unwrap_or_default().0 as f64,
    };
    let throttled_ns = throttled_ns.min(command.wait);
    let slowdown = get_mhz(summary, cpu_sum).zip(median_mhz).map_or(0.0, |(mhz, median)| (1.0 - mhz / median).max(0.0));
    let run_ns = if summary.command.is_some() { command.busy } else { cpu_sum.busy };
    [command.wait - throttled_ns, cpu_sum.steal, throttled_ns, slowdown * run_ns]
}

/// Returns the lower median of `sorted` without one value that equals `own`. There must be at least two values.
fn get_median_of_others(sorted: &[f64], own: f64) -> f64 {
    let middle = (sorted.len() - 2) / 2;
    sorted[middle + usize::from(sorted[middle] >= own)]
}

fn sort_values(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn report_outliers(context: &mut FindingContext, outliers: &[Outlier], cause: usize, host_rank_count: usize) {
    let Some(worst) = outliers.iter().max_by(|a, b| a.loss_ns.total_cmp(&b.loss_ns)) else { return };
    let cost = Nanos((worst.loss_ns - worst.median_loss_ns) as u64);
    let ranks: Vec<_> = outliers.iter().map(|outlier| outlier.rank).collect();
    let cpus: CpuSet =
        outliers.iter().flat_map(|outlier| Vec::from_iter(get_rank_cpus(outlier.summary).iter())).collect();
    let victims = context.select_command_consumers(outliers.iter().map(|outlier| outlier.summary));
    let mut culprit_times = TimeByConsumer::default();
    for cpu in cpus.iter().filter(|_| cause == WAIT_CAUSE) {
        let Some(host) = context.find_host_summary(worst.summary, cpu) else { continue };
        for entry in context.process_table.consumer_table.sum_by_process(&host.list_top_cpu_consumers(cpu)) {
            let is_victim = victims.iter().any(|victim| victim.pid == context.process_table.get(&entry).pid);
            if !is_victim && entry.run.multiply(5) >= cost {
                culprit_times.extend([&entry]);
            }
        }
    }
    let mut culprits = context.select_top_consumers(&culprit_times.sort_by_run_time(), |entry| entry.run);
    let (cause_name, advice) = CAUSES[cause];
    let message = format!(
        "{} on {}, {} lost {}{} to {cause_name}, where a typical rank lost {}. The others wait for the slowest, so the job lost up to {cost}.{}",
        if ranks.len() > 1 && ranks.len() == host_rank_count { "As a whole host" } else { "Running" },
        context.format_cpu_list(worst.summary, &cpus),
        format_ranks(&ranks),
        if ranks.len() > 1 { "up to " } else { "" },
        Nanos(worst.loss_ns as u64),
        Nanos(worst.median_loss_ns as u64),
        format_with_tasks("{} had those CPUs meanwhile.", &culprits),
    );
    let finding = context.create_finding(worst.summary, worst.summary.time, worst.summary.time);
    let tasks = [culprits.clone(), victims.clone()].concat();
    // Run time on the same CPUs suggests a culprit, but only timed waits show one.
    culprits.retain(|_| context.summaries.iter().any(|summary| summary.capabilities.has_timed_waits));
    context.findings.push(Finding {
        message,
        advice: advice.into(),
        cost,
        cpus,
        tasks,
        victims,
        culprits,
        ranks,
        ..finding
    });
}
