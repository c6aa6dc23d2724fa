//! `unhalted list`: the named events and the metrics of this machine, or of another CPU model.

use crate::args::{Format, MachineArgs};
use crate::text::{align_rows, escape_control_chars, print_notice};
use crate::views::table::{format_csv, format_json_lines};
use anyhow::Result;
use serde_json::{Value, json};
use std::io::{self, Write};
use unhalted_collect::{Catalog, Event, EventSet, Listing, Metric, Target};
use unhalted_model::text_table::TextColumn;

/// List the events and metrics that `stat` and `record` can count
#[derive(clap::Args)]
#[command(after_help = "Examples:
  unhalted list             all supported events
  unhalted list cache       events with `cache` in their name or kind, supported or not
  unhalted list 'power/*'
  unhalted list 'sched:*'   tracepoints
  unhalted list --metrics --cpu-model zen4")]
pub struct Args {
    /// A case-insensitive substring of a name or a kind; * is a wildcard
    pattern: Option<String>,

    /// List the metrics for -M instead of the events
    #[arg(long)]
    metrics: bool,

    /// Show the table of this CPU model, such as zen4 or sapphirerapids, instead of this machine's
    #[arg(long, value_name = "NAME", conflicts_with = "root")]
    cpu_model: Option<String>,

    /// The output format
    #[arg(long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    format: Format,

    #[command(flatten)]
    machine: MachineArgs,
}

/// An event or a metric.
struct Entry {
    name: String,
    /// For a metric, its group.
    kind: String,
    unit: String,
    description: String,
    /// A remark for the table, after the description.
    remark: Option<String>,
    is_supported: bool,
    object: Value,
}

const EVENT_KEYS: [&str; 7] = ["event", "kind", "unit", "supported", "aliases", "description", "encoding"];
const METRIC_KEYS: [&str; 7] = ["metric", "group", "unit", "supported", "events", "description", "reason"];

/// Returns whether `text` contains the `*`-separated parts of `pattern` in order, ignoring case.
fn matches_pattern(pattern: &str, text: &str) -> bool {
    let mut rest = &*text.to_lowercase();
    for part in pattern.trim().to_lowercase().split('*') {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    true
}

/// Returns whether the running kernel accepts the event `name`.
fn can_open(name: &str) -> bool {
    let mut set = EventSet::new(Target::Thread);
    set.add(name).and_then(|()| set.open()).is_ok() && set.why_unsupported(0).is_none()
}

/// Formats the configs of `event` in perf's syntax, as a sum: `cpu/config=0xc2/ - cpu/config=0xd1/`.
fn format_encoding(event: &Event) -> String {
    let mut text = String::new();
    for encoding in event.encodings() {
        if !text.is_empty() {
            text += if encoding.weight() < 0 { " - " } else { " + " };
        }
        if encoding.weight().abs() != 1 {
            text += &format!("{} * ", encoding.weight().abs());
        }
        text += &match (event.usual_name(), encoding.pmu_type(), encoding.config()) {
            (Some(name), ..) => return name.into(),
            (_, pmu_type @ (0 | 3), [config, ..]) => format!("generic event {pmu_type}:{config:#x}"),
            (_, _, [config, 0, ..]) => format!("{}/config={config:#x}/", encoding.pmu()),
            (_, _, [config, config1, ..]) => format!("{}/config={config:#x},config1={config1:#x}/", encoding.pmu()),
        };
    }
    text
}

/// `is_live` says whether `catalog` is the running kernel's.
fn create_event_entry(catalog: &Catalog, is_live: bool, listing: Listing) -> Entry {
    let is_vendor_event = matches!(listing.kind.as_str(), "vendor" | "papi");
    let is_generic = matches!(listing.kind.as_str(), "hardware" | "cache");
    let event = (is_vendor_event || is_generic).then(|| catalog.parse(&listing.name).ok()?.pop()).flatten();
    let event = event.filter(|event| !event.encodings().is_empty());
    // The kernel names all generic events, so they are tested by opening them.
    let is_supported = if is_generic {
        event.is_some() && (!is_live || can_open(&listing.name))
    } else {
        !is_vendor_event || event.is_some()
    };
    let encoding = event.filter(|_| is_vendor_event).as_ref().map(format_encoding);
    let remark = match listing.kind.as_str() {
        "papi" => encoding.clone(),
        _ => (!listing.aliases.is_empty()).then(|| format!("also {}", listing.aliases.join(", "))),
    };
    let object = json!({
        "event": listing.name,
        "kind": listing.kind,
        "unit": listing.unit,
        "supported": is_supported,
        "aliases": listing.aliases.join(" "),
        "description": listing.description,
        "encoding": encoding,
    });
    let Listing { name, kind, unit, description, .. } = listing;
    Entry { name, kind, unit, description, remark, is_supported, object }
}

fn create_metric_entry(metric: &Metric) -> Entry {
    let reason = metric.why_unsupported().map(|unavailable| &unavailable.reason);
    let object = json!({
        "metric": metric.name(),
        "group": metric.group(),
        "unit": metric.unit(),
        "supported": reason.is_none(),
        "events": metric.event_names().join(" "),
        "description": metric.description(),
        "reason": reason,
    });
    Entry {
        name: metric.name().into(),
        kind: metric.group().into(),
        unit: metric.unit().into(),
        description: metric.description().into(),
        remark: None,
        is_supported: reason.is_none(),
        object,
    }
}

fn list_entries(args: &Args) -> Result<Vec<Entry>> {
    let root = args.machine.open_root()?;
    let catalog = args.cpu_model.as_deref().map_or_else(|| Ok(Catalog::new(&root)), Catalog::for_cpu_model)?;
    let matches = |name: &str| args.pattern.as_ref().is_none_or(|pattern| matches_pattern(pattern, name));
    if args.metrics {
        let metrics = catalog.list_metrics();
        let selected = metrics.iter().filter(|metric| matches(metric.name()) || matches(metric.group()));
        return Ok(selected.map(create_metric_entry).collect());
    }
    catalog.check_event_files()?;
    let mut listings = catalog.list();
    // There are thousands of tracepoints, so they are listed only on request.
    let names_tracepoints = |pattern: &String| pattern.contains(':') || pattern.to_lowercase().contains("tracepoint");
    if args.cpu_model.is_none() && args.pattern.as_ref().is_some_and(names_tracepoints) {
        listings.extend(catalog.list_tracepoints());
    }
    listings
        .retain(|listing| [&listing.name, &listing.kind].into_iter().chain(&listing.aliases).any(|name| matches(name)));
    Ok(listings.into_iter().map(|listing| create_event_entry(&catalog, root.is_live(), listing)).collect())
}

pub fn run(args: &Args) -> Result<()> {
    let entries = list_entries(args)?;
    if entries.is_empty() {
        let noun = if args.metrics { "metric" } else { "event" };
        print_notice(format_args!("no {noun} matches the pattern '{}'", args.pattern.as_deref().unwrap_or("*")));
    }
    let objects = entries.iter().map(|entry| entry.object.clone());
    let output = match args.format {
        Format::Json => format_json_lines(objects),
        Format::Csv => format_csv(if args.metrics { &METRIC_KEYS } else { &EVENT_KEYS }, true, objects)?,
        Format::Table => format_table(&entries, args)?,
    };
    Ok(io::stdout().write_all(&output)?)
}

fn build_row(entry: &Entry) -> [String; 3] {
    let mut description = entry.description.clone();
    if let Some(remark) = &entry.remark {
        description += &format!(" ({remark})");
    }
    if !entry.is_supported {
        description += " [not supported]";
    }
    [entry.name.clone(), entry.unit.clone(), description]
}

fn format_table(entries: &[Entry], args: &Args) -> io::Result<Vec<u8>> {
    let unit_column = if args.metrics { TextColumn::left(2) } else { TextColumn::left(2).with_width(6) };
    let columns = [TextColumn::left(2).with_width_range(0, 48), unit_column, TextColumn::unpadded(1)];
    // The metrics are few, and someone without a PMU can still learn their names.
    let shows_unsupported = args.pattern.is_some() || args.metrics;
    let shown: Vec<_> = entries.iter().filter(|entry| entry.is_supported || shows_unsupported).collect();
    let rows: Vec<_> = shown.iter().map(|entry| build_row(entry)).collect();
    let mut out = Vec::new();
    let mut previous_kind = None;
    for (entry, line) in shown.iter().zip(align_rows(&columns, &rows)) {
        if previous_kind.replace(&entry.kind) != Some(&entry.kind) {
            writeln!(out, "{}", escape_control_chars(&entry.kind))?;
        }
        writeln!(out, "{}", escape_control_chars(&line))?;
    }
    match entries.len() - shown.len() {
        0 => {}
        count if args.cpu_model.is_some() => {
            writeln!(out, "\n{count} more are not supported on this model: add the pattern '*'.")?
        }
        count => {
            writeln!(out, "\n{count} more are not supported here: see `unhalted list '*'` and `unhalted doctor`.")?
        }
    }
    Ok(out)
}
