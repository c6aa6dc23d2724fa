//! Lists the available events.

use crate::call::{Failure, Status, require_pointer, run_guarded, to_c_string};
use library::{Catalog, Root};
use std::ffi::{CString, c_char};
use std::sync::LazyLock;

/// The description of an event. None of the strings is null.
#[repr(C)]
pub struct EventInfo {
    pub name: *const c_char,
    /// The unit of its values, such as "ns"; empty for a plain count.
    pub unit: *const c_char,
    /// What the event counts. For an event of a set: the reason that it cannot be counted, or empty if it can.
    pub description: *const c_char,
}

/// A name, a unit and a description.
pub type EventStrings = [CString; 3];

static ALL_EVENTS: LazyLock<Vec<EventStrings>> = LazyLock::new(|| {
    let to_strings = |listing: library::Listing| {
        [&listing.name, &listing.integer_unit, &listing.description].map(|text| to_c_string(text))
    };
    Catalog::new(&Root::default()).list().into_iter().map(to_strings).collect()
});

pub fn write_event_info(events: &[EventStrings], index: usize, info: Option<&mut EventInfo>) -> Result<(), Failure> {
    let Some(strings) = events.get(index) else {
        return Err(Failure::bad_argument(format!("index {index} is out of range for {} events", events.len())));
    };
    let [name, unit, description] = strings.each_ref().map(|string| string.as_ptr());
    *require_pointer(info, "info")? = EventInfo { name, unit, description };
    Ok(())
}

/// Writes the number of named events on this machine to `count`.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_event_count(count: Option<&mut usize>) -> Status {
    run_guarded(|| require_pointer(count, "count").map(|count| *count = ALL_EVENTS.len()))
}

/// Writes the description of the event at `index` to `info`. The strings are static.
#[unsafe(no_mangle)]
pub extern "C" fn unhalted_event_at(index: usize, info: Option<&mut EventInfo>) -> Status {
    run_guarded(|| write_event_info(&ALL_EVENTS, index, info))
}
