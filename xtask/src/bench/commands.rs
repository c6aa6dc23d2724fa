//! Measures the latency of `list` and `doctor`, and the CPU usage of the monitoring commands.

use super::Bench;
use crate::shell::{ResourceUsage, measure_cpu_cost, measure_time_and_memory};
use anyhow::Result;
use std::time::Duration;
use unhalted_testkit::Load;

fn measure_cpu_percent(command: &str) -> Result<f64> {
    Ok(measure_cpu_cost(command, Duration::from_millis(500), Duration::from_secs(4))?.percent)
}

pub fn run(bench: &Bench) -> Result<()> {
    let Bench { unhalted, directory, load_cpu, tool_cpu } = bench;
    println!("Wall time, the minimum of 9 runs");
    for command in [format!("{unhalted} list"), "perf list".into(), format!("{unhalted} doctor")] {
        let ResourceUsage { seconds, memory_mb } = measure_time_and_memory(&command, 9)?;
        println!("  {:<24} {:.1} ms, {memory_mb:.1} MB", command.replace(unhalted, "unhalted"), seconds * 1e3);
    }
    println!("Percent of a core, once started: quiet, and with a storm of switches on one CPU");
    for command in [
        format!("{unhalted} top --format csv"),
        "mpstat -P ALL 1".into(),
        format!("{unhalted} stat -a -I 10"),
        "perf stat -a -I 10".into(),
        format!("{unhalted} log --foreground --dir {directory}"),
        format!("{unhalted} serve --listen 0 --dir {directory}"),
    ] {
        let pinned_command = format!("taskset -c {tool_cpu} {command}");
        let quiet_percent = measure_cpu_percent(&pinned_command)?;
        let _storm = Load::switch_storm(*load_cpu);
        let storm_percent = measure_cpu_percent(&pinned_command)?;
        let label = command.replace(unhalted, "unhalted");
        println!("  {:<26} {quiet_percent:.3}, {storm_percent:.3}", label.split(" --").next().unwrap_or_default());
    }
    Ok(())
}
