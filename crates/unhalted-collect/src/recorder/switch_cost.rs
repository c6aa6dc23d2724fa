//! Adds the cost of context switches to a command's own segments.
//!
//! The kernel charges a switch to the incoming thread, but writes perf's switch-in record only when the switch is
//! complete. A rank of an oversubscribed MPI job yields every 5 us, so the records alone miss 40% of its run time.
//! The difference between the kernel's run time and the traced one is therefore divided among the thread's segments,
//! and each starts that much earlier: 100 ms polled and 60 ms traced in 20,000 segments moves each start by 2 us.

use crate::recorder::command_switches::TracedTime;
use rustc_hash::FxHashMap;
use unhalted_model::{Nanos, Tid};

/// The most that is added to one segment, so that a difference with another cause cannot distort the timeline.
const MAX_SWITCH_COST: Nanos = Nanos(10_000);

#[derive(Default)]
struct UntracedRunTime {
    /// The polled minus the traced run time. It carries the skew between the two readings to the next chunk.
    difference_ns: i64,
    /// The segments of this chunk that have not been extended yet.
    segment_count: u64,
    is_polled: bool,
}

#[derive(Default)]
pub struct SwitchCosts(FxHashMap<Tid, UntracedRunTime>);

impl SwitchCosts {
    /// Adds one poll's run time of thread `tid`, and what its segments add up to over the same time.
    pub fn add_poll(&mut self, tid: Tid, polled_run: Nanos, traced: TracedTime) {
        let balance = self.0.entry(tid).or_default();
        balance.difference_ns += polled_run.0 as i64 - traced.run.0 as i64;
        balance.segment_count += traced.segment_count;
        balance.is_polled = true;
    }

    /// Returns how much earlier the next segment of thread `tid` starts, which is at most `gap`.
    pub fn take_cost(&mut self, tid: Tid, gap: Nanos) -> Nanos {
        let Some(balance) = self.0.get_mut(&tid).filter(|balance| balance.segment_count > 0) else {
            return Nanos::ZERO;
        };
        let cost = Nanos(balance.difference_ns.max(0) as u64 / balance.segment_count).min(gap).min(MAX_SWITCH_COST);
        balance.difference_ns -= cost.0 as i64;
        balance.segment_count -= 1;
        cost
    }

    /// Forgets the threads that did not run in the chunk.
    pub fn end_chunk(&mut self) {
        self.0.retain(|_, balance| {
            balance.segment_count = 0;
            std::mem::take(&mut balance.is_polled)
        });
    }
}
