//! `log`, which runs as a daemon.

use crate::*;
use rustix::process::Signal;
use std::time::Instant;
use tempfile::TempDir;
use unhalted_testkit::*;

/// A running `unhalted log`. If the test fails before [`Self::stop`], it is killed on drop.
struct Logger<'a> {
    directory: &'a TempDir,
    pid: u32,
    stderr: String,
}

impl<'a> Logger<'a> {
    fn start(directory: &'a TempDir, options: &str) -> Self {
        let output = assert_success(&mut create_command_in(directory, &format!("log --pid-file pid {options}")));
        let stdout = decode_utf8(&output.stdout);
        let logger = Self { directory, pid: stdout.trim().parse().unwrap(), stderr: decode_utf8(&output.stderr) };
        assert_eq!(read_file(directory, "pid"), stdout);
        logger
    }

    fn stop(&self, signal: Signal) {
        send_signal(self.pid, signal);
        wait_until_true("the pid file is removed", || !has_file(self.directory, "pid"));
        // The logger holds a lock on the directory until it exits.
        std::fs::File::open(self.directory).unwrap().lock().unwrap();
    }
}

impl Drop for Logger<'_> {
    fn drop(&mut self) {
        if has_file(self.directory, "pid") {
            let pid = rustix::process::Pid::from_raw(self.pid as i32).unwrap();
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

#[test]
fn signals_append_lines_and_an_end_marker() {
    let Some((cpu, other_cpu)) = pick_two_cpus() else { return };
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        let directory = create_directory();
        let logger = Logger::start(&directory, &format!("-C {cpu}"));
        send_signal(logger.pid, Signal::USR1);
        send_signal(logger.pid, Signal::HUP);
        wait_for_log_lines(&directory, cpu, 1);
        let start = Instant::now();
        let load = Load::half_busy(cpu, MS);
        std::thread::sleep(1_000 * MS);
        let busy_seconds = start.elapsed().as_secs_f64() / 2.0;
        drop(load);
        send_signal(logger.pid, Signal::USR1);
        wait_for_log_lines(&directory, cpu, 2);
        assert_ne!(run_for_exit_code(&mut create_command_in(&directory, "log")), Some(0), "a second logger started");
        logger.stop(Signal::TERM);

        let lines = wait_for_log_lines(&directory, cpu, 3);
        let cycle_delta = lines[1].total_cycles - lines[0].total_cycles;
        assert_eq!(lines[0].suffix, "(+0)");
        assert_eq!(lines[1].suffix, format!("(+{cycle_delta})"));
        assert!(lines[2].suffix.ends_with(") (end)"), "{lines:?}");
        // Without a cycle counter, the value is busy time multiplied by the frequency that stderr gives.
        if let Some((_, rate)) = logger.stderr.split_once("rate of ") {
            let mhz: f64 = rate.split(' ').next().unwrap().parse().unwrap();
            assert_within(10.0, cycle_delta, busy_seconds * mhz * 1e6);
            assert_contains(&read_file(&directory, "NOTE.txt"), "not counted cycles but busy time");
        } else {
            assert!((1e8..4e9).contains(&cycle_delta), "{lines:?}");
        }

        Logger::start(&directory, &format!("-C {cpu}")).stop(Signal::INT);
        let log = read_file(&directory, &format!("cpu_{cpu:02}.log"));
        assert_eq!(log.matches(" (end)\n\n").count(), 2, "{log}");
        assert!(log.ends_with(" (+0) (end)\n\n"), "{log}");
        assert_eq!(log.find('T'), Some("YYYY-MM-DD".len()), "{log}");
    });
}

#[test]
fn unwritable_directory_fails_before_detaching() {
    for directory in ["/proc/nowhere", "/proc/sys"] {
        let output = assert_exit(&mut create_command(&format!("log --source ticks --dir {directory}")), 1, directory);
        assert!(output.stdout.is_empty(), "{output:?}");
    }
}

#[test]
fn logging_continues_after_a_write_error() {
    let _lock = lock_machine();
    let directory = create_directory();
    let cpu = get_first_cpu();
    let logger = Logger::start(&directory, "");
    let log_path = directory.path().join(format!("cpu_{cpu:02}.log"));
    std::fs::remove_file(&log_path).unwrap();
    std::os::unix::fs::symlink("/dev/full", &log_path).unwrap();
    send_signal(logger.pid, Signal::USR1);
    let read_note = || std::fs::read_to_string(directory.path().join("NOTE.txt")).unwrap_or_default();
    wait_for_value(read_note, |note| note.contains("No space left"));
    std::fs::remove_file(&log_path).unwrap();
    logger.stop(Signal::TERM);
    assert_eq!(read_log_lines(&directory, cpu).len(), 1);
}
