//! Translates libpfm's spellings, which PAPI programs use, to perf's.

/// The names of `perf_event.h` that are not perf's with another prefix and separator.
const IRREGULAR_NAMES: [(&str, &str); 3] =
    [("page-faults-min", "minor-faults"), ("page-faults-maj", "major-faults"), ("ref-cpu-cycles", "ref-cycles")];

/// Rewrites `perf::TASK-CLOCK`, `PERF_COUNT_HW_CACHE_L1D:READ:MISS` and `:u=1:k=0` in `text`. Returns `None` if it has
/// no such spelling.
pub fn translate(text: &str) -> Option<String> {
    let name = strip_prefix(text, "perf_event:::").unwrap_or(text);
    let name = strip_prefix(name, "perf::").unwrap_or(name).trim_start();
    let mut parts = name.split(':').map(str::trim);
    let first_part = parts.next()?;
    let constant = strip_prefix(first_part, "PERF_COUNT_HW_").or_else(|| strip_prefix(first_part, "PERF_COUNT_SW_"));
    if name.len() == text.len() && constant.is_none() && !name.contains('=') {
        return None;
    }
    let mut translation = constant.map_or_else(|| first_part.to_owned(), translate_constant);
    let mut modifiers = String::new();
    for part in parts {
        match &*part.to_ascii_lowercase() {
            "u=1" | "k=0" => modifiers += ":u",
            "k=1" | "u=0" => modifiers += ":k",
            "read" | "write" | "prefetch" | "access" | "miss" => translation += &format!("-{part}"),
            _ => modifiers += &format!(":{part}"),
        }
    }
    Some(translation + &modifiers)
}

fn translate_constant(constant: &str) -> String {
    let name = constant.to_ascii_lowercase().replace('_', "-");
    match name.strip_prefix("cache-") {
        Some("references" | "misses") => name,
        Some(cache) => cache.to_owned(),
        None => IRREGULAR_NAMES.iter().find(|(other, _)| *other == name).map_or(name, |(_, name)| (*name).to_owned()),
    }
}

/// Removes `prefix` from `text`, ignoring case.
pub fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}
