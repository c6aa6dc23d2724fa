//! Turns what a source reports of a thread into a shared [`Task`], with the path of its cgroup.

use super::cgroups::{CgroupPaths, read_cgroup};
use super::info::TaskInfo;
use super::registry::ThreadRegistry;
use super::{namespace, procfs};
use crate::Root;
use crate::kernel::task::{parse_stat, parse_status_number};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use unhalted_model::{Nanos, Priority, Task};

/// Above this many entries, threads that did not run in the last interval are evicted.
const PRUNE_THRESHOLD: usize = 4_096;
/// Bounds the entries that forks add within one interval, however long it is.
const MAX_THREADS: usize = 200_000;
/// Nothing reports a change of cgroup, so procfs is read again when a thread has run this long since the last read...
const CGROUP_RUN_TIME_LIMIT: Nanos = Nanos::from_millis(10);
/// ...or after this long.
const CGROUP_TTL: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Entry {
    task: Arc<Task>,
    info: Option<TaskInfo>,
    /// When the cgroup was last read from procfs, and the thread's run time since then.
    cgroup_read: Option<(Instant, Nanos)>,
    last_used_interval: u64,
}

pub struct TaskCache {
    root: Root,
    /// Whether the root's `proc/` has the host's pids, which the probe and perf report.
    has_host_pids: bool,
    /// `None` if tasks are not tracked.
    cgroups: Option<CgroupPaths>,
    entries: FxHashMap<u32, Entry>,
    interval_index: u64,
}

impl TaskCache {
    pub fn new(root: &Root, tracks_tasks: bool) -> Self {
        Self {
            root: root.clone(),
            // Inside a namespace, a `proc/` of another namespace has been mounted from the host.
            has_host_pids: namespace::is_in_initial("pid") == namespace::shares_our_pids(root),
            cgroups: (tracks_tasks && root.is_live()).then(|| CgroupPaths::new(root)),
            entries: FxHashMap::default(),
            interval_index: 0,
        }
    }

    /// Returns the namespace that the probe must translate pids into, to match the root's `proc/`.
    pub fn get_pid_namespace(&self) -> Option<u32> {
        namespace::get_own_inode("pid").filter(|_| !self.has_host_pids)
    }

    pub fn has_cpu_hierarchy(&self) -> bool {
        self.cgroups.as_ref().is_some_and(CgroupPaths::has_cpu_hierarchy)
    }

    /// Returns whether `proc/` lists every task. Process 2 is kthreadd, which `hidepid` would hide.
    pub fn sees_every_task(&self) -> bool {
        self.has_host_pids && self.root.read_bytes("proc/2/stat").is_some()
    }

    /// Returns a registry for perf's records of all CPUs; `None` if tasks were not requested.
    pub fn create_registry(&self) -> Option<ThreadRegistry> {
        let root = self.has_host_pids.then(|| self.root.clone());
        self.cgroups.is_some().then(|| ThreadRegistry::new(root, &procfs::list_processes(&self.root)))
    }

    /// Returns the task for thread `tid`, which has just run for `run_time`. Without `info`, its last identity applies.
    pub fn resolve_task(&mut self, tid: u32, info: Option<&TaskInfo>, run_time: Nanos) -> Arc<Task> {
        let entry = self.entries.entry(tid).or_default();
        entry.last_used_interval = self.interval_index;
        let read_from_procfs = || self.has_host_pids.then(|| read_task_info(&self.root, tid)).flatten();
        let mut info = info.copied().or(entry.info).or_else(read_from_procfs).unwrap_or_default();
        match entry.info {
            Some(previous) if previous.is_same_process(&info) => complete_exiting_info(&mut info, &previous),
            Some(_) => *entry = Entry { last_used_interval: self.interval_index, ..Entry::default() },
            None => {}
        }
        let cgroup = match info.cgroups {
            Some(_) if entry.info == Some(info) && entry.task.cgroup.is_some() => return entry.task.clone(),
            Some(ids) => self.cgroups.as_mut().and_then(|paths| {
                paths.learn_from_thread(&self.root, if self.has_host_pids { tid } else { info.pid }, ids);
                paths.resolve_path(ids, self.interval_index)
            }),
            None if info.pid == 0 => None,
            None => entry.update_cgroup(&self.root, tid, run_time),
        };
        if entry.info != Some(info) || entry.task.cgroup != cgroup {
            entry.task = info.to_task(tid, cgroup).into();
            entry.info = Some(info);
        }
        entry.task.clone()
    }

    /// Returns the priority of thread `tid` as of its last [`Self::resolve_task`].
    pub fn get_priority(&self, tid: u32) -> Priority {
        self.entries.get(&tid).and_then(|entry| entry.info).unwrap_or_default().priority
    }

    /// Returns the path of the cgroup `id` in the hierarchy that has the `cpu` controller.
    pub fn resolve_quota_cgroup(&mut self, id: u32) -> Option<Arc<str>> {
        self.cgroups.as_mut()?.resolve_quota_path(id, self.interval_index)
    }

    /// Gives a new thread its parent's cgroup, since it may have exited before its own can be read.
    pub fn inherit_cgroup(&mut self, tid: u32, parent_tid: u32) {
        if self.cgroups.is_none() || self.entries.len() >= MAX_THREADS {
            return;
        }
        let parent = self.entries.entry(parent_tid).or_default();
        if parent.task.cgroup.is_none() {
            Arc::make_mut(&mut parent.task).cgroup = read_cgroup(&self.root, parent_tid, None);
        }
        let task = Task { cgroup: parent.task.cgroup.clone(), ..Task::default() }.into();
        self.entries.insert(tid, Entry { task, last_used_interval: self.interval_index, ..Entry::default() });
    }

    /// Returns one runnable thread for each CPU that has any. This reads every thread's `stat`.
    pub fn read_runnable_threads(&mut self) -> FxHashMap<u32, u32> {
        let mut tid_by_cpu = FxHashMap::default();
        for pid in procfs::list_processes(&self.root) {
            for tid in procfs::list_threads(&self.root, pid) {
                let text = procfs::read_thread_file(&self.root, pid, tid, "stat");
                if let Some(stat) = parse_stat(&text).filter(|stat| stat.is_runnable) {
                    self.resolve_task(tid, read_task_info(&self.root, tid).as_ref(), Nanos::ZERO);
                    tid_by_cpu.insert(stat.cpu, tid);
                }
            }
        }
        tid_by_cpu
    }

    pub fn end_interval(&mut self) {
        if self.entries.len() > PRUNE_THRESHOLD {
            self.entries.retain(|_, entry| entry.last_used_interval == self.interval_index);
        }
        self.interval_index += 1;
    }
}

impl Entry {
    /// Returns the thread's cgroup, from procfs if the last read has expired.
    fn update_cgroup(&mut self, root: &Root, tid: u32, run_time: Nanos) -> Option<Arc<str>> {
        if let Some((read_time, run_time_since)) = &mut self.cgroup_read {
            *run_time_since += run_time;
            if *run_time_since < CGROUP_RUN_TIME_LIMIT && read_time.elapsed() < CGROUP_TTL {
                return self.task.cgroup.clone();
            }
        }
        self.cgroup_read = Some((Instant::now(), Nanos::ZERO));
        read_cgroup(root, tid, self.task.cgroup.as_ref())
    }
}

/// An exiting thread can have lost its pid in a namespace, and its main thread. Takes those from `previous`.
fn complete_exiting_info(info: &mut TaskInfo, previous: &TaskInfo) {
    if info.pid == 0 {
        info.pid = previous.pid;
    }
    if info.process_start.is_none() && previous.process_start.is_some() {
        info.process_start = previous.process_start;
        info.process_name = previous.process_name;
    }
}

fn read_task_info(root: &Root, tid: u32) -> Option<TaskInfo> {
    let pid = parse_status_number(&root.read_bytes(&format!("proc/{tid}/status"))?, "Tgid:")? as u32;
    let read_stat = |tid| procfs::read_thread_file(root, pid, tid, "stat");
    procfs::identify_thread(pid, tid, &read_stat(pid), || read_stat(tid)).map(|(info, _)| info)
}
