//! Decides which events share a perf group, and splits a group that could never be scheduled on the PMU.
//!
//! - All software events share one group. They need no counter, so one `read` call can return them all.
//! - Other events share a group if they are in the same braces and on the same PMU.
//! - Top-down events outside braces share one group, led by `slots`, because a PMU has one `slots` counter.
//!
//! For example, `cs,{cycles,instructions},faults,branches` gives `{cs,faults}`, `{cycles,instructions}` and
//! `{branches}`. On a hybrid machine, the last two exist once for each core PMU.

use super::self_test;
use crate::events::{Class, Encoding, SLOTS_CONFIG};
use crate::{Catalog, Event, Root};
use std::collections::BTreeMap;
use unhalted_sys::perf::Selector;

/// One encoding of one event.
#[derive(Clone)]
pub struct Member {
    pub event: usize,
    pub encoding: Encoding,
    /// The number of PMUs that count the event.
    pub pmu_count: u64,
    pub needs_slots_leader: bool,
}

impl Member {
    fn is_slots(&self) -> bool {
        self.encoding.class == Class::Core && self.encoding.selector.config[0] == SLOTS_CONFIG
    }
}

/// Returns the members of each group, for the `events` at the indices `requested`.
pub fn plan_groups(catalog: &Catalog, events: &[Event], requested: &[usize]) -> Vec<Vec<Member>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &event in requested {
        let first_in_braces = (0..=event).rfind(|index| !events[*index].joins_previous);
        let is_alone = first_in_braces == Some(event) && events.get(event + 1).is_none_or(|next| !next.joins_previous);
        let encodings = events[event].encodings();
        let get_term_index = |encoding: &Encoding| encoding.term.map_or(0, |term| term.index);
        for encoding in encodings {
            let member = Member {
                event,
                encoding: encoding.clone(),
                pmu_count: encodings.iter().filter(|other| get_term_index(other) == 0).count() as u64,
                needs_slots_leader: catalog.needs_slots_leader(encoding),
            };
            let is_top_down = member.needs_slots_leader || member.is_slots();
            let key = match encoding.class {
                Class::Software => None,
                _ if is_alone && is_top_down => Some((None, &encoding.pmu)),
                _ => Some((first_in_braces, &encoding.pmu)),
            };
            groups.entry(key).or_default().push(member);
        }
    }
    for members in groups.values_mut() {
        if members.iter().any(|member| member.needs_slots_leader) {
            members.sort_by_key(|member| (!member.is_slots(), !member.needs_slots_leader));
        }
    }
    groups.into_values().collect()
}

/// Returns the length of the longest prefix of `members` that can be scheduled on the PMU together.
pub fn count_schedulable(root: &Root, members: &[Member], is_cpu_wide: bool) -> usize {
    let leader = &members[0].encoding;
    if leader.class != Class::Core || members.len() == 1 {
        return members.len();
    }
    let can_schedule =
        |selectors: &[Selector]| self_test::can_schedule_group(root, leader.cpus.as_ref(), is_cpu_wide, selectors);
    let selectors: Vec<_> = members.iter().map(|member| member.encoding.selector).collect();
    if can_schedule(&selectors) {
        return members.len();
    }
    let mut scheduled = Vec::new();
    for (index, &selector) in selectors.iter().enumerate() {
        scheduled.push(selector);
        if !can_schedule(&scheduled) {
            if can_schedule(&[selector]) {
                return index.max(1);
            }
            // A member that cannot run even alone is dropped when the group is opened, and occupies no counter.
            scheduled.pop();
        }
    }
    members.len()
}
