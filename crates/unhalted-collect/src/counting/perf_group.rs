//! One group of perf events for one scope, with totals that persist when the group is reopened.

use super::counts::{CounterReading, ScalingMode};
use super::inherited_clock::get_task_clock_selector;
use super::perf_api::CounterGroup;
use crate::events::SLOTS_CONFIG;
use crate::events::builtin::SOFTWARE;
use rustix::io::Errno;
use std::collections::VecDeque;
use std::io;
use unhalted_model::CpuSet;
use unhalted_sys::perf::{GroupReading, Scope, Selector};

const MAX_REOPEN_ATTEMPTS: usize = 10;

/// The parameters of a timer that samples a group in the kernel.
#[derive(Clone, Copy)]
pub struct TimerSettings {
    /// `None` if the probe triggers the samples.
    pub period_ns: Option<u64>,
    /// The number of samples that its ring buffer holds.
    pub capacity: usize,
}

/// A group's readings at one time.
pub struct GroupSample {
    pub time_ns: u64,
    pub readings: Vec<CounterReading>,
}

pub struct PerfGroup {
    pub scope: Scope,
    /// `None` while the events cannot or must not be opened.
    pub handle: Option<CounterGroup>,
    /// Whether the events stop when their CPU goes offline. Shared PMUs migrate theirs to another CPU.
    pub is_bound_to_cpu: bool,
    /// The current totals, one for each member.
    pub readings: Vec<CounterReading>,
    selectors: Vec<Selector>,
    /// A leader that the kernel requires but the user did not request. It has no reading.
    pub hidden_leader: Option<Selector>,
    /// Whether it counts a task on one of several core types.
    pub is_hybrid: bool,
    /// The task clock that supplies its enabled time. A closed group has none of its own, and before Linux 6.15 an
    /// exiting child loses the enabled time on each PMU that it is not on.
    pub task_clock_index: Option<usize>,
    /// The totals when the group was last reopened.
    base_readings: Vec<CounterReading>,
    /// The number of PMUs that the task's enabled time is divided among.
    pmu_count: u64,
    /// The group's enabled and running times when its timer started. A sample has only the timer's own times.
    timer_base_enabled_ns: u64,
    timer_base_running_ns: u64,
    /// The drained samples, oldest first.
    pub samples: VecDeque<GroupSample>,
}

/// Sets `totals` to `base_readings` plus `reading`.
fn set_totals(totals: &mut [CounterReading], base_readings: &[CounterReading], pmu_count: u64, reading: &GroupReading) {
    let enabled_ns = if pmu_count == 1 { reading.enabled_ns } else { reading.enabled_ns / pmu_count };
    // This skips the value of a hidden leader.
    let values = &reading.values[reading.values.len().saturating_sub(totals.len())..];
    for ((total, base), value) in totals.iter_mut().zip(base_readings).zip(values) {
        total.raw_count = base.raw_count.wrapping_add(*value);
        total.enabled_ns = base.enabled_ns + enabled_ns;
        total.running_ns = base.running_ns + reading.running_ns;
    }
}

impl PerfGroup {
    /// Creates a group with no members and no handle.
    pub fn new(scope: Scope, pmu_count: u64) -> Self {
        Self {
            scope,
            handle: None,
            is_bound_to_cpu: false,
            readings: Vec::new(),
            selectors: Vec::new(),
            hidden_leader: None,
            is_hybrid: false,
            task_clock_index: None,
            base_readings: Vec::new(),
            pmu_count,
            timer_base_enabled_ns: 0,
            timer_base_running_ns: 0,
            samples: VecDeque::new(),
        }
    }

    /// Opens a software event whose enabled time is the run time of the tasks in `scope`.
    pub fn open_task_clock(scope: Scope) -> Option<Self> {
        let mut clock = Self { is_hybrid: true, ..Self::new(scope, 1) };
        clock.push_member(get_task_clock_selector(), CounterReading::default());
        clock.handle = Some(clock.open_handle()?);
        Some(clock)
    }

    /// Returns whether it counts top-down metrics, which user space cannot read as counts.
    pub fn has_slots_counter(&self) -> bool {
        self.hidden_leader.iter().chain(&self.selectors).any(|selector| selector.config[0] == SLOTS_CONFIG)
    }

    /// Records an event that has been added to the handle.
    pub fn push_member(&mut self, selector: Selector, reading: CounterReading) {
        self.selectors.push(selector);
        self.readings.push(reading);
        self.base_readings.push(reading);
    }

    /// Returns whether it needs no hardware counter.
    pub fn is_software(&self) -> bool {
        self.selectors.iter().all(|selector| selector.pmu_type == SOFTWARE)
    }

    /// Returns whether a timer on the group's CPU can sample it.
    pub fn supports_timer(&self) -> bool {
        self.is_bound_to_cpu && self.handle.is_some()
    }

    /// Returns the CPU whose hotplug stops the events, if there is one.
    pub fn get_bound_cpu(&self) -> Option<u32> {
        if self.is_bound_to_cpu { self.readings[0].cpu } else { None }
    }

    /// Updates `readings`, `elapsed_ns` after the previous read. `task_clocks` must have just been read.
    pub fn read(&mut self, elapsed_ns: u64, task_clocks: &[Self]) -> io::Result<()> {
        match &mut self.handle {
            Some(handle) => match handle.read()? {
                Some(reading) => set_totals(&mut self.readings, &self.base_readings, self.pmu_count, &reading),
                None => self.add_missed_time(elapsed_ns, false),
            },
            None => self.add_missed_time(elapsed_ns, self.is_bound_to_cpu),
        }
        if let Some(clock) = self.task_clock_index.and_then(|index| task_clocks.get(index)) {
            for reading in &mut self.readings {
                reading.enabled_ns = clock.readings[0].enabled_ns / self.pmu_count;
            }
        }
        Ok(())
    }

    fn add_missed_time(&mut self, missed_ns: u64, is_loss: bool) {
        for reading in &mut self.readings {
            reading.enabled_ns += missed_ns;
            reading.loss_count += u64::from(is_loss);
        }
    }

    fn open_handle(&self) -> Option<CounterGroup> {
        let mut handle = CounterGroup::new(self.scope);
        for selector in self.hidden_leader.iter().chain(&self.selectors) {
            handle.add(selector).ok()?;
        }
        Some(handle)
    }

    /// Reopens the group if a new thread inherited it while members were still being added. Every read fails with
    /// `ECHILD` for as long as such a thread lives.
    pub fn reopen_if_partially_inherited(&mut self) {
        if !matches!(self.scope, Scope::WithDescendants(_)) {
            return;
        }
        for _ in 0..MAX_REOPEN_ATTEMPTS {
            match self.handle.as_mut().map(CounterGroup::read) {
                Some(Err(error)) if Errno::from_io_error(&error) == Some(Errno::CHILD) => {}
                _ => return,
            }
            self.handle = self.open_handle();
        }
    }

    /// Reopens the group if its CPU is among `changed_cpus`, because hotplug stops events permanently. The
    /// `elapsed_ns` since the previous read become a gap. Returns whether it did so.
    pub fn reopen_after_hotplug(&mut self, changed_cpus: &CpuSet, elapsed_ns: u64) -> bool {
        if !self.get_bound_cpu().is_some_and(|cpu| changed_cpus.contains(cpu)) {
            return false;
        }
        self.add_missed_time(elapsed_ns, true);
        // Close the old events first, to free their file descriptors.
        self.handle = None;
        self.handle = self.open_handle().filter(|handle| handle.set_enabled(true).is_ok());
        for reading in &mut self.readings {
            if self.handle.is_some() && reading.scaling_mode == ScalingMode::Absent {
                reading.scaling_mode = ScalingMode::Linear;
            }
        }
        self.base_readings.clone_from(&self.readings);
        true
    }

    /// Appends the current `readings` to `samples`.
    pub fn push_sample(&mut self, time_ns: u64) {
        self.samples.push_back(GroupSample { time_ns, readings: self.readings.clone() });
    }

    /// Moves the timer's samples from its ring buffer to `samples`. Their times become relative to `epoch_ns`.
    pub fn drain_timer(&mut self, epoch_ns: u64) {
        // The timer starts running a moment after it is enabled, but software events run all the time.
        let is_always_running = self.is_software();
        let Some(handle) = &mut self.handle else { return };
        let is_complete = handle.drain_samples(|time_ns, sample| {
            let running_ns = if is_always_running { sample.enabled_ns } else { sample.running_ns };
            let reading = GroupReading {
                enabled_ns: self.timer_base_enabled_ns + sample.enabled_ns,
                running_ns: self.timer_base_running_ns + running_ns,
                ..sample
            };
            let mut readings = self.readings.clone();
            set_totals(&mut readings, &self.base_readings, self.pmu_count, &reading);
            self.samples.push_back(GroupSample { time_ns: time_ns.wrapping_sub(epoch_ns), readings });
        });
        if !is_complete {
            self.add_missed_time(0, true);
        }
    }

    /// Replaces the timer. A direct read, stamped `time_ns`, replaces the sample that the old one would take next.
    pub fn restart_timer(&mut self, time_ns: u64, timer: TimerSettings) -> io::Result<()> {
        if self.handle.is_some() {
            self.read(0, &[])?;
            self.push_sample(time_ns);
            self.timer_base_enabled_ns = self.readings[0].enabled_ns - self.base_readings[0].enabled_ns;
            self.timer_base_running_ns = self.readings[0].running_ns - self.base_readings[0].running_ns;
        }
        let Some(handle) = &mut self.handle else { return Ok(()) };
        handle.start_timer(timer.period_ns, timer.capacity)
    }

    pub fn stop_timer(&mut self) {
        if let Some(handle) = &mut self.handle {
            handle.stop_timer();
        }
        self.samples.clear();
    }

    /// Returns the totals at `boundary_ns`, if a sample is within `tolerance_ns` of it. Earlier samples are dropped.
    pub fn get_readings_at(&mut self, boundary_ns: u64, tolerance_ns: u64) -> Option<Vec<CounterReading>> {
        if self.handle.is_none() {
            return Some(
                self.readings.iter().map(|last| CounterReading { enabled_ns: boundary_ns, ..*last }).collect(),
            );
        }
        while self.samples.pop_front_if(|sample| sample.time_ns + tolerance_ns < boundary_ns).is_some() {}
        let sample = self.samples.front()?;
        (sample.time_ns <= boundary_ns + tolerance_ns).then(|| sample.readings.clone())
    }
}
