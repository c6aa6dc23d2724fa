//! A running `unhalted serve`, on an ephemeral loopback port.

use super::*;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The value of each series, by its name and labels without the prefix `unhalted_`.
pub type Metrics = BTreeMap<String, f64>;

/// The server is killed on drop.
pub struct TestServer {
    pub child: Child,
    pub address: String,
    /// The working directory, which receives the dumps.
    pub directory: TempDir,
    /// The line of standard error that gives the address.
    pub startup_message: String,
    /// The later lines.
    pub log: Arc<Mutex<Vec<String>>>,
}

impl TestServer {
    /// Runs `script` in a shell, with `unhalted serve --listen 0` in `$SERVE`. Returns once the server listens.
    pub fn start(script: &str) -> Self {
        let directory = create_directory();
        let mut command = create_script_in(&directory, script);
        command.env("SERVE", format!("{UNHALTED} serve --listen 0")).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let startup_message = stderr.find(|line| line.contains("serving http://")).expect("the server did not start");
        let log = Arc::new(Mutex::new(Vec::new()));
        let thread_log = log.clone();
        std::thread::spawn(move || {
            for line in stderr {
                println!("{line}");
                thread_log.lock().unwrap().push(line);
            }
        });
        let address = startup_message.split('/').nth(2).unwrap().into();
        Self { child, address, directory, startup_message, log }
    }

    pub fn get_port(&self) -> u16 {
        self.address.rsplit(':').next().unwrap().parse().unwrap()
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        stream
    }

    /// Returns everything that the server sends until it closes the connection.
    pub fn send_request(&self, request: &str) -> String {
        let mut stream = self.connect();
        stream.write_all(request.as_bytes()).unwrap();
        std::io::read_to_string(stream).unwrap()
    }

    /// Returns the body of `/metrics`.
    pub fn fetch_metrics(&self) -> String {
        self.send_request("GET /metrics HTTP/1.0\r\n\r\n").split_once("\r\n\r\n").unwrap().1.into()
    }

    pub fn scrape(&self) -> Metrics {
        parse_metrics(&self.fetch_metrics())
    }

    /// Waits until the value of `series` is at least `minimum`.
    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, minimum: f64) {
        unhalted_testkit::wait_for_value(
            || self.scrape(),
            |metrics| metrics.get(series).is_some_and(|value| *value >= minimum),
        );
    }

    /// Returns the value after `key` in the server's `/proc/PID/status`.
    pub fn read_status_field(&self, key: &str) -> String {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().into()
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub fn parse_metrics(body: &str) -> Metrics {
    let parse_line = |line: &str| {
        let (series, value) = line.strip_prefix("unhalted_")?.rsplit_once(' ')?;
        Some((series.into(), value.parse().unwrap()))
    };
    body.lines().filter_map(parse_line).collect()
}

/// Asserts that no counter in `before` is lower or missing in `after`.
#[track_caller]
pub fn assert_monotonic(before: &Metrics, after: &Metrics) {
    for (series, value) in before {
        let is_gauge = series.starts_with("flight_") || series.starts_with("self_resident");
        assert!(is_gauge || after[series] >= *value, "{series} decreased from {value} to {}", after[series]);
    }
}
