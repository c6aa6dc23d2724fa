//! The kernel's tracepoints, whose numbers are in tracefs. Their names are `subsystem:event`.

use super::{Class, Encoding, Event, Kind, PerfEvent};
use crate::Root;
use std::{fs, io};
use unhalted_model::{Error, Result, suggest_names};
use unhalted_sys::perf::Selector;

const TRACEPOINT_TYPE: u32 = 2;
const EVENT_DIRECTORIES: [&str; 2] = ["sys/kernel/tracing/events", "sys/kernel/debug/tracing/events"];

/// Returns whether `name` matches `pattern`, ignoring case. `*` is any text, `?` any character, and `[a-c]` or `[!a-c]`
/// one of a class.
fn matches_glob(pattern: &[u8], name: &[u8]) -> bool {
    // Returns the length of the element at the start of `pattern`, if that matches `byte`.
    let match_element = |pattern: &[u8], byte: u8| match pattern {
        [b'[', rest @ ..] => {
            let class = &rest[..rest.iter().position(|other| *other == b']')?];
            let members = class.strip_prefix(b"!").unwrap_or(class);
            let is_in_range = members.windows(3).any(|range| range[1] == b'-' && (range[0]..=range[2]).contains(&byte));
            ((is_in_range || members.contains(&byte)) == (members.len() == class.len())).then_some(class.len() + 2)
        }
        [first, ..] => (*first == b'?' || first.eq_ignore_ascii_case(&byte)).then_some(1),
        [] => None,
    };
    let mut pattern_index = 0;
    let mut name_index = 0;
    // Only the last `*` is ever extended, so the time is at most quadratic.
    let mut after_star = None;
    while name_index < name.len() {
        if pattern.get(pattern_index) == Some(&b'*') {
            pattern_index += 1;
            after_star = Some((pattern_index, name_index));
        } else if let Some(length) = match_element(&pattern[pattern_index..], name[name_index]) {
            pattern_index += length;
            name_index += 1;
        } else if let Some((star_end, matched_end)) = &mut after_star {
            *matched_end += 1;
            (pattern_index, name_index) = (*star_end, *matched_end);
        } else {
            return false;
        }
    }
    pattern[pattern_index..].iter().all(|byte| *byte == b'*')
}

/// Returns the directory of tracefs's events, or the reason that there is none.
fn find_directory(root: &Root) -> Result<&'static str, String> {
    let errors = EVENT_DIRECTORIES.map(|directory| fs::read_dir(root.join(directory)).err().map(|error| error.kind()));
    match errors.iter().position(Option::is_none) {
        Some(index) => Ok(EVENT_DIRECTORIES[index]),
        None if errors[0] == Some(io::ErrorKind::PermissionDenied) => {
            Err(format!("this user may not read {}", root.join(EVENT_DIRECTORIES[0]).display()))
        }
        None => Err("tracefs is not mounted; root can run `mount -t tracefs nodev /sys/kernel/tracing`".into()),
    }
}

/// Lists the subsystem and name of each entry in `directory` that matches the patterns. Some are control files.
fn list_matches(root: &Root, directory: &str, subsystem_pattern: &str, name_pattern: &str) -> Vec<(String, String)> {
    let list_matching = |directory: &str, pattern: &str| {
        let names = root.list_names(directory).into_iter();
        names.filter(|name| matches_glob(pattern.as_bytes(), name.as_bytes())).collect::<Vec<_>>()
    };
    let mut matches = Vec::new();
    for subsystem in list_matching(directory, subsystem_pattern) {
        let names = list_matching(&format!("{directory}/{subsystem}"), name_pattern);
        matches.extend(names.into_iter().map(|name| (subsystem.clone(), name)));
    }
    matches.retain(|(_, name)| !matches!(name.as_str(), "enable" | "filter"));
    matches
}

/// Lists the name of every tracepoint; empty if this user cannot read tracefs.
pub fn list_names(root: &Root) -> Vec<String> {
    let matches = find_directory(root).map(|directory| list_matches(root, directory, "*", "*")).unwrap_or_default();
    matches.into_iter().map(|(subsystem, name)| format!("{subsystem}:{name}")).collect()
}

/// Returns a named event for each tracepoint that matches the patterns; empty if no subsystem does.
pub fn resolve_pattern(root: &Root, subsystem_pattern: &str, name_pattern: &str) -> Result<Vec<Event>> {
    let text = format!("{subsystem_pattern}:{name_pattern}");
    let create_error =
        |problem: String| Error::bad_value(&text, format!("cannot be looked up as a tracepoint: {problem}"));
    let directory = find_directory(root).map_err(create_error)?;
    let mut events = Vec::new();
    for (subsystem, name) in list_matches(root, directory, subsystem_pattern, name_pattern) {
        let path = root.join(format!("{directory}/{subsystem}/{name}/id"));
        let id = match fs::read_to_string(&path) {
            Ok(text) => text.trim().parse().ok(),
            // Some of ftrace's own events have no ID.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(create_error(format!("{}: {error}", path.display()))),
        };
        let Some(id) = id else { continue };
        let selector = Selector { pmu_type: TRACEPOINT_TYPE, config: [id, 0, 0, 0, 0], ..Selector::default() };
        let encodings = vec![Encoding::new("tracepoint", Class::Software, None, selector)];
        let event = Event::new(Kind::Perf(PerfEvent { encodings, ..PerfEvent::default() }), "", 1.0);
        events.push(Event { name: format!("{subsystem}:{name}"), ..event });
    }
    if events.is_empty() {
        let siblings = list_matches(root, directory, subsystem_pattern, "*");
        if !siblings.is_empty() {
            let suggestion = suggest_names(name_pattern, siblings.into_iter().map(|(_, name)| name));
            return Err(Error::bad_value(&text, format!("matches no tracepoint{suggestion}")));
        }
    }
    Ok(events)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs() {
        let cases = [
            ("*", true),
            ("SYS_enter_rea?", true),
            ("sys*e*d", true),
            ("*_[p-s]ead", true),
            ("*_[!r]ead", false),
            ("sys_enter_read?", false),
            ("sys_enter", false),
            ("sys[", false),
        ];
        for (pattern, expected) in cases {
            assert_eq!(matches_glob(pattern.as_bytes(), b"sys_enter_read"), expected, "{pattern}");
        }
    }
}
