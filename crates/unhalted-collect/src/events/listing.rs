//! Lists the events of a [`Catalog`].

use super::builtin::{BUILTINS, BuiltinKind};
use super::{Catalog, Preset, cache_names, tracepoints};
use std::collections::HashSet;
use unhalted_model::Result;

/// One entry of [`Catalog::list`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The name to pass to [`Catalog::parse`].
    pub name: String,
    /// Other names for the same event.
    pub aliases: Vec<String>,
    /// `time`, `software`, `hardware`, `cache`, `vendor`, `papi`, `tracepoint`, or the PMU's name.
    pub kind: String,
    /// The unit of its values; empty for a plain count.
    pub unit: String,
    /// The unit of its integer values; see [`Event::integer_unit`](crate::Event::integer_unit).
    pub integer_unit: String,
    /// A description of the event, or else its encoding in sysfs.
    pub description: String,
}

impl Catalog {
    fn create_listing(&self, name: String, kind: &str, unit: &str, description: String) -> Listing {
        let is_scaled = name.contains('/') && self.parse(&name).is_ok_and(|events| events[0].scale != 1.0);
        let integer_unit = super::get_integer_unit(unit, is_scaled);
        Listing { name, aliases: Vec::new(), kind: kind.into(), unit: unit.into(), integer_unit, description }
    }

    /// Lists every name that [`Self::parse`] accepts, except raw codes, terms, tracepoints and other models' events.
    /// For [another CPU model](Self::for_cpu_model), it lists only the vendor's events and the presets.
    pub fn list(&self) -> Vec<Listing> {
        let mut listings = Vec::new();
        if !self.is_other_model() {
            self.list_builtins(&mut listings);
            self.list_sysfs_aliases(&mut listings);
        }
        self.list_vendor_events(&mut listings);
        for preset in Preset::list_all() {
            listings.push(self.create_listing(preset.name.into(), "papi", "", preset.description.into()));
        }
        listings
    }

    /// Lists the kernel's tracepoints; empty if this user cannot read tracefs.
    pub fn list_tracepoints(&self) -> Vec<Listing> {
        let names = tracepoints::list_names(self.get_root()).into_iter();
        names.map(|name| self.create_listing(name, "tracepoint", "", "A tracepoint of the kernel".into())).collect()
    }

    /// Returns the error in the user's event files, if there is one. [`Self::list`] omits their events then.
    pub fn check_event_files(&self) -> Result<()> {
        self.get_file_events().map(drop)
    }

    fn list_builtins(&self, listings: &mut Vec<Listing>) {
        for definition in BUILTINS {
            let kind = match definition.kind {
                BuiltinKind::Generic(..) => "hardware",
                BuiltinKind::Software(..) => "software",
                _ => "time",
            };
            let aliases = definition.names[1..].iter().map(ToString::to_string).collect();
            let listing =
                self.create_listing(definition.names[0].into(), kind, definition.unit, definition.help.into());
            listings.push(Listing { aliases, ..listing });
        }
        let description = "Steal of all CPUs, by PAPI's name".into();
        listings.push(self.create_listing("stealtime:::TOTAL".into(), "time", "us", description));
        for cpu in self.read_online_cpus().unwrap_or_default().iter() {
            let description = format!("Steal of CPU {cpu}, by PAPI's name");
            listings.push(self.create_listing(format!("stealtime:::CPU{}", cpu + 1), "time", "us", description));
        }
        listings.sort_by_key(|listing| listing.kind != "time");
        for name in cache_names::list_names() {
            listings.push(self.create_listing(name, "cache", "", "The kernel's generic cache event".into()));
        }
        for preset in Preset::list_all() {
            let formula = self.get_table().iter_formulas(None, preset.name).next();
            if let Some(listing) = listings.iter_mut().find(|listing| formula == Some(&listing.name)) {
                listing.aliases.push(preset.name.into());
            }
        }
    }

    fn list_sysfs_aliases(&self, listings: &mut Vec<Listing>) {
        let mut seen = HashSet::new();
        for pmu in self.get_pmus() {
            let family = pmu.get_family();
            for alias in pmu.get_aliases() {
                if seen.insert((family, alias)) {
                    let unit = pmu.read_file(&format!("events/{alias}.unit")).unwrap_or_default();
                    let terms = pmu.read_file(&format!("events/{alias}")).unwrap_or_default();
                    listings.push(self.create_listing(format!("{family}/{alias}/"), family, &unit, terms));
                }
            }
        }
    }

    fn list_vendor_events(&self, listings: &mut Vec<Listing>) {
        let table_events = self.get_table().events.iter();
        let table_events = table_events.map(|event| (event.pmu, event.name, format!("{}/{}/", event.pmu, event.terms)));
        let file_events = self.get_file_events().unwrap_or_default().iter();
        let file_events = file_events.map(|event| (&*event.pmu, &*event.name, event.description.clone()));
        let mut seen = HashSet::new();
        for (pmu, name, description) in table_events.chain(file_events) {
            // Each core type has its own events, and its own encoding for a name that they share.
            let is_core_type = pmu.starts_with("cpu_") && self.get_core_pmus().any(|other| other.name == pmu);
            let name = if is_core_type { format!("{pmu}/{name}/") } else { name.to_owned() };
            if seen.insert(name.clone()) {
                listings.push(self.create_listing(name, "vendor", "", description));
            }
        }
    }
}
