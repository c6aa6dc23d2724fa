//! Serializes a report as one JSON object, or its findings as CSV.

use super::{format_view_options, get_description, get_rank, thread_json};
use crate::views::table::format_csv;
use serde_json::{Value, json};
use unhalted_analysis::{
    CommandRow, Consumer, ConsumerTime, CpuRow, DumpCause, Finding, MetricTotal, Recordings, Report,
};
use unhalted_model::{CgroupName, CgroupNameMap, CpuSet};

/// The maximum number of processes, and of cgroups, in the output.
const MAX_ROWS: usize = 100;

/// Rounds `value` to four decimals.
pub fn round_value(value: Option<f64>) -> Option<f64> {
    value.map(|value| (value * 1e4).round() / 1e4)
}

fn serialize_task(task: &Consumer) -> Value {
    json!({"pid": task.pid, "name": &*task.name, "cgroup": task.cgroup.as_deref(), "in_command": task.in_command})
}

fn serialize_task_with_thread(consumer: &Consumer) -> Value {
    let mut object = serialize_task(consumer);
    if let Some(name) = &consumer.thread {
        object["thread"] = json!(&**name);
    }
    object
}

pub fn serialize_finding(finding: &Finding, recordings: &Recordings) -> Value {
    json!({
        "kind": finding.kind.get_name(),
        "message": finding.message,
        "advice": finding.advice,
        "cost_ns": finding.cost.0,
        "first_ns": finding.time.start.0,
        "last_ns": finding.time.end.0,
        "from_ns": finding.view.start.0,
        "to_ns": finding.view.end.0,
        "show": format_view_options(finding),
        "period_ns": finding.period.map(|period| period.0),
        "host": get_description(recordings, finding.file).machine.hostname,
        "cpus": finding.cpus.iter().collect::<Vec<_>>(),
        "tasks": finding.tasks.iter().map(serialize_task_with_thread).collect::<Vec<_>>(),
        "victims": finding.victims.iter().map(serialize_task_with_thread).collect::<Vec<_>>(),
        "culprits": finding.culprits.iter().map(serialize_task_with_thread).collect::<Vec<_>>(),
        "ranks": finding.ranks,
        "cgroup": finding.cgroup,
    })
}

pub fn format_findings_csv(report: &Report, recordings: &Recordings) -> std::io::Result<Vec<u8>> {
    let keys = [
        "kind",
        "cost_ns",
        "first_ns",
        "last_ns",
        "from_ns",
        "to_ns",
        "period_ns",
        "host",
        "cpus",
        "ranks",
        "cgroup",
        "message",
        "advice",
        "victims",
        "culprits",
    ];
    let serialize_row = |finding: &Finding| {
        let mut row = serialize_finding(finding, recordings);
        for (key, tasks) in [("victims", &finding.victims), ("culprits", &finding.culprits)] {
            row[key] = tasks.iter().map(Consumer::to_string).collect::<Vec<_>>().join("; ").into();
        }
        row["cpus"] = finding.cpus.to_string().into();
        row["ranks"] = finding.ranks.iter().copied().collect::<CpuSet>().to_string().into();
        row
    };
    format_csv(&keys, true, report.findings.iter().map(serialize_row))
}

/// Returns the breakdown of the CPUs' busy time, including the processes and cgroups beyond `MAX_ROWS`.
fn serialize_busy_time(report: &Report) -> Value {
    let time = report.busy_time;
    json!({
        "busy_ns": time.busy.0,
        "tasks_ns": time.tasks.0,
        "interrupts_ns": time.interrupts.0,
        "unattributed_ns": time.unattributed.0,
        "overcounted_ns": time.overcounted.0,
        "unlisted_processes_ns": report.processes.iter().skip(MAX_ROWS).map(|process| process.run.0).sum::<u64>(),
        "unlisted_cgroups_ns": report.cgroups.iter().skip(MAX_ROWS).map(|(_, time)| time.0).sum::<u64>(),
    })
}

fn has_throttled_waits(recordings: &Recordings, file_index: usize) -> bool {
    recordings.files()[file_index].get_capabilities().has_throttled_waits
}

fn serialize_cpu(cpu: &CpuRow, recordings: &Recordings) -> Value {
    let description = get_description(recordings, cpu.row.file);
    let sum = cpu.row.sum();
    json!({
        "host": description.machine.hostname,
        "cpu": cpu.cpu,
        "busy_pct": round_value(sum.get_percent(sum.busy)),
        "p99_pct": cpu.p99,
        "peak_pct": cpu.peak,
        "resolution_ns": cpu.resolution.0,
        "irq_pct": round_value(sum.get_percent(sum.irq).filter(|_| cpu.has_irq)),
        "irq_estimate": cpu.is_irq_estimated,
        "steal_pct": round_value(sum.get_percent(sum.steal).filter(|_| cpu.has_steal)),
        "wait_ns": (cpu.has_wait && sum.known > 0.0).then_some(sum.wait as u64),
        "throttled_ns": (has_throttled_waits(recordings, cpu.row.file) && sum.known > 0.0).then_some(sum.throttled as u64),
        "switches": cpu.switches,
        "mhz": round_value(sum.get_mhz()),
        "ipc": round_value(sum.get_ipc()),
        "source": description.source.map(|source| source.name()),
    })
}

fn serialize_command(command: &CommandRow, recordings: &Recordings) -> Value {
    let file = &recordings.files()[command.row.file];
    let description = file.description();
    let sum = command.row.sum();
    json!({
        "host": description.machine.hostname,
        "rank": get_rank(command, recordings),
        "command": description.command,
        "status": file.closing().and_then(|closing| closing.status),
        "binding": description.binding.to_string(),
        "cpus": command.get_main_cpus().iter().collect::<Value>(),
        "run_ns": sum.busy as u64,
        "wait_ns": command.has_wait.then_some(sum.wait as u64),
        "throttled_ns": has_throttled_waits(recordings, command.row.file).then_some(sum.throttled as u64),
        "has_gaps": command.has_gaps,
        "waits": description.waits,
        "ipc": round_value(sum.get_ipc()),
    })
}

fn serialize_process(process: &ConsumerTime, report: &Report, recordings: &Recordings) -> Value {
    let consumer = &report.consumers[process.consumer as usize];
    let description = get_description(recordings, consumer.file);
    let has_wait = recordings.files()[consumer.file].get_capabilities().has_waits;
    let mut object = serialize_task(consumer);
    object["host"] = json!(description.machine.hostname);
    object["processes"] = process.processes.into();
    object["run_ns"] = process.run.0.into();
    object["wait_ns"] = has_wait.then_some(process.wait.0).into();
    object["throttled_ns"] = has_throttled_waits(recordings, consumer.file).then_some(process.throttled.0).into();
    object
}

fn serialize_metric(metric: &MetricTotal, recordings: &Recordings) -> Value {
    let description = get_description(recordings, metric.file);
    json!({
        "metric": metric.name,
        "value": round_value(metric.value),
        "unit": metric.unit,
        "coverage_pct": round_value(Some(100.0 * metric.coverage)),
        "host": description.machine.hostname,
        "cpus": metric.is_by_cpu.then(|| description.cpus.iter().collect::<Vec<_>>()),
        "rank": description.rank.as_ref().filter(|_| !metric.is_by_cpu).map(|rank| rank.rank),
    })
}

fn serialize_dump_cause(cause: &DumpCause) -> Value {
    json!({"at_ns": cause.time.0, "cause": cause.origin.cause, "cpu": cause.origin.cpu, "pid": cause.origin.pid})
}

pub fn serialize_report(report: &Report, recordings: &Recordings) -> Value {
    let unchecked = report.unchecked.iter().map(|entry| json!({"kind": entry.kind.get_name(), "reason": entry.reason}));
    let processes = report.processes.iter().take(MAX_ROWS);
    let cgroups = report.cgroups.iter().take(MAX_ROWS);
    let mut object = json!({
        "start_unix_ns": recordings.origin_unix_ns(),
        "from_ns": report.resolutions.time.start.0,
        "to_ns": report.resolutions.time.end.0,
        "triggers": report.dump_causes.iter().map(serialize_dump_cause).collect::<Value>(),
        "findings": report.findings.iter().map(|finding| serialize_finding(finding, recordings)).collect::<Value>(),
        "not_checked": unchecked.collect::<Value>(),
        "cpus": report.cpus.iter().map(|cpu| serialize_cpu(cpu, recordings)).collect::<Value>(),
        "commands": report.commands.iter().map(|command| serialize_command(command, recordings)).collect::<Value>(),
        "processes": processes.map(|process| serialize_process(process, report, recordings)).collect::<Value>(),
        "cgroups": cgroups.map(|(path, time)| json!({"cgroup": path, "run_ns": time.0})).collect::<Value>(),
        "busy": (!report.cpus.is_empty()).then(|| serialize_busy_time(report)),
        "metrics": report.metrics.iter().map(|metric| serialize_metric(metric, recordings)).collect::<Value>(),
        "marks": report.marks.iter().map(|(time, label)| json!({"at_ns": time.0, "label": label})).collect::<Value>(),
    });
    if let Some(threads) = &report.threads {
        object["threads"] =
            threads.iter().map(|thread| thread_json::serialize_thread(thread, report, recordings)).collect();
    }
    add_cgroup_names(&mut object, &report.cgroup_names);
    object
}

/// Inserts the fields of the cgroup's name after the key `cgroup`, in every object in `value` that has that key.
fn add_cgroup_names(value: &mut Value, names: &CgroupNameMap) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| add_cgroup_names(item, names)),
        Value::Object(object) => {
            object.values_mut().for_each(|item| add_cgroup_names(item, names));
            let Some(cgroup_index) = object.keys().position(|key| key == "cgroup") else { return };
            let CgroupName { unit, container, pod, namespace } =
                object["cgroup"].as_str().map(|path| names.get_name(path)).unwrap_or_default();
            let fields = [("unit", unit), ("container", container), ("pod", pod), ("namespace", namespace)];
            for (index, (key, field)) in (cgroup_index + 1..).zip(fields) {
                object.shift_insert(index, key.into(), json!(field));
            }
        }
        _ => {}
    }
}
