//! Helpers that several test binaries share.

use unhalted::{EventSet, Target};

pub fn start_event_set(target: Target, events: &str) -> EventSet {
    let mut set = EventSet::new(target);
    set.add(events).unwrap();
    set.start().unwrap();
    set
}

/// Runs `test` as a measurement twice: as the current user, and without privileges.
pub fn measure_as_both_users(test: impl Fn() + Sync) {
    unhalted_testkit::run_measurement(&test);
    unhalted_testkit::run_measurement(|| unhalted_testkit::run_unprivileged(&test));
}
