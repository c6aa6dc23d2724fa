//! The events that are counted on every CPU by default.
//!
//! The kernel schedules CPU-wide groups before the groups of tasks, and never rotates the two against each other. So
//! the counters that these events occupy are unavailable to other tools, and they leave at least three free if
//! possible.

use crate::counting::self_test;
use crate::{Catalog, Event};
use unhalted_model::Result;

/// With fewer usable counters, user and kernel cycles are not counted apart.
const MIN_COUNTERS_FOR_MODES: usize = 6;

/// Returns cycles, by mode if there are enough counters, then instructions, and then reference cycles if MPERF supplies
/// them.
pub fn get_default_events(catalog: &Catalog) -> Result<Vec<Event>> {
    let has_capacity =
        catalog.get_core_pmus().all(|pmu| self_test::has_counters(catalog, pmu, true, MIN_COUNTERS_FOR_MODES));
    let cycles = if has_capacity { "cycles:u,cycles:k" } else { "cycles" };
    let mut events = catalog.parse(&format!("{{{cycles},instructions,ref-cycles}}"))?;
    // Intel has only one counter for reference cycles, so leave it free.
    events.pop_if(|reference| !reference.use_fallback());
    Ok(events)
}
