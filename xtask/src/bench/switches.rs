//! Measures the time that tracing adds to each context switch.

use super::{Bench, print_verdict};
use crate::shell::{Background, capture_output, install, read_cpu_time};
use anyhow::{Context, Result, ensure};
use std::time::Duration;
use unhalted_testkit::compute_median;

const ROUNDS: usize = 15;
/// Each round trip is two switches.
const ROUND_TRIPS: u32 = 100_000;

/// One tracer's cost per switch in each round.
#[derive(Clone, Default)]
struct Samples {
    added_ns: Vec<f64>,
    reader_ns: Vec<f64>,
}

/// Returns the nanoseconds per switch of `perf bench sched pipe`, with both of its tasks on `cpu`.
fn measure_switch_time(cpu: u32) -> Result<f64> {
    let output = capture_output(&format!("taskset -c {cpu} perf bench sched pipe -l {ROUND_TRIPS}"))?;
    let micros = output
        .lines()
        .find_map(|line| line.trim().strip_suffix(" usecs/op"))
        .context("`perf bench` printed no usecs/op")?;
    Ok(micros.parse::<f64>()? * 1_000.0 / 2.0)
}

/// Returns a command that runs `perf sched record` with `arguments`. It mounts tracefs for that process only.
pub fn format_perf_sched_command(arguments: &str) -> String {
    let mount = "test -d /sys/kernel/tracing/events || mount -t tracefs none /sys/kernel/tracing";
    format!("unshare --mount sh -c '{mount}; exec \"$@\"' sh perf sched record -q -B -N --no-bpf-event {arguments}")
}

pub fn run(bench: &Bench) -> Result<()> {
    install(&["libbpf-tools"])?;
    let tracers = [
        ("unhalted, bpf", format!("{} --source bpf --format csv", bench.unhalted)),
        ("unhalted record, bpf", format!("{} record -e none -o /dev/null", bench.unhalted)),
        ("unhalted, perf", format!("{} --source perf --format csv", bench.unhalted)),
        (
            "perf record --switch-events",
            "perf record -q -B -N --no-bpf-event -a -e dummy --switch-events -o /dev/null".into(),
        ),
        ("runqlat", "runqlat".into()),
        ("perf sched record", format_perf_sched_command("-o /dev/null")),
    ];
    let mut baselines_ns = Vec::new();
    let mut samples = vec![Samples::default(); tracers.len()];
    for _ in 0..ROUNDS {
        for ((name, command), samples) in tracers.iter().zip(&mut samples) {
            // Measure a new baseline before each run, because the machine's speed drifts.
            let baseline_ns = measure_switch_time(bench.load_cpu)?;
            let mut tracer = Background::start(&format!("taskset -c {} {command}", bench.tool_cpu))?;
            std::thread::sleep(Duration::from_millis(500));
            let before = read_cpu_time(tracer.pid())?;
            let traced_ns = measure_switch_time(bench.load_cpu)?;
            let reader_ns = (read_cpu_time(tracer.pid())? - before).as_nanos() as f64 / f64::from(2 * ROUND_TRIPS);
            ensure!(tracer.is_running(), "{name} exited before the measurement ended");
            baselines_ns.push(baseline_ns);
            samples.added_ns.push(traced_ns - baseline_ns);
            samples.reader_ns.push(reader_ns);
        }
    }
    println!("A context switch takes {:.0} ns; medians of {ROUNDS} paired runs", compute_median(baselines_ns));
    let mut medians_ns = Vec::new();
    for ((name, _), samples) in tracers.iter().zip(samples) {
        let added_ns = compute_median(samples.added_ns);
        let reader_ns = compute_median(samples.reader_ns);
        println!("  {name:<28} adds {added_ns:4.0} ns, and its reader takes {reader_ns:3.0} ns");
        medians_ns.push(added_ns);
    }
    print_verdict("added by bpf / added by perf record", medians_ns[0] / medians_ns[3], 0.25);
    print_verdict("added by record / added by runqlat", medians_ns[1] / medians_ns[4], 0.5);
    print_verdict("added by record / added by perf sched record", medians_ns[1] / medians_ns[5], 0.2);
    Ok(())
}
