//! Scenarios that were written after the findings were tuned against the table, without reading or running the
//! analysis. Their score estimates the accuracy on new loads only while no threshold is tuned against them.

use crate::scenario::Affinity::{AllCpus, OtherCpu};
use crate::scenario::Server::{Nginx, Postgres, Redis};
use crate::scenario::Traffic::{Light, Moderate, Saturating};
use crate::scenario::{Expectation, Process, QuotaSetting, Scenario, Target};
use crate::table::{FIFO, create_noise, expect_contention, expect_throttling};

pub fn list_scenarios() -> Vec<Scenario> {
    let groups = [list_fault_scenarios(), list_clean_scenarios()];
    groups.into_iter().flatten().collect()
}

fn list_fault_scenarios() -> Vec<Scenario> {
    const WORKER_NAMES: &[&str] = &["simulator", "compressor"];
    vec![
        // The noise preempts nginx for 20% of the time, and delays a request by up to 90 ms.
        Scenario::new("holdout-nginx-light-rr-90-in-450")
            .with_server(Nginx, Light)
            .with_process(create_noise(1, 90, 450).with_policy("chrt --rr 20"))
            .expect_finding(expect_contention(&["nginx"], None)),
        // During a burst, Redis gets about 10% of the CPU.
        Scenario::new("holdout-redis-3-threads-nice-350-in-1100-nobody")
            .with_server(Redis, Saturating)
            .with_process(create_noise(3, 350, 1_100).with_policy("nice -n -5"))
            .record_as_nobody()
            .expect_finding(expect_contention(&["redis-server"], None)),
        // The job gets about 71% of the CPU, so 2.7 s of work takes 3.8 s.
        Scenario::new("holdout-job-fifo-35-in-120")
            .with_process(create_noise(1, 35, 120).with_policy(FIFO))
            .with_target(Target::Command("exec taskset -c $LOADED_CPU ./job work 2700"))
            .expect_finding(expect_contention(&["job"], None)),
        Scenario::new("holdout-postgres-6-threads-260-in-750")
            .with_server(Postgres, Moderate)
            .with_process(create_noise(6, 260, 750))
            .expect_finding(expect_contention(&["postgres"], None)),
        Scenario::new("holdout-postgres-parent-quota-35-nobody")
            .with_server(Postgres, Saturating)
            .with_quota(QuotaSetting::Parent(35))
            .record_as_nobody()
            .expect_finding(expect_throttling(&["postgres"])),
        // The traffic needs about a third of the CPU, which is more than twice the quota.
        Scenario::new("holdout-nginx-moderate-quota-12")
            .with_server(Nginx, Moderate)
            .with_quota(QuotaSetting::Own(12))
            .expect_finding(expect_throttling(&["nginx"])),
        // Each process alone has more runnable threads than the machine has CPUs.
        Scenario::new("holdout-overload-9-threads-per-cpu-nobody")
            .with_process(Process::new(WORKER_NAMES[0], "spin $((5 * $(nproc)))").with_affinity(AllCpus))
            .with_process(Process::new(WORKER_NAMES[1], "spin $((4 * $(nproc)))").with_affinity(AllCpus))
            .record_as_nobody()
            .expect_finding(Expectation {
                kind: "overload",
                victims: WORKER_NAMES,
                other_culprits: WORKER_NAMES,
                ..Expectation::default()
            }),
        // The spinner runs on the holder's CPU at idle priority, and does not use the mutex.
        Scenario::new("holdout-mutex-550-in-1300-idle-spinner")
            .with_process(Process::new("waiter", "lock 3600000"))
            .with_process(Process::new("holder", "hold 550 1300").with_affinity(OtherCpu).defer_start())
            .with_process(Process::new("background", "spin 1").with_policy("chrt --idle 0").with_affinity(OtherCpu))
            .expect_finding(Expectation {
                kind: "blocked",
                victims: &["waiter"],
                culprit: Some("holder"),
                ..Expectation::default()
            }),
    ]
}

fn list_clean_scenarios() -> Vec<Scenario> {
    vec![
        // Redis uses a few percent of the CPU, so it never exhausts the quota.
        Scenario::new("holdout-clean-redis-light-quota-70").with_server(Redis, Light).with_quota(QuotaSetting::Own(70)),
        Scenario::new("holdout-clean-postgres-moderate-parent-quota-180")
            .with_server(Postgres, Moderate)
            .with_quota(QuotaSetting::Parent(180)),
        // The job has its own CPU, and the threads of the pool sleep on the other CPU.
        Scenario::new("holdout-clean-job-and-thread-pool")
            .with_process(Process::new("pool", "pool 12").with_affinity(OtherCpu))
            .with_target(Target::Command("exec taskset -c $LOADED_CPU ./job work 3300")),
        // No other process holds the mutex, and the solver has its own CPU.
        Scenario::new("holdout-clean-spinner-and-uncontended-mutex")
            .with_process(Process::new("solver", "spin 1"))
            .with_process(Process::new("waiter", "lock 3600000").with_affinity(OtherCpu)),
    ]
}
