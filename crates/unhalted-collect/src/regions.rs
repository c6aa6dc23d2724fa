//! Counts events in named, nestable regions of code.
//!
//! Each thread has its own event set and its own tree of regions. Beginning a region pushes the set's unscaled values
//! on a stack, and ending it adds the difference to the region's node. A summary merges the threads' trees by path.
//!
//! Multiplexed counts are scaled once for each region, not for each call, because a short call is usually entirely on
//! or off the PMU. If one of four equal calls was on it and counted 100, the region's estimate is 400.

use crate::counting::{UnscaledCount, scale_count};
use crate::{Catalog, EventSet, Modes, Root, Settings, Target};
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use unhalted_model::{Error, Nanos, Result};
use unhalted_sys::owner::Process;

const MAX_DEPTH: usize = 1_000;
const MAX_REGIONS: usize = 100_000;
const MAX_NAME_BYTES: usize = 1_024;
/// Above this many trees, those of exited threads are merged into one.
const MAX_THREADS: usize = 4_096;

/// Counts events in named regions of code, for any number of threads.
///
/// ```
/// let regions = unhalted::Regions::new("task-clock,page-faults")?;
/// for _ in 0..3 {
///     let _step = regions.enter("step")?;
///     let _fill = regions.enter("fill")?;
///     std::hint::black_box(vec![1u8; 1 << 26]);
/// }
/// let summary = regions.summary()?;
/// assert_eq!(summary.total("step/fill").map(|total| total.calls), Some(3));
/// println!("{summary}");
/// # Ok::<(), unhalted_model::Error>(())
/// ```
pub struct Regions(Arc<Shared>);

struct Shared {
    event_list: String,
    modes: Modes,
    /// Each event's name and unit.
    events: Vec<(String, String)>,
    process: Process,
    threads: Mutex<Vec<Arc<Mutex<RegionTree>>>>,
}

/// One thread's regions. A parent comes before its children.
#[derive(Default)]
struct RegionTree {
    thread: Option<u32>,
    nodes: Vec<Node>,
    /// By name: the top-level regions at index 0, and the children of node `i` at index `i + 1`.
    children: Vec<rustc_hash::FxHashMap<Arc<str>, usize>>,
}

struct Node {
    parent: Option<usize>,
    name: Arc<str>,
    calls: u64,
    /// The wall time, then each event.
    sums: Vec<RegionCount>,
    /// As `sums`, up to the first checkpoint of each call, then up to the second, and so on, concatenated.
    checkpoint_sums: Vec<RegionCount>,
}

impl Node {
    /// Adds `counts` to `checkpoint_sums` from `offset` on.
    fn add_checkpoint_counts(&mut self, offset: usize, counts: impl ExactSizeIterator<Item = RegionCount>) {
        let length = self.checkpoint_sums.len().max(offset + counts.len());
        self.checkpoint_sums.resize(length, RegionCount::default());
        add_counts(&mut self.checkpoint_sums[offset..], counts);
    }
}

/// A call that has begun and not ended.
struct OpenCall {
    node: usize,
    checkpoint_count: usize,
}

/// One event's sum over the calls of one region.
#[derive(Clone, Copy, Default)]
struct RegionCount {
    is_unknown: bool,
    /// The count of the calls in which the event was never multiplexed.
    exact: u64,
    /// The unscaled count of the other calls, which `running_ns` and `missed_ns` refer to.
    multiplexed: u64,
    running_ns: u64,
    missed_ns: u64,
}

impl RegionCount {
    fn from_readings(start: UnscaledCount, end: UnscaledCount) -> Self {
        match start.value.zip(end.value).map(|(start, end)| end.saturating_sub(start)) {
            None => Self { is_unknown: true, ..Self::default() },
            Some(exact) if end.missed_ns == 0 => Self { exact, ..Self::default() },
            Some(multiplexed) => Self {
                multiplexed,
                running_ns: end.running_ns.saturating_sub(start.running_ns),
                missed_ns: end.missed_ns.saturating_sub(start.missed_ns),
                ..Self::default()
            },
        }
    }

    fn get_value(&self) -> Option<u64> {
        let scaled = match self.missed_ns {
            0 => self.multiplexed,
            _ if self.running_ns == 0 => return None,
            missed_ns => scale_count(self.multiplexed, self.running_ns + missed_ns, self.running_ns),
        };
        (!self.is_unknown).then_some(self.exact + scaled)
    }
}

/// One thread's state for one [`Regions`]. It is dropped when the thread exits, which closes the counters.
struct ThreadState {
    owner: Weak<Shared>,
    set: EventSet,
    tree: Arc<Mutex<RegionTree>>,
    is_counting: bool,
    /// The stack of open regions.
    open_calls: Vec<OpenCall>,
    /// The values at the start of each open region, concatenated.
    start_values: Vec<UnscaledCount>,
}

thread_local! {
    static THREAD_STATES: RefCell<Vec<ThreadState>> = const { RefCell::new(Vec::new()) };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn add_counts(sums: &mut [RegionCount], counts: impl IntoIterator<Item = RegionCount>) {
    for (sum, count) in sums.iter_mut().zip(counts) {
        sum.is_unknown |= count.is_unknown;
        sum.exact += count.exact;
        sum.multiplexed += count.multiplexed;
        sum.running_ns += count.running_ns;
        sum.missed_ns += count.missed_ns;
    }
}

impl RegionTree {
    fn intern_node(&mut self, parent: Option<usize>, name: &str, value_count: usize) -> Result<usize> {
        self.children.resize_with(self.nodes.len() + 1, Default::default);
        let siblings = &mut self.children[parent.map_or(0, |parent| parent + 1)];
        if let Some(index) = siblings.get(name) {
            return Ok(*index);
        }
        if name.is_empty() || name.len() > MAX_NAME_BYTES || self.nodes.len() >= MAX_REGIONS {
            let prefix: String = name.chars().take(40).collect();
            return Err(Error::bad_value(
                &prefix,
                format!("cannot name a region: a thread has up to {MAX_REGIONS} names, of 1 to {MAX_NAME_BYTES} bytes"),
            ));
        }
        let name = Arc::<str>::from(name);
        siblings.insert(name.clone(), self.nodes.len());
        let sums = vec![RegionCount::default(); value_count];
        self.nodes.push(Node { parent, name, calls: 0, sums, checkpoint_sums: Vec::new() });
        Ok(self.nodes.len() - 1)
    }

    /// Returns the node of the last of `open_calls`. It must be called `name`, if that is given.
    fn get_innermost(&mut self, open_calls: &[OpenCall], name: Option<&str>) -> Result<&mut Node> {
        let node = &mut self.nodes[open_calls.last().ok_or(Error::Misuse("no region is open on this thread"))?.node];
        if let Some(name) = name.filter(|name| **name != *node.name) {
            return Err(Error::bad_value(name, format!("is not the innermost open region, which is {:?}", node.name)));
        }
        Ok(node)
    }

    fn merge(&mut self, other: &Self) {
        // The index here of each node of `other`; `None` if it or an ancestor exceeded `MAX_REGIONS`.
        let mut indices: Vec<Option<usize>> = Vec::new();
        for node in &other.nodes {
            let index = match node.parent.map(|parent| indices[parent]) {
                Some(None) => None,
                parent => self.intern_node(parent.flatten(), &node.name, node.sums.len()).ok(),
            };
            indices.push(index);
            if let Some(index) = index {
                self.nodes[index].calls += node.calls;
                add_counts(&mut self.nodes[index].sums, node.sums.iter().copied());
                self.nodes[index].add_checkpoint_counts(0, node.checkpoint_sums.iter().copied());
            }
        }
    }

    /// Returns the totals in preorder, with siblings in the order in which they first began.
    fn collect_totals(&self) -> Vec<RegionTotal> {
        let mut children = vec![Vec::new(); self.nodes.len() + 1];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            children[node.parent.map_or(0, |parent| parent + 1)].push(index);
        }
        let mut pending: Vec<_> = children[0].iter().map(|index| (*index, Vec::new())).collect();
        let mut totals = Vec::new();
        let get_values = |sums: &[RegionCount]| sums[1..].iter().map(RegionCount::get_value).collect();
        let to_checkpoint = |sums: &[RegionCount]| (Nanos(sums[0].exact), get_values(sums));
        while let Some((index, mut path)) = pending.pop() {
            let Node { name, calls, sums, checkpoint_sums, .. } = &self.nodes[index];
            path.push(name.clone());
            pending.extend(children[index + 1].iter().map(|child| (*child, path.clone())));
            totals.push(RegionTotal {
                path,
                thread: self.thread,
                calls: *calls,
                elapsed: Nanos(sums[0].exact),
                values: get_values(sums),
                is_estimate: sums[1..].iter().map(|sum| sum.missed_ns > 0).collect(),
                checkpoints: checkpoint_sums.chunks(sums.len()).map(to_checkpoint).collect(),
            });
        }
        totals
    }
}

impl Regions {
    /// Creates regions that count `events`, a list as for [`EventSet::add`]. Each thread opens its counters when it
    /// begins its first region.
    pub fn new(events: &str) -> Result<Self> {
        Self::with_modes(events, Modes::default())
    }

    /// As [`Self::new`], with `modes` for the events that have no mode modifier.
    pub fn with_modes(events: &str, modes: Modes) -> Result<Self> {
        let names_and_units = Catalog::new(&Root::default())
            .parse(events)?
            .iter()
            .map(|event| (event.name().into(), event.integer_unit()))
            .collect();
        Ok(Self(Arc::new(Shared {
            event_list: events.into(),
            modes,
            events: names_and_units,
            process: Process::current(),
            threads: Mutex::default(),
        })))
    }

    /// Begins the region `name`, nested in this thread's innermost open region. It ends when the result is dropped.
    pub fn enter(&self, name: &str) -> Result<Region<'_>> {
        let depth = self.with_thread_state(|state| state.begin(name).map(|()| state.open_calls.len()))?;
        Ok(Region { regions: self, depth, _not_send: PhantomData })
    }

    /// As [`Self::enter`], for callers that cannot keep a guard. End the region with [`Self::end`].
    pub fn begin(&self, name: &str) -> Result<()> {
        self.with_thread_state(|state| state.begin(name))
    }

    /// Ends this thread's innermost open region, which must be called `name`.
    pub fn end(&self, name: &str) -> Result<()> {
        self.with_thread_state(|state| state.end(Some(name)))
    }

    /// Records the counts so far of this thread's innermost open region, which must be called `name`. They appear in
    /// [`RegionTotal::checkpoints`].
    pub fn add_checkpoint(&self, name: &str) -> Result<()> {
        self.with_thread_state(|state| state.add_checkpoint(name))
    }

    /// Frees this thread's hardware counters until its next region begins. No region may be open on it.
    pub fn stop_counting(&self) -> Result<()> {
        self.with_thread_state(|state| {
            if !state.open_calls.is_empty() {
                return Err(Error::Misuse("cannot stop counting: a region is open on this thread"));
            }
            state.set.stop()?;
            state.is_counting = false;
            Ok(())
        })
    }

    /// Returns the totals of all completed calls, on all threads.
    pub fn summary(&self) -> Result<Summary> {
        self.check_process()?;
        let mut merged = RegionTree::default();
        let mut by_thread = Vec::new();
        for tree in lock(&self.0.threads).iter().map(|tree| lock(tree)) {
            merged.merge(&tree);
            by_thread.extend(tree.collect_totals());
        }
        Ok(Summary { events: self.0.events.clone(), totals: merged.collect_totals(), by_thread })
    }

    fn check_process(&self) -> Result<()> {
        if self.0.process.is_current() { Ok(()) } else { Err(Error::AfterFork) }
    }

    fn with_thread_state<T>(&self, action: impl FnOnce(&mut ThreadState) -> Result<T>) -> Result<T> {
        self.check_process()?;
        let run = |states: &RefCell<Vec<ThreadState>>| {
            let mut states =
                states.try_borrow_mut().map_err(|_| Error::Misuse("regions cannot be used from a signal handler"))?;
            if let Some(state) = states.iter_mut().find(|state| state.owner.as_ptr() == Arc::as_ptr(&self.0)) {
                return action(state);
            }
            states.retain(|state| state.owner.strong_count() > 0);
            let mut state = self.register_thread()?;
            let result = action(&mut state);
            states.push(state);
            result
        };
        THREAD_STATES
            .try_with(run)
            .unwrap_or(Err(Error::Misuse("regions cannot be used while their thread is exiting")))
    }

    fn register_thread(&self) -> Result<ThreadState> {
        let mut set = EventSet::with_settings(Target::Thread, Settings { modes: self.0.modes, ..Settings::default() });
        set.add("duration_time")?;
        set.add(&self.0.event_list)?;
        set.open()?;
        let tree = Arc::new(Mutex::new(RegionTree {
            thread: Some(rustix::thread::gettid().as_raw_pid() as u32),
            ..RegionTree::default()
        }));
        let mut threads = lock(&self.0.threads);
        if threads.len() >= MAX_THREADS {
            let mut exited = RegionTree::default();
            for tree in threads.extract_if(.., |tree| Arc::strong_count(tree) == 1) {
                exited.merge(&lock(&tree));
            }
            threads.push(Arc::new(Mutex::new(exited)));
        }
        threads.push(tree.clone());
        Ok(ThreadState {
            owner: Arc::downgrade(&self.0),
            set,
            tree,
            is_counting: false,
            open_calls: Vec::new(),
            start_values: Vec::new(),
        })
    }
}

/// Closes this thread's counters. Another thread closes its own when it exits, or first uses another `Regions`.
impl Drop for Regions {
    fn drop(&mut self) {
        let is_other_owner = |state: &ThreadState| state.owner.as_ptr() != Arc::as_ptr(&self.0);
        let _ =
            THREAD_STATES.try_with(|states| states.try_borrow_mut().map(|mut states| states.retain(is_other_owner)));
    }
}

impl ThreadState {
    fn begin(&mut self, name: &str) -> Result<()> {
        if self.open_calls.len() >= MAX_DEPTH {
            return Err(Error::Misuse("regions cannot be nested more than 1,000 deep"));
        }
        let parent = self.open_calls.last().map(|call| call.node);
        let node = lock(&self.tree).intern_node(parent, name, self.set.events().len())?;
        if !self.is_counting {
            self.set.start()?;
            self.is_counting = true;
        }
        self.start_values.extend(self.set.read_unscaled()?);
        self.open_calls.push(OpenCall { node, checkpoint_count: 0 });
        Ok(())
    }

    fn add_checkpoint(&mut self, name: &str) -> Result<()> {
        let mut tree = lock(&self.tree);
        let node = tree.get_innermost(&self.open_calls, Some(name))?;
        let values = self.set.read_unscaled()?;
        let start_values = &self.start_values[self.start_values.len() - values.len()..];
        if let Some(call) = self.open_calls.last_mut() {
            let counts = start_values.iter().zip(values).map(|(start, end)| RegionCount::from_readings(*start, end));
            node.add_checkpoint_counts(call.checkpoint_count * start_values.len(), counts);
            call.checkpoint_count += 1;
        }
        Ok(())
    }

    fn end(&mut self, name: Option<&str>) -> Result<()> {
        // The read comes first, so that the lookup is not counted. With no region open, the lookup's error is the one.
        let values = self.set.read_unscaled();
        let mut tree = lock(&self.tree);
        let node = tree.get_innermost(&self.open_calls, name)?;
        let values = values?;
        let start_values = self.start_values.drain(self.start_values.len() - values.len()..);
        add_counts(&mut node.sums, start_values.zip(values).map(|(start, end)| RegionCount::from_readings(start, end)));
        node.calls += 1;
        self.open_calls.pop();
        Ok(())
    }
}

/// An open region. Dropping it ends it, and any that are still open inside it.
#[must_use = "a region ends when this is dropped"]
pub struct Region<'a> {
    regions: &'a Regions,
    depth: usize,
    _not_send: PhantomData<*const ()>,
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        // This fails only after a fork, where the regions cannot be used anyway.
        let _ = self.regions.with_thread_state(|state| {
            while state.open_calls.len() >= self.depth {
                state.end(None)?;
            }
            Ok(())
        });
    }
}

/// The counts of a region, including its nested regions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionTotal {
    /// The names of its enclosing regions, outermost first, and then its own.
    pub path: Vec<Arc<str>>,
    /// The tid of its thread; `None` for a sum over threads.
    pub thread: Option<u32>,
    /// The number of completed calls.
    pub calls: u64,
    /// Its wall time.
    pub elapsed: Nanos,
    /// Each event's count, as [`EventSet::values`] returns it; `None` if it was unknown in any call.
    pub values: Vec<Option<u64>>,
    /// For each event, whether it was multiplexed, so that its value is scaled. The table marks it with `~`.
    pub is_estimate: Vec<bool>,
    /// The wall time and the values from the beginning of each call up to its first [`Regions::add_checkpoint`], then
    /// up to its second, and so on.
    pub checkpoints: Vec<(Nanos, Vec<Option<u64>>)>,
}

/// The totals of all regions. It displays as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Each event's name and unit.
    pub events: Vec<(String, String)>,
    /// Each region, summed over the threads.
    pub totals: Vec<RegionTotal>,
    /// Each region of each thread.
    pub by_thread: Vec<RegionTotal>,
}

impl Summary {
    /// Returns the sum over all threads for `path`, such as `solve/step`.
    pub fn total(&self, path: &str) -> Option<&RegionTotal> {
        self.totals.iter().find(|total| total.path.join("/") == path)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        use unhalted_model::text_table::{TextColumn, align_rows};

        let mut thread_counts = rustc_hash::FxHashMap::<_, usize>::default();
        for total in &self.by_thread {
            *thread_counts.entry(&total.path).or_default() += 1;
        }
        let mut headings = ["region", "threads", "calls", "elapsed"].map(String::from).to_vec();
        headings.extend(self.events.iter().map(|(name, _)| name.clone()));
        let mut columns = vec![TextColumn::left(0)];
        columns.resize(headings.len(), TextColumn::right(2));
        let mut rows = vec![headings];
        for total in &self.totals {
            let depth = total.path.len() - 1;
            let name = format!("{}{}", "  ".repeat(depth), total.path[depth].escape_debug());
            let thread_count = thread_counts[&total.path];
            let mut row = vec![name, thread_count.to_string(), total.calls.to_string(), total.elapsed.to_string()];
            for (index, (_, unit)) in self.events.iter().enumerate() {
                let prefix = if total.is_estimate[index] { "~" } else { "" };
                row.push(match total.values[index] {
                    None => "-".into(),
                    Some(value) if unit == "ns" => format!("{prefix}{}", Nanos(value)),
                    Some(value) => format!("{prefix}{value}{unit}"),
                });
            }
            rows.push(row);
        }
        for line in align_rows(&columns, &rows, |cell| cell.chars().count()) {
            writeln!(f, "{line}")?;
        }
        Ok(())
    }
}
