//! The rules that give each nanosecond of a thread's life one state.
//!
//! A segment says for how long its thread had slept and then waited, so most time needs no other event. The exception is
//! the time after a thread's last segment. That has the state of its last switch-out, unless it could have run unseen.
//! Whatever no rule covers is unknown.

use rustc_hash::FxHashMap;
use unhalted_format::Recording;
use unhalted_model::{Nanos, OffCpuCause, OffCpuState, Segment, TimeRange, Timestamp, TraceEvent};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    /// On a CPU, which includes interrupts and steal.
    Running,
    Runnable,
    Throttled,
    Sleeping,
    Blocked,
    Unknown,
}

impl ThreadState {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Throttled => "throttled",
            Self::Sleeping => "sleeping",
            Self::Blocked => "blocked",
            Self::Unknown => "unknown",
        }
    }

    /// Returns the state during a segment's `sleep`.
    #[inline]
    pub fn from_cause(cause: &OffCpuCause) -> Self {
        match cause.state {
            OffCpuState::Preempted | OffCpuState::New => Self::Runnable,
            OffCpuState::Sleeping => Self::Sleeping,
            OffCpuState::Blocked => Self::Blocked,
            OffCpuState::Exited => Self::Unknown,
        }
    }
}

/// The throttled parts of the current chunk's waits, by the CPU and the time at which each wait ended.
#[derive(Default)]
pub struct ThrottledRanges(FxHashMap<(u32, Timestamp), TimeRange>);

impl ThrottledRanges {
    pub fn handle_event(&mut self, event: &TraceEvent) {
        if let (TraceEvent::ThrottledWait { time, wait_end: Some(wait_end), .. }, Some(cpu)) = (event, event.get_cpu())
        {
            self.0.insert((cpu, *wait_end), *time);
        }
    }

    /// Returns the throttled part of the wait before `segment`, if it has one.
    #[inline]
    pub fn find(&self, cpu: u32, segment: &Segment) -> Option<TimeRange> {
        let time = if self.0.is_empty() { None } else { self.0.get(&(cpu, segment.time.start)) };
        time.map(|time| time.intersect(segment.get_wait_range())).filter(|time| !time.is_empty())
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// Tracks since when a recording has shown every run of its threads.
pub struct Coverage {
    /// The accounted range.
    pub range: TimeRange,
    complete_since: Timestamp,
}

impl Coverage {
    pub fn new(file: &Recording, range: TimeRange) -> Self {
        let description = file.description();
        let has_all_cpus = description.machine.topology.online.without(&description.cpus).is_empty();
        let is_complete = has_all_cpus || file.get_capabilities().has_only_command_switches();
        Self { range, complete_since: if is_complete { Timestamp(0) } else { Timestamp::MAX } }
    }

    #[inline]
    pub fn add_loss(&mut self, time: TimeRange) {
        if time.overlaps(self.range) {
            self.complete_since = self.complete_since.max(time.end);
        }
    }

    /// Adds the damaged ranges that reading `file` has found.
    pub fn add_missing_ranges(&mut self, file: &Recording) {
        for time in file.get_missing_ranges() {
            self.add_loss(time);
        }
    }
}

/// The first and the last events of a thread.
#[derive(Clone, Copy, Default)]
pub struct Lifetime {
    birth: Timestamp,
    last_run_end: Timestamp,
    last_switch_out: Option<(Timestamp, OffCpuState)>,
}

impl Lifetime {
    #[inline]
    pub fn add_segment(&mut self, segment: &Segment, cause: Option<&OffCpuCause>) {
        self.last_run_end = self.last_run_end.max(segment.time.end);
        if cause.is_some_and(|cause| cause.state == OffCpuState::New) {
            self.birth = segment.get_sleep_range().start;
        }
    }

    pub fn add_switch_out(&mut self, time: Timestamp, state: OffCpuState) {
        if self.last_switch_out.is_none_or(|(last_time, _)| last_time < time) {
            self.last_switch_out = Some((time, state));
        }
    }

    fn get_final_state(&self) -> Option<(Timestamp, OffCpuState)> {
        self.last_switch_out.filter(|(time, _)| *time >= self.last_run_end)
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.get_final_state(), Some((_, OffCpuState::Exited)))
    }

    /// Returns the part of `range` in which the thread may have existed.
    pub fn get_range(&self, range: TimeRange) -> TimeRange {
        TimeRange::new(self.birth, if self.has_exited() { self.last_run_end } else { Timestamp::MAX }).intersect(range)
    }

    /// Returns the sleep after its last segment. A wait there stays unknown, as it does in the tables of processes.
    pub fn get_final_sleep(&self, coverage: &Coverage) -> Option<(ThreadState, TimeRange)> {
        let (time, state) = self.get_final_state().filter(|(time, _)| *time >= coverage.complete_since)?;
        let state = match state {
            OffCpuState::Sleeping => ThreadState::Sleeping,
            OffCpuState::Blocked => ThreadState::Blocked,
            _ => return None,
        };
        Some((state, TimeRange::from_start(time).intersect(coverage.range)))
    }
}

/// The time that a thread spent in each state. The states add up to `lifetime`. One that its recording cannot tell is
/// `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadTimes {
    pub lifetime: Nanos,
    pub run: Nanos,
    /// If this or `steal` is `None`, it is a part of `run`.
    pub irq: Option<Nanos>,
    pub steal: Option<Nanos>,
    pub runnable: Option<Nanos>,
    /// If this is `None`, it is a part of `runnable`.
    pub throttled: Option<Nanos>,
    pub sleeping: Option<Nanos>,
    /// If this is `None`, it is a part of `sleeping`.
    pub blocked: Option<Nanos>,
    pub unknown: Nanos,
}

impl ThreadTimes {
    /// Returns each state's name and time.
    pub fn list_states(&self) -> [(&'static str, Option<Nanos>); 8] {
        [
            ("run", Some(self.run)),
            ("irq", self.irq),
            ("steal", self.steal),
            ("runnable", self.runnable),
            ("throttled", self.throttled),
            ("sleeping", self.sleeping),
            ("blocked", self.blocked),
            ("unknown", Some(self.unknown)),
        ]
    }

    /// Sets `unknown` to the remainder of `lifetime`. Polled times can exceed that, and are then reduced, sleep first.
    pub(super) fn fill_lifetime(&mut self) {
        self.run = self.run.min(self.lifetime);
        self.unknown = self.lifetime - self.run;
        let states = [
            &mut self.irq,
            &mut self.steal,
            &mut self.throttled,
            &mut self.runnable,
            &mut self.blocked,
            &mut self.sleeping,
        ];
        for time in states.into_iter().flatten() {
            *time = self.unknown.min(*time);
            self.unknown = self.unknown - *time;
        }
    }

    /// Returns the sum of both. A state is `None` only if it is in both.
    pub fn merge(self, other: &Self) -> Self {
        let add_known = |a: Option<Nanos>, b: Option<Nanos>| a.into_iter().chain(b).reduce(|a, b| a + b);
        Self {
            lifetime: self.lifetime + other.lifetime,
            run: self.run + other.run,
            irq: add_known(self.irq, other.irq),
            steal: add_known(self.steal, other.steal),
            runnable: add_known(self.runnable, other.runnable),
            throttled: add_known(self.throttled, other.throttled),
            sleeping: add_known(self.sleeping, other.sleeping),
            blocked: add_known(self.blocked, other.blocked),
            unknown: self.unknown + other.unknown,
        }
    }
}
