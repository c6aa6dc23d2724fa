//! The scenarios. In a name, `40-in-1000` means bursts of 40 ms in every 1,000 ms.

use crate::environment::QUOTA_CGROUP;
use crate::scenario::Affinity::{AllCpus, LoadedCpu, OtherCpu};
use crate::scenario::Server::{Nginx, Postgres, Redis};
use crate::scenario::Traffic::{Flood, Light, Moderate, Saturating};
use crate::scenario::{Expectation, Process, QuotaSetting, Scenario, Target};

pub const FIFO: &str = "chrt --fifo 10";
pub const IDLE: &str = "chrt --idle 0";

pub fn list_scenarios() -> Vec<Scenario> {
    let groups = [
        list_server_contention_scenarios(),
        list_job_contention_scenarios(),
        list_throttling_scenarios(),
        list_blocking_scenarios(),
        list_cpu_load_scenarios(),
        list_clean_scenarios(),
    ];
    groups.into_iter().flatten().collect()
}

pub fn create_noise(thread_count: u32, length_ms: u32, period_ms: u32) -> Process {
    Process::new("noise", format!("burst {thread_count} {length_ms} {period_ms}"))
}

/// Uses about 7% of the other CPU, in bursts of 0.4 ms.
fn create_background_load() -> Process {
    Process::new("background", "burst 1 0.4 5.3").with_affinity(OtherCpu)
}

pub fn expect_contention(victims: &'static [&'static str], period_ms: Option<u32>) -> Expectation {
    Expectation { kind: "contention", victims, culprit: Some("noise"), period_ms, ..Expectation::default() }
}

/// An unprivileged recording polls other tasks twice a second, so it is not expected to show a period.
fn list_server_contention_scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("nginx-fifo-40-in-1000")
            .with_server(Nginx, Saturating)
            .with_process(create_noise(1, 40, 1_000).with_policy(FIFO))
            .expect_finding(expect_contention(&["nginx"], Some(1_000))),
        Scenario::new("nginx-4-threads-200-in-1000")
            .with_server(Nginx, Saturating)
            .with_process(create_noise(4, 200, 1_000))
            .expect_finding(expect_contention(&["nginx"], Some(1_000))),
        Scenario::new("nginx-fifo-15-in-250-background")
            .with_server(Nginx, Saturating)
            .with_process(create_noise(1, 15, 250).with_policy(FIFO))
            .with_process(create_background_load())
            .expect_finding(Expectation {
                other_culprits: &["background"],
                ..expect_contention(&["nginx"], Some(250))
            }),
        Scenario::new("nginx-moderate-nice-150-in-700")
            .with_server(Nginx, Moderate)
            .with_process(create_noise(1, 150, 700).with_policy("nice -n -15"))
            .expect_finding(expect_contention(&["nginx"], Some(700))),
        Scenario::new("nginx-fifo-100-in-500-nobody")
            .with_server(Nginx, Saturating)
            .with_process(create_noise(1, 100, 500).with_policy(FIFO))
            .record_as_nobody()
            .expect_finding(expect_contention(&["nginx"], None)),
        Scenario::new("redis-light-4-threads-100-in-1000-nobody")
            .with_server(Redis, Light)
            .with_process(create_noise(4, 100, 1_000))
            .record_as_nobody()
            .expect_finding(expect_contention(&["redis-server"], None)),
        Scenario::new("redis-light-fifo-60-in-500")
            .with_server(Redis, Light)
            .with_process(create_noise(1, 60, 500).with_policy(FIFO))
            .expect_finding(expect_contention(&["redis-server"], Some(500))),
        Scenario::new("redis-moderate-8-threads-120-in-900")
            .with_server(Redis, Moderate)
            .with_process(create_noise(8, 120, 900))
            .expect_finding(expect_contention(&["redis-server"], Some(900))),
        Scenario::new("redis-fifo-once-400")
            .with_server(Redis, Saturating)
            .with_process(create_noise(1, 400, 60_000).with_policy(FIFO).defer_start())
            .expect_finding(expect_contention(&["redis-server"], None)),
        Scenario::new("postgres-fifo-50-in-800")
            .with_server(Postgres, Saturating)
            .with_process(create_noise(1, 50, 800).with_policy(FIFO))
            .expect_finding(expect_contention(&["postgres"], Some(800))),
        Scenario::new("postgres-3-threads-150-in-600")
            .with_server(Postgres, Saturating)
            .with_process(create_noise(3, 150, 600))
            .expect_finding(expect_contention(&["postgres"], Some(600))),
        Scenario::new("postgres-moderate-rr-30-in-300-background")
            .with_server(Postgres, Moderate)
            .with_process(create_noise(1, 30, 300).with_policy("chrt --rr 10"))
            .with_process(create_background_load())
            .expect_finding(Expectation {
                other_culprits: &["background"],
                ..expect_contention(&["postgres"], Some(300))
            }),
    ]
}

fn list_job_contention_scenarios() -> Vec<Scenario> {
    // The noise takes 10 ms in 22 from each CPU, which slows a job by 83%.
    let create_mpi_scenario = |name, script, victims| {
        Scenario::new(name)
            .with_process(create_noise(1, 10, 22).with_policy(FIFO).with_affinity(LoadedCpu))
            .with_process(create_noise(1, 10, 22).with_policy(FIFO).with_affinity(OtherCpu))
            .with_target(Target::MpiJob(script))
            .expect_finding(Expectation { forbidden_kinds: &["rank-imbalance"], ..expect_contention(victims, None) })
    };
    vec![
        create_mpi_scenario("mpi-equal-noise", "exec ./ring 1700", &["ring"]),
        create_mpi_scenario("mpi-equal-noise-one-long-rank", "exec ./job work $((700 + 1100 * PMI_RANK))", &["job"]),
        Scenario::new("job-fifo-80-in-400-nobody")
            .with_process(create_noise(1, 80, 400).with_policy(FIFO))
            .with_target(Target::Command("exec taskset -c $LOADED_CPU ./job work 2500"))
            .record_as_nobody()
            .expect_finding(expect_contention(&["job"], None)),
    ]
}

pub fn expect_throttling(victims: &'static [&'static str]) -> Expectation {
    Expectation {
        kind: "throttled",
        victims,
        cgroup: Some(QUOTA_CGROUP),
        forbidden_kinds: &["contention", "crowded"],
        ..Expectation::default()
    }
}

fn list_throttling_scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("nginx-parent-quota-20-idle-spinner")
            .with_server(Nginx, Saturating)
            .with_quota(QuotaSetting::Parent(20))
            .with_process(Process::new("idle-spinner", "spin 1").with_policy(IDLE))
            .expect_finding(expect_throttling(&["nginx"])),
        Scenario::new("redis-quota-50-nobody")
            .with_server(Redis, Saturating)
            .with_quota(QuotaSetting::Own(50))
            .record_as_nobody()
            .expect_finding(expect_throttling(&["redis-server"])),
        Scenario::new("quota-30-exhausted-once-800")
            .with_quota(QuotaSetting::Own(30))
            .with_process(Process::new("batch", "burst 1 800 60000").in_cgroup().defer_start())
            .expect_finding(expect_throttling(&["batch"])),
    ]
}

fn list_blocking_scenarios() -> Vec<Scenario> {
    let create_holder = || Process::new("holder", "hold 300 900").with_affinity(OtherCpu).defer_start();
    let expect_blocking = |victims| Expectation { kind: "blocked", victims, ..Expectation::default() };
    vec![
        Scenario::new("mutex-300-in-900")
            .with_process(Process::new("waiter", "lock 3600000"))
            .with_process(create_holder())
            .expect_finding(Expectation {
                culprit: Some("holder"),
                message_substring: Some("futex"),
                ..expect_blocking(&["waiter"])
            }),
        Scenario::new("mutex-300-in-900-nobody")
            .with_process(create_holder())
            .with_target(Target::Command("exec ./job lock 3800"))
            .record_as_nobody()
            .expect_finding(Expectation { culprit: Some("holder"), ..expect_blocking(&["job"]) }),
        // An interrupt or a kernel thread completes the writes, depending on the file system.
        Scenario::new("fsync-4-times")
            .with_process(Process::new("syncer", "fsync \"$DISK_DIRECTORY\" 128 900").defer_start())
            .expect_finding(Expectation { other_culprits: &["kworker/*", "jbd2/*"], ..expect_blocking(&["syncer"]) }),
    ]
}

fn list_cpu_load_scenarios() -> Vec<Scenario> {
    let create_overload_scenario = |name, arguments| {
        Scenario::new(name).with_process(Process::new("workers", arguments).with_affinity(AllCpus)).expect_finding(
            Expectation {
                kind: "overload",
                victims: &["workers"],
                other_culprits: &["workers"],
                ..Expectation::default()
            },
        )
    };
    vec![
        create_overload_scenario("overload-80-threads-per-cpu", "spin $((80 * $(nproc)))"),
        create_overload_scenario("overload-6-threads-per-cpu-nobody", "spin $((6 * $(nproc)))").record_as_nobody(),
        // Nothing else runs on the CPU, so there is no victim.
        Scenario::new("bursts-20-in-250").with_process(create_noise(1, 20, 250)).expect_finding(Expectation {
            kind: "burst",
            culprit: Some("noise"),
            period_ms: Some(250),
            ..Expectation::default()
        }),
        // Over loopback, the softirq runs on the sender's CPU, so it interrupts the client as much as the server.
        Scenario::new("redis-flood-softirq").with_server(Redis, Flood).expect_finding(Expectation {
            kind: "interrupts",
            victims: &["redis-server", "redis-benchmark"],
            message_substring: Some("NET_RX"),
            ..Expectation::default()
        }),
    ]
}

fn list_clean_scenarios() -> Vec<Scenario> {
    let create_pool = || Process::new("pool", "pool 32").with_affinity(AllCpus);
    vec![
        Scenario::new("clean-idle"),
        Scenario::new("clean-idle-nobody").record_as_nobody(),
        Scenario::new("clean-thread-pool").with_process(create_pool()),
        Scenario::new("clean-thread-pool-nobody").with_process(create_pool()).record_as_nobody(),
        Scenario::new("clean-job-nobody")
            .with_target(Target::Command("sleep 1.4; ./job work 250; sleep 1.4"))
            .record_as_nobody(),
        Scenario::new("clean-one-spinner-per-cpu")
            .with_process(Process::new("left", "spin 1").with_affinity(LoadedCpu))
            .with_process(Process::new("right", "spin 1").with_affinity(OtherCpu)),
        Scenario::new("clean-mpi").with_target(Target::MpiJob("exec ./ring 3000")),
        Scenario::new("clean-nginx-moderate").with_server(Nginx, Moderate),
        Scenario::new("clean-nginx-light-quota-80").with_server(Nginx, Light).with_quota(QuotaSetting::Parent(80)),
        // At normal priority, the background load would delay the client by about 1% of its time.
        Scenario::new("clean-redis-light-background")
            .with_server(Redis, Light)
            .with_process(create_background_load().with_policy(IDLE)),
        Scenario::new("clean-redis-moderate-nobody").with_server(Redis, Moderate).record_as_nobody(),
        Scenario::new("clean-postgres-light").with_server(Postgres, Light),
        Scenario::new("clean-mutex-uncontended").with_process(Process::new("waiter", "lock 3600000")),
    ]
}
