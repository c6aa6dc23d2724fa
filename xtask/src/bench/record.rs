//! Compares `record` with `perf stat` at 1 ms, and with `perf record` under a context-switch storm.

use super::{Bench, measure_medians, print_verdict};
use crate::shell::{Background, capture_output, measure_cpu_cost, read_memory_mb};
use anyhow::{Context, Result, ensure};
use std::thread::sleep;
use std::time::{Duration, Instant};
use unhalted_testkit::{Load, pin_to_cpu, prefix_with_nobody};

const FOUR_EVENTS: &str = "-e cpu-clock,context-switches,cpu-migrations,page-faults";

pub fn run(bench: &Bench) -> Result<()> {
    let recording_path = format!("{}/run.uhr", bench.directory);
    let perf_output = format!("{}/perf.txt", bench.directory);
    let record_command = format!("{} record --overwrite -o {recording_path}", bench.unhalted);
    let tools = [
        ("unhalted record", record_command.clone()),
        ("  with the four events", format!("{record_command} {FOUR_EVENTS}")),
        ("  as an ordinary user", prefix_with_nobody(&format!("{record_command}.user"))),
        ("perf stat -a -A -I 1", format!("perf stat -a -A -I 1 {FOUR_EVENTS} -o {perf_output}")),
    ];
    measure_cpu_usage(&tools, &perf_output)?;
    measure_spinner_loss(bench, &tools)?;
    measure_storm(bench, &record_command, &recording_path)
}

fn measure_cpu_usage(tools: &[(&str, String)], perf_output: &str) -> Result<()> {
    let costs = measure_medians(tools, 3, |(_, command)| {
        Ok(measure_cpu_cost(command, Duration::from_millis(1_250), Duration::from_secs(6))?.percent)
    })?;
    println!("All CPUs at 1 ms, once started; median of 3");
    for ((name, _), cost) in tools.iter().zip(&costs) {
        println!("  {name:<24} {cost:6.3}% of a core");
    }
    let delivered_percent =
        capture_output(&format!("awk '/CPU0.*cpu-clock/ {{ n++; t = $1 }} END {{ print n / t / 10 }}' {perf_output}"))?;
    println!("  perf delivered {}% of its intervals", delivered_percent.trim());
    print_verdict("CPU time / perf's", costs[0] / costs[3], 0.01);
    print_verdict("CPU time with the four events / perf's", costs[1] / costs[3], 0.01);
    Ok(())
}

/// Spins on `cpu` for one second, and returns the percentage of that time spent in stalls of 1 us or more.
fn measure_stall_percent(cpu: u32) -> f64 {
    let spin = move || {
        pin_to_cpu(cpu);
        let start = Instant::now();
        let mut previous = start;
        let mut stall_time = Duration::ZERO;
        while previous - start < Duration::from_secs(1) {
            let now = Instant::now();
            if now - previous >= Duration::from_micros(1) {
                stall_time += now - previous;
            }
            previous = now;
        }
        100.0 * stall_time.div_duration_f64(previous - start)
    };
    std::thread::spawn(spin).join().expect("the spinning thread does not panic")
}

fn measure_spinner_loss(bench: &Bench, tools: &[(&str, String)]) -> Result<()> {
    const ROUNDS: usize = 15;
    let losses = measure_medians(tools, ROUNDS, |(_, command)| {
        let baseline = measure_stall_percent(bench.load_cpu);
        let _process = Background::start(command)?;
        sleep(Duration::from_millis(400));
        Ok(measure_stall_percent(bench.load_cpu) - baseline)
    })?;
    println!("Time that a spinning core loses, net of the second before; medians of {ROUNDS} pairs");
    for ((name, _), loss) in tools.iter().zip(&losses) {
        println!("  {name:<24} {loss:6.3}%");
    }
    print_verdict("loss / loss to perf", losses[0] / losses[3], 0.1);
    Ok(())
}

/// Returns a shell command that runs `perf bench sched pipe` on both CPUs.
pub fn format_pipe_command(bench: &Bench, round_trips: u32) -> String {
    let format_pipe = |cpu| format!("taskset -c {cpu} perf bench sched pipe -l {round_trips}");
    format!("sh -c '{} & {}; wait'", format_pipe(bench.load_cpu), format_pipe(bench.tool_cpu))
}

fn measure_storm(bench: &Bench, record_command: &str, recording_path: &str) -> Result<()> {
    const ROUND_TRIPS: u32 = 1_000_000;
    let switch_count = 4.0 * f64::from(ROUND_TRIPS);
    let perf_data_path = format!("{}/perf.data", bench.directory);
    let stderr =
        capture_output(&format!("{record_command} -- {} 2>&1 >/dev/null", format_pipe_command(bench, ROUND_TRIPS)))?;
    ensure!(stderr.contains("Nothing lost"), "record lost data: {stderr}");
    capture_output(&format!(
        "perf record -q -z -B -N --no-bpf-event -a -e dummy --switch-events -o {perf_data_path} -- {}",
        format_pipe_command(bench, ROUND_TRIPS)
    ))?;
    let [unhalted_bytes, perf_bytes] = [recording_path, &perf_data_path]
        .map(|path| std::fs::metadata(path).map(|metadata| metadata.len() as f64 / switch_count));
    println!("A storm on every CPU: {}", stderr.lines().last().context("record printed no summary")?);
    println!("  perf record -z takes {:.2} bytes a switch", perf_bytes?);
    print_verdict("bytes a switch", unhalted_bytes?, 5.0);

    let _storms = [bench.load_cpu, bench.tool_cpu].map(Load::switch_storm);
    let process = Background::start(record_command)?;
    sleep(Duration::from_secs(3));
    let early_mb = read_memory_mb(process.pid(), "VmRSS")?;
    sleep(Duration::from_secs(27));
    let late_mb = read_memory_mb(process.pid(), "VmRSS")?;
    println!("  resident memory: {early_mb:.1} MB after 3 s, {late_mb:.1} MB after 30 s");
    print_verdict("memory after 30 s / after 3 s", late_mb / early_mb, 1.1);
    Ok(())
}
