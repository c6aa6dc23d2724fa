//! Keeps each thread's longest sleeps, follows their wakers back to an origin, and tells which were unusual.
//!
//! If the waker had itself slept through most of the stall, it only passed a wakeup on, so its own waker is next in the
//! chain. The chain ends at an interrupt, or at a thread that was active meanwhile.

use super::programs::TaskIds;
use super::spans::ThreadState;
use crate::consumer_table::Consumer;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;
use unhalted_model::{Nanos, TimeRange, Timestamp, Waker};

pub const MIN_STALL: Nanos = Nanos::from_millis(20);
/// A sleep of this length can be a link in a chain.
pub const MIN_LINK_SLEEP: Nanos = Nanos(MIN_STALL.0 / 2);
pub const MAX_STALL_COUNT: usize = 64;
const MAX_CHAIN_LENGTH: usize = 8;
const MAX_WAKER_COUNT: usize = 16;
/// A thread needs this many ordinary sleeps to show what is usual for it.
const MIN_USUAL_COUNT: u64 = 20;
/// A thread that sleeps in a function with one of these in its name is waiting for work.
const IDLE_CHANNELS: [&str; 14] = [
    "poll",
    "select",
    "io_cqring",
    "accept",
    "do_wait",
    "sigsuspend",
    "sigtimedwait",
    "pause",
    "nanosleep",
    "tty",
    "wait_woken",
    "inotify",
    "vfork",
    "kernel_clone",
];

/// A thread that woke another.
#[derive(Clone, Copy, Debug)]
pub struct WakerThread {
    pub tid: u32,
    pub(crate) ids: TaskIds,
}

impl WakerThread {
    /// Returns its index in [`Report::consumers`](crate::Report::consumers).
    pub fn get_consumer(&self) -> u32 {
        self.ids.consumer
    }
}

#[derive(Clone, Debug)]
pub struct Sleep {
    pub time: TimeRange,
    pub state: ThreadState,
    pub wait_channel: Option<Arc<str>>,
    pub waker: Option<Waker<WakerThread>>,
}

/// A long sleep that was not a timed one.
#[derive(Clone, Debug)]
pub struct Stall {
    pub sleep: Sleep,
    /// The sleep of its waker, then that of the waker's waker, and so on.
    pub chain: Vec<Sleep>,
    pub(crate) waker_key: WakerKey,
    /// Whether its waker is another process of the same program, as the holder of a database's lock is.
    pub(crate) is_woken_by_peer: bool,
}

impl Stall {
    /// Returns its own sleep, and then those of the chain.
    pub fn iter_sleeps(&self) -> impl Iterator<Item = &Sleep> {
        std::iter::once(&self.sleep).chain(&self.chain)
    }

    /// Describes its chain, as in `ended by a (pid 7), which had slept 2s in pipe_read until woken by a timer`.
    pub fn describe_chain(&self, consumers: &[Consumer]) -> String {
        let describe_waker = |sleep: &Sleep| match &sleep.waker {
            Some(Waker::Task(thread)) => {
                let consumer = &consumers[thread.ids.consumer as usize];
                let is_unnamed_thread = consumer.thread.is_none() && consumer.pid.is_some_and(|pid| pid != thread.tid);
                if is_unnamed_thread { format!("thread {} of {consumer}", thread.tid) } else { consumer.to_string() }
            }
            Some(Waker::Timer) => "a timer".into(),
            Some(Waker::Interrupt(name)) => format!("the interrupt {name}"),
            None => "something unknown".into(),
        };
        let mut text = format!("ended by {}", describe_waker(&self.sleep));
        for sleep in &self.chain {
            let channel = sleep.wait_channel.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
            text += &format!(
                ", which had slept {}{channel} until woken by {}",
                sleep.time.get_length(),
                describe_waker(sleep)
            );
        }
        text
    }
}

/// Distinguishes wakers as far as that shows a change in what a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakerKey {
    Timer,
    Interrupt,
    /// Of the same process, by tid.
    Thread(u32),
    Program(u32),
}

/// The recent long sleeps of all threads, by tid.
#[derive(Default)]
pub struct RecentSleeps(FxHashMap<u32, Vec<Sleep>>);

impl RecentSleeps {
    pub fn add(&mut self, tid: u32, sleep: Sleep) {
        self.0.entry(tid).or_default().push(sleep);
    }

    pub fn remove_before(&mut self, time: Timestamp) {
        self.0.retain(|_, sleeps| {
            sleeps.retain(|sleep| sleep.time.end >= time);
            !sleeps.is_empty()
        });
    }

    pub fn find_chain(&self, stall: &Sleep) -> Vec<Sleep> {
        let find_next = |link: &&Sleep| {
            let sleeps = self.0.get(&link.waker.as_ref()?.get_task()?.tid)?;
            let covers_stall =
                |sleep: &&Sleep| sleep.time.intersect(stall.time).get_length().multiply(2) >= stall.time.get_length();
            sleeps.iter().filter(|sleep| sleep.time.end <= link.time.end).find(covers_stall)
        };
        std::iter::successors(Some(stall), find_next).skip(1).take(MAX_CHAIN_LENGTH).cloned().collect()
    }
}

/// How one thread sleeps.
#[derive(Default)]
pub struct SleepPattern {
    /// From its first wakeup to its last.
    active_time: Option<TimeRange>,
    wakeup_count: u64,
    waker_counts: Vec<(WakerKey, u64)>,
    stall_count: u64,
    stall_time: Nanos,
    /// The longest.
    pub stalls: Vec<Stall>,
}

impl SleepPattern {
    #[inline]
    pub fn add_wakeup_time(&mut self, time: Timestamp) {
        let active = self.active_time.get_or_insert(TimeRange::new(time, time));
        *active = TimeRange::new(active.start.min(time), active.end.max(time));
    }

    pub fn add_wakeups(&mut self, waker: WakerKey, count: u64) {
        self.wakeup_count += count;
        if let Some((_, sum)) = self.waker_counts.iter_mut().find(|(key, _)| *key == waker) {
            *sum += count;
        } else if self.waker_counts.len() < MAX_WAKER_COUNT {
            self.waker_counts.push((waker, count));
        }
    }

    pub fn add_stall(&mut self, stall: Stall) {
        self.stall_count += 1;
        self.stall_time += stall.sleep.time.get_length();
        let get_key = |stall: &Stall| Reverse(stall.sleep.time.get_length());
        self.stalls.insert(self.stalls.partition_point(|other| get_key(other) <= get_key(&stall)), stall);
        self.stalls.truncate(MAX_STALL_COUNT);
    }

    /// Returns the stalls that interrupted a steady activity, and the usual time between two wakeups if there is one.
    /// `run` is the thread's run time.
    pub fn select_unusual(&self, run: Nanos) -> (Vec<Stall>, Option<Nanos>) {
        let active = self.active_time.unwrap_or_default();
        let usual_time = active.get_length() - self.stall_time;
        let usual_count = self.wakeup_count.saturating_sub(self.stall_count);
        let interval = (usual_count >= MIN_USUAL_COUNT).then(|| Nanos(usual_time.0 / usual_count));
        let is_unusual = |stall: &&Stall| {
            let Sleep { time, state, wait_channel, .. } = &stall.sleep;
            let is_idle_channel =
                wait_channel.as_ref().map(|name| IDLE_CHANNELS.iter().any(|part| name.contains(part)));
            let is_long = interval.is_some_and(|interval| time.get_length() >= interval.multiply(10));
            if *state == ThreadState::Blocked {
                let is_busy =
                    run >= MIN_STALL && run.multiply(5) >= usual_time && time.get_length() >= MIN_STALL.multiply(5);
                return is_idle_channel != Some(true) && (is_long || is_busy);
            }
            // A pause in the requests ends with a wakeup from the usual source of work.
            let waker_count =
                self.waker_counts.iter().find(|(key, _)| *key == stall.waker_key).map(|(_, count)| *count);
            let is_rare_waker = waker_count.is_some_and(|count| count * 4 <= self.wakeup_count);
            let is_between_activity = active.start + MIN_STALL <= time.start && time.end + MIN_STALL <= active.end;
            let is_mostly_idle = self.stall_time.multiply(3) > active.get_length().multiply(2);
            is_long
                && is_rare_waker
                && is_between_activity
                && !is_mostly_idle
                && (is_idle_channel == Some(false) || stall.is_woken_by_peer)
        };
        (self.stalls.iter().filter(is_unusual).cloned().collect(), interval)
    }
}
