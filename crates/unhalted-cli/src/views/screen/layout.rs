//! Divides the window between the panels.
//!
//! 1. The header and the key line take fixed lines. In a wide window, the task panel is a column on the right.
//! 2. Minimum heights are reserved for the heat map and the task panel, if the window is tall enough for them.
//! 3. The bars use the most detailed `BarStyle` that fits the remaining lines.
//! 4. The heat map takes one line per group, or two thirds of the remainder if that is more, rounded down to bands of
//!    equal height. The task panel takes the rest.

use super::Row;
use ratatui::layout::Rect;

const HEADER_HEIGHT: usize = 2;
/// The heat map's title and time axis.
const HEAT_FRAME_HEIGHT: usize = 2;
const MIN_HEAT_LINES: usize = 3;
const MAX_BAND_HEIGHT: usize = 6;
const MIN_TASKS_HEIGHT: usize = 5;
const MIN_WIDTH_FOR_SIDE_PANEL: usize = 140;
/// From this height, a blank line precedes each panel.
const MIN_HEIGHT_FOR_GAPS: usize = 32;
/// The lines above compact bars: the headings, the total and the selected group.
pub const COMPACT_HEADER_HEIGHT: usize = 3;
/// The width of a grid cell that shows a percentage.
const NUMBER_CELL_WIDTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarStyle {
    /// One line per group, with all its values.
    Full,
    /// Short bars in several columns.
    Columns { column_count: usize },
    /// One cell per group: a block character if `cell_width` is 1, and otherwise a percentage.
    Grid { cell_width: usize, cells_per_line: usize },
}

pub struct Layout {
    pub body: Rect,
    pub bars: Rect,
    pub heat: Rect,
    pub tasks: Rect,
    pub bar_style: BarStyle,
    pub label_width: usize,
}

/// Computes the layout of `rows`, the first of which is the total. Returns `None` if `area` is too small.
pub fn compute_layout(area: Rect, rows: &[Row]) -> Option<Layout> {
    let width = usize::from(area.width);
    let height = usize::from(area.height);
    let group_count = rows.len() - 1;
    if width < 30 || height < 7 {
        return None;
    }
    let label_width = rows.iter().map(|row| row.group.label.chars().count()).max()?.clamp(4, 14);
    let gap = usize::from(height >= MIN_HEIGHT_FOR_GAPS);
    let content_height = height - HEADER_HEIGHT - 1 - 3 * gap;
    let side_width = if width >= MIN_WIDTH_FOR_SIDE_PANEL { (width / 3).min(70) } else { 0 };
    let main_width = width - side_width;
    let min_tasks_height = if side_width == 0 && content_height >= 16 { MIN_TASKS_HEIGHT } else { 0 };
    let min_heat_height = if content_height >= 10 { HEAT_FRAME_HEIGHT + MIN_HEAT_LINES.min(group_count) } else { 0 };
    let max_bars_height = content_height - min_tasks_height - min_heat_height;

    let (bar_style, bars_height) = if group_count + 2 <= max_bars_height.min(content_height * 3 / 5).max(4) {
        (BarStyle::Full, group_count + 2)
    } else {
        let max_lines = max_bars_height - COMPACT_HEADER_HEIGHT;
        let (bar_style, line_count) = select_compact_style(group_count, main_width, label_width, max_lines);
        (bar_style, COMPACT_HEADER_HEIGHT + line_count)
    };

    let mut max_heat_lines = (content_height - bars_height - min_tasks_height).saturating_sub(HEAT_FRAME_HEIGHT);
    if min_tasks_height > 0 {
        max_heat_lines = (max_heat_lines * 2 / 3).max(group_count.min(max_heat_lines));
    }
    let heat_lines = match max_heat_lines / group_count.max(1) {
        _ if min_heat_height == 0 => 0,
        0 => group_count.div_ceil(group_count.div_ceil(max_heat_lines)),
        band_height if side_width > 0 => group_count * band_height,
        band_height => group_count * band_height.min(MAX_BAND_HEIGHT),
    };
    let heat_height = if heat_lines > 0 { HEAT_FRAME_HEIGHT + heat_lines } else { 0 };

    let to_rect =
        |x: usize, y: usize, width: usize, height: usize| Rect::new(x as u16, y as u16, width as u16, height as u16);
    let top = HEADER_HEIGHT + gap;
    let body_height = content_height + 2 * gap;
    let tasks_offset = bars_height + heat_height + 2 * gap;
    Some(Layout {
        body: to_rect(0, top, width, body_height),
        bars: to_rect(0, top, main_width, bars_height),
        heat: to_rect(0, top + bars_height + gap, main_width, heat_height),
        tasks: if side_width > 0 {
            to_rect(main_width + 1, top, side_width - 1, body_height)
        } else {
            to_rect(0, top + tasks_offset, width, body_height - tasks_offset)
        },
        bar_style,
        label_width,
    })
}

/// Returns the most detailed compact style that fits `group_count` groups in `max_lines`, and its line count.
fn select_compact_style(group_count: usize, width: usize, label_width: usize, max_lines: usize) -> (BarStyle, usize) {
    let max_columns = (width - 1) / (label_width + 15);
    // Use only half of `max_lines` if possible, to leave lines for the heat map.
    let column_count = group_count.div_ceil((max_lines / 2).max(1)).min(max_columns).max(1);
    let line_count = group_count.div_ceil(column_count);
    if line_count <= max_lines {
        return (BarStyle::Columns { column_count }, line_count);
    }
    let grid_width = width - label_width - 2;
    // A line has a multiple of four percentages.
    let cells_per_line = (grid_width / NUMBER_CELL_WIDTH / 4 * 4).max(1);
    let line_count = group_count.div_ceil(cells_per_line);
    if line_count <= max_lines {
        return (BarStyle::Grid { cell_width: NUMBER_CELL_WIDTH, cells_per_line }, line_count);
    }
    // Block characters are in runs of eight, separated by a space.
    let cells_per_line = (grid_width / 9).max(1) * 8;
    (BarStyle::Grid { cell_width: 1, cells_per_line }, group_count.div_ceil(cells_per_line).min(max_lines))
}
