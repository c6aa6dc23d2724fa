//! Measures the CPU and memory usage of the live view, on this machine and on a large synthetic one.

use super::{Bench, print_verdict};
use crate::shell::{Background, read_cpu_time, read_memory_mb};
use anyhow::{Context, Result};
use std::thread::sleep;
use std::time::{Duration, Instant};
use unhalted_testkit::{FakeRoot, Load, Tmux, compute_median};

const MEASUREMENT_DURATION: Duration = Duration::from_secs(20);

/// Starts `command` in a tmux window of `size`, and returns the window and the pid.
fn start_in_tmux(size: (u16, u16), command: &str) -> Result<(Tmux, u32)> {
    let tmux = Tmux::start(size.0, size.1, &format!("exec {command}"));
    let pid = tmux.read_variable("pane_pid").parse()?;
    Ok((tmux, pid))
}

/// Returns the peak RSS plus the full size of each BPF map and perf ring, in MB. Their resident pages count twice.
fn read_peak_memory(pid: u32) -> Result<f64> {
    let mut mapped_bytes = 0;
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps"))?;
    for line in maps.lines().filter(|line| line.contains("anon_inode:")) {
        let range = line.split(' ').next().and_then(|range| range.split_once('-'));
        let (start, end) = range.with_context(|| format!("no address range in /proc/{pid}/maps line `{line}`"))?;
        mapped_bytes += u64::from_str_radix(end, 16)? - u64::from_str_radix(start, 16)?;
    }
    Ok(read_memory_mb(pid, "VmHWM")? + mapped_bytes as f64 / 1e6)
}

/// Returns the CPU time that each of `pids` uses while `action` runs.
fn measure_cpu_times(pids: &[u32], action: impl FnOnce()) -> Result<Vec<Duration>> {
    let before = pids.iter().map(|pid| read_cpu_time(*pid)).collect::<Result<Vec<_>>>()?;
    action();
    pids.iter().zip(before).map(|(pid, before)| Ok(read_cpu_time(*pid)? - before)).collect()
}

pub fn run_screen(bench: &Bench) -> Result<()> {
    let tools = [
        ("unhalted", bench.unhalted.clone()),
        ("unhalted, ordinary user", unhalted_testkit::prefix_with_nobody(&bench.unhalted)),
        ("htop", "env HTOPRC=/dev/null htop -d 10".into()),
        ("top", "top -d 1".into()),
    ];
    let _load = Load::half_busy(bench.load_cpu, Duration::from_millis(1));
    for (size, sleeper_count) in [((80, 24), 0), ((200, 50), 0), ((80, 24), 1_000)] {
        let _sleepers = (0..sleeper_count).map(|_| Background::start("sleep 600")).collect::<Result<Vec<_>>>()?;
        let (_windows, pids): (Vec<_>, Vec<_>) =
            tools.iter().map(|(_, command)| start_in_tmux(size, command)).collect::<Result<_>>()?;
        sleep(Duration::from_millis(2_500));
        let times = measure_cpu_times(&pids, || sleep(MEASUREMENT_DURATION))?;
        let process_count =
            std::fs::read_dir("/proc")?.flatten().filter(|entry| entry.path().join("task").exists()).count();
        println!("The screen at 1 s, {}x{}, {process_count} processes, one CPU half busy", size.0, size.1);
        for (((name, _), time), pid) in tools.iter().zip(&times).zip(&pids) {
            println!(
                "  {name:<24} {:.3}% of a core, {:.1} MB",
                100.0 * time.div_duration_f64(MEASUREMENT_DURATION),
                read_peak_memory(*pid)?
            );
        }
        print_verdict("CPU time / htop's", times[0].div_duration_f64(times[2]), 1.0 / 3.0);
        print_verdict("memory with maps, MB", read_peak_memory(pids[0])?, 16.0);
    }

    println!("From the command to a screen with values, median of 9");
    let measure_first_frame_ms = |command: &str, expected_text: &str| {
        compute_median((0..9).map(|_| {
            let tmux = Tmux::start(80, 24, &format!("read go; exec {command}"));
            let start = Instant::now();
            tmux.send_keys(&["Enter"]);
            while !tmux.capture_screen().contains(expected_text) && start.elapsed() < MEASUREMENT_DURATION {}
            start.elapsed().as_secs_f64() * 1e3
        }))
    };
    let unhalted_ms = measure_first_frame_ms(&tools[0].1, "now");
    println!("  unhalted {unhalted_ms:.0} ms; htop {:.0} ms", measure_first_frame_ms(&tools[2].1, "Load average"));
    print_verdict("first frame, ms", unhalted_ms, 250.0);
    Ok(())
}

pub fn run_scale(bench: &Bench) -> Result<()> {
    const REFRESH_COUNT: u32 = 50;
    const INTERVAL: Duration = Duration::from_millis(100);
    for cpu_count in [1_024, 10_240] {
        let root = FakeRoot::server(cpu_count);
        let command = format!("{} -d 100ms --root {}", bench.unhalted, root.path().display());
        let screens = [start_in_tmux((80, 24), &command)?, start_in_tmux((200, 50), &command)?];
        let row_printers =
            ["json", "csv", "table"].map(|format| Background::start(&format!("{command} --format {format}")));
        let row_printers = row_printers.into_iter().collect::<Result<Vec<_>>>()?;
        let pids: Vec<_> =
            screens.iter().map(|(_, pid)| *pid).chain(row_printers.iter().map(Background::pid)).collect();
        let origin = Instant::now();
        let advance_for = |time: Duration| {
            let start = Instant::now();
            while start.elapsed() < time {
                root.set_ticks(cpu_count, origin.elapsed());
                sleep(INTERVAL / 3);
            }
        };
        // Long enough to fill the wider heat map.
        advance_for(150 * INTERVAL);
        let times = measure_cpu_times(&pids, || advance_for(REFRESH_COUNT * INTERVAL))?;
        let millis: Vec<_> = times.iter().map(|time| (*time / REFRESH_COUNT).as_secs_f64() * 1e3).collect();
        println!("CPU time of a refresh with {cpu_count} CPUs under --root");
        for ((name, millis), pid) in ["80x24", "200x50", "json", "csv", "table"].iter().zip(&millis).zip(&pids) {
            println!("  {name:<7} {millis:5.2} ms, {:.1} MB", read_peak_memory(*pid)?);
        }
        if cpu_count == 1_024 {
            print_verdict("slowest refresh, ms", millis.iter().copied().fold(0.0, f64::max), 5.0);
        }
    }
    Ok(())
}
