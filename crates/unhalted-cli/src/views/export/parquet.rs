//! Writes a table as a Parquet file, buffering one row group at a time.

use parquet::basic::{Compression, Encoding, LogicalType, Repetition, Type as PhysicalType, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use std::io::{self, Write};
use unhalted_analysis::table::{Column, Table};
use unhalted_model::metrics::{Kind, Value};

const ROWS_PER_GROUP: usize = 1 << 16;

enum Values {
    Integer(Vec<i64>),
    Real(Vec<f64>),
    Text(Vec<ByteArray>),
    Flag(Vec<bool>),
}

struct ColumnBuffer {
    /// The non-null values.
    values: Values,
    /// For each row, 1 if it has a value and 0 if it is null.
    definition_levels: Vec<i16>,
}

pub struct ParquetTable<W: Write + Send> {
    file: SerializedFileWriter<W>,
    columns: Vec<ColumnBuffer>,
    column_index: usize,
}

fn to_io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}

impl<W: Write + Send> ParquetTable<W> {
    pub fn new(columns: &[Column], out: W) -> Result<Self> {
        let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        let mut fields = Vec::new();
        let mut buffers = Vec::new();
        for Column { name, kind } in columns {
            let (physical_type, values) = match kind {
                Kind::Integer => (PhysicalType::INT64, Values::Integer(Vec::new())),
                Kind::Real => (PhysicalType::DOUBLE, Values::Real(Vec::new())),
                Kind::Text => (PhysicalType::BYTE_ARRAY, Values::Text(Vec::new())),
                Kind::Flag => (PhysicalType::BOOLEAN, Values::Flag(Vec::new())),
            };
            // Numbers rarely repeat, so dictionary encoding would only cost time.
            properties = properties.set_column_dictionary_enabled(name.as_str().into(), *kind == Kind::Text);
            if *kind == Kind::Integer {
                properties = properties.set_column_encoding(name.as_str().into(), Encoding::DELTA_BINARY_PACKED);
            }
            let field = Type::primitive_type_builder(name, physical_type).with_repetition(Repetition::OPTIONAL);
            fields.push(field.with_logical_type((*kind == Kind::Text).then_some(LogicalType::String)).build()?.into());
            buffers.push(ColumnBuffer { values, definition_levels: Vec::new() });
        }
        let schema = Type::group_type_builder("unhalted").with_fields(fields).build()?;
        Ok(Self {
            file: SerializedFileWriter::new(out, schema.into(), properties.build().into())?,
            columns: buffers,
            column_index: 0,
        })
    }

    fn write_row_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for ColumnBuffer { values, definition_levels } in &mut self.columns {
            let mut column = group.next_column()?.expect("the schema has a column for each buffer");
            let levels = Some(&definition_levels[..]);
            match values {
                Values::Integer(values) => {
                    column.typed::<Int64Type>().write_batch(values.drain(..).as_slice(), levels, None)
                }
                Values::Real(values) => {
                    column.typed::<DoubleType>().write_batch(values.drain(..).as_slice(), levels, None)
                }
                Values::Text(values) => {
                    column.typed::<ByteArrayType>().write_batch(values.drain(..).as_slice(), levels, None)
                }
                Values::Flag(values) => {
                    column.typed::<BoolType>().write_batch(values.drain(..).as_slice(), levels, None)
                }
            }?;
            definition_levels.clear();
            column.close()?;
        }
        group.close().map(drop)
    }

    /// Appends a cell to the current column. `push` returns whether it appended a value; otherwise the cell is null.
    fn push_cell(&mut self, push: impl FnOnce(&mut Values) -> bool) {
        let ColumnBuffer { values, definition_levels } = &mut self.columns[self.column_index];
        definition_levels.push(push(values).into());
        self.column_index += 1;
    }
}

impl<W: Write + Send> Table for ParquetTable<W> {
    fn value(&mut self, value: Value) {
        if let Value::Word(word) = value {
            return self.text(Some(word));
        }
        self.push_cell(|values| {
            match (values, value) {
                (Values::Integer(values), Value::Integer(number)) => values.push(number.try_into().unwrap_or(i64::MAX)),
                (Values::Real(values), Value::Real(number)) => values.push(number),
                (Values::Flag(values), Value::Flag(flag)) => values.push(flag),
                _ => return false,
            }
            true
        });
    }

    fn text(&mut self, text: Option<&str>) {
        self.push_cell(|values| {
            let (Values::Text(values), Some(text)) = (values, text) else { return false };
            // Share the buffer of a recent equal value, to avoid an allocation.
            let recent = values.iter().rev().take(4).find(|recent| recent.data() == text.as_bytes());
            values.push(recent.cloned().unwrap_or_else(|| text.into()));
            true
        });
    }

    fn end_row(&mut self) -> io::Result<()> {
        self.column_index = 0;
        if self.columns[0].definition_levels.len() >= ROWS_PER_GROUP {
            self.write_row_group().map_err(to_io_error)
        } else {
            Ok(())
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        if !self.columns[0].definition_levels.is_empty() {
            self.write_row_group().map_err(to_io_error)?;
        }
        self.file.finish().map(drop).map_err(to_io_error)
    }
}
