//! Stops the sampling timer of an idle CPU during a recording, so that no timer of the recorder wakes that CPU.
//!
//! A CPU whose tasks have run for less than 1% of a chunk takes a sample only every few seconds, so little is lost. The
//! probe wakes the recorder as soon as its tasks have run for 5 ms within a chunk, and the timer then starts again.

use unhalted_model::Nanos;
use unhalted_sys::bpf::Probe;
use unhalted_sys::perf::SwitchEventReader;

const MIN_TASK_NS: u64 = 5_000_000;
/// A shorter chunk says too little about whether a CPU is idle.
const MIN_CHUNK_LENGTH: Nanos = Nanos::from_millis(250);

#[derive(Default)]
pub struct TimerSuspension {
    /// The CPU's total task time at the start of the chunk.
    start_task_ns: u64,
    is_suspended: bool,
}

impl TimerSuspension {
    /// Ends a chunk of `length` for the CPU that has `index` in `probe`.
    pub fn end_chunk(&mut self, length: Nanos, timer: &SwitchEventReader, probe: &Probe, index: usize) {
        if !self.is_suspended && length >= MIN_CHUNK_LENGTH && !self.is_busy(probe, index) {
            self.is_suspended = timer.set_enabled(false).is_ok();
        }
        self.start_task_ns = probe.read_snapshot(index).totals.task;
        self.resume_if_busy(timer, probe, index);
    }

    pub fn resume_if_busy(&mut self, timer: &SwitchEventReader, probe: &Probe, index: usize) {
        if !self.is_suspended {
            return;
        }
        if self.is_busy(probe, index) {
            self.is_suspended = timer.set_enabled(true).is_err();
        } else {
            probe.wake_at_task_time(index, self.start_task_ns.wrapping_add(MIN_TASK_NS));
        }
    }

    fn is_busy(&self, probe: &Probe, index: usize) -> bool {
        // Late steal can decrease the total.
        probe.read_snapshot(index).totals.task.wrapping_sub(self.start_task_ns) as i64 >= MIN_TASK_NS as i64
    }
}
