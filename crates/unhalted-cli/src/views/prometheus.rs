//! A service's totals in Prometheus' text format. A series whose value is unknown is left out.

use super::digits::{push_fraction, push_integer};
use crate::service::{CgroupSeries, CgroupTotals, CpuTotals, Histogram, Service};
use MetricValue::{Integer, Real, Seconds};
use anyhow::Result;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use unhalted_collect::read_own_cpu_time;
use unhalted_model::{Capabilities, CgroupName, Nanos};

#[derive(Default)]
pub struct DumpCounts {
    pub written: AtomicU64,
    pub failed: AtomicU64,
}

#[derive(Clone, Copy)]
enum MetricValue {
    Integer(u64),
    Seconds(Nanos),
    Real(f64),
}

#[derive(Default)]
struct Exposition {
    text: Vec<u8>,
    /// The family whose samples are being written, and its header until it has one.
    name: &'static str,
    header: Option<(&'static str, &'static str)>,
}

/// Appends `labels`, without the closing brace.
fn push_labels(text: &mut Vec<u8>, labels: &[(&str, &str)]) {
    for (index, (name, value)) in labels.iter().enumerate() {
        let escaped = memchr::memchr3(b'\\', b'"', b'\n', value.as_bytes())
            .map(|_| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        for part in [if index == 0 { "{" } else { "," }, name, "=\"", escaped.as_deref().unwrap_or(value), "\""] {
            text.extend_from_slice(part.as_bytes());
        }
    }
}

impl Exposition {
    fn begin_family(&mut self, name: &'static str, kind: &'static str, help: &'static str) {
        self.name = name;
        self.header = Some((kind, help));
    }

    fn push(&mut self, parts: &[&str]) {
        for part in parts {
            self.text.extend_from_slice(part.as_bytes());
        }
    }

    fn write_sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: Option<MetricValue>) {
        let Some(value) = value else { return };
        self.write_name(suffix);
        push_labels(&mut self.text, labels);
        self.push(&[if labels.is_empty() { " " } else { "} " }]);
        self.write_value(value);
    }

    /// Writes a sample whose labels are `prefix`, from [`push_labels`], and `cause`, which needs no escaping.
    fn write_cgroup_sample(&mut self, prefix: &[u8], cause: Option<&str>, value: Option<MetricValue>) {
        let Some(value) = value else { return };
        self.write_name("");
        self.text.extend_from_slice(prefix);
        if let Some(cause) = cause {
            self.push(&[",cause=\"", cause, "\""]);
        }
        self.push(&["} "]);
        self.write_value(value);
    }

    fn write_name(&mut self, suffix: &str) {
        if let Some((kind, help)) = self.header.take() {
            self.push(&["# HELP unhalted_", self.name, " ", help, "\n# TYPE unhalted_", self.name, " ", kind, "\n"]);
        }
        self.push(&["unhalted_", self.name, suffix]);
    }

    fn write_value(&mut self, value: MetricValue) {
        match value {
            Integer(number) => push_integer(&mut self.text, number),
            Seconds(Nanos(time)) => push_fraction::<1_000_000_000>(&mut self.text, time),
            Real(number) => self.push(&[&number.to_string()]),
        }
        self.text.push(b'\n');
    }

    fn write_single(&mut self, name: &'static str, kind: &'static str, help: &'static str, value: Option<MetricValue>) {
        self.begin_family(name, kind, help);
        self.write_sample("", &[], value);
    }

    /// Histograms of one family, each with its labels.
    fn write_histograms<'a>(
        &mut self,
        histograms: impl IntoIterator<Item = (Option<(&'a str, &'a str)>, &'a Histogram)>,
    ) {
        let mut bounds = Vec::new();
        for (label, histogram) in histograms {
            if bounds.is_empty() {
                bounds = histogram.bounds.iter().map(f64::to_string).chain(["+Inf".into()]).collect();
            }
            let mut count = 0;
            for (bound, bucket_count) in bounds.iter().zip(&histogram.counts) {
                count += bucket_count;
                let labels = [label.unwrap_or_default(), ("le", bound)];
                self.write_sample("_bucket", &labels[usize::from(label.is_none())..], Some(Integer(count)));
            }
            self.write_sample("_sum", label.as_slice(), Some(Seconds(Nanos((histogram.sum * 1e9) as u64))));
            self.write_sample("_count", label.as_slice(), Some(Integer(count)));
        }
    }
}

fn write_cgroups(output: &mut Exposition, series: &CgroupSeries, capabilities: Capabilities, has_steal: bool) {
    let entries = series.totals.iter().map(|(path, totals)| (&**path, totals));
    let mut cgroups = Vec::new();
    for (path, totals) in entries.chain(series.overflow.iter().map(|totals| ("(other)", totals))) {
        let CgroupName { unit, container, pod, namespace } = &totals.name;
        let names = [("unit", unit), ("container", container), ("pod", pod), ("namespace", namespace)];
        let mut labels = vec![("cgroup", path)];
        labels.extend(names.into_iter().filter_map(|(label, value)| Some((label, value.as_deref()?))));
        let mut prefix = Vec::with_capacity(2 * path.len() + 64);
        push_labels(&mut prefix, &labels);
        cgroups.push((prefix, totals));
    }
    output.text.reserve(cgroups.iter().map(|(prefix, _)| 9 * (prefix.len() + 80)).sum());

    type GetCgroupValue = fn(&CgroupTotals) -> Option<MetricValue>;
    let families: [(_, _, _, GetCgroupValue); 3] = [
        (
            "cgroup_cpu_seconds_total",
            "counter",
            "Time that the threads of a cgroup and its descendants ran.",
            |totals| Some(Seconds(totals.times.run)),
        ),
        ("cgroup_quota_cpus", "gauge", "The cgroup's own CPU quota, divided by its period.", |totals| {
            totals.limit.map(|limit| Real(limit.quota.0 as f64 / limit.period.0 as f64))
        }),
        ("cgroup_throttled_periods_total", "counter", "Periods in which the cgroup's own quota ran out.", |totals| {
            totals.throttled_period_count.map(Integer)
        }),
    ];
    for (name, kind, help, get_value) in families {
        output.begin_family(name, kind, help);
        for (prefix, totals) in &cgroups {
            output.write_cgroup_sample(prefix, None, get_value(totals));
        }
    }
    output.begin_family(
        "cgroup_delay_seconds_total",
        "counter",
        "Time that the threads of a cgroup and its descendants were ready to run and did not, by cause.",
    );
    for (prefix, CgroupTotals { times, .. }) in &cgroups {
        for (cause, time, is_known) in [
            ("quota", times.quota, capabilities.has_throttled_waits),
            ("self", times.own_threads, capabilities.has_timed_waits),
            ("other_cgroup", times.other_cgroup, capabilities.has_timed_waits),
            ("irq", times.irq, capabilities.has_timed_interrupts),
            ("steal", times.steal, has_steal),
            ("unattributed", times.unattributed, capabilities.has_waits),
        ] {
            output.write_cgroup_sample(prefix, Some(cause), is_known.then_some(Seconds(time)));
        }
    }
}

pub fn render(service: &mut Service, dump_counts: &DumpCounts) -> Result<Vec<u8>> {
    service.refresh_totals()?;
    let resident_bytes = service.read_resident_bytes();
    let description = service.get_description();
    let totals = &service.totals;
    let mut output = Exposition::default();
    let cpus: Vec<_> = totals.cpus.iter().map(|(cpu, totals)| (cpu.to_string(), totals)).collect();
    output.text.reserve(4_096 + 1_400 * cpus.len());

    output.begin_family(
        "cpu_seconds_total",
        "counter",
        "Each CPU's time by mode. Unsplit is busy time that is not known to be user, system or irq.",
    );
    for (cpu_label, cpu) in &cpus {
        let modes = [
            ("user", cpu.user),
            ("system", cpu.system),
            ("irq", cpu.irq),
            ("unsplit", Some(cpu.unsplit)),
            ("steal", cpu.steal),
            ("idle", Some(cpu.idle)),
        ];
        for (mode, time) in modes {
            output.write_sample("", &[("cpu", cpu_label), ("mode", mode)], time.map(Seconds));
        }
    }
    type GetCpuValue = fn(&CpuTotals) -> Option<MetricValue>;
    let by_cpu: [(_, _, GetCpuValue); 5] = [
        ("cpu_busy_seconds_total", "Time in tasks and interrupts: every mode but steal and idle.", |cpu| {
            Some(Seconds(cpu.busy))
        }),
        ("cpu_gap_seconds_total", "Time that is in no mode, since nothing is known of it.", |cpu| {
            Some(Seconds(cpu.gap))
        }),
        ("cpu_wait_seconds_total", "Time that tasks waited for the CPU.", |cpu| cpu.wait.map(Seconds)),
        ("cpu_wait_throttled_seconds_total", "The part of that wait that was due to a CPU quota.", |cpu| {
            cpu.throttled_wait.map(Seconds)
        }),
        ("cpu_switches_total", "Context switches.", |cpu| cpu.switch_count.map(Integer)),
    ];
    for (name, help, value) in by_cpu {
        output.begin_family(name, "counter", help);
        for (cpu_label, cpu) in &cpus {
            output.write_sample("", &[("cpu", cpu_label)], value(cpu));
        }
    }
    output.begin_family("cpu_load_ratio", "histogram", "The share of each millisecond in which the CPU was busy.");
    output.write_histograms(
        cpus.iter().filter_map(|(cpu_label, cpu)| Some((Some(("cpu", &**cpu_label)), cpu.load.as_ref()?))),
    );
    output.begin_family("cpu_events_total", "counter", "Counted events, each in its own unit.");
    for (cpu_label, cpu) in &cpus {
        for (&index, &count) in &cpu.counts {
            let counter = &description.counters[index];
            // An event that is named twice is one series.
            if description.counters[..index].iter().any(|other| other.name == counter.name) {
                continue;
            }
            let value = if counter.scale == 1.0 { Integer(count) } else { Real(count as f64 * counter.scale) };
            output.write_sample("", &[("cpu", cpu_label), ("event", &counter.name)], Some(value));
        }
    }

    output.begin_family(
        "burst_seconds",
        "histogram",
        "Each time that a CPU was saturated, from 4 ms, counted when it ends.",
    );
    output.write_histograms(totals.bursts.iter().map(|bursts| (None, bursts)));
    output.begin_family(
        "steal_episode_seconds",
        "histogram",
        "The time that a CPU lost in each episode of steal, from 2 ms, counted when it ends.",
    );
    output.write_histograms(totals.has_timed_steal.then_some((None, &totals.steal_episodes)));
    output.begin_family(
        "runqueue_latency_seconds",
        "histogram",
        "Each wait of a thread for a CPU, without the part that was due to a quota.",
    );
    output.write_histograms(totals.latencies.iter().map(|latencies| (None, latencies)));
    if let Some(series) = &service.cgroups {
        write_cgroups(&mut output, series, Capabilities::from_description(description), totals.has_timed_steal);
    }
    output.write_single(
        "throttled_seconds_total",
        "counter",
        "Time that cgroups were held back by their quotas.",
        totals.throttled.map(Seconds),
    );

    output.begin_family("info", "gauge", "The version, the source of busy time, and whether that is only an estimate.");
    let (source, is_estimate) =
        description.source.map_or(("none", true), |source| (source.name(), source.is_estimate()));
    output.write_sample(
        "",
        &[("version", env!("CARGO_PKG_VERSION")), ("source", source), ("estimate", &is_estimate.to_string())],
        Some(Integer(1)),
    );
    output.write_single(
        "irq_estimate",
        "gauge",
        "1 if the irq mode is only the kernel's poll at each tick, and 0 if interrupts are timed.",
        description.source.map(|source| Integer(source.is_irq_estimated().into())),
    );
    output.write_single(
        "coarse_seconds_total",
        "counter",
        "CPU time whose switches were lost, and whose totals were kept.",
        Some(Seconds(totals.coarse)),
    );
    output.write_single(
        "self_cpu_seconds_total",
        "counter",
        "This process's CPU time.",
        Some(Seconds(read_own_cpu_time())),
    );
    output.write_single("self_resident_bytes", "gauge", "This process's resident memory.", resident_bytes.map(Integer));
    output.write_single(
        "flight_bytes",
        "gauge",
        "The flight recorder's memory.",
        Some(Integer(service.flight_recorder.get_byte_count())),
    );
    output.write_single(
        "flight_seconds",
        "gauge",
        "How much time the flight recorder holds.",
        Some(Seconds(service.flight_recorder.get_length())),
    );
    output.begin_family("triggers_total", "counter", "How many times each rule has come true.");
    // A rule that is given twice is one series.
    let counts_by_rule: BTreeMap<_, _> =
        service.triggers.iter().map(|trigger| (trigger.rule.to_string(), trigger.fired_count)).collect();
    for (rule, count) in &counts_by_rule {
        output.write_sample("", &[("rule", rule)], Some(Integer(*count)));
    }
    output.begin_family("dumps_total", "counter", "Dumps by outcome. A suppressed one came too soon after another.");
    for (outcome, count) in [
        ("written", dump_counts.written.load(Relaxed)),
        ("failed", dump_counts.failed.load(Relaxed)),
        ("suppressed", service.suppressed_count),
    ] {
        output.write_sample("", &[("outcome", outcome)], Some(Integer(count)));
    }
    Ok(output.text)
}
