//! Reads the perf records of one CPU: cpu-clock samples and context switches, of all tasks or of one command.

use super::ring::{RawRecord, Ring};
use crate::bpf::ThreadState;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

#[derive(Clone, Copy)]
pub struct SwitchEventSettings {
    pub timer_period_ns: u64,
    /// Also report every switch, new task and new name.
    pub switches: bool,
    pub ring_bytes: usize,
}

/// A thread and its process. A `tid` of 0 is the idle task, and `u32::MAX` one that has already been reaped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadIds {
    pub pid: u32,
    pub tid: u32,
}

impl ThreadIds {
    fn from_word(word: u64) -> Self {
        Self { pid: word as u32, tid: get_high_half(word) }
    }
}

/// A decoded record from the ring buffer.
#[derive(Clone, Copy, Debug)]
pub enum PerfRecord {
    /// A cpu-clock sample of a running task.
    Timer {
        thread: ThreadIds,
        user_mode: bool,
    },
    /// Reported twice, once from each side.
    Switch {
        from: ThreadIds,
        to: ThreadIds,
        /// `None` in the record from the side of `to`.
        from_state: Option<ThreadState>,
    },
    /// A task of the command was switched in.
    SwitchIn(ThreadIds),
    /// A task of the command was switched out, or exited. perf reports a blocked task as sleeping.
    SwitchOut(ThreadState),
    Fork {
        thread: ThreadIds,
        parent: ThreadIds,
    },
    Comm {
        thread: ThreadIds,
        name: [u8; 16],
        /// Whether `thread` is running here and has called exec, which gives it the tid of its process's main thread.
        is_exec: bool,
    },
    /// Records were dropped before this record's time.
    Lost,
}

pub struct SwitchEventReader {
    ring: Ring,
    event: OwnedFd,
}

impl SwitchEventReader {
    pub fn open(cpu: u32, settings: SwitchEventSettings) -> io::Result<Self> {
        let mut attr = build_attributes(sys::PERF_COUNT_SW_CPU_CLOCK, settings.switches);
        attr.__bindgen_anon_1.sample_period = settings.timer_period_ns;
        attr.set_exclude_idle(1);
        Self::open_with_attributes(attr, -1, cpu, settings.ring_bytes)
    }

    /// Opens a reader for `pid` and its descendants only, starting at its next exec. This needs no privileges.
    pub fn open_for_command(pid: u32, cpu: u32, ring_bytes: usize) -> io::Result<Self> {
        let mut attr = build_attributes(sys::PERF_COUNT_SW_DUMMY, true);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        attr.set_inherit(1);
        attr.set_disabled(1);
        attr.set_enable_on_exec(1);
        Self::open_with_attributes(attr, pid as i32, cpu, ring_bytes)
    }

    fn open_with_attributes(mut attr: perf_event_attr, pid: i32, cpu: u32, ring_bytes: usize) -> io::Result<Self> {
        let event = super::open(&mut attr, pid, cpu as i32, -1)?;
        Ok(Self { ring: Ring::new(event.as_fd(), ring_bytes)?, event })
    }

    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        super::set_enabled(&self.event, is_enabled)
    }

    /// Returns whether the kernel may be dropping records that no [`PerfRecord::Lost`] has reported yet.
    pub fn is_full(&self) -> bool {
        self.ring.is_full()
    }

    /// Passes the records up to `until_ns` to `consume`, each with its time on the kernel's `CLOCK_MONOTONIC`. Returns
    /// whether the ring buffer is now empty.
    pub fn drain(&mut self, until_ns: u64, mut consume: impl FnMut(u64, PerfRecord)) -> bool {
        self.ring.drain(|record| {
            // Samples and `sample_id` trailers alike end with the current task's ids and the time.
            let Some(&[ids, time_ns]) = record.body.last_chunk() else { return true };
            if time_ns <= until_ns
                && let Some(decoded) = decode_record(&record, ids)
            {
                consume(time_ns, decoded);
            }
            time_ns <= until_ns
        })
    }
}

/// Readable each time that half of the ring has been written.
impl AsFd for SwitchEventReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

fn build_attributes(config: u32, switches: bool) -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: sys::PERF_TYPE_SOFTWARE,
        config: config.into(),
        sample_type: (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME).into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
    attr.set_context_switch(switches.into());
    attr.set_task(switches.into());
    attr.set_comm(switches.into());
    attr
}

fn get_high_half(word: u64) -> u32 {
    (word >> 32) as u32
}

fn decode_record(record: &RawRecord, current_ids: u64) -> Option<PerfRecord> {
    let current = ThreadIds::from_word(current_ids);
    let is_preempted = record.misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
    let state = if is_preempted { ThreadState::Preempted } else { ThreadState::Sleeping };
    Some(match (record.kind, record.body) {
        (sys::PERF_RECORD_SAMPLE, _) => {
            let mode = record.misc & sys::PERF_RECORD_MISC_CPUMODE_MASK;
            // A guest's time is its host's user time, as in /proc/stat.
            PerfRecord::Timer { thread: current, user_mode: mode != sys::PERF_RECORD_MISC_KERNEL }
        }
        (sys::PERF_RECORD_SWITCH_CPU_WIDE, &[other, ..]) => match record.misc & sys::PERF_RECORD_MISC_SWITCH_OUT {
            0 => PerfRecord::Switch { from: ThreadIds::from_word(other), to: current, from_state: None },
            _ => PerfRecord::Switch { from: current, to: ThreadIds::from_word(other), from_state: Some(state) },
        },
        (sys::PERF_RECORD_SWITCH, _) if record.misc & sys::PERF_RECORD_MISC_SWITCH_OUT == 0 => {
            PerfRecord::SwitchIn(current)
        }
        (sys::PERF_RECORD_SWITCH, _) => PerfRecord::SwitchOut(state),
        (sys::PERF_RECORD_EXIT, _) => PerfRecord::SwitchOut(ThreadState::Exited),
        (sys::PERF_RECORD_FORK, &[pids, tids, ..]) => PerfRecord::Fork {
            thread: ThreadIds { pid: pids as u32, tid: tids as u32 },
            parent: ThreadIds { pid: get_high_half(pids), tid: get_high_half(tids) },
        },
        (sys::PERF_RECORD_COMM, &[ids, first, ref rest @ .., _, _]) => {
            let name = bytemuck::cast([first, rest.first().copied().unwrap_or(0)]);
            let is_exec = record.misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0;
            PerfRecord::Comm { thread: ThreadIds::from_word(ids), name, is_exec }
        }
        (sys::PERF_RECORD_LOST, _) => PerfRecord::Lost,
        _ => return None,
    })
}
