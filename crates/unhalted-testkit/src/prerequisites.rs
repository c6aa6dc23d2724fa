//! Checks what a test needs, and reports the skipped tests when the test binary exits.

use crate::get_test_name;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Mutex, Once};

/// The names of the skipped tests, by missing prerequisite.
static SKIPPED_TESTS: Mutex<BTreeMap<String, BTreeSet<String>>> = Mutex::new(BTreeMap::new());

/// Returns `is_met`. If that is false, reports the test as skipped, or panics if `CI` is set.
pub fn check_prerequisite(prerequisite: &str, is_met: bool) -> bool {
    if !is_met {
        assert!(std::env::var_os("CI").is_none(), "{} needs {prerequisite}, and CI is set", get_test_name());
        report_skip(prerequisite);
    }
    is_met
}

/// Reports the current test, or a part of it, as skipped, even if `CI` is set. This is for hardware that CI may lack;
/// use [`check_prerequisite`] for anything else.
pub fn report_skip(prerequisite: &str) {
    static REGISTER_SUMMARY: Once = Once::new();
    // SAFETY: `print_skip_summary` is a function without arguments that stays valid until the process exits.
    REGISTER_SUMMARY.call_once(|| assert_eq!(unsafe { libc::atexit(print_skip_summary) }, 0));
    let is_new = SKIPPED_TESTS.lock().unwrap().entry(prerequisite.into()).or_default().insert(get_test_name());
    if is_new {
        // `eprintln!` would be captured by the test harness, which discards the output of a test that passes.
        let _ = writeln!(std::io::stderr(), "SKIPPED {}: needs {prerequisite}", get_test_name());
    }
}

extern "C" fn print_skip_summary() {
    let Ok(skipped_tests) = SKIPPED_TESTS.lock() else { return };
    let test_count = skipped_tests.values().flatten().collect::<BTreeSet<_>>().len();
    let mut summary = format!("skipped: {test_count} of the passed tests, in whole or in part\n");
    for (prerequisite, tests) in skipped_tests.iter() {
        summary += &format!("{:>6} for lack of {prerequisite}\n", tests.len());
    }
    let _ = writeln!(std::io::stdout(), "{summary}");
}

pub fn needs_root() -> bool {
    check_prerequisite("root", rustix::process::geteuid().is_root())
}

pub fn needs_program(name: &str) -> bool {
    check_prerequisite(name, is_successful(Command::new("sh").args(["-c", "command -v \"$0\"", name])))
}

/// Debian installs an MPI compiler wrapper even without the headers that it needs.
pub fn needs_mpi_compiler(compiler: &str) -> bool {
    let has_header = is_successful(Command::new(compiler).args(["-E", "-include", "mpi.h", "-x", "c", "/dev/null"]));
    check_prerequisite(&format!("{compiler} and its mpi.h"), has_header)
}

pub fn needs_python_module(module: &str) -> bool {
    let has_module = is_successful(Command::new("python3").args(["-c", &format!("import {module}")]));
    check_prerequisite(&format!("the Python module {module}"), has_module)
}

/// Requires that an unprivileged user can open perf events for its own processes, but not for a whole CPU.
pub fn needs_per_process_perf() -> bool {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    check_prerequisite("perf_event_paranoid at 1 or 2", matches!(level.trim(), "1" | "2"))
}

/// Returns a CPU for a load and another for everything else, or reports the test as skipped.
pub fn pick_two_cpus() -> Option<(u32, u32)> {
    let allowed = unhalted_sys::affinity::get_allowed_cpus().unwrap();
    check_prerequisite("two CPUs", allowed.len() >= 2).then(|| (allowed[allowed.len() - 1], allowed[0]))
}

/// Like [`pick_two_cpus`], for a test that also needs root.
pub fn pick_two_cpus_as_root() -> Option<(u32, u32)> {
    pick_two_cpus().filter(|_| needs_root())
}

fn is_successful(command: &mut Command) -> bool {
    command.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fixtures skip nothing unless this is set, so that `--include-ignored` passes.
    const FIXTURE_VARIABLE: &str = "UNHALTED_SKIP_FIXTURE";

    #[test]
    #[ignore = "run by other tests"]
    fn fixture_without_program() {
        if std::env::var_os(FIXTURE_VARIABLE).is_some() {
            assert!(!needs_program("no-such-program"));
            assert!(!needs_program("no-such-program"));
            report_skip("a PMU");
        }
    }

    #[test]
    #[ignore = "run by other tests"]
    fn fixture_without_pmu() {
        if std::env::var_os(FIXTURE_VARIABLE).is_some() {
            report_skip("a PMU");
        }
    }

    /// Runs the fixtures that match `filter`, and returns whether they passed and the standard output.
    fn run_fixtures(filter: &str, is_ci: bool) -> (bool, String) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", filter]).env(FIXTURE_VARIABLE, "1").env_remove("CI");
        if is_ci {
            command.env("CI", "true");
        }
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    }

    #[test]
    fn summary_follows_the_test_result() {
        let (has_passed, stdout) = run_fixtures("fixture_without", false);
        assert!(has_passed, "{stdout}");
        let summary: Vec<_> = stdout.split_once("test result:").unwrap().1.trim().lines().skip(2).collect();
        let expected = [
            "skipped: 2 of the passed tests, in whole or in part",
            "     2 for lack of a PMU",
            "     1 for lack of no-such-program",
        ];
        assert_eq!(summary, expected);
    }

    #[test]
    fn missing_program_fails_in_ci() {
        let (has_passed, stdout) = run_fixtures("fixture_without_program", true);
        assert!(!has_passed && !stdout.contains("skipped:"), "{stdout}");
    }

    #[test]
    fn missing_pmu_is_skipped_in_ci() {
        let (has_passed, stdout) = run_fixtures("fixture_without_pmu", true);
        assert!(has_passed && stdout.contains("1 for lack of a PMU"), "{stdout}");
    }
}
