//! Resolves the event names of a machine.
//!
//! A name is tried as each of these in turn: `pmu/terms/`, PAPI's `stealtime`, a PAPI preset, a built-in event, a generic
//! cache event, an alias in sysfs, a raw code, an event of the processor's table, of the user's files or of another
//! model's table, and a tracepoint. So the tables and files are read only for a name that needs them.

use super::builtin::{self, Builtin, BuiltinKind};
use super::event_files::{self, FileEvent};
use super::pmu::Pmu;
use super::table::{CpuModel, Table};
use super::{Class, CpuTime, Encoding, Event, Kind, PerfEvent, Preset, cache_names, libpfm_names, syntax, tracepoints};
use crate::{Root, kernel};
use std::sync::OnceLock;
use unhalted_model::{CpuSet, Error, Machine, Result, Unavailable, suggest_names};
use unhalted_sys::perf::Selector;

/// PMUs that many machines have, so that naming one which this machine lacks is not reported as a typo.
const WELL_KNOWN_PMUS: [&str; 5] = ["cpu", "cpu_core", "cpu_atom", "msr", "power"];
const WELL_KNOWN_PMU_PREFIXES: [&str; 4] = ["cstate_", "uncore_", "amd_", "armv"];

/// Looks up events by name. It reads sysfs only when a name needs it.
#[derive(Debug)]
pub struct Catalog {
    root: Root,
    pmus: OnceLock<Vec<Pmu>>,
    machine: OnceLock<Option<Machine>>,
    table: OnceLock<Table>,
    file_events: OnceLock<Result<Vec<FileEvent>, String>>,
    is_other_model: bool,
}

impl Catalog {
    /// Creates the catalog of the machine under `root`. Beside the built-in names, it has the events in the JSON files
    /// that the environment variable `UNHALTED_EVENT_PATH` lists.
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            pmus: OnceLock::new(),
            machine: OnceLock::new(),
            table: OnceLock::new(),
            file_events: OnceLock::new(),
            is_other_model: false,
        }
    }

    /// Creates the catalog of a [`CpuModel`], to look at its events and metrics on any machine. `name` is the model's
    /// name, that of one of its processors, or an ID such as `GenuineIntel-6-8F`.
    pub fn for_cpu_model(name: &str) -> Result<Self> {
        let table = Table::parse(Some(CpuModel::find(name)?), &["no-smt"]);
        Ok(Self {
            pmus: Pmu::declare_all(&table).into(),
            machine: None.into(),
            table: table.into(),
            file_events: Ok(Vec::new()).into(),
            is_other_model: true,
            ..Self::new(&Root::default())
        })
    }

    /// Returns the name of the [`CpuModel`] whose table it uses, if the processor has one.
    pub fn cpu_model(&self) -> Option<&'static str> {
        self.get_table().model
    }

    pub(super) fn is_other_model(&self) -> bool {
        self.is_other_model
    }

    pub(super) fn get_table(&self) -> &Table {
        self.table.get_or_init(|| Table::load(&self.root))
    }

    pub(super) fn get_file_events(&self) -> Result<&[FileEvent]> {
        let read = || event_files::read_events(&event_files::get_paths());
        let events = self.file_events.get_or_init(read).as_deref();
        events.map_err(|problem| Error::bad_value(event_files::PATH_VARIABLE, format!("is invalid: {problem}")))
    }

    pub(crate) fn get_root(&self) -> &Root {
        &self.root
    }

    pub(crate) fn get_pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| Pmu::load_all(&self.root))
    }

    fn get_machine(&self) -> Option<&Machine> {
        self.machine.get_or_init(|| self.root.read_machine().ok()).as_ref()
    }

    pub(crate) fn get_core_pmus(&self) -> impl Iterator<Item = &Pmu> + Clone {
        self.get_pmus().iter().filter(|pmu| pmu.class == Class::Core)
    }

    /// Returns whether the CPUs have hardware counters that the kernel supports.
    pub fn has_core_pmu(&self) -> bool {
        self.get_core_pmus().next().is_some()
    }

    /// Parses `list`, a comma-separated list in perf's syntax. An unknown name is an error. A known event that this
    /// machine lacks is not, and is reported as unsupported when it is counted.
    pub fn parse(&self, list: &str) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for item in syntax::parse_items(list)? {
            self.resolve_item(&item, &mut events)?;
            if events.len() > syntax::MAX_EVENTS {
                return Err(Error::bad_value(item.text, format!("makes a list of over {} events", syntax::MAX_EVENTS)));
            }
        }
        Ok(events)
    }

    /// Appends the event that `item` names to `events`, or each tracepoint that it matches.
    fn resolve_item(&self, item: &syntax::Item, events: &mut Vec<Event>) -> Result<()> {
        let translation = if item.text.contains('/') { None } else { libpfm_names::translate(item.text) };
        let text = translation.as_deref().unwrap_or(item.text);
        let (matches, own_modifiers) = match self.resolve_text(text)? {
            Some((event, modifiers)) => (vec![event], modifiers),
            None => self.resolve_tracepoints(text)?,
        };
        let modifiers = format!("{own_modifiers}{}", item.group_modifiers);
        let (mut flags, has_modes) = syntax::parse_modifiers(&modifiers)?;
        // PAPI's default domain is user mode.
        if !has_modes && text.split([':', '/']).any(|name| Preset::find(name).is_some()) {
            flags.exclude_kernel = true;
            flags.exclude_hypervisor = true;
        }
        for (index, mut event) in matches.into_iter().enumerate() {
            if !own_modifiers.is_empty() && !matches!(event.kind, Kind::Perf(_) | Kind::Missing(_)) {
                return Err(Error::bad_value(item.text, "takes no modifier"));
            }
            event.change_flags(|event_flags| *event_flags = flags);
            if event.name.is_empty() {
                let has_suffix = !own_modifiers.is_empty() || item.text.contains('/');
                let separator = if item.group_modifiers.is_empty() || has_suffix { "" } else { ":" };
                event.name = format!("{}{separator}{}", item.text, item.group_modifiers);
            } else if !modifiers.is_empty() && !text.contains('/') {
                event.name += &format!(":{modifiers}");
            }
            let joins_previous = item.joins_previous || (item.is_in_braces && index > 0);
            events.push(Event { has_modes, joins_previous, ..event });
        }
        Ok(())
    }

    /// Returns the event that `text` names, and the modifiers that follow the name.
    fn resolve_text<'a>(&self, text: &'a str) -> Result<Option<(Event, &'a str)>> {
        if let Some((pmu, rest)) = text.split_once('/') {
            let (terms, modifiers) = rest.split_once('/').unwrap_or((rest, ""));
            return Ok(Some((self.resolve_pmu_event(pmu.trim(), terms)?, modifiers)));
        }
        let (name, suffix) = text.split_once(':').map_or((text, ""), |(name, suffix)| (name.trim(), suffix.trim()));
        if name.eq_ignore_ascii_case("stealtime") {
            // PAPI counts CPUs from 1.
            let cpu = match suffix.trim_start_matches(':') {
                total if total.eq_ignore_ascii_case("total") => None,
                cpu => Some(self.parse_cpu(cpu, 1)?),
            };
            return Ok(Some((Event::new(Kind::Time(CpuTime::Steal, cpu), "us", 1e-3), "")));
        }
        // A name in libpfm's notation has colons too.
        let (long_name, modifiers) = syntax::split_modifiers(text);
        if long_name != name
            && builtin::find_builtin(name).is_none()
            && let Some(event) = self.resolve_name(long_name)?
        {
            return Ok(Some((event, modifiers)));
        }
        let Some(mut event) = self.resolve_name(name)? else { return Ok(None) };
        match &mut event.kind {
            Kind::Time(_, cpu) if !suffix.is_empty() => *cpu = Some(self.parse_cpu(suffix, 0)?),
            // `branch`, `node` and some of sysfs's aliases could also name a subsystem of tracepoints.
            _ if long_name != name && self.resolve_tracepoints(text).is_ok() => return Ok(None),
            _ => return Ok(Some((event, suffix))),
        }
        Ok(Some((event, "")))
    }

    /// Returns the tracepoints that `text` matches, and the modifiers that follow. This is the last resort for a name.
    fn resolve_tracepoints<'a>(&self, text: &'a str) -> Result<(Vec<Event>, &'a str)> {
        let (name, modifiers) = syntax::split_modifiers(text);
        if let Some((subsystem, event)) = name.split_once(':') {
            let events = tracepoints::resolve_pattern(&self.root, subsystem.trim(), event.trim())?;
            if !events.is_empty() {
                return Ok((events, modifiers));
            }
        }
        let names = self.list().into_iter().flat_map(|listing| listing.aliases.into_iter().chain([listing.name]));
        let suggestion = suggest_names(name, names);
        Err(Error::bad_value(text, format!("is not an event{suggestion}; `unhalted list` shows them all")))
    }

    pub(super) fn read_online_cpus(&self) -> Option<CpuSet> {
        crate::machine::read_online_cpus(&self.root)
    }

    /// Parses `text`, such as `cpu3`, in a notation that numbers CPUs from `first_number`. The CPU must be online.
    fn parse_cpu(&self, text: &str, first_number: u32) -> Result<u32> {
        let number = text.to_ascii_lowercase().strip_prefix("cpu").and_then(|digits| digits.parse::<u32>().ok());
        let Some(cpu) = number.and_then(|number| number.checked_sub(first_number)) else {
            return Err(Error::bad_value(text, format!("is not a CPU; the first is cpu{first_number}")));
        };
        if let Some(online) = self.read_online_cpus() {
            CpuSet::from_iter([cpu]).check_online(&online)?;
        }
        Ok(cpu)
    }

    fn resolve_name(&self, name: &str) -> Result<Option<Event>> {
        if let Some(preset) = Preset::find(name) {
            return Ok(Some(self.resolve_preset(preset, &self.get_core_pmus().collect::<Vec<_>>())));
        }
        if let Some(event) = self.resolve_builtin_name(name)? {
            return Ok(Some(event));
        }
        Ok(self.resolve_file_event(name)?.or_else(|| self.resolve_other_model_event(name)))
    }

    /// Resolves a name that the kernel or this processor's table defines.
    pub(super) fn resolve_builtin_name(&self, name: &str) -> Result<Option<Event>> {
        if let Some(definition) = builtin::find_builtin(name) {
            return Ok(Some(Event { usual_name: Some(definition.names[0]), ..self.resolve_builtin(definition) }));
        }
        if let Some(config) = cache_names::parse_name(name) {
            return Ok(Some(self.create_generic_event(builtin::CACHE, config)));
        }
        let owners: Vec<_> = self.get_pmus().iter().filter(|pmu| pmu.find_alias(name).is_some()).collect();
        // Counts of unrelated PMUs must not be added just because their names coincide.
        let get_pmu_kind =
            |pmu: &&Pmu| if pmu.class == Class::Core { "cpu".to_owned() } else { pmu.get_family().to_owned() };
        if let Some(other) = owners.iter().find(|pmu| get_pmu_kind(pmu) != get_pmu_kind(&owners[0])) {
            return Err(Error::bad_value(
                name,
                format!("is ambiguous: write {}/{name}/ or {}/{name}/", owners[0].get_family(), other.get_family()),
            ));
        }
        if !owners.is_empty() {
            return self.create_summed_event(&owners, name).map(Some);
        }
        Ok(match syntax::parse_raw_code(name) {
            Some(code) => Some(self.create_core_event(|pmu| pmu.create_encoding(pmu.pmu_type, [code, 0, 0, 0, 0]))),
            None => self.resolve_table_event(name),
        })
    }

    fn resolve_builtin(&self, definition: &Builtin) -> Event {
        let kind = match definition.kind {
            BuiltinKind::Generic(pmu_type, config) => return self.create_generic_event(pmu_type, config),
            BuiltinKind::Software(config, accounting_event) => {
                let selector =
                    Selector { pmu_type: builtin::SOFTWARE, config: [config, 0, 0, 0, 0], ..Selector::default() };
                let encoding = Encoding::new(builtin::SOFTWARE_PMU, Class::Software, None, selector);
                Kind::Perf(PerfEvent { encodings: vec![encoding], accounting_event, ..PerfEvent::default() })
            }
            BuiltinKind::Accounting(accounting_event) => Kind::Accounting(accounting_event),
            BuiltinKind::Time(time) => Kind::Time(time, None),
            BuiltinKind::Elapsed => Kind::Elapsed,
        };
        Event::new(kind, definition.unit, if definition.unit == "msec" { 1e-6 } else { 1.0 })
    }

    pub(crate) fn encode_generic(&self, pmu: &Pmu, pmu_type: u32, config: u64) -> Encoding {
        if self.get_core_pmus().count() <= 1 {
            return pmu.create_encoding(pmu_type, [config, 0, 0, 0, 0]);
        }
        // An event that names no PMU would count on the first alone. On arm64 a generic event can name one only
        // from Linux 6.6 on, so before that the PMU's own event is used.
        let get_version = || kernel::parse_version(self.get_machine()?.kernel.as_deref()?);
        let alias = builtin::get_arm_alias(pmu_type, config).filter(|alias| pmu.find_alias(alias).is_some());
        let native = alias.filter(|_| get_version() < Some((6, 6))).and_then(|alias| pmu.parse_event(alias).ok());
        let native = native.and_then(|event| event.encodings().first().cloned());
        native.unwrap_or_else(|| pmu.create_encoding(pmu_type, [u64::from(pmu.pmu_type) << 32 | config, 0, 0, 0, 0]))
    }

    /// Returns whether `encoding` is one of Intel's top-down metrics events, which count only in a group led by
    /// `slots`.
    pub(crate) fn needs_slots_leader(&self, encoding: &Encoding) -> bool {
        let is_metric = encoding.selector.config[0] & 0xf8ff == 0x8000;
        let is_owner = |pmu: &Pmu| pmu.pmu_type == encoding.selector.pmu_type && pmu.find_alias("slots").is_some();
        encoding.class == Class::Core && is_metric && self.get_core_pmus().any(is_owner)
    }

    fn create_generic_event(&self, pmu_type: u32, config: u64) -> Event {
        let mut event = self.create_core_event(|pmu| self.encode_generic(pmu, pmu_type, config));
        if (pmu_type, config) == (builtin::HARDWARE, builtin::REF_CYCLES)
            && let Ok(Event { kind: Kind::Perf(mut mperf), .. }) = self.resolve_pmu_event("msr", "mperf")
        {
            match &mut event.kind {
                Kind::Perf(perf) => perf.fallback = mperf.encodings.pop(),
                missing => *missing = Kind::Perf(mperf),
            }
        }
        event
    }

    fn create_core_event(&self, encode: impl Fn(&Pmu) -> Encoding) -> Event {
        let encodings: Vec<_> = self.get_core_pmus().map(encode).collect();
        let kind = if encodings.is_empty() {
            Kind::Missing(explain_missing_pmu())
        } else {
            Kind::Perf(PerfEvent { encodings, ..PerfEvent::default() })
        };
        Event::new(kind, "", 1.0)
    }

    pub(super) fn resolve_pmu_event(&self, name: &str, terms: &str) -> Result<Event> {
        let pmus: Vec<_> = self.get_pmus().iter().filter(|pmu| pmu.matches_name(name)).collect();
        if let Some(first_pmu) = pmus.first() {
            if let Some(preset) = Preset::find(terms).filter(|_| first_pmu.class == Class::Core) {
                return Ok(self.resolve_preset(preset, &pmus));
            }
            // A core PMU also takes the generic names, as in `cpu_atom/cycles/`.
            return self.create_summed_event(&pmus, terms).or_else(|error| {
                match self.resolve_builtin_name(terms.trim()) {
                    Ok(Some(Event { kind: Kind::Perf(mut perf), .. })) => {
                        perf.encodings.retain(|encoding| pmus.iter().any(|pmu| pmu.name == encoding.pmu));
                        if perf.encodings.is_empty() { Err(error) } else { Ok(Event::new(Kind::Perf(perf), "", 1.0)) }
                    }
                    _ => Err(error),
                }
            });
        }
        let lowercase = name.to_ascii_lowercase();
        if WELL_KNOWN_PMUS.contains(&lowercase.as_str())
            || WELL_KNOWN_PMU_PREFIXES.iter().any(|prefix| lowercase.starts_with(prefix))
        {
            let reason = Unavailable::from_reason(format!("this machine has no {name} PMU"));
            return Ok(Event::from_reason(reason));
        }
        let families = self.get_pmus().iter().map(|pmu| pmu.get_family().to_owned());
        let suggestion = suggest_names(name, families.chain(["cpu".into()]));
        Err(Error::bad_value(name, format!("is not a PMU{suggestion}")))
    }

    /// Creates one event that sums `terms` over all of `pmus` that support them.
    fn create_summed_event(&self, pmus: &[&Pmu], terms: &str) -> Result<Event> {
        let parse = |pmu: &Pmu| pmu.parse_event(&self.expand_vendor_name(pmu, terms)?);
        let mut events = pmus.iter().filter_map(|pmu| parse(pmu).ok());
        let Some(mut event) = events.next() else { return parse(pmus[0]) };
        if let Kind::Perf(first) = &mut event.kind {
            first.encodings.extend(events.flat_map(|other| other.encodings().to_vec()));
        }
        Ok(event)
    }
}

pub fn explain_missing_pmu() -> Unavailable {
    Unavailable::from_reason("this machine exposes no hardware counters")
}
