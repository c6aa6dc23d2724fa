//! The perf backend: opens events in groups that fit on the PMU, and keeps their totals across CPU hotplug.
//!
//! Opening takes four steps:
//!
//! 1. `grouping` plans the groups, and a self-test rejects any core PMU that miscounts.
//! 2. A group that cannot be scheduled as a whole is split.
//! 3. Each group is opened in each scope. An event that the kernel refuses is retried with a fallback.
//! 4. An event that opened nowhere becomes a failure. One that opened in some scopes has a lower coverage.

use super::counts::{CounterReading, ScalingMode};
use super::grouping::{Member, count_schedulable, plan_groups};
use super::perf_api::CounterGroup;
use super::perf_group::{PerfGroup, TimerSettings};
use super::self_test;
use crate::events::{AccountingEvent, Class, Encoding, Kind, SLOTS_CONFIG};
use crate::machine::hotplug::Hotplug;
use crate::sources::denial::{self, PerfScope};
use crate::tasks::namespace;
use crate::{Catalog, Event, Root};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use unhalted_model::{CpuSet, Error, Result, Unavailable};
use unhalted_sys::monotonic_ns;
use unhalted_sys::perf::{Page, Scope, Selector};

/// The bit of `config1` with which an arm64 event requests to be readable from user space.
const ARM_USER_ACCESS: u64 = 1 << 1;

/// Where the events are to be counted.
pub struct PerfTargets {
    pub scopes: Vec<Scope>,
    /// The CPUs among the scopes that must not be interrupted by reads.
    pub isolated: CpuSet,
    /// The CPUs among the scopes that are not online yet.
    pub offline: CpuSet,
}

#[derive(Default)]
pub struct PerfCounters {
    groups: Vec<PerfGroup>,
    /// On a hybrid machine, a software event for each task scope that needs one. See [`PerfGroup::task_clock_index`].
    task_clocks: Vec<PerfGroup>,
    hotplug: Option<(Root, Hotplug)>,
    last_read_ns: u64,
    has_started: bool,
    /// The time on the kernel's `CLOCK_MONOTONIC` that sample times are relative to.
    sample_epoch_ns: u64,
    /// By event index. A group can still contain an event that is not counted.
    is_counted: Vec<bool>,
    /// The reason for each event that is not counted in any scope.
    pub failures: BTreeMap<usize, Unavailable>,
    pub notes: Vec<String>,
}

fn wrap_read_error(error: io::Error) -> Error {
    Error::System { call: "reading a perf event", error }
}

impl PerfCounters {
    /// Opens the `events` at the indices `requested`, disabled. An event that is restricted to user mode gains `:u`.
    pub fn open(catalog: &Catalog, events: &mut [Event], requested: &[usize], targets: &PerfTargets) -> Result<Self> {
        let mut counters = Self::default();
        let mut self_test_results = BTreeMap::new();
        for members in plan_groups(catalog, events, requested) {
            let leader = &members[0].encoding;
            if leader.class == Class::Core
                && let Some(pmu) = catalog.get_core_pmus().find(|pmu| pmu.name == leader.pmu)
                && let Err(reason) =
                    self_test_results.entry(&pmu.name).or_insert_with(|| self_test::check_known_loop(catalog, pmu))
            {
                counters.failures.extend(members.iter().map(|member| (member.event, reason.clone())));
                continue;
            }
            counters.open_planned_group(catalog, members, events, targets)?;
        }
        for group in &mut counters.groups {
            group.reopen_if_partially_inherited();
        }
        counters.resolve_failures(events, requested);
        counters.open_task_clocks();
        let cpus: CpuSet = counters.groups.iter().filter_map(PerfGroup::get_bound_cpu).collect();
        if !cpus.is_empty() {
            counters.hotplug = Some((catalog.get_root().clone(), Hotplug::new(catalog.get_root(), &cpus)));
        }
        Ok(counters)
    }

    /// Opens `members` in every scope, split into as many groups as the PMU requires.
    fn open_planned_group(
        &mut self,
        catalog: &Catalog,
        mut members: Vec<Member>,
        events: &mut [Event],
        targets: &PerfTargets,
    ) -> Result<()> {
        let root = catalog.get_root();
        let is_core = members[0].encoding.class == Class::Core;
        if is_core
            && targets.scopes == [Scope::OwnThread]
            && root.read_parsed("proc/sys/kernel/perf_user_access") == Some(1)
        {
            for member in &mut members {
                member.encoding.selector.config[1] |= ARM_USER_ACCESS;
            }
        }
        let scopes = select_scopes(&members[0].encoding, targets);
        let is_cpu_wide = targets.scopes.first().is_some_and(|scope| scope.get_cpu().is_some());
        while !members.is_empty() {
            let remaining = members.split_off(count_schedulable(root, &members, is_cpu_wide));
            if !remaining.is_empty() {
                let name = &events[members[0].event].name;
                self.notes.push(format!("the group of {name} does not fit on the PMU, and was split"));
            }
            for &scope in &scopes {
                let can_migrate = is_core && scope.get_cpu().is_none();
                let core_type_count = if can_migrate { catalog.get_core_pmus().count() as u64 } else { 1 };
                self.open_in_scope(scope, &mut members, events, targets, core_type_count)?;
            }
            members = remaining;
        }
        Ok(())
    }

    /// Opens `members` in `scope`, as one group if the kernel accepts that. `core_type_count` is the number of core
    /// PMUs that a task in `scope` migrates between.
    fn open_in_scope(
        &mut self,
        scope: Scope,
        members: &mut [Member],
        events: &mut [Event],
        targets: &PerfTargets,
        core_type_count: u64,
    ) -> Result<()> {
        let cpu = scope.get_cpu();
        let tid = scope.get_tid().and_then(NonZeroU32::new);
        let is_isolated = cpu.is_some_and(|cpu| targets.isolated.contains(cpu));
        let is_offline = cpu.is_some_and(|cpu| targets.offline.contains(cpu));
        let is_hybrid = core_type_count > 1;
        let first_index = self.groups.len();
        for member in members {
            let event = &mut events[member.event];
            let scaling_mode = match &event.kind {
                _ if is_offline => ScalingMode::Absent,
                Kind::Perf(perf) if perf.is_snapshot => ScalingMode::Snapshot,
                _ if is_hybrid && member.pmu_count == core_type_count => ScalingMode::HybridPart,
                _ if is_hybrid => ScalingMode::Partial,
                _ => ScalingMode::Linear,
            };
            let mut reading =
                CounterReading { event: member.event, cpu, tid, scaling_mode, ..CounterReading::default() };
            reading.term = member.encoding.term;
            if let Some(group) = self.groups[first_index..].last_mut()
                && let Some(handle) = &mut group.handle
                && add_with_fallback(handle, scope, member, event).is_ok()
            {
                group.push_member(member.encoding.selector, reading);
                continue;
            }

            let mut group = PerfGroup::new(scope, if is_hybrid { member.pmu_count } else { 1 });
            group.is_hybrid = is_hybrid;
            group.is_bound_to_cpu = cpu.is_some() && !is_isolated && member.encoding.class != Class::Shared;
            if !is_isolated && !is_offline {
                let mut handle = CounterGroup::new(scope);
                group.hidden_leader = add_slots_leader(&mut handle, scope, member, event);
                match add_with_fallback(&mut handle, scope, member, event) {
                    Ok(()) => group.handle = Some(handle),
                    Err(error) => {
                        match Errno::from_io_error(&error) {
                            Some(Errno::MFILE | Errno::NFILE) => return Err(Error::OutOfFiles),
                            Some(Errno::SRCH) => continue, // the thread has exited
                            _ => self.failures.insert(member.event, explain_open_error(error, scope, member)),
                        };
                        // If the event is counted in other scopes, this closed group lowers its coverage.
                        group.is_bound_to_cpu = false;
                        reading.scaling_mode = ScalingMode::Partial;
                    }
                }
            }
            group.push_member(member.encoding.selector, reading);
            self.groups.push(group);
        }
        Ok(())
    }

    /// Sets `is_counted`, and leaves in `failures` exactly the `requested` events that are not counted.
    fn resolve_failures(&mut self, events: &[Event], requested: &[usize]) {
        let mut is_counted = vec![false; events.len()];
        for group in self.groups.iter().filter(|group| group.handle.is_some()) {
            for reading in &group.readings {
                is_counted[reading.event] = true;
            }
        }
        // Where perf can count only some of the threads, the kernel's accounting has them all.
        for &index in self.failures.keys() {
            let event = &events[index];
            if !event.has_modes && matches!(&event.kind, Kind::Perf(perf) if perf.accounting_event.is_some()) {
                is_counted[index] = false;
            }
            // A sum that lacks a term would be wrong.
            is_counted[index] &= !event.is_derived();
        }
        self.groups.retain(|group| group.readings.iter().any(|reading| is_counted[reading.event]));
        for (index, reason) in self.failures.extract_if(.., |index, _| is_counted[*index]) {
            self.notes.push(format!("{} is counted only in part: {reason}", events[index].name));
        }
        for &index in requested.iter().filter(|index| !is_counted[**index]) {
            let reason = "the event exists on none of the requested CPUs or threads";
            self.failures.entry(index).or_insert_with(|| Unavailable::from_reason(reason));
        }
        self.is_counted = is_counted;
    }

    fn open_task_clocks(&mut self) {
        let mut index_by_scope = rustc_hash::FxHashMap::default();
        for group in &mut self.groups {
            if group.is_hybrid && (group.scope != Scope::OwnThread || group.handle.is_none()) {
                group.task_clock_index = *index_by_scope.entry(group.scope).or_insert_with(|| {
                    self.task_clocks.push(PerfGroup::open_task_clock(group.scope)?);
                    Some(self.task_clocks.len() - 1)
                });
            }
        }
    }

    pub fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        let is_first_start = !std::mem::replace(&mut self.has_started, true);
        for group in self.groups.iter().chain(&self.task_clocks) {
            let needs_ioctl = match group.scope {
                // The exec enables the group.
                scope if scope.is_enabled_by_exec() => !enabled || !is_first_start,
                // A thread's software events occupy no counter, so they stay enabled, and a start or stop is a read.
                Scope::OwnThread => is_first_start || !group.is_software() || group.is_hybrid,
                _ => true,
            };
            if needs_ioctl && let Some(handle) = &group.handle {
                let call = if enabled { "enabling a perf event" } else { "disabling a perf event" };
                handle.set_enabled(enabled).map_err(|error| Error::System { call, error })?;
            }
        }
        Ok(())
    }

    /// Returns the group index and member index of `event`, if exactly one group counts it.
    fn find_only_member(&self, event: usize) -> Option<(usize, usize)> {
        let mut matches = self.groups.iter().enumerate().filter_map(|(group_index, group)| {
            Some((group_index, group.readings.iter().position(|reading| reading.event == event)?))
        });
        matches.next().filter(|_| matches.next().is_none())
    }

    /// Maps the pages that let user space read `event`, in the order of [`Self::iter_last_readings`]. Returns `None` on
    /// a hybrid machine, where reading a counter that the current core lacks kills the thread.
    pub fn map_event_pages(&self, event: usize) -> Option<Vec<Page>> {
        let mut pages = Vec::new();
        for group in &self.groups {
            for (index, reading) in group.readings.iter().enumerate().filter(|(_, reading)| reading.event == event) {
                if reading.scaling_mode != ScalingMode::Linear || group.has_slots_counter() {
                    return None;
                }
                pages.push(group.handle.as_ref()?.map_page(index).ok()?);
            }
        }
        Some(pages)
    }

    /// Returns the group index and member index of `event`, if it is in one open group of software events.
    pub fn find_software_event(&self, event: usize) -> Option<(usize, usize)> {
        let (group_index, member_index) = self.find_only_member(event)?;
        let group = &self.groups[group_index];
        (group.is_software() && group.handle.is_some()).then_some((group_index, member_index))
    }

    /// Returns a member's raw count. The group is read first if `needs_read`; `None` if that fails.
    #[inline]
    pub fn read_raw_count(&mut self, group_index: usize, member_index: usize, needs_read: bool) -> Option<u64> {
        let group = &mut self.groups[group_index];
        if needs_read {
            group.read(0, &[]).ok()?;
        }
        Some(group.readings[member_index].raw_count)
    }

    /// Iterates over the last reading of each counter of `event`.
    pub fn iter_last_readings(&self, event: usize) -> impl Iterator<Item = &CounterReading> {
        self.groups.iter().flat_map(|group| &group.readings).filter(move |reading| reading.event == event)
    }

    /// Reads the task clocks. Returns the time since the previous read, and the CPUs that were hotplugged in it.
    fn begin_read(&mut self, time_ns: u64) -> Result<(u64, CpuSet)> {
        let elapsed_ns = time_ns - std::mem::replace(&mut self.last_read_ns, time_ns);
        let changed_cpus = match &mut self.hotplug {
            Some((root, hotplug)) => hotplug.take_changed_cpus(root),
            None => CpuSet::default(),
        };
        for clock in &mut self.task_clocks {
            clock.read(0, &[]).map_err(wrap_read_error)?;
        }
        Ok((elapsed_ns, changed_cpus))
    }

    /// Appends the current totals to `readings`. `clock_ns` is the time for which the set has run.
    pub fn read(&mut self, clock_ns: u64, readings: &mut Vec<CounterReading>) -> Result<()> {
        let (elapsed_ns, changed_cpus) = self.begin_read(clock_ns)?;
        for group in &mut self.groups {
            if !group.reopen_after_hotplug(&changed_cpus, elapsed_ns) {
                group.read(elapsed_ns, &self.task_clocks).map_err(wrap_read_error)?;
            }
            readings.extend(group.readings.iter().filter(|reading| self.is_counted[reading.event]));
        }
        Ok(())
    }

    /// Returns whether timers can sample every open group.
    pub fn can_be_sampled(&self) -> bool {
        // A cgroup's timer would run only while the cgroup does.
        let has_timer = |group: &PerfGroup| group.is_bound_to_cpu && matches!(group.scope, Scope::Cpu(_));
        self.groups.iter().all(|group| has_timer(group) || group.handle.is_none())
    }

    /// Returns whether a timer can sample any group.
    pub fn supports_timers(&self) -> bool {
        self.groups.iter().any(PerfGroup::supports_timer)
    }

    /// Makes sample times relative to `origin_ns`, a time on this process's `CLOCK_MONOTONIC`.
    pub fn set_sample_origin(&mut self, origin_ns: u64) {
        self.sample_epoch_ns = origin_ns.wrapping_sub(namespace::read_monotonic_offset() as u64);
    }

    /// Queues the timers' samples for [`Self::get_readings_at`]. With `restart`, also replaces each timer, at the set's
    /// time `clock_ns`.
    pub fn drain_timers(&mut self, clock_ns: u64, restart: Option<TimerSettings>) -> io::Result<()> {
        for group in &mut self.groups {
            group.drain_timer(self.sample_epoch_ns);
            if let Some(timer) = restart {
                group.restart_timer(clock_ns, timer)?;
            }
        }
        Ok(())
    }

    /// Passes every sampled reading to `consume`, followed by a current one, each with its index among all groups'
    /// readings and its time. `restart` receives each group that supports a timer, and returns whether it has replaced
    /// that.
    pub fn drain_samples(
        &mut self,
        mut restart: impl FnMut(&mut PerfGroup) -> bool,
        mut consume: impl FnMut(usize, u64, &CounterReading),
    ) -> Result<()> {
        let (elapsed_ns, changed_cpus) = self.begin_read(monotonic_ns())?;
        let mut first_index = 0;
        for group in &mut self.groups {
            group.drain_timer(self.sample_epoch_ns);
            group.reopen_after_hotplug(&changed_cpus, elapsed_ns);
            let has_restarted = group.supports_timer() && restart(group);
            // A restart includes a read. If it failed, the samples are only further apart.
            if !has_restarted {
                group.read(elapsed_ns, &self.task_clocks).map_err(wrap_read_error)?;
                group.push_sample(monotonic_ns());
            }
            for sample in group.samples.drain(..) {
                for (index, reading) in sample.readings.iter().enumerate() {
                    if self.is_counted[reading.event] {
                        consume(first_index + index, sample.time_ns, reading);
                    }
                }
            }
            first_index += group.readings.len();
        }
        Ok(())
    }

    pub fn stop_timers(&mut self) {
        for group in &mut self.groups {
            group.stop_timer();
        }
    }

    /// Returns the totals at `boundary_ns`; `None` unless every group has a sample within `tolerance_ns` of it.
    pub fn get_readings_at(&mut self, boundary_ns: u64, tolerance_ns: u64) -> Option<Vec<CounterReading>> {
        let mut readings = Vec::new();
        let mut is_complete = true;
        // No early return, so that every group drops its old samples.
        for group in &mut self.groups {
            match group.get_readings_at(boundary_ns, tolerance_ns) {
                Some(sampled) => readings.extend(sampled.iter().filter(|reading| self.is_counted[reading.event])),
                None => is_complete = false,
            }
        }
        is_complete.then_some(readings)
    }
}

/// Returns the scopes in which to open `encoding`.
fn select_scopes(encoding: &Encoding, targets: &PerfTargets) -> Vec<Scope> {
    let Some(pmu_cpus) = &encoding.cpus else { return targets.scopes.clone() };
    // A shared PMU counts all activity of its package or device, regardless of the requested tasks or CPUs.
    if encoding.class == Class::Shared {
        return pmu_cpus.iter().map(Scope::Cpu).collect();
    }
    let is_on_pmu = |scope: &Scope| scope.get_cpu().is_none_or(|cpu| pmu_cpus.contains(cpu));
    targets.scopes.iter().copied().filter(is_on_pmu).collect()
}

/// Adds `member` to `handle`. If the kernel refuses it, retries in user mode only, with the event's fallback encoding,
/// or without guests. `member` and `event` are updated to what succeeded, so that later scopes count the same.
fn add_with_fallback(
    handle: &mut CounterGroup,
    scope: Scope,
    member: &mut Member,
    event: &mut Event,
) -> io::Result<()> {
    let Err(error) = handle.add(&member.encoding.selector) else { return Ok(()) };
    let Kind::Perf(perf) = &event.kind else { return Err(error) };
    let flags = member.encoding.selector.flags;
    let is_clock = perf.accounting_event == Some(AccountingEvent::TaskClock);
    // Other software events would count less or nothing in user mode, and the kernel's accounting has them in full.
    let can_use_user_mode = !event.has_modes
        && !flags.exclude_kernel
        && scope.get_cpu().is_none()
        && (is_clock || member.encoding.class == Class::Core);
    let mut retry = member.clone();
    let mut suffix = "";
    match (Errno::from_io_error(&error), &perf.fallback) {
        (Some(Errno::ACCESS), _) if can_use_user_mode => {
            retry.encoding.selector.flags.exclude_kernel = true;
            retry.encoding.selector.flags.exclude_hypervisor = true;
            if !is_clock && !event.name.ends_with(":u") && !event.name.ends_with("/u") {
                suffix = if event.name.ends_with('/') { "u" } else { ":u" };
            }
        }
        (Some(Errno::NOENT), Some(fallback)) if fallback.pmu != member.encoding.pmu => {
            retry.encoding = fallback.clone()
        }
        // Apple's PMU cannot count guests, and requires `exclude_guest`.
        (Some(Errno::OPNOTSUPP), _) if !flags.exclude_guest && !flags.exclude_host => {
            retry.encoding.selector.flags.exclude_guest = true
        }
        _ => return Err(error),
    }
    add_with_fallback(handle, scope, &mut retry, event)?;
    *member = retry;
    if !suffix.is_empty() {
        event.name += suffix;
        event.change_flags(|flags| flags.exclude_kernel = true);
    }
    Ok(())
}

/// Adds the `slots` event to the empty `handle` if `member` needs it as its leader. Returns the added selector.
fn add_slots_leader(handle: &mut CounterGroup, scope: Scope, member: &Member, event: &Event) -> Option<Selector> {
    let mut leader = member.needs_slots_leader.then(|| member.clone())?;
    leader.encoding.selector.config = [SLOTS_CONFIG, 0, 0, 0, 0];
    add_with_fallback(handle, scope, &mut leader, &mut event.clone()).ok()?;
    Some(leader.encoding.selector)
}

fn explain_open_error(error: io::Error, scope: Scope, member: &Member) -> Unavailable {
    if denial::is_refusal(&error) {
        let is_own_user_mode = scope.get_cpu().is_none() && member.encoding.selector.flags.exclude_kernel;
        let perf_scope = if is_own_user_mode { PerfScope::OwnTasks } else { PerfScope::Everything };
        return denial::explain_perf_error(error, perf_scope);
    }
    let pmu = &member.encoding.pmu;
    Unavailable::from_reason(match Errno::from_io_error(&error) {
        Some(Errno::NOENT) => format!("the {pmu} PMU has no such event"),
        _ => format!("the {pmu} PMU refuses the event or its modifiers: {error}"),
    })
}
