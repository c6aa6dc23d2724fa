//! Invalid input is rejected with a message that names the invalid part.

use crate::*;
use unhalted_testkit::FakeRoot;

/// Like [`assert_exit`], and also asserts that standard output is empty.
#[track_caller]
fn assert_rejected(command: &mut Command, expected_code: i32, expected_message: &str) {
    assert_eq!(decode_utf8(&assert_exit(command, expected_code, expected_message).stdout), "");
}

#[test]
fn invalid_options_are_usage_errors() {
    let cases = [
        ("-C 0,3-1", "\"3-1\" runs backwards"),
        ("-C 0,x", "\"x\""),
        ("-C -1", "\"-1\""),
        ("-C 0,60000", "no such CPU online: 60000"),
        ("-d 5parsecs", "\"parsecs\""),
        ("-d 0", "above zero"),
        ("-d -1", "\"-1\""),
        ("-n 0", "above zero"),
        ("--source magic", "\"magic\" is not a source"),
        ("--format xml", "xml"),
        ("--root /no/such/directory", "/no/such/directory: No such file"),
        ("doctor --root /etc/passwd", "not a directory"),
        ("--root /etc", "proc/stat"),
    ];
    for (arguments, expected) in cases {
        assert_rejected(&mut create_command(arguments), 2, expected);
    }
    assert_rejected(&mut create_command_with_root(&FakeRoot::with_stat("hello"), "-n 1"), 2, "lists no CPU");
}

#[test]
fn unbounded_file_is_rejected() {
    let root = FakeRoot::with_stat("");
    std::fs::remove_file(root.path().join("proc/stat")).unwrap();
    std::os::unix::fs::symlink("/dev/zero", root.path().join("proc/stat")).unwrap();
    assert_rejected(&mut create_command_with_root(&root, "-n 1"), 1, "over the limit");
}

#[test]
fn unavailable_source_is_an_error() {
    let root = FakeRoot::server(4);
    root.write("proc/sys/kernel/osrelease", "7.2.0-rc1");
    for (source, reason) in
        [("bpf", "snapshot directory"), ("perf", "snapshot directory"), ("idle-clock", "7.2"), ("schedstat", "missing")]
    {
        assert_rejected(&mut create_command_with_root(&root, &format!("-n 1 --source {source}")), 1, reason);
    }
}

#[test]
fn values_ignore_case_and_whitespace() {
    let arguments = ["--source", " Ticks", "--format", "JSON", "-C", " 1, 0 - 1 ", "-d", "100 MS", "-n", " 1"];
    let rows = capture_json(create_command_with_root(&FakeRoot::server(4), "top").args(arguments));
    assert_eq!(get_column(&rows, "cpu"), [0.0, 1.0]);
}

#[test]
fn outfile_needs_overwrite_to_replace() {
    let root = FakeRoot::server(4);
    let directory = create_directory();
    let mut command = create_command_with_root(&root, "-n 1 -d 0.1 --outfile load");
    command.current_dir(&directory);
    write_file(&directory, "load.cpu2", "original");
    assert_rejected(&mut command, 1, "load.cpu2 exists");
    assert_eq!(read_file(&directory, "load.cpu2"), "original");
    assert_eq!(count_files(&directory), 1);
    assert_success(command.arg("--overwrite"));
    assert_eq!(count_files(&directory), 4);
}

#[test]
fn outfile_in_missing_directory_is_an_error() {
    let root = FakeRoot::server(4);
    let mut command = create_command_with_root(&root, "-n 1 --outfile /no/such/directory/x");
    assert_rejected(&mut command, 1, "/no/such/directory/x.cpu0");
}
