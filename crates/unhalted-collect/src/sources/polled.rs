//! The sources that read a file once an interval: `idle-clock`, `cpuacct`, `schedstat` and `ticks`.
//!
//! One of them always runs. Under `bpf` and `perf` it says which CPUs are online, and covers what they cannot.

use crate::Root;
use crate::kernel;
use crate::kernel::schedstat::{self, RunTime};
use crate::kernel::stat::{self, Ticks};
use crate::root::CachedFile;
use crate::sources::run_time::{IdleInterrupts, RunTimeCounter, subtract_steal};
use crate::sources::ticks::{self, ElapsedBounds, TickCounter};
use rustix::time::{ClockId, clock_getres};
use std::collections::BTreeMap;
use std::ops::Range;
use unhalted_model::{CpuSet, Machine, Nanos, Result, Source, Unavailable, Usage};
use unhalted_sys::monotonic_ns;

/// Over a shorter span, counters with a resolution of 10 ms are unusable. It is half of the finest interval, to allow
/// for a late reading.
pub const SHORTEST_SPAN: Nanos = Nanos::from_millis(45);

/// Returns the time between the kernel's timer ticks.
pub fn get_tick_length() -> Nanos {
    Nanos(clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64)
}

/// One CPU's interval.
#[derive(Clone, Copy)]
pub struct Reading {
    pub span: Nanos,
    /// Whether the CPU was online at both ends.
    pub is_online: bool,
    pub ticks: Option<Ticks>,
    pub is_idle_clock_valid: bool,
    pub usage: Option<Usage>,
}

impl Reading {
    /// Creates the reading of a CPU for which the files have no data.
    pub fn create_unknown(span: Nanos) -> Self {
        Self { span, is_online: true, ticks: None, is_idle_clock_valid: false, usage: None }
    }
}

#[derive(Default)]
struct CpuProcState {
    /// The current reading, between parsing and use. The outer `None` is a CPU with no line.
    line: Option<Option<Ticks>>,
    run_time: Option<RunTime>,
    was_online: bool,
    ticks: TickCounter,
    run_times: RunTimeCounter,
    idle_interrupts: IdleInterrupts,
}

pub struct PolledSource {
    pub source: Source,
    stat: CachedFile,
    run_times: Option<CachedFile>,
    possible: CpuSet,
    cpu_states: BTreeMap<u32, CpuProcState>,
    is_idle_clock_valid: bool,
    reports_steal: bool,
    has_skipped_read: bool,
    tick_length: Nanos,
    /// From the start to the end of the last read, on the monotonic clock.
    read_time: Range<u64>,
}

impl PolledSource {
    pub fn open(source: Source, root: &Root, machine: &Machine) -> Result<Self, Unavailable> {
        if machine.stat_cpus.is_empty() {
            let problem = root
                .open_cached("proc/stat")
                .map_or_else(|error| error.to_string(), |_| "/proc/stat lists no CPU".into());
            return Err(Unavailable::from_reason(problem)
                .with_cure("mount /proc without subset=pid, and allow reading /proc/stat"));
        }
        if source != Source::Ticks && !machine.stat_matches_sysfs {
            return Err(Unavailable::from_reason("/proc/stat and sysfs list different CPUs, as under lxcfs")
                .with_cure("mount the host's /proc and /sys in a directory, and name it with --root"));
        }
        let idle_clock = check_idle_clock(root, machine);
        let is_idle_clock_valid = idle_clock.is_ok();
        let run_times = match source {
            Source::IdleClock => idle_clock.map(|()| None)?,
            Source::Cpuacct => Some(open_cpuacct(root, &machine.topology.possible)?),
            Source::Schedstat => Some(open_schedstat(root)?),
            _ => None,
        };
        Ok(Self {
            source,
            stat: root.open_cached("proc/stat").map_err(Unavailable::from_reason)?,
            run_times,
            possible: machine.topology.possible.clone(),
            cpu_states: BTreeMap::new(),
            is_idle_clock_valid,
            reports_steal: machine.identity.reports_steal,
            has_skipped_read: false,
            tick_length: get_tick_length(),
            read_time: 0..0,
        })
    }

    /// Whether `/proc/stat` is all zeros, as in gVisor and other sandboxes.
    pub fn is_all_zero(&mut self) -> bool {
        let is_zero = |(_, ticks): (u32, Option<Ticks>)| ticks.is_none_or(|ticks| ticks.get_total() == Nanos::ZERO);
        self.stat.read().is_ok_and(|text| stat::parse(text).all(is_zero))
    }

    /// Reads the files, `span` after the last call. Returns every CPU that has ever had a line, sorted.
    pub fn read(&mut self, span: Nanos) -> Result<Vec<(u32, Reading)>> {
        // After a skipped read, the files' change covers more than this interval.
        let is_span_usable = !std::mem::take(&mut self.has_skipped_read) && span >= SHORTEST_SPAN;
        let read_start = monotonic_ns();
        for (cpu, ticks) in stat::parse(self.stat.read()?) {
            self.reports_steal |= ticks.is_some_and(|ticks| ticks.has_steal());
            self.cpu_states.entry(cpu).or_default().line = Some(ticks);
        }
        if let Some(file) = &mut self.run_times {
            let run_times: Vec<_> = match self.source {
                Source::Cpuacct => parse_cpuacct(file.read()?, &self.possible).collect(),
                _ => schedstat::parse(file.read()?).collect(),
            };
            for (cpu, run_time) in run_times {
                if let Some(state) = self.cpu_states.get_mut(&cpu) {
                    state.run_time = Some(run_time);
                }
            }
        }
        let previous = std::mem::replace(&mut self.read_time, read_start..monotonic_ns());
        let elapsed =
            ElapsedBounds { min: Nanos(read_start - previous.end), max: Nanos(self.read_time.end - previous.start) };
        let mut cpu_states = std::mem::take(&mut self.cpu_states);
        let readings = cpu_states
            .iter_mut()
            .map(|(cpu, state)| (*cpu, self.compute_reading(state, span, elapsed, is_span_usable)))
            .collect();
        self.cpu_states = cpu_states;
        Ok(readings)
    }

    /// Replaces [`Self::read`] if `span` is too short for the files' resolution.
    pub fn create_unknown_readings(&mut self, span: Nanos) -> Vec<(u32, Reading)> {
        self.has_skipped_read = true;
        self.cpu_states
            .iter()
            .map(|(cpu, state)| (*cpu, Reading { is_online: state.was_online, ..Reading::create_unknown(span) }))
            .collect()
    }

    fn compute_reading(
        &self,
        state: &mut CpuProcState,
        span: Nanos,
        elapsed: ElapsedBounds,
        is_span_usable: bool,
    ) -> Reading {
        let line = state.line.take();
        let is_online = std::mem::replace(&mut state.was_online, line.is_some()) && line.is_some();
        let change = state.run_times.update(state.run_time.take());
        let ticks = state.ticks.update(line.flatten(), elapsed).filter(|_| is_span_usable);
        let ticks = ticks.map(|ticks| Ticks { steal: ticks.steal.filter(|_| self.reports_steal), ..ticks });
        let usage = ticks.as_ref().and_then(|ticks| {
            let task = match self.source {
                Source::Cpuacct => {
                    let capacity = span - ticks.steal.unwrap_or_default();
                    state.run_times.correct_cpuacct(change?, ticks, capacity, elapsed.get_max_growth())?
                }
                Source::Schedstat => subtract_steal(
                    state.run_times.correct_schedstat(change?, ticks, self.tick_length, span, self.is_idle_clock_valid),
                    ticks,
                ),
                Source::IdleClock => return Some(ticks::from_idle_clock(ticks, span)),
                _ => return Some(ticks::from_bounded_ticks(ticks, span)),
            };
            let usage = state.idle_interrupts.complete_usage(task, span, ticks, self.is_idle_clock_valid);
            Some(usage.with_user(ticks::split_by_ticks(ticks, usage.in_tasks())))
        });
        Reading { span, is_online, ticks, is_idle_clock_valid: self.is_idle_clock_valid, usage }
    }
}

fn check_idle_clock(root: &Root, machine: &Machine) -> Result<(), Unavailable> {
    match machine.kernel.as_deref().and_then(kernel::parse_version) {
        None => return Err(Unavailable::from_reason("the kernel's version is unknown")),
        Some((major, minor)) if (major, minor) >= (7, 2) => {
            return Err(Unavailable::from_reason(format!(
                "Linux {major}.{minor} samples short idle periods; before 7.2 it timed them"
            )));
        }
        Some(_) => {}
    }
    if root.find_boot_option(&["nohz=off", "nohz=0", "nohz=n"]).is_some() {
        return Err(Unavailable::from_reason("the kernel was booted with nohz=off").with_cure("boot without it"));
    }
    // This sysctl exists only with CONFIG_NO_HZ_COMMON. Captures seldom include it.
    if root.is_live() && !root.has("proc/sys/kernel/timer_migration") {
        return Err(
            Unavailable::from_reason("the kernel is not tickless").with_cure("use one built with CONFIG_NO_HZ_IDLE")
        );
    }
    Ok(())
}

/// `cpuacct.usage_percpu` has one value for each possible CPU.
fn parse_cpuacct<'a>(text: &'a [u8], possible: &'a CpuSet) -> impl Iterator<Item = (u32, RunTime)> + 'a {
    possible
        .iter()
        .zip(kernel::parse_numbers(text))
        .filter_map(|(cpu, ns)| Some((cpu, RunTime { time: Nanos(ns?), slices: 0 })))
}

fn open_cpuacct(root: &Root, possible: &CpuSet) -> Result<CachedFile, Unavailable> {
    let directories = ["cpuacct", "cpu,cpuacct", "cpuacct,cpu"].map(|name| format!("sys/fs/cgroup/{name}"));
    let directory = directories.iter().find(|directory| root.has(&format!("{directory}/cpuacct.usage_percpu")));
    let directory = directory.ok_or_else(|| Unavailable::from_reason("no version 1 cpuacct cgroup is mounted"))?;
    // Only a hierarchy's true root has this file. A container's own cgroup would hide everyone else's work.
    if root.is_live() && !root.has(&format!("{directory}/release_agent")) {
        return Err(Unavailable::from_reason("the mounted cpuacct cgroup is a container's, not the host's root")
            .with_cure("mount the host's /proc and /sys in a directory, and name it with --root"));
    }
    let mut file = root.open_cached(&format!("{directory}/cpuacct.usage_percpu")).map_err(Unavailable::from_reason)?;
    if parse_cpuacct(file.read().map_err(Unavailable::from_reason)?, possible).count() < possible.len() {
        return Err(Unavailable::from_reason("cpuacct.usage_percpu lacks some CPUs"));
    }
    Ok(file)
}

fn open_schedstat(root: &Root) -> Result<CachedFile, Unavailable> {
    if !root.has("proc/schedstat") {
        return Err(Unavailable::from_reason("/proc/schedstat is missing")
            .with_cure("use a kernel built with CONFIG_SCHEDSTATS"));
    }
    let mut file = root.open_cached("proc/schedstat").map_err(Unavailable::from_reason)?;
    if !schedstat::parse(file.read().map_err(Unavailable::from_reason)?).any(|(_, run)| run.time > Nanos::ZERO) {
        return Err(Unavailable::from_reason("/proc/schedstat holds no run times"));
    }
    Ok(file)
}
