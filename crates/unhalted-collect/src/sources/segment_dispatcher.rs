//! Passes each segment of one CPU to the sums that need it: the CPU's usage, its threads' times, and its track.

use crate::sources::accumulator::CpuTimeAccumulator;
use crate::sources::track_builder::TrackBuilder;
use crate::tasks::info::TaskInfo;
use crate::tasks::thread_table::ThreadTable;
use unhalted_model::{CpuState, ModeSamples, SegmentTimes, Tid, Timestamp};
use unhalted_sys::bpf::{ThreadState, Totals};

/// Further threads on one CPU in one interval count as busy time of no known task.
const MAX_THREAD_COUNT: usize = 50_000;

pub struct SegmentDispatcher {
    pub accumulator: CpuTimeAccumulator,
    pub mode_samples: ModeSamples,
    /// What has had the CPU since the last segment ended; `None` until the CPU has sent a record.
    pub current_state: Option<CpuState<Tid>>,
    pub threads: Option<Box<ThreadTable>>,
    /// For a recording.
    pub track: Option<Box<TrackBuilder>>,
}

impl SegmentDispatcher {
    pub fn new(start: Timestamp, keeps_threads: bool, keeps_track: bool) -> Self {
        Self {
            accumulator: CpuTimeAccumulator::new(start),
            mode_samples: ModeSamples::default(),
            current_state: None,
            threads: keeps_threads.then(Box::default),
            track: keeps_track.then(Box::default),
        }
    }

    /// As [`CpuTimeAccumulator::advance`]. `info` is `None` if the thread's identity has not changed.
    #[inline(never)]
    pub fn advance(&mut self, end: Totals, state: CpuState<Tid>, info: Option<&TaskInfo>, until: Timestamp) {
        let times = self.accumulator.advance(end, state, until);
        self.dispatch(state, info, times);
    }

    /// As [`CpuTimeAccumulator::advance_plain`], for a segment of `tid`. Returns whether it has added the segment.
    #[inline(always)]
    pub fn advance_plain(&mut self, end: Totals, tid: u32, until: Timestamp) -> bool {
        let Some(times) = self.accumulator.advance_plain(end, tid != 0, until) else { return false };
        self.dispatch(CpuState::from_tid(tid), None, times);
        true
    }

    #[inline(always)]
    fn dispatch(&mut self, state: CpuState<Tid>, info: Option<&TaskInfo>, times: SegmentTimes) {
        if let Some(track) = &mut self.track {
            track.push(state, info, times);
        }
        if let (CpuState::Task(tid), Some(threads)) = (state, &mut self.threads) {
            threads.set_info(tid, info);
            if threads.get_entries().len() < MAX_THREAD_COUNT {
                threads.add_segment(tid, times.run);
            }
        }
    }

    /// Records the `end_state` in which the thread of the last segment, `state`, has left the CPU, if it has.
    #[inline]
    pub fn add_switch_out(&mut self, state: CpuState<Tid>, end_state: Option<ThreadState>) {
        if let (Some(track), Some(end_state)) = (&mut self.track, end_state) {
            track.add_switch_out(state, end_state);
        }
    }

    pub fn add_mode_sample(&mut self, time: Timestamp, is_user_mode: bool) {
        self.mode_samples.add(time, is_user_mode);
        if let Some(track) = &mut self.track {
            track.mode_samples.push((time, is_user_mode));
        }
    }
}
