//! Draws within a rectangle. Everything is clipped to it, so no window size can cause a panic.

use crate::text::escape_control_chars;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

pub struct Canvas<'a> {
    buffer: &'a mut Buffer,
    area: Rect,
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer, area: Rect) -> Self {
        Self { area: area.intersection(buffer.area), buffer }
    }

    /// Returns a canvas for `area`, which is in screen coordinates.
    pub fn clip_to(&mut self, area: Rect) -> Canvas<'_> {
        Canvas::new(self.buffer, area)
    }

    pub fn width(&self) -> usize {
        self.area.width.into()
    }

    pub fn height(&self) -> usize {
        self.area.height.into()
    }

    /// Draws `text` with its control characters escaped, and returns the column after it.
    pub fn draw_text(&mut self, x: usize, y: usize, text: &str, style: Style) -> usize {
        self.draw_clipped_text(x, y, text, usize::MAX, style)
    }

    pub fn draw_clipped_text(&mut self, x: usize, y: usize, text: &str, width: usize, style: Style) -> usize {
        if x >= self.width() || y >= self.height() {
            return x;
        }
        let max_width = width.min(self.width() - x);
        let screen_x = self.area.x + x as u16;
        let screen_y = self.area.y + y as u16;
        let (end_x, _) = self.buffer.set_stringn(screen_x, screen_y, escape_control_chars(text), max_width, style);
        (end_x - self.area.x).into()
    }

    /// Draws `text`, whose characters must each be one column wide, so that it ends before column `end`.
    pub fn draw_right_aligned(&mut self, end: usize, y: usize, text: &str, style: Style) {
        self.draw_text(end.saturating_sub(text.chars().count()), y, text, style);
    }

    /// Draws the trusted, single-column `symbol` `count` times, and returns the column after the last.
    pub fn fill(&mut self, x: usize, y: usize, count: usize, symbol: &str, style: Style) -> usize {
        if y < self.height() {
            for x in x..(x + count).min(self.width()) {
                self.buffer[(self.area.x + x as u16, self.area.y + y as u16)].set_symbol(symbol).set_style(style);
            }
        }
        x + count
    }

    /// Draws `title` on the first line, followed by a horizontal rule. Returns the column where the rule starts.
    pub fn draw_title(&mut self, title: &str, style: Style, rule_style: Style) -> usize {
        let end = self.draw_text(1, 0, title, style) + 1;
        self.fill(end, 0, self.width().saturating_sub(end + 1), "─", rule_style);
        end
    }

    /// Draws `spans` at the right end of the first line, unless they would start before column `min_x`.
    pub fn draw_legend(&mut self, min_x: usize, spans: &[(&str, Style)]) {
        let width: usize = spans.iter().map(|(text, _)| text.chars().count()).sum();
        let Some(mut x) = self.width().checked_sub(width + 1).filter(|x| *x >= min_x) else { return };
        for (text, style) in spans {
            x = self.draw_text(x, 0, text, Style::reset().patch(*style));
        }
    }
}
