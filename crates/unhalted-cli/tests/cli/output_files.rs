//! No command destroys a file, or reports success for an output file that does not exist.

use crate::*;
use std::process::Stdio;
use tempfile::TempDir;
use unhalted_testkit::*;

/// Each command that writes a file, with the placeholder `FILE` for its path. `top` adds `.cpu0` itself.
const WRITING_COMMANDS: [&str; 7] = [
    "stat -o FILE.cpu0 -- true",
    "stat --append -o FILE.cpu0 -- true",
    "export run.uhr --format csv -f -o FILE.cpu0",
    "report run.uhr -f --html FILE.cpu0",
    "top -C 0 -n 1 -d 0.1 --overwrite --outfile FILE",
    "log --dir logs --pid-file FILE.cpu0",
    "record -f -o FILE.cpu0 -- true",
];

/// Returns a directory that contains the recording `run.uhr`.
fn create_recording() -> TempDir {
    let directory = create_directory();
    assert_success(&mut create_command_in(&directory, "record --source ticks -o run.uhr -- true"));
    directory
}

#[track_caller]
fn assert_refused(directory: &TempDir, script: &str, expected_message: &str) {
    assert_failure(&mut create_script_in(directory, script), expected_message);
}

#[test]
fn recording_is_never_overwritten() {
    let _lock = lock_machine();
    let directory = create_recording();
    assert_success(&mut create_script_in(
        &directory,
        "cp run.uhr intact.cpu0; head -c 20 run.uhr > damaged.cpu0; ln -s run.uhr link.cpu0",
    ));
    let recorder = Recorder::start(&mut create_command_in(&directory, "record --source ticks -o live.cpu0"));
    for name in ["intact", "damaged", "link", "live"] {
        for command in WRITING_COMMANDS.iter().filter(|command| !command.starts_with("record")) {
            let expected = if command.starts_with("log") { "is not a pid file" } else { "is a recording" };
            assert_refused(&directory, &format!("$U {}", command.replace("FILE", name)), expected);
        }
    }
    assert_refused(&directory, "$U record -f -o live.cpu0 -- true", "another unhalted is writing it");
    assert_refused(&directory, "$U stat -o /dev/stdout -- true >> intact.cpu0", "is a recording");
    recorder.stop();
    assert_success(&mut create_script_in(&directory, "cmp intact.cpu0 run.uhr"));
    assert_no_finding(&run_report(&directory, "live.cpu0"), "gap");
}

#[test]
fn foreign_symlink_is_not_followed() {
    if !needs_root() {
        return;
    }
    let _lock = lock_machine();
    let directory = create_recording();
    let links = "foreign/link.cpu0 foreign/cpu_00.log foreign/directory";
    let script = format!(
        "mkdir foreign; echo kept > target.cpu0; ln -s ../target.cpu0 foreign/link.cpu0; ln -s ../target.cpu0 foreign/cpu_00.log
        ln -s .. foreign/directory; chown -h {NOBODY} foreign {links}"
    );
    assert_success(&mut create_script_in(&directory, &script));
    for name in ["foreign/link", "foreign/directory/target"] {
        for command in WRITING_COMMANDS {
            let expected = if command.starts_with("log") { "is not a pid file" } else { "belongs to user 65534" };
            assert_refused(&directory, &format!("$U {}", command.replace("FILE", name)), expected);
        }
    }
    assert_refused(&directory, "$U log -C 0 --dir foreign", "belongs to user 65534");
    assert_eq!(read_file(&directory, "target.cpu0"), "kept\n");
}

#[test]
fn concurrent_recorder_is_refused() {
    let _lock = lock_machine();
    let directory = create_directory();
    for index in 0..10 {
        let mut command = create_command_in(&directory, &format!("record --source ticks -o {index}.uhr -- sleep 0.1"));
        let children = [(); 2].map(|()| command.stderr(Stdio::null()).spawn().unwrap());
        let statuses = children.map(|mut child| child.wait().unwrap().code().unwrap());
        assert!(matches!(statuses, [0, 125] | [125, 0]), "{statuses:?}");
    }
    assert_eq!(count_files(&directory), 10);
}

#[test]
fn removed_output_directory_is_an_error() {
    let _lock = lock_machine();
    let directory = create_directory();
    for script in [
        "$U record -o gone/run.uhr -- rm -r gone",
        "$U stat -o gone/counts -- rm -r gone",
        "$U top -C 0 -n 100 -d 0.1 --outfile gone/load & until [ -s gone/load.cpu0 ]; do sleep 0.05; done; rm -r gone; wait $!",
    ] {
        assert_refused(&directory, &format!("mkdir gone; {script}"), "it was removed");
    }
}

#[test]
fn stat_replaces_output_after_the_run() {
    let directory = create_directory();
    assert_refused(&directory, "echo earlier > counts; $U stat -o counts -- /no/such/program", "cannot run");
    assert_eq!(read_file(&directory, "counts"), "earlier\n");
    assert_eq!(capture_stdout(&mut create_command_in(&directory, "stat -o counts -- cat counts")), "earlier\n");
    let counts = read_file(&directory, "counts");
    assert!(counts.contains("task-clock") && !counts.contains("earlier"), "{counts}");
}

#[test]
fn stat_writes_one_file_per_rank() {
    let directory = create_directory();
    let script = "for rank in 0 1; do for options in '-o out.txt' '--append -o all' '-o /dev/null'; do
        PMI_RANK=$rank $U stat $options -- true || exit; done; done; ls; grep -c task-clock all";
    assert_eq!(capture_stdout(&mut create_script_in(&directory, script)), "all\nout.rank0.txt\nout.rank1.txt\n2\n");
}

#[test]
fn only_stale_pid_file_is_replaced() {
    let _lock = lock_machine();
    let directory = create_directory();
    assert_refused(&directory, "$U log --pid-file /dev/null", "is not a pid file");
    assert_refused(&directory, "echo $$ > pid; $U log --pid-file pid", "which still runs");
    let script = "sh -c 'echo $$' > pid; pid=$($U log --pid-file pid) && [ $(cat pid) = $pid ] && kill $pid";
    assert_success(&mut create_script_in(&directory, script));
    wait_until_true("the pid file is removed", || !has_file(&directory, "pid"));
}

#[test]
fn export_format_follows_the_extension() {
    let directory = create_recording();
    for name in ["x.tsv", "x.XLSX", "x.csv.gz", "x.csv.gz --format csv"] {
        assert_refused(&directory, &format!("$U export run.uhr -o {name}"), "export does not write");
    }
    assert_eq!(count_files(&directory), 1);
    for (name, options, prefix) in [("x.ndjson", "", "{"), ("x.txt", "", "time_ns,"), ("x.tsv", "--format json", "{")] {
        assert_success(&mut create_command_in(&directory, &format!("export run.uhr -o {name} {options}")));
        assert!(read_file(&directory, name).starts_with(prefix), "{name}");
    }
}

#[test]
fn page_omits_arguments_by_default() {
    let directory = create_directory();
    assert_success(&mut create_command_in(&directory, "record --source ticks -- /bin/true --password=hunter2"));
    let default_page = capture_stdout(&mut create_command_in(&directory, "report --html -"));
    assert!(default_page.contains(r#""command":"true""#));
    assert!(!default_page.contains("hunter2"));
    assert!(capture_stdout(&mut create_command_in(&directory, "report --html - --html-arguments")).contains("hunter2"));
}
