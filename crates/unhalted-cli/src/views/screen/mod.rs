//! The full-screen interface: its state, key handling and drawing.

mod bars;
mod canvas;
mod header;
mod heat;
mod help;
mod history;
mod keys;
mod layout;
mod modes;
mod tasks;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;

pub use terminal::Terminal;

use crate::text::{self, TimeFormatter};
use canvas::Canvas;
use history::History;
use keys::Key;
use modes::{MODES, Mode};
use ratatui::buffer::Buffer;
use std::rc::Rc;
use std::time::Duration;
use theme::Theme;
use unhalted_collect::{Detail, Monitor};
use unhalted_model::metrics::{self, Metric};
use unhalted_model::{
    ConsumerKind, CpuSample, CpuSet, Description, Group, Level, Machine, Nanos, Sample, Source, Usage,
};

/// The intervals that `+` and `-` select. The live view uses only those from `MIN_LIVE_INTERVAL` up.
const INTERVALS_US: [u64; 21] = [
    10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000,
    2_000_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];
const MIN_LIVE_INTERVAL: Duration = Duration::from_millis(10);
const LEVELS: [Level; 5] = [Level::Cpu, Level::Core, Level::Socket, Level::Node, Level::CoreType];
const CONSUMER_KINDS: [ConsumerKind; 3] = [ConsumerKind::Task, ConsumerKind::Command, ConsumerKind::Cgroup];
/// The sort keys that `s` cycles through. `None` sorts by CPU number.
static SORT_METRICS: [Option<&Metric>; 5] =
    [None, Some(&metrics::BUSY), Some(&metrics::PEAK), Some(&metrics::STEAL), Some(&metrics::IRQ)];

/// An action that the event loop must perform.
pub enum Request {
    Quit,
    Suspend,
    Repaint,
    SetInterval(Duration),
    SetDetail(Option<Detail>),
    /// In a replay, move by this number of intervals.
    Seek(i64),
    /// In a replay, play or pause.
    TogglePlayback,
}

/// The playback state of a replay.
#[derive(Clone, Copy)]
pub struct Playhead {
    pub position: Nanos,
    pub duration: Nanos,
    pub is_playing: bool,
}

#[derive(Clone, Default)]
struct Snapshot {
    sample: Option<Rc<Sample>>,
    history: History,
}

pub struct Screen {
    machine: Machine,
    has_topology: bool,
    source: Source,
    interval: Duration,
    min_interval: Duration,
    /// `None` in the live view.
    pub playhead: Option<Playhead>,
    notice: Option<String>,
    theme: Theme,
    time_formatter: TimeFormatter,
    live: Snapshot,
    /// The snapshot that is shown during a pause. `live` keeps updating, so the heat map has no gap afterwards.
    paused: Option<Snapshot>,
    all_cpus: Group,
    groups: Vec<Group>,
    /// A CPU of the selected group, so that the selection survives sorting and regrouping. `None` is the total.
    selected_cpu: Option<u32>,
    level_index: usize,
    kind_index: usize,
    sort_index: usize,
    shows_help: bool,
    /// The modes that this machine supports, rotated so that the current one is first.
    modes: Vec<&'static Mode>,
    /// The hardware-counter metrics that have had a value. The others get no column.
    available_metrics: Vec<&'static Metric>,
    idle_polling: Option<&'static str>,
}

/// A group of CPUs with its usage in the displayed interval.
#[derive(Clone, Copy)]
struct Row<'a> {
    group: &'a Group,
    usage: Option<Usage>,
    is_estimate: bool,
    is_irq_estimated: bool,
    is_selected: bool,
}

impl Row<'_> {
    fn compute_metric(&self, metric: &Metric) -> Option<f64> {
        metric.compute_from_usage(self.usage.as_ref()?)
    }
}

fn map_replay_key(key: Key) -> Option<Request> {
    Some(match key {
        Key::Char(b' ' | b'p') => Request::TogglePlayback,
        Key::Left => Request::Seek(-1),
        Key::Right => Request::Seek(1),
        Key::Char(b'<' | b',') => Request::Seek(-10),
        Key::Char(b'>' | b'.') => Request::Seek(10),
        Key::Char(b'0') => Request::Seek(i64::MIN),
        Key::Char(b'$') | Key::End => Request::Seek(i64::MAX),
        _ => return None,
    })
}

impl Screen {
    pub fn new(
        monitor: &Monitor,
        interval: Duration,
        notice: Option<String>,
        idle_polling: Option<&'static str>,
    ) -> Self {
        let has_topology = monitor.topology().is_some();
        Self {
            notice,
            idle_polling,
            modes: MODES.iter().filter(|mode| mode.detail.is_none_or(|detail| monitor.has_detail(detail))).collect(),
            ..Self::from_machine(monitor.machine(), has_topology, monitor.source(), monitor.cpus(), interval)
        }
    }

    pub fn from_recording(description: &Description, cpus: &CpuSet, interval: Duration) -> Self {
        let source = description.source.unwrap_or(Source::Ticks);
        let has_topology = source.sees_switches() || description.machine.stat_matches_sysfs;
        Self {
            min_interval: description.finest_interval().into(),
            ..Self::from_machine(&description.machine, has_topology, source, cpus, interval)
        }
    }

    fn from_machine(machine: &Machine, has_topology: bool, source: Source, cpus: &CpuSet, interval: Duration) -> Self {
        let mut screen = Self {
            machine: machine.clone(),
            has_topology,
            source,
            interval,
            min_interval: source.finest_interval().max(MIN_LIVE_INTERVAL),
            playhead: None,
            notice: None,
            theme: Theme::from_environment(),
            time_formatter: TimeFormatter::local(),
            live: Snapshot::default(),
            paused: None,
            all_cpus: Group { label: "all".into(), cpus: cpus.iter().collect() },
            groups: Vec::new(),
            selected_cpu: None,
            level_index: 0,
            kind_index: 0,
            sort_index: 0,
            shows_help: false,
            modes: MODES.iter().filter(|mode| mode.detail.is_none()).collect(),
            available_metrics: Vec::new(),
            idle_polling: None,
        };
        screen.rebuild_groups();
        screen
    }

    /// Returns the shortest selectable interval at which `duration` fits the heat map of an 80-column window.
    pub fn fit_interval(duration: Duration) -> Duration {
        let intervals = INTERVALS_US.map(Duration::from_micros);
        intervals.into_iter().find(|interval| *interval * 70 >= duration).unwrap_or(intervals[intervals.len() - 1])
    }

    /// Adds `sample`, and updates the groups after a CPU hotplug.
    pub fn add_live_sample(&mut self, sample: Sample, monitor: &Monitor) {
        if sample.cpus.len() != self.all_cpus.cpus.len()
            || monitor.machine().topology.online != self.machine.topology.online
        {
            self.all_cpus.cpus = monitor.cpus().iter().collect();
            self.machine = monitor.machine().clone();
            self.rebuild_groups();
        }
        self.add_sample(sample);
    }

    pub fn add_sample(&mut self, sample: Sample) {
        if let Some(total) = sample.usage(&self.all_cpus.cpus).filter(|total| total.hardware.is_some()) {
            for metric in self.modes[0].values {
                if !self.available_metrics.contains(metric) && metric.compute_from_usage(&total).is_some() {
                    self.available_metrics.push(metric);
                }
            }
        }
        self.live.history.push(&sample);
        self.live.sample = Some(sample.into());
    }

    pub fn clear(&mut self) {
        self.live = Snapshot::default();
    }

    pub fn get_latest_sample(&self) -> Option<&Sample> {
        self.live.sample.as_deref()
    }

    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    fn get_displayed(&self) -> &Snapshot {
        self.paused.as_ref().unwrap_or(&self.live)
    }

    fn get_level(&self) -> Level {
        LEVELS[self.level_index]
    }

    fn rebuild_groups(&mut self) {
        let topology = self.has_topology.then_some(&self.machine.topology);
        self.groups = self.get_level().group_cpus(self.all_cpus.cpus.iter().copied(), topology);
    }

    fn build_row<'a>(&self, group: &'a Group, is_selected: bool) -> Row<'a> {
        let sample = self.get_displayed().sample.as_deref();
        let is_estimate = sample.is_some_and(|sample| sample.of(&group.cpus).any(CpuSample::is_estimate));
        let is_irq_estimated =
            sample.is_some_and(|sample| sample.of(&group.cpus).any(|cpu| cpu.source.is_irq_estimated()));
        Row {
            group,
            usage: sample.and_then(|sample| sample.usage(&group.cpus)),
            is_estimate,
            is_irq_estimated,
            is_selected,
        }
    }

    /// Returns the total, followed by the groups in the selected sort order.
    fn build_rows(&self) -> Vec<Row<'_>> {
        let mut rows = Vec::with_capacity(1 + self.groups.len());
        rows.push(self.build_row(&self.all_cpus, self.selected_cpu.is_none()));
        for group in &self.groups {
            rows.push(self.build_row(group, self.selected_cpu.is_some_and(|cpu| group.cpus.contains(&cpu))));
        }
        if let Some(metric) = SORT_METRICS[self.sort_index] {
            let get_sort_key = |row: &Row| row.compute_metric(metric).unwrap_or(-1.0);
            rows[1..].sort_by(|a, b| get_sort_key(b).total_cmp(&get_sort_key(a)));
        }
        rows
    }

    pub fn handle_key(&mut self, key: Key) -> Option<Request> {
        self.notice = None;
        let was_help_shown = std::mem::take(&mut self.shows_help);
        match key {
            Key::Char(b'q') | Key::Control(b'c' | b'\\') => return Some(Request::Quit),
            Key::Control(b'z') => return Some(Request::Suspend),
            Key::Control(b'l') => return Some(Request::Repaint),
            _ if was_help_shown => {}
            _ if self.playhead.is_some() && map_replay_key(key).is_some() => return map_replay_key(key),
            Key::Char(b'?' | b'h') | Key::F1 => self.shows_help = true,
            Key::Char(b' ' | b'p') => self.paused = self.paused.is_none().then(|| self.live.clone()),
            Key::Char(b'+' | b'=') => return self.change_interval(true),
            Key::Char(b'-' | b'_') => return self.change_interval(false),
            Key::Char(b's') => self.sort_index = (self.sort_index + 1) % SORT_METRICS.len(),
            Key::Char(b't') | Key::Control(b'i') => self.kind_index = (self.kind_index + 1) % CONSUMER_KINDS.len(),
            Key::Char(b'g') => self.select_next_level(),
            Key::Char(b'b') => return self.select_next_mode(),
            Key::Down | Key::Right | Key::Char(b'j') => self.move_selection(1),
            Key::Up | Key::Left | Key::Char(b'k') => self.move_selection(-1),
            Key::PageDown => self.move_selection(16),
            Key::PageUp => self.move_selection(-16),
            Key::End => self.move_selection(isize::MAX),
            Key::Home => self.selected_cpu = None,
            _ => {}
        }
        None
    }

    fn has_column(&self, metric: &Metric) -> bool {
        let is_measured = self.source.sees_switches() || *metric != metrics::PEAK;
        is_measured && (!metric.needs_counters() || self.available_metrics.contains(&metric))
    }

    /// Returns whether hardware counters are available, which all modes except the default need.
    fn has_counter_modes(&self) -> bool {
        self.has_column(&metrics::UNHALTED)
    }

    fn select_next_mode(&mut self) -> Option<Request> {
        if !self.has_counter_modes() {
            self.notice = Some("there are no unhalted cycles to draw; `unhalted doctor` says why".into());
            return None;
        }
        self.modes.rotate_left(1);
        Some(Request::SetDetail(self.modes[0].detail))
    }

    fn change_interval(&mut self, is_shorter: bool) -> Option<Request> {
        let mut intervals = INTERVALS_US.map(Duration::from_micros).into_iter();
        let next = if is_shorter {
            intervals.rfind(|interval| *interval < self.interval)
        } else {
            intervals.find(|interval| *interval > self.interval)
        }?;
        if next < self.min_interval {
            let is_below_resolution = next < self.source.finest_interval();
            self.notice =
                is_below_resolution.then(|| format!("{} cannot resolve {}", self.source, text::format_duration(next)));
            return None;
        }
        self.interval = next;
        Some(Request::SetInterval(next))
    }

    /// Selects the next grouping level, skipping those for which the topology is unknown.
    fn select_next_level(&mut self) {
        self.level_index = (self.level_index + 1) % LEVELS.len();
        self.rebuild_groups();
        if self.level_index != 0 && self.groups.iter().all(|group| group.label == "?") {
            self.select_next_level();
        }
    }

    fn move_selection(&mut self, offset: isize) {
        let rows = self.build_rows();
        let old_index = rows.iter().position(|row| row.is_selected).unwrap_or(0);
        let new_index = old_index.saturating_add_signed(offset).min(rows.len() - 1);
        self.selected_cpu = (new_index > 0).then(|| rows[new_index].group.cpus[0]);
    }

    fn draw(&self, buffer: &mut Buffer) {
        let area = buffer.area;
        let mut canvas = Canvas::new(buffer, area);
        let rows = self.build_rows();
        let Some(layout) = layout::compute_layout(area, &rows) else {
            canvas.draw_text(0, 0, "The window is too small", self.theme.bold());
            return;
        };
        let selected_row = rows.iter().find(|row| row.is_selected).unwrap_or(&rows[0]);
        header::draw(self, &mut canvas);
        if self.shows_help {
            return help::draw(self, &mut canvas.clip_to(layout.body));
        }
        bars::draw(self, &mut canvas.clip_to(layout.bars), &rows, &layout);
        heat::draw(self, &mut canvas.clip_to(layout.heat), &rows[1..], layout.label_width);
        tasks::draw(self, &mut canvas.clip_to(layout.tasks), selected_row);
    }
}
