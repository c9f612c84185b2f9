//! What can run here, and the remedy for what cannot.

mod check;
mod drive;
mod machine;
mod report;
mod requirements;

pub use check::{Check, Usability};
pub use machine::iommu_kind;
pub use report::{Diagnosis, DriveReport, ModeStatus};
pub use requirements::{
    format_obstacle, io_uring_obstacle, lasting_polling_obstacle, obstacle, page_size_obstacle,
    passthrough_obstacle, polling_obstacle,
};
