//! `stat` and the installed `perf stat` get the same command lines, and must give the same layout and exit status.

use crate::*;
use unhalted_testkit::*;

/// A clock, a count, and an event that no machine has.
const EVENTS: &str = "-e task-clock,page-faults,L1-icache-prefetch-misses";

/// A `sed` script that replaces what differs between runs: dates, rate prefixes, and digits other than decimal places.
/// An ordinary user's perf also restricts every event to user mode.
const MASK_VALUES: &str = r"s/^# started on ... ... .. ..:..:.. ....$/# started/; s/:u\b//; s/[KMG]\/sec/\/sec/
    s/[0-9]/9/g; s/(^|[^.9])9+/\19/g; s/ +/ /g; s/^ //; s/ $//; /^$/d";

/// A command that exits with 3. perf can lose the status of one that exits at once.
const FAILING_COMMAND: &str = "sh -c 'sleep 0.1; exit 3'";

/// The two programs, with a directory in which an ordinary user can run them.
struct Programs {
    directory: tempfile::TempDir,
    unhalted: String,
}

impl Programs {
    fn new() -> Option<Self> {
        (needs_root() && needs_program("perf")).then(|| {
            let (directory, unhalted) = copy_to_public_directory(UNHALTED);
            Self { directory, unhalted }
        })
    }

    /// Runs `script` with `$STAT` set to each program, and returns the lines that each run prints.
    fn capture_lines(&self, script: &str, is_root: bool) -> [Vec<String>; 2] {
        [&self.unhalted, "perf"].map(|program| {
            let shell = if is_root { "sh".into() } else { prefix_with_nobody("sh") };
            let mut command = create_script_in(&self.directory, &format!(r#"{shell} -c "$SCRIPT" 2>&1"#));
            command.env("SCRIPT", script).env("STAT", format!("{program} stat")).env("MASK", MASK_VALUES);
            capture_stdout(command.env("LC_ALL", "C")).lines().map(String::from).collect()
        })
    }

    /// Returns the masked output of each program for `arguments`, in which `$PID` is a busy process.
    fn capture_layouts(&self, arguments: &str, is_root: bool) -> [Vec<String>; 2] {
        let spinner =
            if arguments.contains("$PID") { format!("{SPIN} & PID=$!; trap 'kill $PID' EXIT;") } else { "".into() };
        let script = format!(
            r#"directory=$(mktemp -d); cd $directory; touch out; {spinner}
            $STAT {arguments} > log 2>&1 || echo failed; cat log out | sed -E "$MASK"; rm -r $directory"#
        );
        let layouts = self.capture_lines(&script, is_root);
        assert!(!layouts[1].is_empty() && !layouts[1].contains(&"failed".into()), "perf {arguments}: {:?}", layouts[1]);
        layouts
    }
}

/// Options for commands and tasks, which need no privileges.
const TASK_OPTIONS: [&str; 9] = [
    "",
    "-i -o out",
    "-r 2",
    "-I 1000",
    "-I 1000 --summary",
    "-p $PID",
    "-t $PID",
    "--per-thread -p $PID",
    "--no-merge --scale --log-fd 1 --pre true --post true",
];

const CPU_OPTIONS: [&str; 8] = [
    "-a",
    "-C 0",
    "-a -A",
    "-a --per-core",
    "-a --per-die",
    "-a --per-socket",
    "-a --per-node",
    "-a --per-socket -I 1000 --summary",
];

/// Compares the output in `format` for every list of options, as root and as an ordinary user.
fn compare_layouts(format: &str, is_compared: impl Fn(&str, &String) -> bool) {
    let Some(programs) = Programs::new() else { return };
    let root_cases = TASK_OPTIONS.iter().chain(&CPU_OPTIONS).map(|options| (options, true));
    let user_cases = TASK_OPTIONS.iter().filter(|_| needs_per_process_perf()).map(|options| (options, false));
    for (options, is_root) in root_cases.chain(user_cases) {
        let arguments = format!("{format} {EVENTS} {options} -- sleep 0.03");
        // perf's layout differs if the busy process gets no CPU.
        run_measurement(|| {
            let [mut actual, mut expected] = programs.capture_layouts(&arguments, is_root);
            actual.retain(|line| is_compared(options, line));
            expected.retain(|line| is_compared(options, line));
            assert_eq!(actual, expected, "{arguments}, as root: {is_root}");
        });
    }
}

#[test]
fn separated_layout_matches() {
    compare_layouts("-x ';'", |_, _| true);
}

#[test]
fn json_layout_matches() {
    compare_layouts("-j", |_, _| true);
}

#[test]
fn table_layout_matches() {
    compare_layouts("", |options, line| {
        let is_reason = line.contains("L9-icache-prefetch-misses: ");
        // With --repeat, perf has no CPU times, varies the precision of the elapsed time, and omits a spread of zero.
        !is_reason && !(options == "-r 2" && (line.contains(" seconds ") || line.contains("page-faults")))
    });
}

#[test]
fn default_events_start_with_those_of_perf() {
    let Some(programs) = Programs::new() else { return };
    let _lock = lock_machine();
    for options in ["", "-a", "-d", "-dd", "-ddd", "-e cs -d"] {
        let script = format!("$STAT -x, {options} true 2>&1 | cut -d, -f3");
        let [actual, mut expected] = programs.capture_lines(&script, true);
        // On some PMUs, perf adds stalled cycles and top-down events.
        expected
            .retain(|name| !name.is_empty() && !["stalled", "topdown", "slots"].iter().any(|part| name.contains(part)));
        assert!(expected.len() >= 5 && actual.starts_with(&expected), "{options}: {actual:?}, perf {expected:?}");
    }
}

#[test]
fn exit_statuses_match() {
    let Some(programs) = Programs::new() else { return };
    for (arguments, expected) in [
        ("true", "0"),
        (&format!("-n {FAILING_COMMAND}"), "3"),
        (&format!("-r 2 {FAILING_COMMAND}"), "3"),
        ("--timeout 30 sleep 10", "0"),
        ("-I 30 --interval-count 1 sleep 10", "0"),
        ("-a -a --append --sum true", "0"),
    ] {
        run_measurement(|| {
            let statuses = programs.capture_lines(&format!("$STAT -e cs {arguments} >/dev/null 2>&1; echo $?"), true);
            assert_eq!(statuses, [[expected], [expected]], "{arguments}");
        });
    }
}

#[test]
fn hooks_run_in_the_same_order() {
    let Some(programs) = Programs::new() else { return };
    for (command, expected) in [("echo run", "pre run post pre run post"), (FAILING_COMMAND, "pre pre")] {
        let script = format!("$STAT -n -r 2 --pre 'echo pre' --post 'echo post' {command} 2>/dev/null | xargs");
        run_measurement(|| assert_eq!(programs.capture_lines(&script, true), [[expected], [expected]], "{command}"));
    }
}

#[test]
fn control_protocol_matches() {
    let Some(programs) = Programs::new() else { return };
    let _lock = lock_machine();
    // The lines are sorted, because perf's messages race with its acknowledgements.
    for channel in ["fd:4,5", "fifo:control,ack"] {
        let script = format!(
            r#"rm -f control ack; mkfifo control ack; exec 4<>control 5<>ack
            $STAT -x, -e task-clock -D -1 --control {channel} -- sh -c '
                for request in enable ping disable; do echo $request >&4; timeout 20 head -c 5 <&5 | od -An -c; done
            ' 2>&1 | sed -E "$MASK" | sort"#
        );
        let [actual, expected] = programs.capture_lines(&script, true);
        assert_eq!(expected.len(), 7, "{expected:?}");
        assert_eq!(actual, expected, "{channel}");
    }
}

#[test]
fn every_option_of_perf_is_known() {
    if !needs_program("perf") {
        return;
    }
    let options = capture_stdout(&mut create_script("perf stat --list-opts || true"));
    assert_contains(&options, "--per-thread");
    for option in options.split_whitespace() {
        // The conflict prevents a run.
        let output = create_command(&format!("stat {option}=1 -j -x,")).output().unwrap();
        assert!(!decode_utf8(&output.stderr).contains("unexpected argument"), "{option}: {output:?}");
    }
}
