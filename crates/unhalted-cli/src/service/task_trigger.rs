//! Evaluates a rule on the events of tasks: on each single wait, or on the sum over a cgroup's tasks.

use crate::service::rule::{Rule, Threshold};
use crate::service::sliding_window::SlidingWindow;
use crate::service::totals::{BIN_LENGTH, EarlyWaits, get_binned_range};
use crate::service::trigger::Firing;
use unhalted_analysis::ThrottledRanges;
use unhalted_analysis::bins::{BinGrid, BinWindow, TimeBin, add_saturating};
use unhalted_format::Chunk;
use unhalted_model::{
    Capabilities, CpuSet, Description, Nanos, RunWaitTimes, Segment, Task, TaskIndex, TimeRange, Timestamp, TraceEvent,
    visit_task_segments,
};

/// The cgroup's times are binned as those of this CPU.
const BIN_CPU: u32 = 0;
/// Tasks are summed only over the last chunk, which says too little about a longer window to name one.
const MAX_ATTRIBUTED_WINDOW: Nanos = Nanos::from_millis(1_000);

pub struct TaskTrigger {
    capabilities: Capabilities,
    /// By task index, the times in the current chunk; `None` for a task outside the rule's cgroup.
    task_times: Vec<Option<RunWaitTimes>>,
    /// The current chunk's longest wait that satisfies the rule: its length, end, CPU and task index.
    longest_wait: Option<(Nanos, Timestamp, u32, usize)>,
    bins: BinWindow,
    binned_range: TimeRange,
    early_waits: EarlyWaits,
    window: SlidingWindow,
}

impl TaskTrigger {
    pub fn new(description: &Description) -> Self {
        let grid = BinGrid { origin: Timestamp(description.start_monotonic_ns), step: BIN_LENGTH };
        Self {
            capabilities: Capabilities::from_description(description),
            task_times: Vec::new(),
            longest_wait: None,
            bins: BinWindow::new(grid, &CpuSet::from_iter([BIN_CPU])),
            binned_range: TimeRange::default(),
            early_waits: EarlyWaits::default(),
            window: SlidingWindow::default(),
        }
    }

    pub fn start_chunk(&mut self, rule: &Rule, chunk: &Chunk) {
        let is_selected = |task: &Task| match (&rule.cgroup, &task.cgroup) {
            (Some(pattern), Some(path)) => pattern.matches(path, || chunk.get_cgroup_names().get_name(path)),
            (pattern, _) => pattern.is_none(),
        };
        self.task_times.clear();
        self.task_times.extend(chunk.get_tasks().iter().map(|task| is_selected(task).then(RunWaitTimes::default)));
        self.binned_range = get_binned_range(chunk);
        if matches!(rule.threshold, Threshold::Mean { .. }) {
            self.bins.close_until(self.binned_range.start, |_| {});
            self.bins.open_until(self.binned_range.end);
        }
    }

    pub fn handle_event(&mut self, rule: &Rule, event: &TraceEvent, throttled_ranges: &ThrottledRanges) {
        if event.get_cpu().is_some_and(|cpu| !rule.includes_cpu(cpu)) {
            return;
        }
        match (rule.threshold, *event) {
            (Threshold::Mean { .. }, _) => self.add_to_bins(event),
            (Threshold::Latency(threshold), TraceEvent::Segments { cpu, segments, .. }) => {
                visit_task_segments(segments, |task, segment| {
                    if segment.wait >= threshold && self.is_selected(task) {
                        let throttled = throttled_ranges.find(cpu, segment).unwrap_or_default().get_length();
                        let length =
                            rule.select_task_time(RunWaitTimes { run: Nanos::ZERO, wait: segment.wait, throttled });
                        if rule.compare(length, threshold) {
                            self.longest_wait =
                                self.longest_wait.max(Some((length, segment.time.start, cpu, task.to_usize())));
                        }
                    }
                });
            }
            _ => {}
        }
    }

    fn is_selected(&self, task: TaskIndex) -> bool {
        self.task_times[task.to_usize()].is_some()
    }

    fn add_to_bins(&mut self, event: &TraceEvent) {
        event.visit_task_times(self.binned_range, |task, _, times| {
            if let Some(sum) = &mut self.task_times[task.to_usize()] {
                *sum += times;
            }
        });
        let capabilities = self.capabilities;
        event.visit_losses(self.binned_range, &capabilities, |_, time, _| {
            self.spread(time.get_length(), time, |bin| &mut bin.coarse)
        });
        match *event {
            TraceEvent::Segments { segments, .. } => visit_task_segments(segments, |task, segment| {
                if self.is_selected(task) {
                    self.add_segment(segment);
                }
            }),
            TraceEvent::TaskTime { time, delta } if self.is_selected(delta.task) => {
                self.spread(delta.run, time, |bin| &mut bin.busy);
                self.spread(delta.get_times().wait, time, |bin| &mut bin.wait);
            }
            TraceEvent::ThrottledWait { time, wait, .. } if self.is_selected(wait.task) => {
                self.spread(wait.throttled, time, |bin| &mut bin.throttled);
                self.early_waits.add(time, self.bins.get_grid().origin, true);
            }
            _ => {}
        }
    }

    fn add_segment(&mut self, segment: &Segment) {
        self.spread(segment.run + segment.irq, segment.time, |bin| &mut bin.busy);
        self.spread(segment.irq, segment.time, |bin| &mut bin.irq);
        self.spread(segment.steal, segment.time, |bin| &mut bin.steal);
        self.spread(segment.wait, segment.get_wait_range(), |bin| &mut bin.wait);
        self.early_waits.add(segment.get_wait_range(), self.bins.get_grid().origin, false);
    }

    fn spread(&mut self, amount: Nanos, time: TimeRange, get_field: fn(&mut TimeBin) -> &mut u32) {
        let grid = self.bins.get_grid();
        let range = TimeRange::new(grid.origin, self.binned_range.end);
        grid.spread(self.bins.get_bins(BIN_CPU), amount, time, range, |bin, part| add_saturating(get_field(bin), part));
    }

    pub fn finish_chunk(&mut self, rule: &Rule, chunk: &Chunk) -> Option<Firing> {
        let describe_task = |index: usize| {
            let task = &chunk.get_tasks()[index];
            let name = task.process_name.as_deref().or(task.name.as_deref()).unwrap_or("?");
            let pid = task.pid.map(|pid| format!(", pid {pid},")).unwrap_or_default();
            let cgroup = task.cgroup.as_deref().map(|path| chunk.get_cgroup_names().format_label(path));
            (task.pid, format!("{name}{pid} in {}", cgroup.as_deref().unwrap_or("an unknown cgroup")))
        };
        if let Some((length, time, cpu, task)) = self.longest_wait.take() {
            let (pid, task) = describe_task(task);
            return Some(Firing { time, cpu: Some(cpu), pid, detail: Some(format!("{task}: {length} on CPU {cpu}")) });
        }
        let early_waits = self.early_waits.take_sorted();
        let mut fire_time = None;
        self.bins.close_until(self.binned_range.end, |closed| {
            fire_time = self.window.add_bins(rule, closed.grid, closed.cpus[0].1, &early_waits, |bin| {
                bin.coarse > 0 && !rule.is_upper_limit()
            });
        });
        let time = fire_time?;
        let tasks = self.task_times.iter().enumerate();
        let heaviest = tasks.filter_map(|(index, times)| Some((rule.select_task_time((*times)?), index))).max();
        let is_short = matches!(rule.threshold, Threshold::Mean { window, .. } if window <= MAX_ATTRIBUTED_WINDOW);
        let heaviest = heaviest.filter(|(time, _)| is_short && *time > Nanos::ZERO);
        let (pid, detail) = heaviest.map(|(_, index)| describe_task(index)).unzip();
        Some(Firing { time, cpu: None, pid: pid.flatten(), detail: detail.map(|task| format!("most of all {task}")) })
    }
}
