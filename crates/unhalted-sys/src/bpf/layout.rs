//! The structs of `bpf/layout.h`, field for field.

use bytemuck::{Pod, Zeroable};
use std::mem::offset_of;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Config {
    pub pid_ns_inode: u32,
    pub ring_slots: u32,
    pub checkpoint_ns: u32,
    pub weak_order: u32,
    pub has_steal: u32,
    pub has_cgroups: u32,
    pub has_cpu_cgroup: u32,
    pub has_history: u32,
    pub has_run_delay: u32,
    pub has_wait_channels: u32,
    pub has_throttling: u32,
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_comm: u32,
    pub task_cfs_rq: u32,
    pub task_cgroups: u32,
    pub task_parent: u32,
    pub task_delay: u32,
    pub task_leader: u32,
    pub task_start: u32,
    pub task_thread_pid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_number: u32,
    pub upid_namespace: u32,
    pub namespace_inode: u32,
    pub task_state: u32,
    pub task_last_queued: u32,
    pub task_flags: u32,
    pub task_policy: u32,
    pub task_static_priority: u32,
    pub cfs_rq_rq: u32,
    pub rq_steal: u32,
    pub rq_clock: u32,
    pub rq_cpu: u32,
    pub cfs_rq_throttle_count: u32,
    pub cfs_rq_group: u32,
    pub group_cgroup: u32,
    pub task_parent_entity: u32,
    pub entity_parent: u32,
    pub entity_cfs_rq: u32,
    pub cgroups_unified: u32,
    pub cgroups_cpu: u32,
    pub css_cgroup: u32,
    pub cgroup_node: u32,
    pub node_id: u32,
}

/// One CPU's running totals, in nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Totals {
    /// When they were taken, on `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The run queue's steal counter; 0 until the first record, or if the kernel keeps none.
    pub steal: u64,
    /// Time in interrupts and softirqs.
    pub irq: u64,
    /// Time in tasks, less steal and interrupts. It decreases, and can wrap, when steal is reported late.
    pub task: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Record {
    Segment(SegmentRecord),
    /// It describes the segment that the preceding record has opened.
    SwitchIn(SwitchInRecord),
    /// That segment's thread spent the first `wait_ns` of its wait in the queue of `cpu`.
    Migration {
        cpu: u32,
        wait_ns: u64,
    },
    /// The quota of the cgroup with the inode number `cgroup` stopped its tasks on `cpu`.
    Throttle {
        cpu: u32,
        cgroup: u32,
        end: u64,
        length_ns: u64,
    },
}

/// Why a thread is off its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadState {
    Preempted,
    Sleeping,
    Blocked,
    New,
    Exited,
}

impl ThreadState {
    #[inline]
    fn decode(code: u32) -> Option<Self> {
        [Self::Preempted, Self::Sleeping, Self::Blocked, Self::New, Self::Exited]
            .get(code.checked_sub(1)? as usize)
            .copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Waker {
    /// In the host's numbering.
    Thread(u32),
    Interrupt(InterruptSource),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InterruptSource {
    Softirq(u32),
    /// The `NET_RX` softirq, for packets that the task on that CPU has just sent.
    SentPackets,
    /// The expiry of a high-resolution timer.
    Timer,
    Other,
    /// An x86 interrupt vector.
    Vector(u32),
    Irq(u32),
}

impl InterruptSource {
    #[inline]
    pub(super) fn decode(code: u32) -> Self {
        match code {
            1..16 => Self::Softirq(code - 1),
            16 => Self::SentPackets,
            17 => Self::Timer,
            256..512 => Self::Vector(code - 256),
            512.. => Self::Irq(code - 512),
            _ => Self::Other,
        }
    }
}

/// How a thread spent the time since it last had a CPU: first its sleep, and then its wait.
#[derive(Clone, Copy, Debug)]
pub struct SwitchInRecord {
    pub cause: PackedCause,
    /// After a preemption, this is only what rounding has cut from `wait_ns`. It is 0 if unknown.
    pub sleep_ns: u64,
    pub wait_ns: u64,
}

/// Why a thread was off its CPU, in one word that is quick to hash: the top of the probe's `sleep`, and its waker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackedCause(u64);

impl PackedCause {
    pub fn from_state(state: ThreadState) -> Self {
        Self((state as u64 + 1) << STATE_SHIFT)
    }

    #[inline]
    pub fn get_state(self) -> Option<ThreadState> {
        ThreadState::decode((self.0 >> STATE_SHIFT) as u32)
    }

    pub fn get_waker(self) -> Option<Waker> {
        match self.0 as u32 {
            0 => None,
            tid @ 1..WAKER_IS_SOURCE => Some(Waker::Thread(tid)),
            source => Some(Waker::Interrupt(InterruptSource::decode(source - WAKER_IS_SOURCE))),
        }
    }

    /// Returns an argument for [`Probe::read_wait_channel`](super::Probe::read_wait_channel).
    pub fn get_wait_channel(self) -> Option<u16> {
        ((self.0 >> CHANNEL_SHIFT) as u16 & ((1 << (STATE_SHIFT - CHANNEL_SHIFT)) - 1)).checked_sub(1)
    }
}

/// The end of a segment, and the thread that ran in it.
#[derive(Clone, Copy, Debug)]
pub struct SegmentRecord {
    pub totals: Totals,
    /// In the host's numbering; 0 is the idle task.
    pub tid: u32,
    /// Whether records were dropped just before this one.
    pub is_after_loss: bool,
    /// The state in which the thread left the CPU; `None` at a checkpoint, and without history.
    pub end_state: Option<ThreadState>,
    /// `None` if it is as in a record of the last few milliseconds.
    pub identity: Option<ThreadIdentity>,
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadIdentity {
    /// The process in the chosen PID namespace; 0 if it is outside.
    pub pid: u32,
    /// The inode number of the task's directory in the unified cgroup hierarchy.
    pub unified_cgroup: u32,
    /// The same in the version 1 `cpu` hierarchy, if that was requested.
    pub cpu_cgroup: u32,
    /// The thread that started the process or adopted it, in the host's numbering; 0 without history.
    pub parent: u32,
    /// From -20 to 19; -21 for a real-time policy and 20 for `SCHED_IDLE`. `None` without history.
    pub nice: Option<i8>,
    pub is_kernel_thread: bool,
    /// Ends at the first NUL.
    pub name: [u8; 16],
    /// The name of the process's main thread.
    pub process_name: [u8; 16],
    /// When the process started, in nanoseconds on the kernel's `CLOCK_BOOTTIME`; 0 if unknown.
    pub process_start: u64,
}

pub type Slot = [u64; 2];
pub const SLOT_BYTES: usize = size_of::<Slot>();

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct HeaderSlot {
    time: u64,
    tag: u32,
    value: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct IdsSlot {
    pid: u32,
    parent: u32,
    unified_cgroup: u32,
    cpu_cgroup: u32,
}

const TYPE_SHIFT: u32 = 24;
const AFTER_LOSS: u32 = 1 << 31;
const WAIT_SHIFT: u32 = 8;
const CHANNEL_SHIFT: u32 = 48;
const STATE_SHIFT: u32 = 60;
const PRIORITY_SHIFT: u32 = 24;
const KERNEL_THREAD: u32 = 1 << 31;
const WAKER_IS_SOURCE: u32 = 1 << 22;
pub const THREAD_COUNT: u32 = 1 << 15;
pub const CHANNEL_COUNT: u32 = 1_024;
/// An address, and a name that ends at the first NUL.
pub const CHANNEL_WORDS: usize = 8;
/// Each entry is a source and its total time.
pub const SOURCES_PER_CPU: u32 = 128;
pub const SAMPLERS_PER_CPU: u32 = 16;

const RECORD_SEGMENT: u32 = 0;
const RECORD_SEGMENT_WITH_TOTALS: u32 = 1;
const RECORD_SEGMENT_WITH_IDENTITY: u32 = 2;
const RECORD_SEGMENT_WITH_LEADER_NAME: u32 = 3;
const RECORD_SWITCH_IN: u32 = 4;
const RECORD_MIGRATION: u32 = 5;
const RECORD_THROTTLE: u32 = 6;

// The probe asserts the same numbers.
const _: () = {
    assert!(size_of::<Config>() == 188 && offset_of!(Config, task_pid) == 44);
    assert!(size_of::<HeaderSlot>() == 16 && offset_of!(HeaderSlot, value) == 12);
    assert!(size_of::<IdsSlot>() == 16 && offset_of!(IdsSlot, unified_cgroup) == 8);
    assert!(size_of::<Cpu>() == 256 && offset_of!(Cpu, head) == 40);
    assert!(offset_of!(Cpu, hard) == 64 && offset_of!(Cpu, watched) == 96);
    assert!(offset_of!(Cpu, sample_interval) == 232);
};

impl Record {
    /// Decodes the record whose slots `read_slot` returns by index, and returns it with its number of slots.
    /// `previous` has the totals of the last segment record.
    #[inline(always)]
    pub(super) fn decode(read_slot: impl Fn(u64) -> Slot, previous: Totals) -> (Self, u64) {
        let HeaderSlot { time, tag, value } = bytemuck::cast(read_slot(0));
        let tid = tag & ((1 << TYPE_SHIFT) - 1);
        let end_state = ThreadState::decode(value);
        let mut record =
            SegmentRecord { totals: previous, tid, is_after_loss: tag & AFTER_LOSS != 0, end_state, identity: None };
        let slot_count = match (tag & !AFTER_LOSS) >> TYPE_SHIFT {
            RECORD_SEGMENT => {
                let task = previous.task.wrapping_add(if tid == 0 { 0 } else { time.wrapping_sub(previous.time) });
                record.totals = Totals { time, task, ..previous };
                return (Self::Segment(record), 1);
            }
            RECORD_SEGMENT_WITH_TOTALS => 3,
            RECORD_SEGMENT_WITH_IDENTITY => 5,
            RECORD_SEGMENT_WITH_LEADER_NAME => 6,
            RECORD_SWITCH_IN => return (Self::SwitchIn(SwitchInRecord::decode(time, tid, value)), 1),
            RECORD_MIGRATION => return (Self::Migration { cpu: value, wait_ns: time }, 1),
            RECORD_THROTTLE => {
                let [length_ns, cgroup] = read_slot(1);
                return (Self::Throttle { cpu: value, cgroup: cgroup as u32, end: time, length_ns }, 2);
            }
            record_type => unreachable!("the built-in probe writes no record of type {record_type}"),
        };
        let [steal, irq] = read_slot(1);
        let [task, process_start] = read_slot(2);
        record.totals = Totals { time, steal, irq, task };
        if slot_count > 3 {
            let IdsSlot { pid, parent, unified_cgroup, cpu_cgroup } = bytemuck::cast(read_slot(3));
            let priority = ((parent & !KERNEL_THREAD) >> PRIORITY_SHIFT) as i8;
            record.identity = Some(ThreadIdentity {
                pid,
                unified_cgroup,
                cpu_cgroup,
                parent: parent & ((1 << PRIORITY_SHIFT) - 1),
                nice: (priority != 0).then_some(priority - 22),
                is_kernel_thread: parent & KERNEL_THREAD != 0,
                name: bytemuck::cast(read_slot(4)),
                process_name: bytemuck::cast(read_slot(slot_count - 1)),
                process_start,
            });
        }
        (Self::Segment(record), slot_count)
    }
}

impl SwitchInRecord {
    #[inline]
    fn decode(sleep: u64, waker: u32, wait: u32) -> Self {
        const SLEEP_MASK: u64 = (1 << CHANNEL_SHIFT) - 1;
        Self {
            cause: PackedCause(sleep & !SLEEP_MASK | u64::from(waker)),
            sleep_ns: sleep & SLEEP_MASK,
            wait_ns: u64::from(wait) << WAIT_SHIFT,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Cpu {
    pub seq: u64,
    pub totals: Totals,
    pub head: u64,
    pub running: u64,
    pub loss: u64,
    pub hard: u64,
    pub soft: u64,
    pub sources: [u32; 4],
    pub watched: u64,
    pub ring_start: u64,
    pub limit: u64,
    pub wake_at: u64,
    sent_task_hashes: [u64; 8],
    private_times: [u64; 5],
    pub sample_interval: u64,
    pub sampler_count: u64,
    pub wake_at_task: u64,
}

pub const CPU_WORDS: usize = size_of::<Cpu>() / 8;

/// Returns the total of the stopwatch `word` at `now`.
#[inline]
pub fn read_stopwatch(word: u64, now: u64) -> u64 {
    // One that was started for the first time after `now` would be below zero.
    ((if word & 1 == 1 { word.wrapping_add(now << 1) } else { word }) as i64 >> 1).max(0) as u64
}
