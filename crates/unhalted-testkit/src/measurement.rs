//! Runs a measuring test, and retries it only if the machine was measurably disturbed.

use crate::disturbance::{Disturbance, DisturbanceMeter};
use crate::{get_test_name, lock_machine};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;
use unhalted_sys::affinity::{get_allowed_cpus, set_affinity};

const MAX_ATTEMPTS: u32 = 3;

/// Gives a short disturbance time to end.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Runs `test`, whose result depends on CPU time or latency, while holding the machine lock.
///
/// A failed attempt is repeated, up to 3 attempts in all, only if steal or unrelated processes took a significant
/// amount of CPU time during it. Each attempt starts with the caller's CPU affinity.
pub fn run_measurement(test: impl Fn()) {
    let _lock = lock_machine();
    let allowed_cpus = get_allowed_cpus().unwrap();
    let run_attempt = || {
        let meter = DisturbanceMeter::start();
        let result = catch_unwind(AssertUnwindSafe(&test));
        set_affinity(allowed_cpus.iter().copied()).unwrap();
        // Writeback lasts longer than `RETRY_DELAY`, so it is completed before the next attempt.
        result.map_err(|panic| Failure { panic, disturbance: meter.read() }).inspect_err(|_| rustix::fs::sync())
    };
    // `eprintln!` would be captured by the test harness, which discards the output of a test that passes.
    retry_while_disturbed(run_attempt, RETRY_DELAY, &mut std::io::stderr());
}

struct Failure {
    panic: Box<dyn std::any::Any + Send>,
    disturbance: Disturbance,
}

/// Calls `run_attempt` until it succeeds, and resumes the panic of a failure that is undisturbed or the last.
fn retry_while_disturbed(mut run_attempt: impl FnMut() -> Result<(), Failure>, delay: Duration, log: &mut impl Write) {
    for attempt in 1..=MAX_ATTEMPTS {
        let Err(Failure { panic, disturbance }) = run_attempt() else { return };
        let is_disturbed = disturbance.is_significant();
        let should_retry = is_disturbed && attempt < MAX_ATTEMPTS;
        let _ = writeln!(
            log,
            "{} {}: attempt {attempt} of {MAX_ATTEMPTS} failed and was {}: {disturbance}",
            if should_retry { "RETRYING" } else { "NOT RETRYING" },
            get_test_name(),
            if is_disturbed { "disturbed" } else { "undisturbed" },
        );
        if !should_retry {
            resume_unwind(panic);
        }
        std::thread::sleep(delay);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MS, get_first_cpu, pin_to_cpu};

    struct Outcome {
        attempt_count: usize,
        /// The number of the attempt whose panic was resumed.
        failed_attempt: Option<usize>,
        log: String,
    }

    /// Runs attempts that fail with each of `steal_ms` in turn, and then succeed.
    fn run_failures(steal_ms: &[u32]) -> Outcome {
        let mut attempt_count = 0;
        let run_attempt = || {
            attempt_count += 1;
            let Some(&steal_ms) = steal_ms.get(attempt_count - 1) else { return Ok(()) };
            let disturbance = Disturbance { elapsed: 1_000 * MS, steal: steal_ms * MS, ..Disturbance::default() };
            Err(Failure { panic: Box::new(attempt_count), disturbance })
        };
        let mut log = Vec::new();
        let result = catch_unwind(AssertUnwindSafe(|| retry_while_disturbed(run_attempt, Duration::ZERO, &mut log)));
        let failed_attempt = result.err().map(|panic| *panic.downcast().unwrap());
        Outcome { attempt_count, failed_attempt, log: String::from_utf8(log).unwrap() }
    }

    #[test]
    fn success_runs_once() {
        let outcome = run_failures(&[]);
        assert_eq!((outcome.attempt_count, outcome.failed_attempt), (1, None));
        assert_eq!(outcome.log, "");
    }

    #[test]
    fn undisturbed_failure_is_not_retried() {
        let outcome = run_failures(&[10]);
        assert_eq!((outcome.attempt_count, outcome.failed_attempt), (1, Some(1)));
        assert!(outcome.log.starts_with("NOT RETRYING") && outcome.log.contains("undisturbed"), "{}", outcome.log);
    }

    #[test]
    fn disturbed_failure_is_retried() {
        let outcome = run_failures(&[200]);
        assert_eq!((outcome.attempt_count, outcome.failed_attempt), (2, None));
        assert!(outcome.log.starts_with("RETRYING") && outcome.log.contains("steal 200 ms"), "{}", outcome.log);
    }

    #[test]
    fn undisturbed_retry_is_final() {
        let outcome = run_failures(&[200, 0]);
        assert_eq!((outcome.attempt_count, outcome.failed_attempt), (2, Some(2)));
    }

    #[test]
    fn third_failure_is_final() {
        let outcome = run_failures(&[200; 4]);
        assert_eq!((outcome.attempt_count, outcome.failed_attempt), (3, Some(3)));
    }

    #[test]
    fn affinity_is_restored() {
        let expected = get_allowed_cpus().unwrap();
        run_measurement(|| pin_to_cpu(get_first_cpu()));
        assert_eq!(get_allowed_cpus().unwrap(), expected);
    }
}
