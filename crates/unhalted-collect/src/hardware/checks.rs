//! The checks of `doctor` on hardware counters and resource limits.

use super::{check_unhalted_cycles, detect_idle_polling};
use crate::counting::self_test;
use crate::events::pmu::Pmu;
use crate::events::{Class, explain_missing_pmu};
use crate::{Catalog, Root};
use rustix::process::{Resource, getrlimit};
use unhalted_model::Unavailable;

/// The result of one check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// A short, stable name.
    pub name: String,
    /// A description of what was found, or the reason that it does not work.
    pub outcome: Result<String, Unavailable>,
}

impl Check {
    fn new(name: &str, outcome: Result<String, Unavailable>) -> Self {
        Self { name: name.into(), outcome }
    }
}

/// Checks the PMUs under `root`, and the settings and limits that affect them. A live root also runs the self-tests.
pub fn check_counters(root: &Root) -> Vec<Check> {
    let catalog = Catalog::new(root);
    let mut checks = Vec::new();
    if !catalog.has_core_pmu() {
        checks.push(Check::new("pmu", Err(explain_missing_pmu().with_cure(get_missing_pmu_hint(root)))));
    }
    let mut can_count = root.is_live() && catalog.has_core_pmu();
    for pmu in catalog.get_core_pmus() {
        let cpus = pmu.cpus.as_ref().map(|cpus| format!(" on CPUs {cpus}")).unwrap_or_default();
        let model = pmu.read_file("caps/pmu_name").map(|name| format!(" ({name})")).unwrap_or_default();
        checks.push(Check::new("pmu", Ok(format!("{}{model}{cpus}", pmu.name))));
        if root.is_live() {
            can_count &= run_self_tests(&catalog, pmu, &mut checks);
        }
        if pmu.has_file("allow_tsx_force_abort") {
            let effect = match pmu.read_file("allow_tsx_force_abort").as_deref() {
                Some("0") => "0: counter 3 is withheld, so that TSX transactions work",
                _ => "1: while counter 3 is in use, TSX transactions abort",
            };
            checks.push(Check::new("tsx-force-abort", Ok(effect.into())));
        }
    }
    if catalog.has_core_pmu() {
        let reason = "this processor has no table, so most metrics, presets and vendor events are unsupported";
        let hint = "name perf's JSON files in UNHALTED_EVENT_PATH to use the vendor's events";
        let outcome = catalog.cpu_model().map(String::from).ok_or(Unavailable::from_reason(reason).with_cure(hint));
        checks.push(Check::new("event-table", outcome));
    }
    if can_count {
        let description = match detect_idle_polling(root) {
            Some(cause) => format!("can be counted; with {cause}, an idle CPU can be unhalted"),
            None => "can be counted".into(),
        };
        checks.push(Check::new("cycles-per-cpu", check_unhalted_cycles(root).map(|()| description)));
    }
    let other_pmus = catalog.get_pmus().iter().filter(|pmu| pmu.class != Class::Core);
    let mut families: Vec<_> = other_pmus.map(Pmu::get_family).collect();
    families.dedup();
    if !families.is_empty() {
        checks.push(Check::new("other-pmus", Ok(families.join(", "))));
    }
    check_settings(root, &mut checks);
    checks
}

fn get_missing_pmu_hint(root: &Root) -> String {
    const GUEST_HINT: &str = "in a virtual machine, turn on its virtual PMU or choose a type that has one";
    const HOST_HINT: &str = "enable performance counters in the firmware's settings, or use a kernel that supports \
                             this processor's PMU; `dmesg | grep -i 'perf\\|pmu'` says why it found none";
    match root.read_machine().ok().and_then(|machine| machine.identity.is_guest) {
        Some(true) => GUEST_HINT.into(),
        Some(false) => HOST_HINT.into(),
        None => format!("{GUEST_HINT}; on bare metal, {HOST_HINT}"),
    }
}

/// Appends the results of the self-tests of `pmu` to `checks`. Returns whether it counts correctly.
fn run_self_tests(catalog: &Catalog, pmu: &Pmu, checks: &mut Vec<Check>) -> bool {
    if let Err(reason) = self_test::check_known_loop(catalog, pmu) {
        checks.push(Check::new("counting", Err(reason)));
        return false;
    }
    let counter_count = self_test::count_usable_counters(catalog, pmu);
    checks.push(Check::new("counting", Ok(format!("{counter_count} usable counters"))));
    let outcome = match self_test::test_overflow_delivery(catalog, pmu) {
        Some(true) => Ok("overflow interrupts arrive".into()),
        Some(false) => Err(Unavailable::from_reason("the counters count, but no overflow interrupt arrives")),
        None => return true,
    };
    checks.push(Check::new("sampling", outcome));
    true
}

/// Appends the sysctls and resource limits that affect perf events to `checks`.
fn check_settings(root: &Root, checks: &mut Vec<Check>) {
    let mut report = |name: &str, description: String| checks.push(Check::new(name, Ok(description)));
    match root.read_parsed::<u8>("proc/sys/kernel/nmi_watchdog") {
        Some(0) => report("nmi-watchdog", "off".into()),
        Some(_) => report("nmi-watchdog", "on: it holds a counter, and groups that no longer fit are split".into()),
        None => {}
    }
    if let Some(level) = root.read_parsed::<i32>("proc/sys/kernel/perf_event_paranoid") {
        let allowed = match level {
            ..=0 => "count on every CPU",
            1 => "count their own tasks",
            2 => "count their own tasks in user mode",
            _ => "use no perf events on Debian and Ubuntu; other kernels treat it as 2",
        };
        report("paranoid", format!("{level}: ordinary users may {allowed}"));
    }
    if root.is_live() {
        let format_limit = |limit: Option<u64>| limit.map_or("unlimited".into(), |limit| limit.to_string());
        let max_files = format_limit(getrlimit(Resource::Nofile).maximum);
        report("open-files", format!("up to {max_files}; an event takes one on each CPU"));
        let allowance = match root.read_parsed::<u64>("proc/sys/kernel/perf_event_mlock_kb") {
            Some(kib) => format!("{kib} KiB a CPU for rings, plus "),
            None => String::new(),
        };
        let max_kib = format_limit(getrlimit(Resource::Memlock).current.map(|bytes| bytes / 1_024));
        report("locked-memory", format!("{allowance}{max_kib} KiB; rings shrink to fit"));
    }
}
