//! Compares each tool's busy time for a load of a known size. All tools run concurrently.

use super::Bench;
use crate::shell::capture_output;
use anyhow::{Context, Result};
use std::time::{Duration, Instant};
use unhalted_testkit::{Load, profile_interrupt_percent, steer_softirqs};

const DURATION_SECONDS: u64 = 10;

pub fn run(bench: &Bench) -> Result<()> {
    println!("Busy % of CPU {} over {DURATION_SECONDS} s", bench.load_cpu);
    for (name, offset_us) in [("2 ms in 4, between the ticks", 1_000), ("2 ms in 4, on the ticks", 3_000)] {
        let start = Instant::now();
        let load = Load::half_busy(bench.load_cpu, Duration::from_micros(offset_us));
        let readings = collect_readings(bench)?;
        println!("  {name}: truth {:.1}; {readings}", 100.0 * load.get_cpu_time().div_duration_f64(start.elapsed()));
    }
    let _load = steer_softirqs(bench.tool_cpu, bench.load_cpu);
    let Bench { load_cpu, tool_cpu, .. } = *bench;
    let profile = std::thread::spawn(move || {
        unhalted_testkit::pin_to_cpu(tool_cpu);
        profile_interrupt_percent(load_cpu, Duration::from_secs(DURATION_SECONDS))
    });
    let readings = collect_readings(bench)?;
    println!(
        "  softirqs with no task: perf record {:.1}; {readings}",
        profile.join().ok().context("the profiling thread panicked")?
    );
    Ok(())
}

/// Runs all tools concurrently, and returns their readings as one line.
fn collect_readings(bench: &Bench) -> Result<String> {
    let Bench { unhalted, load_cpu: cpu, .. } = bench;
    let format_unhalted_command = |source: &str| {
        let csv_command = format!("{unhalted} -C {cpu} -n 1 -d {DURATION_SECONDS} --format csv --source {source}");
        format!(
            r#"{csv_command} | awk -F, 'NR == 1 {{ for (i = 1; i <= NF; i++) at[$i] = i }} NR == 2 {{ printf "%s %.1f", $at["source"], $at["busy_pct"] }}'"#
        )
    };
    let tools = [
        format_unhalted_command("bpf"),
        format_unhalted_command("perf"),
        format!("printf 'ordinary user, '; {}", unhalted_testkit::prefix_with_nobody(&format_unhalted_command("auto"))),
        format!(r#"mpstat -P {cpu} {DURATION_SECONDS} 1 | awk 'END {{ printf "mpstat %.1f", 100 - $NF - $6 - $9 }}'"#),
        format!(
            r#"top -b -1 -w 200 -n 2 -d {DURATION_SECONDS} | tr % '\n' | grep '^Cpu{cpu} ' | awk -F'[:,]' 'END {{ printf "top %.1f", 100 - $5 - $6 - $9 }}'"#
        ),
    ];
    std::thread::scope(|scope| {
        let threads = tools.each_ref().map(|tool| {
            scope.spawn(|| {
                unhalted_testkit::pin_to_cpu(bench.tool_cpu);
                capture_output(tool)
            })
        });
        let mut readings = Vec::new();
        for thread in threads {
            readings.push(thread.join().expect("running a command does not panic")?);
        }
        Ok(readings.join("; "))
    })
}
