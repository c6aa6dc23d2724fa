//! Keeps a value for each thread from chunk to chunk. A thread keeps its value through a rename or an exec.

use super::spans::Lifetime;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::Chunk;
use unhalted_model::{Task, TaskIndex};

pub struct Thread<T> {
    /// Its latest identity.
    pub task: Arc<Task>,
    pub lifetime: Lifetime,
    pub value: T,
}

pub struct ThreadMap<T> {
    /// The threads of the current chunk.
    pub active: Vec<Thread<T>>,
    /// By task index, an index in `active`.
    indices: Vec<u32>,
    inactive: FxHashMap<u32, Thread<T>>,
}

impl<T> Default for ThreadMap<T> {
    fn default() -> Self {
        Self { active: Vec::new(), indices: Vec::new(), inactive: FxHashMap::default() }
    }
}

fn is_same_process(first: &Task, second: &Task) -> bool {
    first.pid.zip(second.pid).is_none_or(|(first, second)| first == second)
        && Task::is_same_start(first.process_start, second.process_start)
}

impl<T: Default> ThreadMap<T> {
    /// Activates the threads of `chunk`. `retire` receives those that have exited, or whose tid has been reused.
    pub fn start_chunk(&mut self, chunk: &Chunk, mut retire: impl FnMut(Thread<T>)) {
        for thread in self.active.drain(..) {
            // A tid of 0 is a sum of several threads.
            if thread.lifetime.has_exited() || thread.task.tid == 0 {
                retire(thread);
            } else if let Some(previous) = self.inactive.insert(thread.task.tid, thread) {
                retire(previous);
            }
        }
        self.indices.clear();
        let mut index_by_tid = FxHashMap::<u32, usize>::default();
        for task in chunk.get_tasks() {
            let active_index = index_by_tid.get(&task.tid).copied();
            let active_index =
                active_index.filter(|index| task.tid != 0 && is_same_process(&self.active[*index].task, task));
            let index = active_index.unwrap_or_else(|| {
                let thread = match self.inactive.remove(&task.tid) {
                    Some(thread) if is_same_process(&thread.task, task) => Some(thread),
                    other => other.map(&mut retire).and(None),
                };
                self.active.push(thread.unwrap_or_else(|| Thread {
                    task: task.clone(),
                    lifetime: Lifetime::default(),
                    value: T::default(),
                }));
                self.active.len() - 1
            });
            // An exiting thread can have lost its name and its pid.
            if task.name.is_some() && task.pid.is_some() {
                self.active[index].task = task.clone();
            }
            index_by_tid.insert(task.tid, index);
            self.indices.push(index as u32);
        }
    }

    #[inline]
    pub fn get_index(&self, task: TaskIndex) -> usize {
        self.indices[task.to_usize()] as usize
    }

    #[inline]
    pub fn get_mut(&mut self, task: TaskIndex) -> &mut Thread<T> {
        &mut self.active[self.indices[task.to_usize()] as usize]
    }

    /// Removes and returns the inactive threads that `predicate` selects.
    pub fn extract_inactive(&mut self, mut predicate: impl FnMut(&Thread<T>) -> bool) -> Vec<Thread<T>> {
        self.inactive.extract_if(|_, thread| predicate(thread)).map(|(_, thread)| thread).collect()
    }

    pub fn count_inactive(&self) -> usize {
        self.inactive.len()
    }

    /// Removes and returns all threads, sorted by tid.
    pub fn take_all(&mut self) -> Vec<Thread<T>> {
        let mut threads = self.extract_inactive(|_| true);
        threads.append(&mut self.active);
        threads.sort_by_key(|thread| thread.task.tid);
        threads
    }
}
