//! What a detector has when it reports, and the parts of messages that detectors share.

use crate::attribution::attribute_episodes;
use crate::consumer_table::Consumer;
use crate::consumers::{ConsumerTime, ProcessTable, TimeByConsumer};
use crate::episodes::{Episode, Episodes, sum_costs};
use crate::finding::{Finding, Kind};
use crate::resolutions::Resolutions;
use crate::rows::{Column, Row};
use crate::summary::RecordingSummary;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use unhalted_model::{CpuSet, Nanos, Result, RunWaitTimes, TimeRange, Timestamp};

/// The most processes that a finding names in one role.
const MAX_NAMED_COUNT: usize = 3;

pub(crate) struct FindingContext<'a, 'b> {
    kind: Kind,
    /// Of all recordings, by file index.
    pub summaries: &'a [RecordingSummary<'a>],
    pub resolutions: &'a Resolutions,
    pub process_table: &'b mut ProcessTable,
    /// The detector's results.
    pub findings: Vec<Finding>,
    pub(super) skip_reasons: BTreeSet<&'static str>,
}

impl<'a, 'b> FindingContext<'a, 'b> {
    pub(super) fn new(
        kind: Kind,
        summaries: &'a [RecordingSummary<'a>],
        resolutions: &'a Resolutions,
        process_table: &'b mut ProcessTable,
    ) -> Self {
        Self { kind, summaries, resolutions, process_table, findings: Vec::new(), skip_reasons: BTreeSet::new() }
    }

    /// Records that the detector could not check everything. The report shows `reason`.
    pub fn skip_check(&mut self, reason: &'static str) {
        self.skip_reasons.insert(reason);
    }

    /// Whether the report covers `cpu`. Findings must leave out the costs and the tasks of the other CPUs.
    pub fn is_cpu_selected(&self, cpu: u32) -> bool {
        self.process_table.is_cpu_selected(cpu)
    }

    /// Ends `episodes`, and returns those on the selected CPUs, sorted by their starts.
    pub fn finish_episodes(&self, episodes: &mut Episodes) -> Vec<Episode> {
        episodes.finish().into_iter().filter(|episode| self.is_cpu_selected(episode.cpu)).collect()
    }

    /// Creates a finding in `time` with no message and no cost yet. Views show `worst` with a margin.
    pub fn create_finding(&self, summary: &RecordingSummary, time: TimeRange, worst: TimeRange) -> Finding {
        const MS: u64 = 1_000_000;
        let range = self.resolutions.get_range();
        let margin = Nanos((worst.get_length().0 / 2).clamp(5 * MS, 500 * MS));
        let view_start = Timestamp((worst.start - margin).0 / MS * MS).max(range.start);
        let view_end = Timestamp((worst.end + margin).min(range.end).0.next_multiple_of(MS));
        Finding {
            kind: self.kind,
            message: String::new(),
            advice: String::new(),
            cost: Nanos::ZERO,
            time: time.intersect(range).to_offsets(),
            view: TimeRange::new(view_start, view_end).to_offsets(),
            file: summary.file_index,
            cpus: CpuSet::default(),
            tasks: Vec::new(),
            victims: Vec::new(),
            culprits: Vec::new(),
            is_mutual: false,
            ranks: Vec::new(),
            cgroup: None,
            period: None,
        }
    }

    /// Creates a finding with the time, the cost and the CPUs of `episodes`, and returns it with the costliest episode.
    /// Returns `None` if there are no episodes.
    pub fn create_episode_finding(
        &self,
        summary: &RecordingSummary,
        episodes: &[Episode],
    ) -> Option<(Finding, Episode)> {
        let worst = *episodes.iter().min_by_key(|episode| Reverse(episode.cost))?;
        let start = episodes.iter().map(|episode| episode.time.start).min()?;
        let end = episodes.iter().map(|episode| episode.time.end).max()?;
        let finding = Finding {
            cost: sum_costs(episodes),
            cpus: episodes.iter().map(|episode| episode.cpu).collect(),
            ..self.create_finding(summary, TimeRange::new(start, end), worst.time)
        };
        Some((finding, worst))
    }

    /// Returns the processes that ran or waited in any of `episodes`, the longest run time first. Each episode
    /// contributes only its heaviest processes. The episodes must be sorted by their starts.
    pub fn find_episode_processes(
        &mut self,
        summary: &RecordingSummary,
        episodes: &[Episode],
    ) -> Result<Vec<ConsumerTime>> {
        let mut times = TimeByConsumer::default();
        times.extend(attribute_episodes(summary, episodes, self.process_table)?.iter().flatten());
        Ok(self.process_table.consumer_table.sum_by_process(&times.sort_by_run_time()))
    }

    /// Returns the up to three processes of `entries` with the largest `get_time`, if that is at least a tenth of the first.
    pub fn select_top_consumers(
        &mut self,
        entries: &[ConsumerTime],
        get_time: fn(&ConsumerTime) -> Nanos,
    ) -> Vec<Consumer> {
        let mut processes = self.process_table.consumer_table.sum_by_process(entries);
        processes.sort_by_key(|entry| Reverse(get_time(entry)));
        processes.truncate(MAX_NAMED_COUNT);
        let max_time = processes.first().map(get_time).unwrap_or_default();
        processes.retain(|entry| get_time(entry) > Nanos::ZERO && get_time(entry).multiply(10) >= max_time);
        processes.iter().map(|entry| self.process_table.get(entry).clone()).collect()
    }

    /// As [`Self::select_top_consumers`], for `entries` that each have the index of a consumer and a time.
    pub fn rank_consumers(&mut self, entries: impl IntoIterator<Item = (u32, Nanos)>) -> Vec<Consumer> {
        let mut times = TimeByConsumer::default();
        for (consumer, time) in entries {
            times.add(consumer, RunWaitTimes::new(time, Nanos::ZERO));
        }
        let mut ranked = self.select_top_consumers(&times.sort_by_run_time(), |entry| entry.run);
        // A process that has called exec keeps the name under which it had most of the time.
        let mut pids = BTreeSet::new();
        ranked.retain(|task| task.pid.is_none_or(|pid| pids.insert(pid)));
        ranked
    }

    /// Returns the share of the run-queue time of `entries` that is not that of tasks whose priority means them to wait.
    pub fn get_foreground_share(&self, summary: &RecordingSummary, entries: &[ConsumerTime]) -> f64 {
        let total: Nanos = entries.iter().map(ConsumerTime::get_runnable).sum();
        let waiting = entries.iter().filter(|entry| entry.wait > Nanos::ZERO);
        let background = waiting.filter(|entry| summary.account.programs.is_background(entry.consumer));
        1.0 - background.map(ConsumerTime::get_runnable).sum::<Nanos>().0 as f64 / total.0.max(1) as f64
    }

    /// Returns the heaviest process of the command of each of `summaries`, for up to four of them.
    pub fn select_command_consumers<'s>(
        &self,
        summaries: impl IntoIterator<Item = &'s RecordingSummary<'s>>,
    ) -> Vec<Consumer> {
        let find_heaviest = |summary: &RecordingSummary| {
            let mut consumers = summary.list_top_consumers().into_iter().map(|entry| self.process_table.get(&entry));
            Some(Consumer { thread: None, ..consumers.find(|consumer| consumer.in_command)?.clone() })
        };
        summaries.into_iter().filter_map(find_heaviest).take(4).collect()
    }

    /// Formats `cpus` as in `CPU 3`, with the host of `summary` if there are several hosts.
    pub fn format_cpu_list(&self, summary: &RecordingSummary, cpus: &CpuSet) -> String {
        let mut text = match cpus.len() {
            count if cpus.to_string().len() > 24 => format!("{count} CPUs"),
            1 => format!("CPU {cpus}"),
            _ => format!("CPUs {cpus}"),
        };
        if self.summaries.iter().any(|other| other.get_hostname() != summary.get_hostname()) {
            text += &format!(" of {}", summary.get_hostname());
        }
        text
    }

    /// Returns each rank of a parallel job that has data in the report's range, with its summary.
    pub fn list_ranks(&self) -> Vec<(u32, &'a RecordingSummary<'a>)> {
        let summaries = self.summaries.iter().filter(|summary| !summary.time.is_empty());
        summaries.filter_map(|summary| Some((summary.get_rank()?, summary))).collect()
    }

    /// Returns the summary that has the usage of `cpu` on the host of `summary`.
    pub fn find_host_summary(&self, summary: &RecordingSummary, cpu: u32) -> Option<&'a RecordingSummary<'a>> {
        self.summaries
            .iter()
            .find(|other| other.description.cpus.contains(cpu) && other.get_hostname() == summary.get_hostname())
    }

    /// Sums the columns of `row` in blocks of at least `min_length`, and returns each block with its time.
    pub fn merge_columns(&self, row: &Row, min_length: Nanos) -> Vec<(TimeRange, Column)> {
        let columns_per_block = min_length.0.div_ceil(self.resolutions.column_length.0);
        let grid = self.resolutions.create_grid(self.resolutions.column_length.multiply(columns_per_block));
        let times = grid.split_range(self.resolutions.get_range()).map(|(_, time)| time);
        times.zip(row.columns.chunks(columns_per_block as usize).map(Column::sum)).collect()
    }
}

/// Formats `ranks` as in `rank 3` or `ranks 0-3,8`.
pub fn format_ranks(ranks: &[u32]) -> String {
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, ranks.iter().copied().collect::<CpuSet>())
}

/// Formats `tasks` as in `a, b and c`. Several processes of one name are named once.
pub fn format_list(tasks: &[Consumer]) -> String {
    let mut names = Vec::new();
    for task in tasks {
        let count = tasks.iter().filter(|other| other.name == task.name).count();
        let name =
            if count >= MAX_NAMED_COUNT { format!("{} (several processes)", task.name) } else { task.to_string() };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    match &names[..] {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// Returns a space and `sentence`, with its `{}` replaced by the list of `tasks`; nothing if there are none.
pub fn format_with_tasks(sentence: &str, tasks: &[Consumer]) -> String {
    if tasks.is_empty() { String::new() } else { format!(" {}", sentence.replace("{}", &format_list(tasks))) }
}

/// Describes the `sorted` lengths by their median if that is close to their mean, and otherwise by their range.
pub fn describe_lengths(sorted: &[Nanos]) -> String {
    let median = sorted[sorted.len() / 2];
    let total: Nanos = sorted.iter().copied().sum();
    match median.multiply(sorted.len() as u64).0.abs_diff(total.0) <= total.0 / 8 {
        true => format!("about {median}"),
        false => format!("{} to {}", sorted[0], sorted[sorted.len() - 1]),
    }
}
