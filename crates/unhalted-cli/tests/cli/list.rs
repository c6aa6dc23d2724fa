//! `list` on synthetic machines.

use crate::*;
use unhalted_testkit::{FakeRoot, assert_contains};

#[test]
fn pattern_selects_events() {
    let events = capture_json(&mut create_command_with_root(&FakeRoot::skylake(), "list POWER/*pkg --format json"));
    assert_eq!(events.len(), 1);
    assert_eq!(events[0]["event"], "power/energy-pkg/");
    assert_eq!(events[0]["unit"], "Joules");
}

#[test]
fn unsupported_events_need_a_pattern() {
    let root = FakeRoot::server(4);
    let default_list = capture_stdout(&mut create_command_with_root(&root, "list"));
    assert_contains(&default_list, "stealtime:::CPU4");
    assert!(!default_list.contains("instructions"), "{default_list}");
    let matches = capture_stdout(&mut create_command_with_root(&root, "list papi_tot_ins"));
    assert_contains(&matches, "Instructions retired (also PAPI_TOT_INS) [not supported]");
}

#[test]
fn another_model_is_listed() {
    for name in ["zen4", "AMD Zen 4", "AuthenticAMD-25-11-1", "Genoa"] {
        let events = capture_json(create_command("list papi_br_ntk --format json --cpu-model").arg(name));
        assert_eq!(events[0]["encoding"], "cpu/config=0xc2/ - cpu/config=0xc4/");
    }
    let table = capture_stdout(&mut create_command("list --cpu-model alder-lake"));
    assert_contains(&table, "cpu_atom/icache.misses/");
    let metrics = capture_json(&mut create_command("list --metrics flops --cpu-model neoverse-v2 --format json"));
    assert_eq!(metrics[0]["events"], "fp_fixed_ops_spec fp_scale_ops_spec");
    assert_eq!(metrics[1]["supported"], false);
    assert_exit(&mut create_command("list --cpu-model zen9"), 2, "zen4, zen5");
}

#[test]
fn json_files_add_events() {
    let root = FakeRoot::skylake();
    root.add_pmu("cpu", 4, &[("format/offcore_rsp", "config1:0-63")]);
    root.write("json/model/metricgroups.json", "{}");
    root.write("json/common-and-microarch.json", r#"[{"EventName": "STANDARD", "EventCode": "0x21"}]"#);
    root.write(
        "json/model/events.json",
        r#"[{"EventName": "A.B", "EventCode": "0xB7, 0xBB", "UMask": "0x1", "MSRIndex": "0x1a6,0x1a7", "MSRValue": "0x10001"},
            {"EventName": "A.C", "EventCode": "0x0e", "CounterMask": "16", "Invert": "1", "BriefDescription": "\u001b[2J"},
            {"EventName": "UNC_M_X", "EventCode": "0x2", "UMask": "0x8", "Unit": "iMC"},
            {"ArchStdEvent": "standard"}, {"MetricName": "ignored"}]"#,
    );
    let create_list_command = |path: &str, arguments: &str| {
        let mut command = create_command_with_root(&root, arguments);
        command.env("UNHALTED_EVENT_PATH", root.path().join(path));
        command
    };
    let events = capture_json(&mut create_list_command("json/model", "list vendor --format json"));
    for (name, expected) in [
        ("a.b", "cpu/config=0x1b7,config1=0x10001/"),
        ("a.c", "cpu/config=0x1080000e/"),
        ("unc_m_x", "uncore_imc_0/config=0x802/ + uncore_imc_1/config=0x802/"),
        ("standard", "cpu/config=0x21/"),
    ] {
        assert_eq!(find_row(&events, "event", name)["encoding"], expected);
    }
    assert!(!capture_stdout(&mut create_list_command("json/model", "list a.c")).contains('\x1b'));

    root.write("bad/syntax.json", "[{");
    root.write("bad/number.json", r#"[{"EventName": "x", "EventCode": "zz"}]"#);
    std::fs::File::create(root.path().join("bad/large.json")).unwrap().set_len(65 << 20).unwrap();
    for (path, expected) in [
        ("bad/syntax.json", "syntax.json: invalid JSON"),
        ("bad/number.json", "event x: EventCode is \"zz\""),
        ("bad/large.json", "limit of 64 MiB"),
        ("bad/missing.json", "No such file"),
        ("proc", "has no events"),
    ] {
        assert_exit(&mut create_list_command(path, "list"), 2, expected);
    }
}

#[test]
fn event_files_are_read_only_for_unknown_names() {
    let mut command = create_command("stat -e task-clock,cycles,r1c2,l1d-misses,PAPI_TOT_CYC -- true");
    assert_success(command.env("UNHALTED_EVENT_PATH", "/nonexistent"));
}
