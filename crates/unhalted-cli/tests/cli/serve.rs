//! `serve` with a real Prometheus, real loads and misbehaving clients, all on loopback.

use crate::*;
use rustix::process::Signal;
use std::io::Write;
use std::net::TcpListener;
use std::thread::sleep;
use std::time::Instant;
use unhalted_testkit::*;

pub const DEPLOY_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");
pub const DUMPS_WRITTEN: &str = r#"dumps_total{outcome="written"}"#;

pub fn list_dumps(server: &TestServer) -> Vec<String> {
    let entries = server.directory.path().read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name.starts_with("unhalted-"));
    names.sort();
    names
}

/// Sends SIGUSR1, and waits until the dump is written.
fn request_dump(server: &TestServer) {
    let dump_count = server.scrape()[DUMPS_WRITTEN];
    send_signal(server.child.id(), Signal::USR1);
    server.wait_for_metric(DUMPS_WRITTEN, dump_count + 1.0);
}

#[test]
fn prometheus_measures_half_busy_load() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    if !needs_program("prometheus") || !needs_program("promtool") {
        return;
    }
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        let server = TestServer::start("exec $SERVE");
        let _load = Load::half_busy(cpu, MS);
        let config = format!(
            "rule_files: [{DEPLOY_DIRECTORY}/alerts.yml]\n\
             scrape_configs: [{{job_name: u, scrape_interval: 700ms, static_configs: [{{targets: ['{}']}}]}}]",
            server.address
        );
        write_file(&server.directory, "config", &config);
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let script = format!(
            r#"timeout 60 prometheus --config.file config --storage.tsdb.path data --web.listen-address {address} 2>log &
            trap "kill $!; wait" EXIT
            query() {{ promtool query instant http://{address} "$1" 2>/dev/null | sed -n 's/.*=> \([^ ]*\).*/\1/p'; }}
            for i in $(seq 80); do [ -n "$(query 'count_over_time(unhalted_info[1m]) > 9')" ] && break; sleep 0.5; done
            query 'sum(rate(unhalted_cpu_seconds_total{{cpu="{cpu}",mode!~"idle|steal"}}[5s]))'
            query '1 - rate(unhalted_cpu_load_ratio_bucket{{cpu="{cpu}",le="0.99"}}[5s])
                / ignoring(le) rate(unhalted_cpu_load_ratio_count[5s])'"#
        );
        let stdout = capture_stdout(&mut create_script_in(&server.directory, &script));
        let values: Vec<f64> = stdout.lines().map(|line| line.parse().unwrap()).collect();
        let [busy_fraction, saturated_fraction] = values[..] else { panic!("expected two values: {stdout}") };
        println!("Prometheus: {busy_fraction} busy, {saturated_fraction} saturated");
        assert_within(4.0, busy_fraction, 0.5);
        assert!((0.2..0.55).contains(&saturated_fraction), "{saturated_fraction} saturated");
    });
}

#[track_caller]
fn assert_silent_success(command: &mut Command) {
    let output = assert_success(command);
    assert!(output.stdout.is_empty() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn metrics_pass_promtool() {
    if !needs_program("promtool") {
        return;
    }
    let _lock = lock_machine();
    // Neither a repeated event nor a repeated rule may give a duplicate series.
    let options = "--cgroups -e cs,cs,task-clock --trigger 'busy > 99% for 1h' --trigger 'busy>99%for 1h'";
    for source in ["auto", "ticks"] {
        let server = TestServer::start(&format!("exec $SERVE --source {source} {options}"));
        // The counters appear with the first chunk.
        server.wait_for_metric("flight_seconds", 0.1);
        let body = server.fetch_metrics();
        assert_eq!(body.lines().filter(|line| !line.starts_with('#')).count(), parse_metrics(&body).len(), "{body}");
        write_file(&server.directory, "metrics", &body);
        assert_silent_success(&mut create_script_in(&server.directory, "promtool check metrics < metrics"));
    }
}

#[test]
fn alert_rules_pass_promtool() {
    if needs_program("promtool") {
        assert_silent_success(&mut create_script_in(DEPLOY_DIRECTORY, "promtool check rules alerts.yml > /dev/null"));
        assert_success(&mut create_script_in(DEPLOY_DIRECTORY, "promtool test rules alerts_test.yml"));
    }
}

#[test]
fn unit_file_passes_systemd_analyze() {
    if !needs_program("systemd-analyze") {
        return;
    }
    let directory = create_directory();
    let unit = read_file(DEPLOY_DIRECTORY, "unhalted.service");
    write_file(&directory, "u.service", &unit.replace("=unhalted serve", &format!("={UNHALTED} serve")));
    assert_silent_success(&mut create_script_in(&directory, "systemd-analyze verify ./u.service"));
}

#[test]
fn burst_triggers_one_dump() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let server = TestServer::start("exec $SERVE --keep 2s --after 1s --trigger 'busy > 95% for 200ms'");
        for (name, burst_ms, idle_ms) in [("too-short", 120, 2_600), ("long-burst", 300, 1_500), ("too-soon", 300, 600)]
        {
            let load = Load::spinner(name, cpu);
            sleep(burst_ms * MS);
            drop(load);
            sleep(idle_ms * MS);
        }
        let metrics = server.scrape();
        assert_eq!(metrics[DUMPS_WRITTEN], 1.0);
        assert_eq!(metrics[r#"dumps_total{outcome="suppressed"}"#], 1.0);
        assert_eq!(metrics[r#"triggers_total{rule="busy > 95% for 200ms"}"#], 2.0);
        assert!(metrics["burst_seconds_count"] - metrics[r#"burst_seconds_bucket{le="0.1"}"#] >= 3.0, "{metrics:?}");
        assert!(!server.fetch_metrics().contains("long-burst"), "the metrics contain a task name");

        let report = run_report(&server.directory, &list_dumps(&server)[0]);
        let burst = get_finding(&report, "burst");
        assert_eq!(burst["tasks"][0]["thread"], "long-burst", "{report}");
        let trigger_ns = get_number(&report["marks"][0], "at_ns");
        assert!((2e9..2.6e9).contains(&trigger_ns), "{report}");
        assert!((1e9..1.6e9).contains(&(get_number(&report, "to_ns") - trigger_ns)), "{report}");
        assert_within(15.0, trigger_ns - get_number(burst, "first_ns"), 190e6);
    });
}

#[test]
fn memory_limit_aggregates_the_oldest_data() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let _storm = Load::switch_storm(cpu);
        let server = TestServer::start("exec $SERVE --memory 1.5MB --after 0");
        server.wait_for_metric("flight_seconds", 6.1);
        assert!(server.scrape()["flight_bytes"] <= 1.5e6);
        request_dump(&server);

        let rows = filter_rows(&run_export(&server.directory, "-i 500ms *.uhr"), "cpu", cpu);
        assert!(rows.len() >= 12, "{rows:?}");
        assert!(rows[0]["coarse"] == true && rows[rows.len() - 1]["coarse"] == false, "{rows:?}");
        assert!(rows.iter().all(|row| get_number(row, "idle_pct") < 2.0), "{rows:?}");
        let oldest_tasks = run_export(&server.directory, "--tasks --to 0.5s *.uhr -i 1s");
        assert_within(20.0, sum_where(&oldest_tasks, "run_ns", "name", "pong"), 0.25e9);
    });
}

#[test]
fn disk_limit_removes_only_own_dumps() {
    let _lock = lock_machine();
    let mut server = TestServer::start("exec $SERVE --after 0 --keep 1s");
    request_dump(&server);
    let first_dump = list_dumps(&server).remove(0);
    // Padding brings the dump near the limit, and readers skip it. The other files only have the names of dumps.
    let script = format!(
        "head -c 90000 /dev/zero >> {first_dump}; cp {first_dump} unhalted-00000000T000000.000Z.uhr
        $U record -o unhalted-1.uhr --duration 0.1; echo notes > unhalted-2.uhr"
    );
    assert_success(&mut create_script_in(&server.directory, &script));
    send_signal(server.child.id(), Signal::TERM);
    assert!(server.child.wait().unwrap().success());

    let directory = server.directory.path().display();
    let restarted_server =
        TestServer::start(&format!("exec $SERVE --after 0 --keep 1s --disk 150kB --dir {directory}"));
    request_dump(&restarted_server);
    let names = list_dumps(&server);
    assert!(names.len() == 4 && !names.contains(&first_dump), "{names:?}");
    assert_eq!(names[..3], ["unhalted-00000000T000000.000Z.uhr", "unhalted-1.uhr", "unhalted-2.uhr"]);
}

/// Sums the time of `cpu` over all modes.
fn sum_cpu_seconds(metrics: &Metrics, cpu: u32) -> f64 {
    let prefix = format!("cpu_seconds_total{{cpu=\"{cpu}\"");
    metrics.iter().filter(|(series, _)| series.starts_with(&prefix)).map(|(_, value)| value).sum()
}

#[test]
fn sampling_survives_bad_clients_and_a_full_disk() {
    if !needs_root() {
        return;
    }
    run_measurement(|| {
        let server = TestServer::start(
            "mkdir disk; exec unshare -m sh -c 'mount -t tmpfs -o size=16k none disk
            cat /dev/zero > disk/filler 2>/dev/null; exec $SERVE --after 0 --dir disk'",
        );
        let before = server.scrape();
        let start = Instant::now();
        // The clients send nothing, an incomplete request, or requests whose responses they never read.
        let payloads = ["", "GET /metrics HTTP/1.1\r\nHost: ", &"GET /metrics HTTP/1.1\r\n\r\n".repeat(100)];
        let mut clients: Vec<_> = (0..900).map(|_| server.connect()).collect();
        for (client, payload) in clients.iter_mut().zip(payloads.iter().cycle()) {
            let _ = client.write_all(payload.as_bytes());
        }
        send_signal(server.child.id(), Signal::USR1);
        let oversized_request = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(1 << 20));
        for (request, expected_status) in [
            (oversized_request.as_str(), 431),
            ("POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", 405),
            ("\x16\x03\x01 hello\r\n\r\n", 400),
            ("GET /../etc/passwd HTTP/1.0\r\n\r\n", 404),
        ] {
            let response = server.send_request(request);
            assert!(response.starts_with(&format!("HTTP/1.1 {expected_status}")), "{expected_status}: {response}");
        }
        server.wait_for_metric(r#"dumps_total{outcome="failed"}"#, 1.0);

        let scrape_start = Instant::now();
        let after = server.scrape();
        assert!(scrape_start.elapsed() < 500 * MS);
        let elapsed_seconds = start.elapsed().as_secs_f64();
        assert_monotonic(&before, &after);
        let sampled_seconds = sum_cpu_seconds(&after, get_first_cpu()) - sum_cpu_seconds(&before, get_first_cpu());
        assert!((sampled_seconds - elapsed_seconds).abs() < 0.05, "{sampled_seconds} s of {elapsed_seconds} s");
    });
}

#[test]
fn connection_serves_several_requests() {
    let server = TestServer::start("exec $SERVE");
    assert!(server.address.starts_with("127.0.0.1:"), "{}", server.address);
    let mut stream = server.connect();
    stream.write_all(b"HEAD /metrics HTTP/1.1\r\n\r\nGET /metrics?x=1 HTTP/1.1\r\n\r\nGET / HT").unwrap();
    // Once the server responds, it has read the incomplete third request.
    stream.peek(&mut [0]).unwrap();
    stream.write_all(b"TP/1.1\r\nconnection: Close\r\n\r\n").unwrap();
    let responses = std::io::read_to_string(stream).unwrap();
    assert_eq!(responses.matches("HTTP/1.1 200 OK").count(), 3, "{responses}");
    assert_eq!(responses.matches("\nunhalted_info").count(), 1, "{responses}");
}

#[test]
fn privileges_are_dropped() {
    const CAPABILITY_MASKS: [(&str, u64); 3] =
        [("CAP_PERFMON", 1 << 38), ("CAP_SYS_ADMIN", 1 << 21), ("no capability", 0)];
    if !needs_root() {
        return;
    }
    let _lock = lock_machine();
    // The dump directory belongs to root or, as in the manual, to another user and root's group.
    for (script, expected_uid) in [
        ("exec $SERVE --after 0", "65534"),
        ("chmod 755 .; install -d -m 700 -o 1 dumps; exec $SERVE --dir dumps --after 0", "1"),
    ] {
        let server = TestServer::start(script);
        let (_, expected_mask) =
            CAPABILITY_MASKS.iter().find(|(name, _)| server.startup_message.ends_with(name)).unwrap();
        for key in ["CapEff:", "CapPrm:", "CapBnd:"] {
            assert_eq!(server.read_status_field(key), format!("{expected_mask:016x}"), "{key}");
        }
        assert_eq!(server.read_status_field("NoNewPrivs:"), "1");
        assert_eq!(server.read_status_field("Uid:"), [expected_uid; 4].join("\t"));
        assert_eq!(server.read_status_field("Gid:"), ["65534"; 4].join("\t"));
        assert_eq!(server.read_status_field("Groups:"), "");
        assert_contains(&server.fetch_metrics(), r#"source="bpf""#);
        request_dump(&server);
    }
}

/// Returns the size in bytes of each non-empty send queue of the IPv4 sockets on the local `port`.
fn read_send_queues(port: u16) -> Vec<u64> {
    let mut queues = Vec::new();
    for line in std::fs::read_to_string("/proc/net/tcp").unwrap().lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        if fields[1].ends_with(&format!(":{port:04X}")) {
            queues.push(u64::from_str_radix(&fields[4][..8], 16).unwrap());
        }
    }
    queues.retain(|size| *size > 0);
    queues
}

#[test]
fn send_queues_are_bounded() {
    const CLIENT_COUNT: usize = 20;
    let _lock = lock_machine();
    let server = TestServer::start("exec $SERVE");
    let requests = "GET /metrics HTTP/1.1\r\n\r\n".repeat(300);
    let mut clients: Vec<_> = (0..CLIENT_COUNT).map(|_| server.connect()).collect();
    for client in &mut clients {
        client.write_all(requests.as_bytes()).unwrap();
    }
    // The clients never read, so the queues fill up and then stay constant.
    let read_twice = || {
        let earlier = read_send_queues(server.get_port());
        sleep(300 * MS);
        (earlier, read_send_queues(server.get_port()))
    };
    let (_, queues) = wait_for_value(read_twice, |(earlier, later)| later.len() >= CLIENT_COUNT && earlier == later);
    assert!(queues.iter().all(|size| *size < 140_000), "{queues:?}");
    assert_contains(&server.fetch_metrics(), "unhalted_info");
}

#[test]
fn listen_accepts_ipv4_in_brackets() {
    assert_contains(&TestServer::start("exec $U serve --listen '[127.0.0.1]:0'").fetch_metrics(), "unhalted_info");
}

#[test]
fn listen_without_host_is_dual_stack() {
    let mut server = TestServer::start("exec $U serve --listen :0");
    let port = server.get_port();
    server.address = format!("127.0.0.1:{port}");
    assert_contains(&server.fetch_metrics(), "unhalted_info");
    if check_prerequisite("IPv6 on loopback", TcpListener::bind("[::1]:0").is_ok()) {
        server.address = format!("[::1]:{port}");
        assert_contains(&server.fetch_metrics(), "unhalted_info");
    }
}

#[test]
fn invalid_options_are_rejected() {
    for (option, value, expected_message) in [
        ("--trigger", "stael > 20% for 50ms", "\"stael\""),
        ("--trigger", "busy > 9% for 1s on 60000", "60000"),
        ("--memory", "64", "bytes"),
        ("--listen", "example.invalid:80", "IP address"),
        ("--dir", "/proc/none", "/proc/none"),
    ] {
        let mut command = create_command("serve --keep 1s");
        command.args([option, value]);
        if option != "--listen" {
            command.args(["--listen", "0"]);
        }
        assert_failure(&mut command, expected_message);
    }
}
