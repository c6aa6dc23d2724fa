//! One thread's running sums, and how they become its times by state.

use super::profile::Profile;
use super::programs::TaskIds;
use super::spans::{Coverage, Lifetime, ThreadState, ThreadTimes};
use super::stalls::SleepPattern;
use unhalted_model::{Capabilities, Nanos, RunWaitTimes};

#[derive(Default)]
pub struct ThreadSums {
    /// Of its latest identity; `None` until it has had any time.
    pub ids: Option<TaskIds>,
    pub times: RunWaitTimes,
    pub irq: Nanos,
    pub steal: Nanos,
    pub has_steal: bool,
    /// Whether another recording of its host accounts for it. Only set for state totals.
    pub is_claimed: bool,
    /// The time after preemptions, in a recording whose waits are polled.
    preempted: Nanos,
    sleeping: Nanos,
    blocked: Nanos,
    pub pattern: SleepPattern,
    /// Only a selected thread has one.
    pub profile: Option<Box<Profile>>,
}

impl ThreadSums {
    #[inline]
    pub fn add_sleep(&mut self, state: ThreadState, length: Nanos) {
        match state {
            ThreadState::Runnable => self.preempted += length,
            ThreadState::Sleeping => self.sleeping += length,
            ThreadState::Blocked => self.blocked += length,
            _ => {}
        }
    }

    /// Returns its times in the accounted range, with the sleep after its last segment.
    pub fn finish_times(
        &mut self,
        lifetime: &Lifetime,
        coverage: &Coverage,
        capabilities: &Capabilities,
    ) -> ThreadTimes {
        if let Some((state, sleep)) = lifetime.get_final_sleep(coverage) {
            self.add_sleep(state, sleep.get_length());
        }
        self.get_times(lifetime.get_range(coverage.range).get_length(), capabilities)
    }

    pub fn has_time(&self) -> bool {
        !self.times.is_zero() || self.preempted + self.sleeping + self.blocked > Nanos::ZERO
    }

    pub fn get_times(&self, lifetime: Nanos, capabilities: &Capabilities) -> ThreadTimes {
        let RunWaitTimes { run, wait, throttled } = self.times;
        // Without wakeups, a sleep lasts until the thread runs. The polled wait that preemptions leave is its end.
        let wakeup_wait = if capabilities.has_timed_waits { Nanos::ZERO } else { wait - self.preempted };
        let mut times = ThreadTimes {
            lifetime,
            run,
            irq: capabilities.has_timed_interrupts.then_some(self.irq),
            steal: self.has_steal.then_some(self.steal),
            runnable: capabilities.has_waits.then_some(wait - throttled),
            throttled: capabilities.has_throttled_waits.then_some(throttled.min(wait)),
            sleeping: (capabilities.has_states && self.sleeping + self.preempted > Nanos::ZERO
                || capabilities.has_wakeups)
                .then_some(self.sleeping - wakeup_wait),
            blocked: capabilities.has_wakeups.then_some(self.blocked),
            unknown: Nanos::ZERO,
        };
        times.fill_lifetime();
        times
    }
}
