//! The options that `stat` shares with perf count what they say.

use crate::*;
use std::path::{Path, PathBuf};
use unhalted_testkit::*;

/// A lower bound of the page faults of `TOUCH_PAGES`, whose children each fill a buffer that is too small for a huge page.
const TOUCHED_PAGE_COUNT: f64 = 2_000.0;
const TOUCH_PAGES: &str =
    "for i in 1 2 3 4 5 6 7 8 9 10; do dd if=/dev/zero of=/dev/null bs=1M count=1 2>/dev/null; done";

/// Calls `check` with a directory and the command line of the binary, for this user and, if that is root, for `nobody`.
fn check_as_each_user(check: impl Fn(&Path, &str)) {
    let (directory, program) = copy_to_public_directory(UNHALTED);
    check(directory.path(), &program);
    if needs_root() {
        check(directory.path(), &prefix_with_nobody(&program));
    }
}

#[test]
fn default_summary_has_cpu_times_and_migrations() {
    let Some((cpu, other_cpu)) = pick_two_cpus() else { return };
    run_measurement(|| {
        // The shell moves itself 20 times, and then a child spins in user mode.
        let script = format!(
            "for i in 1 2 3 4 5 6 7 8 9 10; do taskset -pc {cpu} $$; taskset -pc {other_cpu} $$; done >/dev/null
            timeout 0.3 {SPIN}; true"
        );
        let counts = run_stat_json(create_command("stat --format json -- sh -c").arg(&script));
        assert!(get_event_value(&counts, "cpu-migrations") >= 19.0, "{counts:?}");
        let [user_ns, system_ns] = ["user_time", "system_time"].map(|event| get_event_value(&counts, event));
        assert!(user_ns > 2e8, "{counts:?}");
        assert_within(1.0, (user_ns + system_ns) / 1e6, get_event_value(&counts, "task-clock"));

        let table = capture_stderr(create_command("stat -- sh -c").arg(&script));
        let get_seconds = |name| table.lines().find_map(|line| line.trim().strip_suffix(name)?.parse::<f64>().ok());
        assert!(get_seconds(" seconds user") > Some(0.2) && get_seconds(" seconds sys").is_some(), "{table}");
    });
}

#[test]
fn no_inherit_excludes_children() {
    let _lock = lock_machine();
    check_as_each_user(|directory, program| {
        let count_faults = |options| {
            let script = format!("{program} stat --format json -e faults {options} -- sh -c '{TOUCH_PAGES}'");
            let counts = run_stat_json(&mut create_script_in(directory, &script));
            assert_eq!(counts[0]["coverage_pct"], 100.0, "{script}");
            get_event_value(&counts, "faults")
        };
        assert!(count_faults("") > TOUCHED_PAGE_COUNT);
        assert!((20.0..TOUCHED_PAGE_COUNT / 2.0).contains(&count_faults("-i")));
    });
}

#[test]
fn threads_are_counted_separately() {
    check_as_each_user(|directory, program| {
        run_measurement(|| {
            let _load = Load::spinner("a,\x1b\"b", get_first_cpu());
            let run = |options: String| create_script_in(directory, &format!("{program} stat -e task-clock {options}"));
            let pid = std::process::id();
            let counts = run_stat_json(&mut run(format!("--format json --per-thread -p {pid} --timeout 200")));
            let spinner = &filter_rows(&counts, "thread", "a,\x1b\"b")[0];
            assert_within(15.0, get_number(spinner, "value"), 200.0);
            assert!(get_number(&filter_rows(&counts, "tid", pid)[0], "value") < 20.0, "{counts:?}");

            let tid = &spinner["tid"];
            let counts = run_stat_json(&mut run(format!("--format json -t {tid} --timeout 200")));
            assert_within(15.0, get_event_value(&counts, "task-clock"), 200.0);

            let line = capture_stderr(&mut run(format!("-x, --per-thread -t {tid} true")));
            assert!(line.starts_with(&format!(r#"a_\u{{1b}}"b-{tid},"#)), "{line}");
            let object = &run_stat_json(&mut run(format!("-j --per-thread -t {tid} true")))[0];
            assert_eq!(object["thread"], format!("a,\x1b\"b-{tid}"));
        });
    });
}

#[test]
fn run_ends_with_its_thread() {
    let _lock = lock_machine();
    let (sender, receiver) = std::sync::mpsc::channel();
    let (stop_sender, stop_receiver) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        sender.send(rustix::thread::gettid().as_raw_nonzero()).unwrap();
        let _ = stop_receiver.recv();
    });
    let mut command = create_command(&format!("stat -x, -e cs -I 10 -t {}", receiver.recv().unwrap()));
    let mut child = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut stderr = child.stderr.take().unwrap();
    std::io::Read::read_exact(&mut stderr, &mut [0]).unwrap();
    drop(stop_sender);
    assert!(wait_for_value(|| child.try_wait().unwrap(), Option::is_some).unwrap().success());
}

#[test]
fn all_threads_include_the_command() {
    if !needs_root() {
        return;
    }
    let _lock = lock_machine();
    let script = r#"unshare --pid --fork --mount-proc sh -c 'sleep 20 &
        until grep -q "(sleep) S" /proc/$!/stat; do :; done; $U stat -x, -a --per-thread -e faults true'"#;
    let output = capture_stderr(&mut create_script(script));
    // The sleeping process has no faults, and so no line.
    assert!(output.lines().any(|line| line.starts_with("true-")) && !output.contains("sleep-"), "{output}");
}

#[test]
fn cpus_are_summed_by_location() {
    let root = FakeRoot::server(8);
    for cpu in 0..8 {
        let first_cpu = cpu % 4;
        for (file, text) in [
            ("topology/core_id", (cpu % 2 * 8).to_string()),
            ("topology/cluster_id", (cpu % 2).to_string()),
            ("cache/index2/level", "2".into()),
            ("cache/index2/shared_cpu_list", format!("{first_cpu},{}", first_cpu + 4)),
            ("cache/index3/level", "3".into()),
            ("cache/index3/shared_cpu_list", if first_cpu < 2 { "0-1,4-5" } else { "2-3,6-7" }.into()),
        ] {
            root.write_cpu(&format!("cpu{cpu}/{file}"), &text);
        }
    }
    // The command replaces the file, so that CPU n waits 2^n ns and a sum shows which CPUs it includes.
    let format_schedstat =
        |factor: u32| -> String { (0..8).map(|cpu| format!("cpu{cpu} 0 0 0 0 0 0 0 {} 0\n", factor << cpu)).collect() };
    root.write("proc/later", &format_schedstat(1));
    for (options, expected) in [
        ("--per-socket", &[("S0", 0b0011_0011_u32), ("S1", 0b1100_1100)][..]),
        ("--per-node -C 1-3", &[("N0", 0b0010), ("N1", 0b1100)]),
        ("-A --per-die", &[("S0-D0", 0b0011_0011), ("S1-D0", 0b1100_1100)]),
        ("--per-core", &[("S0-D0-C0", 0x11), ("S0-D0-C8", 0x22), ("S1-D0-C0", 0x44), ("S1-D0-C8", 0x88)]),
        ("--per-cluster -C 3,7", &[("S1-D0-CLS1", 0x88)]),
        ("--per-cache", &[("S0-D0-L3-ID0", 0b0011_0011), ("S1-D0-L3-ID2", 0b1100_1100)]),
        ("--per-cache=l2 -C 0,1,5", &[("S0-D0-L2-ID0", 0x01), ("S0-D0-L2-ID1", 0x22)]),
    ] {
        root.write("proc/schedstat", &format_schedstat(0));
        let arguments = format!("stat --root . --format json -e cpu-wait {options} cp proc/later proc/schedstat");
        let counts = run_stat_json(&mut create_command_in(root.path(), &arguments));
        let actual: Vec<_> =
            counts.iter().map(|count| (get_string(count, "location"), get_number(count, "value") as u32)).collect();
        assert_eq!(actual, expected, "{options}");
        for (count, (_, cpu_mask)) in counts.iter().zip(expected) {
            assert_eq!(count["cpu_count"], cpu_mask.count_ones(), "{options}");
        }
    }
}

/// A cgroup in the unified hierarchy, which is removed on drop.
struct UnifiedCgroup(PathBuf);

impl UnifiedCgroup {
    fn create(name: &str) -> Option<Self> {
        let has_version_1 = read_file("/proc/self", "cgroup").contains("perf_event");
        let mount_points = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(Path::new);
        let mount_point = mount_points.into_iter().find(|path| has_file(path, "cgroup.controllers") && !has_version_1);
        let cgroup = mount_point.map(|path| path.join(name)).filter(|path| std::fs::create_dir_all(path).is_ok());
        check_prerequisite("a writable unified cgroup hierarchy", cgroup.is_some());
        cgroup.map(Self)
    }
}

impl Drop for UnifiedCgroup {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}

#[test]
fn cgroups_are_counted_separately() {
    if !needs_root() {
        return;
    }
    let _lock = lock_machine();
    let Some(used) = UnifiedCgroup::create("unhalted-stat-used") else { return };
    let Some(_empty) = UnifiedCgroup::create("unhalted-stat-empty") else { return };
    // The same work runs outside the cgroup and then inside it.
    let script = format!("{TOUCH_PAGES}; echo $$ > {}/cgroup.procs; sleep 0.01; {TOUCH_PAGES}", used.0.display());
    let run = |options| run_stat_json(create_command(&format!("stat --format json {options} -- sh -c")).arg(&script));

    let counts = run("-e faults,faults,faults -G unhalted-stat-used,,/unhalted-stat-empty");
    let cgroups: Vec<_> = counts.iter().map(|count| count["cgroup"].as_str()).collect();
    assert_eq!(cgroups, [Some("unhalted-stat-used"), None, Some("/unhalted-stat-empty")]);
    let [inside, everywhere, empty] = get_column(&counts, "value")[..] else { panic!("{counts:?}") };
    assert!(inside > TOUCHED_PAGE_COUNT && everywhere > inside + TOUCHED_PAGE_COUNT && empty == 0.0, "{counts:?}");

    let counts = run("-e cpu-clock,cs,busy --for-each-cgroup unhalted-stat-empty,unhalted-stat-used");
    assert_eq!(counts.len(), 6);
    let used_counts = filter_rows(&counts, "cgroup", "unhalted-stat-used");
    assert!(
        get_event_value(&used_counts, "cpu-clock") > 1.0 && get_event_value(&used_counts, "cs") >= 10.0,
        "{counts:?}"
    );
    assert_contains(get_string(find_event(&used_counts, "busy"), "note"), "cannot be counted for a cgroup");
}

#[test]
fn delay_excludes_the_start() {
    check_as_each_user(|directory, program| {
        run_measurement(|| {
            let script =
                format!("{program} stat --format json -D 300 -- sh -c 'timeout 0.2 {}; sleep 0.3'", "yes >/dev/null");
            let counts = run_stat_json(&mut create_script_in(directory, &script));
            assert!(get_event_value(&counts, "task-clock") < 30.0, "{counts:?}");
            assert_within(30.0, get_event_value(&counts, "duration_time"), 2.1e8);
        });
    });
    let counts = run_stat_json(&mut create_command("stat --format json -D 1m -e faults true"));
    assert_eq!(counts[0]["note"], "not counted");
}

#[test]
fn control_selects_what_is_counted() {
    let _lock = lock_machine();
    check_as_each_user(|directory, program| {
        let workload = format!(
            r#"send() {{ echo $1 >&4; timeout 20 head -c 5 <&5 >/dev/null; }}; work() {{ {TOUCH_PAGES}; }}
            work; send enable; work; send disable; work; send unknown; work; send " ENABLE"; work"#
        );
        let count_faults = |options| {
            let script = format!(
                r#"rm -f control ack; mkfifo control ack; exec 4<>control 5<>ack
                {program} stat --format json -e faults {options} -- sh -c "$WORKLOAD""#
            );
            let counts = run_stat_json(create_script_in(directory, &script).env("WORKLOAD", &workload));
            get_number(counts.last().unwrap(), "value")
        };
        let disabled_first = count_faults("-D -1 --control fd:4,5");
        assert!(disabled_first > 2.0 * TOUCHED_PAGE_COUNT);
        assert_within(10.0, count_faults("--control fd:4,5 -I 100 --summary"), disabled_first * 3.0 / 2.0);
    });
}

#[test]
fn summary_is_the_sum_of_the_intervals() {
    let _lock = lock_machine();
    let mut command = create_command("stat --format json -e faults -I 20 --summary -- sh -c");
    let counts = run_stat_json(command.arg(format!("{TOUCH_PAGES}; sleep 0.05; {TOUCH_PAGES}")));
    let (total, intervals) = counts.split_last().unwrap();
    assert!(total["total"] == true && intervals.iter().all(|count| count["total"] == false), "{counts:?}");
    assert_eq!(get_column(intervals, "value").iter().sum::<f64>(), get_number(total, "value"));
}

#[test]
fn hooks_are_not_counted() {
    let _lock = lock_machine();
    let mut command = create_command("stat --format json");
    let counts = run_stat_json(command.args(["--pre", TOUCH_PAGES, "--post", TOUCH_PAGES, "true"]));
    assert!(get_event_value(&counts, "page-faults") < TOUCHED_PAGE_COUNT / 2.0, "{counts:?}");
}

#[test]
fn failed_hook_ends_the_runs() {
    let output = assert_exit(&mut create_command("stat --pre false echo run"), 125, "--pre failed with status 1");
    assert_eq!(decode_utf8(&output.stdout), "");
    let output = assert_exit(&mut create_command("stat -r 3 --post false echo run"), 125, "seconds time elapsed");
    assert_eq!(decode_utf8(&output.stdout), "run\n");
}

#[test]
fn table_lists_each_run() {
    let table = capture_stderr(&mut create_command("stat -n -r 3 --table true"));
    let parse_seconds = |line: &str| line.split_whitespace().next().unwrap().parse::<f64>().unwrap();
    let run_seconds: Vec<_> = table.lines().filter(|line| line.ends_with('#')).map(parse_seconds).collect();
    assert_eq!(run_seconds.len(), 3, "{table}");
    let mean_seconds = table.lines().find(|line| line.contains("seconds time elapsed")).map(parse_seconds).unwrap();
    assert!((run_seconds.iter().sum::<f64>() / 3.0 - mean_seconds).abs() < 2e-6, "{table}");
}

#[test]
fn unlimited_repeat_prints_each_run() {
    let directory = create_directory();
    let mut command = create_script_in(&directory, r#"env --default-signal $U stat -r 0 -x, -e cs sh -c "$SCRIPT""#);
    command.env("SCRIPT", "echo >>runs; [ $(wc -l <runs) != 3 ] || { kill $PPID; exec sleep 20; }");
    assert_eq!(decode_utf8(&assert_exit(&mut command, 143, "").stderr).matches(",cs,").count(), 3);
}

#[test]
fn thousands_separators_follow_the_options_and_the_locale() {
    for (environment, options, expected) in [
        ("", "", true),
        ("", "--no-big-num", false),
        ("LC_ALL=C", "", false),
        ("LC_ALL=C", "--no-big-num -B", true),
        ("", "-o /dev/stderr", false),
        ("LANG=en_US.UTF-8", "-o /dev/stderr", true),
    ] {
        let script =
            format!("env -u LANG -u LC_ALL -u LC_NUMERIC {environment} $U stat -e duration_time {options} true");
        assert_eq!(capture_stderr(&mut create_script(&script)).contains(','), expected, "{script}");
    }
}

#[test]
fn metrics_are_computed_from_their_events() {
    let _lock = lock_machine();
    let mut command = create_command("stat --format json -e cs -M page_faults_per_second,CS_per_second -- sh -c");
    let records = run_stat_json(command.arg(TOUCH_PAGES));
    let seconds = get_number(&records[0], "interval_ns") / 1e9;
    for (metric, event) in [("page_faults_per_second", "page-faults"), ("CS_per_second", "context-switches")] {
        let record = find_row(&records, "metric_name", metric);
        assert!(record["value"].is_null() && record["coverage_pct"] == 100.0, "{record}");
        assert_within(0.01, get_number(record, "metric"), get_event_value(&records, event) / seconds);
    }
}

#[test]
fn metrics_appear_in_every_format() {
    let run = |options| capture_stderr(&mut create_command(&format!("stat -M page_faults_per_second {options} true")));
    let line = run("-x,");
    let fields: Vec<_> = line.trim_end().split(',').collect();
    assert_eq!((fields.len(), fields[2], fields[6]), (7, "page-faults", "/sec  page_faults_per_second"));
    assert!(fields[5].parse::<f64>().unwrap() > 0.0, "{line}");
    assert_contains(&run("-j"), r#""metric-unit" : "/sec  page_faults_per_second"}"#);
    assert_contains(&run(""), "/sec  page_faults_per_second\n");

    let columns = run("-x, --metric-only");
    let value = columns.strip_prefix("/sec  page_faults_per_second,\n").unwrap().strip_suffix(",\n").unwrap();
    assert!(value.parse::<f64>().unwrap() > 0.0, "{columns}");
    let object: Value = serde_json::from_str(&run("-j --metric-only")).unwrap();
    assert!(get_string(&object, "/sec  page_faults_per_second").parse::<f64>().unwrap() > 0.0, "{object}");
}

#[test]
fn missing_metric_is_not_a_number() {
    // This machine has no PMU.
    let root = FakeRoot::server(4);
    let run = |options| capture_stderr(create_command_with_root(&root, "stat").args(options).arg("true"));
    assert_eq!(run(["-x,", "-Mgflops"]), "<not supported>,,gflops,0,100.00,,\n");
    let record: Value = serde_json::from_str(&run(["--format=json", "-Mgflops"])).unwrap();
    assert!(record["metric"].is_null() && get_string(&record, "note").starts_with("not supported: "), "{record}");
    assert_contains(&run(["-j", "--topdown"]), r#"retiring" : "nan""#);
}

#[test]
fn quiet_prints_nothing() {
    assert_eq!(capture_stderr(&mut create_command("stat --quiet -D 1 true")), "");
}

#[test]
fn invalid_command_lines_name_the_cause() {
    let directory = create_directory();
    write_file(&directory, "file", "");
    for (arguments, expected) in [
        ("--bpf-counters", "perf's option --bpf-counters is not supported"),
        ("-T", "perf's option --transaction (-T) is not supported"),
        ("--filter pid==1", "perf's option --filter is not supported"),
        ("--no-such-option", "--no-such-option"),
        ("--table", "--repeat"),
        ("--per-thread", "needs -p, -t or -a"),
        ("--per-core -p 2147483647", "count tasks"),
        ("--per-cache=L9", "\"L9\" is not a cache"),
        ("-t 2147483647", "is not a running thread"),
        ("-i -p 2147483647", "is not a running process"),
        ("-G no-such-cgroup", "\"no-such-cgroup\" is not a cgroup"),
        ("-G ../..", "is not a cgroup"),
        ("-e cs -G a,b", "\"b\" has no event"),
        ("-M ipcc", "\"ipcc\" is not a metric"),
        ("-M os -G a,b", "use --for-each-cgroup"),
        ("--cputype 123", "is not a core PMU"),
        ("-D -2", "\"-2\""),
        ("--log-fd 77", "\"77\" is not an open file descriptor"),
        ("--control fd:77", "\"77\" is not an open file descriptor"),
        ("--control fifo:file", "is not a FIFO"),
        ("--control pipe", "expected fd:N"),
    ] {
        assert_exit(&mut create_command_in(&directory, &format!("stat {arguments} -- touch ran")), 2, expected);
    }
    assert_eq!(count_files(&directory), 1);
    assert_exit(&mut create_command("stat record true"), 127, "`stat record` is not supported");
}
