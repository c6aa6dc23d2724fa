//! Draws the heat map: one band per group of CPUs and one column per interval, with the newest on the right.
//!
//! The height and colour of a column show the mean load. The peak is a strip below the column, or its background if
//! the band is one line high, so that a burst is visible even if the mean rounds to zero. If there are more groups than
//! lines, adjacent groups share a band.

use super::canvas::Canvas;
use super::history::Cell;
use super::theme::Theme;
use super::{Row, Screen};
use crate::text;
use crate::views::EIGHTH_BLOCKS;
use ratatui::style::Style;

const BURST_SYMBOL: &str = "░";
const GAP_SYMBOL: &str = "?";
const AXIS_LABEL_SPACING: usize = 15;

pub fn draw(screen: &Screen, canvas: &mut Canvas, groups: &[Row], label_width: usize) {
    let line_count = canvas.height().saturating_sub(2);
    if line_count == 0 || groups.is_empty() {
        return;
    }
    let theme = screen.theme;
    let groups_per_band = groups.len().div_ceil(line_count);
    let band_height = (line_count / groups.len()).max(1);
    let peak_label = if screen.source.sees_switches() {
        Some("busiest ms")
    } else {
        (groups_per_band > 1 || screen.level_index != 0).then_some("busiest CPU")
    };
    let has_peak_strip = band_height > 1 && peak_label.is_some();
    draw_title(screen, canvas, groups_per_band, peak_label, has_peak_strip);

    let left = label_width + 2;
    let right = canvas.width() - 1;
    let iter_columns = || (left..right).rev().zip(screen.get_displayed().history.iter_newest_first());
    let chart_height = band_height - usize::from(has_peak_strip);
    for (index, band) in groups.chunks(groups_per_band).enumerate() {
        let bottom = index * band_height + chart_height;
        let style = if band.iter().any(|row| row.is_selected) { theme.accent() } else { theme.dim() };
        let label: String = band[0].group.label.chars().take(label_width).collect();
        let suffix = if band.len() > 1 { "+" } else { "" };
        canvas.draw_right_aligned(left - 1, bottom, &format!("{label}{suffix}"), style);
        canvas.fill(left, bottom, right - left - iter_columns().count(), "·", theme.faint());
        let cpus: Vec<_> = band.iter().flat_map(|row| &row.group.cpus).copied().collect();
        for (x, column) in iter_columns() {
            let Some(cell) = column.get_cell(&cpus) else {
                canvas.fill(x, bottom, 1, GAP_SYMBOL, theme.warning());
                continue;
            };
            if band_height == 1 {
                let (symbol, style) = get_mean_and_peak_glyph(theme, &cell);
                canvas.fill(x, bottom, 1, symbol, style);
                continue;
            }
            let (eighths, style) = get_column_height(theme, cell.mean, chart_height);
            for level in 0..eighths.div_ceil(8) {
                canvas.fill(x, bottom - level, 1, EIGHTH_BLOCKS[(eighths - 8 * level).min(8)], style);
            }
            if has_peak_strip {
                let (symbol, style) = theme.get_peak_glyph(cell.peak);
                canvas.fill(x, bottom + 1, 1, symbol, style);
            }
        }
    }

    let Some((_, newest)) = iter_columns().next() else { return };
    let newest_label = match screen.playhead {
        Some(playhead) => playhead.position.in_seconds(),
        None if screen.is_paused() => "paused".into(),
        None => "now".into(),
    };
    canvas.draw_right_aligned(right, line_count + 1, &newest_label, theme.dim());
    for (x, column) in iter_columns().step_by(AXIS_LABEL_SPACING).skip(1).filter(|(x, _)| *x >= left + 6) {
        // Round to a multiple of the interval, so that the labels do not jitter.
        let age = newest.end.duration_since(column.end).unwrap_or_default();
        let age = screen.interval.mul_f64(age.div_duration_f64(screen.interval).round());
        canvas.draw_right_aligned(x + 1, line_count + 1, &format!("-{}", text::format_duration(age)), theme.dim());
    }
}

fn draw_title(
    screen: &Screen,
    canvas: &mut Canvas,
    groups_per_band: usize,
    peak_label: Option<&str>,
    has_peak_strip: bool,
) {
    let theme = screen.theme;
    let title = match groups_per_band {
        1 => "Busy over time".into(),
        count => format!("Busy over time, {count} {}s a line", screen.get_level().get_name()),
    };
    let end = canvas.draw_title(&title, theme.bold(), theme.faint());
    let mut legend = vec![(" mean ", theme.dim())];
    legend.extend([1, 3, 4, 6].map(|eighths| (EIGHTH_BLOCKS[eighths], theme.get_heat_style(eighths as f32 / 6.0))));
    if let Some(name) = peak_label {
        legend.extend([("  ", theme.dim()), (name, theme.dim()), (" ", theme.dim())]);
        if has_peak_strip {
            for load in [0.3, 0.5, 0.7, 1.0] {
                let (symbol, style) = theme.get_peak_glyph(load);
                legend.push((if theme.has_colour { "■" } else { symbol }, style));
            }
        } else {
            legend.push(get_mean_and_peak_glyph(theme, &Cell { mean: 0.0, peak: 1.0 }));
        }
    }
    canvas.draw_legend(end, &legend);
}

/// Returns the height of a column in eighths of a line, which is at least 1, and its style.
fn get_column_height(theme: Theme, mean: f32, line_count: usize) -> (usize, Style) {
    match (mean * (8 * line_count) as f32).round() as usize {
        0 => (1, theme.faint()),
        eighths => (eighths, theme.get_heat_style(mean)),
    }
}

/// Returns one styled character that shows both the mean and the peak of `cell`.
fn get_mean_and_peak_glyph(theme: Theme, cell: &Cell) -> (&'static str, Style) {
    match get_column_height(theme, cell.mean, 1) {
        // Without colour the background is invisible, so a burst with a low mean gets its own symbol.
        (1, _) if cell.peak >= 0.5 => (BURST_SYMBOL, theme.get_peak_glyph(cell.peak).1),
        (eighths, style) if cell.peak > cell.mean + 0.2 => {
            (EIGHTH_BLOCKS[eighths], style.patch(theme.get_peak_background(cell.peak)))
        }
        (eighths, style) => (EIGHTH_BLOCKS[eighths], style),
    }
}
