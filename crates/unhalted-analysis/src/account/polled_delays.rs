//! Bounds how much other programs have delayed each thread, where only each thread's totals in a chunk are known.
//!
//! A thread can have waited for the other threads of its own program for as long as they ran, so only the rest of its
//! wait counts. That is limited to the time for which other programs ran, since a wakeup from idle counts as a wait too.
//! For example, each of four spinning threads that waits 78 ms while the other three run 75 ms was delayed by 3 ms.

use super::cpu_history::Share;
use super::programs::{Participant, Programs, TaskIds};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use unhalted_model::{Nanos, RunWaitTimes, TimeRange};

/// A program is named as the cause if it had this many tenths of all other programs' time on the CPU.
const MIN_CULPRIT_TENTHS: u64 = 8;

#[derive(Default)]
struct CpuTimes {
    /// Without interrupts.
    busy: Nanos,
    /// By the thread's index in the chunk.
    threads: BTreeMap<usize, (TaskIds, RunWaitTimes)>,
}

impl CpuTimes {
    fn sum_run_times(&self) -> Nanos {
        self.threads.values().map(|(_, times)| times.run).sum()
    }
}

#[derive(Default)]
pub struct PolledDelays {
    cpus: BTreeMap<u32, CpuTimes>,
    /// By program, the run time of threads that a coarse poll has summed. They can have run on any CPU.
    summed_times: FxHashMap<u32, Nanos>,
}

impl PolledDelays {
    pub fn add_busy_time(&mut self, cpu: u32, busy: Nanos) {
        self.cpus.entry(cpu).or_default().busy += busy;
    }

    pub fn add_times(&mut self, cpu: u32, thread_index: usize, ids: TaskIds, times: RunWaitTimes) {
        self.cpus.entry(cpu).or_default().threads.entry(thread_index).or_insert((ids, RunWaitTimes::default())).1 +=
            times;
    }

    pub fn add_summed_time(&mut self, ids: TaskIds, run_time: Nanos) {
        *self.summed_times.entry(ids.program).or_default() += run_time;
    }

    /// Adds the delays in `time`, on the CPUs that `is_selected` accepts, to `programs`.
    pub fn finish_chunk(&mut self, time: TimeRange, programs: &mut Programs, is_selected: impl Fn(u32) -> bool) {
        let Self { cpus, summed_times } = std::mem::take(self);
        // Busy time of no known task is that of hidden or short-lived processes, beyond the error of polling.
        let get_task_time = |cpu: &CpuTimes| cpu.sum_run_times().max(cpu.busy - Nanos(time.get_length().0 / 20));
        let machine_busy: Nanos = cpus.values().map(|cpu| cpu.busy - Nanos(time.get_length().0 / 20)).sum();
        let machine_time = machine_busy.max(cpus.values().map(CpuTimes::sum_run_times).sum());
        let mut machine_run_times = FxHashMap::<u32, Nanos>::default();
        for (ids, times) in cpus.values().flat_map(|cpu| cpu.threads.values()) {
            *machine_run_times.entry(ids.program).or_default() += times.run;
        }
        for (&cpu, cpu_times) in cpus.iter().filter(|(cpu, _)| is_selected(**cpu)) {
            // By program: its run time, and that of its busiest thread with its id.
            let mut run_times = FxHashMap::<u32, (Nanos, Nanos, Participant)>::default();
            for (ids, times) in cpu_times.threads.values() {
                let (sum, longest, busiest) =
                    run_times.entry(ids.program).or_insert((Nanos::ZERO, Nanos::ZERO, ids.participant));
                *sum += times.run;
                if times.run > *longest {
                    (*longest, *busiest) = (times.run, ids.participant);
                }
            }
            let mut ranked: Vec<_> = run_times.iter().collect();
            ranked.sort_unstable_by_key(|(program, (sum, ..))| std::cmp::Reverse((*sum, **program)));
            let task_time = get_task_time(cpu_times);
            for (ids, times) in cpu_times.threads.values() {
                let own_time = run_times[&ids.program].0 + summed_times.get(&ids.program).copied().unwrap_or_default();
                let other_time = (task_time - own_time).min(machine_time - machine_run_times[&ids.program]);
                let length = (times.wait - times.throttled - (own_time - times.run)).min(other_time);
                let other = ranked.iter().find(|(program, _)| **program != ids.program);
                let culprit = other
                    .filter(|(_, (sum, ..))| sum.multiply(10) >= (task_time - own_time).multiply(MIN_CULPRIT_TENTHS));
                if length > Nanos::ZERO {
                    let holder = culprit.map_or(Participant::UNKNOWN, |(_, (.., busiest))| *busiest);
                    programs.add_delay(*ids, cpu, &Share { holder, length, time });
                }
            }
        }
    }
}
