//! Column alignment for plain-text tables.
//!
//! A column is as wide as its widest cell, clamped to the column's width range. Narrower cells are padded with spaces.
//! A wider cell is never truncated, and shifts the rest of its row to the right.

const TYPICAL_LINE_BYTES: usize = 128;

/// The layout of one column.
#[derive(Clone, Copy)]
pub struct TextColumn {
    is_right_aligned: bool,
    /// The number of spaces before the column.
    gap: usize,
    min_width: usize,
    max_width: usize,
}

impl TextColumn {
    /// Creates a left-aligned column that follows `gap` spaces.
    pub const fn left(gap: usize) -> Self {
        Self { is_right_aligned: false, gap, min_width: 0, max_width: usize::MAX }
    }

    /// Creates a right-aligned column that follows `gap` spaces.
    pub const fn right(gap: usize) -> Self {
        Self { is_right_aligned: true, ..Self::left(gap) }
    }

    /// Creates a column that follows `gap` spaces and has no padding, for free text at the end of a row.
    pub const fn unpadded(gap: usize) -> Self {
        Self::left(gap).with_width(0)
    }

    pub const fn with_width(self, width: usize) -> Self {
        self.with_width_range(width, width)
    }

    pub const fn with_width_range(self, min_width: usize, max_width: usize) -> Self {
        Self { min_width, max_width, ..self }
    }
}

/// Returns one line for each of `rows`, which have a cell for each of `columns`. `get_width` measures a cell.
pub fn align_rows(columns: &[TextColumn], rows: &[impl AsRef<[String]>], get_width: fn(&str) -> usize) -> Vec<String> {
    let mut lines: Vec<_> = rows.iter().map(|_| String::with_capacity(TYPICAL_LINE_BYTES)).collect();
    for (index, column) in columns.iter().enumerate() {
        let widest_cell = rows.iter().map(|row| get_width(&row.as_ref()[index])).max().unwrap_or(0);
        let width = widest_cell.clamp(column.min_width, column.max_width);
        for (line, row) in lines.iter_mut().zip(rows) {
            let cell = &row.as_ref()[index];
            let padding = width.saturating_sub(get_width(cell));
            let left_padding = if column.is_right_aligned { padding } else { 0 };
            line.extend(std::iter::repeat_n(' ', column.gap + left_padding));
            line.push_str(cell);
            line.extend(std::iter::repeat_n(' ', padding - left_padding));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: [[&str; 2]; 2] = [["a", "1"], ["long", "234"]];

    fn align(columns: [TextColumn; 2]) -> Vec<String> {
        align_rows(&columns, &ROWS.map(|row| row.map(String::from)), str::len)
    }

    #[test]
    fn pads_to_widest_cell() {
        assert_eq!(align([TextColumn::left(0), TextColumn::right(2)]), ["a       1", "long  234"]);
    }

    #[test]
    fn wide_cell_overflows() {
        assert_eq!(align([TextColumn::left(0).with_width(2), TextColumn::unpadded(1)]), ["a  1", "long 234"]);
    }
}
