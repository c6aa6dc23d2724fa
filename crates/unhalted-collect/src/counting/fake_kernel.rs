//! A simulation of how Linux schedules perf events, for PMUs that the test machine lacks.
//!
//! On each CPU the NMI watchdog is scheduled first, then the CPU-wide groups, then the groups of the running task. A
//! group runs whole or not at all. The first group of a list that does not fit stops that list, which then rotates by
//! one at the next tick. Opening a group checks it only against an empty PMU. There is one task, and each thread of the
//! test program has a simulation of its own.

use crate::events::SLOTS_CONFIG;
use crate::events::builtin::{CACHE, CYCLES, HARDWARE, INSTRUCTIONS, REF_CYCLES};
use rustix::io::Errno;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use unhalted_sys::perf::{GroupReading, Page, Scope, Selector};

/// The type of the `msr` PMU, whose events need no counter and take no modifier.
pub const MSR_TYPE: u32 = 9;
const TICK_NS: u64 = 1_000_000;

#[derive(Clone)]
pub struct FakePmu {
    pub pmu_type: u32,
    pub cpus: Range<u32>,
    pub general_counters: usize,
    /// The events that have a fixed counter. Reference cycles and slots can use no other.
    pub fixed_events: &'static [EventKind],
    /// Generic events that the driver refuses, by type and config.
    pub missing_events: &'static [(u32, u64)],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Cycles,
    Instructions,
    ReferenceCycles,
    Slots,
    /// A top-down metric, which shares the `slots` counter.
    Metric,
    Other,
    Software,
}

#[derive(Default)]
pub struct FakeKernel {
    pub pmus: Vec<FakePmu>,
    pub has_watchdog: bool,
    /// Whether a generic event can name its PMU, which arm64 lacks before Linux 6.6.
    pub has_extended_types: bool,
    /// The CPU that the task runs on.
    pub task_cpu: u32,
    groups: BTreeMap<usize, Group>,
    last_group_id: usize,
    time_ns: u64,
    /// How far each list has rotated, by CPU and by whether it is the CPU-wide one.
    rotations: BTreeMap<(u32, bool), usize>,
}

struct Group {
    scope: Scope,
    /// The index of its PMU; `None` if it has only software events.
    pmu: Option<usize>,
    events: Vec<(EventKind, Selector)>,
    values: Vec<u64>,
    is_enabled: bool,
    enabled_ns: u64,
    running_ns: u64,
}

thread_local! {
    static KERNEL: RefCell<FakeKernel> = RefCell::default();
}

pub fn with_kernel<T>(action: impl FnOnce(&mut FakeKernel) -> T) -> T {
    KERNEL.with_borrow_mut(action)
}

/// Returns how often an event occurs in a nanosecond. Three quarters of that are in user mode.
fn get_rate(kind: EventKind, selector: &Selector) -> u64 {
    let quarters = 3 * u64::from(!selector.flags.exclude_user) + u64::from(!selector.flags.exclude_kernel);
    quarters * if kind == EventKind::Instructions { 2 } else { 1 }
}

impl FakePmu {
    fn can_fit(&self, events: &[EventKind]) -> bool {
        let mut free_fixed = self.fixed_events.to_vec();
        let mut general_count = 0;
        for kind in events.iter().filter(|kind| !matches!(kind, EventKind::Metric | EventKind::Software)) {
            match free_fixed.iter().position(|fixed| fixed == kind) {
                Some(index) => _ = free_fixed.swap_remove(index),
                None if matches!(kind, EventKind::ReferenceCycles | EventKind::Slots) => return false,
                None => general_count += 1,
            }
        }
        general_count <= self.general_counters
    }
}

impl FakeKernel {
    /// Returns the index of the PMU of `selector`, and its kind.
    fn decode(&self, selector: &Selector) -> Result<(Option<usize>, EventKind), Errno> {
        let find_pmu = |pmu_type| self.pmus.iter().position(|pmu| pmu.pmu_type == pmu_type);
        let extended_type = (selector.config[0] >> 32) as u32;
        let config = selector.config[0] & 0xffff_ffff;
        if matches!(selector.pmu_type, HARDWARE | CACHE) {
            let extended_index = find_pmu(extended_type).filter(|_| self.has_extended_types);
            let index = if extended_type == 0 { Some(0) } else { extended_index }.ok_or(Errno::NOENT)?;
            let kind = match (selector.pmu_type, config) {
                generic if self.pmus[index].missing_events.contains(&generic) => return Err(Errno::NOENT),
                (HARDWARE, CYCLES) => EventKind::Cycles,
                (HARDWARE, INSTRUCTIONS) => EventKind::Instructions,
                (HARDWARE, REF_CYCLES) => EventKind::ReferenceCycles,
                _ => EventKind::Other,
            };
            return Ok((Some(index), kind));
        }
        let Some(index) = find_pmu(selector.pmu_type) else {
            let is_refused = selector.pmu_type == MSR_TYPE && selector.flags.exclude_kernel;
            return if is_refused { Err(Errno::INVAL) } else { Ok((None, EventKind::Software)) };
        };
        let has_slots = self.pmus[index].fixed_events.contains(&EventKind::Slots);
        let kind = match selector.config[0] {
            SLOTS_CONFIG if has_slots => EventKind::Slots,
            0x8000..=0x8700 if has_slots => EventKind::Metric,
            // Arm's codes.
            0x11 => EventKind::Cycles,
            0x08 => EventKind::Instructions,
            _ => EventKind::Other,
        };
        Ok((Some(index), kind))
    }

    fn add_event(&mut self, id: usize, selector: &Selector) -> Result<(), Errno> {
        if self.pmus.is_empty() {
            return Err(Errno::NOSYS);
        }
        let (pmu, kind) = self.decode(selector)?;
        let group = self.groups.get_mut(&id).ok_or(Errno::BADF)?;
        let kinds: Vec<_> = group.events.iter().map(|(kind, _)| *kind).chain([kind]).collect();
        if let Some(index) = pmu {
            let is_foreign_cpu = matches!(group.scope, Scope::Cpu(cpu) if !self.pmus[index].cpus.contains(&cpu));
            let lacks_leader = kind == EventKind::Metric && kinds[0] != EventKind::Slots;
            if is_foreign_cpu || lacks_leader || group.pmu.is_some_and(|other| other != index) {
                return Err(Errno::INVAL);
            }
            if !self.pmus[index].can_fit(&kinds) {
                return Err(Errno::INVAL);
            }
        }
        group.pmu = group.pmu.or(pmu);
        group.events.push((kind, *selector));
        group.values.push(0);
        Ok(())
    }

    /// Advances the simulation by `duration_ns`.
    pub fn advance(&mut self, duration_ns: u64) {
        let end = self.time_ns + duration_ns;
        while self.time_ns < end {
            let step_end = end.min((self.time_ns / TICK_NS + 1) * TICK_NS);
            for (index, pmu) in self.pmus.clone().iter().enumerate() {
                for cpu in pmu.cpus.clone() {
                    self.run_cpu(index, cpu, step_end - self.time_ns, step_end.is_multiple_of(TICK_NS));
                }
            }
            self.time_ns = step_end;
        }
    }

    fn run_cpu(&mut self, pmu_index: usize, cpu: u32, duration_ns: u64, ends_in_tick: bool) {
        let mut scheduled = if self.has_watchdog { vec![EventKind::Cycles] } else { Vec::new() };
        for is_cpu_wide in [true, false] {
            let is_in_list = |group: &&mut Group| match group.scope {
                Scope::Cpu(group_cpu) => is_cpu_wide && group_cpu == cpu,
                _ => !is_cpu_wide && cpu == self.task_cpu,
            };
            let mut list: Vec<_> =
                self.groups.values_mut().filter(|group| group.is_enabled).filter(is_in_list).collect();
            // A task's enabled time also passes on the PMUs that it is not on.
            for group in &mut list {
                group.enabled_ns += duration_ns;
            }
            list.retain(|group| group.pmu.is_none_or(|index| index == pmu_index));
            let rotation = self.rotations.entry((cpu, is_cpu_wide)).or_default();
            let first_index = *rotation % list.len().max(1);
            list.rotate_left(first_index);
            let mut is_full = false;
            for group in list {
                let with_group: Vec<_> = group.events.iter().map(|(kind, _)| *kind).chain(scheduled.clone()).collect();
                is_full |= !self.pmus[pmu_index].can_fit(&with_group);
                if is_full && group.pmu.is_some() {
                    continue;
                }
                scheduled = with_group;
                group.running_ns += duration_ns;
                for (value, (kind, selector)) in group.values.iter_mut().zip(&group.events) {
                    *value += duration_ns * get_rate(*kind, selector);
                }
            }
            *rotation += usize::from(is_full && ends_in_tick);
        }
    }

    /// Ends the task as a kernel before 6.15 ends a child: the PMUs that it is not on lose the time since it left them.
    pub fn exit_task_with_lost_time(&mut self) {
        for group in self.groups.values_mut().filter(|group| !matches!(group.scope, Scope::Cpu(_))) {
            if group.pmu.is_some_and(|index| !self.pmus[index].cpus.contains(&self.task_cpu)) {
                group.enabled_ns = group.running_ns;
            }
        }
    }
}

pub fn counted_loop(iteration_count: u64) {
    with_kernel(|kernel| kernel.advance(iteration_count / 2));
}

pub fn run_on_cpus<T>(is_usable: impl Fn(u32) -> bool, trial: impl Fn(u32) -> Option<T>) -> Option<T> {
    let cpus: Vec<_> = with_kernel(|kernel| kernel.pmus.iter().flat_map(|pmu| pmu.cpus.clone()).collect());
    let cpu = cpus.into_iter().find(|cpu| is_usable(*cpu))?;
    let previous_cpu = with_kernel(|kernel| std::mem::replace(&mut kernel.task_cpu, cpu));
    let result = trial(cpu);
    with_kernel(|kernel| kernel.task_cpu = previous_cpu);
    result
}

/// Has the interface of [`unhalted_sys::perf::CounterGroup`], without timers and without reads in user space.
pub struct CounterGroup {
    id: usize,
    values: Vec<u64>,
}

impl CounterGroup {
    pub fn new(scope: Scope) -> Self {
        let is_enabled = matches!(scope, Scope::FromExec(_));
        with_kernel(|kernel| {
            kernel.last_group_id += 1;
            let group = Group {
                scope,
                pmu: None,
                events: Vec::new(),
                values: Vec::new(),
                is_enabled,
                enabled_ns: 0,
                running_ns: 0,
            };
            kernel.groups.insert(kernel.last_group_id, group);
            Self { id: kernel.last_group_id, values: Vec::new() }
        })
    }

    pub fn add(&mut self, selector: &Selector) -> io::Result<()> {
        Ok(with_kernel(|kernel| kernel.add_event(self.id, selector))?)
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        with_kernel(|kernel| kernel.groups.get_mut(&self.id).map(|group| group.is_enabled = enabled));
        Ok(())
    }

    pub fn read(&mut self) -> io::Result<Option<GroupReading<'_>>> {
        let (enabled_ns, running_ns) = with_kernel(|kernel| {
            let group = &kernel.groups[&self.id];
            self.values.clone_from(&group.values);
            (group.enabled_ns, group.running_ns)
        });
        Ok(Some(GroupReading { enabled_ns, running_ns, values: &self.values }))
    }

    pub fn start_timer(&mut self, _period_ns: Option<u64>, _capacity: usize) -> io::Result<()> {
        Err(Errno::NOSYS.into())
    }

    pub fn get_timer_fd(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        None
    }

    pub fn stop_timer(&mut self) {}

    pub fn drain_samples(&mut self, _consume: impl FnMut(u64, GroupReading)) -> bool {
        true
    }

    pub fn map_page(&self, _member: usize) -> io::Result<Page> {
        Err(Errno::NOSYS.into())
    }
}

impl Drop for CounterGroup {
    fn drop(&mut self) {
        with_kernel(|kernel| kernel.groups.remove(&self.id));
    }
}
