//! An independent measurement of interrupt time, from `perf record`.

use std::process::Command;
use std::time::Duration;

/// About 2 kHz, and not a divisor of the tick period.
const PERIOD_NS: u64 = 487_000;

/// Returns the percentage of profile samples, over `duration`, in which `cpu` is inside a softirq. The sampling timer
/// cannot interrupt a hard interrupt, so those are excluded.
pub fn profile_interrupt_percent(cpu: u32, duration: Duration) -> f64 {
    let directory = tempfile::tempdir().unwrap();
    let run_perf = |arguments: String| {
        let output = Command::new("perf").args(arguments.split(' ')).current_dir(&directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    };
    run_perf(format!(
        "record -q -B -N -g -e cpu-clock -c {PERIOD_NS} -C {cpu} -o profile sleep {}",
        duration.as_secs_f64()
    ));
    let script = run_perf("script -i profile -F time,ip,sym".into());
    let samples: Vec<_> = script.split("\n\n").filter(|sample| !sample.trim().is_empty()).collect();
    let is_in_softirq = |sample: &&&str| sample.contains("handle_softirqs") || sample.contains("__do_softirq");
    // The divisor is the sample count, because the kernel throttles the timer of a CPU that takes no ticks.
    100.0 * samples.iter().filter(is_in_softirq).count() as f64 / samples.len() as f64
}
