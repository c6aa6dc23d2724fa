//! PAPI's C interface on unhalted's event sets and regions. `include/papi.h` declares it, and the programs in `tests/`
//! compare it with the real PAPI.
//!
//! Every function checks for null pointers, and assumes that any other pointer is valid as the header describes.

#![allow(clippy::missing_safety_doc, non_snake_case)]

mod call;
mod codes;
mod components;
mod counting;
mod events;
mod handles;
mod hardware;
mod library;
mod options;
mod process;
mod rates;
mod region_report;
mod regions;
mod set;
mod sets;
mod status;
mod threads;
mod timers;
mod unsupported;
