//! Resolves the vendors' names for events, from the built-in tables and the user's files.

use super::event_files::{self, FileEvent};
use super::pmu::Pmu;
use super::table::{CpuModel, Table, is_same_name};
use super::{Catalog, Event, Kind, PerfEvent, explain_missing_pmu};
use unhalted_model::{Result, Unavailable};

impl Catalog {
    /// Resolves `name` in this processor's table.
    pub(super) fn resolve_table_event(&self, name: &str) -> Option<Event> {
        let events = self.get_table().events.iter().filter(|event| event.has_name(name));
        self.create_vendor_event(name, events.map(|event| (event.pmu, event.terms)).collect())
    }

    /// Resolves `name` in the user's files.
    pub(super) fn resolve_file_event(&self, name: &str) -> Result<Option<Event>> {
        let events = self.get_file_events()?.iter().filter(|event| is_same_name(&event.name, name));
        Ok(self.create_vendor_event(name, events.map(|event| (&*event.pmu, &*event.terms)).collect()))
    }

    /// Returns an unsupported event if `name` is in another model's table, so that it is not reported as a typo.
    pub(super) fn resolve_other_model_event(&self, name: &str) -> Option<Event> {
        let has_event =
            |model: &CpuModel| Table::parse(Some(*model), &[]).events.iter().any(|event| event.has_name(name));
        let model = CpuModel::list_all().find(has_event)?;
        if !self.has_core_pmu() {
            return Some(Event::from_reason(explain_missing_pmu()));
        }
        let reason = format!("{name} is an event of {}, and is not in this processor's table", model.title());
        let hint = format!("if this processor has it, name perf's JSON files in {}", event_files::PATH_VARIABLE);
        Some(Event::from_reason(Unavailable::from_reason(reason).with_cure(hint)))
    }

    /// Creates the sum of `name` over every PMU that has it. Each of `definitions` has a kind of PMU and the terms.
    fn create_vendor_event(&self, name: &str, definitions: Vec<(&str, &str)>) -> Option<Event> {
        let (first_pmu, _) = definitions.first()?;
        let mut encodings = Vec::new();
        for pmu in self.get_pmus() {
            let Some((_, terms)) = definitions.iter().find(|(kind, _)| pmu.has_events_of(kind)) else { continue };
            let problem = match pmu.parse_event(terms) {
                Ok(event) if pmu.lacks_common_arm_event(name, &event) => "does not implement it".to_owned(),
                Ok(event) => {
                    encodings.extend_from_slice(event.encodings());
                    continue;
                }
                Err(error) => format!("cannot encode it with this kernel: {error}"),
            };
            let reason = format!("{name} is unavailable, because the {} PMU {problem}", pmu.name);
            return Some(Event::from_reason(Unavailable::from_reason(reason)));
        }
        Some(if !encodings.is_empty() {
            Event::new(Kind::Perf(PerfEvent { encodings, ..PerfEvent::default() }), "", 1.0)
        } else if self.has_core_pmu() {
            Event::from_reason(Unavailable::from_reason(format!("this machine has no {first_pmu} PMU")))
        } else {
            Event::from_reason(explain_missing_pmu())
        })
    }

    /// Replaces a vendor's name at the start of `terms` by its encoding, so that the terms after it override that.
    pub(super) fn expand_vendor_name(&self, pmu: &Pmu, terms: &str) -> Result<String> {
        let (name, overrides) = terms.split_once(',').unwrap_or((terms, ""));
        let name = name.trim();
        if name.contains('=') || pmu.find_alias(name).is_some() {
            return Ok(terms.to_owned());
        }
        let is_match = |event: &&FileEvent| is_same_name(&event.name, name) && pmu.has_events_of(&event.pmu);
        let encoding = match self.get_table().find_event(pmu, name) {
            Some(event) => event.terms,
            None => self.get_file_events()?.iter().find(is_match).map_or(name, |event| &event.terms),
        };
        Ok(format!("{encoding},{overrides}"))
    }
}
