//! The binary formats of `export`.

pub mod parquet;
pub mod perfetto;
