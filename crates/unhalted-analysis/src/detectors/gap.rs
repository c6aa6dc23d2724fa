//! Finds data that is missing or coarse: in a recording, between recordings, and in a parallel job.

use crate::detectors::context::format_ranks;
use crate::detectors::{Detector, FindingContext, PassContext};
use crate::episodes::Episodes;
use crate::finding::{Finding, Kind};
use crate::summary::RecordingSummary;
use std::collections::{BTreeMap, BTreeSet};
use unhalted_format::Chunk;
use unhalted_model::{Loss, Nanos, Result, TimeRange, TraceEvent, merge_ranges};

/// Ranks normally exit up to this far apart.
const MAX_RANK_EXIT_SKEW: Nanos = Nanos::from_millis(500);
/// The most damaged ranges that are reported for one file.
const MAX_DAMAGED_RANGE_COUNT: usize = 10;

#[derive(Default)]
pub(crate) struct GapDetector {
    unknown: Episodes,
    coarse: Episodes,
    /// The first to the last chunk whose threads were polled coarsely, and the total length of those chunks.
    coarse_tasks: Option<(TimeRange, Nanos)>,
}

impl Detector for GapDetector {
    fn get_kind() -> Kind {
        Kind { name: "gap", delays_workload: false }
    }

    fn handle_event(&mut self, context: &PassContext, event: &TraceEvent, chunk: &Chunk, range: TimeRange) {
        if chunk.has_coarse_tasks() {
            let time = chunk.get_time().intersect(range);
            let (span, length) = self.coarse_tasks.get_or_insert((TimeRange::new(time.start, time.start), Nanos::ZERO));
            *length += time.end - time.start.max(span.end);
            span.end = span.end.max(time.end);
        }
        event.visit_losses(range, context.file.get_capabilities(), |cpu, time, loss| {
            let episodes = if loss == Loss::Switches { &mut self.coarse } else { &mut self.unknown };
            episodes.add_range(cpu, time, time.get_length());
        });
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        report_losses(
            context,
            summary,
            &mut self.unknown,
            "is unknown",
            "The CPU was offline, its counters jumped, or a ring overflowed with a source that keeps no totals.",
        );
        report_losses(
            context,
            summary,
            &mut self.coarse,
            "is coarse: its totals are right, but its switches and bursts are unknown",
            "The recorder was stopped, starved or waiting for its disk, or as a flight recorder, short of memory.",
        );
        if let Some((time, length)) = self.coarse_tasks.filter(|(_, length)| *length > Nanos::ZERO) {
            let message = format!(
                "For {length}, there were too many active threads to poll each one. Busy time is right, but the lighter threads' times and waits are incomplete."
            );
            report_gap(context, summary, time, message, "Record as root to trace every thread.");
        }
        let damaged_ranges = summary.file.get_missing_ranges().into_iter().filter(|time| time.start < summary.time.end);
        for time in damaged_ranges.take(MAX_DAMAGED_RANGE_COUNT) {
            let message =
                format!("{} is damaged: {} to {} is missing.", summary.file.path().display(), time.start, time.end);
            let advice = "Everything else in it has passed its checksums. Copy it again, if there is an original.";
            report_gap(context, summary, time, message, advice);
        }
        Ok(())
    }

    fn report_across_files(context: &mut FindingContext) -> Result<()> {
        report_unclosed_files(context);
        report_gaps_between_files(context);
        report_early_host_recorders(context);
        report_missing_ranks(context);
        Ok(())
    }
}

fn report_gap(
    context: &mut FindingContext,
    summary: &RecordingSummary,
    time: TimeRange,
    message: String,
    advice: &str,
) {
    let finding = context.create_finding(summary, time, time);
    let ranks = summary.get_rank().into_iter().collect();
    context.findings.push(Finding { message, advice: advice.into(), cost: time.get_length(), ranks, ..finding });
}

fn report_losses(
    context: &mut FindingContext,
    summary: &RecordingSummary,
    losses: &mut Episodes,
    predicate: &str,
    advice: &str,
) {
    let Some((finding, worst)) = context.create_episode_finding(summary, &losses.finish()) else { return };
    let cost = finding.cost + losses.dropped_cost;
    let cpu_list = context.format_cpu_list(summary, &finding.cpus);
    let message = format!(
        "{cost} of {cpu_list} {predicate}. The longest range is from {} to {}.",
        worst.time.start, worst.time.end
    );
    context.findings.push(Finding { message, advice: advice.into(), cost, ..finding });
}

fn report_unclosed_files(context: &mut FindingContext) {
    let end = context.resolutions.get_range().end;
    let is_unclosed = |summary: &&RecordingSummary| !summary.file.is_closed() && summary.file.get_time().end <= end;
    let unclosed: Vec<_> = context.summaries.iter().filter(is_unclosed).collect();
    let Some(first) = unclosed.iter().min_by_key(|summary| summary.time.end) else { return };
    let mut message = format!("{} stops at {} without its closing mark.", first.file.path().display(), first.time.end);
    if unclosed.len() > 1 {
        message += &format!(" So do {} more files.", unclosed.len() - 1);
    }
    let advice = "The recorder still runs, was killed, or ran out of disk.";
    report_gap(context, first, TimeRange::new(first.time.end, end), message, advice);
}

/// Reports the times between the recordings of one host, as in a directory of dumps: one finding for each host.
fn report_gaps_between_files(context: &mut FindingContext) {
    let mut summaries_by_host = BTreeMap::<_, Vec<_>>::new();
    for summary in context.summaries.iter().filter(|summary| summary.capabilities.has_cpu_usage) {
        summaries_by_host.entry(summary.get_hostname()).or_default().push(summary);
    }
    for (host, mut summaries) in summaries_by_host {
        summaries.sort_by_key(|summary| summary.file.get_time().start);
        let mut gaps = Vec::new();
        for pair in merge_ranges(summaries.iter().map(|summary| summary.file.get_time())).windows(2) {
            gaps.push(TimeRange::new(pair[0].end, pair[1].start).intersect(context.resolutions.get_range()));
        }
        gaps.retain(|gap| !gap.is_empty());
        let Some(&longest) = gaps.iter().max_by_key(|gap| gap.get_length()) else { continue };
        let cost: Nanos = gaps.iter().map(|gap| gap.get_length()).sum();
        let mut message = format!("No recording covers {host} from {} to {}.", longest.start, longest.end);
        if gaps.len() > 1 {
            message += &format!(" There are {} such gaps, {cost} in all.", gaps.len());
        }
        let advice = "Percentages are of the recorded time. Report on one file to see it alone.".into();
        let finding =
            context.create_finding(summaries[0], TimeRange::new(gaps[0].start, gaps[gaps.len() - 1].end), longest);
        context.findings.push(Finding { message, advice, cost, ..finding });
    }
}

/// Reports each rank that recorded its host's CPUs, and stopped before the host's other ranks.
fn report_early_host_recorders(context: &mut FindingContext) {
    let ranks = context.list_ranks();
    for (rank, summary) in &ranks {
        if !summary.capabilities.has_cpu_usage || !summary.capabilities.has_command {
            continue;
        }
        let host = summary.get_hostname();
        let ends = ranks.iter().filter(|(_, other)| other.get_hostname() == host).map(|(_, other)| other.time.end);
        let gap = TimeRange::new(summary.time.end, ends.max().unwrap_or_default());
        if gap.get_length() > MAX_RANK_EXIT_SKEW {
            let message = format!(
                "Rank {rank} watched {host} and ended at {}, so the CPUs are unknown from then to {}.",
                gap.start, gap.end
            );
            let advice = "The other ranks' own times are complete. To see the machine throughout, also run one recorder beside the job.";
            report_gap(context, summary, gap, message, advice);
        }
    }
}

fn report_missing_ranks(context: &mut FindingContext) {
    // A user who names a single rank's file has left the others out on purpose.
    let [(_, first), _, ..] = context.list_ranks()[..] else { return };
    let job_size = first.description.rank.as_ref().and_then(|rank| rank.size).unwrap_or(0).min(1 << 20);
    let present: BTreeSet<_> = context.summaries.iter().filter_map(RecordingSummary::get_rank).collect();
    let missing: Vec<_> = (0..job_size).filter(|rank| !present.contains(rank)).collect();
    if !missing.is_empty() {
        let message = format!("There is no file for {}.", format_ranks(&missing));
        let advice = "They may be on other hosts' own disks. Gather them, and name them all.".into();
        let finding = context.create_finding(first, first.time, first.time);
        context.findings.push(Finding { message, advice, ranks: missing, ..finding });
    }
}
