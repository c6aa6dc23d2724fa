//! Parses the files in `tables/`, whose syntax is in `docs/architecture.md`.
//!
//! A processor's table is `shared/generic.txt`, followed by the file in `models/` that lists its ID, if there is one.

use super::pmu::Pmu;
use crate::Root;
use crate::kernel::cpuinfo::CpuInfo;
use crate::machine::microarchitecture;
use unhalted_model::{Error, Result};

include!(concat!(env!("OUT_DIR"), "/table_files.rs"));

/// A vendor's event.
#[derive(Clone, Copy, Debug)]
pub struct TableEvent {
    pub pmu: &'static str,
    pub name: &'static str,
    /// Its encoding, in the syntax of sysfs.
    pub terms: &'static str,
    /// Its name in libpfm, where that differs by more than case and separators.
    pub libpfm_name: Option<&'static str>,
}

/// A named value of one PMU: a formula, or the content of a file in sysfs.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub pmu: &'static str,
    pub name: &'static str,
    pub value: &'static str,
}

#[derive(Debug, Default)]
pub struct Table {
    /// The name of the model's file; `None` for a processor that has only the generic definitions.
    pub model: Option<&'static str>,
    pub events: Vec<TableEvent>,
    pub definitions: Vec<Entry>,
    /// The files that the kernel's driver creates, for a catalog of a model that this machine is not.
    pub sysfs_files: Vec<Entry>,
}

/// A CPU model that has a table of events, as returned by [`CpuModel::list_all`].
#[derive(Clone, Copy, Debug)]
pub struct CpuModel {
    name: &'static str,
    text: &'static str,
}

impl CpuModel {
    /// Iterates over the models, sorted by name.
    pub fn list_all() -> impl Iterator<Item = Self> {
        MODEL_FILES.iter().map(|(name, text)| Self { name, text })
    }

    /// Finds the model by its name, the name of one of its processors, or a CPU ID, ignoring case and punctuation.
    pub(crate) fn find(name: &str) -> Result<Self> {
        let normalize = |text: &str| text.replace(|letter: char| !letter.is_alphanumeric(), "").to_lowercase();
        let requested = normalize(name);
        // perf's ID can end in a stepping.
        let cpu_id = name.trim().split('-').take(3).collect::<Vec<_>>().join("-");
        let has_name = |model: &Self| {
            let (vendor, processors) = split_first_word(model.title());
            let names = processors
                .split(',')
                .chain([model.name])
                .chain(model.iter_values("aliases").flat_map(str::split_whitespace));
            names
                .flat_map(|name| [normalize(name), normalize(&format!("{vendor}{name}"))])
                .any(|name| name == requested)
        };
        Self::list_all().find(|model| has_name(model) || model.covers(&cpu_id)).ok_or_else(|| {
            let names: Vec<_> = Self::list_all().map(|model| model.name).collect();
            Error::bad_value(name, format!("is not a CPU model with a table; they are {}", names.join(", ")))
        })
    }

    /// Returns the name that [`Catalog::for_cpu_model`](crate::Catalog::for_cpu_model) takes, such as `zen4`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Returns the names of the processors that it covers.
    pub fn title(&self) -> &'static str {
        self.iter_values("title").next().unwrap_or_default()
    }

    /// Iterates over the rest of each line that starts with `keyword`.
    pub(crate) fn iter_values(&self, keyword: &'static str) -> impl Iterator<Item = &'static str> + use<> {
        self.text.lines().filter_map(move |line| line.strip_prefix(keyword)?.strip_prefix(' '))
    }

    /// Returns whether it covers the processor `cpu_id`, which is in the notation of [`read_cpu_id`].
    pub(crate) fn covers(&self, cpu_id: &str) -> bool {
        let parse_hex = |text: &str| u32::from_str_radix(text, 16).ok();
        let Some((family, model)) = cpu_id.rsplit_once('-') else { return false };
        self.iter_values("cpus").any(|line| {
            let mut words = line.split_whitespace();
            words.next().is_some_and(|word| word.eq_ignore_ascii_case(family))
                && words.any(|range| {
                    let (first, last) = range.split_once("..").unwrap_or((range, range));
                    (parse_hex(first)..=parse_hex(last)).contains(&parse_hex(model))
                })
        })
    }
}

/// Returns an ID such as `GenuineIntel-6-8F`, as perf writes it, or for Arm the implementer and part: `Arm-41-D0C`.
/// A machine with several kinds of Arm core has none.
fn read_cpu_id(cpuinfo: &CpuInfo) -> Option<String> {
    if let Some(vendor) = cpuinfo.get("vendor_id") {
        return Some(format!("{vendor}-{}-{:X}", cpuinfo.get_number("cpu family")?, cpuinfo.get_number("model")?));
    }
    let parts = cpuinfo.list_arm_parts();
    let (implementer, part) = parts.first()?.1;
    parts.iter().all(|(_, other)| *other == (implementer, part)).then(|| format!("Arm-{implementer:X}-{part:X}"))
}

/// Returns whether two event names are equal. perf writes `l1d.replacement`, and libpfm `L1D:REPLACEMENT`.
pub fn is_same_name(left: &str, right: &str) -> bool {
    let normalize = |byte: u8| if byte == b':' { b'.' } else { byte.to_ascii_lowercase() };
    left.len() == right.len() && left.bytes().map(normalize).eq(right.bytes().map(normalize))
}

impl TableEvent {
    pub fn has_name(&self, name: &str) -> bool {
        is_same_name(self.name, name) || self.libpfm_name.is_some_and(|other| is_same_name(other, name))
    }
}

impl Table {
    /// Loads the table of the processor under `root`.
    pub fn load(root: &Root) -> Self {
        let text = root.read_text("proc/cpuinfo").unwrap_or_default();
        let cpuinfo = CpuInfo(&text);
        let model = read_cpu_id(&cpuinfo).and_then(|cpu_id| CpuModel::list_all().find(|model| model.covers(&cpu_id)));
        let has_smt = root.read_parsed("sys/devices/system/cpu/smt/active") == Some(1);
        let revision = microarchitecture::get_arm_revision(&cpuinfo);
        let mut conditions = vec![if has_smt { "smt" } else { "no-smt" }];
        conditions.extend(microarchitecture::identify_x86(&cpuinfo).map(|model| model.name));
        conditions.extend(revision.as_deref());
        Self::parse(model, &conditions)
    }

    /// Parses the table of `model`. A line that starts with `when` is used only if it names one of `conditions`.
    pub fn parse(model: Option<CpuModel>, conditions: &[&str]) -> Self {
        let mut table = Self { model: model.map(|model| model.name), ..Self::default() };
        table.add_lines("include generic", "cpu", conditions);
        table.add_lines(model.map_or("", |model| model.text), "cpu", conditions);
        table
    }

    /// Panics on a malformed line. The files are part of the program, and a test parses them all.
    fn add_lines(&mut self, text: &'static str, mut pmu: &'static str, conditions: &[&str]) {
        for mut line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some((choices, rest)) = line.strip_prefix("when ").and_then(|rest| rest.split_once(": ")) {
                if !choices.split('|').any(|choice| conditions.contains(&choice)) {
                    continue;
                }
                line = rest;
            }
            let (name, rest) = split_first_word(line);
            match (name, split_first_word(rest)) {
                ("title" | "aliases" | "cpus" | "check", _) => {}
                ("pmu", _) => pmu = rest,
                ("include", _) => {
                    let file = SHARED_FILES.iter().find(|(name, _)| *name == rest);
                    self.add_lines(file.unwrap_or_else(|| panic!("no such table: {line}")).1, pmu, conditions);
                }
                ("sysfs", (name, value)) => self.sysfs_files.push(Entry { pmu, name, value }),
                (_, ("=", value)) => self.definitions.push(Entry { pmu, name, value }),
                (_, (terms, libpfm_name)) => {
                    assert!(terms.starts_with("event="), "malformed line in a table: {line}");
                    let libpfm_name = Some(libpfm_name).filter(|name| !name.is_empty());
                    self.events.push(TableEvent { pmu, name, terms, libpfm_name });
                }
            }
        }
    }

    pub fn find_event(&self, pmu: &Pmu, name: &str) -> Option<&TableEvent> {
        self.events.iter().find(|event| event.has_name(name) && pmu.has_events_of(event.pmu))
    }

    /// Iterates over the formulas for `name` on the core PMU `pmu`, in order of preference: the last one first.
    pub fn iter_formulas(&self, pmu: Option<&Pmu>, name: &str) -> impl Iterator<Item = &'static str> {
        let applies =
            move |entry: &Entry| !entry.pmu.starts_with("cpu_") || pmu.is_some_and(|pmu| pmu.has_events_of(entry.pmu));
        self.definitions.iter().rev().filter(move |entry| entry.name == name && applies(entry)).map(|entry| entry.value)
    }
}

fn split_first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}
