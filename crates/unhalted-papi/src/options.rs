//! The options of event sets, their defaults, and the calls that get and set them.

use crate::call::{
    DebugOption, get_debug_option, lock, require_pointer, run_for_status, run_for_value, set_debug_option,
};
use crate::components::{COMPONENT_COUNT, Component, ComponentInfo};
use crate::handles::with_set;
use crate::hardware::{HARDWARE_INFO, HardwareInfo, get_max_mhz};
use crate::library::{VERSION, require_init};
use crate::process::{EXECUTABLE_INFO, ExecutableInfo};
use crate::set::MAX_EVENTS;
use crate::status::{ECMP, EINVAL, ENOSUPP, Failure, OK, Result, fail};
use std::ffi::{c_int, c_uint, c_ulong};
use std::sync::Mutex;
use unhalted::{Modes, Settings, Target};

pub const DOMAIN_USER: c_int = 0x1;
pub const DOMAIN_KERNEL: c_int = 0x2;
const DOMAIN_ALL: c_int = 0xf;
pub const GRANULARITY_THREAD: c_int = 0x1;
pub const GRANULARITY_CPU: c_int = 0x8;

const DETACH: c_int = 1;
const DEBUG: c_int = 2;
const MULTIPLEX: c_int = 3;
const DEFDOM: c_int = 4;
const DOMAIN: c_int = 5;
const DEFGRN: c_int = 6;
const GRANUL: c_int = 7;
const MAX_MPX_CTRS: c_int = 11;
const CLOCKRATE: c_int = 14;
const MAX_HWCTRS: c_int = 15;
const HWINFO: c_int = 16;
const EXEINFO: c_int = 17;
const MAX_CPUS: c_int = 18;
const ATTACH: c_int = 19;
const LIB_VERSION: c_int = 21;
const COMPONENTINFO: c_int = 22;
const CPU_ATTACH: c_int = 27;
const INHERIT: c_int = 28;
const LAST_OPTION: c_int = 29;

#[derive(Clone, Copy)]
pub struct SetOptions {
    domain: c_int,
    /// With `PAPI_GRN_SYS`, the CPU to count unless another is attached: the one that the option was set on.
    granularity_cpu: Option<u32>,
    pub attached_cpu: Option<u32>,
    pub tid: Option<u32>,
    pub is_inherited: bool,
    pub is_multiplexed: bool,
}

const INITIAL_OPTIONS: SetOptions = SetOptions {
    domain: DOMAIN_USER,
    granularity_cpu: None,
    attached_cpu: None,
    tid: None,
    is_inherited: false,
    is_multiplexed: false,
};

static DEFAULTS: Mutex<[SetOptions; COMPONENT_COUNT]> = Mutex::new([INITIAL_OPTIONS; COMPONENT_COUNT]);

pub fn get_defaults(component: Component) -> SetOptions {
    lock(&DEFAULTS)[component as usize]
}

pub fn reset_defaults() {
    lock(&DEFAULTS).fill(INITIAL_OPTIONS);
}

impl Default for SetOptions {
    fn default() -> Self {
        INITIAL_OPTIONS
    }
}

fn get_own_tid() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

impl SetOptions {
    pub fn get_modes(&self) -> Modes {
        match self.domain & (DOMAIN_USER | DOMAIN_KERNEL) {
            DOMAIN_USER => Modes::User,
            DOMAIN_KERNEL => Modes::Kernel,
            _ => Modes::Both,
        }
    }

    /// Returns whether the set counts something other than the thread that starts it.
    pub fn is_attached(&self) -> bool {
        self.tid.or(self.attached_cpu).or(self.granularity_cpu).is_some()
    }

    pub fn get_target_and_settings(&self) -> (Target, Settings) {
        let target = match (self.attached_cpu.or(self.granularity_cpu), self.tid) {
            (Some(cpu), _) => Target::Cpus([cpu].into_iter().collect()),
            (None, None) if !self.is_inherited => Target::Thread,
            (None, tid) => {
                Target::Threads { tids: vec![tid.unwrap_or_else(get_own_tid)], with_descendants: self.is_inherited }
            }
        };
        (target, Settings { modes: self.get_modes(), ..Settings::default() })
    }

    /// Refuses the combinations with which PAPI counts one thread only while it is on one CPU. It is checked at the
    /// start, since the options can be set in any order.
    pub fn check_scope(&self) -> Result<()> {
        let has_cpu = self.attached_cpu.or(self.granularity_cpu).is_some();
        if has_cpu && (self.granularity_cpu.is_none() || self.tid.is_some()) {
            fail!(ENOSUPP, "a thread cannot be counted on one CPU alone; set PAPI_GRN_SYS to count the whole CPU");
        }
        Ok(())
    }

    fn set_domain(&mut self, domain: c_int) -> Result<()> {
        if domain & !DOMAIN_ALL != 0 || domain & (DOMAIN_USER | DOMAIN_KERNEL) == 0 {
            fail!(EINVAL, "domain is {domain:#x}, but must include PAPI_DOM_USER or PAPI_DOM_KERNEL");
        }
        self.domain = domain;
        Ok(())
    }

    fn get_granularity(&self) -> c_int {
        if self.granularity_cpu.is_some() { GRANULARITY_CPU } else { GRANULARITY_THREAD }
    }

    fn set_granularity(&mut self, granularity: c_int) -> Result<()> {
        self.granularity_cpu = match granularity {
            GRANULARITY_THREAD => None,
            GRANULARITY_CPU => Some(rustix::thread::sched_getcpu() as u32),
            _ => fail!(EINVAL, "granularity is {granularity:#x}, but must be PAPI_GRN_THR or PAPI_GRN_SYS"),
        };
        Ok(())
    }

    fn attach(&mut self, tid: c_ulong) -> Result<()> {
        if self.tid.or(self.attached_cpu).is_some() {
            fail!(EINVAL, "the event set is already attached");
        }
        let tid = if tid == 0 { get_own_tid().into() } else { tid };
        // SAFETY: the call takes no pointer. It needs no privilege, so it fails only if the thread does not exist.
        if !i32::try_from(tid).is_ok_and(|tid| unsafe { libc::sched_getscheduler(tid) } >= 0) {
            return Err(Failure::from_os_error(libc::ESRCH, format_args!("there is no thread {tid}")));
        }
        self.tid = Some(tid as u32);
        Ok(())
    }

    fn attach_to_cpu(&mut self, cpu: c_uint) -> Result<()> {
        if self.tid.is_some() || self.is_inherited {
            fail!(EINVAL, "the event set is attached to a thread, or inherited");
        }
        self.attached_cpu = Some(cpu);
        Ok(())
    }

    fn detach(&mut self) -> Result<()> {
        if self.tid.take().is_none() {
            fail!(EINVAL, "the event set is not attached to a thread");
        }
        Ok(())
    }

    fn enable_multiplexing(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_multiplexed, true) {
            fail!(EINVAL, "the event set is already multiplexed");
        }
        Ok(())
    }
}

/// `PAPI_domain_option_t` and `PAPI_granularity_option_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct ComponentOption {
    component: c_int,
    handle: c_int,
    value: c_int,
}

/// The options that consist of a set and a value.
#[repr(C)]
#[derive(Clone, Copy)]
struct SetOption<T> {
    handle: c_int,
    value: T,
}

/// The members of `PAPI_option_t` that are used.
#[repr(C)]
pub union OptionValue {
    debug: DebugOption,
    scoped: ComponentOption,
    attach: SetOption<c_ulong>,
    cpu: SetOption<c_uint>,
    inherit: SetOption<c_int>,
    /// The time slice and the flags.
    multiplex: SetOption<[c_int; 2]>,
    hardware: *const HardwareInfo,
    executable: *const ExecutableInfo,
    component: *const ComponentInfo,
}

fn change_set(handle: c_int, change: impl FnOnce(&mut SetOptions) -> Result<()>) -> Result<()> {
    with_set(handle, |set| set.change_options(change))
}

fn change_defaults(component: c_int, change: impl FnOnce(&mut SetOptions) -> Result<()>) -> Result<()> {
    require_init()?;
    let component = Component::from_index(component)?;
    change(&mut lock(&DEFAULTS)[component as usize])
}

fn get_set_options(handle: c_int) -> Result<SetOptions> {
    with_set(handle, |set| Ok(*set.get_options()))
}

fn refuse_option(option: c_int) -> Failure {
    let status = if (DETACH..=LAST_OPTION).contains(&option) { ECMP } else { EINVAL };
    Failure::new(status, format_args!("option {option} is not supported"))
}

/// `value` must have the member that `option` selects.
unsafe fn set_option(option: c_int, value: &OptionValue) -> Result<()> {
    // SAFETY: each arm reads only the member of its option.
    unsafe {
        match option {
            DEBUG => set_debug_option(value.debug),
            DEFDOM => change_defaults(value.scoped.component, |options| options.set_domain(value.scoped.value)),
            DEFGRN => change_defaults(value.scoped.component, |options| options.set_granularity(value.scoped.value)),
            DOMAIN => change_set(value.scoped.handle, |options| options.set_domain(value.scoped.value)),
            GRANUL => change_set(value.scoped.handle, |options| options.set_granularity(value.scoped.value)),
            ATTACH => change_set(value.attach.handle, |options| options.attach(value.attach.value)),
            DETACH => change_set(value.attach.handle, SetOptions::detach),
            CPU_ATTACH => change_set(value.cpu.handle, |options| options.attach_to_cpu(value.cpu.value)),
            // The kernel multiplexes, with its own time slice.
            MULTIPLEX => change_set(value.multiplex.handle, SetOptions::enable_multiplexing),
            INHERIT => change_set(value.inherit.handle, |options| {
                options.is_inherited = value.inherit.value != 0;
                Ok(())
            }),
            _ => Err(refuse_option(option)),
        }
    }
}

/// Stores an option in `value`. If it belongs to a set, `value` must have that member's handle.
unsafe fn store_option(option: c_int, value: &mut OptionValue, component: Component) -> Result<c_int> {
    // SAFETY: each arm reads only the handle of its option's member.
    unsafe {
        match option {
            DEBUG => value.debug = get_debug_option(),
            HWINFO => value.hardware = &*HARDWARE_INFO,
            EXEINFO => value.executable = &*EXECUTABLE_INFO,
            COMPONENTINFO => value.component = component.get_info(),
            DOMAIN => value.scoped.value = get_set_options(value.scoped.handle)?.domain,
            GRANUL => value.scoped.value = get_set_options(value.scoped.handle)?.get_granularity(),
            INHERIT => value.inherit.value = get_set_options(value.inherit.handle)?.is_inherited.into(),
            ATTACH | DETACH => {
                let tid = get_set_options(value.attach.handle)?.tid;
                value.attach.value = tid.unwrap_or(0).into();
                return Ok((tid.is_some() == (option == ATTACH)).into());
            }
            CPU_ATTACH => {
                let cpu = get_set_options(value.cpu.handle)?.attached_cpu;
                value.cpu.value = cpu.unwrap_or(0);
                return Ok(cpu.is_some().into());
            }
            MULTIPLEX => {
                value.multiplex.value = [0; 2];
                return Ok(get_set_options(value.multiplex.handle)?.is_multiplexed.into());
            }
            _ => return Err(refuse_option(option)),
        }
    }
    Ok(OK)
}

/// As [`store_option`], and also for the options that are only a number.
unsafe fn get_option(option: c_int, value: Option<&mut OptionValue>, component: c_int) -> Result<c_int> {
    if !matches!(option, DEBUG | LIB_VERSION) {
        require_init()?;
    }
    let component = Component::from_index(component)?;
    Ok(match option {
        LIB_VERSION => VERSION,
        DEFDOM => get_defaults(component).domain,
        DEFGRN => get_defaults(component).get_granularity(),
        MAX_HWCTRS => component.get_info().counter_count,
        MAX_MPX_CTRS => MAX_EVENTS as c_int,
        MAX_CPUS => HARDWARE_INFO.cpu_count,
        CLOCKRATE => get_max_mhz(),
        // SAFETY: the caller guarantees the handle.
        _ => unsafe { store_option(option, require_pointer(value, "value")?, component) }?,
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_set_opt(option: c_int, value: Option<&OptionValue>) -> c_int {
    // SAFETY: `value` has the member that `option` selects.
    run_for_status(|| unsafe { set_option(option, require_pointer(value, "value")?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_get_opt(option: c_int, value: Option<&mut OptionValue>) -> c_int {
    // SAFETY: `value` has the handle, if `option` needs one.
    run_for_value(|| unsafe { get_option(option, value, 0) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_get_cmp_opt(option: c_int, value: Option<&mut OptionValue>, component: c_int) -> c_int {
    // SAFETY: `value` has the handle, if `option` needs one.
    run_for_value(|| unsafe { get_option(option, value, component) })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_domain(domain: c_int) -> c_int {
    run_for_status(|| change_defaults(0, |options| options.set_domain(domain)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_cmp_domain(domain: c_int, component: c_int) -> c_int {
    run_for_status(|| change_defaults(component, |options| options.set_domain(domain)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_granularity(granularity: c_int) -> c_int {
    run_for_status(|| change_defaults(0, |options| options.set_granularity(granularity)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_cmp_granularity(granularity: c_int, component: c_int) -> c_int {
    run_for_status(|| change_defaults(component, |options| options.set_granularity(granularity)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_attach(handle: c_int, tid: c_ulong) -> c_int {
    run_for_status(|| change_set(handle, |options| options.attach(tid)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_detach(handle: c_int) -> c_int {
    run_for_status(|| change_set(handle, SetOptions::detach))
}

/// The kernel multiplexes, so there is nothing to prepare.
#[unsafe(no_mangle)]
pub extern "C" fn PAPI_multiplex_init() -> c_int {
    run_for_status(require_init)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_multiplex(handle: c_int) -> c_int {
    run_for_status(|| change_set(handle, SetOptions::enable_multiplexing))
}

/// As in PAPI, the result is also 0 for a handle that is not a set.
#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_multiplex(handle: c_int) -> c_int {
    run_for_value(|| Ok(get_set_options(handle)?.is_multiplexed.into())).max(0)
}
