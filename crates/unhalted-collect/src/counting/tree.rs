//! Reads the kernel's accounting of a process and its descendants.
//!
//! CPU time and page faults pass to the parent when a process is reaped. So the tree's total is the sum over its live
//! members, plus the usage of exited members that no other member has reaped. Wait time and migrations are lost when
//! their thread exits, so they are polled and then scaled: if polling saw 800 ms of the tree's 1 s of run time, with 40
//! migrations, the estimate is 50.
//!
//! A parent that ignores SIGCHLD, or sets `SA_NOCLDWAIT`, receives nothing from its children. Their last polled values
//! are kept instead, and once such a parent is found, perf's task clock counts the run time.

use super::counts::scale_count;
use super::inherited_clock::InheritedClock;
use super::poller;
use crate::Root;
use crate::kernel::stat::STEP;
use crate::kernel::task::{ThreadSchedstat, parse_migration_count, parse_process, parse_schedstat};
use crate::tasks::change_detector::TaskChangeDetector;
use crate::tasks::info::TaskInfo;
use crate::tasks::namespace;
use crate::tasks::procfs::{self, SchedstatDelta};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use unhalted_model::Nanos;
use unhalted_sys::process::Rusage;

/// The scheduler's counters for a thread, which the kernel discards when the thread exits.
#[derive(Clone, Copy, Default)]
pub struct SchedCounters {
    pub schedstat: ThreadSchedstat,
    pub migration_count: u64,
}

impl SchedCounters {
    /// Reads the counters from a thread's `directory` in procfs. `migration_count` is 0 unless `with_migrations`.
    pub fn read(root: &Root, directory: &str, with_migrations: bool) -> Option<Self> {
        let read_file = |name| root.read_bytes(&format!("{directory}/{name}"));
        let schedstat = parse_schedstat(&read_file("schedstat")?)?;
        let migration_count = if with_migrations { parse_migration_count(&read_file("sched")?)? } else { 0 };
        Some(Self { schedstat, migration_count })
    }

    fn add_delta(&mut self, previous: &Self, current: &Self) {
        self.schedstat.run_ns += current.schedstat.run_ns.saturating_sub(previous.schedstat.run_ns);
        self.schedstat.wait_ns += current.schedstat.wait_ns.saturating_sub(previous.schedstat.wait_ns);
        self.schedstat.switch_count += current.schedstat.switch_count.saturating_sub(previous.schedstat.switch_count);
        self.migration_count += current.migration_count.saturating_sub(previous.migration_count);
    }
}

#[derive(Clone, Copy, Default)]
pub struct AccountingTotals {
    pub usage: Rusage,
    /// Whether `usage.switches` is complete. Only a parent that reaps its children receives them all.
    pub has_exact_switches: bool,
    pub polled: SchedCounters,
    /// The run time that polling could have observed, in nanoseconds. Unlike `usage`, it includes the time before the
    /// exec.
    pub pollable: u64,
    /// The part of the run time in `usage` whose page faults the kernel has discarded.
    pub discarded_ns: u64,
    /// An estimate of the run time that `usage` lacks altogether.
    pub unobserved_ns: u64,
}

pub fn get_run_time_ns(usage: &Rusage) -> u64 {
    usage.user_ns + usage.system_ns
}

pub fn combine_rusage(a: Rusage, b: Rusage, combine: fn(u64, u64) -> u64) -> Rusage {
    Rusage {
        user_ns: combine(a.user_ns, b.user_ns),
        system_ns: combine(a.system_ns, b.system_ns),
        minor_faults: combine(a.minor_faults, b.minor_faults),
        major_faults: combine(a.major_faults, b.major_faults),
        switches: combine(a.switches, b.switches),
    }
}

/// A thread's activity between two polls.
pub struct ThreadActivity {
    pub tid: u32,
    pub info: TaskInfo,
    /// The CPU that it last ran on.
    pub cpu: u32,
    pub run: Nanos,
    pub wait: Option<Nanos>,
}

/// A process of the tree.
#[derive(Default)]
struct Member {
    parent_pid: u32,
    /// Includes the children that it has reaped.
    usage: Rusage,
    /// The part of `usage` that is those children's run time.
    children_ns: u64,
    cpu_time: Nanos,
    start: Option<Nanos>,
    ignores_sigchld: bool,
    threads: FxHashMap<u32, SchedCounters>,
}

pub struct Tree {
    root: Root,
    /// `None` if procfs belongs to another PID namespace, and so cannot be used.
    change_detector: Option<TaskChangeDetector>,
    /// Sorted by pid, so that a parent is usually read before its child, and the child is not counted in both.
    members: BTreeMap<u32, Member>,
    unrelated_pids: FxHashSet<u32>,
    /// This process's pid, if it inherits the tree's orphans.
    subreaper_pid: Option<u32>,
    /// The usage of exited processes that no member has reaped.
    exited_usage: Rusage,
    /// The sum of every thread's changes between polls.
    polled: SchedCounters,
    /// Whether the tree has ever had more than one thread.
    has_forked: bool,
    /// Whether the kernel discards the usage of some member's children.
    discards_usage: bool,
    /// Opened once `discards_usage` is set. The inner `None` means that perf events are denied.
    inherited_clock: Option<Option<InheritedClock>>,
    /// The time between the last poll and the exit of each process whose usage was discarded, while no clock ran.
    unobserved_ns: u64,
    last_refresh: Instant,
    /// The highest totals that have been returned.
    max_usage: Rusage,
    pub with_migrations: bool,
    /// The usage of a command before its exec, which is subtracted; `None` until the command is released.
    pub pre_exec_cpu_time: Option<Rusage>,
    /// Whether the command has exited and been reaped.
    pub has_ended: bool,
    /// `Some` if a recorder consumes them.
    pub activities: Option<Vec<ThreadActivity>>,
}

#[derive(Clone)]
pub struct SharedTree(Arc<Mutex<Tree>>);

impl SharedTree {
    /// Creates the tree of `pids`. `subreaper_pid` is this process's pid if the tree is a command that it started.
    pub fn new(pids: &[u32], subreaper_pid: Option<u32>) -> Self {
        let root = Root::default();
        Self(Arc::new(Mutex::new(Tree {
            change_detector: namespace::shares_our_pids(&root).then(|| TaskChangeDetector::new(&root)),
            root,
            members: pids.iter().map(|pid| (*pid, Member::default())).collect(),
            unrelated_pids: FxHashSet::default(),
            subreaper_pid,
            exited_usage: Rusage::default(),
            polled: SchedCounters::default(),
            has_forked: false,
            discards_usage: false,
            inherited_clock: None,
            unobserved_ns: 0,
            last_refresh: Instant::now(),
            max_usage: Rusage::default(),
            with_migrations: false,
            pre_exec_cpu_time: subreaper_pid.is_none().then(Rusage::default),
            has_ended: false,
            activities: None,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Tree> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Polls the tree on a new thread until the result is dropped.
    pub fn spawn_poller(&self) -> Sender<()> {
        let tree = self.clone();
        let start = Instant::now();
        poller::spawn_poller(move || {
            let mut tree = tree.lock();
            tree.refresh();
            tree.get_poll_interval(start.elapsed())
        })
    }
}

impl Tree {
    /// Marks every existing process outside the tree as unrelated, including this process's children.
    pub fn exclude_existing_processes(&mut self) {
        self.unrelated_pids =
            procfs::list_processes(&self.root).into_iter().filter(|pid| !self.members.contains_key(pid)).collect();
    }

    /// Returns the delay until the next poll, which grows from 10 ms with the time `elapsed` since polling began.
    fn get_poll_interval(&self, elapsed: Duration) -> Duration {
        let min_interval = Duration::from(STEP);
        if matches!(self.inherited_clock, Some(None)) {
            // Usage is being discarded and perf events are denied, so only polling can observe it.
            min_interval
        } else if self.subreaper_pid.is_some() && !self.has_forked {
            // A command's only thread is read when it exits, so polling can be rare.
            elapsed.clamp(min_interval, Duration::from_secs(1))
        } else {
            poller::get_default_interval(elapsed)
        }
    }

    /// Returns whether process `pid` is a member.
    pub fn has(&self, pid: u32) -> bool {
        self.members.contains_key(&pid)
    }

    /// Polls the tree, and returns the tids of all its threads.
    pub fn refresh_threads(&mut self) -> Vec<u32> {
        self.refresh();
        self.list_threads()
    }

    pub fn list_processes(&self) -> Vec<u32> {
        self.members.keys().copied().collect()
    }

    fn list_threads(&self) -> Vec<u32> {
        self.members.keys().flat_map(|&pid| procfs::list_threads(&self.root, pid)).collect()
    }

    pub fn refresh(&mut self) {
        self.poll_members();
        if self.discards_usage && self.inherited_clock.is_none() && !self.has_ended {
            let mut clock = InheritedClock::open(&self.list_threads());
            // Opening the first perf event can take many milliseconds.
            self.poll_members();
            if let Some(clock) = &mut clock {
                clock.set_time(get_run_time_ns(&self.sum_usage()));
            }
            self.inherited_clock = Some(clock);
        }
    }

    fn poll_members(&mut self) {
        let Some(change_detector) = &mut self.change_detector else { return };
        if change_detector.has_changed() {
            self.discover_descendants();
        }
        let previous_children_ns: BTreeMap<_, _> =
            self.members.iter().map(|(pid, member)| (*pid, member.children_ns)).collect();
        let exited: Vec<_> =
            previous_children_ns.keys().copied().filter(|pid| self.poll_process(*pid).is_none()).collect();
        self.remove_exited(&exited, &previous_children_ns);
        self.last_refresh = Instant::now();
    }

    /// Removes the `exited` members, and keeps the usage of those that no other member has received.
    fn remove_exited(&mut self, exited: &[u32], previous_children_ns: &BTreeMap<u32, u64>) {
        let exited: BTreeMap<_, _> = exited.iter().filter_map(|pid| self.members.remove_entry(pid)).collect();
        let mut usage_by_ancestor = BTreeMap::<u32, Rusage>::new();
        for member in exited.values() {
            let ancestors = std::iter::successors(Some(member.parent_pid), |pid| Some(exited.get(pid)?.parent_pid));
            // Reused pids can form a cycle.
            let ancestor = ancestors.take(exited.len() + 1).last().unwrap_or(member.parent_pid);
            let sum = usage_by_ancestor.entry(ancestor).or_default();
            *sum = combine_rusage(*sum, member.usage, u64::saturating_add);
        }
        for (pid, usage) in usage_by_ancestor {
            // The parent may have reaped them since it was polled.
            let is_received = match self.poll_process(pid).and(self.members.get(&pid)) {
                Some(parent) => {
                    let received_ns = parent.children_ns.saturating_sub(previous_children_ns[&pid]);
                    // User and system time are each rounded down to a step.
                    let is_received = !parent.ignores_sigchld && received_ns + 2 * STEP.0 >= get_run_time_ns(&usage);
                    if !is_received && !matches!(self.inherited_clock, Some(Some(_))) {
                        self.unobserved_ns += Nanos::from(self.last_refresh.elapsed()).0;
                    }
                    self.discards_usage |= !is_received;
                    is_received
                }
                // If this process is the subreaper, it or a member has reaped them.
                None => self.subreaper_pid.is_some(),
            };
            if !is_received {
                self.exited_usage = combine_rusage(self.exited_usage, usage, u64::saturating_add);
            }
        }
    }

    fn discover_descendants(&mut self) {
        let live_pids: FxHashSet<_> = procfs::list_processes(&self.root).into_iter().collect();
        self.unrelated_pids.retain(|pid| live_pids.contains(pid));
        let mut children = FxHashMap::<u32, Vec<u32>>::default();
        for pid in live_pids.into_iter().filter(|pid| !self.members.contains_key(pid)) {
            if self.unrelated_pids.insert(pid)
                && let Some(stat) = self.root.read_bytes(&format!("proc/{pid}/stat")).as_deref().and_then(parse_process)
            {
                children.entry(stat.parent_pid).or_default().push(pid);
            }
        }
        let mut parents: Vec<_> = self.members.keys().copied().chain(self.subreaper_pid).collect();
        while let Some(parent) = parents.pop() {
            for pid in children.remove(&parent).unwrap_or_default() {
                self.unrelated_pids.remove(&pid);
                self.members.insert(pid, Member { parent_pid: parent, ..Member::default() });
                self.has_forked = true;
                parents.push(pid);
            }
        }
    }

    /// Updates the usage of member `pid`. Returns `None` if it has exited.
    fn poll_process(&mut self, pid: u32) -> Option<()> {
        let member = self.members.get_mut(&pid)?;
        let cpu_time = Nanos::from(unhalted_sys::read_process_cpu_time(pid)?);
        let stat = parse_process(&self.root.read_bytes(&format!("proc/{pid}/stat"))?)?;
        if *member.start.get_or_insert(stat.start) != stat.start {
            return None; // the pid has been reused
        }
        // The process's clock is exact. The tick counts only split it into user and system time.
        let system = cpu_time.scale_by_ratio(stat.system, stat.user + stat.system);
        member.parent_pid = stat.parent_pid;
        member.ignores_sigchld = stat.ignores_sigchld;
        member.children_ns = (stat.children_user + stat.children_system).0;
        member.usage = Rusage {
            user_ns: (cpu_time - system + stat.children_user).0,
            system_ns: (system + stat.children_system).0,
            minor_faults: stat.minor_faults,
            major_faults: stat.major_faults,
            switches: 0,
        };
        self.discards_usage |= stat.ignores_sigchld;
        self.has_forked |= stat.thread_count > 1;
        let process_delta = cpu_time - std::mem::replace(&mut member.cpu_time, cpu_time);
        if process_delta > Nanos::ZERO {
            let is_single_threaded = stat.thread_count == 1 && member.threads.len() <= 1;
            let tids = if is_single_threaded { vec![pid] } else { procfs::list_threads(&self.root, pid) };
            self.poll_threads(pid, &tids, process_delta);
        }
        Some(())
    }

    /// Polls the threads `tids` of process `pid`. `process_delta` is the increase of its CPU clock since their last
    /// poll.
    fn poll_threads(&mut self, pid: u32, tids: &[u32], process_delta: Nanos) {
        let Some(member) = self.members.get_mut(&pid) else { return };
        let previous_threads = std::mem::take(&mut member.threads);
        let read_stat = |tid| procfs::read_thread_file(&self.root, pid, tid, "stat");
        let leader_stat = if self.activities.is_some() { read_stat(pid) } else { Vec::new() };
        for &tid in tids {
            let directory = format!("proc/{pid}/task/{tid}");
            let Some(current) = SchedCounters::read(&self.root, &directory, self.with_migrations) else { continue };
            member.threads.insert(tid, current);
            let previous = previous_threads.get(&tid).copied().unwrap_or_default();
            let delta = SchedstatDelta::new(&previous.schedstat, &current.schedstat, Some(process_delta));
            if delta.is_same_thread() {
                self.polled.add_delta(&previous, &current);
            }
            if delta.run_time > Nanos::ZERO
                && let Some(activities) = &mut self.activities
                && let Some((info, cpu)) = procfs::identify_thread(pid, tid, &leader_stat, || read_stat(tid))
            {
                activities.push(ThreadActivity { tid, info, cpu, run: delta.run_time, wait: delta.wait_time });
            }
        }
    }

    /// Polls the exited child `pid` a last time, and then reaps it. Returns its wait status.
    pub fn reap(&mut self, pid: u32) -> std::io::Result<i32> {
        let is_member = !self.unrelated_pids.remove(&pid);
        if is_member && self.change_detector.is_some() {
            self.members.entry(pid).or_default();
            // Only a zombie still shows whether it has received its children's usage.
            if self.members.values().any(|member| member.parent_pid == pid) {
                self.poll_members();
            } else {
                self.poll_process(pid);
            }
        }
        let (status, usage) = unhalted_sys::process::reap(pid)?;
        if is_member {
            self.exited_usage = combine_rusage(self.exited_usage, usage, u64::saturating_add);
            self.members.remove(&pid);
        }
        Ok(status)
    }

    /// Removes all members. Call it when this process has no child left: any remaining member was reaped by another.
    pub fn clear_members(&mut self) {
        self.members.clear();
        self.change_detector = None;
        self.max_usage = Rusage::default();
    }

    fn sum_usage(&self) -> Rusage {
        self.members
            .values()
            .fold(self.exited_usage, |sum, member| combine_rusage(sum, member.usage, u64::saturating_add))
    }

    pub fn read_accounting(&mut self) -> AccountingTotals {
        let Some(pre_exec_cpu_time) = self.pre_exec_cpu_time else { return AccountingTotals::default() };
        self.refresh();
        let mut usage = self.sum_usage();
        let threads = self.members.values().flat_map(|member| member.threads.values());
        usage.switches += threads.map(|thread| thread.schedstat.switch_count).sum::<u64>();
        let discarded_ns = match &mut self.inherited_clock {
            Some(Some(clock)) => clock.read_time().saturating_sub(get_run_time_ns(&usage)),
            _ => 0,
        };
        let discarded_system_ns = scale_count(discarded_ns, usage.system_ns, get_run_time_ns(&usage));
        usage.system_ns += discarded_system_ns;
        usage.user_ns += discarded_ns - discarded_system_ns;
        // A child's time is rounded down to 10 ms when it passes to its parent, and totals must not decrease.
        self.max_usage = combine_rusage(self.max_usage, usage, u64::max);
        AccountingTotals {
            usage: combine_rusage(self.max_usage, pre_exec_cpu_time, u64::saturating_sub),
            has_exact_switches: self.has_ended && !self.discards_usage,
            polled: self.polled,
            pollable: get_run_time_ns(&self.max_usage),
            discarded_ns,
            unobserved_ns: self.unobserved_ns,
        }
    }
}
