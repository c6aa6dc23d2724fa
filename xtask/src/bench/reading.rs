//! Measures the commands that read recordings: their throughput against `perf script`, and their scaling with size.

use super::record::format_pipe_command;
use super::{Bench, print_verdict};
use crate::shell::{ResourceUsage, capture_output, install, measure_time_and_memory};
use anyhow::{Result, bail};
use unhalted_format::synthetic::{SyntheticRecording, SyntheticSegment};
use unhalted_model::{Nanos, OffCpuState};

pub fn run(bench: &Bench) -> Result<()> {
    compare_with_perf(bench)?;
    measure_scaling(bench)?;
    measure_page(bench)?;
    measure_ranks(bench)
}

fn compare_with_perf(bench: &Bench) -> Result<()> {
    const ROUND_TRIPS: u32 = 500_000;
    let Bench { unhalted, directory, .. } = bench;
    let storm_command = format_pipe_command(bench, ROUND_TRIPS);
    capture_output(&format!("{unhalted} record -e none --overwrite -o {directory}/storm.uhr -- {storm_command} 2>&1"))?;
    capture_output(&format!(
        "perf record -q -B -N --no-bpf-event -a -e dummy --switch-events -o {directory}/perf.data -- {storm_command}"
    ))?;
    let measure_rate = |command: &str, run_count| {
        measure_time_and_memory(command, run_count).map(|usage| 4.0 * f64::from(ROUND_TRIPS) / usage.seconds / 1e6)
    };
    let perf_rate = measure_rate(&format!("perf script --show-switch-events -i {directory}/perf.data"), 2)?;
    println!("Reading 2 million switches, in millions a second; perf script does {perf_rate:.2}");
    for arguments in [
        "export",
        "export --tasks",
        "top",
        "report",
        "export --states",
        "export --slices",
        "export --slices --format json",
        "export --slices --format parquet",
        "export --format perfetto",
    ] {
        let unhalted_rate = measure_rate(&format!("{unhalted} {arguments} {directory}/storm.uhr"), 5)?;
        print_verdict(&format!("perf's rate / {arguments} ({unhalted_rate:.1})"), perf_rate / unhalted_rate, 0.05);
    }
    Ok(())
}

/// Writes a synthetic recording in which each CPU switches about every 150 us between idle and 40 of 2,000 tasks.
pub fn write_busy_recording(path: &str, cpu_count: u32, seconds: u64) -> Result<()> {
    let mut recording = SyntheticRecording::new("large", cpu_count).with_states();
    let tasks: Vec<_> = (0..2_000)
        .map(|pid| {
            recording.add_process(1_000 + pid, &format!("worker-{}", pid % 50), &format!("/pod{}", pid % 20), false)
        })
        .collect();
    let mut rng_state = 0x9e37_79b9_7f4a_7c15u64;
    let mut next_random = move |upper_bound: u64| {
        rng_state = rng_state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (rng_state >> 33) % upper_bound
    };
    let next_segment = |cpu: u32, time: u64| {
        // An eighth of the CPUs is saturated for 40 ms in every second.
        let is_burst = cpu.is_multiple_of(8) && time % 1_000_000_000 < 40_000_000;
        let task = (is_burst || next_random(5) < 2)
            .then(|| tasks[(u64::from(cpu) * 15 + next_random(40)) as usize % tasks.len()]);
        let length = 5_000 + next_random(182_000);
        SyntheticSegment {
            length,
            task,
            irq: if next_random(20) == 0 { length / 30 } else { 0 },
            wait: task.map_or(0, |_| next_random(9_000)),
            state: task.map(|_| OffCpuState::Sleeping),
            sleep: next_random(400_000),
            waker: task.filter(|_| length % 2 == 0).map(|task| task / 2),
            ..SyntheticSegment::default()
        }
    };
    Ok(recording.write(path.as_ref(), Nanos::from_millis(1_000 * seconds), next_segment)?)
}

fn measure_scaling(bench: &Bench) -> Result<()> {
    let Bench { unhalted, directory, .. } = bench;
    let small_path = format!("{directory}/large6.uhr");
    let large_path = format!("{directory}/large60.uhr");
    write_busy_recording(&small_path, 128, 6)?;
    write_busy_recording(&large_path, 128, 60)?;
    let switches = capture_output(&format!(
        "{unhalted} export -i 1h {large_path} | awk -F, '{{ n += $21 }} END {{ print n / 1e6 }}'"
    ))?;
    println!("128 CPUs for 6 s and 60 s ({} million switches)", switches.trim());
    for arguments in ["export", "export --format parquet", "export --tasks -i 1s", "report", "report --task worker-7"] {
        let small = measure_time_and_memory(&format!("{unhalted} {arguments} {small_path}"), 2)?;
        let large = measure_time_and_memory(&format!("{unhalted} {arguments} {large_path}"), 2)?;
        println!(
            "  {arguments}: {:.2} s, {:.0} MB; {:.2} s, {:.0} MB",
            small.seconds, small.memory_mb, large.seconds, large.memory_mb
        );
        print_verdict("time, ten times larger", large.seconds / small.seconds, 11.0);
        let max_memory_ratio = if arguments.starts_with("report") { 2.0 } else { 1.25 };
        print_verdict("memory, ten times larger", large.memory_mb / small.memory_mb, max_memory_ratio);
    }
    Ok(())
}

fn measure_page(bench: &Bench) -> Result<()> {
    let Bench { unhalted, directory, .. } = bench;
    if capture_output("command -v chromium").is_err() {
        install(&["chromium"])?;
    }
    capture_output("cd crates/unhalted-cli; test -d node_modules || npm ci >&2")?;
    let ResourceUsage { seconds, memory_mb } = measure_time_and_memory(
        &format!("{unhalted} report {directory}/large60.uhr --overwrite --html {directory}/large.html"),
        2,
    )?;
    println!("The report and its page for the large recording");
    print_verdict("seconds", seconds, 5.0);
    print_verdict("memory in MB", memory_mb, 300.0);
    print_verdict("the page in MB", std::fs::metadata(format!("{directory}/large.html"))?.len() as f64 / 1e6, 15.0);
    let times = capture_output(&format!("node crates/unhalted-cli/tests/page.mjs time {directory}/large.html"))?;
    let [first_draw_ms, median_frame_ms, max_frame_ms] =
        times.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?[..]
    else {
        bail!("expected three numbers from page.mjs, got `{times}`")
    };
    print_verdict("seconds until it is drawn", first_draw_ms / 1e3, 2.0);
    print_verdict(&format!("median ms a frame while zooming (longest: {max_frame_ms:.0})"), median_frame_ms, 34.0);
    let ResourceUsage { seconds, memory_mb } =
        measure_time_and_memory(&format!("{unhalted} diff {directory}/large6.uhr {directory}/large60.uhr"), 1)?;
    println!("  diff of the small and the large one: {seconds:.2} s, {memory_mb:.0} MB");
    Ok(())
}

/// Measures a job of 256 ranks on eight hosts for 60 s. Each rank spins, and is off its CPU for 10 us every 4 ms.
fn measure_ranks(bench: &Bench) -> Result<()> {
    let Bench { unhalted, directory, .. } = bench;
    for rank in 0..256 {
        let mut recording =
            SyntheticRecording::new(&format!("node{}", rank / 32), 32).as_rank(rank, rank % 32, rank % 32);
        let tasks: Vec<_> =
            (0..32).map(|cpu| recording.add_process(100 + cpu, "app", "/job", cpu == rank % 32)).collect();
        let next_segment = |cpu: u32, time: u64| match time % 4_000_000 {
            0 => SyntheticSegment {
                length: 3_990_000,
                task: Some(tasks[cpu as usize]),
                wait: 10_000,
                ..SyntheticSegment::default()
            },
            _ => SyntheticSegment { length: 10_000, ..SyntheticSegment::default() },
        };
        recording.write(
            format!("{directory}/job.rank{rank}.uhr").as_ref(),
            Nanos::from_millis(60_000),
            next_segment,
        )?;
    }
    println!("256 ranks on 8 hosts for 60 s");
    for arguments in
        [format!("report --overwrite --html {directory}/job.html"), "export -i 100ms --format parquet".into()]
    {
        let ResourceUsage { seconds, memory_mb } =
            measure_time_and_memory(&format!("{unhalted} {arguments} {directory}/job.uhr"), 2)?;
        print_verdict(
            &format!("seconds for {} ({memory_mb:.0} MB)", arguments.split(' ').next().unwrap_or_default()),
            seconds,
            5.0,
        );
    }
    Ok(())
}
