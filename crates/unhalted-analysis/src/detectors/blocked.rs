//! Finds threads whose steady activity was interrupted by long sleeps, and names what they waited for.
//!
//! The account selects the unusual stalls of each thread. Those that lead back to one program are one finding. Those that
//! lead to a device or a kernel thread are grouped by their victim.

use crate::account::{Sleep, Stall, StalledThread, ThreadState, WakerThread, sum_by_key};
use crate::detectors::context::{describe_lengths, format_list};
use crate::detectors::{Detector, FindingContext};
use crate::episodes::estimate_period;
use crate::finding::{Finding, Kind};
use crate::summary::RecordingSummary;
use std::collections::BTreeMap;
use unhalted_model::{Nanos, Result, TimeRange, Waker, merge_ranges};

/// A thread's unusual stalls must add up to this.
const MIN_STALL_TIME: Nanos = Nanos::from_millis(100);

#[derive(Default)]
pub(crate) struct BlockedDetector;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum GroupKey {
    OriginProgram(u32),
    VictimProgram(u32),
}

/// Returns the last thread in the chain of `stall` before any kernel thread or interrupt.
fn find_origin(summary: &RecordingSummary, stall: &Stall) -> Option<WakerThread> {
    let threads = stall.iter_sleeps().map_while(|sleep| sleep.waker.as_ref()?.get_task().copied());
    threads.take_while(|thread| !summary.account.programs.get(thread.ids.program).priority.is_kernel_thread).last()
}

impl Detector for BlockedDetector {
    fn get_kind() -> Kind {
        Kind { name: "blocked", delays_workload: true }
    }

    fn needs_cpu_usage() -> bool {
        true
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        if !summary.capabilities.has_wakeups {
            context.skip_check("the recording has no wakeups");
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for thread in &summary.account.stalled_threads {
            if thread.stall_time >= MIN_STALL_TIME && summary.account.programs.get(thread.ids.program).can_be_victim() {
                let origin = find_origin(summary, &thread.stalls[0]);
                let key = origin.map_or(GroupKey::VictimProgram(thread.ids.program), |origin| {
                    GroupKey::OriginProgram(origin.ids.program)
                });
                groups.entry(key).or_default().push(thread);
            }
        }
        for mut threads in groups.into_values() {
            threads.sort_by_key(|thread| std::cmp::Reverse(thread.stall_time));
            let finding = describe_stalls(context, summary, &threads);
            context.findings.push(finding);
        }
        Ok(())
    }
}

/// `threads` is not empty, and has the one that lost most first.
fn describe_stalls(context: &mut FindingContext, summary: &RecordingSummary, threads: &[&StalledThread]) -> Finding {
    let longest = &threads[0].stalls[0];
    let stalls = || threads.iter().flat_map(|thread| &thread.stalls);
    let mut ranges: Vec<_> = stalls().map(|stall| stall.sleep.time).collect();
    ranges.sort_by_key(|time| time.start);
    let ranges = merge_ranges(ranges);
    let mut lengths: Vec<_> = ranges.iter().map(|time| time.get_length()).collect();
    lengths.sort_unstable();
    let period = estimate_period(&ranges, Nanos::from_millis(2));
    let victims = context.rank_consumers(threads.iter().map(|thread| (thread.ids.consumer, thread.stall_time)));
    let origins =
        stalls().filter_map(|stall| Some((find_origin(summary, stall)?.ids.consumer, stall.sleep.time.get_length())));
    // A disk's completion can also be passed on by whichever task polls for it, so one stall names the culprit only if most do.
    let cost: Nanos = threads.iter().map(|thread| thread.stall_time).sum();
    let culprits = context.rank_consumers(sum_by_key(origins).into_iter().filter(|(_, time)| time.multiply(5) >= cost));
    let channels = sum_by_key(
        stalls().filter_map(|stall| Some((stall.sleep.wait_channel.clone()?, stall.sleep.time.get_length()))),
    );
    let mut message = format!(
        "{} stalled {}{}{}.",
        format_list(&victims),
        match lengths[..] {
            [only] => format!("for {only}"),
            _ => format!("{} times for {}", lengths.len(), describe_lengths(&lengths)),
        },
        period.map(|period| format!(", every {period},")).unwrap_or_default(),
        channels.first().map_or(" off its CPU".into(), |(name, _)| format!(" in {name}")),
    );
    if let Some(interval) = threads[0].usual_interval {
        message += &format!(" It usually wakes every {interval}.");
    }
    let consumers = &context.process_table.consumer_table.consumers;
    message +=
        &format!(" The longest stall, from {}, was {}.", longest.sleep.time.start, longest.describe_chain(consumers));
    let advice = match longest.iter_sleeps().last() {
        Some(Sleep { state: ThreadState::Blocked, waker, .. })
            if culprits.is_empty() || !matches!(waker, Some(Waker::Task(_))) =>
        {
            "The chain ends in an uninterruptible sleep, usually for a disk. Look at the device's latency (iostat -x) and at what else writes to it, or move the I/O out of this path."
        }
        _ if culprits.is_empty() => "Look at the device or the kernel thread that ended the stall.",
        _ => {
            "It waited for a lock or a reply from another thread. Shorten what that thread does meanwhile; report --task shows where its time went."
        }
    };
    let time = TimeRange::new(ranges[0].start, ranges[ranges.len() - 1].end);
    let mut tasks = victims.clone();
    tasks.extend(culprits.iter().filter(|task| !victims.contains(task)).cloned());
    Finding {
        message,
        advice: advice.into(),
        cost,
        tasks,
        victims,
        culprits,
        period,
        ..context.create_finding(summary, time, longest.sleep.time)
    }
}
