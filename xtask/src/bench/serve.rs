//! Compares `serve` with node_exporter, and runs it under a long context-switch storm.

use super::{Bench, print_verdict};
use crate::shell::{Background, MB_PER_KIB, capture_output, install, measure_cpu_cost, read_cpu_time, read_memory_mb};
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::Duration;
use unhalted_testkit::{Load, compute_median, prefix_with_nobody};

pub const NODE_EXPORTER: &str = "prometheus-node-exporter --collector.disable-defaults --collector.cpu --collector.cpufreq --web.disable-exporter-metrics --web.listen-address";

/// A server on a free loopback port, and a keep-alive connection to it.
pub struct Server {
    pub process: Background,
    stream: BufReader<TcpStream>,
}

impl Server {
    /// Runs `command` with the listen address as its last argument, and connects to it.
    pub fn start(command: &str) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let process = Background::start(&format!("{command} {address}"))?;
        let stream =
            (0..100).find_map(|_| TcpStream::connect(address).inspect_err(|_| sleep(Duration::from_millis(50))).ok());
        Ok(Self {
            process,
            stream: BufReader::new(stream.with_context(|| format!("`{command}` does not listen on {address}"))?),
        })
    }

    /// Returns the number of series.
    pub fn count_series(&self) -> Result<usize> {
        let mut stream = TcpStream::connect(self.stream.get_ref().peer_addr()?)?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        let response = std::io::read_to_string(stream)?;
        let (_, body) = response.split_once("\r\n\r\n").context("the response has no body")?;
        Ok(body.lines().filter(|line| !line.starts_with('#')).count())
    }

    /// Returns the median CPU time of a scrape in microseconds, without the time that passes between scrapes.
    pub fn measure_scrape_us(&mut self) -> Result<f64> {
        self.measure_cpu_time(10, true)?;
        let mut samples_us = Vec::new();
        for _ in 0..3 {
            let with_scrapes = self.measure_cpu_time(20, true)?.as_secs_f64();
            let baseline = self.measure_cpu_time(20, false)?.as_secs_f64();
            samples_us.push((with_scrapes - baseline) / 20.0 * 1e6);
        }
        Ok(compute_median(samples_us))
    }

    pub fn scrape(&mut self) -> Result<()> {
        self.stream.get_mut().write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
        let headers: Vec<_> =
            self.stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        ensure!(headers.first().is_some_and(|status| status.contains("200")), "expected status 200, got {headers:?}");
        match headers.iter().find_map(|line| line.strip_prefix("Content-Length: ")) {
            Some(length) => self.stream.read_exact(&mut vec![0; length.parse()?])?,
            // Chunked encoding: read through the terminating empty chunk.
            None => {
                _ = self.stream.by_ref().split(b'\n').map_while(Result::ok).skip_while(|line| line != b"0\r").nth(1)
            }
        }
        Ok(())
    }

    /// Returns the server's CPU time over `period_count` periods of 100 ms, with one scrape each if `is_scraped` is set.
    fn measure_cpu_time(&mut self, period_count: u32, is_scraped: bool) -> Result<Duration> {
        let before = read_cpu_time(self.process.pid())?;
        for _ in 0..period_count {
            if is_scraped {
                self.scrape()?;
            }
            sleep(Duration::from_millis(100));
        }
        Ok(read_cpu_time(self.process.pid())? - before)
    }
}

struct ServerCost {
    scrape_us: f64,
    quiet_percent: f64,
    memory_mb: f64,
}

fn format_command(bench: &Bench) -> String {
    format!("{} serve --dir {} --trigger 'steal > 20% for 50ms' --listen", bench.unhalted, bench.directory)
}

pub fn run(bench: &Bench) -> Result<()> {
    install(&["prometheus-node-exporter"])?;
    let mut costs = Vec::new();
    println!("Serving: CPU time a scrape, net of the time between scrapes; then a quiet 20 s with one scrape");
    for (name, command) in [
        ("unhalted", format_command(bench)),
        ("as an ordinary user", prefix_with_nobody(&format_command(bench))),
        ("node_exporter", NODE_EXPORTER.into()),
    ] {
        let mut server = Server::start(&command)?;
        let scrape_us = server.measure_scrape_us()?;
        let quiet_percent =
            (server.measure_cpu_time(1, true)? + server.measure_cpu_time(199, false)?).as_secs_f64() * 5.0;
        // Count the BPF maps and perf rings in full, including their non-resident pages.
        let non_resident_kib = capture_output(&format!(
            "awk '/bpf-map|perf_event/ {{ map = 1 }} /^Size/ && map {{ all += $2 }} /^Rss/ && map {{ all -= $2; map = 0 }} END {{ print all + 0 }}' /proc/{}/smaps",
            server.process.pid()
        ))?;
        let memory_mb =
            read_memory_mb(server.process.pid(), "VmRSS")? + non_resident_kib.trim().parse::<f64>()? * MB_PER_KIB;
        println!("  {name:<20} {scrape_us:5.0} us; {quiet_percent:.3}% of a core, {memory_mb:.1} MB");
        costs.push(ServerCost { scrape_us, quiet_percent, memory_mb });
    }
    print_verdict("a scrape / node_exporter's", costs[0].scrape_us / costs[2].scrape_us, 0.25);
    print_verdict("percent of a core when quiet", costs[0].quiet_percent, 0.2);
    print_verdict("the same as an ordinary user", costs[1].quiet_percent, 0.2);
    print_verdict("MB when quiet", costs[0].memory_mb, 20.0);
    let _storm = Load::switch_storm(bench.load_cpu);
    let command = format!("taskset -c {} {} 0", bench.tool_cpu, format_command(bench));
    let cost = measure_cpu_cost(&command, Duration::from_secs(2), Duration::from_secs(10))?;
    print_verdict("percent of a core under a switch storm", cost.percent, 1.2);
    Ok(())
}

pub fn run_soak(bench: &Bench) -> Result<()> {
    let mut server = Server::start(&format_command(bench))?;
    let _storm = Load::switch_storm(bench.load_cpu);
    let _fork_loop = Background::start(&format!("taskset -c {} sh -c 'while :; do /bin/true; done'", bench.tool_cpu))?;
    println!("Twenty minutes of switches and short-lived processes, scraped every 5 s");
    let pid = server.process.pid();
    let mut memory_history = Vec::new();
    let mut fd_history = Vec::new();
    for minute in 1..=20 {
        for _ in 0..12 {
            server.scrape()?;
            sleep(Duration::from_secs(5));
        }
        let memory_mb = read_memory_mb(pid, "VmRSS")?;
        let fd_count = std::fs::read_dir(format!("/proc/{pid}/fd"))?.count();
        let cpu_seconds = read_cpu_time(pid)?.as_secs_f64();
        println!("  minute {minute:2}: {memory_mb:.1} MB, {fd_count} descriptors, {cpu_seconds:.1} s of CPU");
        memory_history.push(memory_mb);
        fd_history.push(fd_count as f64);
    }
    // The flight recorder is full after the second minute.
    print_verdict("memory at the end / after 3 minutes", memory_history[19] / memory_history[2], 1.1);
    print_verdict("descriptors at the end / after 1 minute", fd_history[19] / fd_history[0], 1.0);
    Ok(())
}
