//! A PMU as sysfs describes it (`Documentation/ABI/testing/sysfs-bus-event_source-devices-*`).

use super::table::{Entry, Table};
use super::{Class, Encoding, Event, Kind, PerfEvent, syntax};
use crate::Root;
use std::sync::OnceLock;
use unhalted_model::{CpuSet, Error, Result, suggest_names};
use unhalted_sys::perf::Selector;

const PMU_DIRECTORY: &str = "sys/bus/event_source/devices";
const RAW_TYPE: u32 = 4;
const FIRST_DYNAMIC_TYPE: u32 = 6;
const CONFIG_FIELDS: [&str; 5] = ["config", "config1", "config2", "config3", "config4"];
/// These take probes, addresses and the kernel's own numbers, not counters.
const NON_COUNTER_PMUS: [&str; 5] = ["software", "tracepoint", "breakpoint", "kprobe", "uprobe"];

/// The source of a PMU's description.
#[derive(Debug)]
enum Files {
    Sysfs(Root),
    /// The files that a model's table declares.
    Declared(Vec<Entry>),
}

#[derive(Debug)]
pub struct Pmu {
    files: Files,
    pub name: String,
    pub pmu_type: u32,
    pub class: Class,
    pub cpus: Option<CpuSet>,
    aliases: OnceLock<Vec<String>>,
}

impl Pmu {
    /// Loads every PMU that has counters, sorted by name.
    pub fn load_all(root: &Root) -> Vec<Self> {
        let mut names = root.list_names(PMU_DIRECTORY);
        names.retain(|name| !NON_COUNTER_PMUS.contains(&name.as_str()));
        names.into_iter().filter_map(|name| Self::load(root, name)).collect()
    }

    fn load(root: &Root, name: String) -> Option<Self> {
        let get_path = |file| format!("{PMU_DIRECTORY}/{name}/{file}");
        let pmu_type = root.read_parsed(&get_path("type"))?;
        // A core PMU whose CPUs are all offline has an empty list, which differs from having no list.
        let read_cpus = |file| {
            let path = get_path(file);
            root.has(&path).then(|| root.read_parsed::<CpuSet>(&path).unwrap_or_default())
        };
        let (class, cpus) = match (read_cpus("cpus"), read_cpus("cpumask")) {
            (Some(cpus), _) => (Class::Core, Some(cpus)),
            _ if name == "cpu" => (Class::Core, None),
            (None, Some(mask)) => (Class::Shared, Some(mask)),
            (None, None) => (Class::Software, None),
        };
        Some(Self { files: Files::Sysfs(root.clone()), name, pmu_type, class, cpus, aliases: OnceLock::new() })
    }

    /// Creates the PMUs that `table` declares. They can encode events, but their types are not the kernel's.
    pub fn declare_all(table: &Table) -> Vec<Self> {
        let names: std::collections::BTreeSet<_> = table.sysfs_files.iter().map(|file| file.pmu).collect();
        let declare = |(pmu_type, name): (u32, &str)| Self {
            files: Files::Declared(table.sysfs_files.iter().filter(|file| file.pmu == name).copied().collect()),
            name: name.into(),
            pmu_type: if matches!(name, "cpu" | "cpu_core") { RAW_TYPE } else { pmu_type },
            class: if name.starts_with("cpu") { Class::Core } else { Class::Shared },
            cpus: None,
            aliases: OnceLock::new(),
        };
        (FIRST_DYNAMIC_TYPE..).zip(names).map(declare).collect()
    }

    pub fn read_file(&self, name: &str) -> Option<String> {
        match &self.files {
            Files::Sysfs(root) => root.read_text(&format!("{PMU_DIRECTORY}/{}/{name}", self.name)),
            Files::Declared(files) => files.iter().rfind(|file| file.name == name).map(|file| file.value.into()),
        }
    }

    pub fn has_file(&self, name: &str) -> bool {
        match &self.files {
            Files::Sysfs(root) => root.has(&format!("{PMU_DIRECTORY}/{}/{name}", self.name)),
            Files::Declared(_) => self.read_file(name).is_some(),
        }
    }

    fn list_files(&self, directory: &str) -> Vec<String> {
        match &self.files {
            Files::Sysfs(root) => root.list_names(&format!("{PMU_DIRECTORY}/{}/{directory}", self.name)),
            Files::Declared(files) => {
                let names = files.iter().filter_map(|file| file.name.strip_prefix(directory)?.strip_prefix('/'));
                names.map(str::to_owned).collect()
            }
        }
    }

    /// Returns the name without the instance number: `uncore_imc` for `uncore_imc_3`.
    pub fn get_family(&self) -> &str {
        get_family_name(&self.name)
    }

    /// Returns whether `name` refers to this PMU. As in perf, a family matches all its instances, and `uncore_` is
    /// optional.
    pub fn matches_name(&self, name: &str) -> bool {
        let matches = |candidate: &str| {
            candidate.eq_ignore_ascii_case(name) || candidate.trim_start_matches("uncore_").eq_ignore_ascii_case(name)
        };
        matches(&self.name) || matches(self.get_family()) || (self.class == Class::Core && matches("cpu"))
    }

    /// Returns whether it counts the events that a table or a JSON file gives for the PMU `name`. With its efficiency
    /// cores turned off, a hybrid processor has only `cpu`.
    pub fn has_events_of(&self, name: &str) -> bool {
        self.matches_name(name)
            || (self.name == "cpu" && name == "cpu_core")
            || name.starts_with("armv") && self.name.starts_with("armv")
    }

    /// Returns whether `event`, called `name`, is one of Arm's common events that this core lacks, and would count as 0.
    /// The driver has an alias for each one that is implemented.
    pub fn lacks_common_arm_event(&self, name: &str, event: &Event) -> bool {
        let is_common = event.encodings().iter().all(|encoding| encoding.selector.config[0] & !0x403f == 0);
        is_common && self.find_alias("cpu_cycles").is_some() && self.find_alias(name).is_none()
    }

    pub fn get_aliases(&self) -> &[String] {
        let is_attribute =
            |name: &str| [".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|suffix| name.ends_with(suffix));
        self.aliases.get_or_init(|| self.list_files("events").into_iter().filter(|name| !is_attribute(name)).collect())
    }

    pub fn find_alias(&self, name: &str) -> Option<&String> {
        self.get_aliases().iter().find(|alias| alias.eq_ignore_ascii_case(name))
    }

    pub fn create_encoding(&self, pmu_type: u32, config: [u64; 5]) -> Encoding {
        Encoding::new(&self.name, self.class, self.cpus.clone(), Selector { pmu_type, config, ..Selector::default() })
    }

    /// Parses `terms`, the text between the slashes: an alias, terms, or an alias and terms that override it.
    pub fn parse_event(&self, terms: &str) -> Result<Event> {
        // The kind is replaced at the end.
        let mut event = Event::new(Kind::Elapsed, "", 1.0);
        let mut config = [0; 5];
        let (aliases, explicit_terms): (Vec<_>, Vec<_>) =
            split_terms(terms).partition(|(key, value)| value.is_none() && self.find_alias(key).is_some());
        let mut is_snapshot = false;
        for alias in aliases.iter().filter_map(|(name, _)| self.find_alias(name)) {
            let read_attribute = |suffix| self.read_file(&format!("events/{alias}{suffix}"));
            event.unit = read_attribute(".unit").unwrap_or_default();
            event.scale = read_attribute(".scale").and_then(|scale| scale.parse().ok()).unwrap_or(1.0);
            is_snapshot = read_attribute(".snapshot").is_some_and(|flag| flag != "0");
            for (key, value) in split_terms(&read_attribute("").unwrap_or_default()) {
                match value {
                    Some("?") if explicit_terms.iter().any(|(other, _)| other.eq_ignore_ascii_case(key)) => {}
                    Some("?") => {
                        return Err(Error::bad_value(alias, format!("needs a value: {}/{alias},{key}=N/", self.name)));
                    }
                    _ => self.set_term(&mut config, key, value)?,
                }
            }
        }
        for (key, value) in explicit_terms {
            match value {
                Some(name) if key.eq_ignore_ascii_case("name") => event.name = name.trim_matches(['\'', '"']).into(),
                _ => self.set_term(&mut config, key, value)?,
            }
        }
        let encodings = vec![self.create_encoding(self.pmu_type, config)];
        Ok(Event { kind: Kind::Perf(PerfEvent { encodings, is_snapshot, ..PerfEvent::default() }), ..event })
    }

    /// Applies the term `key=text` to `config`, at the bits that the PMU's `format` directory gives for `key`.
    fn set_term(&self, config: &mut [u64; 5], key: &str, text: Option<&str>) -> Result<()> {
        let field = key.to_ascii_lowercase();
        let format = if CONFIG_FIELDS.contains(&field.as_str()) {
            Some(format!("{field}:0-63"))
        } else {
            self.read_file(&format!("format/{field}"))
        };
        let Some(format) = format else {
            let raw_code = syntax::parse_raw_code(key).filter(|_| text.is_none());
            config[0] = raw_code.ok_or_else(|| self.create_unknown_term_error(key))?;
            return Ok(());
        };
        let text = text.unwrap_or("1");
        let value = crate::kernel::parse_decimal_or_hex(text)
            .ok_or_else(|| Error::bad_value(text, format!("is not a number for {key}")))?;
        let (config_index, bits) = parse_format(&format)
            .ok_or_else(|| Error::bad_value(key, format!("has an unsupported format in sysfs: {format}")))?;
        if value.checked_shr(bits.len() as u32).is_some_and(|excess| excess != 0) {
            return Err(Error::bad_value(text, format!("does not fit into the {} bits of {key}", bits.len())));
        }
        for (value_bit, config_bit) in bits.iter().enumerate() {
            config[config_index] &= !(1 << config_bit);
            config[config_index] |= (value >> value_bit & 1) << config_bit;
        }
        Ok(())
    }

    fn create_unknown_term_error(&self, key: &str) -> Error {
        let fields = self.list_files("format");
        let suggestion = suggest_names(key, self.get_aliases().iter().chain(&fields).cloned());
        Error::bad_value(
            key,
            format!("is not an event of {}, nor one of its terms ({}){suggestion}", self.name, fields.join(", ")),
        )
    }
}

/// Returns `name` without its instance number.
pub fn get_family_name(name: &str) -> &str {
    match name.rsplit_once('_') {
        Some((family, number)) if number.bytes().all(|byte| byte.is_ascii_digit()) => family,
        _ => name,
    }
}

/// Parses a format such as `config1:0-7,32-35` into the index of the config field and its bits, which have the syntax
/// of a CPU list.
fn parse_format(format: &str) -> Option<(usize, CpuSet)> {
    let (field, bits) = format.split_once(':')?;
    let config_index = CONFIG_FIELDS.iter().position(|name| *name == field)?;
    let bits: CpuSet = bits.parse().ok()?;
    let is_valid = bits.iter().all(|bit| bit < 64);
    is_valid.then_some((config_index, bits))
}

fn split_terms(terms: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let terms = terms.split(',').map(str::trim).filter(|term| !term.is_empty());
    terms.map(|term| term.split_once('=').map_or((term, None), |(key, value)| (key.trim(), Some(value.trim()))))
}
