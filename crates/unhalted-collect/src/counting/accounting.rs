//! The backend for software events from the kernel's accounting (getrusage and procfs), which needs no privileges.

use super::cgroup::explain_missing_for_cgroup;
use super::counts::{CounterReading, ScalingMode};
use super::threads::SharedThreads;
use super::tree::{AccountingTotals, SchedCounters, SharedTree};
use crate::events::AccountingEvent;
use crate::kernel::schedstat;
use crate::kernel::task::{parse_migration_count, parse_schedstat, parse_status_number};
use crate::root::CachedFile;
use crate::{ProcessQuotas, Root};
use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use unhalted_model::{CpuSet, Result, Unavailable};
use unhalted_sys::process::{Rusage, read_thread_rusage};

const OWN_SCHEDSTAT_PATH: &str = "proc/thread-self/schedstat";
const OWN_SCHED_PATH: &str = "proc/thread-self/sched";

pub enum AccountingTarget {
    /// The thread that adds the events and reads them.
    Thread,
    Tree(SharedTree),
    Threads(SharedThreads),
    /// The kernel's accounting is not used for cgroups.
    Cgroup,
    Cpus {
        cpus: CpuSet,
        /// Whether `cpus` are all online CPUs, so that system-wide totals apply to them.
        is_whole_machine: bool,
    },
}

pub struct AccountingReader {
    root: Root,
    target: AccountingTarget,
    /// Each event's index in its set, and its kind.
    events: Vec<(usize, AccountingEvent)>,
    /// Whether to keep using polled switches, which accrue evenly, even when the exact count is known at the end.
    by_interval: bool,
    files: Vec<(&'static str, CachedFile)>,
    quotas: Option<ProcessQuotas>,
    /// Dropping this stops the thread that polls tasks.
    poller: Option<Sender<()>>,
    /// The usage at the last read.
    pub last_usage: Rusage,
}

pub fn get_fault_count(usage: &Rusage, kind: AccountingEvent) -> u64 {
    match kind {
        AccountingEvent::MinorFaults => usage.minor_faults,
        AccountingEvent::MajorFaults => usage.major_faults,
        _ => usage.minor_faults + usage.major_faults,
    }
}

/// Returns the file that has the system-wide or per-CPU value of `kind`.
fn get_system_file(kind: AccountingEvent) -> Option<&'static str> {
    match kind {
        AccountingEvent::Switches => Some("proc/stat"),
        AccountingEvent::Faults | AccountingEvent::MinorFaults | AccountingEvent::MajorFaults => Some("proc/vmstat"),
        AccountingEvent::Wait => Some("proc/schedstat"),
        _ => None,
    }
}

impl AccountingReader {
    pub fn new(root: &Root, target: AccountingTarget, by_interval: bool) -> Self {
        Self {
            root: root.clone(),
            target,
            events: Vec::new(),
            by_interval,
            files: Vec::new(),
            quotas: None,
            poller: None,
            last_usage: Rusage::default(),
        }
    }

    /// Adds the event at index `event` of its set, or returns the reason that the kernel does not account `kind`.
    pub fn add_event(&mut self, event: usize, kind: AccountingEvent) -> Result<(), Unavailable> {
        match (&self.target, kind) {
            (AccountingTarget::Cgroup, _) => return Err(explain_missing_for_cgroup()),
            (AccountingTarget::Threads(threads), _) => threads.add_event(kind)?,
            (AccountingTarget::Cpus { .. }, AccountingEvent::TaskClock) => {}
            (AccountingTarget::Cpus { is_whole_machine, .. }, _) => {
                let is_per_cpu = kind == AccountingEvent::Wait;
                let Some(path) = get_system_file(kind).filter(|_| *is_whole_machine || is_per_cpu) else {
                    return Err(Unavailable::from_reason(
                        "the kernel does not account this event for the requested CPUs",
                    ));
                };
                if self.files.iter().all(|(open_path, _)| *open_path != path) {
                    match self.root.open_cached(path) {
                        Ok(file) if self.root.has(path) => self.files.push((path, file)),
                        _ => return Err(Unavailable::from_reason(format!("/{path} is missing"))),
                    }
                }
            }
            (target, AccountingEvent::Wait | AccountingEvent::Migrations) => {
                let with_migrations = kind == AccountingEvent::Migrations;
                let path = if with_migrations { OWN_SCHED_PATH } else { OWN_SCHEDSTAT_PATH };
                let root = Root::default();
                if SchedCounters::read(&root, "proc/thread-self", with_migrations).is_none() {
                    return Err(Unavailable::from_reason(format!("this kernel does not report the event in /{path}")));
                }
                match target {
                    AccountingTarget::Tree(tree) => tree.lock().with_migrations |= with_migrations,
                    _ => self.files.push((path, root.open_cached(path).map_err(Unavailable::from_reason)?)),
                }
            }
            (target, AccountingEvent::Throttled) => {
                let pids = match target {
                    AccountingTarget::Tree(tree) => tree.lock().list_processes(),
                    _ => vec![std::process::id()],
                };
                let reason = "the target is in no cgroup with a CPU quota at the start";
                self.quotas = Some(ProcessQuotas::find(&pids).ok_or_else(|| Unavailable::from_reason(reason))?);
            }
            _ => {}
        }
        self.events.push((event, kind));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    fn has_time_event(&self) -> bool {
        self.events.iter().any(|(_, kind)| {
            matches!(kind, AccountingEvent::TaskClock | AccountingEvent::UserTime | AccountingEvent::SystemTime)
        })
    }

    /// Returns whether an event is the run time of other tasks, which lags by up to a scheduler tick.
    pub fn has_tick_lag(&self) -> bool {
        matches!(self.target, AccountingTarget::Tree(_) | AccountingTarget::Threads(_)) && self.has_time_event()
    }

    pub fn set_enabled(&mut self, enabled: bool) {
        self.poller = match &self.target {
            _ if !enabled || self.events.is_empty() => None,
            AccountingTarget::Tree(tree) => Some(tree.spawn_poller()),
            AccountingTarget::Threads(threads) => Some(threads.spawn_poller()),
            _ => None,
        };
    }

    /// Appends the totals to `readings`. `clock_ns` is the time for which the set has run.
    pub fn read(&mut self, clock_ns: u64, readings: &mut Vec<CounterReading>) -> Result<()> {
        if self.events.is_empty() {
            return Ok(());
        }
        let (totals, enabled_ns) = match &self.target {
            AccountingTarget::Thread => (self.read_own_thread(clock_ns)?, clock_ns),
            AccountingTarget::Tree(tree) => {
                let mut totals = tree.lock().read_accounting();
                totals.has_exact_switches &= !self.by_interval;
                (totals, totals.usage.user_ns + totals.usage.system_ns + totals.unobserved_ns)
            }
            AccountingTarget::Threads(threads) => {
                threads.read(&self.events, clock_ns, readings);
                return Ok(());
            }
            AccountingTarget::Cpus { .. } | AccountingTarget::Cgroup => return self.read_cpus(clock_ns, readings),
        };
        self.last_usage = totals.usage;
        let throttled_ns = self.quotas.as_ref().and_then(ProcessQuotas::read_throttled_time).map(|time| time.0);
        for &(event, kind) in &self.events {
            readings.push(
                create_task_reading(event, kind, &totals, enabled_ns)
                    .unwrap_or_else(|| create_optional_reading(event, None, throttled_ns, clock_ns)),
            );
        }
        Ok(())
    }

    fn read_own_thread(&mut self, clock_ns: u64) -> Result<AccountingTotals> {
        let mut polled = SchedCounters::default();
        polled.schedstat.run_ns = clock_ns;
        for (path, file) in &mut self.files {
            match *path {
                OWN_SCHEDSTAT_PATH => {
                    polled.schedstat.wait_ns = parse_schedstat(file.read()?).unwrap_or_default().wait_ns
                }
                _ => polled.migration_count = parse_migration_count(file.read()?).unwrap_or(0),
            }
        }
        let usage = read_thread_rusage(self.has_time_event());
        Ok(AccountingTotals {
            usage,
            has_exact_switches: true,
            polled,
            pollable: clock_ns,
            ..AccountingTotals::default()
        })
    }

    fn read_cpus(&mut self, clock_ns: u64, readings: &mut Vec<CounterReading>) -> Result<()> {
        let AccountingTarget::Cpus { cpus, .. } = &self.target else { return Ok(()) };
        let mut texts = Vec::new();
        for (path, file) in &mut self.files {
            texts.push((*path, file.read()?));
        }
        for &(event, kind) in &self.events {
            let text = texts.iter().find(|(path, _)| Some(*path) == get_system_file(kind));
            let text = text.map_or(&[][..], |(_, text)| text);
            let parse_line = |key| parse_status_number(text, key);
            let mut push_reading =
                |cpu, raw_count| readings.push(create_optional_reading(event, cpu, raw_count, clock_ns));
            match kind {
                AccountingEvent::TaskClock => {
                    for cpu in cpus.iter() {
                        push_reading(Some(cpu), Some(clock_ns));
                    }
                }
                AccountingEvent::Wait => {
                    let wait_ns_by_cpu: BTreeMap<_, _> = schedstat::parse_waits(text).collect();
                    for cpu in cpus.iter() {
                        push_reading(Some(cpu), wait_ns_by_cpu.get(&cpu).copied());
                    }
                }
                AccountingEvent::Switches => push_reading(None, parse_line("ctxt ")),
                AccountingEvent::MajorFaults => push_reading(None, parse_line("pgmajfault ")),
                AccountingEvent::MinorFaults => {
                    let fault_counts = parse_line("pgfault ").zip(parse_line("pgmajfault "));
                    push_reading(None, fault_counts.map(|(total, major)| total.saturating_sub(major)));
                }
                _ => push_reading(None, parse_line("pgfault ")),
            }
        }
        Ok(())
    }
}

/// A missing value gets a unique `loss_count`, so that the intervals on both sides of it are gaps.
fn create_optional_reading(event: usize, cpu: Option<u32>, raw_count: Option<u64>, clock_ns: u64) -> CounterReading {
    CounterReading {
        loss_count: if raw_count.is_some() { 0 } else { clock_ns + 1 },
        ..CounterReading::from_exact_count(event, cpu, raw_count.unwrap_or(0), clock_ns)
    }
}

/// Creates the reading of `kind` from the `totals` of a thread or a process tree; `None` for a cgroup's throttling.
fn create_task_reading(
    event: usize,
    kind: AccountingEvent,
    totals: &AccountingTotals,
    enabled_ns: u64,
) -> Option<CounterReading> {
    let AccountingTotals { usage, polled, unobserved_ns, .. } = totals;
    // Usage that the kernel has discarded lowers the coverage, and is not extrapolated.
    let from_usage = |raw_count, missing_ns: u64| {
        let mut reading = CounterReading::from_exact_count(event, None, raw_count, enabled_ns);
        if missing_ns > 0 {
            reading.running_ns = enabled_ns.saturating_sub(missing_ns);
            reading.scaling_mode = ScalingMode::Partial;
        }
        reading
    };
    // A polled value is extrapolated to the whole run time. The two times can differ by 0.5% without a missed thread.
    let from_polling = |raw_count| {
        let running_ns = polled.schedstat.run_ns;
        let enabled_ns = if running_ns >= totals.pollable / 200 * 199 { running_ns } else { totals.pollable };
        CounterReading { event, raw_count, enabled_ns, running_ns, ..CounterReading::default() }
    };
    Some(match kind {
        AccountingEvent::TaskClock => from_usage(usage.user_ns + usage.system_ns, *unobserved_ns),
        AccountingEvent::UserTime => from_usage(usage.user_ns, *unobserved_ns),
        AccountingEvent::SystemTime => from_usage(usage.system_ns, *unobserved_ns),
        AccountingEvent::Faults | AccountingEvent::MinorFaults | AccountingEvent::MajorFaults => {
            from_usage(get_fault_count(usage, kind), totals.discarded_ns + unobserved_ns)
        }
        AccountingEvent::Switches if totals.has_exact_switches => from_usage(usage.switches, *unobserved_ns),
        AccountingEvent::Switches => from_polling(polled.schedstat.switch_count),
        AccountingEvent::Migrations => from_polling(polled.migration_count),
        AccountingEvent::Wait => from_polling(polled.schedstat.wait_ns),
        AccountingEvent::Throttled => return None,
    })
}
