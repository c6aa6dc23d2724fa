//! Counting on simulated processors. In a simulated second there are 4e9 cycles and 8e9 instructions.

use super::counts::{CounterReading, sum_deltas};
use super::fake_kernel::{EventKind, FakeKernel, FakePmu, MSR_TYPE, with_kernel};
use super::perf::{PerfCounters, PerfTargets};
use super::sampler::Sampler;
use crate::clock::read_monotonic_clock;
use crate::events::builtin::{CACHE, HARDWARE, REF_CYCLES};
use crate::hardware::{HardwareCollector, get_default_events};
use crate::{Catalog, Detail, EventSet, Options, Root, Settings, Target};
use unhalted_format::Series;
use unhalted_model::{CpuSet, Machine, Nanos, TimeRange, Usage};
use unhalted_sys::perf::Scope;
use unhalted_testkit::{FakeRoot, assert_within};

const DURATION_NS: u64 = 120_000_000;
const CYCLE_COUNT: f64 = 4.0 * DURATION_NS as f64;
const PERFORMANCE_CORE: &[EventKind] =
    &[EventKind::Instructions, EventKind::Cycles, EventKind::ReferenceCycles, EventKind::Slots];

struct Simulation {
    _files: FakeRoot,
    root: Root,
}

impl Simulation {
    fn start(files: FakeRoot, pmus: Vec<FakePmu>, has_extended_types: bool) -> Self {
        with_kernel(|kernel| {
            *kernel = FakeKernel::default();
            kernel.pmus = pmus;
            kernel.has_watchdog = true;
            kernel.has_extended_types = has_extended_types;
        });
        Self { root: Root::assume_live(files.path()), _files: files }
    }

    fn start_sapphire_rapids() -> Self {
        let pmu = FakePmu {
            pmu_type: 4,
            cpus: 0..4,
            general_counters: 8,
            fixed_events: PERFORMANCE_CORE,
            missing_events: &[],
        };
        let files = FakeRoot::sapphire_rapids();
        files.add_pmu("msr", MSR_TYPE, &[("format/event", "config:0-63"), ("events/mperf", "event=0x02")]);
        Self::start(files, vec![pmu], true)
    }

    /// Its efficiency cores, CPUs 4 to 7, cannot count `L1-dcache-load-misses`.
    fn start_alder_lake() -> Self {
        let core = FakePmu {
            pmu_type: 4,
            cpus: 0..4,
            general_counters: 8,
            fixed_events: PERFORMANCE_CORE,
            missing_events: &[],
        };
        let fixed_events = &PERFORMANCE_CORE[..3];
        let missing_events = &[(CACHE, 0x10000)];
        let atom = FakePmu { pmu_type: 10, cpus: 4..8, general_counters: 6, fixed_events, missing_events };
        Self::start(FakeRoot::hybrid_intel(), vec![core, atom], true)
    }

    fn start_zen_4() -> Self {
        let missing_events = &[(HARDWARE, REF_CYCLES)];
        let pmu = FakePmu { pmu_type: 4, cpus: 0..4, general_counters: 6, fixed_events: &[], missing_events };
        Self::start(FakeRoot::zen(0x19, 0x11), vec![pmu], true)
    }

    fn start_big_little(kernel_release: &str, has_extended_types: bool) -> Self {
        let fixed_events = &[EventKind::Cycles];
        let missing_events = &[(HARDWARE, REF_CYCLES)];
        let create_pmu = |pmu_type, cpus| FakePmu { pmu_type, cpus, general_counters: 6, fixed_events, missing_events };
        let files = FakeRoot::big_little();
        files.write("proc/sys/kernel/osrelease", kernel_release);
        Self::start(files, vec![create_pmu(7, 0..4), create_pmu(8, 4..8)], has_extended_types)
    }

    fn start_set(&self, target: Target, names: &str) -> EventSet {
        let mut set = EventSet::with_settings(target, Settings { root: self.root.clone(), ..Settings::default() });
        set.add(names).and_then(|()| set.start()).unwrap();
        set
    }

    /// Starts the live view's counters.
    fn start_collector(&self) -> (HardwareCollector, Machine) {
        let options = Options { root: self.root.clone(), ..Options::default() };
        let machine = self.root.read_machine().unwrap();
        (HardwareCollector::open(&options).unwrap(), machine)
    }

    /// Records `names` while the task runs on `cpus`. Returns each series's event, CPU, count and coverage.
    fn record(&self, target: Target, names: &str, cpus: &[u32]) -> Vec<(u32, Option<u32>, u64, u8)> {
        let catalog = Catalog::new(&self.root);
        let start = read_monotonic_clock();
        let events = catalog.parse(names).unwrap();
        let mut sampler = Sampler::start(&catalog, target, events, Nanos::from_millis(1), None).unwrap();
        run_task(cpus);
        sampler.drain_samples(None).unwrap();
        let time = TimeRange::new(start, read_monotonic_clock());
        let describe = |series: &Series| {
            // The increments before and after the run are gaps.
            let (_, increment) = series.iter_increments(time).max_by_key(|(_, increment)| increment.coverage).unwrap();
            (series.counter, series.cpu, increment.count, increment.coverage)
        };
        sampler.take_series(time).iter().map(describe).collect()
    }
}

/// Runs the task for `DURATION_NS`, in equal parts on each of `cpus`.
fn run_task(cpus: &[u32]) {
    with_kernel(|kernel| {
        for cpu in cpus {
            kernel.task_cpu = *cpu;
            kernel.advance(DURATION_NS / cpus.len() as u64);
        }
    });
}

/// Returns each event's count as a multiple of the true cycles, and its coverage.
fn read_totals(set: &mut EventSet) -> Vec<(Option<f64>, f64)> {
    let counts = set.read().unwrap();
    let totals = (0..counts.events().len()).map(|event| counts.total(event));
    totals.map(|total| (total.value.map(|value| value / CYCLE_COUNT), total.coverage)).collect()
}

#[test]
fn default_events_leave_free_counters() {
    let starts = [Simulation::start_sapphire_rapids, Simulation::start_alder_lake, Simulation::start_zen_4];
    let groups =
        ["{cycles,instructions,ref-cycles}", "{cycles,instructions,ref-cycles}", "{cycles,instructions,branches}"];
    for (start, group) in starts.into_iter().zip(groups) {
        let simulation = start();
        let _collector = simulation.start_collector();
        let mut other_tool = simulation.start_set(Target::Thread, group);
        run_task(&[0]);
        assert_eq!(other_tool.notes(), [""; 0]);
        assert_eq!(read_totals(&mut other_tool), [(Some(1.0), 1.0), (Some(2.0), 1.0), (Some(1.0), 1.0)]);
    }
}

#[test]
fn mode_split_depends_on_counter_count() {
    let get_names = |simulation: Simulation| {
        let events = get_default_events(&Catalog::new(&simulation.root)).unwrap();
        events.iter().map(|event| event.name()).collect::<Vec<_>>().join(",")
    };
    assert_eq!(get_names(Simulation::start_sapphire_rapids()), "cycles:u,cycles:k,instructions,ref-cycles");
    assert_eq!(get_names(Simulation::start_alder_lake()), "cycles:u,cycles:k,instructions");
    assert_eq!(get_names(Simulation::start_zen_4()), "cycles,instructions,ref-cycles");
}

#[test]
fn cpu_wide_group_starves_task_group() {
    let simulation = Simulation::start_sapphire_rapids();
    let mut task_set = simulation.start_set(Target::Thread, "{cycles,ref-cycles}");
    let _cpu_set = simulation.start_set(Target::AllCpus, "ref-cycles");
    task_set.reset().unwrap();
    run_task(&[0]);
    assert_eq!(read_totals(&mut task_set), [(None, 0.0); 2]);
}

#[test]
fn oversized_group_is_split() {
    let simulation = Simulation::start_zen_4();
    let mut set = simulation.start_set(Target::Thread, "{r1,r2,r3,r4,r5,r6}");
    run_task(&[0]);
    assert!(set.notes()[0].contains("was split"));
    assert_eq!(read_totals(&mut set), [(Some(1.0), 0.5); 6]);
}

#[test]
fn top_down_multiplexes_with_default_events() {
    let simulation = Simulation::start_zen_4();
    let (mut collector, machine) = simulation.start_collector();
    assert_eq!(simulation.start_set(Target::AllCpus, "{r1,r2,r3,r4}").notes(), [""; 0]);
    collector.set_detail(Some(Detail::TopDown));
    collector.read_delta(&machine).unwrap();
    run_task(&[0]);
    let span = Nanos(DURATION_NS);
    let usage = Usage::new(span, None, span, None).with_user(Some(Nanos(DURATION_NS / 4)));
    let hardware = collector.read_delta(&machine).unwrap().complete_usage(0, &machine, usage).hardware.unwrap();
    assert!(hardware.top_down.is_some() && hardware.coverage < 1.0);
    assert_eq!(
        (hardware.cycles as f64, hardware.ipc(), hardware.user_part(span)),
        (CYCLE_COUNT, Some(2.0), Nanos(DURATION_NS / 4))
    );
}

#[test]
fn collector_reports_ipc_on_each_pmu() {
    for start in [Simulation::start_sapphire_rapids, Simulation::start_alder_lake, Simulation::start_zen_4] {
        let simulation = start();
        let (mut collector, machine) = simulation.start_collector();
        collector.read_delta(&machine).unwrap();
        run_task(&[0]);
        let usage = Usage::new(Nanos(DURATION_NS), None, Nanos(DURATION_NS), None);
        let hardware = collector.read_delta(&machine).unwrap().complete_usage(0, &machine, usage).hardware.unwrap();
        assert_eq!((hardware.cycles as f64, hardware.ipc()), (CYCLE_COUNT, Some(2.0)));
    }
}

#[test]
fn top_down_events_get_slots_leader() {
    let simulation = Simulation::start_sapphire_rapids();
    for names in ["topdown-retiring,topdown-fe-bound", "topdown-retiring,cycles,slots", "{cycles,topdown-be-bound}"] {
        let mut set = simulation.start_set(Target::Thread, names);
        run_task(&[0]);
        assert!(read_totals(&mut set).iter().all(|total| *total == (Some(1.0), 1.0)), "{names}");
    }
}

#[test]
fn task_clock_restores_lost_enabled_time() {
    let simulation = Simulation::start_alder_lake();
    let catalog = Catalog::new(&simulation.root);
    // Fourteen events are multiplexed on the eight general counters of a performance core.
    let mut events = catalog.parse("{r1,r2,r3,r4,r5},{r6,r7,r9,r10,r12},{r13,r14,r15,r16}").unwrap();
    let targets =
        PerfTargets { scopes: vec![Scope::FromExec(1)], isolated: CpuSet::default(), offline: CpuSet::default() };
    let mut counters = PerfCounters::open(&catalog, &mut events, &Vec::from_iter(0..14), &targets).unwrap();
    let mut before = Vec::new();
    let mut after = Vec::new();
    counters.read(0, &mut before).unwrap();
    run_task(&[0]);
    with_kernel(FakeKernel::exit_task_with_lost_time);
    counters.read(DURATION_NS, &mut after).unwrap();
    let deltas: Vec<CounterReading> = after.iter().zip(&before).map(|(after, before)| after.subtract(before)).collect();
    // Less would be mistaken for a set-user-ID program, whose events the kernel removes.
    assert!(deltas.iter().all(|delta| delta.enabled_ns == DURATION_NS / 2));
    let total = sum_deltas(&deltas.into_iter().filter(|delta| delta.event == 0).collect::<Vec<_>>(), 1.0);
    assert!(total.coverage < 0.9);
    assert_within(0.1, total.value.unwrap(), CYCLE_COUNT);
}

#[test]
fn event_on_one_core_type_has_partial_coverage() {
    let simulation = Simulation::start_alder_lake();
    let mut set = simulation.start_set(Target::Thread, "L1-dcache-load-misses,cycles");
    run_task(&[0, 4, 4, 4]);
    assert_eq!(read_totals(&mut set), [(Some(0.25), 0.25), (Some(1.0), 1.0)]);
}

#[test]
fn sampler_records_gap_for_uncounted_event() {
    let simulation = Simulation::start_alder_lake();
    let on_cpus = simulation.record(Target::Cpus("0,4".parse().unwrap()), "L1-dcache-load-misses", &[0]);
    assert_eq!(on_cpus.iter().map(|series| (series.1, series.3)).collect::<Vec<_>>(), [(Some(4), 0), (Some(0), 100)]);
    assert_eq!(simulation.record(Target::Thread, "L1-dcache-load-misses", &[4]), [(0, None, 0, 0)]);
}

#[test]
fn sampler_scales_multiplexed_events() {
    let simulation = Simulation::start_alder_lake();
    let multiplexed = simulation.record(Target::Thread, "{r1,r2,r3,r4,r5},{r6,r7,r9,r10,r12}", &[0, 4]);
    assert!(multiplexed.len() == 10 && multiplexed.iter().all(|series| series.3 == 50), "{multiplexed:?}");
    assert_within(0.1, multiplexed[0].2 as f64, CYCLE_COUNT);
}

#[test]
fn big_little_counts_both_core_types() {
    for (kernel_release, has_extended_types) in [("6.1.0", false), ("6.6.0", true)] {
        let simulation = Simulation::start_big_little(kernel_release, has_extended_types);
        let mut set = simulation.start_set(Target::Thread, "{cycles,instructions}");
        run_task(&[0, 4]);
        assert_eq!(read_totals(&mut set), [(Some(1.0), 1.0), (Some(2.0), 1.0)], "{kernel_release}");
    }
}

#[test]
fn papi_preset_defaults_to_user_mode() {
    let simulation = Simulation::start_zen_4();
    let mut set = simulation.start_set(Target::Thread, "PAPI_TOT_CYC,PAPI_TOT_CYC:uk");
    run_task(&[0]);
    assert_eq!(read_totals(&mut set), [(Some(0.75), 1.0), (Some(1.0), 1.0)]);
}

#[test]
fn papi_preset_without_equivalent_is_unsupported() {
    let simulation = Simulation::start_zen_4();
    let mut set = simulation.start_set(Target::Thread, "PAPI_L3_TCM,PAPI_REF_CYC");
    run_task(&[0]);
    assert_eq!(read_totals(&mut set), [(None, 0.0); 2]);
    assert!(set.why_unsupported(0).unwrap().to_string().contains("cache-misses:u"));
}

#[test]
fn hybrid_events_can_be_split_by_pmu() {
    let simulation = Simulation::start_alder_lake();
    let events = Catalog::new(&simulation.root).parse("{cycles,instructions}").unwrap();
    let settings = Settings { root: simulation.root.clone(), ..Settings::default() };
    let mut set = EventSet::with_settings(Target::Thread, settings);
    set.add_parsed(events.into_iter().flat_map(crate::Event::split_by_pmu).collect()).unwrap();
    set.start().unwrap();
    run_task(&[0, 0, 0, 4]);
    let names: Vec<_> = set.events().iter().map(crate::Event::name).collect();
    assert_eq!(names, ["cycles [cpu_atom]", "cycles [cpu_core]", "instructions [cpu_atom]", "instructions [cpu_core]"]);
    assert_eq!(read_totals(&mut set), [(Some(0.25), 0.25), (Some(0.75), 0.75), (Some(0.5), 0.25), (Some(1.5), 0.75)]);
    // Each ratio uses the cycles of its own core type.
    let counts = set.read().unwrap();
    assert_eq!([2, 3].map(|event| counts.derived(event, None)), [Some((2.0, "insn per cycle")); 2]);
}

#[test]
fn events_can_be_restricted_to_a_core_type() {
    let simulation = Simulation::start_alder_lake();
    let catalog = Catalog::new(&simulation.root);
    let pmu = catalog.find_core_pmu(" Atom").unwrap();
    let mut events = catalog.parse("cycles,cs,cpu_core/cycles/").unwrap();
    for event in &mut events {
        event.restrict_to_core_pmu(&pmu);
    }
    let pmus: Vec<Vec<_>> =
        events.iter().map(|event| event.encodings().iter().map(crate::Encoding::pmu).collect()).collect();
    assert_eq!(pmus, [vec!["cpu_atom"], vec!["software"], vec![]]);
}

#[test]
fn cache_misses_are_a_percentage_of_their_loads() {
    let simulation = Simulation::start_sapphire_rapids();
    let mut set = simulation.start_set(Target::Thread, "{LLC-loads,LLC-load-misses},dTLB-load-misses");
    run_task(&[0]);
    let counts = set.read().unwrap();
    let percent = 100.0 * counts.total(1).value.unwrap() / counts.total(0).value.unwrap();
    assert_eq!(counts.derived(1, None), Some((percent, "% of all LL-cache accesses")));
    assert_eq!(counts.derived(2, None), None);
}

#[test]
fn delta_reader_pins_one_group_unless_multiplexed() {
    let simulation = Simulation::start_zen_4();
    let catalog = Catalog::new(&simulation.root);
    let open_reader = |event_count, is_multiplexed| {
        let settings = Settings { root: simulation.root.clone(), ..Settings::default() };
        let events = catalog.parse(&vec!["PAPI_TOT_CYC"; event_count].join(",")).unwrap();
        super::DeltaReader::open(Target::Thread, settings, events, is_multiplexed).unwrap()
    };
    // The watchdog has one of the six counters.
    assert_eq!(super::DeltaReader::count_counters(&catalog), 5);
    let reader = open_reader(5, false);
    let flags = reader.get_set().events()[0].encodings()[0].selector.flags;
    assert!(flags.pinned && !flags.exclude_kernel && reader.get_set().notes().is_empty());
    drop(reader);
    assert!(open_reader(6, false).get_set().notes()[0].contains("does not fit"));
    assert!(open_reader(6, true).get_set().notes().is_empty());
}

#[test]
fn delta_reader_counts_from_each_start_and_reset() {
    let simulation = Simulation::start_zen_4();
    for (event_count, is_multiplexed) in [(2, false), (10, true)] {
        let settings = Settings { root: simulation.root.clone(), ..Settings::default() };
        let events = Catalog::new(&simulation.root).parse(&vec!["cycles"; event_count].join(",")).unwrap();
        let mut reader = super::DeltaReader::open(Target::Thread, settings, events, is_multiplexed).unwrap();
        for _ in 0..2 {
            reader.start().unwrap();
            run_task(&[0]);
            assert_within(2.0, reader.read_and_reset().unwrap()[1].unwrap() as f64, CYCLE_COUNT);
            run_task(&[0]);
            assert_within(2.0, reader.stop().unwrap()[1].unwrap() as f64, CYCLE_COUNT);
            run_task(&[0]);
        }
    }
}
