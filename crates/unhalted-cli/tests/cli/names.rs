//! The names of units, containers and pods in reports and in the live view.

use crate::synthetic::{MS, SyntheticRecording, create_segment, write_recording};
use crate::*;
use serde_json::json;
use tempfile::TempDir;
use unhalted_model::CgroupName;
use unhalted_testkit::*;

const NAME_KEYS: [&str; 4] = ["unit", "container", "pod", "namespace"];
const POD_CGROUP: &str = "/kubepods/pod6f1c2d3e-0a1b-4c5d-8e9f-a0b1c2d3e4f5";

fn format_container_cgroup() -> String {
    format!("{POD_CGROUP}/{}", "0a".repeat(32))
}

/// Writes `unhalted.uhr`, in which `container` of the pod `shop/web-0`, a unit and a plain cgroup each use one CPU.
fn write_named_recording(container: &str) -> TempDir {
    let mut recording = SyntheticRecording::new("node", 3);
    let name = CgroupName {
        unit: None,
        container: Some(container.into()),
        pod: Some("web-0".into()),
        namespace: Some("shop".into()),
    };
    recording.cgroup_names = [(format_container_cgroup().into(), name)].into_iter().collect();
    let tasks = [
        recording.add_process(10, "java", &format_container_cgroup(), false),
        recording.add_process(11, "nginx", "/system.slice/nginx.service", false),
        recording.add_process(12, "make", "/demo", false),
    ];
    let directory = create_directory();
    write_recording(&directory, "unhalted.uhr", &recording, 1_000, |cpu, _| {
        create_segment(MS, Some(tasks[cpu as usize]))
    });
    directory
}

#[test]
fn report_shows_recorded_names() {
    let directory = write_named_recording("app");
    let table = capture_stdout(&mut create_command_in(&directory, "report"));
    for label in ["  shop/web-0/app\n", "  nginx.service\n", "  /demo\n"] {
        assert_contains(&table, label);
    }
    let report = run_report(&directory, "");
    for (path, expected) in [
        (format_container_cgroup().as_str(), json!([null, "app", "web-0", "shop"])),
        ("/system.slice/nginx.service", json!(["nginx.service", null, null, null])),
        ("/demo", json!([null, null, null, null])),
    ] {
        for list in ["cgroups", "processes"] {
            assert_eq!(select_fields(find_row(get_array(&report, list), "cgroup", path), &NAME_KEYS), expected);
        }
    }
}

#[test]
fn cgroup_option_accepts_names() {
    let directory = write_named_recording("app");
    for (name, expected) in [
        ("app", "java"),
        ("web-0", "java"),
        ("shop", "java"),
        ("shop/web-0", "java"),
        ("shop/web-0/app", "java"),
        ("nginx.service", "nginx"),
        ("demo", "make"),
    ] {
        let report = run_report(&directory, &format!("--cgroup {name}"));
        let thread_names: Vec<_> = get_array(&report, "threads").iter().map(|row| get_string(row, "name")).collect();
        assert_eq!(thread_names, [expected], "{name}");
    }
    for name in ["web", "/web-0"] {
        assert_failure(&mut create_command_in(&directory, &format!("report --cgroup {name}")), "matches no thread");
    }
}

#[test]
fn control_characters_in_names_are_escaped() {
    let directory = write_named_recording("a\x1b[2J\u{9b}");
    for (options, expected) in [("", r"web-0/a\u{1b}[2J\u{9b}"), ("--format json", r"a\u001b[2J\u009b")] {
        let output = capture_stdout(&mut create_command_in(&directory, &format!("report {options}")));
        assert_contains(&output, expected);
        assert!(!output.contains(['\x1b', '\u{9b}']), "{output}");
    }
}

#[test]
fn replay_shows_recorded_names() {
    if !needs_program("tmux") {
        return;
    }
    let directory = write_named_recording("app");
    let tmux = Tmux::start(100, 40, &format!("{UNHALTED} top {}/unhalted.uhr", directory.path().display()));
    tmux.wait_for_all(&["shop/web-0/app", "  nginx.service", "/demo"]);
    tmux.send_keys(&["t", "t"]);
    tmux.wait_for_all(&["Cgroups on", "shop/web-0/app"]);
}

#[test]
fn page_shows_recorded_names() {
    if !crate::page::needs_browser() {
        return;
    }
    let _lock = lock_machine();
    let directory = write_named_recording("<b>app");
    std::fs::rename(directory.path().join("unhalted.uhr"), directory.path().join("run.uhr")).unwrap();
    assert_contains(&crate::page::run_in_browser(&directory, "tasks"), "shop/web-0/<b>app");
}

#[test]
fn real_container_is_named() {
    if !needs_program("crun") || !needs_program("tmux") {
        return;
    }
    let _lock = lock_machine();
    let id = format!("{:064x}", std::process::id());
    let Some(cgroup) = Quota::new(format!("crio-{id}"), 20) else { return };
    let directory = create_directory();
    let config = json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs", "readonly": true},
        "process": {
            "args": ["timeout", "60", "sh", "-c", "while :; do :; done"],
            "env": ["PATH=/usr/bin:/bin"],
            "cwd": "/",
            "user": {"uid": NOBODY, "gid": NOBODY},
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
        ],
        "linux": {
            "cgroupsPath": format!("/crio-{id}"),
            "namespaces": [{"type": "mount"}, {"type": "pid"}, {"type": "network"}],
        },
        "annotations": {"io.kubernetes.cri-o.Name": "k8s_app_web-0_shop_6f1c2d3e_0"},
    });
    std::fs::create_dir(directory.path().join("bundle")).unwrap();
    write_file(&directory, "bundle/config.json", &config.to_string());
    // `host` is a root as a container would mount it. The mounts exist only in a private mount namespace. crun
    // refuses hybrid cgroups, and its own cgroup manager would enable controllers in the root cgroup of version 2.
    let container_script = format!(
        r#"set -e; mkdir -p bundle/rootfs host/proc host/sys host/run/crun
        mount --bind -o ro / bundle/rootfs; mount --rbind /proc host/proc; mount --rbind /sys host/sys
        runtime="crun --root $PWD/host/run/crun --cgroup-manager disabled"
        ! mountpoint -q /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified
        trap '$runtime delete --force {id}' EXIT; trap exit HUP
        ({enter_cgroup}; exec $runtime run --detach --bundle bundle {id}) < /dev/null > /dev/null
        {UNHALTED} record --root host --duration 1500ms
        {UNHALTED} --root host -d 0.2 -n 100"#,
        enter_cgroup = format_args!("echo 0 > {}/cgroup.procs", cgroup.get_path().display())
    );
    write_file(&directory, "run.sh", &container_script);
    let script = format!("cd {}; unshare --mount sh run.sh; echo exit status $?; cat", directory.path().display());
    let tmux = Tmux::start(120, 50, &script);
    tmux.wait_for("shop/web-0/app");
    tmux.send_keys(&["q"]);
    tmux.wait_for("exit status 0");

    // The runtime has removed its state, so the names come from the recording.
    assert!(!has_file(&directory, &format!("host/run/crun/{id}")));
    let report = run_report(&directory, "");
    let finding = get_finding(&report, "throttled");
    assert_contains(get_string(finding, "message"), "Cgroup shop/web-0/app ran out of its quota");
    assert_eq!(finding["cgroup"], format!("/crio-{id}"));
    assert_eq!(select_fields(finding, &NAME_KEYS), json!([null, "app", "web-0", "shop"]));
    let threads = capture_stdout(&mut create_command_in(&directory, "report --cgroup web-0"));
    assert_contains(threads.split_once("Throttled by the quota of:").unwrap().1, "shop/web-0/app");
}
