//! Distinguishes the recorded command's threads from all others by their parents.

use unhalted_model::Tid;

/// The kernel's `PID_MAX_LIMIT`.
const TID_LIMIT: u32 = 1 << 22;

/// A bit for each thread id, so that memory does not grow with the threads that have exited.
#[derive(Default)]
pub struct DescendantSet {
    bits: Vec<u64>,
    /// The recorder's thread that started the command, and adopts its orphans.
    pub recorder_tid: Option<Tid>,
}

impl DescendantSet {
    pub fn contains(&self, Tid(tid): Tid) -> bool {
        self.bits.get(tid as usize / 64).is_some_and(|word| word >> (tid % 64) & 1 == 1)
    }

    /// Returns whether the set has changed.
    pub fn set_member(&mut self, tid: Tid, is_member: bool) -> bool {
        let is_change = tid.0 < TID_LIMIT && self.contains(tid) != is_member;
        if is_change {
            let word_index = tid.0 as usize / 64;
            self.bits.resize(self.bits.len().max(word_index + 1), 0);
            self.bits[word_index] ^= 1 << (tid.0 % 64);
        }
        is_change
    }

    /// Adds those of `children`, pairs of a thread and its parent in any order, that descend from a member. A reused
    /// thread id loses its membership first.
    pub fn add_children(&mut self, mut children: Vec<(Tid, Tid)>) {
        for (tid, _) in &children {
            self.set_member(*tid, false);
        }
        // Ids mostly ascend from parent to child, so one pass mostly suffices.
        children.sort_unstable();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &(tid, parent) in &children {
                if self.contains(parent) || self.recorder_tid == Some(parent) {
                    has_changed |= self.set_member(tid, true);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tracks_descendants_and_reused_ids() {
        let to_tids = |pairs: &[(u32, u32)]| pairs.iter().map(|&(tid, parent)| (Tid(tid), Tid(parent))).collect();
        let mut descendants = DescendantSet { recorder_tid: Some(Tid(900)), ..DescendantSet::default() };
        descendants.add_children(to_tids(&[(3, 7), (7, 901), (901, 900), (50, 1)]));
        assert_eq!([3, 7, 901, 900, 50].map(|tid| descendants.contains(Tid(tid))), [true, true, true, false, false]);
        descendants.add_children(to_tids(&[(7, 1), (8, 3)]));
        assert_eq!([7, 8].map(|tid| descendants.contains(Tid(tid))), [false, true]);
    }
}
