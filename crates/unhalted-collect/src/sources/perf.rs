//! Reads each CPU's perf event: the sampling timer for `bpf` and `perf`, and context switches for `perf` and commands.
//!
//! A thread can be created or renamed on one CPU and run on another. So each CPU's switches are first queued as
//! segments. The fork and rename records of all CPUs are then applied in time order, and before each, the segments that
//! ended earlier receive their thread's identity at that time.

use crate::sources::off_cpu_tracker::OffCpuTracker;
use crate::sources::segment_dispatcher::SegmentDispatcher;
use crate::sources::timer_suspension::TimerSuspension;
use crate::tasks::registry::ThreadRegistry;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;
use unhalted_model::{CpuState, Nanos, Tid, TimeRange, Timestamp, Unavailable};
use unhalted_sys::bpf::{SwitchInRecord, ThreadState, Totals};
use unhalted_sys::namespace::is_in_initial;
use unhalted_sys::perf::{PerfRecord, SwitchEventReader, SwitchEventSettings, ThreadIds};

/// The sampling timer's period. It is no simple fraction of 1, 4 or 10 ms, so it samples every phase of a load that is
/// synchronized with the tick.
pub const TIMER_PERIOD: Nanos = Nanos(26_180_340);
/// The timer's ring holds 17 s of samples, and does not wake the reader.
pub const TIMER_DRAIN_INTERVAL: Duration = Duration::from_secs(10);

pub fn create_settings(switches: bool) -> SwitchEventSettings {
    SwitchEventSettings {
        timer_period_ns: TIMER_PERIOD.0,
        switches,
        ring_bytes: if switches { 512 << 10 } else { 16 << 10 },
    }
}

/// Whether the calling thread may open the sampling timer of `cpu`.
pub fn can_open_sampling_timer(cpu: u32) -> bool {
    SwitchEventReader::open(cpu, create_settings(false)).is_ok()
}

pub fn check_namespace() -> Result<(), Unavailable> {
    if is_in_initial("pid") {
        return Ok(());
    }
    Err(Unavailable::from_reason("inside a PID namespace, perf reports the tasks outside it as idle")
        .with_cure("run in the host's PID namespace (--pid=host, or hostPID: true)"))
}

pub struct QueuedSegment {
    pub time: TimeRange,
    pub state: CpuState<Tid>,
    pid: u32,
    pub switch_in: Option<SwitchInRecord>,
    /// Set if it ends with a context switch.
    pub end_state: Option<ThreadState>,
}

/// One CPU's dispatcher, and its perf event if it has one.
pub struct TracedCpu {
    pub dispatcher: SegmentDispatcher,
    pub reader: Option<SwitchEventReader>,
    pub suspension: TimerSuspension,
    queue: VecDeque<QueuedSegment>,
    queued_until: Timestamp,
    /// The process of the thread in the dispatcher's current state.
    current_pid: u32,
}

/// Calls `handle` with the records of `reader` up to `until`. Returns whether it has none left. `clock_offset` is our
/// monotonic clock less the kernel's.
#[inline]
fn drain_reader(
    reader: &mut SwitchEventReader,
    until: Timestamp,
    clock_offset: i64,
    mut handle: impl FnMut(Timestamp, PerfRecord),
) -> bool {
    reader.drain(until.0.wrapping_sub(clock_offset as u64), |time, record| {
        handle(Timestamp(time.wrapping_add_signed(clock_offset)), record)
    })
}

impl TracedCpu {
    pub fn new(dispatcher: SegmentDispatcher, reader: Option<SwitchEventReader>) -> Self {
        Self {
            dispatcher,
            reader,
            suspension: Default::default(),
            queue: VecDeque::new(),
            queued_until: Timestamp(0),
            current_pid: 0,
        }
    }

    /// Reads only the timer's samples, for a dispatcher that the probe feeds.
    pub fn drain_mode_samples(&mut self, until: Timestamp, clock_offset: i64) {
        let Some(reader) = &mut self.reader else { return };
        drain_reader(reader, until, clock_offset, |time, record| {
            if let PerfRecord::Timer { user_mode, .. } = record {
                self.dispatcher.add_mode_sample(time, user_mode);
            }
        });
    }

    /// Queues the segments up to `until`, and appends the records that change identities to `identity_records`.
    fn queue_segments(
        &mut self,
        until: Timestamp,
        clock_offset: i64,
        identity_records: &mut Vec<(Timestamp, PerfRecord)>,
    ) {
        let Some(mut reader) = self.reader.take() else { return };
        let has_overflowed = reader.is_full();
        let is_drained = drain_reader(&mut reader, until, clock_offset, |time, record| {
            self.handle_record(time, record);
            if matches!(record, PerfRecord::Fork { .. } | PerfRecord::Comm { .. } | PerfRecord::Lost) {
                identity_records.push((time, record));
            }
        });
        self.reader = Some(reader);
        // The kernel reports a loss only with the next record that fits.
        if has_overflowed && is_drained {
            self.dispatcher.current_state = Some(CpuState::Unknown);
            identity_records.push((until, PerfRecord::Lost));
        }
        self.end_segment(until);
    }

    #[inline]
    fn handle_record(&mut self, time: Timestamp, record: PerfRecord) {
        match record {
            PerfRecord::Timer { thread, user_mode } => {
                self.dispatcher.add_mode_sample(time, user_mode);
                self.handle_switch(time, Some(thread), thread);
            }
            PerfRecord::Switch { from, to, from_state } => {
                self.handle_switch(time, Some(from), to);
                self.set_end_state(from_state);
            }
            PerfRecord::SwitchIn(thread) => self.handle_switch(time, None, thread),
            PerfRecord::SwitchOut(state) => {
                self.handle_switch(time, None, ThreadIds::default());
                self.set_end_state(Some(state));
            }
            // An exec can change the thread's id, and a command's events start within its exec.
            PerfRecord::Comm { thread, is_exec: true, .. } => self.handle_switch(time, Some(thread), thread),
            // The time so far stays under the old name.
            PerfRecord::Comm { .. } if self.dispatcher.current_state.is_some() => self.end_segment(time),
            PerfRecord::Lost => {
                self.dispatcher.current_state = Some(CpuState::Unknown);
                self.end_segment(time);
            }
            PerfRecord::Comm { .. } | PerfRecord::Fork { .. } => {}
        }
    }

    /// Ends the current segment at `time`, and starts one for `next`. `previous` is the current thread according to
    /// the record. It is only used if the state is unknown, since a reaped task has no id.
    #[inline]
    fn handle_switch(&mut self, time: Timestamp, previous: Option<ThreadIds>, next: ThreadIds) {
        if let (None | Some(CpuState::Unknown), Some(previous)) = (self.dispatcher.current_state, previous) {
            self.set_current_thread(previous);
        }
        self.end_segment(time);
        self.set_current_thread(next);
    }

    #[inline]
    fn set_current_thread(&mut self, thread: ThreadIds) {
        self.dispatcher.current_state = Some(CpuState::from_tid(thread.tid));
        self.current_pid = thread.pid;
    }

    #[inline]
    fn end_segment(&mut self, end: Timestamp) {
        let state = self.dispatcher.current_state.unwrap_or(CpuState::Unknown);
        let time = TimeRange::new(std::mem::replace(&mut self.queued_until, end), end);
        self.queue.push_back(QueuedSegment { time, state, pid: self.current_pid, switch_in: None, end_state: None });
    }

    #[inline]
    fn set_end_state(&mut self, end_state: Option<ThreadState>) {
        if let Some(segment) = self.queue.back_mut() {
            segment.end_state = end_state;
        }
    }

    /// Moves the queued segments that end by `until` to the dispatcher.
    #[inline]
    fn flush_until(&mut self, until: Timestamp, registry: &mut Option<ThreadRegistry>) {
        while let Some(segment) = self.queue.pop_front_if(|segment| segment.time.end <= until) {
            let QueuedSegment { time, state, pid, switch_in, end_state } = segment;
            let info = match (state, &mut *registry) {
                (CpuState::Task(Tid(tid)), Some(registry)) => Some(registry.get_info(ThreadIds { pid, tid })),
                _ => None,
            };
            if let (Some(track), Some(_)) = (&mut self.dispatcher.track, switch_in) {
                track.next_switch_in = switch_in;
            }
            self.dispatcher.advance(Totals { time: time.end.0, ..Totals::default() }, state, info.as_ref(), until);
            self.dispatcher.add_switch_out(state, end_state);
        }
    }
}

/// Feeds the dispatchers of several CPUs from the switch records of their perf events.
pub struct SwitchTracker {
    /// `None` if the identities of tasks are not needed.
    registry: Option<ThreadRegistry>,
    /// Whether every online CPU reports its forks and renames.
    covers_all_cpus: bool,
    off_cpu_tracker: Option<OffCpuTracker>,
    clock_offset: i64,
    identity_records: Vec<(Timestamp, PerfRecord)>,
}

impl SwitchTracker {
    pub fn new(registry: Option<ThreadRegistry>, covers_all_cpus: bool, has_states: bool, clock_offset: i64) -> Self {
        let off_cpu_tracker = has_states.then(OffCpuTracker::default);
        Self { registry, covers_all_cpus, off_cpu_tracker, clock_offset, identity_records: Vec::new() }
    }

    pub fn has_states(&self) -> bool {
        self.off_cpu_tracker.is_some()
    }

    /// Advances `cpus` to `until`, which has passed. `handle_fork` receives each new thread and its parent.
    pub fn drain_until(
        &mut self,
        cpus: &mut BTreeMap<u32, TracedCpu>,
        until: Timestamp,
        mut handle_fork: impl FnMut(Tid, Tid),
    ) {
        for cpu in cpus.values_mut() {
            cpu.queue_segments(until, self.clock_offset, &mut self.identity_records);
        }
        self.identity_records.sort_by_key(|(time, _)| *time);
        if let Some(tracker) = &mut self.off_cpu_tracker {
            tracker.add_switch_ins(cpus.values_mut().flat_map(|cpu| &mut cpu.queue), &self.identity_records);
        }
        for (time, record) in self.identity_records.drain(..) {
            for cpu in cpus.values_mut() {
                cpu.flush_until(time, &mut self.registry);
            }
            if let Some(registry) = &mut self.registry {
                registry.apply_record(time.0, record);
            }
            if let PerfRecord::Fork { thread, parent } = record {
                handle_fork(Tid(thread.tid), Tid(parent.tid));
            }
        }
        for cpu in cpus.values_mut() {
            cpu.flush_until(until, &mut self.registry);
        }
        if let Some(registry) = &mut self.registry {
            registry.end_batch(self.covers_all_cpus);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timer_samples_both_halves_of_tick() {
        for tick in [1_000_000, 3_333_333, 4_000_000, 10_000_000] {
            let in_first_half = (0..38).filter(|sample| sample * TIMER_PERIOD.0 % tick < tick / 2).count();
            assert!((16..=22).contains(&in_first_half), "{tick}: {in_first_half}");
        }
    }
}
