//! The time account by cgroup, one chunk at a time, for a server that has no recording to read.
//!
//! Waits are divided as for threads. Each part then counts for the waiting task's cgroup and for every ancestor, as a
//! delay by its own threads if that cgroup also contains the holder of the CPU. For example, if a task of `/pod/app`
//! waits 3 ms for one of `/pod/proxy`, `/pod/app` gets 3 ms of `other_cgroup`, and `/pod` gets 3 ms of `own_threads`.
//!
//! The kernel delivers a packet over loopback or veth in a softirq of the task that has sent it. That is the task's own
//! work, so its share of a CPU's interrupt time in the chunk is treated as if the task had been running.

use super::programs::Participant;
use super::waits::{MIN_DIVIDED_WAIT, WaitQueue};
use crate::bins::ClipRanges;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::Chunk;
use unhalted_model::cgroup::{is_within, iter_ancestors};
use unhalted_model::{CpuState, Nanos, RunWaitTimes, Segment, TaskIndex, TimeRange, Timestamp, TraceEvent};

/// A cgroup's index is reused after one to two of these without a task.
const EXPIRY_INTERVAL: Nanos = Nanos::from_millis(30_000);

/// The time of a cgroup's threads on a CPU, and waiting for one.
#[derive(Clone, Copy, Debug, Default)]
pub struct CgroupTimes {
    pub run: Nanos,
    /// Throttled by its own quota, or by that of an ancestor or a descendant.
    pub quota: Nanos,
    pub own_threads: Nanos,
    pub other_cgroup: Nanos,
    /// Interrupts, while its threads ran or waited, except those for packets that the running task had sent.
    pub irq: Nanos,
    /// Steal, likewise.
    pub steal: Nanos,
    /// Waits for a CPU that was waking from idle, or whose holder is unknown.
    pub unattributed: Nanos,
}

impl std::ops::AddAssign for CgroupTimes {
    fn add_assign(&mut self, other: Self) {
        self.run += other.run;
        self.quota += other.quota;
        self.own_threads += other.own_threads;
        self.other_cgroup += other.other_cgroup;
        self.irq += other.irq;
        self.steal += other.steal;
        self.unattributed += other.unattributed;
    }
}

/// What one chunk adds to a cgroup.
pub struct CgroupUpdate<'a> {
    pub path: &'a Arc<str>,
    /// For the threads that are directly in it.
    pub direct: CgroupTimes,
    /// For those and the threads of its descendants.
    pub total: CgroupTimes,
}

#[derive(Default)]
struct Node {
    path: Arc<str>,
    parent: Option<u32>,
    /// The end of the last chunk that had a task in it or below it.
    last_seen_time: Timestamp,
    direct: CgroupTimes,
    total: CgroupTimes,
    /// The direct threads' whole wait, and the part of that with a known holder.
    wait: Nanos,
    attributed_wait: Nanos,
}

#[derive(Default)]
struct CgroupTree {
    nodes: Vec<Node>,
    indices: FxHashMap<Arc<str>, u32>,
    free_indices: Vec<u32>,
    /// The nodes that the current chunk has tasks in or below.
    current: Vec<u32>,
    /// By the waiting and the holding cgroup, where those differ.
    delays: FxHashMap<(u32, u32), Nanos>,
}

impl CgroupTree {
    /// Returns the index of `path`, and makes it and its ancestors current for the chunk that ends at `now`.
    fn intern(&mut self, path: &str, now: Timestamp) -> u32 {
        let index = match self.indices.get(path) {
            Some(index) => *index,
            None => self.insert(path, now),
        };
        let mut next = Some(index);
        while let Some(ancestor) = next.filter(|index| self.nodes[*index as usize].last_seen_time != now) {
            self.nodes[ancestor as usize].last_seen_time = now;
            self.current.push(ancestor);
            next = self.nodes[ancestor as usize].parent;
        }
        index
    }

    fn insert(&mut self, path: &str, now: Timestamp) -> u32 {
        let parent = iter_ancestors(path).nth(1).map(|parent| self.intern(parent, now));
        let index = self.free_indices.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() as u32 - 1
        });
        let path = Arc::<str>::from(path);
        self.indices.insert(path.clone(), index);
        self.nodes[index as usize] = Node { path, parent, ..Node::default() };
        index
    }

    #[inline]
    fn add_share(&mut self, waiter: u32, holder: Participant, length: Nanos) {
        let node = &mut self.nodes[waiter as usize];
        match holder.to_group() {
            Some(holder) if holder == waiter => node.direct.own_threads += length,
            Some(holder) => *self.delays.entry((waiter, holder)).or_default() += length,
            None if holder == Participant::INTERRUPTS => node.direct.irq += length,
            None if holder == Participant::HYPERVISOR => node.direct.steal += length,
            None => return,
        }
        node.attributed_wait += length;
    }

    fn visit_ancestors(&mut self, index: u32, mut visit: impl FnMut(&mut Node)) {
        let mut next = Some(index);
        while let Some(index) = next {
            visit(&mut self.nodes[index as usize]);
            next = self.nodes[index as usize].parent;
        }
    }

    fn sum_totals(&mut self) {
        for position in 0..self.current.len() {
            let index = self.current[position];
            let node = &mut self.nodes[index as usize];
            let wait = std::mem::take(&mut node.wait);
            node.direct.unattributed = wait - node.direct.quota - std::mem::take(&mut node.attributed_wait);
            let direct = node.direct;
            self.visit_ancestors(index, |node| node.total += direct);
        }
        let mut delays = std::mem::take(&mut self.delays);
        for ((waiter, holder), length) in delays.drain() {
            let holder_path = self.nodes[holder as usize].path.clone();
            let add_delay = |times: &mut CgroupTimes, path: &str| match is_within(&holder_path, path) {
                true => times.own_threads += length,
                false => times.other_cgroup += length,
            };
            let node = &mut self.nodes[waiter as usize];
            add_delay(&mut node.direct, &node.path);
            self.visit_ancestors(waiter, |node| add_delay(&mut node.total, &node.path));
        }
        self.delays = delays;
    }

    fn remove_older_than(&mut self, time: Timestamp) {
        let is_expired = |_: &Arc<str>, index: &mut u32| self.nodes[*index as usize].last_seen_time < time;
        self.free_indices.extend(self.indices.extract_if(is_expired).map(|(_, index)| index));
    }
}

/// Pass each chunk to [`Self::start_chunk`], its events to [`Self::handle_event`], and then call [`Self::finish_chunk`].
#[derive(Default)]
pub struct CgroupAccount {
    tree: CgroupTree,
    /// By task index; `None` if its cgroup is unknown.
    task_cgroups: Vec<Option<u32>>,
    waits: WaitQueue,
    /// By CPU, the chunk's interrupt time for sent packets, and all its interrupt time.
    interrupt_times: FxHashMap<u32, (Nanos, Nanos)>,
    chunk_time: TimeRange,
    last_expiry_time: Timestamp,
}

impl CgroupAccount {
    pub fn start_chunk(&mut self, chunk: &Chunk) {
        self.chunk_time = chunk.get_time();
        let now = self.chunk_time.end;
        if now - self.last_expiry_time >= EXPIRY_INTERVAL {
            self.tree.remove_older_than(std::mem::replace(&mut self.last_expiry_time, now));
        }
        self.interrupt_times.clear();
        for interrupt in chunk.iter_interrupt_times() {
            let (sender_time, total_time) = self.interrupt_times.entry(interrupt.cpu).or_default();
            *sender_time += if interrupt.is_for_sender { interrupt.time } else { Nanos::ZERO };
            *total_time += interrupt.time;
        }
        self.task_cgroups.clear();
        self.task_cgroups
            .extend(chunk.get_tasks().iter().map(|task| Some(self.tree.intern(task.cgroup.as_ref()?, now))));
    }

    pub fn handle_event(&mut self, event: &TraceEvent) {
        self.waits.handle_event(event);
        event.visit_task_times(self.chunk_time, |task, _, times| self.add_times(task, times));
        let TraceEvent::Segments { cpu, segments, .. } = *event else { return };
        match self.interrupt_times.get(&cpu) {
            Some(&(sender_time, total_time)) if sender_time > Nanos::ZERO => {
                let remove_sender_time = |segment: &Segment| Segment {
                    irq: segment.irq.scale_by_ratio(total_time - sender_time, total_time),
                    ..*segment
                };
                self.handle_segments(cpu, &Vec::from_iter(segments.iter().map(remove_sender_time)));
            }
            _ => self.handle_segments(cpu, segments),
        }
    }

    #[inline]
    fn add_times(&mut self, task: TaskIndex, times: RunWaitTimes) {
        if let Some(index) = self.task_cgroups[task.to_usize()] {
            let node = &mut self.tree.nodes[index as usize];
            node.direct.run += times.run;
            node.direct.quota += times.throttled;
            node.wait += times.wait;
        }
    }

    fn handle_segments(&mut self, cpu: u32, segments: &[Segment]) {
        let clip = ClipRanges { range: self.chunk_time, wait_range: TimeRange::new(Timestamp(0), self.chunk_time.end) };
        let get_holder = |segment: &Segment| match segment.state {
            CpuState::Task(task) => {
                self.task_cgroups[task.to_usize()].map_or(Participant::UNKNOWN, Participant::from_group)
            }
            _ => Participant::UNKNOWN,
        };
        let mut previous_holder = self.waits.get_last_holder(cpu);
        self.waits.add_holders(cpu, segments, get_holder);
        for segment in segments {
            let holder = get_holder(segment);
            if let (CpuState::Task(task), Some(index)) = (segment.state, holder.to_group()) {
                let times = &mut self.tree.nodes[index as usize].direct;
                times.irq += segment.irq;
                times.steal += segment.steal;
                if segment.wait >= MIN_DIVIDED_WAIT {
                    self.waits.add_wait(task, None, cpu, segment, None, clip);
                } else if segment.wait > Nanos::ZERO {
                    self.tree.add_share(index, previous_holder, segment.wait);
                }
            }
            previous_holder = holder;
        }
    }

    /// Returns an update for each cgroup that the chunk has a task in or below.
    pub fn finish_chunk(&mut self) -> Vec<CgroupUpdate<'_>> {
        self.waits.finish_chunk(
            |_, _, _, _| {},
            |task, _, share| {
                if let Some(index) = self.task_cgroups[task.to_usize()] {
                    self.tree.add_share(index, share.holder, share.length);
                }
            },
        );
        self.tree.sum_totals();
        let CgroupTree { nodes, current, .. } = &mut self.tree;
        let take_times = |index: &u32| {
            let node = &mut nodes[*index as usize];
            (std::mem::take(&mut node.direct), std::mem::take(&mut node.total))
        };
        let times: Vec<_> = current.iter().map(take_times).collect();
        let updates = current.drain(..).zip(times);
        updates
            .map(|(index, (direct, total))| CgroupUpdate { path: &nodes[index as usize].path, direct, total })
            .collect()
    }
}
