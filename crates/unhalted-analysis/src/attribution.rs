//! Reads the chunks around some episodes again, to find the processes that ran and waited in each.

use crate::consumers::{ConsumerTime, ProcessTable, TimeByConsumer};
use crate::episodes::Episode;
use crate::summary::RecordingSummary;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use unhalted_format::EventDecoder;
use unhalted_model::{
    CpuState, Nanos, Result, RunWaitTimes, TaskIndex, TimeRange, Timestamp, TraceEvent, merge_ranges,
};

/// An episode keeps this many processes with the longest run time, and as many with the longest wait.
const KEPT_PROCESS_COUNT: usize = 4;
/// Episodes closer than this are read together, since they are likely to share a chunk.
const MAX_READ_GAP: Nanos = Nanos::from_millis(500);

fn select_top_processes(times: &TimeByConsumer, process_table: &mut ProcessTable) -> Vec<ConsumerTime> {
    let mut processes = process_table.consumer_table.sum_by_process(&times.sort_by_run_time());
    if let Some(remainder) = processes.get_mut(KEPT_PROCESS_COUNT..) {
        remainder.sort_unstable_by_key(|entry| Reverse(entry.wait));
    }
    processes.truncate(2 * KEPT_PROCESS_COUNT);
    processes
}

/// Returns those of `indices`, one CPU's episodes in time order, that overlap `range`.
fn select_overlapping<'a>(episodes: &[Episode], indices: &'a [usize], range: TimeRange) -> &'a [usize] {
    let indices = &indices[indices.partition_point(|index| episodes[*index].time.end <= range.start)..];
    &indices[..indices.partition_point(|index| episodes[*index].time.start < range.end)]
}

/// Calls `visit` with each task's times in `episode`. Its run time here is all the time for which it had the CPU.
fn visit_episode_times(event: &TraceEvent, episode: TimeRange, mut visit: impl FnMut(TaskIndex, RunWaitTimes)) {
    let TraceEvent::Segments { segments, .. } = *event else {
        return event.visit_task_times(episode, |task, _, times| visit(task, times));
    };
    let segments = &segments[segments.partition_point(|segment| segment.time.end <= episode.start)..];
    for segment in segments.iter().take_while(|segment| segment.time.start < episode.end) {
        if let CpuState::Task(task) = segment.state {
            let part = segment.clip(episode);
            visit(task, RunWaitTimes::new(part.time.get_length(), part.wait));
        }
    }
}

/// Returns the processes of each of `episodes`, the longest run time first. The episodes must be sorted by their starts,
/// and those of one CPU must not overlap.
pub fn attribute_episodes(
    summary: &RecordingSummary,
    episodes: &[Episode],
    process_table: &mut ProcessTable,
) -> Result<Vec<Vec<ConsumerTime>>> {
    let mut results = vec![Vec::new(); episodes.len()];
    let mut indices_by_cpu = BTreeMap::<u32, Vec<usize>>::new();
    for (index, episode) in episodes.iter().enumerate() {
        indices_by_cpu.entry(episode.cpu).or_default().push(index);
    }
    let mut read_until = Timestamp(0);
    for padded in
        merge_ranges(episodes.iter().map(|episode| TimeRange::new(episode.time.start, episode.time.end + MAX_READ_GAP)))
    {
        for chunk in summary.file.iter_chunks(TimeRange::new(padded.start.max(read_until), padded.end - MAX_READ_GAP)) {
            let chunk = chunk?;
            read_until = chunk.get_time().end;
            let has_episodes =
                |cpu: &u32| !select_overlapping(episodes, &indices_by_cpu[cpu], chunk.get_time()).is_empty();
            let cpus = indices_by_cpu.keys().copied().filter(has_episodes).collect();
            let mut consumers = vec![None; chunk.get_tasks().len()];
            let mut times_by_episode = BTreeMap::<usize, TimeByConsumer>::new();
            EventDecoder::with_cpus(Some(cpus)).decode(&chunk, chunk.get_time(), |event| {
                let (Some(cpu), Some(time)) = (event.get_cpu(), get_task_time_range(event)) else { return };
                for &index in select_overlapping(episodes, &indices_by_cpu[&cpu], time) {
                    let sums = times_by_episode.entry(index).or_default();
                    visit_episode_times(event, episodes[index].time, |task, times| {
                        let intern =
                            || process_table.consumer_table.intern_task(summary.file_index, chunk.get_task(task));
                        sums.add(*consumers[task.to_usize()].get_or_insert_with(intern), times);
                    });
                }
            });
            for (index, mut times) in times_by_episode {
                times.extend(&results[index]);
                results[index] = select_top_processes(&times, process_table);
            }
        }
    }
    Ok(results)
}

/// Returns the time that `event` covers, if it has task times.
fn get_task_time_range(event: &TraceEvent) -> Option<TimeRange> {
    match *event {
        TraceEvent::Segments { segments, .. } => {
            Some(TimeRange::new(segments.first()?.time.start, segments.last()?.time.end))
        }
        TraceEvent::TaskTime { time, .. } => Some(time),
        TraceEvent::ThrottledWait { time, wait_end, .. } => {
            Some(wait_end.map_or(time, |end| TimeRange::from_length(end, Nanos(1))))
        }
        _ => None,
    }
}
