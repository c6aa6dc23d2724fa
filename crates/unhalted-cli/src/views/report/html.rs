//! Writes a report as a self-contained HTML page. `page/data.js` decodes the data.
//!
//! The page embeds a small JSON header and a zlib-compressed, base64-encoded blob. The blob holds the numeric arrays,
//! followed by a JSON index that refers to each array by its byte offset and length.

use super::{
    format_command_line, format_cpu_label, get_description, get_rank, json, list_header_fields, list_hosts,
    list_unchecked,
};
use anyhow::Result;
use base64::Engine;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::Write;
use unhalted_analysis::{Column, ConsumerTime, CpuRow, Detail, Details, Finding, Recordings, Report, Row, RowKey};
use unhalted_format::Recording;

/// Together with the limits on the rows, this keeps a page under 15 MB.
const MAX_SLICES: usize = 300_000;
const MAX_MARKS: usize = 10_000;
/// Encodes a missing value in a series.
const UNKNOWN: u16 = u16::MAX;

const SCRIPTS: [&str; 7] = [
    include_str!("page/data.js"),
    include_str!("page/view.js"),
    include_str!("page/heat.js"),
    include_str!("page/plots.js"),
    include_str!("page/offsets.js"),
    include_str!("page/tasks.js"),
    include_str!("page/main.js"),
];

/// The binary data of the page.
#[derive(Default)]
struct Blob {
    bytes: Vec<u8>,
    /// Maps an index in `Report::consumers` to an index in `consumers`, which has only those that the page uses.
    consumer_indices: HashMap<u32, usize>,
    consumers: Vec<u32>,
}

impl Blob {
    /// Appends `bytes`, and returns their offset and length.
    fn add_bytes(&mut self, bytes: impl IntoIterator<Item = u8>) -> Value {
        // JavaScript's typed arrays need aligned offsets.
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        let start = self.bytes.len();
        self.bytes.extend(bytes);
        json!([start, self.bytes.len() - start])
    }

    fn intern_consumer(&mut self, consumer: u32) -> usize {
        *self.consumer_indices.entry(consumer).or_insert_with(|| {
            self.consumers.push(consumer);
            self.consumers.len() - 1
        })
    }

    fn add_varints(&mut self, numbers: &[u64]) -> Value {
        let mut bytes = Vec::with_capacity(2 * numbers.len());
        for number in numbers {
            prost::encode_length_delimiter(*number as usize, &mut bytes).expect("a Vec grows as needed");
        }
        self.add_bytes(bytes)
    }

    /// Encodes `get_value` of each column of `row` as a `u16` multiple of a unit, which is at least `min_unit` and large
    /// enough for the maximum to fit. Returns null if no column has a value.
    fn add_series(&mut self, row: &Row, min_unit: f64, get_value: impl Fn(&Column) -> Option<f64>) -> Value {
        let Some(max_value) = row.columns.iter().filter_map(&get_value).reduce(f64::max) else { return Value::Null };
        let unit = min_unit.max(max_value / f64::from(UNKNOWN - 1));
        let quantize = |column| get_value(column).map_or(UNKNOWN, |value| (value / unit).round() as u16);
        json!({"part": self.add_bytes(row.columns.iter().map(quantize).flat_map(u16::to_le_bytes)), "unit": unit})
    }

    /// Encodes each of `buckets` as varints: the number of consumers, then each one's index and its run, wait and
    /// throttled time.
    fn add_buckets(&mut self, buckets: &[Vec<ConsumerTime>]) -> Value {
        let mut numbers = Vec::new();
        for bucket in buckets {
            numbers.push(bucket.len() as u64);
            for process in bucket {
                let consumer = self.intern_consumer(process.consumer) as u64;
                numbers.extend([consumer, process.run.0, process.wait.0, process.throttled.0]);
            }
        }
        self.add_varints(&numbers)
    }

    /// Encodes the series of `row`. `cpu` is `None` for a command, which has no steal or interrupt time.
    fn add_row(&mut self, row: &Row, label: String, cpu: Option<&CpuRow>, has_wait: bool) -> Value {
        let mut add_percentages = |is_known: bool, get_time: fn(&Column) -> f64| {
            self.add_series(row, 0.1, |column| column.get_percent(get_time(column)).filter(|_| is_known))
        };
        let steal = add_percentages(cpu.is_some_and(|cpu| cpu.has_steal), |column| column.steal);
        let irq = add_percentages(cpu.is_some_and(|cpu| cpu.has_irq), |column| column.irq);
        let wait = add_percentages(has_wait, |column| column.wait);
        json!({
            "label": label,
            "file": row.file,
            "load": self.add_bytes(row.load.iter().copied()),
            "peak": self.add_bytes(row.peak.iter().copied()),
            "series": {
                "steal": steal,
                "irq": irq,
                "wait": wait,
                "mhz": self.add_series(row, 1.0, Column::get_mhz),
                "ipc": self.add_series(row, 0.01, Column::get_ipc),
            },
        })
    }

    /// Encodes `detail` as varints. A slice has six: the gap since the previous slice, duration, consumer, wait time,
    /// interrupt and steal time, and flags. So has a span: start, duration, consumer, and run, wait and throttled time.
    fn add_detail(&mut self, detail: &Detail) -> Value {
        let mut slices = Vec::new();
        let mut previous_end = detail.time.start;
        for slice in &detail.slices {
            let gap = slice.time.start - previous_end;
            previous_end = slice.time.end;
            let duration = slice.time.end - slice.time.start;
            let consumer = self.intern_consumer(slice.consumer) as u64;
            let flags = u64::from(slice.is_counted) << 1 | u64::from(slice.is_continuation);
            slices.extend([gap.0, duration.0, consumer, slice.wait.0, slice.taken.0, flags]);
        }
        let mut spans = Vec::new();
        for span in &detail.spans {
            let duration = span.time.end - span.time.start;
            let consumer = self.intern_consumer(span.consumer) as u64;
            spans.extend([span.time.start.0, duration.0, consumer, span.run.0, span.wait.0, span.throttled.0]);
        }
        json!({
            "file": detail.file,
            "cpu": detail.cpu,
            "from": detail.time.start.0,
            "to": detail.time.end.0,
            "traced": detail.traced.iter().map(|time| [time.start.0, time.end.0]).collect::<Vec<_>>(),
            "count": detail.slices.len(),
            "slices": self.add_varints(&slices),
            "spans": self.add_varints(&spans),
        })
    }
}

/// Returns the first word of the recorded command, without its directory.
fn get_program_name(recordings: &Recordings) -> String {
    let program = get_description(recordings, 0).command.first().and_then(|path| path.rsplit('/').next());
    program.map(|name| shell_words::quote(name).into_owned()).unwrap_or_default()
}

fn serialize_file(file: &Recording) -> Value {
    let capabilities = file.get_capabilities();
    json!({
        "host": file.get_host_index(),
        "from": file.time().start.0,
        "to": file.time().end.0,
        "seesAll": capabilities.has_all_switches,
        "hasSwitches": capabilities.has_switches,
        "timesWaits": capabilities.has_timed_waits,
        "hasWaits": capabilities.has_waits,
        "hasThrottledWaits": capabilities.has_throttled_waits,
        "isThrottledWaitEstimated": capabilities.is_throttled_wait_estimated,
    })
}

/// Writes the page to `out`. Pages get shared, so the command's arguments appear only if `includes_arguments` is set.
pub fn write_page(
    report: &mut Report,
    recordings: &Recordings,
    includes_arguments: bool,
    out: &mut impl Write,
) -> Result<()> {
    let Details { details, is_complete, has_every_slice, .. } = report.collect_details(recordings, MAX_SLICES)?;
    let has_multiple_hosts = list_hosts(recordings).len() > 1;
    let mut blob = Blob::default();
    let mut rows = Vec::new();
    // If the details are complete, the page computes each row's task table from them and needs no buckets.
    let get_buckets = |key| report.row_buckets.rows.get(&key).filter(|_| !is_complete).map_or(&[][..], Vec::as_slice);
    for cpu in &report.cpus {
        let prefix = if has_multiple_hosts { "" } else { "CPU " };
        let label = format!("{prefix}{}", format_cpu_label(cpu, recordings, has_multiple_hosts));
        let key = RowKey::Cpu { host: recordings.files()[cpu.row.file].get_host_index(), cpu: cpu.cpu };
        let mut row = blob.add_row(&cpu.row, label, Some(cpu), cpu.has_wait);
        row["cpu"] = cpu.cpu.into();
        row["resolution"] = cpu.resolution.0.into();
        row["isIrqEstimated"] = cpu.is_irq_estimated.into();
        row["buckets"] = blob.add_buckets(get_buckets(key));
        rows.push(row);
    }
    for command in &report.commands {
        let rank = get_rank(command, recordings);
        let label = rank.map_or("command".into(), |rank| format!("rank {rank}"));
        let mut row = blob.add_row(&command.row, label, None, command.has_wait);
        row["rank"] = rank.into();
        row["resolution"] = get_description(recordings, command.row.file).finest_task_interval().0.into();
        row["buckets"] = blob.add_buckets(get_buckets(RowKey::Command(command.row.file)));
        rows.push(row);
    }
    let totals: Vec<_> = report.totals.iter().map(|(_, load)| blob.add_bytes(load.iter().copied())).collect();
    let details: Vec<_> = details.iter().map(|detail| blob.add_detail(detail)).collect();
    let buckets = blob.add_buckets(&report.buckets);
    let mut consumers = Vec::new();
    for consumer_index in &blob.consumers {
        let task = &report.consumers[*consumer_index as usize];
        consumers.push(json!([
            task.name,
            task.pid,
            task.cgroup.as_deref().map(|path| report.cgroup_names.format_label(path)),
            task.in_command,
            task.file,
            task.process,
            task.thread
        ]));
    }
    let index = json!({"rows": rows, "totals": totals, "details": details, "buckets": buckets, "consumers": consumers});
    let index_location = blob.add_bytes(index.to_string().bytes());

    let serialize_finding = |finding: &Finding| {
        let mut object = json::serialize_finding(finding, recordings);
        object["file"] = finding.file.into();
        object["costsTime"] = finding.kind.delays_workload().into();
        object
    };
    let resolutions = &report.resolutions;
    let header = json!({
        "facts": list_header_fields(report, recordings),
        "command": if includes_arguments { format_command_line(recordings) } else { get_program_name(recordings) },
        "from": resolutions.time.start.0,
        "to": resolutions.time.end.0,
        "steps": {
            "cell": resolutions.bin_length.0,
            "load": resolutions.load_step.0,
            "total": resolutions.total_load_step.0,
            "column": resolutions.column_length.0,
            "bucket": resolutions.bucket_length.0,
            "rowBucket": report.row_buckets.step.0,
        },
        "findings": report.findings.iter().map(serialize_finding).collect::<Value>(),
        "triggers": super::list_dump_causes(report).collect::<Value>(),
        "unchecked": list_unchecked(report),
        "marks": report.marks.iter().take(MAX_MARKS).map(|(time, label)| json!([time.0, label])).collect::<Value>(),
        "files": recordings.files().iter().map(serialize_file).collect::<Value>(),
        "hasEverySlice": has_every_slice,
        "hasThrottledTime": report.has_throttled_time(),
        "isComplete": is_complete,
        "bulk": index_location,
    });
    let compressed_blob = miniz_oxide::deflate::compress_to_vec_zlib(&blob.bytes, 2);
    Ok(write!(
        out,
        include_str!("page/page.html"),
        style = include_str!("page/page.css"),
        // Escape `<`, so that no string in the data can close the script element.
        head = header.to_string().replace('<', "\\u003c"),
        blob = base64::engine::general_purpose::STANDARD.encode(compressed_blob),
        script = SCRIPTS.concat()
    )?)
}
