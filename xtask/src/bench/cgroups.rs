//! Measures `record` and `serve` on a machine with many cgroups.

use super::serve::{NODE_EXPORTER, Server};
use super::{Bench, print_verdict};
use crate::shell::{Background, install, measure_cpu_cost, read_cpu_time, read_memory_mb};
use anyhow::{Context, Result};
use std::thread::sleep;
use std::time::{Duration, Instant};
use unhalted_testkit::{Quota, prefix_with_nobody};

/// A cgroup with a quota, and a process in it that wakes once a second. The process is dropped first.
struct IdleCgroup {
    _process: Background,
    _cgroup: Quota,
}

impl IdleCgroup {
    fn start(index: usize) -> Result<Self> {
        let cgroup = Quota::new(format!("unhalted-bench-{index}.service"), 50).context("cannot create a cgroup")?;
        let tail = format!("tail -f -s 1 --pid {} /dev/null", std::process::id());
        let process = Background::start(&format!("sh -c '{}; exec {tail}'", cgroup.format_enter_command()))?;
        Ok(Self { _process: process, _cgroup: cgroup })
    }
}

fn format_serve_command(bench: &Bench) -> String {
    format!("{} serve --cgroups --dir {} --listen", bench.unhalted, bench.directory)
}

fn measure_scrapes(bench: &Bench) -> Result<()> {
    println!("A scrape with 500 cgroups");
    let mut costs_us = Vec::new();
    for (name, command) in [("unhalted", format_serve_command(bench)), ("node_exporter", NODE_EXPORTER.into())] {
        let mut server = Server::start(&command)?;
        sleep(Duration::from_secs(2));
        let scrape_us = server.measure_scrape_us()?;
        let series_count = server.count_series()?;
        println!("  {name:<14} {scrape_us:5.0} us for {series_count} series");
        costs_us.push(scrape_us / series_count as f64);
    }
    print_verdict("CPU time for each series / node_exporter's", costs_us[0] / costs_us[1], 0.5);
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    let Bench { unhalted, directory, .. } = bench;
    install(&["prometheus-node-exporter"])?;
    let mut cgroups = (0..500).map(IdleCgroup::start).collect::<Result<Vec<_>>>()?;
    measure_scrapes(bench)?;
    cgroups.extend((500..2_000).map(IdleCgroup::start).collect::<Result<Vec<_>>>()?);
    println!("Percent of a core, with 2,000 cgroups that have a quota and wake once a second");
    for (label, command) in [
        ("record", format!("{unhalted} record --force -o {directory}/cgroups.uhr")),
        ("serve", format!("{unhalted} serve --dir {directory} --listen 0")),
        ("serve --cgroups", format!("{} 0", format_serve_command(bench))),
    ] {
        print_verdict(label, measure_cpu_cost(&command, Duration::from_secs(4), Duration::from_secs(10))?.percent, 1.0);
    }
    let command = prefix_with_nobody(&format!("{unhalted} record --force -o {directory}/nobody.uhr"));
    let cost = measure_cpu_cost(&command, Duration::from_secs(4), Duration::from_secs(10))?;
    println!("       record as an ordinary user: {:.3}", cost.percent);
    Ok(())
}

pub fn run_churn(bench: &Bench) -> Result<()> {
    const MINUTE_COUNT: u64 = 60;
    // The flight recorder would otherwise follow the machine's other activity, and hide a leak.
    let mut server = Server::start(&format_serve_command(bench).replace("--cgroups", "--cgroups --memory 2MB"))?;
    let pid = server.process.pid();
    println!("An hour in which about 20 cgroups a second are created, and removed a second later");
    let start = Instant::now();
    let mut cgroups = std::collections::VecDeque::new();
    let mut memory_history = Vec::new();
    for index in 0.. {
        cgroups.push_back(IdleCgroup::start(index)?);
        cgroups.drain(..cgroups.len().saturating_sub(20));
        sleep(Duration::from_millis(45));
        if index % 100 == 0 {
            server.scrape()?;
        }
        let minute = start.elapsed().as_secs() / 60;
        if minute > memory_history.len() as u64 {
            let memory_mb = read_memory_mb(pid, "VmRSS")?;
            let cpu_seconds = read_cpu_time(pid)?.as_secs_f64();
            println!(
                "  minute {minute:2}: {memory_mb:.1} MB, {} series, {cpu_seconds:.1} s of CPU",
                server.count_series()?
            );
            memory_history.push(memory_mb);
        }
        if minute == MINUTE_COUNT {
            break;
        }
    }
    print_verdict(
        "memory at the end / after 5 minutes",
        memory_history[memory_history.len() - 1] / memory_history[4],
        1.1,
    );
    Ok(())
}
