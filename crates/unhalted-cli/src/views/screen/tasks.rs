//! Draws the tasks, commands or cgroups that used the selected CPUs in the displayed interval.

use super::canvas::Canvas;
use super::theme::BarSegment;
use super::{CONSUMER_KINDS, Row, Screen};
use crate::text::truncate_start;
use unhalted_model::{Consumer, ConsumerKind, Nanos, Sample, list_top_consumers};

const PERCENT_END: usize = 8;
const TIME_END: usize = 16;
const PID_END: usize = 25;
const NAME_WIDTH: usize = 23;

enum Line<'a> {
    Consumer(Consumer<'a>),
    /// Busy time that is not attributed to any task.
    Unattributed(&'static str, BarSegment),
}

pub fn draw(screen: &Screen, canvas: &mut Canvas, row: &Row) {
    let theme = screen.theme;
    let kind = CONSUMER_KINDS[screen.kind_index];
    if canvas.height() < 3 {
        return;
    }
    let noun = match kind {
        ConsumerKind::Task => "Tasks",
        ConsumerKind::Command => "Commands",
        ConsumerKind::Cgroup => "Cgroups",
    };
    let cpu_label = if screen.selected_cpu.is_none() {
        "all CPUs".into()
    } else {
        format!("{} {}", screen.get_level().get_name(), row.group.label)
    };
    let end = canvas.draw_title(&format!("{noun} on {cpu_label}"), theme.bold(), theme.faint());
    let is_polled = !screen.source.sees_switches();
    if is_polled {
        canvas.draw_legend(end, &[(" estimate: polled, by last CPU", theme.dim())]);
    }

    let name_start = if kind == ConsumerKind::Task { PID_END } else { TIME_END } + 2;
    let shows_cgroup = kind == ConsumerKind::Task && canvas.width() >= name_start + NAME_WIDTH + 12;
    canvas.draw_right_aligned(PERCENT_END, 1, "%CPU", theme.dim());
    canvas.draw_right_aligned(TIME_END, 1, "time", theme.dim());
    canvas.draw_right_aligned(PID_END, 1, if kind == ConsumerKind::Task { "pid" } else { "" }, theme.dim());
    canvas.draw_text(name_start, 1, if kind == ConsumerKind::Cgroup { "cgroup" } else { "name" }, theme.dim());
    canvas.draw_text(name_start + NAME_WIDTH, 1, if shows_cgroup { "cgroup" } else { "" }, theme.dim());

    let Some(sample) = &screen.get_displayed().sample else { return };
    for (y, (time, line)) in (2..canvas.height()).zip(build_lines(sample, row, kind, is_polled)) {
        let percent = time.percent_of(sample.interval);
        let style = if percent >= 0.05 { theme.bold() } else { theme.dim() };
        canvas.draw_right_aligned(PERCENT_END, y, &format!("{percent:.1}"), style);
        canvas.draw_right_aligned(TIME_END, y, &time.to_string(), theme.dim());
        let consumer = match line {
            Line::Consumer(consumer) => consumer,
            Line::Unattributed(name, segment) => {
                canvas.draw_text(name_start, y, name, theme.get_segment_glyph(segment).1);
                continue;
            }
        };
        let cgroup = consumer.example.cgroup.as_deref().map(|path| sample.cgroup_names.format_label(path));
        let name = match kind {
            ConsumerKind::Cgroup => cgroup.as_deref().unwrap_or("(removed or out of sight)"),
            _ => consumer.name.unwrap_or("(unknown)"),
        };
        let thread_suffix = if consumer.threads > 1 { format!(" ×{}", consumer.threads) } else { String::new() };
        let name_width = if shows_cgroup { NAME_WIDTH - 1 } else { canvas.width().saturating_sub(name_start + 1) };
        let name_width = name_width.saturating_sub(thread_suffix.chars().count());
        let end = canvas.draw_clipped_text(name_start, y, &truncate_start(name, name_width), name_width, theme.plain());
        canvas.draw_text(end, y, &thread_suffix, theme.dim());
        if kind == ConsumerKind::Task {
            let pid = consumer.pid.map_or_else(|| "-".into(), |pid| pid.to_string());
            canvas.draw_right_aligned(PID_END, y, &pid, theme.dim());
        }
        if shows_cgroup && let Some(cgroup) = &cgroup {
            let x = name_start + NAME_WIDTH;
            canvas.draw_text(x, y, &truncate_start(cgroup, canvas.width() - x - 1), theme.dim());
        }
    }
}

/// Returns the consumers of `kind` on the CPUs of `row`, and the unattributed time, sorted by descending time.
fn build_lines<'a>(sample: &'a Sample, row: &Row, kind: ConsumerKind, is_polled: bool) -> Vec<(Nanos, Line<'a>)> {
    let Some(usage) = row.usage else { return Vec::new() };
    let consumers = list_top_consumers(sample, &row.group.cpus, kind);
    let mut lines: Vec<_> = consumers.into_iter().map(|consumer| (consumer.time, Line::Consumer(consumer))).collect();
    let task_time: Nanos = lines.iter().map(|(time, _)| *time).sum();
    // Without the BPF probe, a task's time includes the interrupts that preempted it.
    let irq_time = usage.irq.unwrap_or_default().min(usage.busy - task_time);
    let irq_label = if row.is_irq_estimated { "(interrupts) ~" } else { "(interrupts)" };
    lines.push((irq_time, Line::Unattributed(irq_label, BarSegment::Irq)));
    let unattributed_time = usage.in_tasks() - task_time;
    // With a polled source, a small remainder is only quantization error.
    let tolerance = if is_polled { Nanos::from_millis(20) } else { Nanos::ZERO };
    if unattributed_time > tolerance {
        lines.push((unattributed_time, Line::Unattributed("(tasks not seen)", BarSegment::Unsplit)));
    }
    lines.retain(|(time, _)| *time > Nanos::ZERO);
    lines.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    lines
}
