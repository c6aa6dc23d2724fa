//! The per-CPU hardware counters of a [`Monitor`](crate::Monitor): cycles, instructions, energy and optional details.

mod checks;
mod defaults;
mod metric_checks;
mod top_down;

pub use checks::{Check, check_counters};
pub(crate) use defaults::get_default_events;
pub use metric_checks::{MetricCheck, check_metrics};

use crate::counting::{scale_count, self_test};
use crate::{Catalog, Counts, Event, EventSet, MetricSet, Options, Root, Settings, Target};
use std::collections::BTreeMap;
use unhalted_model::{CyclesInIdle, Hardware, Machine, Nanos, Result, Unavailable, Usage};

const PACKAGE_ENERGY: &str = "power/energy-pkg/";

/// Counters that are opened only on request, because they are slow to read or displace other events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// [`Hardware::top_down`].
    TopDown,
    /// [`Hardware::sleep`].
    SleepStates,
}

/// Returns the boot option or cpuidle driver that makes idle CPUs poll instead of halt, if there is one.
pub fn detect_idle_polling(root: &Root) -> Option<&'static str> {
    let option = root.find_boot_option(&["idle=poll", "nohlt"]);
    let driver = root.read_text("sys/devices/system/cpu/cpuidle/current_driver");
    let has_poll_time = root.read_parsed::<u64>("sys/module/haltpoll/parameters/guest_halt_poll_ns") != Some(0);
    option.or((driver.as_deref() == Some("haltpoll") && has_poll_time).then_some("haltpoll"))
}

pub(crate) fn detect_cycles_in_idle(catalog: &Catalog) -> CyclesInIdle {
    if matches!(detect_idle_polling(catalog.get_root()), Some("idle=poll" | "nohlt")) {
        return CyclesInIdle::Polls;
    }
    match catalog.get_core_pmus().find_map(|pmu| self_test::test_cycles_stop_in_idle(catalog, pmu)) {
        Some(false) => CyclesInIdle::KeepsCounting,
        // If the test was inconclusive, `MAX_PLAUSIBLE_MHZ` still rejects frequencies that idle cycles have inflated.
        Some(true) | None => CyclesInIdle::Stops,
    }
}

/// Checks that this user can count each CPU's `cycles`, and that they stop while the CPU is idle.
pub fn check_unhalted_cycles(root: &Root) -> Result<(), Unavailable> {
    let mut set = EventSet::with_settings(Target::AllCpus, Settings { root: root.clone(), ..Settings::default() });
    set.add("cycles").and_then(|()| set.open()).map_err(Unavailable::from_reason)?;
    if let Some(reason) = set.why_unsupported(0) {
        return Err(reason.clone());
    }
    drop(set);
    match detect_cycles_in_idle(&Catalog::new(root)) {
        CyclesInIdle::KeepsCounting => {
            Err(Unavailable::from_reason("the cycle counter does not stop while a CPU is idle"))
        }
        _ => Ok(()),
    }
}

pub(crate) struct HardwareCollector {
    catalog: Catalog,
    target: Target,
    core: Option<EventSet>,
    energy: Option<EventSet>,
    detail: Option<(Detail, EventSet)>,
    top_down_metrics: MetricSet,
    /// The residency events that exist, each with its index in [`Hardware::SLEEP_STATES`].
    sleep_events: Vec<(usize, String)>,
    in_idle: CyclesInIdle,
    reference_hz: u64,
}

/// The counts of all sets over one interval.
pub(crate) struct HardwareDelta<'a> {
    collector: &'a HardwareCollector,
    core: Option<Counts>,
    detail: Option<(Detail, Counts)>,
    /// Residency is counted per core, through one of its CPUs.
    sleep_by_core: BTreeMap<u32, [Option<Nanos>; 4]>,
    pub package_watts: Option<f64>,
}

impl HardwareCollector {
    /// Starts the counters. Returns `None` if this user can count none of them.
    pub fn open(options: &Options) -> Option<Self> {
        let catalog = Catalog::new(&options.root);
        let has_event = |name: &str| catalog.parse(name).is_ok_and(|events| !events[0].encodings().is_empty());
        let has_energy = has_event(PACKAGE_ENERGY);
        let mut sleep_events = Vec::new();
        for (state_index, state) in Hardware::SLEEP_STATES.iter().enumerate() {
            let name = format!("cstate_core/{}-residency/", state.to_lowercase());
            if has_event(&name) {
                sleep_events.push((state_index, name));
            }
        }
        let mut collector = Self {
            top_down_metrics: top_down::resolve_metrics(&catalog),
            target: options.cpus.clone().map_or(Target::AllCpus, Target::Cpus),
            catalog,
            core: None,
            energy: None,
            detail: None,
            sleep_events,
            in_idle: CyclesInIdle::Stops,
            reference_hz: 1,
        };
        if has_energy {
            collector.energy = collector.start_named_events(PACKAGE_ENERGY);
        }
        if collector.catalog.has_core_pmu()
            && let Ok(events) = get_default_events(&collector.catalog)
        {
            collector.core = collector.start_events(events).filter(|set| set.why_unsupported(0).is_none());
        }
        if collector.core.is_some() {
            collector.in_idle = detect_cycles_in_idle(&collector.catalog);
            collector.reference_hz = unhalted_sys::cpu::reference_hz();
        }
        (collector.core.is_some() || collector.energy.is_some()).then_some(collector)
    }

    /// Starts a set of the events in `names`. Returns `None` if none of them can be counted.
    fn start_named_events(&self, names: &str) -> Option<EventSet> {
        self.start_events(self.catalog.parse(names).ok()?)
    }

    fn start_events(&self, events: Vec<Event>) -> Option<EventSet> {
        let mut set = EventSet::with_settings(
            self.target.clone(),
            Settings { root: self.catalog.get_root().clone(), ..Settings::default() },
        );
        set.add_events(events).and_then(|()| set.start()).ok()?;
        (0..set.events().len()).any(|event| set.why_unsupported(event).is_none()).then_some(set)
    }

    pub fn has_cycles(&self) -> bool {
        self.core.is_some()
    }

    /// Returns whether user and kernel cycles are counted separately.
    pub fn has_modes(&self) -> bool {
        self.core.as_ref().is_some_and(|set| set.events()[0].has_modes)
    }

    fn list_events(&self, detail: Detail) -> Vec<&str> {
        match detail {
            _ if self.core.is_none() => Vec::new(),
            Detail::TopDown => Vec::from_iter(Some(self.top_down_metrics.events()).filter(|events| !events.is_empty())),
            Detail::SleepStates => self.sleep_events.iter().map(|(_, name)| name.as_str()).collect(),
        }
    }

    pub fn has_detail(&self, detail: Detail) -> bool {
        !self.list_events(detail).is_empty()
    }

    pub fn set_detail(&mut self, detail: Option<Detail>) {
        // Close the old events first, to free their counters.
        self.detail = None;
        self.detail =
            detail.and_then(|detail| Some((detail, self.start_named_events(&self.list_events(detail).join(","))?)));
    }

    /// Ends the current interval of every set, and returns its counts.
    pub fn read_delta(&mut self, machine: &Machine) -> Result<HardwareDelta<'_>> {
        let core = self.core.as_mut().map(|set| set.lap().cloned()).transpose()?;
        let detail = self.detail.as_mut().map(|(detail, set)| Ok((*detail, set.lap()?.clone()))).transpose()?;
        let package_watts = self.energy.as_mut().map(EventSet::lap).transpose()?.and_then(compute_watts);
        let mut sleep_by_core = BTreeMap::<u32, [Option<Nanos>; 4]>::new();
        if let (Some((Detail::SleepStates, counts)), Some(core)) = (&detail, &core) {
            for (event, (state_index, _)) in self.sleep_events.iter().enumerate() {
                for (cpu, count) in counts.by_cpu(event) {
                    let Some(core_id) = cpu.and_then(|cpu| machine.topology.places.get(&cpu)?.core) else { continue };
                    let Some(ticks) = count.steps else { continue };
                    // These counters may have been opened within the interval.
                    let time = self.convert_reference_ticks(ticks).scale_by_ratio(core.elapsed(), counts.elapsed());
                    sleep_by_core.entry(core_id).or_default()[*state_index] = Some(time);
                }
            }
        }
        Ok(HardwareDelta { collector: self, core, detail, sleep_by_core, package_watts })
    }

    fn convert_reference_ticks(&self, reference_ticks: u64) -> Nanos {
        Nanos(reference_ticks).scale_by_ratio(Nanos(1_000_000_000), Nanos(self.reference_hz))
    }
}

/// Computes the mean power from the joules in `energy`; `None` unless they cover the whole interval.
fn compute_watts(energy: &Counts) -> Option<f64> {
    let total = energy.total(0);
    let joules = total.value?;
    (total.coverage > 0.99 && joules > 0.0).then(|| joules * 1e9 / energy.elapsed().0 as f64)
}

impl HardwareDelta<'_> {
    /// Adds the counters of `cpu` to `usage`. If they distinguish user and kernel mode, they split its busy time.
    /// Otherwise its busy time splits the cycles.
    pub fn complete_usage(&self, cpu: u32, machine: &Machine, usage: Usage) -> Usage {
        match self.compute_hardware(cpu, machine, &usage) {
            Some(hardware) if self.collector.has_modes() => hardware.split(usage),
            Some(hardware) => {
                let user_cycles = scale_count(hardware.cycles, usage.user.unwrap_or_default().0, usage.busy.0);
                Usage { hardware: Some(Hardware { user_cycles, ..hardware }), ..usage }
            }
            None => usage,
        }
    }

    fn compute_hardware(&self, cpu: u32, machine: &Machine, usage: &Usage) -> Option<Hardware> {
        let counts = self.core.as_ref()?;
        // In the order of `get_default_events`. Without modes, `user` has all cycles. Reference cycles may be absent.
        let mut cpu_counts = (0..counts.events().len()).map(|event| counts.on_cpu(event, cpu));
        let user = cpu_counts.next()?;
        let kernel = if self.collector.has_modes() { cpu_counts.next() } else { None };
        let instructions = cpu_counts.next()?;
        let reference = cpu_counts.next();

        let cycles = user.steps? + kernel.map_or(Some(0), |kernel| kernel.steps)?;
        let shares = match &self.detail {
            Some((Detail::TopDown, counts)) => {
                top_down::compute_shares(&self.collector.top_down_metrics, |event| counts.on_cpu(event, cpu).value)
            }
            _ => None,
        };
        let hardware = Hardware {
            // Not the interval's length: CPUs are read one after another, and reopened ones start late.
            span: Some(Nanos((user.running.0 as f64 / user.coverage) as u64)).filter(|span| *span > Nanos::ZERO)?,
            cycles,
            user_cycles: user.steps?,
            instructions: instructions.steps,
            coverage: user.coverage.min(kernel.unwrap_or(user).coverage),
            top_down: shares.map(|shares| shares.map(|share| share * cycles as f64)),
            sleep: machine
                .topology
                .places
                .get(&cpu)
                .and_then(|location| self.sleep_by_core.get(&location.core?))
                .copied(),
            ..Hardware::default()
        };
        // Some hypervisors expose a reference counter that stays at zero while cycles advance.
        let reference_ticks = reference.and_then(|count| count.steps).filter(|ticks| *ticks > 0 || cycles == 0);
        let reference_time = reference_ticks.map(|ticks| self.collector.convert_reference_ticks(ticks));
        Some(hardware.with_unhalted_time(usage, reference_time, self.collector.in_idle))
    }
}
