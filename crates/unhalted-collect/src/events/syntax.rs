//! Parses perf's syntax for lists of events: `cycles:u,{a,b}:k,cpu/event=0x3c,umask=0/u`.

use unhalted_model::{Error, Result};
use unhalted_sys::perf::Flags;

/// More than any PMU can usefully multiplex.
pub const MAX_EVENTS: usize = 1_024;
const MAX_EVENT_BYTES: usize = 1_024;

#[derive(Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub text: &'a str,
    /// The modifiers after its closing brace.
    pub group_modifiers: &'a str,
    pub is_in_braces: bool,
    pub joins_previous: bool,
}

/// Splits `list` at the commas that are outside braces and slashes.
fn split_list(list: &str) -> Result<Vec<&str>> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut in_group = false;
    let mut in_terms = false;
    for (index, character) in list.char_indices() {
        match character {
            '{' | '}' if in_group == (character == '{') => {
                return Err(Error::bad_value(list, "has braces that nest or do not match"));
            }
            '{' | '}' => in_group = !in_group,
            '/' => in_terms = !in_terms,
            ',' | '\n' if !in_group && !in_terms => {
                parts.push(&list[start..index]);
                start = index + 1;
            }
            _ => {}
        }
    }
    if in_group || in_terms {
        return Err(Error::bad_value(
            list[start..].trim(),
            if in_terms { "lacks its closing /" } else { "lacks its closing }" },
        ));
    }
    parts.push(&list[start..]);
    Ok(parts.into_iter().map(str::trim).filter(|part| !part.is_empty()).collect())
}

pub fn parse_items(list: &str) -> Result<Vec<Item<'_>>> {
    let mut items = Vec::new();
    for part in split_list(list)? {
        let (members, suffix) = part.strip_prefix('{').and_then(|rest| rest.split_once('}')).unwrap_or((part, ""));
        if members.contains('{') {
            return Err(Error::bad_value(part, "has text before its opening brace"));
        }
        let group_modifiers = suffix.trim().trim_start_matches(':');
        let is_in_braces = part.starts_with('{');
        let members = split_list(members)?.into_iter().enumerate();
        items.extend(members.map(|(index, text)| Item {
            text,
            group_modifiers,
            is_in_braces,
            joins_previous: index > 0,
        }));
    }
    let truncate = |text: &str| text.chars().take(40).collect::<String>();
    if let Some(item) = items.iter().find(|item| item.text.len() > MAX_EVENT_BYTES) {
        return Err(Error::bad_value(&truncate(item.text), format!("starts an event of over {MAX_EVENT_BYTES} bytes")));
    }
    if items.is_empty() {
        return Err(Error::bad_value(list, "names no event"));
    }
    if items.len() > MAX_EVENTS {
        return Err(Error::bad_value(&truncate(list), format!("starts a list of over {MAX_EVENTS} events")));
    }
    Ok(items)
}

// `p`, `P` and `W` are perf's too, but change nothing here: counts are exact, and every group is weak.
const MODIFIER_CHARACTERS: &str = "uUkKhGHIDpPW: ";

/// Splits `text` into a name, which can contain colons, and the modifiers at its end.
pub fn split_modifiers(text: &str) -> (&str, &str) {
    let is_modifiers = |suffix: &str| suffix.chars().all(|letter| MODIFIER_CHARACTERS.contains(letter));
    let colon = text.match_indices(':').map(|(index, _)| index).find(|index| is_modifiers(&text[*index..]));
    colon.map_or((text, ""), |index| (text[..index].trim_end(), text[index + 1..].trim_start()))
}

/// Parses the modifier `letters`. Also returns whether they choose between user and kernel mode.
pub fn parse_modifiers(letters: &str) -> Result<(Flags, bool)> {
    if let Some(invalid) = letters.chars().find(|letter| !MODIFIER_CHARACTERS.contains(*letter)) {
        return Err(Error::bad_value(
            &invalid.to_string(),
            format!("in {letters:?} is not a modifier; they are u, k, h, G, H, I and D"),
        ));
    }
    let has_any = |choices: &str| letters.contains(|letter| choices.contains(letter));
    let has_modes = has_any("uUkKh");
    let selects_guest_or_host = has_any("GH");
    let flags = Flags {
        exclude_user: has_modes && !has_any("uU"),
        exclude_kernel: has_modes && !has_any("kK"),
        exclude_hypervisor: has_modes && !has_any("h"),
        exclude_host: selects_guest_or_host && !has_any("H"),
        exclude_guest: selects_guest_or_host && !has_any("G"),
        exclude_idle: has_any("I"),
        pinned: has_any("D"),
    };
    Ok((flags, has_modes))
}

/// Parses a raw code: `r1c2`, `r0x1c2`, `0x1c2` or `450`.
pub fn parse_raw_code(text: &str) -> Option<u64> {
    match text.strip_prefix(['r', 'R']) {
        Some(hex) => u64::from_str_radix(hex.trim_start_matches("0x"), 16).ok(),
        None => crate::kernel::parse_decimal_or_hex(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignores_nested_commas() {
        let items = parse_items(" a:u ,, { cpu/x=1,y/k , b }:D\r\nc,").unwrap();
        let items: Vec<_> = items.iter().map(|item| (item.text, item.group_modifiers, item.joins_previous)).collect();
        assert_eq!(items, [("a:u", "", false), ("cpu/x=1,y/k", "D", false), ("b", "D", true), ("c", "", false)]);
    }

    #[test]
    fn rejects_invalid_lists() {
        for list in
            ["", "{}", "{a", "a}", "{{a}}", "x{a}", "cpu/event=1", &"a,".repeat(MAX_EVENTS + 1), &"a".repeat(2_000)]
        {
            assert!(parse_items(list).is_err(), "{list}");
        }
    }
}
