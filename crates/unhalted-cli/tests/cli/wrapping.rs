//! Wrapping a command changes neither its environment, nor its signals, nor its exit status.

use crate::*;
use rustix::process::Signal;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use unhalted_testkit::*;

#[test]
fn exit_status_is_propagated() {
    for (script, expected_code) in [("exit 3", 3), ("ulimit -c 0; kill -SEGV $$", 139)] {
        assert_exit(create_command("stat -- sh -c").arg(script), expected_code, "seconds time elapsed");
    }
}

#[test]
fn own_errors_have_distinct_statuses() {
    for (arguments, expected_code) in [
        ("-- /no/such/program", 127),
        ("-- /etc/passwd", 126),
        ("-o /no/such/file -- true", 125),
        ("-o /dev/full -- true", 125),
        ("-p 2147483647", 2),
    ] {
        let output = create_command(&format!("stat {arguments}")).output().unwrap();
        assert_eq!(output.status.code(), Some(expected_code), "{output:?}");
        assert!(output.stderr.starts_with(b"unhalted: "), "{output:?}");
    }
}

/// Runs `probe` under `wrapper`, with non-default limits, descriptors and signals. Returns its standard output.
fn run_probe(wrapper: &str, probe: &str) -> String {
    let script = format!(
        r#"ulimit -S -n 77; exec 7</dev/null; exec env --block-signal=USR2 --ignore-signal=CHLD,INT {wrapper} "$@""#
    );
    let mut command = create_script(&script);
    command.arg("sh").args(probe.split(' ')).env("LC_ALL", "de_DE.UTF-8");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(b"input");
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{wrapper} {probe}: {output:?}");
    decode_utf8(&output.stdout)
}

#[test]
fn process_state_is_inherited() {
    for probe in [
        "grep -E ^(Sig(Blk|Ign)|Cpus_allowed:) /proc/self/status",
        "cat /proc/self/limits -",
        "ls /proc/self/fd",
        "env",
    ] {
        assert_eq!(run_probe("$U stat -a -e cs --", probe), run_probe("", probe), "{probe}");
    }
}

/// Like [`create_command`], but resets the signals that tests inherit as ignored under nohup or in the background.
fn create_command_with_default_signals(arguments: &str) -> Command {
    let mut command = Command::new("env");
    command.args(["--default-signal", UNHALTED]).args(arguments.split_whitespace());
    command
}

/// Starts `stat` around a shell that installs `trap` and loops. Returns once it has, with its standard output.
fn spawn_trapping_shell(options: &str, trap: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = create_command_with_default_signals(&format!("stat {options} -- sh -c"));
    command.arg(format!("ulimit -c 0; trap {trap}; echo ready; while :; do sleep 0.02; done"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    (child, lines)
}

#[test]
fn signals_are_forwarded() {
    for (signal, name) in [(Signal::INT, "INT"), (Signal::QUIT, "QUIT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")] {
        let (child, _stdout) = spawn_trapping_shell("-r 5 -e cs -x ,", &format!("'exit 7' {name}"));
        send_signal(child.id(), signal);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(7), "{name}: {output:?}");
        assert_contains(&decode_utf8(&output.stderr), ",cs,");
    }
}

#[test]
fn sigusr1_prints_partial_counts() {
    let (child, mut stdout) = spawn_trapping_shell("--format json -e faults", "'echo checkpoint' USR1");
    send_signal(child.id(), Signal::USR1);
    assert_eq!(stdout.next().unwrap().unwrap(), "checkpoint");
    send_signal(child.id(), Signal::TERM);
    let counts = parse_json_lines(&child.wait_with_output().unwrap().stderr);
    let [partial, total] = &counts[..] else { panic!("expected two objects: {counts:?}") };
    assert!(partial["partial"] == true && total["partial"] == false, "{counts:?}");
    assert!(partial["event"] == "faults" && total["event"] == "faults", "{counts:?}");
    assert!((1.0..=get_number(total, "value")).contains(&get_number(partial, "value")), "{counts:?}");
}

#[test]
fn system_wide_run_survives_sighup() {
    let _lock = lock_machine();
    let mut command = create_command_with_default_signals("stat -a -I 100 -e cs -x ,");
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    lines.next();
    send_signal(child.id(), Signal::HUP);
    assert_eq!(lines.by_ref().take(3).count(), 3);
    send_signal(child.id(), Signal::TERM);
    assert!(lines.count() >= 1);
    assert!(child.wait().unwrap().success());
}

#[test]
fn terminal_signals_arrive_once() {
    if !needs_program("tmux") {
        return;
    }
    let _lock = lock_machine();
    let directory = create_directory();
    // It blocks in a builtin: a shell that gets SIGTSTP during vfork stays in state D instead of T.
    let script = r#"trap 'count=$((count+1))' INT; echo pid $$ ready
        while [ -z "$count" ]; do read line; done; sleep 0.3; echo interrupts=$count"#;
    write_file(&directory, "script", script);
    let tmux = Tmux::start(100, 40, "exec sh -i");
    tmux.send_keys(&[&format!("{UNHALTED} stat -- sh {}/script", directory.path().display()), "Enter"]);
    let screen = tmux.wait_for(" ready");
    let pid = screen.split("pid ").nth(1).unwrap().split(' ').next().unwrap();
    let wait_for_state = |state: &str| {
        wait_for_value(|| read_file("/proc", &format!("{pid}/stat")), |stat| stat.contains(&format!(") {state} ")))
    };
    tmux.send_keys(&["C-z"]);
    tmux.wait_for("Stopped");
    wait_for_state("T");
    tmux.send_keys(&["fg", "Enter"]);
    wait_for_state("S");
    tmux.send_keys(&["C-c"]);
    assert_contains(&tmux.wait_for("seconds time elapsed"), "interrupts=1");
}

#[test]
fn repeats_survive_sighup_under_nohup() {
    let mut command = Command::new("nohup");
    command.args([UNHALTED, "stat", "-r", "3", "--", "sh", "-c", "kill -HUP $PPID; echo run"]);
    assert_eq!(capture_stdout(&mut command), "run\n".repeat(3));
}

#[test]
fn setuid_command_is_not_counted_as_zero() {
    if !needs_root() {
        return;
    }
    run_measurement(|| {
        let (directory, _) = copy_to_public_directory(UNHALTED);
        let stat = prefix_with_nobody(&format!("./unhalted stat --format json -e task-clock -- ./timeout 0.3 {SPIN}"));
        // 65533 is another unprivileged user.
        let script = format!(r#"cp "$(command -v timeout)" .; chown 65533 timeout; chmod u+s timeout; {stat} || true"#);
        let counts = run_stat_json(&mut create_script_in(&directory, &script));
        let task_clock = find_event(&counts, "task-clock");
        match task_clock["value"].as_f64() {
            Some(time_ms) => assert!(time_ms > 200.0, "{task_clock}"),
            None => assert_ne!(get_string(task_clock, "note"), ""),
        }
    });
}

#[test]
fn fatal_signal_is_reported() {
    let directory = create_directory();
    for (wrapper, run_count) in [("stat", 1), ("stat -r 2", 2), ("record --source ticks", 1)] {
        let script = format!("ulimit -c 0; $U {wrapper} -- sh -c 'kill -SEGV $$'");
        let output = create_script_in(&directory, &script).output().unwrap();
        assert_eq!(output.status.code(), Some(139), "{output:?}");
        let report_count = decode_utf8(&output.stderr).matches("sh was killed by signal: 11 (SIGSEGV)").count();
        assert_eq!(report_count, run_count, "{output:?}");
    }
}
