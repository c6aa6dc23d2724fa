//! Packs the events of several metrics into few perf groups, without separating those of one scope.
//!
//! For example, the scopes `{instructions, cycles}`, `{branch-misses, instructions}` and `{a, b, c}` become
//! `{instructions,cycles,branch-misses},{a,b,c}`.

/// Scopes are merged up to this many counters, which every supported core has free beside the NMI watchdog.
const MAX_MERGED_COUNTERS: usize = 4;

#[derive(Clone, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    /// Intel's top-down events are computed from one register, and take no general counter.
    pub needs_counter: bool,
}

struct Group {
    /// `None` for an event outside the core, which is alone in its group.
    core_pmu: Option<String>,
    members: Vec<Member>,
}

#[derive(Default)]
pub struct EventGroups(Vec<Group>);

impl EventGroups {
    /// Puts all of `members` into one group, and returns its index.
    pub fn add_scope(&mut self, core_pmu: Option<&str>, members: &[Member]) -> usize {
        let count_counters = |members: &[Member]| members.iter().filter(|member| member.needs_counter).count();
        let list_missing = |group: &Group| {
            members.iter().filter(|member| !group.members.contains(member)).cloned().collect::<Vec<_>>()
        };
        let has_capacity = |group: &Group| {
            let missing = list_missing(group);
            let counter_count = count_counters(&group.members) + count_counters(&missing);
            missing.is_empty() || core_pmu.is_some() && counter_count <= MAX_MERGED_COUNTERS
        };
        let groups = &mut self.0;
        let candidates = (0..groups.len())
            .filter(|index| groups[*index].core_pmu.as_deref() == core_pmu && has_capacity(&groups[*index]));
        let index = candidates.min_by_key(|index| list_missing(&groups[*index]).len()).unwrap_or_else(|| {
            groups.push(Group { core_pmu: core_pmu.map(str::to_owned), members: Vec::new() });
            groups.len() - 1
        });
        let missing = list_missing(&groups[index]);
        groups[index].members.extend(missing);
        index
    }

    /// Returns the index, among all events, of the event `name` in the group at `group_index`.
    pub fn find_event(&self, group_index: usize, name: &str) -> usize {
        let preceding_count: usize = self.0[..group_index].iter().map(|group| group.members.len()).sum();
        preceding_count + self.0[group_index].members.iter().take_while(|member| member.name != name).count()
    }

    /// Formats the groups as a list of events.
    pub fn format_list(&self) -> String {
        let format_group = |group: &Group| {
            let names = group.members.iter().map(|member| member.name.as_str()).collect::<Vec<_>>().join(",");
            if group.members.len() > 1 { format!("{{{names}}}") } else { names }
        };
        self.0.iter().map(format_group).collect::<Vec<_>>().join(",")
    }
}
