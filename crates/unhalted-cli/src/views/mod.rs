//! Renderers for the library's results. They do no counter arithmetic and read no kernel files.

pub mod counts;
pub mod cycle_logs;
pub mod describe;
pub mod diagnosis;
mod digits;
pub mod export;
pub mod metric_checks;
pub mod outfile;
pub mod prometheus;
pub mod report;
pub mod rows;
pub mod screen;
pub mod table;

/// Block characters, indexed by their height in eighths of a line.
const EIGHTH_BLOCKS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
