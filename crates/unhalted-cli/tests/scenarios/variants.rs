//! More scenarios for the table, with other policies, lengths and victims. Their periods are not checked.

use crate::scenario::Affinity::{AllCpus, OtherCpu};
use crate::scenario::Server::{Nginx, Postgres, Redis};
use crate::scenario::Traffic::{Light, Moderate, Saturating};
use crate::scenario::{Expectation, Process, QuotaSetting, Scenario, Target};
use crate::table::{FIFO, IDLE, create_noise, expect_contention, expect_throttling};

pub fn list_scenarios() -> Vec<Scenario> {
    let groups =
        [list_contention_scenarios(), list_capacity_scenarios(), list_blocking_scenarios(), list_clean_scenarios()];
    groups.into_iter().flatten().collect()
}

fn create_spinner(name: &'static str) -> Process {
    Process::new(name, "spin 1")
}

fn list_contention_scenarios() -> Vec<Scenario> {
    vec![
        // At equal priority, either process could be called the victim. At nice -10, nginx gets 10% of the CPU.
        Scenario::new("nginx-nice-spinner")
            .with_server(Nginx, Saturating)
            .with_process(create_spinner("noise").with_policy("nice -n -10"))
            .expect_finding(expect_contention(&["nginx"], None)),
        // The job gets 25% of the CPU, so 1 s of work takes 4 s.
        Scenario::new("job-nice-spinner-nobody")
            .with_process(create_spinner("noise").with_policy("nice -n -5"))
            .with_target(Target::Command("exec taskset -c $LOADED_CPU ./job work 1000"))
            .record_as_nobody()
            .expect_finding(expect_contention(&["job"], None)),
        // No wait is long, but Redis loses 20% of its time.
        Scenario::new("redis-fifo-1-in-5")
            .with_server(Redis, Saturating)
            .with_process(create_noise(1, 1, 5).with_policy(FIFO))
            .expect_finding(expect_contention(&["redis-server"], None)),
        Scenario::new("postgres-rr-700-in-2500-nobody")
            .with_server(Postgres, Moderate)
            .with_process(create_noise(1, 700, 2_500).with_policy("chrt --rr 30").defer_start())
            .record_as_nobody()
            .expect_finding(expect_contention(&["postgres"], None)),
        // The noise occupies every CPU at once, so migration cannot help the victim.
        Scenario::new("unpinned-fifo-130-in-550")
            .with_process(create_spinner("solver").with_affinity(AllCpus))
            .with_process(Process::new("noise", "burst $(nproc) 130 550").with_policy(FIFO).with_affinity(AllCpus))
            .expect_finding(expect_contention(&["solver"], None)),
    ]
}

fn list_capacity_scenarios() -> Vec<Scenario> {
    const WORKER_NAMES: &[&str] = &["encoder", "indexer", "compiler"];
    let create_worker = |name| Process::new(name, "spin $(nproc)").with_affinity(AllCpus);
    vec![
        // Each process would fit the machine alone, and all are equal, so none is the single culprit.
        Scenario::new("overload-3-processes")
            .with_process(create_worker(WORKER_NAMES[0]))
            .with_process(create_worker(WORKER_NAMES[1]))
            .with_process(create_worker(WORKER_NAMES[2]))
            .expect_finding(Expectation {
                kind: "overload",
                victims: WORKER_NAMES,
                other_culprits: WORKER_NAMES,
                ..Expectation::default()
            }),
        Scenario::new("postgres-quota-65")
            .with_server(Postgres, Saturating)
            .with_quota(QuotaSetting::Own(65))
            .expect_finding(expect_throttling(&["postgres"])),
        // The quota exceeds one CPU, so only parallel threads can exhaust it.
        Scenario::new("2-threads-parent-quota-120-nobody")
            .with_quota(QuotaSetting::Parent(120))
            .with_process(Process::new("renderer", "spin 2").with_affinity(AllCpus).in_cgroup())
            .record_as_nobody()
            .expect_finding(expect_throttling(&["renderer"])),
    ]
}

fn list_blocking_scenarios() -> Vec<Scenario> {
    let create_mutex_scenario = |name, holder_arguments: &str| {
        Scenario::new(name)
            .with_process(Process::new("waiter", "lock 3600000"))
            .with_process(Process::new("holder", holder_arguments).with_affinity(OtherCpu).defer_start())
            .expect_finding(Expectation {
                kind: "blocked",
                victims: &["waiter"],
                culprit: Some("holder"),
                ..Expectation::default()
            })
    };
    vec![
        create_mutex_scenario("mutex-once-1800", "hold 1800 60000"),
        create_mutex_scenario("mutex-70-in-280", "hold 70 280"),
    ]
}

fn list_clean_scenarios() -> Vec<Scenario> {
    vec![
        // The servers share a CPU, but each uses a few percent of it, so their requests rarely overlap.
        Scenario::new("clean-nginx-and-postgres").with_server(Postgres, Light).with_server(Nginx, Light),
        // The spinner shares a CPU only with the client, which is mostly asleep and preempts it on wakeup.
        Scenario::new("clean-postgres-idle-spinner")
            .with_server(Postgres, Moderate)
            .with_process(create_spinner("background").with_policy(IDLE).with_affinity(OtherCpu)),
        Scenario::new("clean-job-nice-spinner-nobody")
            .with_process(create_spinner("background").with_policy("nice -n 19").with_affinity(OtherCpu))
            .with_target(Target::Command("exec taskset -c $LOADED_CPU ./job work 3800"))
            .record_as_nobody(),
        // One thread cannot exhaust a quota of 1.5 CPUs.
        Scenario::new("clean-spinner-quota-150")
            .with_quota(QuotaSetting::Own(150))
            .with_process(create_spinner("solver").with_affinity(AllCpus).in_cgroup()),
        // As in a serial build, the shell waits for each child by design.
        Scenario::new("clean-40-serial-jobs")
            .with_target(Target::Command("for index in $(seq 40); do ./job work 95; done")),
    ]
}
