//! Serializes the accounts of the selected threads, as JSON or CSV.

use super::{describe_holder, get_description};
use crate::views::table::format_csv;
use serde_json::{Value, json};
use std::sync::Arc;
use unhalted_analysis::{Holder, Recordings, Report, Sleep, Stall, ThreadAccount, ThreadTimes, Wakeups, WorstWait};
use unhalted_model::{Nanos, Waker};

/// The most entries in each of a thread's lists.
const MAX_ENTRY_COUNT: usize = 100;

fn serialize_list<T>(entries: &[T], serialize: impl FnMut(&T) -> Value) -> Value {
    entries.iter().take(MAX_ENTRY_COUNT).map(serialize).collect()
}

fn serialize_times_by_name(entries: &[(Arc<str>, Nanos)], name_key: &str, time_key: &str) -> Value {
    serialize_list(entries, |(name, time)| json!({name_key: &**name, time_key: time.0}))
}

fn serialize_delays(delays: &[(Holder, Nanos)], report: &Report) -> Value {
    serialize_list(delays, |(holder, time)| {
        let (name, process) = describe_holder(*holder, report);
        let cgroup = process.and_then(|process| process.cgroup.as_deref());
        json!({"pid": process.and_then(|process| process.pid), "name": name, "cgroup": cgroup, "delay_ns": time.0})
    })
}

fn serialize_waker(waker: &Waker<u32>, report: &Report) -> Value {
    let process = waker.get_task().map(|index| &report.consumers[*index as usize]);
    let name = waker.get_interrupt_name().or(process.map(|process| &*process.name));
    json!({"pid": process.and_then(|process| process.pid), "name": name, "is_interrupt": process.is_none()})
}

fn serialize_sleep(sleep: &Sleep, report: &Report) -> Value {
    let waker = sleep.waker.as_ref().map(|waker| {
        let mut object = serialize_waker(&waker.map_task(|thread| thread.get_consumer()), report);
        object["tid"] = json!(waker.get_task().map(|thread| thread.tid));
        object
    });
    json!({
        "at_ns": sleep.time.start.0,
        "off_cpu_ns": sleep.time.get_length().0,
        "state": sleep.state.get_name(),
        "function": sleep.wait_channel.as_deref(),
        "waker": waker,
    })
}

pub fn serialize_thread(thread: &ThreadAccount, report: &Report, recordings: &Recordings) -> Value {
    let capabilities = recordings.files()[thread.file].get_capabilities();
    let serialize_wait = |wait: &WorstWait| json!({"at_ns": wait.time.start.0, "wait_ns": wait.latency.0, "cpu": wait.cpu, "delayed_by": serialize_delays(&wait.holders, report)});
    let serialize_wakeups = |wakeups: &Wakeups| {
        let mut object = serialize_waker(&wakeups.waker, report);
        object["count"] = wakeups.count.into();
        object["off_cpu_ns"] = wakeups.off_cpu.0.into();
        object
    };
    let serialize_stall = |stall: &Stall| {
        let mut object = serialize_sleep(&stall.sleep, report);
        object["chain"] = serialize_list(&stall.chain, |sleep| serialize_sleep(sleep, report));
        object
    };
    let latencies = thread.latencies.as_ref();
    let get_percentile = |percent| Some(latencies?.get_percentile(percent)?.0);
    let mut object = json!({
        "host": get_description(recordings, thread.file).machine.hostname,
        "pid": thread.task.pid,
        "tid": thread.task.tid,
        "name": thread.task.name,
        "process_name": thread.task.get_process_name(),
        "cgroup": thread.task.cgroup.as_deref(),
        "lifetime_ns": thread.times.lifetime.0,
        "wait_ns": thread.times.runnable.map(|runnable| (runnable + thread.times.throttled.unwrap_or_default()).0),
        "estimate": capabilities.has_polled_waits() || capabilities.is_throttled_wait_estimated && !thread.throttled_by.is_empty(),
        "runqueue_latency": {
            "count": latencies.map(|latencies| latencies.count),
            "p50_ns": get_percentile(50),
            "p99_ns": get_percentile(99),
            "max_ns": latencies.filter(|latencies| latencies.count > 0).map(|latencies| latencies.max.0),
        },
        "worst_waits": serialize_list(&thread.worst_waits, serialize_wait),
        "delayed_by": serialize_delays(&thread.delayed_by, report),
        "throttled_by": serialize_times_by_name(&thread.throttled_by, "cgroup", "throttled_ns"),
        "interrupted_by": serialize_times_by_name(&thread.interrupted_by, "name", "estimated_ns"),
        "woken_by": serialize_list(&thread.woken_by, serialize_wakeups),
        "wait_channels": serialize_times_by_name(&thread.wait_channels, "function", "off_cpu_ns"),
        "stalls": serialize_list(&thread.stalls, serialize_stall),
    });
    for (state, time) in thread.times.list_states() {
        object[format!("{state}_ns")] = json!(time.map(|time| time.0));
    }
    object
}

pub fn format_csv_rows(report: &Report, recordings: &Recordings) -> std::io::Result<Vec<u8>> {
    const LATENCY_KEYS: [&str; 3] = ["p50_ns", "p99_ns", "max_ns"];
    let state_keys = ThreadTimes::default().list_states().map(|(state, _)| format!("{state}_ns"));
    let mut keys = vec!["host", "pid", "tid", "name", "cgroup", "lifetime_ns"];
    keys.extend(state_keys.iter().map(String::as_str).chain(LATENCY_KEYS).chain(["estimate"]));
    let serialize_row = |thread| {
        let mut row = serialize_thread(thread, report, recordings);
        for key in LATENCY_KEYS {
            row[key] = row["runqueue_latency"][key].clone();
        }
        row
    };
    format_csv(&keys, true, report.threads.iter().flatten().map(serialize_row))
}
