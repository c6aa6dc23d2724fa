//! `serve --cgroups`, with real cgroups whose delays are known.

use crate::cgroup_load::CgroupLoad;
use crate::serve::DEPLOY_DIRECTORY;
use crate::*;
use std::net::{TcpListener, UdpSocket};
use std::thread::sleep;
use unhalted_testkit::*;

const CAUSES: [&str; 6] = ["quota", "self", "other_cgroup", "irq", "steal", "unattributed"];
/// It is above what any load of these tests can use.
const LARGE_QUOTA_MS: u32 = 400;

fn format_series(name: &str, cgroup: &str, cause: Option<&str>) -> String {
    let cause = cause.map(|cause| format!(r#",cause="{cause}""#)).unwrap_or_default();
    format!(r#"cgroup_{name}{{cgroup="{cgroup}"{cause}}}"#)
}

fn get_run_seconds(metrics: &Metrics, cgroup: &str) -> f64 {
    metrics[&format_series("cpu_seconds_total", cgroup, None)]
}

fn get_delay_seconds(metrics: &Metrics, cgroup: &str, cause: &str) -> Option<f64> {
    metrics.get(&format_series("delay_seconds_total", cgroup, Some(cause))).copied()
}

/// Scrapes after the server has finished the current chunk.
fn scrape_after_chunk(server: &TestServer) -> Metrics {
    sleep(1_200 * MS);
    server.scrape()
}

#[test]
fn delays_are_relative_to_each_level() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let Some(_pod) = Quota::new("uh-pod", LARGE_QUOTA_MS) else { return };
        let Some(app) = Quota::new("uh-pod/app", LARGE_QUOTA_MS) else { return };
        let Some(proxy) = Quota::new("uh-pod/proxy", LARGE_QUOTA_MS) else { return };
        let server = TestServer::start("exec $SERVE --cgroups uh-pod");
        let spinners = [&app, &app, &proxy].map(|cgroup| CgroupLoad::start_spinner(cgroup, cpu));
        sleep(2_000 * MS);
        let pids = spinners.each_ref().map(|spinner| {
            send_signal(spinner.get_pid(), rustix::process::Signal::STOP);
            spinner.get_pid()
        });
        let metrics = scrape_after_chunk(&server);
        let sum_schedstat = |field_index: usize| -> f64 {
            let read_field = |pid| {
                read_file(format!("/proc/{pid}"), "schedstat").split(' ').nth(field_index).unwrap().parse::<f64>()
            };
            pids.iter().map(|pid| read_field(pid).unwrap() / 1e9).sum()
        };
        let get_delay = |cgroup, cause| get_delay_seconds(&metrics, cgroup, cause).unwrap_or_default();
        let [pod_run, app_run, proxy_run] =
            ["/uh-pod", "/uh-pod/app", "/uh-pod/proxy"].map(|cgroup| get_run_seconds(&metrics, cgroup));
        assert_within(0.001, pod_run, app_run + proxy_run);
        assert_within(3.0, pod_run, sum_schedstat(0));
        assert_within(3.0, CAUSES.iter().map(|cause| get_delay("/uh-pod", cause)).sum(), sum_schedstat(1));
        // Whenever one of the three runs, the other two wait for it.
        assert_within(5.0, get_delay("/uh-pod", "self"), 2.0 * pod_run);
        assert_within(5.0, get_delay("/uh-pod/app", "self"), app_run);
        assert_within(8.0, get_delay("/uh-pod/app", "other_cgroup"), 2.0 * proxy_run);
        assert_within(8.0, get_delay("/uh-pod/proxy", "other_cgroup"), app_run);
        assert!(get_delay("/uh-pod", "other_cgroup") < 0.1 * pod_run, "{metrics:?}");
        assert_eq!(get_delay_seconds(&metrics, "/uh-pod", "quota"), Some(0.0));
        assert_eq!(metrics.keys().filter(|series| series.starts_with("cgroup_cpu_")).count(), 3, "{metrics:?}");
        let slow_count =
            metrics["runqueue_latency_seconds_count"] - metrics[r#"runqueue_latency_seconds_bucket{le="0.0005"}"#];
        assert!(slow_count >= 100.0 && metrics["runqueue_latency_seconds_sum"] >= 1.9 * pod_run, "{metrics:?}");
    });
}

#[test]
fn own_loopback_traffic_is_no_delay() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let Some(cgroup) = Quota::new("uh-sender", LARGE_QUOTA_MS) else { return };
        let server = TestServer::start("exec $SERVE --cgroups uh-sender --source bpf");
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let port = socket.local_addr().unwrap().port();
        let send = format!("timeout 1 dd if=/dev/zero bs=64 status=none > /dev/udp/127.0.0.1/{port}");
        let script = format!("{}; taskset -c {cpu} bash -c '{send}' || true", cgroup.format_enter_command());
        assert_success(&mut create_script(&script));
        let metrics = scrape_after_chunk(&server);
        let irq_seconds = metrics[&format!(r#"cpu_seconds_total{{cpu="{cpu}",mode="irq"}}"#)];
        let delay_seconds = get_delay_seconds(&metrics, "/uh-sender", "irq").unwrap();
        assert!(irq_seconds > 0.05 && delay_seconds < irq_seconds / 4.0, "{delay_seconds} s of {irq_seconds} s");
    });
}

/// Checks the throttling of one cgroup, while `idle_count` others with a quota wake four times a second.
fn check_throttling(serve_command: &str, idle_count: usize) {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let Some(quota) = Quota::new("uh-limited", 25) else { return };
        let idle: Vec<_> = (0..idle_count).filter_map(|index| Quota::new(format!("uh-idle-{index}"), 50)).collect();
        let _sleepers: Vec<_> = idle.iter().map(|cgroup| CgroupLoad::start_sleeper(cgroup, 250 * MS)).collect();
        let server = TestServer::start(serve_command);
        let spinner = CgroupLoad::start_spinner(&quota, cpu);
        sleep(3_000 * MS);
        send_signal(spinner.get_pid(), rustix::process::Signal::STOP);
        let metrics = scrape_after_chunk(&server);
        let throttled_seconds = quota.read_throttled_ns() / 1e9;
        assert_within(0.01, metrics["throttled_seconds_total"], throttled_seconds);
        assert_within(6.0, get_delay_seconds(&metrics, "/uh-limited", "quota").unwrap(), throttled_seconds);
        assert_eq!(metrics[&format_series("quota_cpus", "/uh-limited", None)], 0.25);
        let period_count = metrics[&format_series("throttled_periods_total", "/uh-limited", None)];
        assert_contains(&read_file(quota.get_path(), "cpu.stat"), &format!("nr_throttled {period_count}\n"));
        let has_bpf = server.startup_message.contains("source bpf");
        assert_eq!(get_delay_seconds(&metrics, "/uh-limited", "other_cgroup").is_some(), has_bpf);
        assert_eq!(metrics.contains_key("runqueue_latency_seconds_count"), has_bpf);
        if has_bpf {
            assert!(metrics["runqueue_latency_seconds_sum"] < throttled_seconds / 2.0, "{metrics:?}");
        }
    });
}

#[test]
fn throttling_matches_cpu_stat() {
    check_throttling("exec $SERVE --cgroups", 0);
}

#[test]
fn throttling_is_found_among_many_quotas() {
    check_throttling("exec $SERVE --cgroups", 80);
}

#[test]
fn throttling_is_found_among_many_quotas_without_the_probe() {
    check_throttling("exec $SERVE --cgroups --source ticks", 80);
}

#[test]
fn excess_cgroups_are_summed() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    let _lock = lock_machine();
    let cgroups: Vec<_> = ["uh-\"a\\", "uh-b", "uh-c"].into_iter().filter_map(|name| Quota::new(name, 20)).collect();
    let server = TestServer::start("exec $SERVE --cgroups '/uh-*' --max-cgroups 1");
    let Some(first) = cgroups.first().map(|cgroup| CgroupLoad::start_spinner(cgroup, cpu)) else { return };
    let first_series = format_series("cpu_seconds_total", r#"/uh-\"a\\"#, None);
    server.wait_for_metric(&first_series, 0.01);
    let before = server.scrape();
    let others: Vec<_> = cgroups[1..].iter().map(|cgroup| CgroupLoad::start_spinner(cgroup, cpu)).collect();
    server.wait_for_metric(&format_series("cpu_seconds_total", "(other)", None), 0.3);
    drop((first, others));
    let after = scrape_after_chunk(&server);
    assert_monotonic(&before, &after);
    assert_eq!(after.keys().filter(|series| series.starts_with("cgroup_cpu_")).count(), 2, "{after:?}");
    assert!(after[&format_series("throttled_periods_total", "(other)", None)] >= 10.0, "{after:?}");
}

#[test]
fn removed_cgroup_expires_and_frees_its_series() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    let _lock = lock_machine();
    let [Some(removed), Some(idle), Some(late)] = ["uh-removed", "uh-idle", "uh-late"].map(|name| Quota::new(name, 5))
    else {
        return;
    };
    let server = TestServer::start("exec $SERVE --cgroups '/uh-*' --max-cgroups 2");
    for (cgroup, path) in [(&removed, "/uh-removed"), (&idle, "/uh-idle")] {
        let _spinner = CgroupLoad::start_spinner(cgroup, cpu);
        server.wait_for_metric(&format_series("cpu_seconds_total", path, None), 0.001);
    }
    drop(removed);
    let _spinner = CgroupLoad::start_spinner(&late, cpu);
    let list_exported = || {
        let metrics = server.scrape();
        ["/uh-removed", "/uh-idle", "/uh-late"]
            .map(|path| metrics.contains_key(&format_series("cpu_seconds_total", path, None)))
    };
    sleep(25_000 * MS);
    assert_eq!(list_exported(), [true, true, false]);
    sleep(15_000 * MS);
    wait_for_value(list_exported, |exported| *exported == [false, true, true]);
}

#[test]
fn invalid_options_are_rejected() {
    for (options, expected) in [
        ("--max-cgroups 5", "--cgroups"),
        ("--cgroups --max-cgroups 0", "1..=100000"),
        ("--cgroups=", "is not the path"),
    ] {
        assert_failure(&mut create_command(&format!("serve --listen 0 {options}")), expected);
    }
}

/// Returns the queries of the dashboard's variables and panels, with values in place of the variables.
fn list_dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read_file(DEPLOY_DIRECTORY, "dashboard.json")).unwrap();
    let variables = filter_rows(get_array(&dashboard["templating"], "list"), "type", "query");
    let convert_label_values = |variable: &Value| {
        let arguments = get_string(variable, "query").strip_prefix("label_values(").unwrap().trim_end_matches(')');
        let (metric, label) = arguments.split_once(", ").unwrap();
        format!(r#"{metric}{{{label}!=""}}"#)
    };
    let targets = get_array(&dashboard, "panels").iter().flat_map(|panel| get_array(panel, "targets"));
    let expand = |target| {
        get_string(target, "expr")
            .replace("$__rate_interval", "10s")
            .replace("$instance", ".*")
            .replace("$namespace", "shop")
    };
    variables.iter().map(convert_label_values).chain(targets.map(expand)).collect()
}

#[test]
fn every_dashboard_query_returns_data() {
    const POD_UID: &str = "6f1c2d3e-0a1b-4c5d-8e9f-a0b1c2d3e4f5";
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    if !needs_program("prometheus") || !needs_program("promtool") {
        return;
    }
    let _lock = lock_machine();
    let Some(_parent) = Quota::new("kubepods", LARGE_QUOTA_MS) else { return };
    let Some(pod) = Quota::new(format!("kubepods/pod{POD_UID}"), 10) else { return };
    let Some(service) = Quota::new("uh-db.service", 10) else { return };
    // The bind mounts exist only in the server's mount namespace.
    let server = TestServer::start(&format!(
        "chmod 755 .; mkdir -p host/proc host/sys host/var/log/pods/shop_web-0_{POD_UID}
        exec unshare --mount sh -c 'mount --rbind /proc host/proc; mount --rbind /sys host/sys; exec $SERVE --cgroups --root $PWD/host'"
    ));
    let _spinners = [&pod, &service].map(|cgroup| CgroupLoad::start_spinner(cgroup, cpu));
    let config = format!(
        "global: {{evaluation_interval: 1s}}\nrule_files: [{DEPLOY_DIRECTORY}/alerts.yml]\n\
         scrape_configs: [{{job_name: u, scrape_interval: 500ms, static_configs: [{{targets: ['{}']}}]}}]",
        server.address
    );
    write_file(&server.directory, "config", &config);
    let mut queries = list_dashboard_queries();
    assert!(queries.len() >= 10, "{queries:?}");
    queries.push(
        r#"cgroup:unhalted_cgroup_delay:ratio_rate5m{namespace="shop", pod="web-0", cause="quota"} > 0.5"#.into(),
    );
    // Without a hypervisor there is no steal to show.
    let has_steal = server.scrape().keys().any(|series| series.contains(r#"mode="steal""#));
    queries.retain(|query| has_steal || !query.contains(r#"mode="steal""#));
    write_file(&server.directory, "queries", &(queries.join("\n") + "\n"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let script = format!(
        r#"timeout 100 prometheus --config.file config --storage.tsdb.path data --web.listen-address {address} 2>log &
        trap "kill $!; wait" EXIT
        has_data() {{ promtool query instant http://{address} "$1" 2>/dev/null | grep -q '=> [0-9]'; }}
        for i in $(seq 160); do has_data "$(tail -n 1 queries)" && break; sleep 0.5; done
        while read -r query; do has_data "$query" || echo "$query"; done < queries"#
    );
    assert_eq!(capture_stdout(&mut create_script_in(&server.directory, &script)), "", "these queries have no data");
}

#[test]
fn container_is_named_from_files_that_only_root_can_read() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    let _lock = lock_machine();
    let id = format!("{:064x}", std::process::id());
    let Some(cgroup) = Quota::new(format!("docker-{id}.scope"), 20) else { return };
    let root = create_public_directory();
    let script = format!(
        r#"mkdir -p var/lib proc sys; (umask 077; mkdir -p var/lib/docker/containers/{id})
        echo '{{"Name": "/db"}}' > var/lib/docker/containers/{id}/config.v2.json"#
    );
    assert_success(&mut create_script_in(&root, &script));
    let root = root.path().display();
    let server = TestServer::start(&format!(
        "exec unshare --mount sh -c \"mount --rbind /proc {root}/proc; mount --rbind /sys {root}/sys; exec $SERVE --cgroups --root {root}\""
    ));
    let _spinner = CgroupLoad::start_spinner(&cgroup, cpu);
    server.wait_for_metric(&format!(r#"cgroup_cpu_seconds_total{{cgroup="/docker-{id}.scope",container="db"}}"#), 0.01);
    assert!(!server.read_status_field("Uid").starts_with('0'));
}
