//! Finds for how long and why each thread was off its CPU from perf's switch records, which have no wakeups.
//!
//! A thread can leave one CPU and return on another, so the segments of all CPUs are visited in time order.

use crate::sources::perf::QueuedSegment;
use rustc_hash::FxHashMap;
use unhalted_model::{CpuState, Tid, Timestamp};
use unhalted_sys::bpf::{PackedCause, SwitchInRecord, ThreadState};
use unhalted_sys::perf::PerfRecord;

/// Bounds the entries of threads whose exit was not reported.
const MAX_THREAD_COUNT: usize = 200_000;

/// When each thread that is off its CPU left it, and why.
#[derive(Default)]
pub struct OffCpuTracker(FxHashMap<Tid, (Timestamp, ThreadState)>);

impl OffCpuTracker {
    /// Fills in the `switch_in` of the next `segments`. `records` are the forks and losses of the same time.
    pub fn add_switch_ins<'a>(
        &mut self,
        segments: impl Iterator<Item = &'a mut QueuedSegment>,
        records: &[(Timestamp, PerfRecord)],
    ) {
        // After a loss, any thread may have run since its last known segment.
        if self.0.len() > MAX_THREAD_COUNT || records.iter().any(|(_, record)| matches!(record, PerfRecord::Lost)) {
            return self.0.clear();
        }
        for (time, record) in records {
            if let PerfRecord::Fork { thread, .. } = record {
                self.0.insert(Tid(thread.tid), (*time, ThreadState::New));
            }
        }
        let mut segments: Vec<_> = segments.filter(|segment| segment.state != CpuState::Idle).collect();
        segments.sort_by_key(|segment| segment.time.start);
        for segment in segments {
            let CpuState::Task(tid) = segment.state else { continue };
            segment.switch_in = self.0.remove(&tid).map(|(time, state)| SwitchInRecord {
                cause: PackedCause::from_state(state),
                sleep_ns: (segment.time.start - time).0,
                wait_ns: 0,
            });
            if let Some(state) = segment.end_state.filter(|state| *state != ThreadState::Exited) {
                self.0.insert(tid, (segment.time.end, state));
            }
        }
    }
}
