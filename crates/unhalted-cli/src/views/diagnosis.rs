//! The output of `doctor`.

use super::describe;
use super::table::{format_csv, format_json_lines};
use crate::args::Format;
use crate::text::{align_rows, escape_control_chars};
use serde_json::{Map, Value, json};
use std::io;
use unhalted_collect::Check;
use unhalted_model::text_table::TextColumn;
use unhalted_model::{Machine, Source, Unavailable};

const COLUMNS: [TextColumn; 2] = [TextColumn::left(2).with_width(17), TextColumn::unpadded(0)];

pub struct Diagnosis<'a> {
    pub machine: &'a Machine,
    pub sources: &'a [(Source, Result<(), Unavailable>)],
    pub selected_source: Option<Source>,
    pub checks: &'a [Check],
}

impl Diagnosis<'_> {
    pub fn render(&self, format: Format) -> io::Result<Vec<u8>> {
        match format {
            Format::Table => Ok(self.format_table().into()),
            Format::Json => {
                let mut objects = vec![json!({ "machine": self.serialize_machine() })];
                objects.extend(self.serialize_results());
                Ok(format_json_lines(objects))
            }
            Format::Csv => {
                let keys = ["source", "check", "works", "chosen", "estimate", "found", "reason", "cure"];
                format_csv(&keys, true, self.serialize_results())
            }
        }
    }

    /// Returns one object for each source and each check.
    fn serialize_results(&self) -> Vec<Value> {
        let mut objects = Vec::new();
        let mut push_object = |mut object: Value, error: Option<&Unavailable>| {
            object["works"] = error.is_none().into();
            object["reason"] = error.map(|error| error.reason.as_str()).into();
            object["cure"] = error.and_then(|error| error.cure.as_deref()).into();
            objects.push(object);
        };
        for (source, availability) in self.sources {
            let is_selected = self.selected_source == Some(*source);
            let object = json!({ "source": source.name(), "chosen": is_selected, "estimate": source.is_estimate() });
            push_object(object, availability.as_ref().err());
        }
        for check in self.checks {
            let object = json!({ "check": check.name, "found": check.outcome.as_ref().ok() });
            push_object(object, check.outcome.as_ref().err());
        }
        objects
    }

    fn serialize_machine(&self) -> Value {
        let Machine { identity, topology, .. } = self.machine;
        let core_types =
            describe::list_core_types(topology).into_iter().map(|(name, cpus)| (name, cpus.to_string().into()));
        let locations = topology.places.iter().map(|(cpu, location)| {
            json!({ "cpu": cpu, "core": location.core, "socket": location.socket, "node": location.node, "core_type": location.core_type })
        });
        json!({
            "hostname": self.machine.hostname,
            "kernel": self.machine.kernel,
            "brand": identity.brand,
            "microarchitecture": identity.microarchitecture,
            "stepping": identity.stepping,
            "microcode": identity.microcode,
            "guest": identity.is_guest,
            "hypervisor": identity.hypervisor,
            "reports_steal": identity.reports_steal,
            "possible": topology.possible.to_string(),
            "online": topology.online.to_string(),
            "isolated": topology.isolated.to_string(),
            "cpus": topology.online.len(),
            "cores": topology.count(|location| location.core),
            "sockets": topology.count(|location| location.socket),
            "nodes": topology.count(|location| location.node),
            "core_types": core_types.collect::<Map<_, _>>(),
            "places": locations.collect::<Vec<_>>(),
        })
    }

    fn format_table(&self) -> String {
        let mut source_rows = Vec::new();
        for (source, availability) in self.sources {
            let suffix = if self.selected_source == Some(*source) { ", and is used" } else { "" };
            let summary = format!("works{suffix}: {}", source.summary());
            push_result_rows(&mut source_rows, source.name(), availability.as_ref().map(|()| &summary));
        }
        let mut check_rows = Vec::new();
        for check in self.checks {
            push_result_rows(&mut check_rows, &check.name, check.outcome.as_ref());
        }
        let mut lines = Vec::new();
        for (title, rows) in [
            ("Machine", self.build_machine_rows()),
            ("Sources of busy time, the best first", source_rows),
            ("Counters and limits", check_rows),
        ] {
            lines.push(title.into());
            lines.extend(align_rows(&COLUMNS, &rows).iter().map(|line| escape_control_chars(line).into_owned()));
            lines.push(String::new());
        }
        lines.join("\n")
    }

    fn build_machine_rows(&self) -> Vec<[String; 2]> {
        let Machine { identity, topology, .. } = self.machine;
        let core_types: Vec<_> =
            describe::list_core_types(topology).iter().map(|(name, cpus)| format!("{name} ({cpus})")).collect();
        let steal = match (identity.reports_steal, identity.is_guest) {
            (_, Some(false)) => None,
            (true, _) => Some("reported"),
            (false, _) => Some("not reported, so shown as unknown"),
        };
        let online = &topology.online;
        let cpus = format!("{} online ({online}) of {} possible", online.len(), topology.possible.len());
        let fields = [
            ("host", self.machine.hostname.clone()),
            ("kernel", self.machine.kernel.clone()),
            ("processor", describe::format_processor(identity)),
            ("stepping", identity.stepping.clone()),
            ("microcode", identity.microcode.clone()),
            ("platform", describe::format_platform(identity)),
            ("steal", steal.map(Into::into)),
            ("CPUs", Some(cpus)),
            ("isolated", (!topology.isolated.is_empty()).then(|| topology.isolated.to_string())),
            ("layout", describe::format_topology(topology)),
            ("core types", (!core_types.is_empty()).then(|| core_types.join(", "))),
        ];
        fields.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).collect()
    }
}

/// Appends a row for `result` to `rows`, and a second row if its error has a hint.
fn push_result_rows(rows: &mut Vec<[String; 2]>, name: &str, result: Result<&String, &Unavailable>) {
    match result {
        Ok(summary) => rows.push([name.into(), summary.clone()]),
        Err(error) => {
            rows.push([name.into(), format!("unavailable: {}", error.reason)]);
            if let Some(hint) = &error.cure {
                rows.push([String::new(), format!("cure: {hint}")]);
            }
        }
    }
}
