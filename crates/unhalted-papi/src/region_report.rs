//! The JSON file of the regions, in PAPI's layout, in which every number is a string.
//!
//! PAPI has an entry for each call of a region. Here one entry sums a thread's calls, and `region_count` counts them.

use crate::hardware::HARDWARE_INFO;
use crate::regions::Session;
use serde_json::{Map, Value, json};
use std::ffi::CStr;
use std::io::Write;
use std::time::UNIX_EPOCH;
use unhalted::{Error, Nanos, Rank, RegionTotal, Result};
use unhalted_format::output::{IfExists, OutputFile, Visibility};

/// Returns the entry of `total`. An unknown value is left out.
fn format_region(total: &RegionTotal, parent_id: i64, event_names: &[&str], reference_hz: u64) -> Value {
    let list_values = |elapsed: Nanos, values: &[Option<u64>]| {
        let cycles = u128::from(elapsed.0) * u128::from(reference_hz) / 1_000_000_000;
        [&[Some(cycles as u64), Some(elapsed.0)], values].concat()
    };
    let checkpoints: Vec<_> = total.checkpoints.iter().map(|(elapsed, values)| list_values(*elapsed, values)).collect();
    let mut entry = json!({
        "name": total.path.last().map(|name| &**name),
        "parent_region_id": parent_id.to_string(),
        "region_count": total.calls.to_string(),
    });
    let names = ["cycles", "real_time_nsec"].iter().chain(event_names);
    for (index, (name, value)) in names.zip(list_values(total.elapsed, &total.values)).enumerate() {
        let Some(value) = value else { continue };
        if checkpoints.is_empty() {
            entry[name] = value.to_string().into();
            continue;
        }
        entry[name]["region_value"] = value.to_string().into();
        for (number, values) in (1..).zip(&checkpoints) {
            if let Some(value) = values[index] {
                entry[name][format!("read_{number}")] = value.to_string().into();
            }
        }
    }
    entry
}

/// Returns the entries of one thread, whose `totals` are in preorder.
fn format_thread(totals: &[RegionTotal], event_names: &[&str], reference_hz: u64) -> Value {
    let mut regions = Map::new();
    let mut ancestor_ids = Vec::new();
    for (id, total) in (0..).zip(totals) {
        ancestor_ids.truncate(total.path.len() - 1);
        let parent_id = ancestor_ids.last().copied().unwrap_or(-1);
        regions.insert(id.to_string(), format_region(total, parent_id, event_names, reference_hz));
        ancestor_ids.push(id);
    }
    json!({ "regions": regions })
}

fn format_report(session: &Session) -> Result<String> {
    let summary = session.regions.summary()?;
    let event_names: Vec<_> = session.codes.iter().map(|code| code.get_name()).collect();
    let mut definitions = Map::new();
    for (index, code) in session.codes.iter().enumerate() {
        let mut definition = json!({ "component": code.get_component().get_name(), "type": "delta" });
        if summary.totals.iter().any(|total| total.is_estimate[index]) {
            definition["is_estimate"] = "true".into();
        }
        definitions.insert(code.get_name().into(), definition);
    }
    let reference_hz = unhalted_sys::cpu::reference_hz();
    let mut threads = Map::new();
    for totals in summary.by_thread.chunk_by(|a, b| a.thread == b.thread) {
        threads.insert(threads.len().to_string(), format_thread(totals, &event_names, reference_hz));
    }
    let report = json!({
        "papi_version": "7.0.0.0",
        "cpu_info": CStr::from_bytes_until_nul(&HARDWARE_INFO.model_name).unwrap_or_default().to_string_lossy(),
        "max_cpu_rate_mhz": HARDWARE_INFO.max_mhz.to_string(),
        "min_cpu_rate_mhz": HARDWARE_INFO.min_mhz.to_string(),
        "event_definitions": definitions,
        "threads": threads,
    });
    Ok(format!("{report:#}\n"))
}

/// Renames the directory of an earlier run, so that its files do not mix with this run's. If another rank has done so
/// meanwhile, the new name is taken and this fails.
fn rename_previous_output(session: &Session) -> Option<()> {
    let directory = &session.output_directory;
    let modified = directory.symlink_metadata().ok().filter(|metadata| metadata.is_dir())?.modified().ok()?;
    let suffix = modified.duration_since(UNIX_EPOCH).ok().filter(|_| modified < session.start_time)?.as_millis();
    std::fs::rename(directory, directory.with_file_name(format!("papi_hl_output-{suffix}"))).ok()
}

pub fn write_report(session: &Session) -> Result<()> {
    let report = format_report(session)?;
    if std::env::var_os("PAPI_REPORT").is_some() {
        let _ = std::io::stdout().write_all(report.as_bytes());
    }
    rename_previous_output(session);
    let directory = &session.output_directory;
    std::fs::create_dir_all(directory).map_err(|error| Error::Write { path: directory.clone(), error })?;
    let number = Rank::from_environment().map_or_else(std::process::id, |rank| rank.rank);
    let path = directory.join(format!("rank_{number:06}.json"));
    let mut file = OutputFile::create(&path, IfExists::Replace, Visibility::Default)?;
    file.append(report.as_bytes())?;
    file.publish()
}
