//! Finds where `top`, which samples at each timer tick, would have shown a wrong busy time.

use crate::bins::BinGrid;
use crate::detectors::context::format_with_tasks;
use crate::detectors::{Detector, FindingContext, PassContext};
use crate::episodes::{EpisodeLimits, Episodes};
use crate::finding::{Finding, Kind};
use crate::resolutions::Resolutions;
use crate::summary::RecordingSummary;
use std::collections::BTreeMap;
use unhalted_format::Chunk;
use unhalted_model::{Nanos, PollEvent, Result, TimeRange, Timestamp, TraceEvent};

/// The interval that `top` averages over.
const BLOCK_LENGTH: Nanos = Nanos::from_millis(1_000);
/// In percentage points: three standard errors of the 250 samples in a second.
const MIN_ERROR_POINTS: f64 = 10.0;
/// Consecutive blocks must be wrong by 200 ms in all.
const EPISODE_LIMITS: EpisodeLimits = EpisodeLimits { max_pause: Nanos::ZERO, min_cost: Nanos::from_millis(200) };

#[derive(Clone, Copy, Default)]
struct Block {
    /// The time for which both of the others are known.
    length: Nanos,
    busy: Nanos,
    tick_busy: Nanos,
}

impl Block {
    fn is_long_enough(&self) -> bool {
        self.length.multiply(2) >= BLOCK_LENGTH
    }
}

#[derive(Default)]
pub(crate) struct TickErrorDetector {
    blocks_by_cpu: BTreeMap<u32, Vec<Block>>,
}

fn create_block_grid(resolutions: &Resolutions) -> BinGrid {
    resolutions.create_grid(BLOCK_LENGTH.multiply(resolutions.column_length.0.div_ceil(BLOCK_LENGTH.0)))
}

impl Detector for TickErrorDetector {
    fn get_kind() -> Kind {
        Kind { name: "tick-error", delays_workload: false }
    }

    fn needs_cpu_usage() -> bool {
        true
    }

    fn handle_event(&mut self, context: &PassContext, event: &TraceEvent, _: &Chunk, range: TimeRange) {
        let TraceEvent::Poll(PollEvent { cpu, time, poll, .. }) = *event else { return };
        let (Some(times), Some(tick_busy)) = (poll.times, poll.tick_busy) else { return };
        // A poll's ticks cannot be divided, so it counts where its midpoint lies.
        let midpoint = Timestamp(time.start.0.midpoint(time.end.0));
        if range.contains(midpoint) && context.file.description().cpus.contains(cpu) {
            let grid = create_block_grid(context.resolutions);
            let blocks = self.blocks_by_cpu.entry(cpu).or_default();
            blocks.resize(context.resolutions.count_steps(grid.step), Block::default());
            let block = &mut blocks[grid.get_index(midpoint)];
            block.length += poll.length;
            block.busy += times.busy;
            block.tick_busy += tick_busy;
        }
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        if summary.capabilities.is_busy_estimated {
            context.skip_check("the ticks were the only source");
            return Ok(());
        }
        if !self.blocks_by_cpu.values().flatten().any(Block::is_long_enough) {
            context.skip_check("it needs at least 500ms of data");
            return Ok(());
        }
        let grid = create_block_grid(context.resolutions);
        let mut episodes = Episodes::new(EPISODE_LIMITS);
        for (&cpu, blocks) in &self.blocks_by_cpu {
            for (index, block) in blocks.iter().enumerate() {
                let error = Nanos(block.busy.0.abs_diff(block.tick_busy.0));
                if block.is_long_enough() && error.percent_of(block.length) >= MIN_ERROR_POINTS {
                    episodes.add_range(cpu, grid.get_range(index), error);
                }
            }
        }
        let episodes = context.finish_episodes(&mut episodes);
        let Some((finding, worst)) = context.create_episode_finding(summary, &episodes) else { return Ok(()) };
        let worst_blocks =
            &self.blocks_by_cpu[&worst.cpu][grid.get_index(worst.time.start)..grid.get_index(worst.time.end)];
        let sum_blocks = |get_time: fn(&Block) -> Nanos| worst_blocks.iter().map(get_time).sum::<Nanos>();
        let length = sum_blocks(|block| block.length);
        let mut processes = context.find_episode_processes(summary, &episodes)?;
        processes.retain(|entry| entry.run.multiply(10) >= finding.cost);
        let tasks = context.select_top_consumers(&processes, |entry| entry.run);
        let message = format!(
            "top would have shown CPU {} as {:.0}% busy from {} to {}, when it was {:.0}%; on {} it is off by {} in all.{}",
            worst.cpu,
            sum_blocks(|block| block.tick_busy).percent_of(length),
            worst.time.start,
            worst.time.end.min(summary.time.end),
            sum_blocks(|block| block.busy).percent_of(length),
            context.format_cpu_list(summary, &finding.cpus),
            finding.cost,
            format_with_tasks("The work of {} keeps step with the timer tick, or falls between ticks.", &tasks),
        );
        let advice =
            "Do not size or alert on values from /proc/stat for this load; unhalted serve exports true ones.".into();
        context.findings.push(Finding { message, advice, tasks, ..finding });
        Ok(())
    }
}
