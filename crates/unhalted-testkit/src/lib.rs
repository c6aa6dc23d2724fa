//! Loads with known CPU time, synthetic machines and other helpers for tests and benchmarks.

mod disturbance;
mod fake_pmus;
mod fake_root;
mod load;
mod measurement;
mod prerequisites;
mod profile;
mod quota;
mod seccomp;
mod softirq;
mod tmux;

pub use disturbance::{DisturbanceMeter, read_steal};
pub use fake_root::FakeRoot;
pub use load::{Load, pin_to_cpu, read_thread_cpu_time};
pub use measurement::run_measurement;
pub use prerequisites::{
    check_prerequisite, needs_mpi_compiler, needs_per_process_perf, needs_program, needs_python_module, needs_root,
    pick_two_cpus, pick_two_cpus_as_root, report_skip,
};
pub use profile::profile_interrupt_percent;
pub use quota::Quota;
pub use seccomp::{run_without_bpf, run_without_bpf_and_perf};
pub use softirq::steer_softirqs;
pub use tmux::Tmux;
pub use unhalted_sys::cpu::counted_loop;

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// The id of the `nobody` user and group.
pub const NOBODY: u32 = 65_534;

pub const MS: Duration = Duration::from_millis(1);

const WAIT_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Takes a lock that is exclusive across test processes, and is not reentrant. A test that loads the machine holds it,
/// and so does [`run_measurement`].
pub fn lock_machine() -> File {
    // Every user who can run the test binaries can open their directory.
    let lock = File::open(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    lock.lock().unwrap();
    lock
}

/// The test harness names each test's thread after the test.
fn get_test_name() -> String {
    std::thread::current().name().unwrap_or_default().into()
}

/// Returns whether this is a guest of `cargo xtask lab`, whose system settings a test may change.
pub fn is_in_lab() -> bool {
    let kernel_options = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
    kernel_options.split_whitespace().any(|option| option == "unhalted_lab")
}

/// Runs `work` on a new thread that has no privileges.
pub fn run_unprivileged<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    run_on_new_thread(|| {
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(NOBODY)).unwrap();
        }
        work()
    })
}

fn run_on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let builder = std::thread::Builder::new().name(get_test_name());
    let result = std::thread::scope(|scope| builder.spawn_scoped(scope, work).unwrap().join());
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Calls `poll` until it returns `Ok`. Panics with its last error after a timeout of 20 s.
#[track_caller]
pub fn wait_until<T>(mut poll: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match poll() {
            Ok(value) => return value,
            Err(message) if start.elapsed() > WAIT_TIMEOUT => panic!("timeout after {WAIT_TIMEOUT:?}: {message}"),
            Err(_) => std::thread::sleep(POLL_INTERVAL),
        }
    }
}

/// Like [`wait_until`], for a `condition` that `description` states.
#[track_caller]
pub fn wait_until_true(description: &str, mut condition: impl FnMut() -> bool) {
    wait_until(|| if condition() { Ok(()) } else { Err(format!("expected that {description}")) });
}

/// Calls `read` until its value satisfies `predicate`, and returns that value. Has the timeout of [`wait_until`].
#[track_caller]
pub fn wait_for_value<T: std::fmt::Debug>(mut read: impl FnMut() -> T, predicate: impl Fn(&T) -> bool) -> T {
    wait_until(|| {
        let value = read();
        if predicate(&value) { Ok(value) } else { Err(format!("the last value was {value:?}")) }
    })
}

#[track_caller]
pub fn assert_within(tolerance_percent: f64, actual: f64, expected: f64) {
    let is_within = (actual - expected).abs() <= expected * tolerance_percent / 100.0;
    assert!(is_within, "{actual} is not within {tolerance_percent}% of {expected}");
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is missing from:\n{text}");
}

#[track_caller]
pub fn compute_median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    assert!(!values.is_empty(), "cannot compute the median of no values");
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

pub fn get_first_cpu() -> u32 {
    unhalted_sys::affinity::get_allowed_cpus().unwrap()[0]
}

/// Creates a temporary directory that any user may enter and write to.
pub fn create_public_directory() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&directory, Permissions::from_mode(0o777)).unwrap();
    directory
}

/// Copies `program` to `unhalted` in a new public directory. Returns the directory and the path of the copy.
pub fn copy_to_public_directory(program: &str) -> (TempDir, String) {
    let directory = create_public_directory();
    let copy_path = directory.path().join("unhalted").display().to_string();
    // A descriptor that this process opened for writing could leak into a fork, and exec would fail with ETXTBSY.
    assert!(Command::new("cp").args([program, &copy_path]).status().unwrap().success());
    (directory, copy_path)
}

/// Returns a command line that runs `command` as `nobody`.
pub fn prefix_with_nobody(command: &str) -> String {
    format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {command}")
}

/// Returns a configuration under which a property test runs the same cases every time.
pub fn create_seeded_config() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
