//! The table of metrics, from which rows, columns and help texts are generated.

use crate::{CpuSample, Hardware, Nanos, Sample, Source, Usage};
use std::time::UNIX_EPOCH;

/// A metric's value for one row.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    Unknown,
    Integer(u64),
    Real(f64),
    Word(&'static str),
    Flag(bool),
}

/// The type of a metric's values, for formats that declare it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Integer,
    Real,
    Text,
    Flag,
}

enum Formula {
    /// Valid for a group of CPUs too.
    FromUsage(fn(&Usage) -> Option<f64>),
    FromRow(fn(&Sample, &CpuSample) -> Value),
}

/// A value that is reported for each CPU and interval.
pub struct Metric {
    /// The field's name in JSON and CSV, which ends in its unit.
    pub name: &'static str,
    /// A short column heading.
    pub heading: &'static str,
    /// The number of decimals in human-readable output.
    pub decimals: usize,
    /// The description in help texts.
    pub help: &'static str,
    formula: Formula,
}

impl PartialEq for Metric {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Metric {
    /// Returns the metric's value for `cpu` in `sample`.
    pub fn get_value(&self, sample: &Sample, cpu: &CpuSample) -> Value {
        match self.formula {
            Formula::FromUsage(formula) => cpu.usage.as_ref().and_then(formula).map_or(Value::Unknown, Value::Real),
            Formula::FromRow(formula) => formula(sample, cpu),
        }
    }

    /// Returns the type of the metric's values.
    pub fn get_kind(&self) -> Kind {
        let empty_sample = Sample {
            end: UNIX_EPOCH,
            interval: Nanos::ZERO,
            cpus: Vec::new(),
            package_watts: None,
            cgroup_names: Default::default(),
        };
        match (&self.formula, self.get_value(&empty_sample, &CpuSample::new(0, Source::Ticks, None, Vec::new()))) {
            (Formula::FromUsage(_), _) => Kind::Real,
            (_, Value::Word(_)) => Kind::Text,
            (_, Value::Flag(_)) => Kind::Flag,
            _ => Kind::Integer,
        }
    }

    /// Returns whether the metric comes from hardware counters, and so is unknown without them.
    pub fn needs_counters(&self) -> bool {
        let known = Some(Nanos(1));
        let without_counters = Usage {
            span: Nanos(1),
            steal: known,
            user: known,
            system: known,
            irq: known,
            peak: known,
            ..Usage::default()
        };
        self.compute_from_usage(&without_counters).is_none()
    }

    /// Computes the value from `usage`, of one CPU or several; `None` if it is unknown or does not derive from usage.
    pub fn compute_from_usage(&self, usage: &Usage) -> Option<f64> {
        match self.formula {
            Formula::FromUsage(formula) => formula(usage),
            Formula::FromRow(_) => None,
        }
    }
}

macro_rules! metrics {
    ($($id:ident $name:literal $heading:literal $decimals:literal $help:literal $formula:expr;)*) => {
        $(#[doc = $help] pub static $id: Metric =
            Metric { name: $name, heading: $heading, decimals: $decimals, help: $help, formula: $formula };)*
    };
    (rows: $($id:ident $name:literal $heading:literal $decimals:literal $help:literal $formula:expr;)*) => {
        metrics!($($id $name $heading $decimals $help $formula;)*);
        /// The metrics of a row, in the order of its fields.
        pub static ALL: &[&Metric] = &[$(&$id),*];
    };
}

fn get_percent(usage: &Usage, part: Option<Nanos>) -> Option<f64> {
    Some(part?.percent_of(usage.span))
}

fn get_counter_value(cpu: &CpuSample, part: fn(&Hardware) -> Option<u64>) -> Value {
    to_integer_value(cpu.usage.as_ref().and_then(|usage| part(usage.hardware.as_ref()?)))
}

use Formula::{FromRow, FromUsage};

metrics! {
    rows:
    TIME "time_ns" "time" 0 "The interval's end, in Unix time"
        FromRow(|sample, _| sample.end.duration_since(UNIX_EPOCH).map_or(Value::Unknown, |t| Value::Integer(Nanos::from(t).0)));
    INTERVAL "interval_ns" "interval" 0 "The interval's measured length" FromRow(|sample, _| Value::Integer(sample.interval.0));
    CPU "cpu" "cpu" 0 "The kernel's number for the CPU" FromRow(|_, cpu| Value::Integer(cpu.cpu.into()));
    BUSY "busy_pct" "busy" 1 "Running tasks, guests or interrupts" FromUsage(|usage| get_percent(usage, Some(usage.busy)));
    USER "user_pct" "user" 1 "Busy in user mode or a guest" FromUsage(|usage| get_percent(usage, usage.user));
    SYSTEM "system_pct" "sys" 1 "Busy in the kernel for a task" FromUsage(|usage| get_percent(usage, usage.system));
    IRQ "irq_pct" "irq" 1 "Busy in interrupts and softirqs" FromUsage(|usage| get_percent(usage, usage.irq));
    STEAL "steal_pct" "steal" 1 "Taken by the hypervisor" FromUsage(|usage| get_percent(usage, usage.steal));
    IDLE "idle_pct" "idle" 1 "Nothing to do, or waiting for I/O" FromUsage(|usage| get_percent(usage, Some(usage.idle)));
    UNHALTED "unhalted_pct" "unhlt" 1 "Out of halt by hardware counters: busy, or polling for work"
        FromUsage(|usage| usage.hardware.and_then(|hardware| Some(hardware.unhalted?.percent_of(hardware.span))));
    CYCLES "cycles" "cycles" 0 "Core cycles" FromRow(|_, cpu| get_counter_value(cpu, |hardware| Some(hardware.cycles)));
    INSTRUCTIONS "instructions" "instructions" 0 "Instructions retired" FromRow(|_, cpu| get_counter_value(cpu, |hardware| hardware.instructions));
    MHZ "mhz" "MHz" 0 "The mean frequency while the CPU ran" FromUsage(|usage| usage.hardware?.mhz());
    IPC "ipc" "IPC" 2 "Instructions per cycle" FromUsage(|usage| usage.hardware?.ipc());
    SOURCE "source" "source" 0 "Where the busy time came from" FromRow(|_, cpu| Value::Word(cpu.source.name()));
    ESTIMATE "estimate" "estimate" 0 "Whether the busy time is only the kernel's poll at each tick, or a longer range's mean"
        FromRow(|_, cpu| Value::Flag(cpu.is_estimate()));
    UNSPLIT "unsplit_pct" "unsplit" 1 "Busy, but not known to be user, system or interrupts"
        FromUsage(|usage| get_percent(usage, Some(usage.unsplit())));
    PEAK "peak_pct" "peak" 1 "Busy in the interval's busiest millisecond"
        FromUsage(|usage| Some(usage.peak?.percent_of(Usage::PEAK_WINDOW)));
    COVERAGE "coverage_pct" "cover" 1 "For how much of the interval the counters ran; below 100 they are scaled"
        FromUsage(|usage| Some(100.0 * usage.hardware?.coverage));
    IRQ_ESTIMATE "irq_estimate" "irq estimate" 0 "Whether the interrupt time is only the kernel's poll at each tick"
        FromRow(|_, cpu| Value::Flag(cpu.source.is_irq_estimated()));
}

metrics! {
    WAIT "wait_ns" "wait" 0 "How long the tasks that got the CPU had waited" FromRow(|_, cpu| to_integer_value(cpu.recorded.wait.map(|time| time.0)));
    SWITCHES "switches" "switches" 0 "Context switches" FromRow(|_, cpu| to_integer_value(cpu.recorded.switches));
    COMMAND "command_ns" "command" 0 "How long the recorded command's tasks ran" FromRow(|_, cpu| to_integer_value(cpu.recorded.command.map(|time| time.0)));
    COARSE "coarse" "coarse" 0 "Whether switches were lost, and a longer range's mean stands in" FromRow(|_, cpu| Value::Flag(cpu.recorded.is_coarse));
}

/// The metrics that follow [`ALL`] in a row that is resampled from a recording.
pub static RECORDED: [&Metric; 4] = [&WAIT, &SWITCHES, &COMMAND, &COARSE];

fn to_integer_value(number: Option<u64>) -> Value {
    number.map_or(Value::Unknown, Value::Integer)
}

fn get_unhalted_percent(usage: &Usage, in_user_mode: bool) -> Option<f64> {
    let hardware = usage.hardware?;
    let unhalted = hardware.unhalted?;
    let user = hardware.user_part(unhalted);
    Some(if in_user_mode { user } else { unhalted - user }.percent_of(hardware.span))
}

fn get_slot_percent(usage: &Usage, category: usize) -> Option<f64> {
    let weights = usage.hardware?.top_down?;
    Some(100.0 * weights[category] / weights.iter().sum::<f64>()).filter(|share| share.is_finite())
}

fn get_residency_percent(usage: &Usage, state: usize) -> Option<f64> {
    let hardware = usage.hardware?;
    Some(hardware.sleep?[state]?.min(hardware.span).percent_of(hardware.span))
}

// Shown on request only.
metrics! {
    UNHALTED_USER "unhalted_user_pct" "user" 1 "Unhalted in user mode" FromUsage(|usage| get_unhalted_percent(usage, true));
    UNHALTED_KERNEL "unhalted_kernel_pct" "sys" 1 "Unhalted in the kernel" FromUsage(|usage| get_unhalted_percent(usage, false));
    RETIRING "retiring_pct" "ret" 1 "Pipeline slots that did useful work" FromUsage(|usage| get_slot_percent(usage, 0));
    BAD_SPECULATION "bad_speculation_pct" "spec" 1 "Slots wasted on wrong guesses" FromUsage(|usage| get_slot_percent(usage, 1));
    FRONT_END "front_end_pct" "front" 1 "Slots with no instruction to issue" FromUsage(|usage| get_slot_percent(usage, 2));
    BACK_END "back_end_pct" "back" 1 "Slots waiting for memory or execution units" FromUsage(|usage| get_slot_percent(usage, 3));
    SIBLING "sibling_pct" "smt" 1 "Slots taken by the core's other thread" FromUsage(|usage| get_slot_percent(usage, 4));
    C1 "c1_pct" "C1" 1 "The core's time in idle state C1" FromUsage(|usage| get_residency_percent(usage, 0));
    C3 "c3_pct" "C3" 1 "The core's time in idle state C3" FromUsage(|usage| get_residency_percent(usage, 1));
    C6 "c6_pct" "C6" 1 "The core's time in idle state C6" FromUsage(|usage| get_residency_percent(usage, 2));
    C7 "c7_pct" "C7" 1 "The core's time in idle state C7" FromUsage(|usage| get_residency_percent(usage, 3));
}
