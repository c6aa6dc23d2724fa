//! `Monitor` on the real kernel, against loads with known CPU time.

use std::process::Command;
use std::time::{Duration, Instant};
use unhalted::{CpuSample, Monitor, Nanos, Options, Root, Sample, Source, TaskTime, Usage};
use unhalted_model::{ConsumerKind, list_top_consumers};
use unhalted_testkit::*;

/// Monitors every CPU from `monitor_cpu`, so that the monitor's own work stays off the loaded CPU.
fn open_monitor(source: Option<Source>, monitor_cpu: u32) -> Monitor {
    pin_to_cpu(monitor_cpu);
    Monitor::open(Options { source, tasks: true, ..Options::default() }).unwrap()
}

fn sample_after(monitor: &mut Monitor, interval: Duration) -> Sample {
    monitor.wait(Instant::now() + interval, &[]).unwrap();
    monitor.sample().unwrap()
}

fn get_cpu_sample(sample: &Sample, cpu: u32) -> &CpuSample {
    sample.cpus.iter().find(|entry| entry.cpu == cpu).unwrap()
}

fn get_usage(sample: &Sample, cpu: u32) -> Usage {
    get_cpu_sample(sample, cpu).usage.unwrap()
}

fn find_tasks<'a>(sample: &'a Sample, cpu: u32, name: &str) -> Vec<&'a TaskTime> {
    get_cpu_sample(sample, cpu).tasks.iter().filter(|entry| entry.task.name.as_deref() == Some(name)).collect()
}

fn get_task_time(sample: &Sample, cpu: u32, name: &str) -> Nanos {
    find_tasks(sample, cpu, name).iter().map(|entry| entry.time).sum()
}

/// Runs `test(source, loaded_cpu, other_cpu)` as root, for each source that traces context switches.
fn measure_tracing_sources(test: impl Fn(Source, u32, u32)) {
    let Some((loaded_cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    for source in [Source::Bpf, Source::Perf] {
        run_measurement(|| test(source, loaded_cpu, other_cpu));
    }
}

/// Ticks occur at multiples of 4 ms or less, so these offsets put the bursts on, between and across them.
fn assert_half_busy(monitor: &mut Monitor, cpu: u32, interval: Duration) {
    for offset in [0, 1_000, 1_950, 3_000].map(Duration::from_micros) {
        let load = Load::half_busy(cpu, offset);
        monitor.sample().unwrap();
        // The median excludes intervals in which another process added busy time.
        let error = compute_median((0..5).map(|_| {
            let before = load.get_cpu_time();
            let sample = sample_after(monitor, interval);
            println!("{:?}", get_cpu_sample(&sample, cpu));
            let expected = Nanos::from(load.get_cpu_time() - before).percent_of(sample.interval);
            let usage = get_usage(&sample, cpu);
            usage.busy.percent_of(usage.span) - expected
        }));
        let summary = format!("{} at offset {offset:?}: error of {error:+.2} points", monitor.source());
        println!("{summary}");
        assert!(error.abs() <= 2.0, "{summary}");
    }
}

#[test]
fn half_busy_as_root() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        assert_half_busy(&mut open_monitor(Some(source), other_cpu), cpu, 300 * MS);
    });
}

#[test]
fn half_busy_unprivileged() {
    let Some((cpu, other_cpu)) = pick_two_cpus() else { return };
    run_measurement(|| {
        run_unprivileged(|| {
            let mut monitor = open_monitor(None, other_cpu);
            if check_prerequisite("an unprivileged source other than ticks", !monitor.source().is_estimate()) {
                assert_half_busy(&mut monitor, cpu, 500 * MS);
            }
        });
    });
}

#[test]
fn work_between_ticks_is_user_time() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        let _load = Load::half_busy(cpu, MS);
        let mut monitor = open_monitor(Some(source), other_cpu);
        let usages = (0..10).map(|_| get_usage(&sample_after(&mut monitor, 1_000 * MS), cpu));
        let usage = usages.reduce(Usage::combined).unwrap();
        let user_percent = usage.user.unwrap().percent_of(usage.busy);
        println!("{source}: {user_percent:.1}% of busy time is user time");
        assert!(user_percent >= 90.0, "{source}: {usage:?}");
    });
}

#[test]
fn kernel_work_is_system_time() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        let _load = Load::kernel_spinner("zeroes", cpu);
        let mut monitor = open_monitor(Some(source), other_cpu);
        let usage = get_usage(&sample_after(&mut monitor, 1_000 * MS), cpu);
        assert!(usage.system.unwrap().percent_of(usage.busy) >= 85.0, "{source}: {usage:?}");
    });
}

#[test]
fn first_interval_includes_running_task() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        let _load = Load::spinner("early", cpu);
        let mut monitor = open_monitor(Some(source), other_cpu);
        let sample = sample_after(&mut monitor, 200 * MS);
        let usage = get_usage(&sample, cpu);
        assert!(usage.idle.percent_of(usage.span) < 0.1, "{source}: {usage:?}");
        assert!(get_task_time(&sample, cpu, "early").percent_of(usage.busy) > 75.0, "{source}: {sample:?}");
        assert_eq!(find_tasks(&sample, cpu, "early")[0].task.pid, Some(std::process::id()));
    });
}

#[test]
fn shortest_intervals_sum_to_totals() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        let load = Load::half_busy(cpu, MS);
        let mut monitor = open_monitor(Some(source), other_cpu);
        monitor.sample().unwrap();
        let start = Instant::now();
        let before = load.get_cpu_time();
        let samples: Vec<_> = (0..5_000).map(|_| sample_after(&mut monitor, source.finest_interval())).collect();
        let elapsed = Nanos::from(start.elapsed());
        let load_time = Nanos::from(load.get_cpu_time() - before);

        assert!(samples.is_sorted_by_key(|sample| sample.end), "{source}: an interval ends before the previous one");
        // Idle is computed as the remainder, so the independent references are the clock and the load's CPU time.
        for cpu in monitor.cpus().iter() {
            let usages = samples.iter().map(|sample| get_usage(sample, cpu));
            let total: Nanos = usages.map(|usage| usage.busy + usage.idle + usage.steal.unwrap_or_default()).sum();
            assert_within(1.0, total.0 as f64, elapsed.0 as f64);
        }
        let busy_time: Nanos = samples.iter().map(|sample| get_usage(sample, cpu).busy).sum();
        let task_time: Nanos = samples.iter().map(|sample| get_task_time(sample, cpu, "half-busy")).sum();
        assert_within(10.0, busy_time.0 as f64, load_time.0 as f64);
        assert_within(10.0, task_time.0 as f64, load_time.0 as f64);
    });
}

#[test]
fn peak_is_independent_of_mean() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        let mut monitor = open_monitor(Some(source), other_cpu);
        let mut measure_peak = |burst: Duration, period: Duration| {
            let _load = Load::bursts("bursts", cpu, burst, period, MS);
            monitor.sample().unwrap();
            let usages: Vec<_> = (0..9).map(|_| get_usage(&sample_after(&mut monitor, 2 * period), cpu)).collect();
            let busy_percent = compute_median(usages.iter().map(|usage| usage.busy.percent_of(usage.span)));
            assert!(busy_percent < 15.0, "{source}: {busy_percent}% busy");
            compute_median(usages.iter().map(|usage| usage.peak.unwrap().percent_of(Usage::PEAK_WINDOW)))
        };
        let long_peak = measure_peak(3 * MS, 100 * MS);
        assert!(long_peak > 95.0, "{source}: peak of {long_peak}% with 3 ms bursts");
        let short_peak = measure_peak(MS / 5, 10 * MS);
        assert!((10.0..50.0).contains(&short_peak), "{source}: peak of {short_peak}% with 0.2 ms bursts");
    });
}

#[test]
fn short_lived_tasks_are_named() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        let mut monitor = open_monitor(Some(source), other_cpu);
        pin_to_cpu(cpu);
        for _ in 0..50 {
            assert!(Command::new("true").status().unwrap().success());
        }
        pin_to_cpu(other_cpu);
        let sample = monitor.sample().unwrap();
        let commands = list_top_consumers(&sample, &[cpu], ConsumerKind::Command);
        let command = commands.iter().find(|command| command.example.name.as_deref() == Some("true"));
        assert_eq!(command.map(|command| command.threads), Some(50), "{source}: {commands:?}");
    });
}

#[test]
fn task_time_unprivileged() {
    // It imitates the fields that follow the name in /proc/PID/stat.
    const NAME: &str = "x) R 1 (y";
    let Some((cpu, other_cpu)) = pick_two_cpus() else { return };
    run_measurement(|| {
        run_unprivileged(|| {
            let mut monitor = open_monitor(None, other_cpu);
            let load = Load::spinner(NAME, cpu);
            let sample = sample_after(&mut monitor, 500 * MS);
            let percent = get_task_time(&sample, cpu, NAME).percent_of(load.get_cpu_time().into());
            assert!((90.0..110.0).contains(&percent), "{sample:?}");
        });
    });
}

#[test]
fn cgroup_matches_procfs() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let _load = Load::spinner("member", cpu);
        let mut monitor = open_monitor(Some(source), other_cpu);
        let sample = sample_after(&mut monitor, 100 * MS);
        let cgroup = list_top_consumers(&sample, &[cpu], ConsumerKind::Cgroup)[0].example.cgroup.clone().unwrap();
        assert_contains(&memberships, &format!(":{cgroup}\n"));
    });
}

#[test]
fn wait_drains_a_switch_storm() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        let _load = Load::switch_storm(cpu);
        let mut monitor = open_monitor(Some(source), other_cpu);
        // The median excludes an interval in which steal made a ring buffer overflow.
        let attributed_percent = compute_median((0..5).map(|_| {
            let sample = sample_after(&mut monitor, 200 * MS);
            let storm_time = get_task_time(&sample, cpu, "ping") + get_task_time(&sample, cpu, "pong");
            storm_time.percent_of(get_usage(&sample, cpu).in_tasks())
        }));
        assert!(attributed_percent > 95.0, "{source}: {attributed_percent}% of task time is attributed");
    });
}

#[test]
fn ring_overflow_keeps_busy_time() {
    measure_tracing_sources(|source, cpu, other_cpu| {
        let mut monitor = open_monitor(Some(source), other_cpu);
        // The median excludes intervals in which another process added busy time.
        let error = compute_median((0..3).map(|_| {
            monitor.sample().unwrap();
            let start = Instant::now();
            let load = Load::switch_storm(cpu);
            std::thread::sleep(500 * MS);
            drop(load);
            let storm_time = Nanos::from(start.elapsed());
            std::thread::sleep(500 * MS);

            let sample = monitor.sample().unwrap();
            let has_fallback = get_cpu_sample(&sample, cpu).source != source;
            assert_eq!(has_fallback, source == Source::Perf, "only perf falls back to a polled source on overflow");
            let usage = get_usage(&sample, cpu);
            assert!(get_task_time(&sample, cpu, "ping").percent_of(usage.busy) < 25.0, "the ring did not overflow");
            let steal = usage.steal.unwrap_or_default();
            let error = (usage.busy + steal).percent_of(usage.span) - storm_time.percent_of(usage.span);
            error.abs() - steal.percent_of(usage.span)
        }));
        assert!(error < 4.0, "{source}: error of {error:.2} points, excluding steal");

        // Tracing resumes after the overflow.
        let _load = Load::spinner("after", cpu);
        sample_after(&mut monitor, 100 * MS);
        let sample = sample_after(&mut monitor, 100 * MS);
        assert_eq!(get_cpu_sample(&sample, cpu).source, source);
        assert!(get_task_time(&sample, cpu, "after") > Nanos::from(50 * MS), "{sample:?}");
    });
}

#[test]
fn softirq_time_matches_perf_profile() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root().filter(|_| needs_program("perf")) else { return };
    run_measurement(|| {
        let mut monitor = open_monitor(Some(Source::Bpf), other_cpu);
        let _load = steer_softirqs(other_cpu, cpu);
        let ratio = compute_median((0..3).map(|_| {
            let (usage, profile_percent) = std::thread::scope(|scope| {
                let profile = scope.spawn(|| profile_interrupt_percent(cpu, 1_500 * MS));
                sample_after(&mut monitor, 400 * MS);
                let usage = get_usage(&sample_after(&mut monitor, 1_000 * MS), cpu);
                (usage, profile.join().unwrap())
            });
            let irq_percent = usage.irq.unwrap().percent_of(usage.span);
            let task_percent = usage.in_tasks().percent_of(usage.span);
            println!("interrupts {irq_percent:.2}%, tasks {task_percent:.2}%, profile {profile_percent:.2}%");
            assert!(profile_percent > 3.0 && task_percent < irq_percent, "the load is not mostly softirqs: {usage:?}");
            irq_percent / profile_percent
        }));
        // The profile has only a few thousand samples, excludes hard interrupts, and includes idle exit.
        assert!((0.8..1.2).contains(&ratio), "interrupt time is {ratio:.2} times that of the profile");
    });
}

#[test]
fn steal_matches_proc_stat() {
    /// The resolution of /proc/stat.
    const TOLERANCE_NS: f64 = 10e6;
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    let reports_steal = Root::default().read_machine().unwrap().identity.reports_steal;
    if !check_prerequisite("a kernel that reports steal", reports_steal) {
        return;
    }
    run_measurement(|| {
        // Each wakeup of a virtual CPU waits for the host's scheduler, which is steal.
        let _load = Load::bursts("waker", cpu, MS / 50, MS / 5, Duration::ZERO);
        let mut monitor = open_monitor(Some(Source::Bpf), other_cpu);
        let mut expected_values = Vec::new();
        let error_ns = compute_median((0..3).map(|_| {
            monitor.sample().unwrap();
            let before = read_steal()[&cpu];
            let actual_ns = get_usage(&sample_after(&mut monitor, 2_000 * MS), cpu).steal.unwrap().0 as f64;
            let expected_ns = (read_steal()[&cpu] - before).as_nanos() as f64;
            println!("steal {actual_ns} ns, /proc/stat {expected_ns} ns");
            expected_values.push(expected_ns);
            (actual_ns - expected_ns).abs()
        }));
        assert!(error_ns <= TOLERANCE_NS, "steal differs from /proc/stat by {error_ns} ns");
        // A monitor that always reports zero would have passed.
        if compute_median(expected_values) <= TOLERANCE_NS {
            report_skip("a hypervisor that steals over 10 ms in 2 s");
        }
    });
}
