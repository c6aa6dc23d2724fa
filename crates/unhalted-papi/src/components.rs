//! PAPI's components. They only classify events here: one set can count events of both.

use crate::call::{read_c_string, run_for_pointer, run_for_status, run_for_value, to_c_array};
use crate::codes::{Code, get_catalog};
use crate::library::{is_initialized, require_init};
use crate::options::{DOMAIN_KERNEL, DOMAIN_USER, GRANULARITY_CPU, GRANULARITY_THREAD};
use crate::set::MAX_EVENTS;
use crate::status::{ECMP_DISABLED, ENOCMP, ENOINIT, Result, fail};
use std::ffi::{c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use unhalted_collect::DeltaReader;

pub const COMPONENT_COUNT: usize = 2;

/// The bit fields of `PAPI_component_info_t`.
const KERNEL_MULTIPLEX: u32 = 1 << 4;
const FAST_COUNTER_READ: u32 = 1 << 5;
const FAST_REAL_TIMER: u32 = 1 << 6;
const ATTACH: u32 = 1 << 8;
const CPU: u32 = 1 << 11;
const INHERIT: u32 = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Component {
    PerfEvent,
    Stealtime,
}

const COMPONENTS: [Component; COMPONENT_COUNT] = [Component::PerfEvent, Component::Stealtime];

static IS_DISABLED: [AtomicBool; COMPONENT_COUNT] = [const { AtomicBool::new(false) }; COMPONENT_COUNT];

/// `PAPI_component_info_t`.
#[repr(C)]
pub struct ComponentInfo {
    name: [u8; 128],
    short_name: [u8; 64],
    description: [u8; 128],
    version: [u8; 64],
    support_version: [u8; 64],
    kernel_version: [u8; 64],
    disabled_reason: [u8; 1_024],
    disabled_status: c_int,
    is_initialized: c_int,
    index: c_int,
    pub counter_count: c_int,
    multiplexed_counter_count: c_int,
    preset_count: c_int,
    native_count: c_int,
    default_domain: c_int,
    available_domains: c_int,
    default_granularity: c_int,
    available_granularities: c_int,
    interrupt_signal: c_int,
    component_type: c_int,
    /// Null pointers.
    pmu_names: [usize; 80],
    reserved: [c_int; 8],
    features: u32,
}

pub fn enable_all() {
    for is_disabled in &IS_DISABLED {
        is_disabled.store(false, Relaxed);
    }
}

impl Component {
    pub fn from_index(index: c_int) -> Result<Self> {
        match COMPONENTS.get(index as usize) {
            Some(component) => Ok(*component),
            None => fail!(ENOCMP, "there is no component {index}"),
        }
    }

    /// `name` must be null or a C string.
    unsafe fn from_name(name: *const c_char) -> Result<Self> {
        // SAFETY: the caller guarantees that.
        let name = unsafe { read_c_string(name, "name") }?;
        match COMPONENTS.into_iter().find(|component| component.get_name() == name) {
            Some(component) => Ok(component),
            None => fail!(ENOCMP, "there is no component {name:?}"),
        }
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::PerfEvent => "perf_event",
            Self::Stealtime => "stealtime",
        }
    }

    fn is_disabled(self) -> bool {
        IS_DISABLED[self as usize].load(Relaxed)
    }

    pub fn require_enabled(self) -> Result<()> {
        if self.is_disabled() {
            fail!(ECMP_DISABLED, "the program has disabled component {}", self.get_name());
        }
        Ok(())
    }

    fn disable(self) -> Result<()> {
        if is_initialized() {
            fail!(ENOINIT, "a component can be disabled only before PAPI_library_init");
        }
        IS_DISABLED[self as usize].store(true, Relaxed);
        Ok(())
    }

    pub fn get_info(self) -> &'static ComponentInfo {
        // By component, and by whether it is disabled.
        static INFO: [[OnceLock<ComponentInfo>; 2]; COMPONENT_COUNT] =
            [const { [const { OnceLock::new() }; 2] }; COMPONENT_COUNT];
        INFO[self as usize][usize::from(self.is_disabled())].get_or_init(|| self.create_info())
    }

    fn create_info(self) -> ComponentInfo {
        let is_own = |code: &Code| code.get_component() == self;
        let native_count = Code::list_natives().filter(is_own).count();
        let (short_name, description, counter_count) = match self {
            Self::PerfEvent => (
                "perf",
                "Hardware and software events, counted by unhalted",
                DeltaReader::count_counters(get_catalog()),
            ),
            Self::Stealtime => ("stealtime", "The time that the hypervisor took from each CPU", native_count),
        };
        ComponentInfo {
            name: to_c_array(self.get_name()),
            short_name: to_c_array(short_name),
            description: to_c_array(description),
            version: to_c_array(env!("CARGO_PKG_VERSION")),
            support_version: to_c_array(""),
            kernel_version: to_c_array(&rustix::system::uname().release().to_string_lossy()),
            disabled_reason: to_c_array(if self.is_disabled() { "The program has disabled it" } else { "" }),
            disabled_status: if self.is_disabled() { ECMP_DISABLED } else { 0 },
            is_initialized: (!self.is_disabled()).into(),
            index: self as c_int,
            counter_count: counter_count as c_int,
            multiplexed_counter_count: MAX_EVENTS as c_int,
            preset_count: Code::list_presets().filter(is_own).filter(|code| code.is_available_preset()).count()
                as c_int,
            native_count: native_count as c_int,
            default_domain: DOMAIN_USER,
            available_domains: DOMAIN_USER | DOMAIN_KERNEL,
            default_granularity: GRANULARITY_THREAD,
            available_granularities: GRANULARITY_THREAD | GRANULARITY_CPU,
            interrupt_signal: 0,
            component_type: 0,
            pmu_names: [0; 80],
            reserved: [0; 8],
            features: KERNEL_MULTIPLEX | FAST_COUNTER_READ | FAST_REAL_TIMER | ATTACH | CPU | INHERIT,
        }
    }
}

fn get_component_info(index: c_int) -> Result<&'static ComponentInfo> {
    require_init()?;
    Ok(Component::from_index(index)?.get_info())
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_components() -> c_int {
    COMPONENT_COUNT as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_component_info(index: c_int) -> Option<&'static ComponentInfo> {
    run_for_pointer(|| get_component_info(index))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_cmp_hwctrs(index: c_int) -> c_int {
    run_for_value(|| Ok(get_component_info(index)?.counter_count))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_hwctrs() -> c_int {
    run_for_value(|| Ok(get_component_info(0)?.counter_count))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_get_component_index(name: *const c_char) -> c_int {
    // SAFETY: `name` is null or a C string.
    run_for_value(|| Ok(unsafe { Component::from_name(name) }? as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_disable_component(index: c_int) -> c_int {
    run_for_status(|| Component::from_index(index)?.disable())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_disable_component_by_name(name: *const c_char) -> c_int {
    // SAFETY: `name` is null or a C string.
    run_for_status(|| unsafe { Component::from_name(name) }?.disable())
}
