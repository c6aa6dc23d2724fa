//! Compares `stat` with `perf stat`.

use super::{Bench, measure_medians, print_verdict};
use crate::shell::{capture_output, measure_cpu_cost};
use anyhow::{Context, Result, ensure};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use unhalted_testkit::{compute_median, prefix_with_nobody};

pub fn run(bench: &Bench) -> Result<()> {
    measure_startup(bench)?;
    measure_intervals(bench)?;
    measure_agreement(bench)
}

fn measure_startup(bench: &Bench) -> Result<()> {
    let commands = [&["true"][..], &[&bench.unhalted, "stat", "--", "true"], &["perf", "stat", "--", "true"]];
    let times_ms = measure_medians(&commands, 200, |command| {
        let start = Instant::now();
        let status = Command::new(command[0]).args(&command[1..]).stderr(Stdio::null()).status()?;
        ensure!(status.success(), "{command:?} failed: {status}");
        Ok(start.elapsed().as_secs_f64() * 1e3)
    })?;
    println!(
        "Wrapping `true`, median of 200: alone {:.2} ms, unhalted {:.2} ms, perf {:.2} ms",
        times_ms[0], times_ms[1], times_ms[2]
    );
    print_verdict("wall time / perf's", times_ms[1] / times_ms[2], 0.5);
    Ok(())
}

fn measure_intervals(bench: &Bench) -> Result<()> {
    const WARM_UP: Duration = Duration::from_millis(500);
    for (name, events) in [("default events", ""), ("perf's four software events", "-e cpu-clock,cs,migrations,faults")]
    {
        let mut startup_ms = [Vec::new(), Vec::new()];
        let mut percents = [Vec::new(), Vec::new()];
        for _ in 0..3 {
            for (index, program) in [&bench.unhalted, "perf"].into_iter().enumerate() {
                let command = format!("{program} stat -a -I 10 {events}");
                let cost = measure_cpu_cost(&command, WARM_UP, Duration::from_secs(5))?;
                // Subtract the steady-state usage during the warm-up.
                let steady_seconds = WARM_UP.as_secs_f64() * cost.percent / 100.0;
                startup_ms[index].push((cost.warm_up.as_secs_f64() - steady_seconds) * 1e3);
                percents[index].push(cost.percent);
            }
        }
        let startup_ms = startup_ms.map(compute_median);
        let percents = percents.map(compute_median);
        println!("`stat -a -I 10` with {name}, median of 3");
        for (index, tool) in ["unhalted", "perf"].into_iter().enumerate() {
            println!("  {tool:<9} {:4.1} ms to start, then {:.3}% of a core", startup_ms[index], percents[index]);
        }
        print_verdict("CPU time / perf's, once started", percents[0] / percents[1], 0.25);
        // 1% of a core for 10 s is 100 ms.
        let total_ms = [0, 1].map(|index| startup_ms[index] + 100.0 * percents[index]);
        print_verdict("CPU time / perf's, over 10 s with the start", total_ms[0] / total_ms[1], 0.25);
    }
    Ok(())
}

/// Returns the count of `event` in `output`, which is in the format of `stat -x,`.
fn parse_count(output: &str, event: &str) -> Result<f64> {
    let line = output.lines().find(|line| line.contains(&format!(",{event},")));
    let count = line.and_then(|line| line.split(',').next()?.parse().ok());
    count.with_context(|| format!("no count for {event} in `{output}`"))
}

fn measure_agreement(bench: &Bench) -> Result<()> {
    const EVENTS: [&str; 3] = ["task-clock", "context-switches", "page-faults"];
    let commands = [
        ("a storm of switches", "perf bench sched pipe -l 100000"),
        ("compressing a file", "gzip -c /usr/bin/perf"),
        ("1,000 short processes", "sh -c 'for i in $(seq 1000); do /bin/true; done'"),
    ];
    println!(
        "Software counts of the default summary as an ordinary user, against perf stat as root; medians of 7 runs"
    );
    for (name, command) in commands {
        let tools = [prefix_with_nobody(&format!("{} stat", bench.unhalted)), "perf stat".into()];
        let mut outputs = [Vec::new(), Vec::new()];
        for _ in 0..7 {
            for (tool, tool_outputs) in tools.iter().zip(&mut outputs) {
                let script = format!("{tool} -x, -- taskset -c {} {command} 2>&1 >/dev/null", bench.load_cpu);
                tool_outputs.push(capture_output(&script)?);
            }
        }
        let mut results = Vec::new();
        for event in EVENTS {
            let get_median = |outputs: &[String]| {
                outputs.iter().map(|output| parse_count(output, event)).collect::<Result<Vec<_>>>().map(compute_median)
            };
            let count = get_median(&outputs[0])?;
            let perf_count = get_median(&outputs[1])?;
            results.push(format!("{event} {count:.0} / {perf_count:.0} ({:+.1}%)", 100.0 * (count / perf_count - 1.0)));
        }
        println!("  {name}: {}", results.join(", "));
    }
    Ok(())
}
