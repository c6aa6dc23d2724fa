//! The calls that look up, describe and enumerate events.

use crate::call::{borrow_array, read_c_string, require_pointer, run_for_status, run_for_value, to_c_array};
use crate::codes::{Code, format_generic_name, has_native_bits, has_preset_bits};
use crate::components::Component;
use crate::library::require_init;
use crate::options::get_defaults;
use crate::set::open_reader;
use crate::status::{EINVAL, ENOCMP, ENOEVNT, ENOTPRESET, Result, fail};
use bytemuck::Zeroable;
use std::ffi::{c_char, c_int, c_uint};
use unhalted::{Encoding, Event};

const MAX_NAME_BYTES: usize = 128;
const MAX_TERMS: usize = 12;

const ENUM_EVENTS: c_int = 0;
const ENUM_FIRST: c_int = 1;
const ENUM_AVAILABLE: c_int = 2;

const MISCELLANEOUS_CATEGORY: c_uint = 1 << 3;
/// The other `PAPI_PRESET_BIT_` values in order, each as the parts of a preset's name that imply it.
const CATEGORY_PATTERNS: [&str; 11] = [
    "_INS _IIS _OPS _IC _CCY _IM _VEC_",
    "_IDL _STAL _RES_STL",
    "_BR _BTAC_",
    "_CSR_ _UCN _CN _TKN _NTK _MSP _PRC",
    "_MEM_ _LD_ _SR_ _LST_ _CSR_ _LSU_",
    "_L1_ _L2_ _L3_ _CA_ _PRF_",
    "_L1_",
    "_L2_",
    "_L3_",
    "_TLB_",
    "_FP _FM _FAD_ _FDV_ _FSQ_ _FNV_ _SP _DP",
];

/// `PAPI_event_info_t`.
#[repr(C)]
#[derive(Zeroable)]
pub struct EventInfo {
    code: c_int,
    name: [u8; 1_024],
    short_description: [u8; 64],
    description: [u8; 1_024],
    component: c_int,
    unit: [u8; 64],
    /// From `location` to `update_freq`. Zeros mean a 64-bit sum since the start.
    value_properties: [c_int; 6],
    term_count: c_uint,
    categories: c_uint,
    derivation: [u8; 64],
    postfix: [u8; 256],
    term_codes: [c_int; MAX_TERMS],
    term_names: [[u8; 256]; MAX_TERMS],
    note: [u8; 1_024],
}

fn get_categories(preset_name: &str) -> c_uint {
    let mut categories = 0;
    for (index, patterns) in CATEGORY_PATTERNS.iter().enumerate() {
        if patterns.split(' ').any(|pattern| preset_name.contains(pattern)) {
            categories |= MISCELLANEOUS_CATEGORY << (index + 1);
        }
    }
    categories.max(MISCELLANEOUS_CATEGORY)
}

/// Returns the weighted sum of terms in PAPI's postfix notation, such as `N0|N1|2|*|+|`.
fn format_postfix(weights: impl Iterator<Item = i32>) -> String {
    let mut postfix = String::new();
    for (index, weight) in weights.enumerate() {
        postfix += &format!("N{index}|");
        if weight.abs() != 1 {
            postfix += &format!("{}|*|", weight.abs());
        }
        if index > 0 {
            postfix += if weight < 0 { "-|" } else { "+|" };
        }
    }
    postfix
}

impl EventInfo {
    /// Stores the native events of `preset` on its first PMU.
    fn set_terms(&mut self, preset: &Event) {
        let encodings = preset.encodings();
        let terms: Vec<_> = encodings.iter().filter(|term| term.pmu() == encodings[0].pmu()).take(MAX_TERMS).collect();
        let format_name = |term: &Encoding| match preset.usual_name() {
            Some(name) => format_generic_name(name),
            // The kernel's generic hardware and cache events have no raw code.
            None if matches!(term.pmu_type(), 0 | 3) => format!("generic event {:#x}", term.config()[0]),
            None => format!("r{:x}", term.config()[0]),
        };
        for (index, term) in terms.iter().enumerate() {
            let name = format_name(term);
            self.term_codes[index] = Code::from_name(&name).map_or(-1, Code::to_int);
            self.term_names[index] = to_c_array(&name);
        }
        self.term_count = terms.len() as c_uint;
        if preset.is_derived() {
            self.derivation = to_c_array("DERIVED_POSTFIX");
            self.postfix = to_c_array(&format_postfix(terms.iter().map(|term| term.weight())));
        }
    }
}

/// Parses `code`. PAPI's calls differ in their status for an invalid code, so `change_status` maps the usual one.
fn parse_code(code: c_int, change_status: impl FnOnce(c_int) -> c_int) -> Result<Code> {
    require_init()?;
    Code::from_int(code).map_err(|mut failure| {
        failure.0.status = change_status(failure.0.status);
        failure
    })
}

/// `name` must be null or a C string.
unsafe fn parse_name(name: *const c_char) -> Result<Code> {
    // SAFETY: the caller guarantees that.
    let name = unsafe { read_c_string(name, "name") }?;
    require_init()?;
    Code::from_name(name)
}

/// Fails unless the calling thread can count `code` with the current defaults.
pub fn check_countable(code: Code) -> Result<()> {
    open_reader(&[code], &get_defaults(code.get_component())).map(drop)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_event_name_to_code(name: *const c_char, code: Option<&mut c_int>) -> c_int {
    run_for_status(|| {
        let code = require_pointer(code, "code")?;
        // SAFETY: `name` is null or a C string.
        *code = unsafe { parse_name(name) }?.to_int();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_event_code_to_name(code: c_int, name: *mut c_char) -> c_int {
    run_for_status(|| {
        let code = parse_code(code, |_| if has_preset_bits(code) { ENOTPRESET } else { ENOEVNT })?;
        let text = to_c_array::<MAX_NAME_BYTES>(code.get_name());
        let length = (code.get_name().len() + 1).min(MAX_NAME_BYTES);
        // SAFETY: `name` is null or holds `MAX_NAME_BYTES`.
        unsafe { borrow_array(name.cast::<u8>(), length, "name") }?.copy_from_slice(&text[..length]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_event_info(code: c_int, info: Option<&mut EventInfo>) -> c_int {
    run_for_status(|| {
        let info = require_pointer(info, "info")?;
        let code = parse_code(code, |status| if status == EINVAL { ENOTPRESET } else { status })?;
        let [name, description, unit] = code.get_strings();
        *info = EventInfo {
            code: code.to_int(),
            name: to_c_array(name),
            short_description: to_c_array(description),
            description: to_c_array(description),
            component: code.get_component() as c_int,
            unit: to_c_array(unit),
            ..EventInfo::zeroed()
        };
        if let Code::Preset(_) = code {
            info.categories = get_categories(name);
            info.derivation = to_c_array("NOT_DERIVED");
            match code.get_preset_failure() {
                Some(reason) => info.note = to_c_array(reason),
                None => info.set_terms(&code.resolve()?),
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_event_component(code: c_int) -> c_int {
    run_for_value(|| Ok(parse_code(code, |_| ENOCMP)?.get_component() as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_query_event(code: c_int) -> c_int {
    run_for_status(|| check_countable(parse_code(code, |status| if status == EINVAL { ENOEVNT } else { status })?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_query_named_event(name: *const c_char) -> c_int {
    // SAFETY: `name` is null or a C string.
    run_for_status(|| check_countable(unsafe { parse_name(name) }?))
}

/// Advances `code` to the next event of its kind that `modifier` selects in `component`.
fn advance_code(code: &mut c_int, modifier: c_int, component: Component) -> Result<()> {
    let is_candidate =
        |other: &Code| other.get_component() == component && (modifier == ENUM_FIRST || other.to_int() > *code);
    let next = if has_preset_bits(*code) {
        Code::list_presets()
            .filter(is_candidate)
            .find(|other| modifier != ENUM_AVAILABLE || other.is_available_preset())
    } else if has_native_bits(*code) {
        // A native event has no unit masks to enumerate, because each combination is an event of its own.
        Code::list_natives().find(is_candidate).filter(|_| matches!(modifier, ENUM_EVENTS | ENUM_FIRST))
    } else {
        fail!(EINVAL, "{code:#x} is neither a preset nor a native event")
    };
    let Some(next) = next else { fail!(ENOEVNT, "there are no more events") };
    *code = next.to_int();
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_enum_event(code: Option<&mut c_int>, modifier: c_int) -> c_int {
    run_for_status(|| {
        require_init()?;
        let code = require_pointer(code, "code")?;
        let current = Code::from_int(*code).ok().filter(|_| modifier != ENUM_FIRST);
        advance_code(code, modifier, current.map_or(Component::PerfEvent, Code::get_component))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_enum_cmp_event(code: Option<&mut c_int>, modifier: c_int, component: c_int) -> c_int {
    run_for_status(|| {
        require_init()?;
        advance_code(require_pointer(code, "code")?, modifier, Component::from_index(component)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postfix_has_each_weight_and_sign() {
        assert_eq!(format_postfix([1, 2, -1].into_iter()), "N0|N1|2|*|+|N2|-|");
    }
}
