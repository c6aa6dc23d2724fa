//! The help page.

use super::Screen;
use super::canvas::Canvas;

const COMMON_KEYS: [(&str, &str); 5] = [
    ("↑ ↓", "select a CPU (also j k, PgUp PgDn, End; Home for all)"),
    ("g", "group by CPU, core, socket, node or core type"),
    ("s", "sort by number, busy, peak, steal or interrupts"),
    ("t", "list tasks, commands or cgroups"),
    ("b", "with counters: bars of time, cycles, top-down or C-states"),
];
const LIVE_KEYS: [(&str, &str); 2] =
    [("+ -", "raise or lower the rate"), ("p Space", "pause the picture; sampling goes on")];
const REPLAY_KEYS: [(&str, &str); 2] = [
    ("← → < >", "seek by one interval, or ten; 0 and $ go to the ends"),
    ("+ - p", "zoom in, zoom out, play or pause"),
];
const QUIT_KEY: (&str, &str) = ("q", "quit (any other key closes this help)");
const DESCRIPTION_X: usize = 12;

pub fn draw(screen: &Screen, canvas: &mut Canvas) {
    let theme = screen.theme;
    canvas.draw_title("Help", theme.bold(), theme.faint());
    let mut y = 1;
    let context_keys = if screen.playhead.is_some() { REPLAY_KEYS } else { LIVE_KEYS };
    for (keys, action) in COMMON_KEYS.into_iter().chain(context_keys).chain([QUIT_KEY]) {
        canvas.draw_text(3, y, keys, theme.accent());
        canvas.draw_text(DESCRIPTION_X, y, action, theme.plain());
        y += 1;
    }
    let mode = screen.modes[0];
    let bar_only_metrics =
        mode.segments.iter().map(|(_, metric)| metric).filter(|metric| !mode.values.contains(metric));
    for metric in mode.values.iter().chain(bar_only_metrics).filter(|metric| screen.has_column(metric)) {
        y += 1;
        if let Some(segment) = mode.find_segment(metric) {
            let (symbol, style) = theme.get_segment_glyph(segment);
            canvas.fill(1, y, 1, symbol, style);
        }
        canvas.draw_text(3, y, metric.heading, theme.bold());
        canvas.draw_text(DESCRIPTION_X, y, metric.help, theme.plain());
    }
    canvas.draw_text(
        3,
        y + 2,
        "Values are percent. - is unknown, ~ an estimate, ? a gap in the heat map.",
        theme.dim(),
    );
    canvas.draw_text(3, y + 3, "`unhalted doctor` says which sources work here.", theme.dim());
}
