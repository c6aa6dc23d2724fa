//! Resolves event names to perf encodings or other backends. Nothing here opens a counter.

pub(crate) mod builtin;
mod cache_names;
mod catalog;
mod event_files;
mod expansion;
mod libpfm_names;
mod listing;
mod metrics;
mod papi;
pub(crate) mod pmu;
#[cfg(test)]
mod reference_tests;
mod syntax;
mod table;
mod tracepoints;
mod vendor;

pub use catalog::Catalog;
pub(crate) use catalog::explain_missing_pmu;
pub use listing::Listing;
pub use metrics::{Metric, MetricSet, MetricValue};
pub use papi::Preset;
pub use table::CpuModel;

use unhalted_model::{CpuSet, Unavailable};
use unhalted_sys::perf::{Flags, Selector};

/// A resolved event, as returned by [`Catalog::parse`].
#[derive(Clone, Debug)]
pub struct Event {
    pub(crate) name: String,
    usual_name: Option<&'static str>,
    pub(crate) unit: String,
    pub(crate) scale: f64,
    pub(crate) kind: Kind,
    /// Whether a modifier chose between user and kernel mode.
    pub(crate) has_modes: bool,
    /// Whether it was written in the same braces as the event before it.
    pub(crate) joins_previous: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Perf(PerfEvent),
    /// Available only from the kernel's accounting.
    Accounting(AccountingEvent),
    /// The time of one CPU, or with `None`, of all the target's CPUs.
    Time(CpuTime, Option<u32>),
    Elapsed,
    /// The name is valid, but this machine lacks the event.
    Missing(Unavailable),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PerfEvent {
    /// One for each PMU that counts it, or for a derived event, for each term on each PMU. Their counts add up.
    pub encodings: Vec<Encoding>,
    /// The encoding to use if the kernel does not support `encodings`.
    pub fallback: Option<Encoding>,
    /// The same value in the kernel's accounting.
    pub accounting_event: Option<AccountingEvent>,
    /// Whether it is an instantaneous value, such as a temperature, instead of a cumulative count.
    pub is_snapshot: bool,
}

/// The values that the kernel accounts without perf events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccountingEvent {
    TaskClock,
    UserTime,
    SystemTime,
    Switches,
    Migrations,
    Faults,
    MinorFaults,
    MajorFaults,
    Wait,
    Throttled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CpuTime {
    Busy,
    Idle,
    Steal,
}

/// The type of a PMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Needs no counter.
    Software,
    /// The counters in each CPU.
    Core,
    /// Belongs to a core, package or device, and is read through one of its CPUs.
    Shared,
}

/// An event's encoding for one PMU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub(crate) pmu: String,
    pub(crate) class: Class,
    /// The CPUs that it can be opened on, if not all.
    pub(crate) cpus: Option<CpuSet>,
    pub(crate) selector: Selector,
    pub(crate) term: Option<Term>,
}

/// A part of a derived event, which is the sum of its terms' counts times their weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Term {
    /// Its position in the sum, from 0 to 63.
    pub index: u8,
    pub weight: i16,
}

/// The config of `slots`, which must lead any group that has one of Intel's top-down metrics events.
pub(crate) const SLOTS_CONFIG: u64 = 0x400;

impl Encoding {
    fn new(pmu: &str, class: Class, cpus: Option<CpuSet>, selector: Selector) -> Self {
        Self { pmu: pmu.into(), class, cpus, selector, term: None }
    }

    /// Returns the factor with which its count enters the event's. Only the terms of a derived event, such as
    /// `PAPI_DP_OPS`, have another factor than 1.
    pub fn weight(&self) -> i32 {
        self.term.map_or(1, |term| term.weight.into())
    }

    /// Returns the PMU's name in sysfs.
    pub fn pmu(&self) -> &str {
        &self.pmu
    }

    /// Returns `type` in `perf_event_attr`.
    pub fn pmu_type(&self) -> u32 {
        self.selector.pmu_type
    }

    /// Returns `config` and `config1` to `config4` in `perf_event_attr`.
    pub fn config(&self) -> [u64; 5] {
        self.selector.config
    }

    /// Returns the CPUs that the event is opened on; `None` for all.
    pub fn cpus(&self) -> Option<&CpuSet> {
        self.cpus.as_ref()
    }
}

/// The privilege levels to count in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Modes {
    #[default]
    Both,
    User,
    Kernel,
}

fn get_integer_unit(unit: &str, is_scaled: bool) -> String {
    match unit {
        "msec" => "ns".into(),
        _ if is_scaled && unit != "us" => format!("1e-6 {unit}").trim_end().into(),
        _ => unit.into(),
    }
}

impl Event {
    fn new(kind: Kind, unit: &str, scale: f64) -> Self {
        Self {
            name: String::new(),
            usual_name: None,
            unit: unit.into(),
            scale,
            kind,
            has_modes: false,
            joins_previous: false,
        }
    }

    fn from_reason(reason: Unavailable) -> Self {
        Self::new(Kind::Missing(reason), "", 1.0)
    }

    /// Returns whether it is computed from several counters of a PMU, as some of PAPI's presets are.
    pub fn is_derived(&self) -> bool {
        self.encodings().iter().any(|encoding| encoding.term.is_some())
    }

    /// Splits a derived event into an event for each term, called `NAME#1` and so on, each with its weight.
    pub(crate) fn split_terms(&self) -> Vec<(Self, i16)> {
        let mut terms = std::collections::BTreeMap::<u8, (Vec<Encoding>, i16)>::new();
        for encoding in self.encodings() {
            let Some(Term { index, weight }) = encoding.term else { continue };
            terms.entry(index).or_insert((Vec::new(), weight)).0.push(Encoding { term: None, ..encoding.clone() });
        }
        let create_event = |index: u8, encodings| Self {
            name: format!("{}#{}", self.name, index + 1),
            kind: Kind::Perf(PerfEvent { encodings, ..PerfEvent::default() }),
            joins_previous: self.joins_previous || index > 0,
            ..self.clone()
        };
        terms.into_iter().map(|(index, (encodings, weight))| (create_event(index, encodings), weight)).collect()
    }

    /// Returns the reason that this machine lacks the event. Even without one, the kernel may refuse to open it.
    pub fn why_unsupported(&self) -> Option<&Unavailable> {
        if let Kind::Missing(reason) = &self.kind { Some(reason) } else { None }
    }

    /// Returns the name as it was given. It gains `:u` if opening the event restricted it to user mode.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the unit of its values; empty for a plain count.
    pub fn unit(&self) -> &str {
        &self.unit
    }

    /// Returns the factor that converts a raw count to [`Self::unit`].
    pub fn scale(&self) -> f64 {
        self.scale
    }

    /// Returns the unit of its integer values, as returned by [`EventSet::values`](crate::EventSet::values).
    pub fn integer_unit(&self) -> String {
        get_integer_unit(&self.unit, self.scale != 1.0)
    }

    /// Converts `raw_count` to [`Self::integer_unit`].
    #[inline]
    pub(crate) fn to_integer_unit(&self, raw_count: u64) -> u64 {
        match &*self.unit {
            _ if self.scale == 1.0 => raw_count,
            "msec" => raw_count,
            "us" => raw_count / 1_000,
            _ => (raw_count as f64 * self.scale * 1e6) as u64,
        }
    }

    /// Returns the arguments for perf_event_open(2), once for each PMU and term; empty if this is not a perf event.
    pub fn encodings(&self) -> &[Encoding] {
        if let Kind::Perf(event) = &self.kind { &event.encodings } else { &[] }
    }

    pub(crate) fn change_flags(&mut self, change: impl Fn(&mut Flags)) {
        if let Kind::Perf(event) = &mut self.kind {
            for encoding in event.encodings.iter_mut().chain(&mut event.fallback) {
                change(&mut encoding.selector.flags);
            }
        }
    }

    /// Switches a core event to its fallback, which occupies no counter, in the same group. Returns whether it has one.
    pub(crate) fn use_fallback(&mut self) -> bool {
        let Kind::Perf(PerfEvent { encodings, fallback: Some(fallback), .. }) = &mut self.kind else { return false };
        for encoding in encodings {
            encoding.selector = fallback.selector;
        }
        true
    }

    /// Applies `modes`, unless the name has a mode modifier or the PMU cannot distinguish modes.
    pub(crate) fn apply_default_modes(&mut self, modes: Modes) {
        let supports_modes = self
            .encodings()
            .iter()
            .all(|encoding| encoding.class == Class::Core || encoding.pmu == builtin::SOFTWARE_PMU);
        if modes != Modes::Both && !self.has_modes && supports_modes && !self.encodings().is_empty() {
            self.has_modes = true;
            self.change_flags(|flags| {
                flags.exclude_user = modes == Modes::Kernel;
                flags.exclude_kernel = modes == Modes::User;
                flags.exclude_hypervisor = true;
            });
        }
    }

    /// Returns the canonical name, if this is a built-in event: `cycles` for `PAPI_TOT_CYC:u`.
    pub fn usual_name(&self) -> Option<&'static str> {
        self.usual_name
    }

    /// Returns whether this event and `other` count in the same modes, so that their ratio is meaningful.
    pub fn shares_modes_with(&self, other: &Self) -> bool {
        let get_excluded_modes = |event: &Self| {
            let flags = event.encodings().first()?.selector.flags;
            Some((flags.exclude_user, flags.exclude_kernel))
        };
        get_excluded_modes(self) == get_excluded_modes(other)
    }
}
