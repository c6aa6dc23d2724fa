//! A track holds one CPU's segments within a chunk, as four columns of varints that compress well.
//!
//! Each segment has an entry in `kinds` and one in `lengths`. The low bits of its kind say whether it also has entries
//! in `waits` and `others`, and the high bits say what had the CPU. Start times are not stored, since segments are
//! consecutive. Why each task had been off its CPU is in two further columns, which form a section of their own.

use crate::budget::deserialize_list;
use crate::varint::{read_varint, write_varint};
use serde::{Deserialize, Serialize};
use unhalted_model::{CpuState, Nanos, OffCpuCause, OffCpuState, Segment, SegmentTimes, TaskIndex, TimeRange};

const HAS_IRQ: u64 = 1;
const HAS_STEAL: u64 = 2;
const HAS_WAIT: u64 = 4;
const FLAG_BITS: u32 = 3;
const IDLE: u64 = 0;
const SWITCHES_LOST: u64 = 1;
const UNKNOWN: u64 = 2;
const FIRST_TASK: u64 = 3;
const WAIT_UNIT_NS: u64 = 256;

/// An index in [`SchedTrack::tasks`]. A track numbers its own tasks, so that most kinds fit into one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrackTaskIndex(pub u32);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SchedTrack {
    pub has_steal: bool,
    #[serde(deserialize_with = "deserialize_list")]
    pub tasks: Vec<TaskIndex>,
    #[serde(with = "serde_bytes")]
    kinds: Vec<u8>,
    #[serde(with = "serde_bytes")]
    lengths: Vec<u8>,
    #[serde(with = "serde_bytes")]
    waits: Vec<u8>,
    #[serde(with = "serde_bytes")]
    extra_times: Vec<u8>,
    /// Each sample's offset from the start of the chunk, and whether it was in user mode.
    #[serde(deserialize_with = "deserialize_list")]
    pub mode_samples: Vec<(Nanos, bool)>,
    #[serde(skip)]
    pub off_cpu: OffCpuColumns,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OffCpuColumns {
    /// If so, the "sleep" after a preemption is only what rounding has cut from the wait.
    has_timed_waits: bool,
    #[serde(deserialize_with = "deserialize_list")]
    pub causes: Vec<OffCpuCause>,
    /// For each segment of a task: 1 plus an index in `causes`, or 0.
    #[serde(with = "serde_bytes")]
    cause_codes: Vec<u8>,
    /// For each segment that has a cause.
    #[serde(with = "serde_bytes")]
    sleeps: Vec<u8>,
}

/// What precedes a task's segment. The fields are those of [`Segment`].
#[derive(Clone, Copy, Debug, Default)]
pub struct OffCpuSpan {
    pub cause: Option<u16>,
    pub sleep: Nanos,
    pub wait: Nanos,
}

impl SchedTrack {
    /// Creates an empty track that can grow to this one's size without reallocating its columns.
    pub fn create_with_same_capacity(&self) -> Self {
        let create_column = |column: &[u8]| Vec::with_capacity(column.len() + column.len() / 8);
        Self {
            kinds: create_column(&self.kinds),
            lengths: create_column(&self.lengths),
            waits: create_column(&self.waits),
            off_cpu: OffCpuColumns {
                cause_codes: create_column(&self.off_cpu.cause_codes),
                sleeps: create_column(&self.off_cpu.sleeps),
                ..OffCpuColumns::default()
            },
            ..Self::default()
        }
    }

    /// Appends a segment. `span` applies only to a task's.
    #[inline(always)]
    pub fn push(&mut self, state: CpuState<TrackTaskIndex>, times: SegmentTimes, span: OffCpuSpan) {
        let OffCpuSpan { cause, sleep, wait } = span;
        let state_code = match state {
            CpuState::Idle => IDLE,
            CpuState::SwitchesLost => SWITCHES_LOST,
            CpuState::Unknown => UNKNOWN,
            CpuState::Task(index) => FIRST_TASK + u64::from(index.0),
        };
        let mut kind = state_code << FLAG_BITS;
        for (flag, time) in [(HAS_IRQ, times.irq), (HAS_STEAL, times.steal)] {
            if time > Nanos::ZERO {
                kind |= flag;
                write_varint(&mut self.extra_times, time.0);
            }
        }
        if state == CpuState::SwitchesLost {
            write_varint(&mut self.extra_times, times.run.0);
        }
        if wait.0 >= WAIT_UNIT_NS {
            kind |= HAS_WAIT;
            self.off_cpu.has_timed_waits = true;
            write_varint(&mut self.waits, wait.0 / WAIT_UNIT_NS);
        }
        if let CpuState::Task(_) = state {
            write_varint(&mut self.off_cpu.cause_codes, cause.map_or(0, |index| u64::from(index) + 1));
            if cause.is_some() {
                write_varint(&mut self.off_cpu.sleeps, sleep.0 + wait.0 % WAIT_UNIT_NS);
            }
        }
        write_varint(&mut self.kinds, kind);
        write_varint(&mut self.lengths, times.length.0);
    }

    /// Appends a segment unless its length is zero, and resets `times`.
    pub(crate) fn flush_segment(&mut self, state: CpuState<TrackTaskIndex>, times: &mut SegmentTimes) {
        if times.length > Nanos::ZERO {
            self.push(state, std::mem::take(times), OffCpuSpan::default());
        }
    }

    pub fn get_byte_count(&self) -> usize {
        self.kinds.len()
            + self.lengths.len()
            + self.waits.len()
            + self.extra_times.len()
            + self.off_cpu.cause_codes.len()
            + self.off_cpu.sleeps.len()
    }

    /// Starts each task's segment earlier, at the expense of the idle segment before it. `time` is the chunk's.
    /// `get_advance` receives the task and the length of that idle segment, which its result must not exceed.
    pub fn advance_starts(
        mut self,
        time: TimeRange,
        mut get_advance: impl FnMut(TrackTaskIndex, Nanos) -> Nanos,
    ) -> Self {
        // With this mapping, the cursor returns the track's own indices.
        let identity = (0..self.tasks.len() as u32).map(TaskIndex).collect();
        let tasks = std::mem::replace(&mut self.tasks, identity);
        let mode_samples = std::mem::take(&mut self.mode_samples);
        let mut result = Self { tasks, has_steal: self.has_steal, mode_samples, ..Self::default() };
        result.off_cpu.causes = self.off_cpu.causes.clone();
        let mut idle = SegmentTimes::default();
        let mut cursor = TrackCursor::new(time);
        let mut segment = Segment::default();
        while cursor.read_segment(&self, &mut segment) {
            let state = segment.state.map_task(|index| TrackTaskIndex(index.0));
            let mut times = segment.get_times();
            if state == CpuState::Idle && times.irq + times.steal == Nanos::ZERO {
                idle += times;
                continue;
            }
            if let CpuState::Task(index) = state {
                let advance = get_advance(index, idle.length);
                idle.length = idle.length - advance;
                times.length += advance;
                segment.sleep = segment.sleep - advance;
            }
            result.flush_segment(CpuState::Idle, &mut idle);
            result.push(state, times, OffCpuSpan { cause: segment.cause, sleep: segment.sleep, wait: segment.wait });
        }
        result.flush_segment(CpuState::Idle, &mut idle);
        result
    }
}

/// A read position in a track. The segments that it returns fill the chunk's time exactly, even if the columns are
/// corrupt.
#[derive(Clone, Debug, Default)]
pub(crate) struct TrackCursor {
    remaining: TimeRange,
    kind_offset: usize,
    length_offset: usize,
    wait_offset: usize,
    extra_times_offset: usize,
    cause_offset: usize,
    sleep_offset: usize,
}

impl TrackCursor {
    pub fn new(chunk_time: TimeRange) -> Self {
        Self { remaining: chunk_time, ..Self::default() }
    }

    /// Overwrites `segment` with the next one. Returns false at the end of the chunk.
    #[inline(always)]
    pub fn read_segment(&mut self, track: &SchedTrack, segment: &mut Segment) -> bool {
        if self.remaining.is_empty() {
            return false;
        }
        let max_length = self.remaining.get_length().0;
        let kind = read_varint(&track.kinds, &mut self.kind_offset).unwrap_or(UNKNOWN << FLAG_BITS);
        let length = read_varint(&track.lengths, &mut self.length_offset).unwrap_or(max_length);
        let length = Nanos(length.clamp(1, max_length));
        let mut read_extra_time = || Nanos(read_varint(&track.extra_times, &mut self.extra_times_offset).unwrap_or(0));
        let irq = if kind & HAS_IRQ != 0 { read_extra_time().min(length) } else { Nanos::ZERO };
        let steal = if kind & HAS_STEAL != 0 { read_extra_time().min(length - irq) } else { Nanos::ZERO };
        let remainder = length - irq - steal;
        let (state, run) = match kind >> FLAG_BITS {
            IDLE => (CpuState::Idle, Nanos::ZERO),
            SWITCHES_LOST => (CpuState::SwitchesLost, read_extra_time().min(remainder)),
            code => match code.checked_sub(FIRST_TASK).and_then(|index| track.tasks.get(index as usize)) {
                Some(task) => (CpuState::Task(*task), remainder),
                None => (CpuState::Unknown, Nanos::ZERO),
            },
        };
        let wait_units = if kind & HAS_WAIT != 0 { read_varint(&track.waits, &mut self.wait_offset) } else { None };
        let wait = Nanos(wait_units.unwrap_or(0)).multiply(WAIT_UNIT_NS);
        let time = TimeRange::from_length(self.remaining.start, length);
        self.remaining.start = time.end;
        *segment = Segment { time, state, run, irq, steal, wait, ..Segment::default() };
        if !track.off_cpu.causes.is_empty() && kind >> FLAG_BITS >= FIRST_TASK {
            self.read_sleep(&track.off_cpu, segment);
        }
        true
    }

    #[inline(always)]
    fn read_sleep(&mut self, columns: &OffCpuColumns, segment: &mut Segment) {
        let Some(index) =
            read_varint(&columns.cause_codes, &mut self.cause_offset).and_then(|code| code.checked_sub(1))
        else {
            return;
        };
        let sleep = Nanos(read_varint(&columns.sleeps, &mut self.sleep_offset).unwrap_or(0));
        let Some((index, cause)) = u16::try_from(index).ok().zip(columns.causes.get(index as usize)) else { return };
        segment.cause = Some(index);
        if columns.has_timed_waits && cause.state == OffCpuState::Preempted {
            segment.wait += sleep;
        } else {
            segment.sleep = sleep;
        }
    }
}
