//! Finds cgroups that ran out of their CPU quota.

use crate::consumers::TimeByConsumer;
use crate::detectors::context::format_with_tasks;
use crate::detectors::{Detector, FindingContext};
use crate::finding::{Finding, Kind};
use crate::summary::{RecordingSummary, Throttling};
use std::collections::BTreeMap;
use unhalted_format::EventDecoder;
use unhalted_model::cgroup::is_within;
use unhalted_model::{Nanos, Result, TimeRange};

const MIN_THROTTLED_TIME: Nanos = Nanos::from_millis(10);

#[derive(Default)]
pub(crate) struct ThrottledDetector;

impl Detector for ThrottledDetector {
    fn get_kind() -> Kind {
        Kind { name: "throttled", delays_workload: true }
    }

    fn report_across_files(context: &mut FindingContext) -> Result<()> {
        if context.summaries.iter().all(|summary| !summary.capabilities.has_throttling) {
            context.skip_check("no cgroup hierarchy was mounted");
        }
        // Every rank of a host records their common cgroup. The one that has all of the host's tasks is preferred.
        let get_priority = |summary: &RecordingSummary, cgroup: &str| {
            (summary.capabilities.has_cpu_usage, summary.throttling[cgroup].total)
        };
        let mut summaries_by_cgroup = BTreeMap::new();
        for summary in context.summaries {
            for cgroup in summary.throttling.keys() {
                let best = summaries_by_cgroup.entry((summary.get_hostname(), cgroup)).or_insert(summary);
                if get_priority(summary, cgroup) > get_priority(best, cgroup) {
                    *best = summary;
                }
            }
        }
        for ((_, cgroup), summary) in summaries_by_cgroup {
            if summary.throttling[cgroup].total >= MIN_THROTTLED_TIME {
                report_cgroup(context, summary, cgroup)?;
            }
        }
        Ok(())
    }
}

/// Returns how long the tasks of `cgroup` ran in `ranges`, which are sorted and do not overlap.
fn read_run_time(summary: &RecordingSummary, cgroup: &str, ranges: &[TimeRange]) -> Result<Nanos> {
    let mut run_time = Nanos::ZERO;
    let mut decoder = EventDecoder::without_off_cpu_details();
    for &range in ranges {
        for chunk in summary.file.iter_chunks(range) {
            let chunk = chunk?;
            let is_member: Vec<_> = chunk
                .get_tasks()
                .iter()
                .map(|task| task.cgroup.as_ref().is_some_and(|path| is_within(path, cgroup)))
                .collect();
            decoder.decode(&chunk, range, |event| {
                event.visit_task_times(range, |task, _, times| {
                    run_time += if is_member[task.to_usize()] { times.run } else { Nanos::ZERO }
                })
            });
        }
    }
    Ok(run_time)
}

fn report_cgroup(context: &mut FindingContext, summary: &RecordingSummary, cgroup: &str) -> Result<()> {
    let Throttling { total, throttled_period_count, quota, period, time, worst_time, ref first_ranges, .. } =
        summary.throttling[cgroup];
    let mut member_times = TimeByConsumer::default();
    let mut run_time_by_cpu = Vec::new();
    for (cpu, times) in &summary.times_by_cpu {
        let mut members = times.sort_by_run_time();
        members.retain(|entry| {
            context.process_table.get(entry).cgroup.as_ref().is_some_and(|path| is_within(path, cgroup))
        });
        member_times.extend(&members);
        run_time_by_cpu.push((*cpu, members.iter().map(|entry| entry.run).sum::<Nanos>()));
    }
    let run_time: Nanos = run_time_by_cpu.iter().map(|(_, time)| *time).sum();
    let cpus =
        run_time_by_cpu.iter().filter(|(_, time)| time.multiply(100) > run_time).filter_map(|(cpu, _)| *cpu).collect();
    let members = member_times.sort_by_run_time();
    let tasks = context.select_top_consumers(&members, |entry| entry.run);
    let victims = match members.iter().any(|entry| entry.throttled > Nanos::ZERO) {
        true => context.select_top_consumers(&members, |entry| entry.throttled),
        false => tasks.clone(),
    };
    let throttled_length: Nanos = first_ranges.iter().map(|range| range.get_length()).sum();
    let used_percent = read_run_time(summary, cgroup, first_ranges)?
        .percent_of(throttled_length.scale_by_ratio(quota, period).max(Nanos(1)));
    let label = context.process_table.cgroup_names.format_label(cgroup);
    let message = format!(
        "Cgroup {label} ran out of its quota ({quota} in every {period}) {} times from {} to {}, and was held back for {total} on {}. While that lasted, it used {used_percent:.0}% of the quota.{}",
        throttled_period_count.max(1),
        time.start,
        time.end,
        context.format_cpu_list(summary, &cpus),
        format_with_tasks("It stopped {}.", &victims),
    );
    // One thread cannot use a quota up in less time than the quota itself.
    let is_parallel =
        total > (period - quota).multiply(throttled_period_count.max(1)).scale_by_ratio(Nanos(5), Nanos(4));
    let advice = match is_parallel {
        true => {
            "Its threads spend each period's quota on several CPUs at once. Run fewer at once, raise the limit (cpu.max), or allow a burst (cpu.max.burst)."
        }
        false => "It needs more CPU time than its quota. Raise the limit (cpu.max), or allow a burst (cpu.max.burst).",
    };
    let advice = advice.into();
    let finding = context.create_finding(summary, time, worst_time);
    context.findings.push(Finding {
        message,
        advice,
        cost: total,
        cpus,
        tasks,
        victims,
        cgroup: Some(cgroup.into()),
        ..finding
    });
    Ok(())
}
