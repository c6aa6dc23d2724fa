//! Finds saturation that the average hides.
//!
//! Saturated bins are joined into episodes, and each episode is attributed to the process that ran longest in it. The
//! episodes of one process name make a finding if they are on CPUs with a low mean load, and are long or frequent.

use crate::attribution::attribute_episodes;
use crate::bins::{ClosedBins, TimeBin};
use crate::consumers::TimeByConsumer;
use crate::detectors::context::describe_lengths;
use crate::detectors::{Detector, FindingContext, PassContext};
use crate::episodes::{Episode, EpisodeLimits, Episodes, estimate_period, merge_episodes};
use crate::finding::{Finding, Kind};
use crate::rows::CpuRow;
use crate::summary::RecordingSummary;
use std::collections::BTreeMap;
use std::sync::Arc;
use unhalted_model::{Nanos, Result, TimeRange};

/// The scheduler gives a waking task the CPU within about 4 ms anyway, so a shorter episode does not count.
pub const EPISODE_LIMITS: EpisodeLimits =
    EpisodeLimits { max_pause: Nanos::from_millis(1), min_cost: Nanos::from_millis(4) };
/// A longer episode shows on any graph, unless it is under a tenth of the recording.
const MAX_LENGTH: Nanos = Nanos::from_millis(1_500);
/// One burst of this length is reported. Shorter ones must occur three times, and add up to half of this and to 0.5%.
const MIN_SINGLE_LENGTH: Nanos = Nanos::from_millis(50);
/// On a CPU that is busier than this, the average hides nothing.
const MAX_MEAN_PERCENT: f64 = 70.0;
/// A process that bursts for more of the time than this is a steady load that migrates between CPUs.
const MAX_TIME_PERCENT: f64 = 60.0;

/// Returns the busy time of `bin`, which has `length`, if it is saturated.
#[inline]
pub fn get_bin_cost(bin: &TimeBin, length: Nanos) -> Option<Nanos> {
    let is_saturated = bin.coarse == 0 && bin.is_saturated() && bin.busy >= bin.steal;
    let busy = bin.command.max(if is_saturated { bin.busy } else { 0 });
    (is_saturated || u64::from(bin.command) * 10 >= length.0 * 9).then_some(Nanos(busy.into()))
}

pub(crate) struct BurstDetector(Episodes);

impl Default for BurstDetector {
    fn default() -> Self {
        Self(Episodes::new(EPISODE_LIMITS))
    }
}

/// The episodes that are attributed to one process name.
#[derive(Default)]
struct BurstGroup {
    episodes: Vec<Episode>,
    times: TimeByConsumer,
}

impl Detector for BurstDetector {
    fn get_kind() -> Kind {
        Kind { name: "burst", delays_workload: true }
    }

    fn needs_cpu_usage() -> bool {
        true
    }

    fn handle_bins(&mut self, _: &PassContext, bins: &ClosedBins) {
        self.0.add_bins(bins, get_bin_cost);
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        if !summary.capabilities.has_switches {
            context.skip_check("the recording has no switches");
            return Ok(());
        }
        if !summary.capabilities.has_all_switches {
            context.skip_check("of tasks outside the command, whose switches need root");
        }
        let get_mean = |cpu_row: &CpuRow| {
            let sum = cpu_row.row.sum();
            Some((cpu_row.cpu, sum.get_percent(sum.busy)?))
        };
        let selected_rows = summary.iter_cpu_rows().filter(|cpu_row| context.is_cpu_selected(cpu_row.cpu));
        let mean_by_cpu: BTreeMap<_, _> = selected_rows.filter_map(get_mean).collect();
        let has_low_mean =
            |episode: &Episode| mean_by_cpu.get(&episode.cpu).is_some_and(|mean| *mean <= MAX_MEAN_PERCENT);
        let max_length = MAX_LENGTH.max(Nanos(summary.time.get_length().0 / 10));
        let mut episodes = self.0.finish();
        // Episodes bridge pauses, so a fast alternation of work and sleep must not count as one long burst.
        episodes.retain(|episode| {
            episode.time.get_length() <= max_length
                && episode.cost.multiply(100) >= episode.time.get_length().multiply(88)
        });
        if !episodes.iter().any(has_low_mean) {
            return Ok(());
        }
        for (name, mut group) in group_by_process_name(context, summary, &episodes)? {
            // A command's own switches have gaps wherever others ran, which would split a stream of small tasks into bursts.
            if name.is_none() && !summary.capabilities.has_all_switches {
                continue;
            }
            let covered_time: Nanos = merge_episodes(&group.episodes).into_iter().map(TimeRange::get_length).sum();
            group.episodes.retain(has_low_mean);
            if covered_time.percent_of(summary.time.get_length()) <= MAX_TIME_PERCENT {
                let finding = self.describe_group(context, summary, name.as_ref(), &group, &mean_by_cpu);
                context.findings.extend(finding);
            }
        }
        Ok(())
    }
}

/// Groups `episodes` by the name of the process that ran longest in each, if that had a fifth of its cost.
fn group_by_process_name(
    context: &mut FindingContext,
    summary: &RecordingSummary,
    episodes: &[Episode],
) -> Result<BTreeMap<Option<Arc<str>>, BurstGroup>> {
    let mut groups = BTreeMap::<_, BurstGroup>::new();
    for (episode, processes) in episodes.iter().zip(attribute_episodes(summary, episodes, context.process_table)?) {
        let culprit = processes.first().filter(|entry| entry.run.multiply(5) >= episode.cost);
        let group = groups.entry(culprit.map(|entry| context.process_table.get(entry).name.clone())).or_default();
        group.episodes.push(*episode);
        group.times.extend(&processes);
    }
    Ok(groups)
}

impl BurstDetector {
    /// Returns the finding for the bursts of the processes called `name`; `None` if they are too few and too short.
    fn describe_group(
        &self,
        context: &mut FindingContext,
        summary: &RecordingSummary,
        name: Option<&Arc<str>>,
        group: &BurstGroup,
        mean_by_cpu: &BTreeMap<u32, f64>,
    ) -> Option<Finding> {
        let bursts = merge_episodes(&group.episodes);
        let mut lengths: Vec<_> = bursts.iter().map(|burst| burst.get_length()).collect();
        lengths.sort_unstable();
        let longest = *lengths.last()?;
        let min_total = Nanos((summary.time.get_length().0 / 200).max(MIN_SINGLE_LENGTH.0 / 2));
        let is_frequent = bursts.len() >= 3 && lengths.iter().copied().sum::<Nanos>() >= min_total;
        if !is_frequent && longest < MIN_SINGLE_LENGTH {
            return None;
        }
        let (finding, worst) = context.create_episode_finding(summary, &group.episodes)?;
        let period = estimate_period(&bursts, context.resolutions.bin_length.multiply(2));
        let tasks = context.select_top_consumers(&group.times.sort_by_run_time(), |entry| entry.run);
        let culprits: Vec<_> = tasks.iter().filter(|task| Some(&task.name) == name).cloned().collect();
        // A command that computes for a while is what the user has asked for, and hides nothing.
        if culprits.iter().any(|task| task.in_command) && period.is_none() {
            return None;
        }
        // A kernel thread's housekeeping matters only if it is periodic, or delays a task, which is contention.
        let is_kernel_thread = name.is_some_and(|name| summary.account.programs.is_kernel_thread(name));
        if is_kernel_thread && !(is_frequent && period.is_some()) {
            return None;
        }
        // A server with a steady load has short, irregular bursts whenever requests arrive together.
        let programs = summary.account.programs.list.iter();
        let run_time: Nanos = programs.filter(|program| Some(&program.name) == name).map(|program| program.run).sum();
        if period.is_none() && longest < MIN_SINGLE_LENGTH && finding.cost.multiply(4) < run_time {
            return None;
        }
        let subject = match &culprits[..] {
            [] => "Interrupts or many small tasks".into(),
            [only] => only.to_string(),
            [first, ..] => format!("{} (several processes)", first.name),
        };
        let timing = match bursts.len() {
            1 => format!("for {longest} at {}", worst.time.start),
            count => format!(
                "in {}{count} bursts of {}{}, {}{} in all; the longest at {}",
                if self.0.dropped_cost > Nanos::ZERO { "at least " } else { "" },
                describe_lengths(&lengths),
                period.map(|period| format!(", every {period}")).unwrap_or_default(),
                finding.cost,
                if finding.cpus.len() > 1 { " of CPU time" } else { "" },
                worst.time.start,
            ),
        };
        let mean = finding.cpus.iter().map(|cpu| mean_by_cpu[&cpu]).sum::<f64>() / finding.cpus.len() as f64;
        let cpu_list = context.format_cpu_list(summary, &finding.cpus);
        let message = format!("{subject} saturated {cpu_list} {timing}. The average shows only {mean:.0}%.");
        let advice = "Whatever wakes there meanwhile waits. Spread the work out, lower its priority, or keep it off the CPUs that must answer quickly.".into();
        Some(Finding { message, advice, tasks, culprits, period, ..finding })
    }
}
