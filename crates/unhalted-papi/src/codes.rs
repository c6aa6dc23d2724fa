//! The mapping between event names and PAPI's integer codes.
//!
//! A preset's code is fixed. Any other event is native, and its code is an index into a table that starts with the
//! catalog's list and gains each further name that the program uses. As in PAPI, such a code is valid in one process.

use crate::call::lock;
use crate::components::Component;
use crate::options::SetOptions;
use crate::set::open_reader;
use crate::status::{EINVAL, ENOCMP, ENOEVNT, ENOTPRESET, Failure, Result, fail};
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, OnceLock};
use unhalted::{Catalog, Event, Listing, Preset, Root};

const PRESET_MASK: c_int = c_int::MIN;
const NATIVE_MASK: c_int = 1 << 30;
const INDEX_MASK: c_int = NATIVE_MASK - 1;
/// `PAPI_MAX_PRESET_EVENTS`. The codes above the last preset are reserved.
const PRESET_CODE_COUNT: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Preset(usize),
    Native(usize),
}

struct NativeEvent {
    name: String,
    description: String,
    unit: String,
}

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| Catalog::new(&Root::default()));
static LISTED_EVENTS: LazyLock<Vec<NativeEvent>> = LazyLock::new(|| {
    CATALOG.list().into_iter().filter(|listing| listing.kind != "papi").map(to_native_event).collect()
});
/// The events after [`LISTED_EVENTS`]. They are never freed, because a program can keep a code.
static NAMED_EVENTS: Mutex<Vec<&'static NativeEvent>> = Mutex::new(Vec::new());

pub fn get_catalog() -> &'static Catalog {
    &CATALOG
}

/// Returns PAPI's spelling of one of the kernel's generic events.
pub fn format_generic_name(name: &str) -> String {
    format!("perf::{}", name.to_ascii_uppercase())
}

fn to_native_event(listing: Listing) -> NativeEvent {
    let is_generic = matches!(&*listing.kind, "software" | "hardware" | "cache");
    let name = if is_generic { format_generic_name(&listing.name) } else { listing.name };
    NativeEvent { name, description: listing.description, unit: listing.integer_unit }
}

fn get_native_event(index: usize) -> Option<&'static NativeEvent> {
    LISTED_EVENTS.get(index).or_else(|| lock(&NAMED_EVENTS).get(index - LISTED_EVENTS.len()).copied())
}

fn parse_one_event(name: &str) -> Result<Event> {
    let mut events = CATALOG.parse(name).map_err(|error| Failure::new(ENOEVNT, error))?;
    match events.pop() {
        Some(event) if events.is_empty() => Ok(event),
        _ => fail!(ENOEVNT, "{name:?} is not the name of a single event"),
    }
}

fn intern_native_event(name: &str) -> Result<usize> {
    let has_name = |event: &NativeEvent, name: &str| event.name.eq_ignore_ascii_case(name);
    if let Some(index) = LISTED_EVENTS.iter().position(|event| has_name(event, name)) {
        return Ok(index);
    }
    let event = parse_one_event(name)?;
    let mut named_events = lock(&NAMED_EVENTS);
    // Modifiers differ by case, as `h` and `H` do.
    let index = named_events.iter().position(|event| event.name == name).unwrap_or_else(|| {
        let usual_name = event.usual_name().map(format_generic_name).unwrap_or_default();
        let listed = LISTED_EVENTS.iter().find(|event| has_name(event, &usual_name));
        let description = listed.map_or(name, |event| &event.description).into();
        named_events.push(Box::leak(NativeEvent { name: name.into(), description, unit: event.integer_unit() }.into()));
        named_events.len() - 1
    });
    Ok(LISTED_EVENTS.len() + index)
}

pub fn has_preset_bits(code: c_int) -> bool {
    code & !INDEX_MASK == PRESET_MASK
}

pub fn has_native_bits(code: c_int) -> bool {
    code & !INDEX_MASK == NATIVE_MASK
}

impl Code {
    pub fn from_name(name: &str) -> Result<Self> {
        Ok(match Preset::list_all().iter().position(|preset| preset.name.eq_ignore_ascii_case(name)) {
            Some(index) => Self::Preset(index),
            None => Self::Native(intern_native_event(name)?),
        })
    }

    pub fn from_int(code: c_int) -> Result<Self> {
        let index = (code & INDEX_MASK) as usize;
        match code & !INDEX_MASK {
            PRESET_MASK if index < Preset::list_all().len() => Ok(Self::Preset(index)),
            PRESET_MASK if index < PRESET_CODE_COUNT => fail!(ENOEVNT, "code {code:#x} is reserved"),
            PRESET_MASK => fail!(ENOTPRESET, "there is no preset {code:#x}"),
            NATIVE_MASK if get_native_event(index).is_some() => Ok(Self::Native(index)),
            NATIVE_MASK => fail!(ENOCMP, "no component has issued code {code:#x}"),
            _ => fail!(EINVAL, "{code:#x} is not an event code"),
        }
    }

    pub fn to_int(self) -> c_int {
        match self {
            Self::Preset(index) => PRESET_MASK | index as c_int,
            Self::Native(index) => NATIVE_MASK | index as c_int,
        }
    }

    pub fn list_presets() -> impl Iterator<Item = Self> {
        (0..Preset::list_all().len()).map(Self::Preset)
    }

    pub fn list_natives() -> impl Iterator<Item = Self> {
        (0..LISTED_EVENTS.len()).map(Self::Native)
    }

    /// Returns the name, the description and the unit.
    pub fn get_strings(self) -> [&'static str; 3] {
        match self {
            Self::Preset(index) => Preset::list_all().get(index).map(|preset| [preset.name, preset.description, ""]),
            Self::Native(index) => get_native_event(index).map(|event| [&*event.name, &event.description, &event.unit]),
        }
        .unwrap_or_default()
    }

    pub fn get_name(self) -> &'static str {
        self.get_strings()[0]
    }

    pub fn get_component(self) -> Component {
        let prefix = self.get_name().split(':').next().unwrap_or_default();
        if prefix.eq_ignore_ascii_case("stealtime") { Component::Stealtime } else { Component::PerfEvent }
    }

    pub fn resolve(self) -> Result<Event> {
        self.get_component().require_enabled()?;
        parse_one_event(self.get_name())
    }

    /// Returns the reason that this is not a preset which can be counted in user mode. Each preset is tried once.
    pub fn get_preset_failure(self) -> Option<&'static str> {
        static FAILURES: [OnceLock<Option<String>>; PRESET_CODE_COUNT] = [const { OnceLock::new() }; PRESET_CODE_COUNT];
        let Self::Preset(index) = self else { return Some("it is not a preset") };
        let try_open = || open_reader(&[self], &SetOptions::default()).err().map(|failure| failure.0.message);
        FAILURES[index].get_or_init(try_open).as_deref()
    }

    pub fn is_available_preset(self) -> bool {
        self.get_preset_failure().is_none()
    }
}
