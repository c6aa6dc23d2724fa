//! Sums by program, and how much each program has delayed and woken each other one.
//!
//! A program is the threads that have one process name, cgroup and priority, and that all belong to the command or all do
//! not. So the workers of a server are one program, and so are the successive runs of a periodic job.

use super::cpu_history::Share;
use crate::consumer_table::Consumer;
use crate::episodes::Episode;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;
use unhalted_model::{CpuSet, Nanos, Priority, TimeRange};

/// When there are twice this many pairs, only this many are kept.
const MAX_PAIR_COUNT: usize = 5_000;
const MAX_EPISODE_COUNT: usize = 200;
const MAX_EPISODE_PAUSE: Nanos = Nanos::from_millis(8);
const MAX_CONSUMER_COUNT: usize = 8;
/// A delay of this length is more than the scheduler's fair turn for one other task.
const MIN_LONG_DELAY: Nanos = Nanos::from_millis(5);
/// A thread that is this much nicer than another has asked to run only when that one does not.
const BACKGROUND_NICE: i8 = 10;

/// What can have a CPU: the threads of one consumer that have one priority, or one of the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Participant(u32);

impl Participant {
    pub const UNKNOWN: Self = Self(0);
    pub const IDLE: Self = Self(1);
    pub const INTERRUPTS: Self = Self(2);
    pub const HYPERVISOR: Self = Self(3);
    const FIRST_TASK: u32 = 4;

    /// Returns the participant for the group of tasks that has `index` in an account's own table.
    pub fn from_group(index: u32) -> Self {
        Self(Self::FIRST_TASK + index)
    }

    /// Reverses [`Self::from_group`]. Returns `None` for the constants.
    #[inline]
    pub fn to_group(self) -> Option<u32> {
        self.0.checked_sub(Self::FIRST_TASK)
    }

    #[inline]
    pub fn to_usize(self) -> usize {
        self.0 as usize
    }
}

/// The indices that a task has in the tables of a report.
#[derive(Clone, Copy, Debug)]
pub struct TaskIds {
    pub participant: Participant,
    pub consumer: u32,
    pub program: u32,
}

#[derive(Default)]
pub struct Program {
    pub name: Arc<str>,
    pub cgroup: Option<Arc<str>>,
    pub priority: Priority,
    pub in_command: bool,
    pub is_recorder: bool,
    pub run: Nanos,
    /// The sum of the squares of its share of a CPU in each chunk, weighted by the chunk's nanoseconds.
    pub squared_load_ns: f64,
    pub runnable: Nanos,
    pub wakeup_count: u64,
    /// The wakeups that it has sent to, or received from, other programs and devices.
    pub exchange_count: u64,
}

impl Program {
    /// Whether its priority says that it is meant to wait for a task with `other_nice`.
    pub fn yields_to(&self, other_nice: i8) -> bool {
        self.priority.nice >= BACKGROUND_NICE && self.priority.nice.saturating_sub(other_nice) >= BACKGROUND_NICE
    }

    /// Whether its delays can matter to a user.
    pub fn can_be_victim(&self) -> bool {
        !self.priority.is_kernel_thread && !self.is_recorder
    }
}

/// The consumers with the most time, up to a limit.
#[derive(Clone, Default)]
pub struct TopConsumers(pub Vec<(u32, Nanos)>);

impl TopConsumers {
    pub fn add(&mut self, consumer: u32, time: Nanos) {
        if let Some((_, sum)) = self.0.iter_mut().find(|(other, _)| *other == consumer) {
            *sum += time;
        } else if self.0.len() < MAX_CONSUMER_COUNT {
            self.0.push((consumer, time));
        } else if let Some(smallest) = self.0.iter_mut().min_by_key(|(_, sum)| *sum).filter(|(_, sum)| *sum < time) {
            *smallest = (consumer, time);
        }
    }
}

/// How one program was delayed by another.
#[derive(Default)]
pub struct Delay {
    pub total: Nanos,
    /// The part of `total` in long waits.
    pub long_total: Nanos,
    pub wait_count: u64,
    pub worst: Option<Episode>,
    pub time: TimeRange,
    /// The first episodes.
    pub episodes: Vec<Episode>,
    pub cpus: CpuSet,
    pub victims: TopConsumers,
    pub culprits: TopConsumers,
}

impl Delay {
    fn add(&mut self, part: Episode) {
        self.time = match self.worst {
            Some(_) => TimeRange::new(self.time.start.min(part.time.start), self.time.end.max(part.time.end)),
            None => part.time,
        };
        self.total += part.cost;
        self.wait_count += 1;
        if part.cost >= MIN_LONG_DELAY {
            self.long_total += part.cost;
        }
        if self.worst.is_none_or(|worst| worst.cost < part.cost) {
            self.worst = Some(part);
        }
        if !self.cpus.contains(part.cpu) {
            self.cpus = self.cpus.iter().chain([part.cpu]).collect();
        }
        let has_capacity = self.episodes.len() < MAX_EPISODE_COUNT;
        match self.episodes.last_mut().filter(|last| part.time.start <= last.time.end + MAX_EPISODE_PAUSE) {
            Some(last) => {
                last.time = TimeRange::new(last.time.start.min(part.time.start), last.time.end.max(part.time.end));
                last.cost += part.cost;
            }
            None if has_capacity => self.episodes.push(part),
            None => {}
        }
    }
}

/// The process name, the cgroup, the nice value, and whether it is in the command.
type ProgramKey = (Arc<str>, Option<Arc<str>>, i8, bool);

#[derive(Default)]
pub struct Programs {
    pub list: Vec<Program>,
    /// By victim and culprit. The culprit is `None` if the recording does not show it.
    pub delays: FxHashMap<(u32, Option<u32>), Delay>,
    /// The wakeups between two programs, by the lower index and the higher.
    wakeup_counts: FxHashMap<(u32, u32), u64>,
    indices: FxHashMap<ProgramKey, u32>,
    participants: Vec<TaskIds>,
    participant_indices: FxHashMap<(u32, i8), u32>,
}

impl Programs {
    /// Returns the ids of a task of `consumer`, which has `consumer_index`. All ranks of a job are one program, although
    /// only one is the command of a recording, so `is_rank` leaves that out of the key.
    pub fn intern(&mut self, consumer_index: u32, consumer: &Consumer, priority: Priority, is_rank: bool) -> TaskIds {
        let index = *self.participant_indices.entry((consumer_index, priority.nice)).or_insert_with(|| {
            let key = (consumer.name.clone(), consumer.cgroup.clone(), priority.nice, consumer.in_command && !is_rank);
            let program = *self.indices.entry(key).or_insert_with_key(|(name, cgroup, ..)| {
                self.list.push(Program { name: name.clone(), cgroup: cgroup.clone(), priority, ..Program::default() });
                self.list.len() as u32 - 1
            });
            self.list[program as usize].in_command |= consumer.in_command;
            let index = self.participants.len() as u32;
            self.participants.push(TaskIds {
                participant: Participant(Participant::FIRST_TASK + index),
                consumer: consumer_index,
                program,
            });
            index
        });
        self.participants[index as usize]
    }

    /// Returns `None` unless `participant` is a task.
    #[inline]
    pub fn get_ids(&self, participant: Participant) -> Option<TaskIds> {
        Some(self.participants[participant.0.checked_sub(Participant::FIRST_TASK)? as usize])
    }

    pub fn get(&self, program: u32) -> &Program {
        &self.list[program as usize]
    }

    pub fn is_kernel_thread(&self, name: &str) -> bool {
        self.list.iter().any(|program| program.priority.is_kernel_thread && &*program.name == name)
    }

    /// Whether all threads of `consumer` have a priority at which they are meant to wait.
    pub fn is_background(&self, consumer: u32) -> bool {
        let mut nices = (Priority::REAL_TIME_NICE..=Priority::IDLE_NICE)
            .filter(|nice| self.participant_indices.contains_key(&(consumer, *nice)));
        nices.next().is_some_and(|lowest| lowest >= BACKGROUND_NICE)
    }

    /// Adds the `share` that a task had of a wait of `victim` for `cpu`, or that an unknown task had.
    pub fn add_delay(&mut self, victim: TaskIds, cpu: u32, share: &Share) {
        let culprit = self.get_ids(share.holder);
        if culprit.is_some_and(|culprit| culprit.program == victim.program) {
            return;
        }
        let delay = self.delays.entry((victim.program, culprit.map(|culprit| culprit.program))).or_default();
        delay.add(Episode { cpu, time: share.time, cost: share.length });
        delay.victims.add(victim.consumer, share.length);
        if let Some(culprit) = culprit {
            delay.culprits.add(culprit.consumer, share.length);
        }
    }

    pub fn add_wakeups(&mut self, first: u32, second: u32, count: u64) {
        if first != second {
            *self.wakeup_counts.entry((first.min(second), first.max(second))).or_default() += count;
            self.list[first as usize].exchange_count += count;
            self.list[second as usize].exchange_count += count;
        }
    }

    pub fn count_wakeups_between(&self, first: u32, second: u32) -> u64 {
        self.wakeup_counts.get(&(first.min(second), first.max(second))).copied().unwrap_or(0)
    }

    /// Drops the smallest pairs if there are too many.
    pub fn prune(&mut self) {
        retain_largest(&mut self.delays, |delay| delay.total.0);
        retain_largest(&mut self.wakeup_counts, |count| *count);
    }
}

fn retain_largest<K: Eq + std::hash::Hash, V>(map: &mut FxHashMap<K, V>, get_size: impl Fn(&V) -> u64) {
    if map.len() >= 2 * MAX_PAIR_COUNT {
        let mut entries: Vec<_> = map.drain().collect();
        entries.select_nth_unstable_by_key(MAX_PAIR_COUNT, |(_, value)| Reverse(get_size(value)));
        map.extend(entries.into_iter().take(MAX_PAIR_COUNT));
    }
}
