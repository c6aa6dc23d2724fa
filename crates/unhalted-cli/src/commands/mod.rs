//! One module per subcommand.

pub mod diff;
pub mod doctor;
pub mod export;
pub mod generate;
pub mod list;
pub mod log;
pub mod record;
mod replay;
pub mod report;
pub mod serve;
pub mod stat;
pub mod top;

/// The default path that `record` writes, and that `report` and `export` read.
const DEFAULT_RECORDING: &str = "unhalted.uhr";

/// The timeout of a wait that has no deadline. The callers loop, so any long duration works.
const IDLE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(86_400);
