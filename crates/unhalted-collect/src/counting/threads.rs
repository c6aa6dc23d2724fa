//! Reads the kernel's accounting of single threads.
//!
//! A thread's totals vanish when it exits, so they are polled. The time between the last poll and the first failed one
//! lowers the coverage, and is not extrapolated.

use super::accounting::get_fault_count;
use super::counts::{CounterReading, ScalingMode, scale_count};
use super::poller;
use super::tree::{SchedCounters, combine_rusage};
use crate::Root;
use crate::events::AccountingEvent;
use crate::kernel::task::{parse_process, parse_stat};
use crate::tasks::{namespace, procfs};
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use unhalted_model::{Nanos, Unavailable};
use unhalted_sys::process::Rusage;

/// Returns the tids of process `pid`, in no particular order.
pub fn list_process_threads(pid: u32) -> Vec<u32> {
    procfs::list_threads(&Root::default(), pid)
}

/// Returns the tids of all threads that procfs shows, in no particular order.
pub fn list_all_threads() -> Vec<u32> {
    procfs::list_processes(&Root::default()).into_iter().flat_map(list_process_threads).collect()
}

/// Returns the name of thread `tid`; `None` if it does not exist or is exiting.
pub fn read_thread_name(tid: u32) -> Option<String> {
    let text = procfs::read_thread_file(&Root::default(), tid, tid, "stat");
    parse_stat(&text).filter(|stat| !stat.is_exiting).map(|stat| String::from_utf8_lossy(stat.name).into_owned())
}

struct ThreadTotals {
    usage: Rusage,
    sched: SchedCounters,
    /// The start time, which tells the thread from a later one with its tid.
    start: Option<Nanos>,
    is_exiting: bool,
    last_poll: Instant,
    /// `Some` once the thread is gone: the time in which it may have run unobserved.
    unobserved: Option<Nanos>,
}

impl ThreadTotals {
    fn new() -> Self {
        Self {
            usage: Rusage::default(),
            sched: SchedCounters::default(),
            start: None,
            is_exiting: false,
            last_poll: Instant::now(),
            unobserved: None,
        }
    }

    /// Updates the totals. Returns `None` if thread `tid` is gone.
    fn poll(&mut self, root: &Root, tid: u32, with_migrations: bool) -> Option<()> {
        let text = procfs::read_thread_file(root, tid, tid, "stat");
        let stat = parse_process(&text).filter(|stat| *self.start.get_or_insert(stat.start) == stat.start)?;
        // After the state, so that an exiting thread's counters are final.
        self.sched = SchedCounters::read(root, &format!("proc/{tid}/task/{tid}"), with_migrations)?;
        let run_ns = self.sched.schedstat.run_ns;
        let system_ns = scale_count(run_ns, stat.system.0, (stat.user + stat.system).0);
        let usage = Rusage {
            user_ns: run_ns - system_ns,
            system_ns,
            minor_faults: stat.minor_faults - stat.children_minor_faults,
            major_faults: stat.major_faults - stat.children_major_faults,
            switches: self.sched.schedstat.switch_count,
        };
        // The ratio of ticks varies, and totals must not decrease.
        self.usage = combine_rusage(self.usage, usage, u64::max);
        self.is_exiting = parse_stat(&text)?.is_exiting;
        self.last_poll = Instant::now();
        Some(())
    }

    fn get_value(&self, kind: AccountingEvent) -> Option<u64> {
        Some(match kind {
            AccountingEvent::TaskClock => self.sched.schedstat.run_ns,
            AccountingEvent::UserTime => self.usage.user_ns,
            AccountingEvent::SystemTime => self.usage.system_ns,
            AccountingEvent::Switches => self.usage.switches,
            AccountingEvent::Migrations => self.sched.migration_count,
            AccountingEvent::Wait => self.sched.schedstat.wait_ns,
            AccountingEvent::Faults | AccountingEvent::MinorFaults | AccountingEvent::MajorFaults => {
                get_fault_count(&self.usage, kind)
            }
            AccountingEvent::Throttled => return None,
        })
    }
}

struct Threads {
    root: Root,
    totals_by_tid: BTreeMap<u32, ThreadTotals>,
    with_migrations: bool,
}

#[derive(Clone)]
pub struct SharedThreads(Arc<Mutex<Threads>>);

impl SharedThreads {
    pub fn new(tids: &[u32]) -> Self {
        let totals_by_tid = tids.iter().map(|tid| (*tid, ThreadTotals::new())).collect();
        Self(Arc::new(Mutex::new(Threads { root: Root::default(), totals_by_tid, with_migrations: false })))
    }

    fn lock(&self) -> MutexGuard<'_, Threads> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Includes `kind` in the polls, or returns the reason that it cannot be read.
    pub fn add_event(&self, kind: AccountingEvent) -> Result<(), Unavailable> {
        let mut threads = self.lock();
        let with_migrations = kind == AccountingEvent::Migrations;
        let is_readable = |tid: &u32| ThreadTotals::new().poll(&threads.root, *tid, with_migrations).is_some();
        if ThreadTotals::new().get_value(kind).is_none() {
            return Err(Unavailable::from_reason("the kernel does not account this event for single threads"));
        }
        if !namespace::shares_our_pids(&threads.root) || !threads.totals_by_tid.keys().any(is_readable) {
            return Err(Unavailable::from_reason("/proc does not report the event for these threads"));
        }
        threads.with_migrations |= with_migrations;
        Ok(())
    }

    pub fn poll(&self) {
        let Threads { root, totals_by_tid, with_migrations } = &mut *self.lock();
        for (tid, totals) in totals_by_tid.iter_mut().filter(|(_, totals)| totals.unobserved.is_none()) {
            if totals.poll(root, *tid, *with_migrations).is_none() {
                let is_final = totals.is_exiting || totals.start.is_none();
                totals.unobserved = Some(if is_final { Nanos::ZERO } else { totals.last_poll.elapsed().into() });
            }
        }
    }

    /// Polls the threads on a new thread until the result is dropped.
    pub fn spawn_poller(&self) -> Sender<()> {
        let threads = self.clone();
        let start = Instant::now();
        poller::spawn_poller(move || {
            threads.poll();
            poller::get_default_interval(start.elapsed())
        })
    }

    /// Returns the sum of the threads' run times.
    pub fn read_run_time_ns(&self) -> u64 {
        self.poll();
        self.lock().totals_by_tid.values().map(|totals| totals.sched.schedstat.run_ns).sum()
    }

    /// Appends each thread's totals of `events` to `readings`. `clock_ns` is the time for which the set has run.
    pub fn read(&self, events: &[(usize, AccountingEvent)], clock_ns: u64, readings: &mut Vec<CounterReading>) {
        self.poll();
        for (tid, totals) in &self.lock().totals_by_tid {
            for &(event, kind) in events {
                readings.extend(totals.get_value(kind).map(|raw_count| CounterReading {
                    tid: NonZeroU32::new(*tid),
                    running_ns: clock_ns.saturating_sub(totals.unobserved.unwrap_or_default().0),
                    scaling_mode: ScalingMode::Partial,
                    ..CounterReading::from_exact_count(event, None, raw_count, clock_ns)
                }));
            }
        }
    }
}
