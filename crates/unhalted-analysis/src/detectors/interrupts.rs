//! Finds CPUs that spent much of their time in interrupts and softirqs.

use crate::account::sum_by_key;
use crate::detectors::context::format_with_tasks;
use crate::detectors::{Detector, FindingContext, PassContext};
use crate::episodes::{EpisodeLimits, Episodes};
use crate::finding::{Finding, Kind};
use crate::summary::RecordingSummary;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::Chunk;
use unhalted_model::{Nanos, Result, TimeRange, TraceEvent};

const BLOCK_LENGTH: Nanos = Nanos::from_millis(100);
/// A block counts if interrupts took this share of it.
const MIN_PERCENT: f64 = 10.0;
const EPISODE_LIMITS: EpisodeLimits = EpisodeLimits { max_pause: BLOCK_LENGTH, min_cost: Nanos::from_millis(50) };

#[derive(Default)]
pub(crate) struct InterruptDetector {
    /// By CPU, name, and whether the interrupted task had sent the packets.
    times: FxHashMap<(u32, Arc<str>, bool), Nanos>,
}

impl Detector for InterruptDetector {
    fn get_kind() -> Kind {
        Kind { name: "interrupts", delays_workload: true }
    }

    fn needs_cpu_usage() -> bool {
        true
    }

    fn handle_event(&mut self, _: &PassContext, event: &TraceEvent, _: &Chunk, range: TimeRange) {
        if let TraceEvent::InterruptTime { time, interrupt } = *event {
            *self.times.entry((interrupt.cpu, interrupt.name.clone(), interrupt.is_for_sender)).or_default() +=
                time.prorate(interrupt.time, range);
        }
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        if !summary.capabilities.has_timed_interrupts {
            context.skip_check("only the bpf source times interrupts");
            return Ok(());
        }
        let mut episodes = Episodes::new(EPISODE_LIMITS);
        for cpu_row in summary.iter_cpu_rows() {
            for (time, block) in context.merge_columns(&cpu_row.row, BLOCK_LENGTH) {
                if block.get_percent(block.irq) >= Some(MIN_PERCENT) {
                    episodes.add_range(cpu_row.cpu, time, Nanos(block.irq as u64));
                }
            }
        }
        let episodes = context.finish_episodes(&mut episodes);
        let Some((finding, worst)) = context.create_episode_finding(summary, &episodes) else { return Ok(()) };
        let mut processes = context.find_episode_processes(summary, &episodes)?;
        processes.retain(|entry| entry.run.multiply(10) >= finding.cost);
        let tasks = context.select_top_consumers(&processes, |entry| entry.run);
        let times = self.times.iter().filter(|((cpu, ..), _)| finding.cpus.contains(*cpu));
        let times_by_name = sum_by_key(times.clone().map(|((_, name, _), time)| (name, *time)));
        let named_time: Nanos = times_by_name.iter().map(|(_, time)| *time).sum();
        let sender_time: Nanos = times.filter(|((.., is_for_sender), _)| *is_for_sender).map(|(_, time)| *time).sum();
        let largest = times_by_name.iter().take_while(|(_, time)| time.multiply(10) >= named_time);
        let shares: Vec<_> =
            largest.map(|(name, time)| format!("{:.0}% {name}", time.percent_of(named_time))).collect();
        let is_mostly_sent = sender_time.multiply(2) > named_time;
        let message = format!(
            "Interrupts and softirqs took {} of {}: {:.0}% of CPU {} from {} to {}.{}{}{}",
            finding.cost,
            context.format_cpu_list(summary, &finding.cpus),
            worst.cost.percent_of(worst.time.get_length()),
            worst.cpu,
            worst.time.start,
            worst.time.end,
            if shares.is_empty() { String::new() } else { format!(" That was {}.", shares.join(", ")) },
            if is_mostly_sent {
                " Most of it was for packets that tasks there had sent, which is their own work and is not in the cost."
            } else {
                ""
            },
            format_with_tasks("{} ran there meanwhile.", &tasks),
        );
        let advice = match times_by_name.first().map(|(name, _)| &***name) {
            _ if is_mostly_sent => {
                "Local traffic goes through the whole network stack. A Unix socket, or fewer and larger messages, costs less."
            }
            Some("NET_RX" | "NET_TX") => {
                "Spread the packets over more CPUs (RSS, RPS), coalesce them (ethtool -C), or keep other work off that CPU."
            }
            Some(_) => {
                "Spread them (irqbalance, or smp_affinity in /proc/irq), reduce their rate, or keep other work off that CPU."
            }
            None => {
                "/proc/interrupts and /proc/softirqs say which. Spread them (irqbalance, RSS, RPS), or keep other work off that CPU."
            }
        };
        let cost = finding.cost - finding.cost.scale_by_ratio(sender_time, named_time);
        context.findings.push(Finding {
            message,
            advice: advice.into(),
            cost,
            victims: tasks.clone(),
            tasks,
            ..finding
        });
        Ok(())
    }
}
