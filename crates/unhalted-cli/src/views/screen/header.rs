//! Draws the two header lines, and the key line at the bottom.

use super::canvas::Canvas;
use super::{Playhead, SORT_METRICS, Screen};
use crate::text::{self, format_count};
use crate::views::describe;
use ratatui::style::Style;

pub fn draw(screen: &Screen, canvas: &mut Canvas) {
    draw_machine_line(screen, canvas);
    draw_source_line(screen, canvas);
    draw_key_line(screen, canvas);
}

fn draw_machine_line(screen: &Screen, canvas: &mut Canvas) {
    let Screen { theme, machine, .. } = screen;
    let sample = screen.get_displayed().sample.as_ref();
    let time = sample.map(|sample| screen.time_formatter.format(sample.end, " %H:%M:%S ")).unwrap_or_default();
    let start = canvas.draw_text(0, 0, " unhalted ", theme.selected()) + 1;
    let max_width = canvas.width().saturating_sub(start + time.len());
    let mut line = format_count(machine.topology.online.len(), "CPU");
    if let Some(processor) = describe::format_processor(&machine.identity) {
        line += &format!(" · {processor}");
    }
    let optional_fields = [
        describe::format_platform(&machine.identity),
        machine.hostname.clone(),
        describe::format_topology(&machine.topology),
    ];
    for field in optional_fields.into_iter().flatten() {
        let extended_line = format!("{line} · {field}");
        if extended_line.chars().count() > max_width {
            break;
        }
        line = extended_line;
    }
    canvas.draw_clipped_text(start, 0, &line, max_width, theme.plain());
    canvas.draw_right_aligned(canvas.width(), 0, &time, theme.dim());
}

fn draw_source_line(screen: &Screen, canvas: &mut Canvas) {
    let Screen { theme, source, .. } = screen;
    let mut x = 1;
    let mut append = |text: &str, style| x = canvas.draw_text(x, 1, text, style);
    append("source ", theme.dim());
    append(source.name(), if source.is_estimate() { theme.warning() } else { theme.accent() });
    if let Some(Playhead { position, duration, .. }) = screen.playhead {
        append(&format!(" · replay at {} of {duration}", position.in_seconds()), theme.plain());
    } else {
        append(&format!(": {}", source.summary()), if source.is_estimate() { theme.warning() } else { theme.dim() });
    }
    append(" · every ", theme.dim());
    append(&text::format_duration(screen.interval), theme.plain());
    if let Some(watts) = screen.get_displayed().sample.as_ref().and_then(|sample| sample.package_watts) {
        append(&format!(" · {watts:.0} W"), theme.plain());
    }
    if let Some(name) = screen.modes[0].name {
        append(&format!(" · bars: {name}"), theme.plain());
    }
    if let Some((status, style)) = get_status(screen) {
        append(" · ", theme.dim());
        append(&status, style);
    }
}

/// Returns the most important caveat about the displayed values, with its style.
fn get_status(screen: &Screen) -> Option<(String, Style)> {
    let theme = screen.theme;
    let cpus = screen.get_displayed().sample.as_ref().map_or(&[][..], |sample| &sample.cpus);
    let fallback_source = cpus.iter().map(|cpu| cpu.source).find(|source| *source != screen.source);
    let has_steal = || cpus.iter().any(|cpu| cpu.usage.is_some_and(|usage| usage.steal.is_some()));
    if screen.is_paused() {
        Some(("PAUSED".into(), theme.warning()))
    } else if !cpus.is_empty() && cpus.iter().all(|cpu| cpu.usage.is_none()) {
        Some((if screen.playhead.is_some() { "a gap" } else { "counters unavailable" }.into(), theme.warning()))
    } else if cpus.iter().any(|cpu| cpu.recorded.is_coarse) {
        Some(("switches lost (~ mean)".into(), theme.warning()))
    } else if let Some(source) = fallback_source {
        let cpu_count = cpus.iter().filter(|cpu| cpu.source == source).count();
        let suffix = if source.is_estimate() { " (~ estimate)" } else { "" };
        Some((format!("{} by {source}{suffix}", format_count(cpu_count, "CPU")), theme.warning()))
    } else if let Some(cause) = screen.idle_polling.filter(|_| screen.has_counter_modes()) {
        Some((format!("{cause}: idle can be unhalted"), theme.dim()))
    } else if !screen.machine.identity.reports_steal && !cpus.is_empty() && !has_steal() {
        Some(("steal not reported".into(), theme.dim()))
    } else {
        None
    }
}

fn draw_key_line(screen: &Screen, canvas: &mut Canvas) {
    let theme = screen.theme;
    let y = canvas.height() - 1;
    if let Some(notice) = &screen.notice {
        canvas.draw_text(1, y, notice, theme.warning());
        return;
    }
    let sort_label = SORT_METRICS[screen.sort_index].map_or("sort".into(), |metric| format!("sort:{}", metric.heading));
    let view_keys = [("g", "group"), ("s", &*sort_label), ("t", "tasks")];
    let mut keys = vec![("q", "quit"), ("?", "help"), ("↑↓", "select")];
    if let Some(Playhead { is_playing, .. }) = screen.playhead {
        keys.extend([("←→", "seek"), ("+-", "zoom"), ("p", if is_playing { "pause" } else { "play" })]);
        keys.extend(view_keys);
    } else {
        keys.extend(view_keys);
        keys.extend([("+-", "rate"), ("p", if screen.is_paused() { "resume" } else { "pause" })]);
    }
    if screen.has_counter_modes() {
        keys.push(("b", "bars"));
    }
    let mut x = 1;
    for (key, action) in keys {
        x = canvas.draw_text(x, y, key, theme.accent()) + 1;
        x = canvas.draw_text(x, y, action, theme.dim()) + 2;
    }
}
