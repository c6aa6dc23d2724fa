//! Escaping of untrusted text, and formatting of values for display.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::time::{Duration, SystemTime};
use textwrap::core::display_width;
use unhalted_model::Nanos;
use unhalted_model::text_table::{self, TextColumn};

/// Returns whether `c` is a control character, or a Unicode format character that reorders or hides text.
fn is_control_char(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// Replaces each control character in `text` with the result of `escape`.
fn replace_control_chars(text: &str, escape: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_control_char) {
        return text.into();
    }
    text.chars().map(|c| if is_control_char(c) { escape(c) } else { c.to_string() }).collect()
}

/// Replaces the control characters in `text` with Rust escape sequences.
pub fn escape_control_chars(text: &str) -> Cow<'_, str> {
    replace_control_chars(text, |c| c.escape_default().to_string())
}

/// Escapes control characters in `text`, and prefixes `'` if a spreadsheet would evaluate it as a formula.
pub fn escape_csv_cell(text: &str) -> String {
    let prefix = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{prefix}{}", escape_control_chars(text))
}

/// Serializes `value` with all control characters escaped. `serde_json` escapes only those below U+0020.
pub fn escape_json(value: &serde_json::Value) -> String {
    let json = value.to_string();
    match replace_control_chars(&json, |c| format!("\\u{:04x}", c as u32)) {
        Cow::Owned(escaped) => escaped,
        Cow::Borrowed(_) => json,
    }
}

/// Writes `message` to standard error. Write errors are ignored, because the stream may be closed.
pub fn print_notice(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "unhalted: {}", escape_control_chars(&message.to_string()));
}

/// Calls [`print_notice`] for each of `messages`.
pub fn print_notices(messages: impl IntoIterator<Item = impl Display>) {
    for message in messages {
        print_notice(message);
    }
}

/// Formats `time` with three significant digits, in the largest unit that fits.
pub fn format_duration(time: Duration) -> String {
    Nanos::from(time).to_string()
}

/// Formats `bytes` in SI units, such as `1.2 MB`.
pub fn format_size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// Formats `value` with `decimals` decimal places, or as `-` if it is `None`.
pub fn format_value(value: Option<f64>, decimals: usize) -> String {
    value.map_or_else(|| "-".into(), |value| format!("{value:.decimals$}"))
}

/// Formats `count` with the singular or plural of `noun`: `1 core`, `2 cores`.
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Truncates the start of `path` to at most `width` characters, because the end is the distinctive part.
pub fn truncate_start(path: &str, width: usize) -> String {
    match path.chars().count().checked_sub(width) {
        Some(excess @ 1..) => std::iter::once('…').chain(path.chars().skip(excess + 1)).collect(),
        _ => path.into(),
    }
}

/// Escapes `text`, and truncates its end to at most `width` terminal columns.
pub fn escape_and_truncate(text: &str, width: usize) -> String {
    let mut text = escape_control_chars(text).into_owned();
    if display_width(&text) > width {
        while display_width(&text) >= width && text.pop().is_some() {}
        text.push('…');
    }
    text
}

/// Aligns `rows` in `columns`, measuring the cells in terminal columns.
pub fn align_rows(columns: &[TextColumn], rows: &[impl AsRef<[String]>]) -> Vec<String> {
    text_table::align_rows(columns, rows, |cell| if cell.is_ascii() { cell.len() } else { display_width(cell) })
}

/// Returns the number of terminal columns available to a table on standard output.
pub fn get_stdout_width() -> usize {
    match rustix::termios::tcgetwinsize(std::io::stdout()) {
        Ok(size) if size.ws_col > 0 => usize::from(size.ws_col).clamp(60, 160),
        _ => 100,
    }
}

/// Applies ANSI styles to text if colour is enabled.
#[derive(Clone, Copy)]
pub struct Styler {
    is_enabled: bool,
}

impl Styler {
    pub fn for_stdout() -> Self {
        Self { is_enabled: std::io::stdout().is_terminal() && crate::charset::is_colour_allowed() }
    }

    fn apply_sgr(self, code: &str, text: &str) -> String {
        if self.is_enabled { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
    }

    pub fn plain(self, text: &str) -> String {
        text.into()
    }

    pub fn bold(self, text: &str) -> String {
        self.apply_sgr("1", text)
    }

    pub fn dim(self, text: &str) -> String {
        self.apply_sgr("2", text)
    }

    pub fn warning(self, text: &str) -> String {
        self.apply_sgr("1;33", text)
    }

    /// Colours `text` according to `load`, which is from 0 to 1.
    pub fn heat(self, load: f64, text: &str) -> String {
        let code = match load {
            ..0.4 => "34",
            ..0.8 => "36",
            _ => "33",
        };
        self.apply_sgr(code, text)
    }
}

/// A formatter for local time, which caches the time zone.
pub struct TimeFormatter(jiff::tz::TimeZone);

impl TimeFormatter {
    pub fn local() -> Self {
        Self(jiff::tz::TimeZone::system())
    }

    /// Formats `time` with the strftime `pattern`.
    pub fn format(&self, time: SystemTime, pattern: &str) -> String {
        self.0.to_datetime(time.try_into().unwrap_or_default()).strftime(pattern).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_control_chars() {
        assert_eq!(escape_control_chars("a\x1b[2J\n\u{9b}\u{202e}é 漢"), r"a\u{1b}[2J\n\u{9b}\u{202e}é 漢");
    }

    #[test]
    fn escapes_csv_formula() {
        assert_eq!(escape_csv_cell("=1+1"), "'=1+1");
    }

    #[test]
    fn escapes_c1_controls_in_json() {
        assert_eq!(escape_json(&"\x1b\u{9b}é".into()), r#""\u001b\u009bé""#);
    }

    #[test]
    fn duration_has_three_digits() {
        let actual = [0, 999_900, 1_500_000, 123_456_000, 100_000_000, 90_000_000_000]
            .map(|ns| format_duration(Duration::from_nanos(ns)));
        assert_eq!(actual, ["0ns", "1ms", "1.5ms", "123ms", "100ms", "1.5m"]);
    }
}
