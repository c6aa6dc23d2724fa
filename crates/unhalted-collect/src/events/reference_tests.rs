//! Checks the tables against perf, libpfm and PAPI, which can all describe a processor that is not there.
//! `.ci/install-reference-tools` fetches them.
//!
//! Each `check` line of a model has a CPU ID for perf, and libpfm's name for each PMU that it knows.

use super::event_files::{self, FileEvent};
use super::pmu::Pmu;
use super::table::is_same_name;
use super::{Catalog, Class, CpuModel, Preset};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use unhalted_model::{Formula, Nanos, Operation};
use unhalted_testkit::{FakeRoot, check_prerequisite};

const UNCHECKED_EVENTS: &str = include_str!("../../tables/unchecked.txt");
/// PAPI defines these on Skylake, and the tables do not. The first two need an offcore response register, and PAPI's
/// formula for the others adds one event to itself.
const OMITTED_PRESETS: [&str; 4] = ["PAPI_CA_SNP", "PAPI_CA_ITV", "PAPI_L2_DCW", "PAPI_L2_TCW"];

/// Intel's architectural events, which libpfm encodes only on an Intel processor.
const ARCHITECTURAL_EVENTS: [(&str, u64); 2] = [("LLC_REFERENCES", 0x4f2e), ("LLC_MISSES", 0x412e)];

/// One `check` line.
struct Reference {
    model: CpuModel,
    catalog: Catalog,
    cpu_id: &'static str,
    libpfm_pmus: BTreeMap<&'static str, &'static str>,
}

fn get_tool_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/reference-tools").join(name)
}

/// Returns none if the tools are missing.
fn list_references() -> Vec<Reference> {
    let mut references = Vec::new();
    if !check_prerequisite("the tools of .ci/install-reference-tools", get_tool_path("checksum").exists()) {
        return references;
    }
    for model in CpuModel::list_all() {
        assert!(model.iter_values("check").next().is_some(), "{} has no check line", model.name());
        for line in model.iter_values("check") {
            let mut words = line.split_whitespace();
            let cpu_id = words.next().unwrap();
            let libpfm_pmus = words.map(|word| word.split_once('=').unwrap()).collect();
            references.push(Reference {
                model,
                catalog: Catalog::for_cpu_model(model.name()).unwrap(),
                cpu_id,
                libpfm_pmus,
            });
        }
    }
    references
}

impl Reference {
    fn is_arm(&self) -> bool {
        self.cpu_id.starts_with("0x")
    }

    fn run_tool(&self, name: &str, configure: impl FnOnce(&mut Command) -> &mut Command) -> Vec<u8> {
        let path = get_tool_path(&format!("{name}-{}", if self.is_arm() { "arm64" } else { "amd64" }));
        let output = configure(&mut Command::new(path)).output().unwrap();
        assert!(output.status.success(), "{name} for {}: {}", self.cpu_id, String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Returns perf's events, for a sysfs that has the PMUs of the model.
    fn list_perf_events(&self) -> Vec<FileEvent> {
        let root = FakeRoot::server(4);
        for pmu in self.catalog.get_pmus() {
            let declared = self.catalog.get_table().sysfs_files.iter();
            let formats = declared.filter(|file| file.pmu == pmu.name && file.name.starts_with("format/"));
            let mut files: Vec<_> = formats.map(|file| (file.name, file.value)).collect();
            if self.is_arm() || pmu.name != "cpu" {
                files.push((if pmu.class == Class::Core { "cpus" } else { "cpumask" }, "0"));
            }
            root.add_pmu(if self.is_arm() { "armv8_pmuv3_0" } else { &pmu.name }, pmu.pmu_type, &files);
        }
        let sysfs = root.path().join("sys");
        let json = self.run_tool("perf", |command| {
            command.args(["list", "--json"]).env("PERF_CPUID", self.cpu_id).env("SYSFS_PATH", &sysfs)
        });
        let path = root.path().join("events.json");
        std::fs::write(&path, json).unwrap();
        let mut events = event_files::read_events(&[path]).unwrap();
        for event in events.iter_mut().filter(|event| event.pmu.starts_with("armv")) {
            event.pmu = "cpu".into();
        }
        events
    }

    /// Returns libpfm's config for each of `names` on `pmu`.
    fn encode_with_libpfm(&self, pmu: &Pmu, names: &[&str]) -> Vec<Option<u64>> {
        let Some(libpfm_pmu) = self.libpfm_pmus.get(&*pmu.name) else { return vec![None; names.len()] };
        // libpfm also sets the bits for the modes and the interrupt, which are the kernel's to set.
        let mask = if self.is_arm() { 0xffff } else { !0x53_0000 };
        let output = self.run_tool("encode", |command| command.args(names).env("LIBPFM_FORCE_PMU", libpfm_pmu));
        let parse = |line: &str| u64::from_str_radix(line, 16).ok().map(|code| code & mask);
        let configs: Vec<_> = String::from_utf8(output).unwrap().lines().map(parse).collect();
        // libpfm activates some PMUs outside the core only if the machine has them.
        let is_known = configs.iter().any(Option::is_some);
        assert!(is_known || pmu.class != Class::Core, "libpfm knows no event of {libpfm_pmu}");
        configs
    }
}

#[test]
fn encodings_match_perf_and_libpfm() {
    let mut problems = Vec::new();
    let mut counts_by_tools = BTreeMap::<_, usize>::new();
    for reference in list_references() {
        let perf_events = reference.list_perf_events();
        for pmu in reference.catalog.get_pmus() {
            let events: Vec<_> =
                reference.catalog.get_table().events.iter().filter(|event| event.pmu == pmu.name).collect();
            let libpfm_names: Vec<_> = events.iter().map(|event| event.libpfm_name.unwrap_or(event.name)).collect();
            for (event, libpfm_config) in events.iter().zip(reference.encode_with_libpfm(pmu, &libpfm_names)) {
                let label = format!("{} {} {}", reference.model.name(), pmu.name, event.name);
                let config = reference.catalog.parse(&format!("{}/{}/", pmu.name, event.name)).unwrap()[0].encodings()
                    [0]
                .config()[0];
                let perf_event =
                    perf_events.iter().find(|other| other.pmu == pmu.name && is_same_name(&other.name, event.name));
                let perf_config =
                    perf_event.map(|event| pmu.parse_event(&event.terms).unwrap().encodings()[0].config()[0]);
                for (tool, expected) in [("perf", perf_config), ("libpfm", libpfm_config)] {
                    if let Some(expected) = expected.filter(|expected| *expected != config) {
                        problems.push(format!("{label}: {config:#x}, but {tool} has {expected:#x}"));
                    }
                }
                let tools = match (perf_config, libpfm_config) {
                    (Some(_), Some(_)) => "both tools",
                    (Some(_), None) => "perf only",
                    (None, Some(_)) => "libpfm only",
                    (None, None) => "neither tool",
                };
                *counts_by_tools.entry(tools).or_default() += 1;
                if perf_config.or(libpfm_config).is_none() && !UNCHECKED_EVENTS.lines().any(|line| line == label) {
                    problems.push(format!("{label}: neither tool knows it, and it is not in unchecked.txt"));
                }
            }
        }
    }
    println!("encodings checked against {counts_by_tools:?}");
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

/// Returns PAPI's definitions for the libpfm PMU `pmu_name`: for each preset, the names of its events and their weights.
fn parse_papi_presets<'a>(csv: &'a str, pmu_name: &str) -> BTreeMap<&'a str, Vec<(&'a str, i64)>> {
    let mut presets = BTreeMap::new();
    let mut applies = false;
    let mut is_in_header = false;
    for line in csv.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
        let fields: Vec<_> = line.split(',').map(str::trim).filter(|field| !field.is_empty()).collect();
        match fields[..] {
            // The presets of a GPU follow a line with its name.
            [name, _] if !["CPU", "PRESET"].contains(&name) => applies = false,
            ["CPU", name] => applies = (applies && is_in_header) || name == pmu_name,
            ["PRESET", name, "DERIVED_POSTFIX", postfix, ref events @ ..] if applies => {
                let formula = Formula(postfix.split_terminator('|').map(parse_papi_operation).collect());
                let get_weight =
                    |index| formula.evaluate(|other| Some(f64::from(other == index)), Nanos::ZERO).unwrap();
                presets.insert(
                    name,
                    events.iter().enumerate().map(|(index, event)| (*event, get_weight(index) as i64)).collect(),
                );
            }
            ["PRESET", name, kind, ref events @ ..] if applies => {
                let get_weight = |index| if kind == "DERIVED_SUB" && index > 0 { -1 } else { 1 };
                let events = events.iter().take_while(|field| !["NOTE", "LDESC", "SDESC"].contains(field));
                presets.insert(name, events.enumerate().map(|(index, event)| (*event, get_weight(index))).collect());
            }
            _ => {}
        }
        is_in_header = fields[0] == "CPU";
    }
    presets
}

fn parse_papi_operation(token: &str) -> Operation {
    match token {
        "+" => Operation::Add,
        "-" => Operation::Subtract,
        "*" => Operation::Multiply,
        _ => token.strip_prefix('N').map_or_else(
            || Operation::Number(token.parse().unwrap()),
            |index| Operation::Count(index.parse().unwrap()),
        ),
    }
}

/// Sums the weights by config. Intel's floating-point event counts the sum over the bits of its mask, so it is split.
fn normalize_terms(terms: impl Iterator<Item = (u64, i64)>) -> BTreeMap<u64, i64> {
    let mut weights = BTreeMap::new();
    for (config, weight) in terms {
        let split_mask = || (8..16).filter(|bit| config >> bit & 1 == 1).map(|bit| 0xc7 | 1 << bit).collect();
        for part in if config & 0xff == 0xc7 { split_mask() } else { vec![config] } {
            *weights.entry(part).or_default() += weight;
        }
    }
    weights
}

#[test]
fn presets_match_papi() {
    let mut problems = Vec::new();
    let mut match_count = 0;
    for reference in list_references() {
        let Some(libpfm_pmu) = reference.libpfm_pmus.get("cpu") else { continue };
        let csv = std::fs::read_to_string(get_tool_path("papi_events.csv")).unwrap();
        let presets = parse_papi_presets(&csv, libpfm_pmu);
        let names: Vec<_> = presets.values().flatten().map(|(name, _)| *name).collect();
        if names.is_empty() {
            continue;
        }
        let pmu = reference.catalog.get_core_pmus().next().unwrap();
        let mut configs: BTreeMap<_, _> = names.iter().zip(reference.encode_with_libpfm(pmu, &names)).collect();
        configs.extend(ARCHITECTURAL_EVENTS.iter().map(|(name, config)| (name, Some(*config))));
        for (name, terms) in presets.iter().filter(|(name, _)| !OMITTED_PRESETS.contains(name)) {
            let event = reference.catalog.parse(name).unwrap().remove(0);
            // The kernel translates a generic event.
            if event.encodings().iter().any(|encoding| encoding.pmu_type() != pmu.pmu_type) {
                continue;
            }
            // PAPI has one table for Skylake's client and server cores, and only the latter have AVX-512.
            let exists = |(name, _): &&(&str, i64)| reference.model.name() != "skylake" || !name.contains("512B");
            let expected: Option<Vec<_>> =
                terms.iter().filter(exists).map(|(name, weight)| Some((configs[name]?, *weight))).collect();
            let expected = expected.map(|terms| normalize_terms(terms.into_iter()));
            let actual = normalize_terms(event.encodings().iter().map(|term| (term.config()[0], term.weight().into())));
            match expected {
                Some(expected) if expected == actual => match_count += 1,
                _ => problems.push(format!(
                    "{} {name}: {actual:x?}, but PAPI has {expected:x?} from {terms:?}",
                    reference.model.name()
                )),
            }
        }
    }
    println!("{match_count} presets match PAPI's");
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn presets_have_papi_codes() {
    let header = std::fs::read_to_string("/usr/include/papiStdEventDefs.h").unwrap_or_default();
    if check_prerequisite("libpapi-dev", !header.is_empty()) {
        let names = header.lines().filter_map(|line| line.trim().split_once("_idx")).map(|(name, _)| name);
        let expected: Vec<_> = names.filter(|name| name.starts_with("PAPI_")).take(108).collect();
        assert_eq!(Preset::list_all().iter().map(|preset| preset.name).collect::<Vec<_>>(), expected);
    }
}

/// A misspelled name would silently make a formula unsupported.
#[test]
fn every_definition_resolves_on_some_model() {
    let mut resolved = BTreeMap::new();
    for model in CpuModel::list_all() {
        let catalog = Catalog::for_cpu_model(model.name()).unwrap();
        let generic_count = super::table::Table::parse(None, &["no-smt"]).definitions.len();
        for entry in &catalog.get_table().definitions[generic_count..] {
            assert!(!entry.name.starts_with("PAPI_") || Preset::find(entry.name).is_some(), "{}", entry.name);
            let expands = |pmu| super::expansion::expand_formula(&catalog, Some(pmu), entry.value).is_ok();
            *resolved.entry((entry.name, entry.value)).or_insert(false) |= catalog.get_core_pmus().any(expands);
        }
    }
    resolved.retain(|_, is_resolved| !*is_resolved);
    assert_eq!(resolved, BTreeMap::new());
}
