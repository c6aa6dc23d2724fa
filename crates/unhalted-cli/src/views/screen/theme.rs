//! Colours and symbols. Without colour, the symbols alone carry the meaning.

use ratatui::style::{Color, Style};

/// 256-colour palette indices, from dark violet through red to yellow. Lightness increases monotonically, so the
/// scale is readable with colour blindness.
const HEAT_COLOURS: [u8; 10] = [61, 97, 133, 169, 168, 204, 203, 209, 215, 221];
/// Muted blues for the peak, which is often 100% and must not dominate the mean.
const PEAK_COLOURS: [u8; 5] = [235, 237, 60, 67, 74];
/// Greys for the peak when it is drawn as the background of the mean.
const PEAK_BACKGROUNDS: [u8; 5] = [233, 234, 235, 237, 238];
const PEAK_SYMBOLS: [&str; 5] = ["·", "-", "░", "▒", "▓"];

/// A segment of a stacked bar, which determines its colour.
#[derive(Clone, Copy)]
pub enum BarSegment {
    User,
    System,
    Irq,
    Unsplit,
    Steal,
}

#[derive(Clone, Copy)]
pub struct Theme {
    pub has_colour: bool,
}

impl Theme {
    pub fn from_environment() -> Self {
        Self { has_colour: crate::charset::is_colour_allowed() }
    }

    fn get_foreground(self, index: u8) -> Style {
        if self.has_colour { Style::new().fg(Color::Indexed(index)) } else { Style::new() }
    }

    pub fn plain(self) -> Style {
        Style::new()
    }

    pub fn bold(self) -> Style {
        Style::new().bold()
    }

    pub fn dim(self) -> Style {
        self.get_foreground(245)
    }

    pub fn faint(self) -> Style {
        self.get_foreground(239)
    }

    pub fn accent(self) -> Style {
        self.get_foreground(75).bold()
    }

    pub fn warning(self) -> Style {
        self.get_foreground(214).bold()
    }

    pub fn selected(self) -> Style {
        self.accent().reversed()
    }

    pub fn get_segment_glyph(self, segment: BarSegment) -> (&'static str, Style) {
        let (symbol, index) = match segment {
            BarSegment::User => ("█", 78),
            BarSegment::System => ("▓", 69),
            BarSegment::Irq => ("▒", 221),
            BarSegment::Unsplit => ("░", 249),
            BarSegment::Steal => ("!", 203),
        };
        (if self.has_colour { "▆" } else { symbol }, self.get_foreground(index))
    }

    /// Returns the symbol and style of the idle remainder of a bar.
    pub fn get_idle_glyph(self) -> (&'static str, Style) {
        if self.has_colour { ("▆", self.get_foreground(236)) } else { ("·", Style::new()) }
    }

    /// Returns the style for a mean `load` from 0 to 1.
    pub fn get_heat_style(self, load: f32) -> Style {
        self.get_foreground(HEAT_COLOURS[quantize_load(load, HEAT_COLOURS.len())])
    }

    /// Returns the symbol and style for a peak `load` from 0 to 1.
    pub fn get_peak_glyph(self, load: f32) -> (&'static str, Style) {
        let level = quantize_load(load, PEAK_COLOURS.len());
        (if self.has_colour { "▀" } else { PEAK_SYMBOLS[level] }, self.get_foreground(PEAK_COLOURS[level]))
    }

    /// Returns the background style for a peak `load` from 0 to 1.
    pub fn get_peak_background(self, load: f32) -> Style {
        if self.has_colour {
            Style::new().bg(Color::Indexed(PEAK_BACKGROUNDS[quantize_load(load, PEAK_BACKGROUNDS.len())]))
        } else {
            Style::new()
        }
    }
}

fn quantize_load(load: f32, level_count: usize) -> usize {
    ((load * level_count as f32) as usize).min(level_count - 1)
}
