//! Gives each task the index of its consumer, and each consumer the index of its process.
//!
//! A process is a host, a pid and a start time. It takes the name of its main thread, and counts as a new process
//! after an exec or a rename, so that time stays under the name that it was spent under.

use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::Recording;
use unhalted_model::{Nanos, Task};

/// Past this many, further processes are summed by name, and past twice as many, as one.
const MAX_CONSUMERS: usize = 150_000;
const OTHERS_NAME: &str = "(other tasks)";

/// Threads of one process in one cgroup, or with no pid, those of several processes of one name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Consumer {
    /// The index of the first recording that has it.
    pub file: usize,
    /// Its process.
    pub pid: Option<u32>,
    /// The name of its process, which is untrusted text.
    pub name: Arc<str>,
    /// The name of its threads, if they have one in common that is not the process's.
    pub thread: Option<Arc<str>>,
    /// Its cgroup.
    pub cgroup: Option<Arc<str>>,
    /// Whether it belongs to the recorded command.
    pub in_command: bool,
    /// A number that is equal for the consumers of one process, and differs when a pid is reused.
    pub process: u32,
}

impl std::fmt::Display for Consumer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)?;
        match (self.pid, &self.thread) {
            (Some(pid), Some(thread)) => write!(f, " (pid {pid}, thread {thread})"),
            (Some(pid), None) => write!(f, " (pid {pid})"),
            (None, _) => Ok(()),
        }
    }
}

/// Where a pid is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct PidScope {
    host: usize,
    /// Set for a rank that does not watch its host, since each rank can have a PID namespace of its own.
    rank_file: Option<usize>,
}

/// A process in a recording that has only thread names.
#[derive(Debug)]
struct UnnamedProcess {
    /// The name in its key, which is the first thread's until the main thread changes its own.
    key_name: Arc<str>,
    leader_name: Option<Arc<str>>,
    /// The consumers to rename when the main thread appears.
    consumers: Vec<u32>,
}

type ProcessKey = (PidScope, Option<u32>, Arc<str>);
/// The process, the thread name, the cgroup, and whether it is in the command.
type ConsumerKey = (u32, Option<Arc<str>>, Option<Arc<str>>, bool);

#[derive(Debug, Default)]
pub struct ConsumerTable {
    pub consumers: Vec<Consumer>,
    /// By recording.
    scopes: Vec<PidScope>,
    /// The start time and the number of each process that has had this key.
    processes: FxHashMap<ProcessKey, Vec<(Option<Nanos>, u32)>>,
    indices: FxHashMap<ConsumerKey, u32>,
    unnamed: FxHashMap<(PidScope, u32), UnnamedProcess>,
}

impl ConsumerTable {
    pub fn new(files: &[Recording]) -> Self {
        let get_scope = |(index, file): (usize, &Recording)| PidScope {
            host: file.get_host_index(),
            rank_file: (!file.get_capabilities().has_cpu_usage).then_some(index),
        };
        Self { scopes: files.iter().enumerate().map(get_scope).collect(), ..Self::default() }
    }

    pub fn get_host(&self, consumer: &Consumer) -> usize {
        self.scopes[consumer.file].host
    }

    /// Returns the index of the consumer that `task`, from the recording `file`, belongs to.
    pub fn intern_task(&mut self, file: usize, task: &Task) -> u32 {
        let name = task.get_process_name().unwrap_or("(unknown)").into();
        let consumer = Consumer {
            file,
            pid: task.pid,
            name,
            thread: task.name.as_deref().filter(|name| task.get_process_name() != Some(name)).map(Into::into),
            cgroup: task.cgroup.clone(),
            in_command: task.in_command,
            process: 0,
        };
        match task.pid {
            Some(pid) if task.process_name.is_none() => self.intern_unnamed(pid, task, consumer),
            _ => self.intern(consumer, task.process_start),
        }
    }

    /// Names the process after its main thread if that has run, and until then after the first thread that did.
    fn intern_unnamed(&mut self, pid: u32, task: &Task, consumer: Consumer) -> u32 {
        let key = (self.scopes[consumer.file], pid);
        let mut process = self.unnamed.remove(&key).unwrap_or_else(|| UnnamedProcess {
            key_name: consumer.name.clone(),
            leader_name: None,
            consumers: Vec::new(),
        });
        if task.tid == pid && task.name.is_some() {
            if process.leader_name.replace(consumer.name.clone()).is_some_and(|previous| previous != consumer.name) {
                process.key_name = consumer.name.clone();
            }
            for index in process.consumers.drain(..) {
                self.rename_process(index, &consumer.name);
            }
        }
        let next_index = self.consumers.len() as u32;
        // The main thread's own name keeps it apart from the first thread, which has named the process so far.
        let thread = Some(consumer.name.clone()).filter(|name| *name != process.key_name);
        let index = self.intern(Consumer { name: process.key_name.clone(), thread, ..consumer }, task.process_start);
        if index == next_index && self.consumers[index as usize].pid.is_some() {
            match &process.leader_name {
                Some(name) => self.rename_process(index, name),
                None => process.consumers.push(index),
            }
        }
        self.unnamed.insert(key, process);
        index
    }

    /// Gives the consumer `index` the name of its main thread. The name that it had is a thread's.
    fn rename_process(&mut self, index: u32, leader_name: &Arc<str>) {
        let consumer = &mut self.consumers[index as usize];
        let first_name = std::mem::replace(&mut consumer.name, leader_name.clone());
        consumer.thread = consumer.thread.take().or(Some(first_name)).filter(|name| name != leader_name);
    }

    /// Returns the consumer that stands for several threads of the process of the consumer `index`.
    pub fn intern_thread_group(&mut self, index: u32) -> u32 {
        let group = Consumer { thread: None, ..self.consumers[index as usize].clone() };
        *self.indices.entry((group.process, None, group.cgroup.clone(), group.in_command)).or_insert_with(|| {
            self.consumers.push(group);
            self.consumers.len() as u32 - 1
        })
    }

    /// Returns the consumer that stands for several processes with the name of the consumer `index`.
    pub fn intern_name_group(&mut self, index: u32) -> u32 {
        self.intern(Consumer { pid: None, ..self.consumers[index as usize].clone() }, None)
    }

    /// Returns the consumer that stands for tasks of any name on the host of the recording `file`.
    pub fn intern_others(&mut self, file: usize) -> u32 {
        self.intern(Consumer { file, name: OTHERS_NAME.into(), ..Consumer::default() }, None)
    }

    fn intern(&mut self, mut consumer: Consumer, start: Option<Nanos>) -> u32 {
        consumer.thread.take_if(|_| consumer.pid.is_none());
        let key = (self.scopes[consumer.file], consumer.pid, consumer.name.clone());
        let start = consumer.pid.and(start);
        let mut candidates = self.processes.get(&key).into_iter().flatten();
        let known_process = candidates.find(|(other, _)| Task::is_same_start(*other, start)).map(|(_, number)| *number);
        let index = self.consumers.len() as u32;
        // A process has the number of its first consumer.
        let process = known_process.unwrap_or(index);
        let consumer_key = (process, consumer.thread.clone(), consumer.cgroup.clone(), consumer.in_command);
        if let Some(known_index) = self.indices.get(&consumer_key) {
            return *known_index;
        }
        if self.consumers.len() >= MAX_CONSUMERS && consumer.pid.is_some() {
            return self.intern(Consumer { pid: None, ..consumer }, None);
        }
        if self.consumers.len() >= 2 * MAX_CONSUMERS && (&*consumer.name != OTHERS_NAME || consumer.cgroup.is_some()) {
            return self.intern_others(consumer.file);
        }
        if known_process.is_none() {
            self.processes.entry(key).or_insert_with(|| Vec::with_capacity(1)).push((start, process));
        }
        self.indices.insert(consumer_key, index);
        self.consumers.push(Consumer { process, ..consumer });
        index
    }
}
