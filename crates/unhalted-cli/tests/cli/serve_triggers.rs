//! Rules for a cgroup or a latency, their cooldowns, and the reports of their dumps.

use crate::cgroup_load::CgroupLoad;
use crate::serve::{DUMPS_WRITTEN, list_dumps};
use crate::*;
use std::thread::sleep;
use unhalted_testkit::*;

fn get_fired_count(metrics: &Metrics, rule: &str) -> f64 {
    metrics[&format!(r#"triggers_total{{rule="{rule}"}}"#)]
}

fn start_server(options: &str, rules: &[&str]) -> TestServer {
    let triggers: Vec<_> = rules.iter().map(|rule| format!("--trigger '{rule}'")).collect();
    TestServer::start(&format!("exec $SERVE {options} {}", triggers.join(" ")))
}

#[test]
fn rules_measure_only_their_cgroup() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let [Some(limited), Some(_idle)] = ["uh-limited", "uh-idle"].map(|name| Quota::new(name, 30)) else { return };
        let expectations = [
            ("wait > 50ms in /uh-limited", true),
            ("throttled > 50ms in uh-lim*", true),
            ("throttled > 60% for 1s in /uh-limited", true),
            ("busy > 25% for 1s in /uh-limited", true),
            ("throttled > 300ms in /uh-limited", false),
            ("runnable > 50ms in /uh-limited", false),
            ("throttled > 85% for 1s in /uh-limited", false),
            ("runnable > 30% for 1s in /uh-limited", false),
            ("busy > 40% for 1s in /uh-limited", false),
            ("wait > 1ms in /uh-idle", false),
            ("throttled > 1% for 1s in /uh-idle", false),
        ];
        let server = start_server("", &expectations.map(|(rule, _)| rule));
        let _spinner = CgroupLoad::start_spinner(&limited, cpu);
        sleep(2_500 * MS);
        let metrics = server.scrape();
        assert_eq!(expectations.map(|(rule, _)| (rule, get_fired_count(&metrics, rule) > 0.0)), expectations);
    });
}

#[test]
fn each_rule_has_its_own_cooldown() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let [Some(first), Some(second)] = ["uh-first", "uh-second"].map(|name| Quota::new(name, 30)) else { return };
        let server = start_server("--after 0", &["wait > 50ms in /uh-first", "wait > 50ms in /uh-second"]);
        let _first_spinner = CgroupLoad::start_spinner(&first, cpu);
        server.wait_for_metric(r#"dumps_total{outcome="suppressed"}"#, 2.0);
        assert_eq!(server.scrape()[DUMPS_WRITTEN], 1.0);
        let _second_spinner = CgroupLoad::start_spinner(&second, cpu);
        server.wait_for_metric(DUMPS_WRITTEN, 2.0);
        let log = server.log.lock().unwrap().clone();
        let is_suppression = |line: &&String| line.contains("/uh-first (sh, pid") && line.contains("dump suppressed");
        let suppressions: Vec<_> = log.iter().filter(is_suppression).collect();
        assert_eq!(suppressions.len(), 1, "{log:?}");
        assert_contains(suppressions[0], "cooldown ends in 59");
    });
}

#[test]
fn report_of_a_dump_leads_with_its_cause() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let [Some(costly), Some(watched)] = ["uh-costly", "uh-watched"].map(|name| Quota::new(name, 30)) else {
            return;
        };
        let server = start_server("--after 500ms", &["wait > 50ms in /uh-watched"]);
        let _costly_spinner = CgroupLoad::start_spinner(&costly, other_cpu);
        sleep(1_500 * MS);
        let spinner = CgroupLoad::start_spinner(&watched, cpu);
        server.wait_for_metric(DUMPS_WRITTEN, 1.0);
        let name = &list_dumps(&server)[0];
        let report = run_report(&server.directory, name);
        let findings = get_array(&report, "findings");
        assert_eq!([&findings[0]["cgroup"], &findings[1]["cgroup"]], ["/uh-watched", "/uh-costly"], "{report}");
        assert!(get_number(&findings[0], "cost_ns") < get_number(&findings[1], "cost_ns"), "{report}");
        assert_eq!(report["triggers"][0]["pid"], spinner.get_pid());
        assert_eq!(report["triggers"][0]["at_ns"], report["marks"][0]["at_ns"]);
        let text = capture_stdout(&mut create_command_in(&server.directory, &format!("report {name}")));
        let first_paragraph = text.split("\n\n").nth(1).unwrap();
        assert!(first_paragraph.starts_with("Triggered at "), "{text}");
        assert_contains(first_paragraph, &format!("wait > 50ms in /uh-watched (sh, pid {}", spinner.get_pid()));
    });
}
