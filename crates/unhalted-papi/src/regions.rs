//! The high-level interface: named regions, configured by environment variables and reported at exit.

use crate::call::{print_message, read_c_string, run_for_status};
use crate::codes::Code;
use crate::components::Component;
use crate::events::check_countable;
use crate::status::{EMISC, ENOEVNT, Result, fail};
use crate::{library, options, region_report, threads};
use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::SystemTime;
use unhalted::Regions;
use unhalted_sys::owner::Process;

/// Each entry stands for the first of its events that can be counted.
const DEFAULT_EVENTS: [&[&str]; 5] = [
    &["perf::TASK-CLOCK"],
    &["PAPI_TOT_INS"],
    &["PAPI_TOT_CYC"],
    &["PAPI_FP_INS", "PAPI_VEC_SP", "PAPI_VEC_DP"],
    &["PAPI_FP_OPS", "PAPI_SP_OPS", "PAPI_DP_OPS"],
];

pub struct Session {
    pub regions: Regions,
    pub codes: Vec<Code>,
    pub output_directory: PathBuf,
    pub start_time: SystemTime,
    process: Process,
}

/// It holds `None` if nothing is to be counted.
static SESSION: OnceLock<Option<Session>> = OnceLock::new();

thread_local! {
    /// Whether this thread has begun a region since its last `PAPI_hl_stop`.
    static IS_COUNTING: Cell<bool> = const { Cell::new(false) };
}

fn find_countable(name: &str) -> Result<Code> {
    let code = Code::from_name(name)?;
    check_countable(code)?;
    Ok(code)
}

/// Returns the countable events of `list`, the value of `PAPI_EVENTS`, or the defaults if there is none.
fn select_events(list: &str) -> Vec<Code> {
    let mut codes = Vec::new();
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let code = match item.strip_suffix("=instant") {
            Some(_) => Err(format!("{item}: instantaneous values are not supported")),
            None => find_countable(item.trim_end_matches("=delta")).map_err(|failure| failure.0.message),
        };
        match code {
            Ok(code) if codes.contains(&code) => {}
            Ok(code) => codes.push(code),
            Err(message) => print_message(&format!("PAPI_EVENTS: not counting {message}")),
        }
    }
    if codes.is_empty() {
        codes.extend(DEFAULT_EVENTS.iter().filter_map(|names| names.iter().find_map(|name| find_countable(name).ok())));
    }
    codes
}

fn create_session() -> Option<Session> {
    library::init_library();
    threads::set_default_id_function();
    let list = std::env::var("PAPI_EVENTS").unwrap_or_default();
    if list == "NONE" {
        return None;
    }
    let codes = select_events(&list);
    let names: Vec<_> = codes.iter().map(|code| code.get_name()).collect();
    let modes = options::get_defaults(Component::PerfEvent).get_modes();
    let regions = Regions::with_modes(&names.join(","), modes)
        .inspect_err(|error| print_message(&format!("PAPI: regions are not counted: {error}")))
        .ok()?;
    let parent = PathBuf::from(std::env::var_os("PAPI_OUTPUT_DIRECTORY").unwrap_or_default());
    let relative_directory = parent.join("papi_hl_output");
    // The program can change its working directory before it exits.
    let output_directory = std::path::absolute(&relative_directory).unwrap_or(relative_directory);
    // SAFETY: the function takes no arguments. The C library runs it early if this library is unloaded.
    unsafe { libc::atexit(write_report_at_exit) };
    Some(Session { regions, codes, output_directory, start_time: SystemTime::now(), process: Process::current() })
}

extern "C" fn write_report_at_exit() {
    // A forked child has no regions of its own.
    if let Some(Some(session)) = SESSION.get()
        && session.process.is_current()
        && let Ok(Err(error)) = std::panic::catch_unwind(|| region_report::write_report(session))
    {
        print_message(&format!("PAPI: the regions were not saved: {error}"));
    }
}

/// Calls `action` with the regions and `name`, which must be null or a C string.
unsafe fn with_regions(
    session: Option<&Option<Session>>,
    name: *const c_char,
    action: impl FnOnce(&Regions, &str) -> unhalted::Result<()>,
) -> Result<()> {
    let Some(session) = session else { fail!(EMISC, "no region has begun") };
    // SAFETY: the caller guarantees that `name` is null or a C string.
    let name = unsafe { read_c_string(name, "name") }?;
    Ok(session.as_ref().map_or(Ok(()), |session| action(&session.regions, name))?)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_hl_region_begin(name: *const c_char) -> c_int {
    run_for_status(|| {
        // SAFETY: `name` is null or a C string.
        unsafe { with_regions(Some(SESSION.get_or_init(create_session)), name, Regions::begin) }?;
        IS_COUNTING.set(true);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_hl_read(name: *const c_char) -> c_int {
    // SAFETY: `name` is null or a C string.
    run_for_status(|| unsafe { with_regions(SESSION.get(), name, Regions::add_checkpoint) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_hl_region_end(name: *const c_char) -> c_int {
    // SAFETY: `name` is null or a C string.
    run_for_status(|| unsafe { with_regions(SESSION.get(), name, Regions::end) })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_hl_stop() -> c_int {
    run_for_status(|| {
        if !IS_COUNTING.get() {
            fail!(ENOEVNT, "this thread is not counting regions");
        }
        if let Some(Some(session)) = SESSION.get() {
            session.regions.stop_counting()?;
        }
        IS_COUNTING.set(false);
        Ok(())
    })
}
