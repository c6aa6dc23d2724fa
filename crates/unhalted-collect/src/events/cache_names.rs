//! perf's names for the kernel's generic cache events: a cache, an optional operation and an optional result.
//!
//! The config has the index of the cache in its low byte, and those of the operation and the result in the next two.

/// The spellings of each value, by the kernel's number. The first is the canonical one.
const CACHES: [&[&str]; 7] = [
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "L2", "ll"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "branches", "bpu", "btb", "bpc"],
    &["node"],
];
/// The singular comes first, and then the plural.
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: [&[&str]; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// Lists each event's canonical name.
pub fn list_names() -> impl Iterator<Item = String> {
    let list_pair = |cache: &str, operation: &[&str]| {
        [format!("{cache}-{}", operation[1]), format!("{cache}-{}-misses", operation[0])]
    };
    CACHES.iter().flat_map(move |cache| OPERATIONS.iter().flat_map(move |operation| list_pair(cache[0], operation)))
}

/// Removes one of `choices` and the hyphen after it from the start of `text`, and returns its index.
fn strip_choice(text: &mut &str, choices: &[&[&str]]) -> Option<u64> {
    for (index, spellings) in (0..).zip(choices) {
        for spelling in *spellings {
            if let Some((start, rest)) = text.split_at_checked(spelling.len())
                && start.eq_ignore_ascii_case(spelling)
                && (rest.is_empty() || rest.starts_with('-') && rest.len() > 1)
            {
                *text = rest.strip_prefix('-').unwrap_or(rest);
                return Some(index);
            }
        }
    }
    None
}

/// Returns the config for `name`. As in perf, the defaults are loads and accesses, and the result may come first.
pub fn parse_name(mut name: &str) -> Option<u64> {
    let cache = strip_choice(&mut name, &CACHES)?;
    let early_result = strip_choice(&mut name, &RESULTS);
    let operation = strip_choice(&mut name, &OPERATIONS).unwrap_or(0);
    let result = early_result.or_else(|| strip_choice(&mut name, &RESULTS)).unwrap_or(0);
    name.is_empty().then_some(cache | operation << 8 | result << 16)
}
