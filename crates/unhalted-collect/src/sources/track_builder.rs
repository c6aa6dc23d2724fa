//! Builds one CPU's track for the current chunk.

use crate::tasks::info::TaskInfo;
use crate::tasks::thread_table::{ThreadEntry, ThreadTable};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::{ChunkBuilder, OffCpuSpan, SchedTrack, TrackTaskIndex};
use unhalted_model::{CpuState, MigratedWait, Nanos, OffCpuState, SegmentTimes, Task, Tid, Timestamp};
use unhalted_sys::bpf::{CHECKPOINT_NS, PackedCause, SwitchInRecord, ThreadState, Waker};

/// An estimate of a thread's encoded size in a chunk.
const BYTES_PER_THREAD: usize = 128;

/// What a CPU's tracks have held since the start of the recording.
#[derive(Clone, Copy, Default)]
pub struct TrackStatistics {
    pub switch_count: u64,
    pub coarse_time: Nanos,
    pub lost_time: Nanos,
}

/// Why a thread was off its CPU, with the ids that its source uses.
pub struct RawCause {
    pub state: OffCpuState,
    pub waker: Option<Waker>,
    pub wait_channel: Option<u16>,
}

#[inline]
fn to_off_cpu_state(state: ThreadState) -> OffCpuState {
    match state {
        ThreadState::Preempted => OffCpuState::Preempted,
        ThreadState::Sleeping => OffCpuState::Sleeping,
        ThreadState::Blocked => OffCpuState::Blocked,
        ThreadState::New => OffCpuState::New,
        ThreadState::Exited => OffCpuState::Exited,
    }
}

#[derive(Default)]
pub struct TrackBuilder {
    track: SchedTrack,
    pub threads: ThreadTable,
    last_state: Option<CpuState<Tid>>,
    /// The entry in `threads` of the last segment, if that is a task's and in this track.
    last_index: Option<usize>,
    length: Nanos,
    /// What precedes the next segment.
    pub next_switch_in: Option<SwitchInRecord>,
    /// The previous CPU of the next segment's thread, and its wait there.
    pub next_migration: Option<(Option<u32>, Nanos)>,
    cause_indices: FxHashMap<PackedCause, u16>,
    /// By entry in `threads`, its last one. The times here and below are offsets from the start of the track.
    switch_outs: Vec<Option<(Nanos, OffCpuState)>>,
    migrations: Vec<(Nanos, Option<u32>, Nanos)>,
    /// Each sample's time, and whether it was in user mode.
    pub mode_samples: Vec<(Timestamp, bool)>,
    pub statistics: TrackStatistics,
}

impl TrackBuilder {
    #[inline(always)]
    pub fn push(&mut self, state: CpuState<Tid>, info: Option<&TaskInfo>, times: SegmentTimes) {
        if let CpuState::Task(tid) = state {
            self.threads.set_info(tid, info);
        }
        if times.length == Nanos::ZERO {
            return;
        }
        let is_switch = self.last_state.replace(state).is_some_and(|last_state| last_state != state);
        self.statistics.switch_count += u64::from(is_switch);
        let switch_in = self.next_switch_in.take();
        self.last_index = None;
        if let Some((previous_cpu, wait)) = self.next_migration {
            self.next_migration = None;
            self.migrations.push((self.length, previous_cpu, wait));
        }
        self.length += times.length;
        match state {
            CpuState::Task(tid) => {
                let index = self.threads.add_segment(tid, times.run);
                self.last_index = Some(index as usize);
                let span = switch_in.map(|record| self.intern_span(record)).unwrap_or_default();
                self.track.push(CpuState::Task(TrackTaskIndex(index)), times, span);
            }
            CpuState::Idle => self.push_idle(times),
            CpuState::SwitchesLost => {
                self.statistics.coarse_time += times.length;
                self.track.push(CpuState::SwitchesLost, times, OffCpuSpan::default());
            }
            CpuState::Unknown => {
                self.statistics.lost_time += times.length;
                self.track.push(CpuState::Unknown, times, OffCpuSpan::default());
            }
        }
    }

    #[inline(always)]
    fn intern_span(&mut self, SwitchInRecord { cause, sleep_ns, wait_ns }: SwitchInRecord) -> OffCpuSpan {
        let cause = self.cause_indices.get(&cause).copied().or_else(|| self.insert_cause(cause));
        OffCpuSpan { cause, sleep: Nanos(sleep_ns), wait: Nanos(wait_ns) }
    }

    #[cold]
    fn insert_cause(&mut self, cause: PackedCause) -> Option<u16> {
        let index = cause.get_state().and(u16::try_from(self.cause_indices.len()).ok())?;
        self.cause_indices.insert(cause, index);
        Some(index)
    }

    /// Records that the last segment has ended with a context switch, if it is that of `state`.
    #[inline]
    pub fn add_switch_out(&mut self, state: CpuState<Tid>, end_state: ThreadState) {
        if let Some(index) = self.last_index.filter(|_| self.last_state == Some(state)) {
            if self.switch_outs.len() <= index {
                self.switch_outs.resize(index + 1, None);
            }
            self.switch_outs[index] = Some((self.length, to_off_cpu_state(end_state)));
        }
    }

    /// The probe writes a record at the first interrupt after a sleep, so an idle segment's interrupt time lies at its
    /// start. A long one is split there, since readers spread interrupt time evenly.
    #[inline(never)]
    fn push_idle(&mut self, times: SegmentTimes) {
        let awake_length = times.irq.max(Nanos(CHECKPOINT_NS.into()));
        if times.irq == Nanos::ZERO || times.length <= awake_length {
            return self.track.push(CpuState::Idle, times, OffCpuSpan::default());
        }
        let asleep_length = times.length - awake_length;
        let asleep =
            SegmentTimes { length: asleep_length, steal: times.steal.min(asleep_length), ..SegmentTimes::default() };
        let awake = SegmentTimes { length: awake_length, steal: times.steal - asleep.steal, ..times };
        self.track.push(CpuState::Idle, awake, OffCpuSpan::default());
        self.track.push(CpuState::Idle, asleep, OffCpuSpan::default());
    }

    /// Returns about how many bytes it would take in a chunk.
    pub fn get_byte_count(&self) -> usize {
        self.track.get_byte_count() + BYTES_PER_THREAD * self.threads.get_entries().len()
    }

    /// Returns the track of `cpu` for the chunk of `builder`, and adds its other events to that. `resolve` identifies a
    /// thread. The track has no causes yet: they are to be resolved from the second result.
    pub fn take_track(
        &mut self,
        builder: &mut ChunkBuilder,
        cpu: u32,
        mut resolve: impl FnMut(ThreadEntry) -> Arc<Task>,
    ) -> (SchedTrack, Vec<RawCause>) {
        let next_track = self.track.create_with_same_capacity();
        let mut track = std::mem::replace(&mut self.track, next_track);
        for thread in self.threads.drain() {
            let task = resolve(thread);
            builder.set_priority(&task, thread.info.unwrap_or_default().priority);
            track.tasks.push(builder.intern_task(task));
        }
        for (task, switch_out) in track.tasks.iter().zip(self.switch_outs.drain(..)) {
            if let Some((offset, state)) = switch_out {
                builder.add_switch_out(offset, *task, state);
            }
        }
        for (offset, previous_cpu, length) in self.migrations.drain(..) {
            builder.add_migrated_wait(offset, MigratedWait { cpu, previous_cpu, length });
        }
        let start = builder.get_start();
        track.mode_samples =
            self.mode_samples.drain(..).map(|(time, is_user_mode)| (time - start, is_user_mode)).collect();
        self.length = Nanos::ZERO;
        self.last_index = None;
        let mut causes: Vec<_> = self.cause_indices.drain().collect();
        causes.sort_unstable_by_key(|(_, index)| *index);
        let unpack = |(cause, _): (PackedCause, u16)| {
            let state = to_off_cpu_state(cause.get_state().expect("only a cause with a state is interned"));
            RawCause { state, waker: cause.get_waker(), wait_channel: cause.get_wait_channel() }
        };
        (track, causes.into_iter().map(unpack).collect())
    }

    /// Drops the current track and the statistics.
    pub fn clear(&mut self) {
        let task = Arc::<Task>::default();
        self.take_track(&mut ChunkBuilder::new(Timestamp(0)), 0, |_| task.clone());
        self.statistics = TrackStatistics::default();
    }
}
