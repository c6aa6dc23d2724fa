//! Writers for CSV and JSON lines.

use super::digits::{push_fraction, push_integer};
use crate::text::{escape_csv_cell, escape_json};
use std::io::{self, Write};
use unhalted_analysis::table::{Column, Table};
use unhalted_model::metrics::{Kind, Value};

const FLUSH_THRESHOLD_BYTES: usize = 1 << 16;

pub struct RowWriter<W> {
    out: W,
    is_json: bool,
    /// The bytes before each column's value: the separator, and in JSON the key.
    field_prefixes: Vec<Vec<u8>>,
    column_index: usize,
    buffer: Vec<u8>,
}

impl<W: Write> RowWriter<W> {
    pub fn new(columns: &[Column], is_json: bool, out: W) -> Self {
        let mut field_prefixes = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            let prefix = match (is_json, index) {
                (true, 0) => format!("{{{}:", serde_json::Value::from(&*column.name)),
                (true, _) => format!(",{}:", serde_json::Value::from(&*column.name)),
                (false, 0) => String::new(),
                (false, _) => ",".into(),
            };
            field_prefixes.push(prefix.into_bytes());
        }
        let mut writer = Self { out, is_json, field_prefixes, column_index: 0, buffer: Vec::new() };
        if !is_json {
            for column in columns {
                writer.text(Some(&column.name));
            }
            writer.terminate_row();
        }
        writer
    }

    #[inline]
    fn write_field_prefix(&mut self) {
        match self.field_prefixes[self.column_index][..] {
            [] => {}
            [byte] => self.buffer.push(byte),
            ref prefix => self.buffer.extend_from_slice(prefix),
        }
        self.column_index += 1;
    }

    fn terminate_row(&mut self) {
        if self.is_json {
            self.buffer.push(b'}');
        }
        self.buffer.push(b'\n');
        self.column_index = 0;
    }
}

impl<W: Write> Table for RowWriter<W> {
    #[inline]
    fn value(&mut self, value: Value) {
        match value {
            Value::Word(word) => return self.text(Some(word)),
            Value::Integer(number) => return self.integer(Some(number)),
            _ => self.write_field_prefix(),
        }
        match value {
            // Four decimals of a percentage resolve 1 us in 1 s. Values are never negative.
            Value::Real(number) => push_fraction::<10_000>(&mut self.buffer, (number * 10_000.0 + 0.5) as u64),
            Value::Flag(flag) => self.buffer.extend_from_slice(if flag { b"true" } else { b"false" }),
            _ if self.is_json => self.buffer.extend_from_slice(b"null"),
            _ => {}
        }
    }

    #[inline(always)]
    fn integer(&mut self, number: Option<impl Into<u64>>) {
        let Some(number) = number else { return self.value(Value::Unknown) };
        self.write_field_prefix();
        push_integer(&mut self.buffer, number.into());
    }

    #[inline]
    fn text(&mut self, text: Option<&str>) {
        let Some(text) = text else { return self.value(Value::Unknown) };
        self.write_field_prefix();
        let needs_no_escape = |byte: &u8| matches!(byte, b'-'..=b':' | b'A'..=b'Z' | b'_' | b'a'..=b'z');
        if text.as_bytes().iter().all(needs_no_escape) && !text.starts_with('-') {
            let quote = self.is_json.then_some(b'"');
            self.buffer.extend(quote);
            self.buffer.extend_from_slice(text.as_bytes());
            self.buffer.extend(quote);
        } else if self.is_json {
            self.buffer.extend(escape_json(&text.into()).bytes());
        } else {
            match escape_csv_cell(text) {
                cell if cell.contains([',', '"']) => {
                    self.buffer.extend(format!("\"{}\"", cell.replace('"', "\"\"")).bytes())
                }
                cell => self.buffer.extend(cell.bytes()),
            }
        }
    }

    #[inline]
    fn end_row(&mut self) -> io::Result<()> {
        self.terminate_row();
        if self.buffer.len() >= FLUSH_THRESHOLD_BYTES { self.finish() } else { Ok(()) }
    }

    /// Flushes the buffered rows. More rows may be written afterwards.
    fn finish(&mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        self.out.flush()
    }
}

/// Formats the fields `keys` of each of `objects` as a CSV row.
pub fn format_csv(
    keys: &[&str],
    has_header: bool,
    objects: impl IntoIterator<Item = serde_json::Value>,
) -> io::Result<Vec<u8>> {
    let columns: Vec<_> = keys.iter().map(|key| Column { name: (*key).into(), kind: Kind::Text }).collect();
    let mut bytes = Vec::new();
    let mut writer = RowWriter::new(&columns, false, &mut bytes);
    if !has_header {
        writer.buffer.clear();
    }
    for object in objects {
        for key in keys {
            match &object[key] {
                serde_json::Value::String(text) => writer.text(Some(text)),
                serde_json::Value::Null => writer.text(None),
                other => writer.text(Some(&other.to_string())),
            }
        }
        writer.end_row()?;
    }
    writer.finish()?;
    Ok(bytes)
}

/// Formats each of `objects` as one line of JSON.
pub fn format_json_lines(objects: impl IntoIterator<Item = serde_json::Value>) -> Vec<u8> {
    objects.into_iter().map(|object| escape_json(&object) + "\n").collect::<String>().into()
}
