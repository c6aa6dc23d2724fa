//! Draws the stacked bars and their values, in the style that the layout selected.

use super::canvas::Canvas;
use super::layout::{BarStyle, COMPACT_HEADER_HEIGHT, Layout};
use super::theme::Theme;
use super::{Row, Screen};
use crate::text;
use crate::views::EIGHTH_BLOCKS;
use ratatui::style::Style;
use unhalted_model::metrics::{self, Metric};

const VALUE_WIDTH: usize = 6;
const MIN_BAR_WIDTH: usize = 18;

/// The horizontal layout of a full line.
struct Columns {
    label_end: usize,
    bar_width: usize,
    values: Vec<&'static Metric>,
}

/// Draws `rows`, the first of which is the total.
pub fn draw(screen: &Screen, canvas: &mut Canvas, rows: &[Row], layout: &Layout) {
    let label_end = layout.label_width + 1;
    let available_width = canvas.width() - label_end - 2;
    let max_values = (available_width.saturating_sub(MIN_BAR_WIDTH) / VALUE_WIDTH).max(1);
    let values: Vec<_> =
        screen.modes[0].values.iter().copied().filter(|metric| screen.has_column(metric)).take(max_values).collect();
    let columns = Columns { label_end, bar_width: available_width - values.len() * VALUE_WIDTH, values };
    draw_headings(screen, canvas, &columns, &rows[0]);

    if layout.bar_style == BarStyle::Full {
        for (index, row) in rows.iter().enumerate() {
            draw_full_line(screen, canvas, 1 + index, row, &columns);
        }
        return;
    }
    draw_full_line(screen, canvas, 1, &rows[0], &columns);
    let groups = &rows[1..];
    // The second full line shows the selected group, or the busiest if the total is selected.
    let find_busiest =
        || groups.iter().max_by_key(|row| row.usage.map(|usage| usage.busy.percent_of(usage.span) as u32));
    if let Some(row) = groups.iter().find(|row| row.is_selected).or_else(find_busiest) {
        draw_full_line(screen, canvas, 2, row, &columns);
    }
    match layout.bar_style {
        BarStyle::Columns { column_count } => draw_short_bars(screen, canvas, groups, column_count, label_end),
        BarStyle::Grid { cell_width, cells_per_line } => {
            draw_grid(screen, canvas, groups, cell_width, cells_per_line, label_end)
        }
        BarStyle::Full => {}
    }
}

fn draw_headings(screen: &Screen, canvas: &mut Canvas, columns: &Columns, total: &Row) {
    let theme = screen.theme;
    let level = screen.get_level().get_name().rsplit(' ').next().unwrap_or_default();
    let start = (columns.label_end + 1).max(level.len() + 2);
    canvas.draw_right_aligned(start - 1, 0, level, theme.bold());
    let mut x = columns.label_end + 1 + columns.bar_width;
    // With colour, the value headings serve as the legend, except for `unsplit`, which has no value column.
    let has_unsplit = total.compute_metric(&metrics::UNSPLIT).is_some_and(|percent| percent >= 1.0);
    let mut legend_x = start;
    for &(segment, metric) in screen.modes[0].segments {
        let is_needed =
            if *metric == metrics::UNSPLIT { has_unsplit } else { !theme.has_colour && screen.has_column(metric) };
        if is_needed && legend_x + 1 + metric.heading.len() <= x {
            let (symbol, style) = theme.get_segment_glyph(segment);
            legend_x = canvas.fill(legend_x, 0, 1, symbol, style) + usize::from(theme.has_colour);
            legend_x = canvas.draw_text(legend_x, 0, metric.heading, theme.dim()) + 1;
        }
    }
    for metric in &columns.values {
        x += VALUE_WIDTH;
        let style = get_metric_style(screen, metric).unwrap_or(theme.plain());
        canvas.draw_right_aligned(x, 0, metric.heading, style.bold());
    }
}

/// Returns the style of the bar segment for `metric`, if it has one.
fn get_metric_style(screen: &Screen, metric: &Metric) -> Option<Style> {
    let (_, style) = screen.theme.get_segment_glyph(screen.modes[0].find_segment(metric)?);
    Some(style)
}

fn draw_label(theme: Theme, canvas: &mut Canvas, (start, end): (usize, usize), y: usize, row: &Row) {
    let style = if row.is_selected { theme.accent() } else { theme.dim() };
    let text: String = row.group.label.chars().take(end - start - 1).collect();
    canvas.draw_right_aligned(end, y, &text, style);
    if row.is_selected {
        canvas.fill(start, y, 1, "▶", style);
    }
}

/// Formats `metric` for `row`. Also returns whether the value is large enough to be shown as non-zero.
fn format_metric(row: &Row, metric: &Metric) -> (String, bool) {
    let value = row.compute_metric(metric);
    let is_estimate = if metric.needs_counters() {
        row.usage.and_then(|usage| usage.hardware).is_some_and(|hardware| hardware.coverage < 0.99)
    } else {
        row.is_estimate || (row.is_irq_estimated && *metric == metrics::IRQ)
    };
    // The `~` of an estimate replaces one decimal, to keep the width.
    let text = if is_estimate && value.is_some() {
        format!("~{}", text::format_value(value, metric.decimals.saturating_sub(1)))
    } else {
        text::format_value(value, metric.decimals)
    };
    (text, value.is_some_and(|value| value >= 0.05))
}

fn draw_full_line(screen: &Screen, canvas: &mut Canvas, y: usize, row: &Row, columns: &Columns) {
    let theme = screen.theme;
    draw_label(theme, canvas, (0, columns.label_end), y, row);
    let mut x = draw_bar(screen, canvas, (columns.label_end + 1, y), columns.bar_width, row);
    for (index, metric) in columns.values.iter().enumerate() {
        x += VALUE_WIDTH;
        let (text, is_nonzero) = format_metric(row, metric);
        let style = if index == 0 { theme.bold() } else { get_metric_style(screen, metric).unwrap_or(theme.dim()) };
        canvas.draw_right_aligned(x, y, &text, if is_nonzero { style } else { theme.faint() });
    }
}

/// Draws the bar of `row` from column `start`, and returns the column after it.
fn draw_bar(screen: &Screen, canvas: &mut Canvas, (start, y): (usize, usize), width: usize, row: &Row) -> usize {
    let theme = screen.theme;
    let Some(usage) = row.usage else {
        canvas.draw_clipped_text(start, y, "no data", width, theme.dim());
        return start + width;
    };
    let mut x = start;
    let mut sum = 0.0;
    for &(segment, metric) in screen.modes[0].segments {
        // Round the cumulative sum, so that rounding errors do not add up in the total length.
        sum += metric.compute_from_usage(&usage).unwrap_or(0.0);
        let end = start + ((sum / 100.0 * width as f64).round() as usize).min(width);
        let (symbol, style) = theme.get_segment_glyph(segment);
        x = canvas.fill(x, y, end - x, symbol, style);
    }
    let (symbol, style) = theme.get_idle_glyph();
    canvas.fill(x, y, start + width - x, symbol, style)
}

fn draw_short_bars(screen: &Screen, canvas: &mut Canvas, groups: &[Row], column_count: usize, label_end: usize) {
    let theme = screen.theme;
    let width = (canvas.width() - 1) / column_count;
    let line_count = groups.len().div_ceil(column_count);
    for (index, row) in groups.iter().enumerate() {
        let x = index / line_count * width;
        let y = COMPACT_HEADER_HEIGHT + index % line_count;
        draw_label(theme, canvas, (x, x + label_end), y, row);
        draw_bar(screen, canvas, (x + label_end + 1, y), width.saturating_sub(label_end + 1 + VALUE_WIDTH), row);
        let (text, is_nonzero) = format_metric(row, screen.modes[0].values[0]);
        canvas.draw_right_aligned(x + width, y, &text, if is_nonzero { theme.bold() } else { theme.faint() });
    }
}

fn draw_grid(
    screen: &Screen,
    canvas: &mut Canvas,
    groups: &[Row],
    cell_width: usize,
    cells_per_line: usize,
    label_end: usize,
) {
    let theme = screen.theme;
    let visible_lines = canvas.height() - COMPACT_HEADER_HEIGHT;
    let line_count = groups.len().div_ceil(cells_per_line);
    let selected_index = groups.iter().position(|row| row.is_selected).unwrap_or(0);
    // If the grid is taller than the panel, scroll to keep the selection visible.
    let first_line = (selected_index / cells_per_line + 1).saturating_sub(visible_lines);
    for (line, cells) in groups.chunks(cells_per_line).skip(first_line).take(visible_lines).enumerate() {
        let y = COMPACT_HEADER_HEIGHT + line;
        canvas.draw_right_aligned(label_end, y, &cells[0].group.label, theme.dim());
        for (index, row) in cells.iter().enumerate() {
            let load = row.compute_metric(screen.modes[0].values[0]).map(|load| load as f32 / 100.0);
            let style = load.filter(|load| *load >= 0.005).map_or(theme.faint(), |load| theme.get_heat_style(load));
            let style = if row.is_selected { theme.selected() } else { style };
            if cell_width == 1 {
                let symbol = load.map_or("?", |load| EIGHTH_BLOCKS[((load * 8.0).round() as usize).clamp(1, 8)]);
                canvas.fill(label_end + 1 + index + index / 8, y, 1, symbol, style);
            } else {
                let number = load.map_or_else(|| "-".into(), |load| format!("{:.0}", load * 100.0));
                canvas.draw_right_aligned(label_end + (index + 1) * cell_width, y, &number, style);
            }
        }
    }
    if first_line > 0 {
        canvas.fill(0, COMPACT_HEADER_HEIGHT, 1, "↑", theme.accent());
    }
    if first_line + visible_lines < line_count {
        canvas.fill(0, canvas.height() - 1, 1, "↓", theme.accent());
    }
}
