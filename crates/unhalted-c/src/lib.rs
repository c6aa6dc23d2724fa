//! The C interface. `cargo xtask header` generates `include/unhalted.h` from it, including the doc comments.
//!
//! Every function checks for null pointers, and assumes that any other pointer is valid as its comment describes.

#![allow(clippy::missing_safety_doc, non_camel_case_types)]

mod call;
mod events;
mod regions;
mod set;

/// The value of an event that could not be counted. It is so far below zero that a sum or a mean which includes it
/// cannot be taken for a count. To get an error instead, call unhalted_set_require_all().
pub const UNHALTED_UNKNOWN: i64 = -999999999999999;
