//! Shrinks a chunk for a flight recorder that is short of memory, by dropping its context switches.
//!
//! Consecutive segments are summed into steps of about 10 ms, marked as having lost their switches. Long idle segments
//! and gaps stay as they are. Each task keeps its total time on each CPU, and tasks that ran for less than 1 ms are
//! summed by process name.

use crate::chunk::Chunk;
use crate::chunk_builder::ChunkBuilder;
use crate::decoder::EventDecoder;
use crate::track::SchedTrack;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use unhalted_model::{
    CpuState, Nanos, RunWaitTimes, Segment, SegmentTimes, Task, TaskIndex, ThrottledWait, TraceEvent,
};

const STEP_LENGTH: Nanos = Nanos::from_millis(10);
const MIN_SEPARATE_RUN_TIME: Nanos = Nanos::from_millis(1);

#[derive(Default)]
struct TrackAggregator {
    track: SchedTrack,
    open_step: SegmentTimes,
}

impl TrackAggregator {
    fn add_segment(&mut self, segment: &Segment) {
        let is_long = segment.time.get_length() >= STEP_LENGTH;
        let is_gap = segment.state == CpuState::Unknown;
        if is_long || is_gap || self.open_step.length >= STEP_LENGTH {
            self.track.flush_segment(CpuState::SwitchesLost, &mut self.open_step);
        }
        self.open_step += segment.get_times();
        if is_gap {
            self.track.flush_segment(CpuState::Unknown, &mut self.open_step);
        } else if is_long && segment.state == CpuState::Idle {
            self.track.flush_segment(CpuState::Idle, &mut self.open_step);
        }
    }
}

/// Returns `chunk` with the same totals and without context switches.
pub fn aggregate_chunk(mut chunk: Chunk) -> Chunk {
    let mut aggregators = BTreeMap::<u32, TrackAggregator>::new();
    let mut times_by_index = FxHashMap::<_, RunWaitTimes>::default();
    EventDecoder::default().decode(&chunk, chunk.time, |event| {
        event.visit_task_times(chunk.time, |task, cpu, times| *times_by_index.entry((task, cpu)).or_default() += times);
        if let TraceEvent::Segments { cpu, segments, .. } = *event {
            let aggregator = aggregators.entry(cpu).or_default();
            for segment in segments {
                aggregator.add_segment(segment);
            }
        }
    });
    for events in &mut chunk.cpus {
        if let Some(original) = events.track.take() {
            let TrackAggregator { mut track, mut open_step } = aggregators.remove(&events.cpu).unwrap_or_default();
            track.flush_segment(CpuState::SwitchesLost, &mut open_step);
            track.has_steal = original.has_steal;
            track.mode_samples = original.mode_samples;
            events.track = Some(track);
        }
    }

    let mut builder = ChunkBuilder::new(chunk.time.start);
    let mut new_indices = FxHashMap::default();
    let mut times_by_task = FxHashMap::<_, RunWaitTimes>::default();
    for ((index, cpu), times) in times_by_index {
        let task = chunk.get_task(index);
        let task = if times.run < MIN_SEPARATE_RUN_TIME { create_name_group(task) } else { task.clone() };
        builder.set_priority(&task, chunk.get_priority(index));
        new_indices.insert((index, cpu), builder.intern_task(task.clone()));
        *times_by_task.entry((task, cpu)).or_default() += times;
    }
    for ((task, cpu), times) in times_by_task {
        builder.add_task_time(task, cpu, chunk.time, times);
    }
    let mut throttled_times = FxHashMap::<(TaskIndex, _, _), Nanos>::default();
    for ThrottledWait { task, cpu, cgroup, throttled, .. } in chunk.throttled_waits.drain(..).map(|timed| timed.value) {
        if let Some(task) = new_indices.get(&(task, cpu)) {
            *throttled_times.entry((*task, cpu, cgroup)).or_default() += throttled;
        }
    }
    for ((task, cpu, cgroup), throttled) in throttled_times {
        chunk.add_throttled_wait(chunk.time, ThrottledWait { task, cpu, cgroup, throttled, tail: None });
    }
    let Chunk { tasks, task_times, priorities, .. } = builder.finish_chunk(chunk.time.end);
    Chunk { tasks, task_times, priorities, switch_outs: Vec::new(), migrated_waits: Vec::new(), ..chunk }
}

/// Returns the task that stands for all threads with the process name and the cgroup of `task`.
fn create_name_group(task: &Task) -> Arc<Task> {
    let name = task.get_process_name().map(str::to_owned);
    Arc::new(Task { name, cgroup: task.cgroup.clone(), in_command: task.in_command, ..Task::default() })
}
