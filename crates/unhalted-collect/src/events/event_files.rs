//! Reads vendor events from the JSON files that the user names: those of perf's `pmu-events` directory, those that
//! Intel publishes, and the output of `perf list --json`.

use crate::kernel::parse_decimal_or_hex;
use serde_json::{Map, Value};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

/// The environment variable that lists the files and directories, separated by colons.
pub const PATH_VARIABLE: &str = "UNHALTED_EVENT_PATH";
/// The largest of Intel's files has about 10 MiB.
const MAX_TOTAL_BYTES: u64 = 64 << 20;
/// The files in which perf defines the events that an Arm core's files refer to with `ArchStdEvent`.
const ARM_STANDARD_FILES: [&str; 2] = ["common-and-microarch.json", "recommended.json"];

/// Each key with its term in sysfs.
const TERM_KEYS: [(&str, &str); 14] = [
    ("UMask", "umask"),
    ("CounterMask", "cmask"),
    ("Invert", "inv"),
    ("EdgeDetect", "edge"),
    ("AnyThread", "any"),
    ("Equal", "eq"),
    ("PortMask", "ch_mask"),
    ("FCMask", "fc_mask"),
    ("RdWrMask", "rdwrmask"),
    ("EnAllCores", "enallcores"),
    ("EnAllSlices", "enallslices"),
    ("SliceId", "sliceid"),
    ("ThreadMask", "threadmask"),
    ("ConfigCode", "config"),
];

/// Intel's files give the fixed counters' events a placeholder code, where the kernel expects these.
const FIXED_EVENTS: [(&str, &str); 4] = [
    ("inst_retired.any", "event=0xc0"),
    ("cpu_clk_unhalted.thread", "event=0x3c"),
    ("cpu_clk_unhalted.core", "event=0x3c"),
    ("cpu_clk_unhalted.thread_any", "event=0x3c,any=1"),
];

type Object = Map<String, Value>;

#[derive(Debug)]
pub struct FileEvent {
    pub pmu: String,
    pub name: String,
    pub terms: String,
    pub description: String,
}

/// Returns the paths in [`PATH_VARIABLE`].
pub fn get_paths() -> Vec<PathBuf> {
    let list = std::env::var_os(PATH_VARIABLE).unwrap_or_default();
    std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// Reads the events of each file, and of the JSON files in each directory. An error names the file and the problem.
pub fn read_events(paths: &[PathBuf]) -> Result<Vec<FileEvent>, String> {
    let mut remaining_bytes = MAX_TOTAL_BYTES;
    let mut events = Vec::new();
    for path in paths {
        let previous_count = events.len();
        let mut standard_events = None;
        for file in list_files(path)? {
            for mut object in read_objects(&file, &mut remaining_bytes)? {
                if let Some(name) = get_text(&object, "ArchStdEvent") {
                    let standard = match &standard_events {
                        Some(standard) => standard,
                        None => standard_events.insert(read_standard_events(&file, &mut remaining_bytes)?),
                    };
                    // A name that is not there is a standard metric.
                    let has_name = |other: &&Object| {
                        get_text(other, "EventName").is_some_and(|other| other.eq_ignore_ascii_case(name))
                    };
                    object =
                        standard.iter().find(has_name).cloned().unwrap_or_default().into_iter().chain(object).collect();
                }
                events.extend(convert_event(&object).map_err(|problem| format!("{}: {problem}", file.display()))?);
            }
        }
        if events.len() == previous_count {
            return Err(format!("{} has no events; expected the JSON files of one CPU model", path.display()));
        }
    }
    Ok(events)
}

fn list_files(path: &Path) -> Result<Vec<PathBuf>, String> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")));
    files.sort();
    Ok(files)
}

fn read_standard_events(file: &Path, remaining_bytes: &mut u64) -> Result<Vec<Object>, String> {
    let absolute_path = std::path::absolute(file).map_err(|error| format!("{}: {error}", file.display()))?;
    let directories = absolute_path.ancestors().skip(1).take(4);
    let candidates = directories.flat_map(|directory| ARM_STANDARD_FILES.map(|name| directory.join(name)));
    let mut objects = Vec::new();
    for path in candidates.filter(|path| path.is_file()) {
        objects.extend(read_objects(&path, remaining_bytes)?);
    }
    if objects.is_empty() {
        return Err(format!("{} needs {} in a parent directory", file.display(), ARM_STANDARD_FILES[0]));
    }
    Ok(objects)
}

fn read_objects(path: &Path, remaining_bytes: &mut u64) -> Result<Vec<Object>, String> {
    let describe = |problem: &dyn std::fmt::Display| format!("{}: {problem}", path.display());
    let metadata = fs::metadata(path).map_err(|error| describe(&error))?;
    if !metadata.is_file() {
        return Err(describe(&"not a regular file"));
    }
    *remaining_bytes = remaining_bytes.checked_sub(metadata.len()).ok_or_else(|| {
        describe(&format_args!("the event files are over the limit of {} MiB", MAX_TOTAL_BYTES >> 20))
    })?;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(metadata.len()).read_to_end(&mut bytes))
        .map_err(|error| describe(&error))?;
    let mut document: Value =
        serde_json::from_slice(&bytes).map_err(|error| describe(&format_args!("invalid JSON: {error}")))?;
    let list = document.get_mut("Events").map(Value::take).unwrap_or(document);
    // A model's directory also has `metricgroups.json`, which is not a list.
    let Value::Array(values) = list else { return Ok(Vec::new()) };
    Ok(values
        .into_iter()
        .filter_map(|value| if let Value::Object(object) = value { Some(object) } else { None })
        .collect())
}

fn get_text<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str().map(str::trim).filter(|text| !text.is_empty() && *text != "null")
}

/// Returns the number at `key`, or the first of several, or 0 if there is none.
fn get_number(object: &Object, key: &str) -> Result<u64, String> {
    let Some(text) = get_text(object, key) else { return Ok(object.get(key).and_then(Value::as_u64).unwrap_or(0)) };
    let first = text.split(',').next().unwrap_or_default().trim();
    parse_decimal_or_hex(first).ok_or_else(|| format!("{key} is {text:?}, expected a number"))
}

/// Returns `None` if `object` is not an event with an encoding.
fn convert_event(object: &Object) -> Result<Option<FileEvent>, String> {
    let Some(name) = get_text(object, "EventName") else { return Ok(None) };
    // `perf list` writes some names as `pmu/name/`.
    let name = name.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    let terms = if let Some(encoding) = get_text(object, "Encoding") {
        let terms = encoding.split('/').nth(1).unwrap_or_default().split(',');
        terms.filter(|term| !term.starts_with("period=")).collect::<Vec<_>>().join(",")
    } else if let Some((_, terms)) = FIXED_EVENTS.iter().find(|(fixed_name, _)| *fixed_name == name) {
        (*terms).to_owned()
    } else if ["EventCode", "UMask", "ConfigCode"].iter().any(|key| object.contains_key(*key)) {
        format_terms(object).map_err(|problem| format!("event {name}: {problem}"))?
    } else {
        return Ok(None);
    };
    let description = get_text(object, "BriefDescription").unwrap_or(&terms).to_owned();
    Ok(Some(FileEvent { pmu: get_pmu_name(get_text(object, "Unit")), name, terms, description }))
}

fn format_terms(object: &Object) -> Result<String, String> {
    let mut terms = vec![format!("event={:#x}", get_number(object, "EventCode")? | get_number(object, "ExtSel")? << 8)];
    for (key, term) in TERM_KEYS {
        let mut value = get_number(object, key)?;
        // Intel's own files keep the high bits apart. Some uncore masks have them in `UMask` as well.
        if key == "UMask" && value <= 0xff {
            value |= get_number(object, "UMaskExt")? << 8;
        }
        if value != 0 {
            terms.push(format!("{term}={value:#x}"));
        }
    }
    let register_term = match get_number(object, "MSRIndex")? {
        0 => None,
        0x3f6 => Some("ldlat"),
        0x3f7 => Some("frontend"),
        0x1a6 | 0x1a7 => Some("offcore_rsp"),
        _ => Some("config1"),
    };
    if let Some(term) = register_term {
        terms.push(format!("{term}={:#x}", get_number(object, "MSRValue")?));
    }
    terms.extend(get_text(object, "Filter").filter(|filter| filter.contains('=')).map(str::to_owned));
    Ok(terms.join(","))
}

/// Returns the name in sysfs for a `Unit`. The prefix `uncore_` is optional there.
fn get_pmu_name(unit: Option<&str>) -> String {
    let unit = unit.unwrap_or("cpu").to_ascii_lowercase();
    match unit.as_str() {
        "default_core" => "cpu",
        "l3pmc" => "amd_l3",
        "dfpmc" => "amd_df",
        "umcpmc" => "amd_umc",
        "cbo" => "cbox",
        "sbo" => "sbox",
        "qpi ll" => "qpi",
        "upi ll" => "upi",
        "imph-u" => "arb",
        other => super::pmu::get_family_name(other),
    }
    .to_owned()
}
