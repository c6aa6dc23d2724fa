//! `doctor` on synthetic machines.

use crate::*;
use unhalted_testkit::{FakeRoot, assert_contains};

#[test]
fn snapshot_matches_golden_output() {
    let root = FakeRoot::server(8);
    root.write("proc/version", "Linux version 6.1.0-1-amd64 (someone)");
    root.write("proc/sys/kernel/hostname", "evil\x1b[2J");
    let expected = r"Machine
  host             evil\u{1b}[2J
  kernel           6.1.0-1-amd64
  processor        Test CPU (Sapphire Rapids)
  platform         bare metal
  CPUs             8 online (0-7) of 8 possible
  layout           4 cores, 2 sockets, 2 nodes

Sources of busy time, the best first
  bpf              unavailable: the root is a snapshot directory, not the running kernel's procfs
  perf             unavailable: the root is a snapshot directory, not the running kernel's procfs
  idle-clock       works, and is used: timed idle, to 10 ms
  cpuacct          unavailable: no version 1 cpuacct cgroup is mounted
  schedstat        unavailable: /proc/schedstat is missing
                   cure: use a kernel built with CONFIG_SCHEDSTATS
  ticks            works: an estimate from timer ticks

Counters and limits
  pmu              unavailable: this machine exposes no hardware counters
                   cure: enable performance counters in the firmware's settings, or use a kernel that supports this processor's PMU; `dmesg | grep -i 'perf\|pmu'` says why it found none
";
    assert_eq!(capture_stdout(&mut create_command_with_root(&root, "doctor")), expected);

    let diagnosis = capture_json(&mut create_command_with_root(&root, "doctor --format json"));
    assert_eq!(diagnosis[0]["machine"]["sockets"], 2);
    assert_eq!(find_row(&diagnosis, "chosen", true)["source"], "idle-clock");
    let csv = capture_stdout(&mut create_command_with_root(&root, "doctor --format csv"));
    assert_contains(&csv, "\nticks,,true,false,true,,,\n");
    assert_eq!(run_for_exit_code(&mut create_command_with_root(&root, "doctor --source bpf")), Some(1));
}

#[test]
fn all_zero_ticks_are_unavailable() {
    let output = create_command_with_root(&FakeRoot::with_stat("cpu0 0 0 0 0"), "doctor").output().unwrap();
    assert!(!output.status.success());
    assert_contains(&decode_utf8(&output.stdout), "ticks            unavailable: every value");
}

#[test]
fn watchdog_and_tsx_settings_are_reported() {
    let stdout = capture_stdout(&mut create_command_with_root(&FakeRoot::skylake(), "doctor"));
    for expected in [
        "pmu              cpu (skylake)",
        "tsx-force-abort  1:",
        "nmi-watchdog     on:",
        "cstate_pkg, power, uncore_imc\n",
    ] {
        assert_contains(&stdout, expected);
    }
}

#[test]
fn missing_pmu_hint_depends_on_platform() {
    for (flags, expected, unexpected) in [("fpu", "firmware", "virtual"), ("fpu hypervisor", "virtual", "firmware")] {
        let root = FakeRoot::server(4);
        root.write("proc/cpuinfo", &format!("flags : {flags}"));
        let diagnosis = capture_json(&mut create_command_with_root(&root, "doctor --format json"));
        let hint = get_string(find_row(&diagnosis, "check", "pmu"), "cure");
        assert!(hint.contains(expected) && !hint.contains(unexpected), "{hint}");
    }
}
