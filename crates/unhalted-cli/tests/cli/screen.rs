//! The full-screen view, in a real terminal.

use crate::*;
use rustix::process::Signal;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use unhalted_testkit::*;

/// Runs `test` on the view of a synthetic machine whose CPU n is always n % 101 percent busy.
fn run_with_fake_machine(cpu_count: u32, test: impl FnOnce(&Tmux)) {
    if !needs_program("tmux") {
        return;
    }
    let _lock = lock_machine();
    let root = &FakeRoot::server(cpu_count);
    std::thread::scope(|scope| {
        // Dropping the sender stops the thread, also if the test panics.
        let (_stop_sender, stop_receiver) = channel::<()>();
        let tmux = Tmux::start(80, 24, &format!("NO_COLOR=1 {UNHALTED} -d 1 --root {}", root.path().display()));
        tmux.wait_for("q quit");
        // Each update adds 100 ticks. It occurs in the middle of an interval, so that each interval has exactly one.
        let start = Instant::now();
        scope.spawn(move || {
            for second in 1.. {
                let deadline = start + Duration::from_secs(second) - 700 * MS;
                let result = stop_receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()));
                if result == Err(RecvTimeoutError::Disconnected) {
                    break;
                }
                root.set_ticks(cpu_count, Duration::from_secs(second));
            }
        });
        let has_busy_time = |screen: &String| screen.lines().any(|line| line.contains("all") && line.contains('~'));
        wait_for_value(|| tmux.capture_screen(), has_busy_time);
        test(&tmux);
    });
}

#[track_caller]
fn find_line<'a>(screen: &'a str, text: &str) -> &'a str {
    let Some(line) = screen.lines().find(|line| line.contains(text)) else { panic!("no {text:?} in:\n{screen}") };
    line
}

#[test]
fn monochrome_80x24_fits_512_cpus() {
    run_with_fake_machine(512, |tmux| {
        let screen = tmux.wait_for("now");
        assert_contains(&screen, "512 CPUs");
        assert_contains(&screen, "an estimate");
        let cells = screen.lines().skip(5).take(8).flat_map(str::chars).filter(|symbol| ('▁'..='█').contains(symbol));
        assert_eq!(cells.count(), 512, "{screen}");
        assert!(!tmux.run(&["capture-pane", "-p", "-e"]).contains("38;5;"), "the screen has colour codes");
        tmux.send_keys(&["End"]);
        assert_contains(find_line(&tmux.wait_for("Tasks on CPU 511"), "▶ 511"), "~6 ");
    });
}

#[test]
fn keys_sort_group_pause_and_change_interval() {
    run_with_fake_machine(96, |tmux| {
        tmux.wait_for("now");
        tmux.send_keys(&["s", "Down"]);
        let screen = tmux.wait_for_all(&["Tasks on CPU 95", "sort:busy"]);
        assert_contains(find_line(&screen, "▶  95"), "███▓▓▓");
        tmux.send_keys(&["g"]);
        tmux.wait_for("Tasks on core 47");
        tmux.send_keys(&["g", "t", "t"]);
        // Socket 1 has CPUs 24-47 and 72-95, which are 59.5% busy on average.
        let screen = tmux.wait_for("Cgroups on socket 1");
        let socket_line = find_line(&screen, "▶   1");
        assert!(socket_line.contains("~59") || socket_line.contains("~60"), "{screen}");
        tmux.send_keys(&["g"]);
        tmux.wait_for("on node 1");
        tmux.send_keys(&["g", "+", "+", "+", "+"]);
        tmux.wait_for_all(&["ticks cannot resolve 50ms", "on CPU 95"]);

        tmux.send_keys(&["p"]);
        let paused_screen = tmux.wait_for("PAUSED");
        std::thread::sleep(400 * MS);
        assert_eq!(tmux.capture_screen(), paused_screen);
        tmux.send_keys(&["Space", "-", "?"]);
        assert!(!tmux.wait_for("Taken by the hypervisor").contains("PAUSED"));
        tmux.wait_for("every 200ms");
    });
}

#[test]
fn layout_follows_window_size() {
    run_with_fake_machine(24, |tmux| {
        tmux.wait_for("now");
        tmux.run(&["resize-window", "-x", "20", "-y", "4"]);
        tmux.wait_for("The window is too");
        // An incomplete escape sequence must not block the next resize.
        tmux.send_keys(&["M-["]);
        tmux.run(&["resize-window", "-x", "150", "-y", "60"]);
        let screen = tmux.wait_for_all(&["Tasks on", "q quit"]);
        assert_contains(screen.lines().nth(59).unwrap(), "q quit");
        assert!(screen.matches('~').count() >= 25 * 6, "{screen}");
    });
}

#[test]
fn task_names_are_escaped() {
    if !needs_program("tmux") {
        return;
    }
    let _lock = lock_machine();
    let directory = create_directory();
    std::os::unix::fs::symlink("/usr/bin/md5sum", directory.path().join("\x1b]2;x\x07<b>")).unwrap();
    let load = format!("timeout --foreground 20 {}/* /dev/zero", directory.path().display());
    let tmux = Tmux::start(80, 24, &format!("{load} & exec {UNHALTED} -d 0.2"));
    tmux.wait_for(r"\u{1b}]2;x\u{7}<b>");
    assert_ne!(tmux.read_variable("pane_title"), "x");
}

/// Returns the pid of the only child of the pane's shell.
fn read_child_pid(tmux: &Tmux) -> u32 {
    let shell_pid = tmux.read_variable("pane_pid");
    read_file("/proc", &format!("{shell_pid}/task/{shell_pid}/children")).trim().parse().unwrap()
}

/// Starts the view from an interactive shell, which has job control. Also returns the pid of the view.
fn start_in_shell() -> (Tmux, u32) {
    let tmux = Tmux::start(80, 24, "exec sh -i");
    tmux.send_keys(&[&format!("saved=$(stty -g); {UNHALTED} -d 0.1"), "Enter"]);
    tmux.wait_for("q quit");
    let pid = read_child_pid(&tmux);
    (tmux, pid)
}

/// Asserts that the shell of [`start_in_shell`] gets the terminal back in its original state.
#[track_caller]
fn assert_terminal_restored(tmux: &Tmux) {
    // Until the shell is in the foreground, the view could still read the keys.
    wait_for_value(|| tmux.read_variable("pane_current_command"), |command| command == "sh");
    wait_until_true("the alternate screen is off", || tmux.read_variable("alternate_on") == "0");
    tmux.send_keys(&["clear; [ $saved = $(stty -g) ] && echo same-$((1+1))", "Enter"]);
    tmux.wait_for("same-2");
    assert_eq!(tmux.read_variable("cursor_flag"), "1");
}

#[test]
fn quit_keys_restore_the_terminal() {
    if !needs_program("tmux") {
        return;
    }
    let _lock = lock_machine();
    for key in ["q", "C-c"] {
        let (tmux, _) = start_in_shell();
        tmux.send_keys(&[key]);
        assert_terminal_restored(&tmux);
    }
}

#[test]
fn signals_restore_the_terminal() {
    if !needs_program("tmux") {
        return;
    }
    let _lock = lock_machine();
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::ALARM] {
        println!("{signal:?}");
        let (tmux, pid) = start_in_shell();
        send_signal(pid, signal);
        assert_terminal_restored(&tmux);
    }
}

#[test]
fn suspend_and_resume() {
    if !needs_program("tmux") {
        return;
    }
    let _lock = lock_machine();
    let (tmux, pid) = start_in_shell();
    let suspend_actions: [&dyn Fn(); 2] = [&|| tmux.send_keys(&["C-z"]), &|| send_signal(pid, Signal::TSTP)];
    for suspend in suspend_actions {
        suspend();
        assert_terminal_restored(&tmux);
        tmux.send_keys(&["clear; fg", "Enter"]);
        tmux.wait_for("q quit");
        tmux.send_keys(&["?"]);
        tmux.wait_for("Help");
        tmux.send_keys(&["x"]);
        tmux.wait_for("Busy over time");
    }

    // The view exits when its terminal is closed.
    drop(tmux);
    let read_stat = || std::fs::read_to_string(format!("/proc/{pid}/stat")).ok();
    wait_for_value(read_stat, |stat| stat.as_ref().is_none_or(|stat| stat.contains(") Z ")));
}

#[test]
fn non_unicode_terminal_gets_ascii() {
    if !needs_program("tmux") {
        return;
    }
    let _lock = lock_machine();
    for variable in ["LC_ALL=C", "TERM=vt100"] {
        let tmux = Tmux::start(100, 30, &format!("{variable} {UNHALTED} -d 0.1"));
        let screen = tmux.wait_for_all(&["now", "unhalted", "q quit"]);
        assert!(screen.is_ascii(), "{screen}");
    }
}
