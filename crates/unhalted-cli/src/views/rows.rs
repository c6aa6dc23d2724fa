//! Prints one row per CPU and interval, as a table, JSON lines or CSV.

use super::table::RowWriter;
use crate::args::Format;
use crate::text::{self, TimeFormatter};
use std::io::{self, Write};
use unhalted_analysis::table::{Column, Table};
use unhalted_model::Sample;
use unhalted_model::metrics::{
    self, BUSY, COVERAGE, IDLE, IPC, IRQ, MHZ, Metric, PEAK, STEAL, SYSTEM, UNHALTED, UNSPLIT, USER,
};

/// The columns of the table format. Metrics that need hardware counters are omitted if there are none.
static TABLE_COLUMNS: [&Metric; 12] =
    [&BUSY, &USER, &SYSTEM, &IRQ, &UNSPLIT, &STEAL, &IDLE, &PEAK, &UNHALTED, &MHZ, &IPC, &COVERAGE];

pub enum SamplePrinter<W> {
    /// Fixed-width columns. `buffer` initially holds the header, which is written with the first sample.
    Aligned {
        out: W,
        buffer: Vec<u8>,
        time_formatter: TimeFormatter,
        columns: Vec<&'static Metric>,
    },
    Serialized(RowWriter<W>),
}

impl<W: Write> SamplePrinter<W> {
    pub fn new(format: Format, out: W, has_counters: bool) -> Self {
        if format != Format::Table {
            let columns: Vec<_> = metrics::ALL.iter().map(|metric| Column::from(*metric)).collect();
            return Self::Serialized(RowWriter::new(&columns, format == Format::Json, out));
        }
        let columns: Vec<_> =
            TABLE_COLUMNS.into_iter().filter(|metric| has_counters || !metric.needs_counters()).collect();
        let headings: String = columns.iter().map(|metric| format!(" {:>5}", metric.heading)).collect();
        let buffer = format!("{:<12} {:>4}{headings}  source\n", "time", "cpu").into();
        Self::Aligned { out, buffer, time_formatter: TimeFormatter::local(), columns }
    }

    /// Writes and flushes the rows of `sample`.
    pub fn print_sample(&mut self, sample: &Sample) -> io::Result<()> {
        match self {
            Self::Aligned { out, buffer, time_formatter, columns } => {
                write_aligned_rows(buffer, sample, time_formatter, columns)?;
                out.write_all(buffer.drain(..).as_slice())?;
                out.flush()
            }
            Self::Serialized(writer) => {
                for cpu in &sample.cpus {
                    for metric in metrics::ALL.iter() {
                        writer.value(metric.get_value(sample, cpu));
                    }
                    writer.end_row()?;
                }
                writer.finish()
            }
        }
    }
}

fn write_aligned_rows(
    out: &mut Vec<u8>,
    sample: &Sample,
    time_formatter: &TimeFormatter,
    columns: &[&Metric],
) -> io::Result<()> {
    let time = time_formatter.format(sample.end, "%H:%M:%S%.3f");
    for cpu in &sample.cpus {
        write!(out, "{time} {:>4}", cpu.cpu)?;
        for metric in columns {
            let value = cpu.usage.and_then(|usage| metric.compute_from_usage(&usage));
            let mut cell = text::format_value(value, metric.decimals);
            // If the whole row is an estimate, the source column says so instead.
            if value.is_some() && **metric == IRQ && cpu.source.is_irq_estimated() && !cpu.is_estimate() {
                cell.insert(0, '~');
            }
            write!(out, " {cell:>width$}", width = metric.heading.len().max(5))?;
        }
        writeln!(out, "  {}{}", cpu.source, if cpu.is_estimate() { " (estimate)" } else { "" })?;
    }
    Ok(())
}
