//! Queues a chunk's waits, and then divides each among those who had the CPU that it waited for.

use super::cpu_history::{CpuHistory, Share, Shares};
use super::profile::Profile;
use super::programs::Participant;
use super::spans::{ThreadState, ThrottledRanges};
use crate::bins::ClipRanges;
use rustc_hash::FxHashMap;
use unhalted_model::{MigratedWait, Nanos, OffCpuCause, Segment, TaskIndex, TimeRange, Timestamp, TraceEvent};

/// A shorter wait is divided only for a selected thread. It is mostly the cost of the switch itself.
pub const MIN_DIVIDED_WAIT: Nanos = Nanos(50_000);

struct QueuedWait {
    task: TaskIndex,
    cpu: u32,
    time: TimeRange,
    throttled: Option<TimeRange>,
    /// The part of the wait that is accounted for.
    clip: TimeRange,
    is_selected: bool,
}

#[derive(Default)]
pub struct WaitQueue {
    waits: Vec<QueuedWait>,
    throttled_ranges: ThrottledRanges,
    /// By the CPU and the time at which each wait ended.
    migrations: FxHashMap<(u32, Timestamp), MigratedWait>,
    histories: FxHashMap<u32, CpuHistory>,
    shares: Shares,
}

impl WaitQueue {
    #[inline]
    pub fn handle_event(&mut self, event: &TraceEvent) {
        self.throttled_ranges.handle_event(event);
        if let TraceEvent::MigratedWait { wait_end, wait } = *event {
            self.migrations.insert((wait.cpu, wait_end), *wait);
        }
    }

    /// Returns who had `cpu` in the last segment that has been added.
    pub fn get_last_holder(&self, cpu: u32) -> Participant {
        self.histories.get(&cpu).map_or(Participant::UNKNOWN, CpuHistory::get_last_holder)
    }

    /// Records that the result of `get_holder` had `cpu` in each of `segments`.
    #[inline]
    pub fn add_holders(&mut self, cpu: u32, segments: &[Segment], mut get_holder: impl FnMut(&Segment) -> Participant) {
        let history = self.histories.entry(cpu).or_default();
        history.skip_to(segments.first().map_or(Timestamp(0), |first| first.time.start));
        for segment in segments {
            history.push(segment, get_holder(segment));
        }
    }

    /// Adds the wait before `segment`. Only a selected thread has a `profile`.
    #[inline]
    pub fn add_wait(
        &mut self,
        task: TaskIndex,
        profile: Option<&mut Profile>,
        cpu: u32,
        segment: &Segment,
        cause: Option<&OffCpuCause>,
        clip: ClipRanges,
    ) {
        let is_selected = profile.is_some();
        if !is_selected && segment.wait < MIN_DIVIDED_WAIT {
            return;
        }
        let is_runnable = cause.is_some_and(|cause| ThreadState::from_cause(cause) == ThreadState::Runnable);
        let time = if is_runnable && segment.wait == Nanos::ZERO {
            segment.get_sleep_range()
        } else {
            segment.get_wait_range()
        };
        let throttled = self.throttled_ranges.find(cpu, segment);
        let is_in_range = !clip.range.is_empty() || time.overlaps(clip.wait_range);
        if let Some(profile) = profile.filter(|_| is_in_range && (cause.is_some() || !time.is_empty())) {
            profile.latencies.add(segment.wait - throttled.unwrap_or_default().get_length());
        }
        if time.overlaps(clip.wait_range) {
            self.waits.push(QueuedWait { task, cpu, time, throttled, clip: clip.wait_range, is_selected });
        }
    }

    /// Calls `visit_wait` with each wait's task, time, last CPU and shares, and `visit_share` with each share's task and CPU.
    pub fn finish_chunk(
        &mut self,
        mut visit_wait: impl FnMut(TaskIndex, TimeRange, u32, &[Share]),
        mut visit_share: impl FnMut(TaskIndex, u32, &Share),
    ) {
        self.waits.sort_by_key(|wait| wait.time.end);
        let mut all_shares = Vec::new();
        for wait in self.waits.drain(..) {
            let migration = self.migrations.get(&(wait.cpu, wait.time.end));
            let migration_time = migration.map_or(wait.time.start, |migration| wait.time.start + migration.length);
            // Several throttlings in one wait are stored as one, so who had the CPU is known only after the last.
            let throttled = wait.throttled.unwrap_or(TimeRange::new(wait.time.start, wait.time.start));
            let parts = [
                (None, TimeRange::new(wait.time.start, throttled.start)),
                (
                    migration.and_then(|migration| migration.previous_cpu),
                    TimeRange::new(throttled.end, migration_time.min(wait.time.end)),
                ),
                (Some(wait.cpu), TimeRange::new(throttled.end.max(migration_time), wait.time.end)),
            ];
            all_shares.clear();
            for (cpu, time) in parts
                .map(|(cpu, time)| (cpu, time.intersect(wait.clip)))
                .into_iter()
                .filter(|(_, time)| !time.is_empty())
            {
                self.shares.list.clear();
                match cpu.and_then(|cpu| self.histories.get(&cpu)) {
                    Some(history) => history.divide(time, wait.is_selected, &mut self.shares),
                    None => self.shares.add(Participant::UNKNOWN, time.get_length(), time),
                }
                // A selected thread's short waits are left out here, so that a selection changes no finding.
                for share in self.shares.list.iter().filter(|_| wait.time.get_length() >= MIN_DIVIDED_WAIT) {
                    visit_share(wait.task, cpu.unwrap_or(wait.cpu), share);
                }
                all_shares.extend(self.shares.list.iter().filter(|_| wait.is_selected));
            }
            if wait.is_selected {
                visit_wait(wait.task, wait.time.intersect(wait.clip), wait.cpu, &all_shares);
            }
        }
        let cpu_count = self.histories.len();
        for history in self.histories.values_mut() {
            history.truncate(cpu_count);
        }
        self.throttled_ranges.clear();
        self.migrations.clear();
    }
}
