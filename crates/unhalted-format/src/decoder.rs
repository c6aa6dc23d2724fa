//! Turns chunks into [`TraceEvent`]s. No other code reads the events of a chunk.
//!
//! A reader can request a chunk whole, or in consecutive ranges of any length. The decoder keeps a cursor in each track
//! and series, and the entry that extends past the last range, so the cost is linear in either case.

use crate::chunk::{Chunk, CpuEvents};
use crate::series::{Series, SeriesCursor};
use crate::track::{SchedTrack, TrackCursor};
use unhalted_model::{CpuSet, CpuState, Increment, Nanos, PollEvent, Segment, Tid, TimeRange, TraceEvent, TrackInfo};

/// The most entries in one event, which keeps a batch in the first-level cache.
const BATCH_SIZE: usize = 256;

#[derive(Default)]
struct TrackState {
    cpu: u32,
    cursor: TrackCursor,
    /// A segment that extends past the last range.
    pending: Option<Segment>,
    /// What had the CPU last. It carries over to the next chunk.
    last_state: Option<CpuState<Tid>>,
    mode_sample_count: usize,
}

struct SeriesState {
    cursor: SeriesCursor,
    /// An increment that extends past the last range.
    pending: Option<(TimeRange, Increment)>,
}

/// Decodes the chunks of one recording, in time order.
#[derive(Default)]
pub struct EventDecoder {
    /// `None` selects all.
    selected_cpus: Option<CpuSet>,
    omits_off_cpu_details: bool,
    chunk_time: TimeRange,
    /// In the order of the current chunk's CPUs.
    tracks: Vec<TrackState>,
    series: Vec<SeriesState>,
    /// Of the current chunk's tasks.
    tids: Vec<Tid>,
    segment_batch: Vec<Segment>,
    increment_batch: Vec<(TimeRange, Increment)>,
}

pub(crate) fn iter_polls<'a>(chunk: &'a Chunk, events: &'a CpuEvents) -> impl Iterator<Item = PollEvent<'a>> {
    let track = events.track.as_ref().map(|track| TrackInfo { has_steal: track.has_steal });
    let mut start = chunk.time.start;
    events.polls.iter().map(move |poll| {
        let time = TimeRange::from_length(start, poll.length).intersect(chunk.time);
        start = time.end;
        PollEvent { cpu: events.cpu, time, poll, track }
    })
}

impl EventDecoder {
    /// Creates a decoder that omits the events of all CPUs but `selected_cpus`, and those on no CPU. `None` selects all.
    pub fn with_cpus(selected_cpus: Option<CpuSet>) -> Self {
        Self { selected_cpus, ..Self::default() }
    }

    /// Creates a decoder that omits switch-outs, migrated waits and interrupt times. Every range costs a search of those.
    pub fn without_off_cpu_details() -> Self {
        Self { omits_off_cpu_details: true, ..Self::default() }
    }

    fn is_selected(&self, cpu: Option<u32>) -> bool {
        self.selected_cpus.as_ref().is_none_or(|cpus| cpu.is_some_and(|cpu| cpus.contains(cpu)))
    }

    fn select_details<'a, T>(&self, events: &'a [T]) -> &'a [T] {
        if self.omits_off_cpu_details { &[] } else { events }
    }

    fn start_chunk(&mut self, chunk: &Chunk) {
        let previous = std::mem::take(&mut self.tracks);
        for events in &chunk.cpus {
            let previous_index = previous.binary_search_by_key(&events.cpu, |state| state.cpu).ok();
            self.tracks.push(TrackState {
                cpu: events.cpu,
                cursor: TrackCursor::new(chunk.time),
                last_state: previous_index.and_then(|index| previous[index].last_state),
                ..TrackState::default()
            });
        }
        self.tids = chunk.tasks.iter().map(|task| Tid(task.tid)).collect();
        // Most chunks of a rank have few segments, and a job can have thousands of decoders.
        self.segment_batch.resize(BATCH_SIZE.min(chunk.get_track_byte_count() / 8 + 1), Segment::default());
        self.series.clear();
        self.series
            .resize_with(chunk.series.len(), || SeriesState { cursor: SeriesCursor::new(chunk.time), pending: None });
        self.chunk_time = chunk.time;
    }

    /// Calls `handle` with the events of `chunk` that overlap `range`. `range` must start at or after the end of the
    /// previous call's.
    pub fn decode(&mut self, chunk: &Chunk, range: TimeRange, mut handle: impl FnMut(&TraceEvent)) {
        if chunk.time != self.chunk_time {
            self.start_chunk(chunk);
        }
        if !chunk.time.overlaps(range) {
            return;
        }
        self.decode_wait_parts(chunk, range, &mut handle);
        for (index, events) in chunk.cpus.iter().enumerate() {
            if !self.is_selected(Some(events.cpu)) {
                continue;
            }
            if let Some(track) = &events.track {
                self.tracks[index].decode_segments(track, &self.tids, range, &mut self.segment_batch, &mut handle);
                self.tracks[index].decode_mode_samples(chunk, track, range, &mut handle);
            }
            for poll in iter_polls(chunk, events).filter(|poll| poll.time.overlaps(range)) {
                handle(&TraceEvent::Poll(poll));
            }
        }
        for (time, delta) in chunk.select_events(&chunk.task_times, range) {
            if self.is_selected(delta.cpu) {
                handle(&TraceEvent::TaskTime { time, delta });
            }
        }
        for &(offset, task, state) in self.select_details(&chunk.switch_outs) {
            // It belongs to the range that has the last nanosecond of its segment.
            let time = chunk.to_timestamp(offset);
            if range.contains(time - Nanos(1)) {
                handle(&TraceEvent::SwitchOut { time, task, state });
            }
        }
        for (time, interrupt) in chunk.select_events(self.select_details(&chunk.interrupt_times), range) {
            if self.is_selected(Some(interrupt.cpu)) {
                handle(&TraceEvent::InterruptTime { time, interrupt });
            }
        }
        for (time, throttle) in chunk.select_events(&chunk.throttles, range) {
            handle(&TraceEvent::Throttle { time, throttle });
        }
        for (index, series) in chunk.series.iter().enumerate() {
            if self.is_selected(series.cpu) {
                self.series[index].decode_increments(series, range, &mut self.increment_batch, &mut handle);
            }
        }
        for (offset, label) in &chunk.marks {
            // A mark that was set after the chunk's last poll belongs to its last nanosecond.
            let time = chunk.to_timestamp(*offset).min(chunk.time.end - Nanos(1));
            if range.contains(time) {
                handle(&TraceEvent::Mark { time, label });
            }
        }
    }

    fn decode_wait_parts(&self, chunk: &Chunk, range: TimeRange, handle: &mut impl FnMut(&TraceEvent)) {
        for (time, wait) in
            chunk.select_events(&chunk.throttled_waits, range).filter(|(_, wait)| self.is_selected(wait.cpu))
        {
            handle(&match wait.tail {
                Some(tail) => {
                    let end = time.start - tail;
                    TraceEvent::ThrottledWait {
                        time: TimeRange::new(end - wait.throttled, end),
                        wait_end: Some(time.start),
                        wait,
                    }
                }
                None => TraceEvent::ThrottledWait { time, wait_end: None, wait },
            });
        }
        for (offset, wait) in self.select_details(&chunk.migrated_waits) {
            let wait_end = chunk.to_timestamp(*offset);
            if range.contains(wait_end) && self.is_selected(Some(wait.cpu)) {
                handle(&TraceEvent::MigratedWait { wait_end, wait });
            }
        }
    }
}

impl TrackState {
    fn decode_segments(
        &mut self,
        track: &SchedTrack,
        tids: &[Tid],
        range: TimeRange,
        batch: &mut [Segment],
        handle: &mut impl FnMut(&TraceEvent),
    ) {
        loop {
            let count = self.fill_batch(track, tids, range, batch);
            if count > 0 {
                let causes = &track.off_cpu.causes;
                let track = TrackInfo { has_steal: track.has_steal };
                handle(&TraceEvent::Segments { cpu: self.cpu, track, segments: &batch[..count], causes });
            }
            if count < batch.len() || batch[count - 1].time.end >= range.end {
                break;
            }
        }
    }

    /// Writes the next segments in `range` to `batch`, and returns their number.
    fn fill_batch(&mut self, track: &SchedTrack, tids: &[Tid], range: TimeRange, batch: &mut [Segment]) -> usize {
        let mut count = 0;
        // Segments are decoded in place. Copying one just after its fields were stored stalls the processor.
        while let Some(segment) = batch.get_mut(count) {
            if let Some(pending) = &self.pending {
                *segment = *pending;
                self.pending = None;
            } else if self.cursor.read_segment(track, segment) {
                let state = segment.state.map_task(|index| tids[index.to_usize()]);
                segment.is_switch = self.last_state.replace(state).is_some_and(|last_state| last_state != state);
            } else {
                break;
            }
            let time = segment.time;
            if !range.contains_range(time) {
                self.pending = (time.end > range.end).then_some(*segment);
                *segment = segment.clip(range);
            }
            count += usize::from(time.overlaps(range));
            if time.end >= range.end {
                break;
            }
        }
        count
    }

    fn decode_mode_samples(
        &mut self,
        chunk: &Chunk,
        track: &SchedTrack,
        range: TimeRange,
        handle: &mut impl FnMut(&TraceEvent),
    ) {
        for &(offset, is_user_mode) in &track.mode_samples[self.mode_sample_count..] {
            let time = chunk.to_timestamp(offset);
            if time > range.end {
                break;
            }
            handle(&TraceEvent::ModeSample { cpu: self.cpu, time, is_user_mode });
            self.mode_sample_count += 1;
        }
    }
}

impl SeriesState {
    fn decode_increments(
        &mut self,
        series: &Series,
        range: TimeRange,
        batch: &mut Vec<(TimeRange, Increment)>,
        handle: &mut impl FnMut(&TraceEvent),
    ) {
        let mut flush = |batch: &mut Vec<_>| {
            handle(&TraceEvent::Counts { counter: series.counter as usize, cpu: series.cpu, increments: batch });
            batch.clear();
        };
        while let Some((time, increment)) = self.pending.take().or_else(|| self.cursor.read_increment(series)) {
            if batch.len() == BATCH_SIZE {
                flush(batch);
            }
            if time.overlaps(range) {
                batch.push((time, increment));
            }
            if time.end >= range.end {
                self.pending = Some((time, increment));
                break;
            }
        }
        flush(batch);
    }
}
