//! Restricts events that several PMUs count, such as those of a hybrid processor, to single PMUs.

use crate::events::{Class, Kind};
use crate::{Catalog, Encoding, Event, EventSet};
use std::collections::BTreeSet;
use unhalted_model::{Error, Result, Unavailable};

impl Catalog {
    /// Returns the name of the core PMU that `core_type` means: its name, with or without `cpu_`.
    #[doc(hidden)]
    pub fn find_core_pmu(&self, core_type: &str) -> Result<String> {
        let names: Vec<_> = self.get_core_pmus().map(|pmu| pmu.name.as_str()).collect();
        let lowercase = core_type.trim().to_ascii_lowercase();
        let name = names.iter().find(|name| **name == lowercase || name.strip_prefix("cpu_") == Some(&lowercase));
        let available = if names.is_empty() { "none".into() } else { names.join(", ") };
        let create_error = || Error::bad_value(core_type, format!("is not a core PMU; this machine has {available}"));
        name.map(ToString::to_string).ok_or_else(create_error)
    }
}

impl Event {
    fn retain_encodings(&mut self, is_kept: impl Fn(&Encoding) -> bool) {
        if let Kind::Perf(perf) = &mut self.kind {
            perf.encodings.retain(is_kept);
        }
    }

    /// Stops counting the event on other core PMUs than `pmu`.
    #[doc(hidden)]
    pub fn restrict_to_core_pmu(&mut self, pmu: &str) {
        self.retain_encodings(|encoding| encoding.class != Class::Core || encoding.pmu == pmu);
        if matches!(self.kind, Kind::Perf(_)) && self.encodings().is_empty() {
            self.kind = Kind::Missing(Unavailable::from_reason(format!("the {pmu} PMU has no such event")));
        }
    }

    /// Returns an event named `name [pmu]` for each PMU, or only this event if it has fewer than two.
    #[doc(hidden)]
    pub fn split_by_pmu(self) -> Vec<Self> {
        let pmus: BTreeSet<_> = self.encodings().iter().map(Encoding::pmu).collect();
        if pmus.len() < 2 {
            return vec![self];
        }
        let mut parts = Vec::new();
        for pmu in pmus {
            let mut part = self.clone();
            part.retain_encodings(|encoding| encoding.pmu == pmu);
            part.name = format!("{} [{pmu}]", self.name);
            // The parts share the event's braces. Each PMU has its own group within them.
            part.joins_previous |= !parts.is_empty();
            parts.push(part);
        }
        parts
    }
}

impl EventSet {
    /// As [`Self::add`], for `events` that have been parsed.
    #[doc(hidden)]
    pub fn add_parsed(&mut self, events: Vec<Event>) -> Result<()> {
        self.add_events(events)
    }
}
