//! The options of `serve`.

use crate::args::{EventArgs, MachineArgs};
use crate::service::{CgroupOptions, FlightOptions, Rule};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;
use unhalted_analysis::CgroupPattern;
use unhalted_collect::RecordOptions;
use unhalted_model::{CpuSet, Nanos, parse_duration, parse_offset};

/// Short enough to detect a frequency drop, and long enough to let idle CPUs stay in deep C-states.
const COUNTER_INTERVAL: Duration = Duration::from_millis(100);

/// Serve Prometheus metrics, and keep a flight recorder
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo unhalted serve                                   http://127.0.0.1:9897/metrics
  sudo unhalted serve --listen 0.0.0.0:9897 --dir /var/lib/unhalted \\
      --trigger 'steal > 20% for 50ms' --trigger 'busy > 95% for 200ms'
  sudo unhalted serve --cgroups                         with each pod, container and unit
  pkill -USR1 -f 'unhalted serve'                       dump the last minute")]
pub struct Args {
    /// The address and port; PORT alone binds to loopback, and :PORT to every interface
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9897", value_parser = parse_address)]
    pub listen: SocketAddr,

    /// Export each cgroup's CPU time and delays; PATTERN selects paths or names, such as /kubepods or 'nginx*'
    #[arg(long, value_name = "PATTERN", num_args = 0..=1, default_missing_value = "/*")]
    cgroups: Option<CgroupPattern>,

    /// The most cgroups that get their own series; the others are summed as (other)
    #[arg(long, value_name = "N", default_value_t = 1_000, requires = "cgroups", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    max_cgroups: u32,

    /// How much history before the trigger a dump contains
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, allow_hyphen_values = true)]
    keep: Duration,

    /// How much time after the trigger a dump contains
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_offset, allow_hyphen_values = true)]
    after: Nanos,

    /// The flight recorder's memory limit; at the limit, the oldest data is aggregated first
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = parse_size, allow_hyphen_values = true)]
    memory: u64,

    /// Dump when this holds for busy, idle, steal, irq, wait, runnable or throttled, as in 'steal > 20% for 50ms' or 'wait > 20ms in nginx.service'
    #[arg(long = "trigger", value_name = "RULE")]
    pub rules: Vec<Rule>,

    /// The minimum time between two dumps caused by one --trigger
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_offset, allow_hyphen_values = true)]
    cooldown: Nanos,

    /// The dump directory; if started as root, the server runs as its owner, or as nobody if root owns it [default: the working directory]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,

    /// The maximum total size of the dumps; the oldest are removed first
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = parse_size, allow_hyphen_values = true)]
    pub disk: u64,

    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", allow_hyphen_values = true)]
    cpu_list: Option<CpuSet>,

    #[command(flatten)]
    events: EventArgs,

    #[command(flatten)]
    machine: MachineArgs,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", &text));
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(bracketed) => bracketed.parse().ok(),
        None if host == "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        None if host.is_empty() => Some(Ipv6Addr::UNSPECIFIED.into()),
        None => host.parse::<Ipv4Addr>().ok().map(Into::into),
    };
    let address = text.parse().ok().or_else(|| Some(SocketAddr::new(host?, port.parse().ok()?)));
    address.ok_or("expected an IP address and a port, such as 127.0.0.1:9897 or [::1]:9897")
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) if size.as_u64() >= 100_000 => Ok(size.as_u64()),
        Ok(_) => Err("the minimum is 100kB; a bare number is bytes"),
        Err(_) => Err("expected a size such as 64MB or 1GiB"),
    }
}

impl Args {
    pub fn to_record_options(&self) -> unhalted_model::Result<RecordOptions> {
        Ok(RecordOptions {
            root: self.machine.open_root()?,
            source: self.machine.source.0,
            cpus: self.cpu_list.clone(),
            interval: COUNTER_INTERVAL,
            ..self.events.to_record_options()
        })
    }

    pub fn to_cgroup_options(&self) -> Option<CgroupOptions> {
        Some(CgroupOptions { pattern: self.cgroups.clone()?, max_count: self.max_cgroups as usize })
    }

    pub fn to_flight_options(&self) -> FlightOptions {
        FlightOptions {
            pre_trigger_time: self.keep.into(),
            post_trigger_time: self.after,
            max_bytes: self.memory,
            rules: self.rules.clone(),
            cooldown: self.cooldown,
        }
    }
}
