//! The result folder, and what is made from it. It starts no process and touches no device.
//!
//! Data goes one way: `format`, `analysis`, `render`.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "it serves the command alone, and is no public API")]

mod analysis;
mod format;
mod paired;
mod render;
mod statistics;
mod text;

pub use analysis::iotlb::IotlbEstimate;
pub use analysis::judgement::Thresholds;
pub use analysis::page_size::USUAL_SPAN;
pub use analysis::remarks::unverified_cells;
pub use analysis::steady::{MOST_ROUNDS, is_steady};

pub use analysis::verdict::Verdict;
pub use format::assign::{Assign, HostView};
pub use format::cell::{Cell, EventCounts, JobRecord, Mode, Problem, Settings};
pub use format::files::{create_folder, write_whole};
pub use format::folder::{Folder, check_out, holds_hosts, holds_run};
pub use format::hosts::{HostsFolder, Mirror};
pub use format::mapping::{MappingCase, MappingPoint, MappingTimes, PageSupply};
pub use format::metric::Metric;
pub use format::probe::Probe;
pub use format::question::Question;
pub use format::repeat::{Counts, ENGINE_OUTPUT, FIO_OUTPUT, Logging, Repeat, reporting_options};
pub use format::run::{
    DriveRecord, JobFileRecord, Link, Origin, Platform, Prepared, RunRecord, Stopping,
};
pub use format::study::{CellPair, Contrast, Peak, Saturation, StudyRecord};
pub use paired::{
    Criteria, DEFAULT_PRECISION, Effect, FIRST_LOOK, Measurements, Outcome, next_look,
};
pub use render::compare::FolderComparison;
pub use render::many::report::{report, side_by_side};
pub use render::many::trend::{TrendReport, trend};
pub use render::printout::Printout;
pub use text::{capacity, printable};
